import pytest

import gbndsl


def derivatives(unit, sd):
    text = f"""node S [a, b] {{ 0.25, 0.75 }}
        node A {{ mean = {unit}, sd = {3 * unit} }}
        node X given S {{
          a: intercept = 0, sd = {sd * unit}
          b: intercept = {-4 * unit}, sd = {2 * unit}
        }}
        arc A -> X = -0.5"""
    rows = gbndsl.loads(text).query("sensitivity(mean(X))").rows
    return {row["parameter"]: row["derivative"] for row in rows}


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_the_derivatives_of_a_mean_are_right_in_any_units(unit):
    expected = {
        "P(S = a)": 4 * unit,
        "mean A": -0.5,
        "intercept X [S = a]": 0.25,
        "intercept X [S = b]": 0.75,
        "arc A -> X [S = a]": 0.25 * unit,
        "arc A -> X [S = b]": 0.75 * unit,
    }
    assert derivatives(unit, 1) == pytest.approx(expected, rel=1e-9, abs=0)
    assert "intercept X [S = a]" not in derivatives(unit, 1e-7)


def test_a_node_declared_by_its_mean_absorbs_its_parents_means():
    text = """node S [a, b] { 0.25, 0.75 }
        node A { intercept = 3, sd = 1 }
        node B { mean = 5, sd = 1 }
        node X given S {
          a: intercept = 0, sd = 1
          b: intercept = 4, sd = 2
        }
        arc A -> B = 2
        arc A -> X = 0.3
        arc B -> X = -0.5"""
    rows = gbndsl.loads(text).query("sensitivity(mean(X))").rows
    found = {row["parameter"]: row["derivative"] for row in rows}
    assert [found["intercept A"], found["mean B"]] == pytest.approx([0.3, -0.5])
    assert found.get("arc A -> B", 0) == pytest.approx(0, abs=1e-12)
