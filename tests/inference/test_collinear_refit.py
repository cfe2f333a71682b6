"""Collinear parents share a refit's effect equally, in standard units."""

import pytest
from pytest import approx

import gbndsl

SOURCES = [
    "node A { mean = 0, sd = 1 }",
    "node S [a, b] { 0.5, 0.5 }\nnode A given S { else: intercept = 0, sd = 1 }",
    "node S [a, b] { 0.5, 0.5 }\nnode A given S {\nintercept = 0\na: sd = 1\nb: sd = 2\n}",
]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("unit", [1e-3, -1, 1e3])
@pytest.mark.parametrize("sd", [0, 1])
@pytest.mark.parametrize("order", [1, -1])
def test_two_copies_share_the_effect(source, unit, sd, order):
    lines = [
        source,
        "node Copy { intercept = 7, sd = 0 }",
        "node Other { mean = 0, sd = 1 }",
        f"node Y {{ intercept = 0, sd = {sd} }}",
        f"arc A -> Copy = {unit}\narc A -> Y = 4\narc Other -> Y = 3",
        "scenario s { add arc Copy -> Y refit }",
    ]
    spec = gbndsl.loads("\n".join(lines[::order]))
    assert spec.query(f"mean(Y | do Copy = {7 + unit}) under s").value == approx(2)
    assert spec.query("mean(Y | do Other = 1) under s").value == approx(3)
    assert spec.query("kl(s)").value == approx(0, abs=1e-9)
