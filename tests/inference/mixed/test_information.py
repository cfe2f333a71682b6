import numpy as np
import pytest

import gbndsl
from tests.oracles.mixed import Enumeration


def switched(name, count):
    states = [f"s{at}" for at in range(count)]
    weights = np.arange(1, count + 1)
    table = ", ".join(map(str, weights / weights.sum()))
    rows = "\n".join(f"s{at}: intercept = {at}, sd = {1 + at / 4}" for at in range(count))
    switch = f"node S{name} [{', '.join(states)}] {{ {table} }}"
    return f"{switch}\nnode {name} given S{name} {{\n{rows}\n}}\n"


@pytest.mark.parametrize("count", [2, 3], ids=["as a product", "by reference normals"])
def test_information_between_two_mixtures_is_the_integral(count):
    spec = gbndsl.loads(switched("X", count) + switched("Y", 2) + "arc X -> Y = 0.5")
    model, (axis, step) = spec.network.model, np.linspace(-14, 16, 151, retstep=True)
    points = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    joint = step**2 * Enumeration(model).density([model.node("X"), model.node("Y")], points)
    expected = np.sum(joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0))))
    found = {row["node"]: row["information"] for row in spec.query("information(X)").rows}
    assert found["Y"] == pytest.approx(expected, rel=1e-9)
