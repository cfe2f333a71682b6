import pytest
from pytest import approx

import gbndsl
from gbndsl.analysis.scenarios import points_of
from tests.analysis.queries.support import CLINIC, MACHINE, WEATHER, ask, refusal

EDITS = "shift mean X2 by 1, {}, set intercept X4 = 0, {}, remove arc X3 -> X5 refit"
VARIED = "vary arc X2 -> X4 from 1 to 2 steps 3", "vary variance X5 from 0.1 to 0.4 steps 4"
DISPUTED = f"{MACHINE}scenario disputed {{ {EDITS.format(*VARIED)} }}\n"


def test_each_point_is_the_scenario_with_set_in_place_of_vary():
    result = ask(DISPUTED, "kl(disputed)").result
    assert result.axes == ("arc X2 -> X4", "variance X5")
    points = [[row[axis] for axis in result.axes] for row in result.rows]
    assert points == [[b, v] for b in (1, 1.5, 2) for v in (0.1, 0.2, 0.3, 0.4)]
    for row in result.rows:
        edits = EDITS.format(*(f"set {axis} = {row[axis]}" for axis in result.axes))
        assert ask(f"{MACHINE}scenario s {{ {edits} }}", "kl(s)").value == approx(row["value"])


@pytest.mark.parametrize(
    ("limit", "passed", "worst", "failing"),
    [("< 3", False, 3, 1), ("> 0", False, -1, 2), ("== 2 within 3", True, -1, 0)],
)
def test_an_assertion_must_hold_everywhere_and_names_the_worst(limit, passed, worst, failing):
    text = MACHINE + "scenario g { vary mean X1 from 3 to -1 steps 5 }"
    record = ask(text, f"mean(X1) under g {limit}").to_dict()
    assert (record["passed"], record["value"], record["failing"]) == (passed, worst, failing)
    assert record["worst"] == {"mean X1": worst}
    assert f"the worst is mean X1 = {worst}" in record["notes"][0]


def test_two_grids_multiply_unless_one_inherits_the_axis():
    text = MACHINE + (
        "scenario a { vary mean X7 from 0 to 2 steps 3 }\n"
        "scenario b { vary mean X7 from 0 to 4 steps 2 }\n"
        "scenario c extends a { shift mean X7 by 2 }\n"
        "scenario d { vary mean X1 from 0 to 1 steps 50000 }"
    )
    assert [row["value"] for row in ask(text, "kl(b) under a").rows] == approx(
        [0, 4, 0.25, 2.25, 1, 1]
    )
    assert [row["value"] for row in ask(text, "kl(c) under a").rows] == approx([1, 1, 1])
    assert "150,000 points" in refusal(text, "kl(d) under a").message


def test_tables_and_assignments_over_a_grid():
    text = CLINIC + "scenario g { vary P(Smoker = yes) from 0.25 to 0.75 steps 2 }"
    rows = list(ask(text, "posterior(Smoker) under g").rows)
    assert [row["probability"] for row in rows] == approx([0.25, 0.75, 0.75, 0.25])
    assert [row["P(Smoker = yes)"] for row in rows] == [0.25, 0.25, 0.75, 0.75]
    assert [row["Smoker"] for row in ask(text, "map(Smoker) under g").rows] == ["no", "yes"]
    assert ask(text, "not independent(Asia, Xray) under g").passed is True


def test_a_failure_at_one_point_names_the_point():
    text = WEATHER + "scenario g { vary P(Leak = yes) from 0.5 to 0 steps 3 }"
    message = refusal(text, "P(Damp = yes | Leak = yes) under g").message
    assert message.endswith("(at P(Leak = yes) = 0)")


@pytest.mark.parametrize("edits", ["{}", "remove arc X1 -> X4, {}", "{}, add arc X1 -> X7 = 1"])
def test_the_points_share_one_graph(edits):
    spec = gbndsl.loads(f"{MACHINE}scenario g {{ {edits.format(VARIED[0])} }}")
    grid = spec.program.scenarios["g"]
    models = [spec.evaluator.networks.at(grid, point) for point in points_of(grid.axes)]
    assert len({id(model.dag) for model in models}) == 1


def test_a_grid_is_not_one_network():
    with pytest.raises(gbndsl.GbnError, match="is a grid"):
        gbndsl.loads(DISPUTED).scenario("disputed")
