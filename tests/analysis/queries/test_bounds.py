"""`tune` where the value is on its bound, so that rounding could decide."""

import pytest

import gbndsl

SUM = "node B { intercept = %s, sd = 1 }\narc A -> B = 3\n"
ROOTS = [
    "node A { mean = 0.1, sd = 1 }\n",
    "node S [a, b] { 0.5, 0.5 }\nnode A given S { else: intercept = 0.1, sd = 1 }\n",
]


@pytest.mark.parametrize("root", ROOTS)
@pytest.mark.parametrize(("intercept", "bound"), [(0, 0.3), (-0.3, 0)])
def test_a_mean_on_its_bound_meets_only_the_weak_inequalities(root, intercept, bound):
    spec = gbndsl.loads(root + SUM % intercept)
    assert spec.query("mean(B)").value != bound
    for operator, holds in ("<=", True), (">=", True), ("<", False), (">", False):
        found = spec.query(f"tune(mean(B) {operator} {bound})").to_dict()
        assert found["already_holds"] is holds
        assert bool(found["rows"]) is not holds
    assert not spec.query(f"tune(mean(B) >= {bound + 1e-12})").to_dict()["already_holds"]


def test_a_probability_on_its_bound_meets_only_the_weak_inequalities():
    spec = gbndsl.loads("node S [a, b, c] { 0.1, 0.2, 0.7 }")
    event = "P(S = a or S = b)"
    for operator, holds in ("<=", True), (">=", True), ("<", False), (">", False):
        found = spec.query(f"tune({event} {operator} 0.3)").to_dict()
        assert found["already_holds"] is holds
        assert bool(found["rows"]) is not holds
