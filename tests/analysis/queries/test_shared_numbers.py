"""`sensitivity`, `tolerance` and `tune` list a shared number once, and are right about it."""

import math

import pytest
from hypothesis import given, settings

import gbndsl
from tests.analysis.shared_numbers import KINDS, draw_values, loaded, rows_of
from tests.oracles.networks import generators

few = settings(max_examples=3, deadline=None)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("observed", [False, True])
@few
@given(generators)
def test_a_derivative_matches_finite_differences(kind, observed, generator):
    (text, quantity, evidence), values = KINDS[kind], draw_values(generator)
    asked = quantity.format(evidence * observed)
    answer = loaded(text, values).query(f"sensitivity({asked})")
    assert "finite differences" not in str(answer)
    for name, value in values.items():
        low, high = (
            loaded(text, values | {name: value + step}).query(asked).value for step in (-1e-5, 1e-5)
        )
        found = rows_of(answer).get(name, {"derivative": 0})["derivative"]
        assert found == pytest.approx((high - low) / 2e-5, rel=1e-5, abs=1e-9)


@pytest.mark.parametrize(
    ("kind", "scope"),
    [("gaussian", ""), ("gaussian", ", Out | Y@1 = 1"), ("discrete", ""), ("mixed", "")],
)
@few
@given(generators)
def test_at_the_ends_of_a_range_the_kl_is_the_budget(kind, scope, generator):
    text, values = KINDS[kind][0], draw_values(generator)
    rows = rows_of(loaded(text, values).query(f"tolerance(0.002{scope})"))
    for name in values:
        assert rows[name]["low"] < values[name] < rows[name]["high"]
        for end in ("low", "high"):
            spec = loaded(text, values, f"scenario s {{ set {name} = {rows[name][end]!r} }}")
            kl = spec.query(f"kl(s{scope})").value
            is_edge = (name, rows[name][end]) == ("c", 0)  # c is a variance
            assert kl == pytest.approx(0.002, rel=1e-8) or (is_edge and kl < 0.002)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=2, deadline=None)
@given(generators)
def test_a_suggestion_just_meets_the_constraint(kind, generator):
    (text, quantity, evidence), values = KINDS[kind], draw_values(generator)
    asked = quantity.format(evidence)
    bound = loaded(text, values | {"a": values["a"] + 0.05}).query(asked).value
    is_higher = bound > loaded(text, values).query(asked).value
    rows = rows_of(loaded(text, values).query(f"tune({asked} {'<>'[is_higher]} {bound!r})"))
    assert "a" in rows
    for name in rows.keys() & values.keys():
        spec = loaded(text, values, f"scenario s {{ set {name} = {rows[name]['suggested']!r} }}")
        found = spec.query(f"{asked} under s").value
        assert (found > bound) == is_higher and found == pytest.approx(bound, rel=1e-8)
        assert float(rows[name]["kl"]) == pytest.approx(spec.query("kl(s)").value, rel=1e-9)


WALK = """
let noise = 4
let kept = 1 fixed
node X@0 ~ normal(kept, sd = 1)
for t from 1 to 3 { node X@t ~ normal(0.5 * X@(t - 1), variance = noise) }
"""
SLOPE = "arc X@(t - 1) -> X@t"


def test_each_is_listed_once_in_place_of_its_entries():
    spec = gbndsl.loads(WALK)
    rows = rows_of(spec.query("sensitivity(X@3)"))
    assert (
        set(rows) == set(rows_of(spec.query("tolerance(0.1)"))) == {"noise", SLOPE, "variance X@0"}
    )
    assert rows[SLOPE]["d_mean"] == pytest.approx(3 * 0.5**2)
    assert rows["noise"]["d_variance"] == pytest.approx(1 + 0.25 + 0.0625)


def test_under_a_scenario_only_what_still_follows_counts():
    spec = gbndsl.loads(WALK + "scenario s { set variance X@3 = 1\n set noise = 2 }")
    rows = rows_of(spec.query("sensitivity(variance(X@3)) under s"))
    assert (rows["noise"]["current"], rows["noise"]["derivative"]) == pytest.approx((2, 0.3125))
    assert rows["variance X@3"]["derivative"] == pytest.approx(1)


def test_a_literal_probability_in_a_loop_rescales_its_row():
    text = "for i from 1 to 2 { node S@i [a, b, c] { 0.2, 0.3, 0.5 } }\n"
    rows = rows_of(gbndsl.loads(text).query("sensitivity(S@1 = a and S@2 = b)"))
    assert set(rows) == {f"P(S@i = {state})" for state in "abc"}
    assert rows["P(S@i = a)"]["derivative"] == pytest.approx(0.3 - 0.2 * 0.3 / 0.8)
    high = rows_of(gbndsl.loads(text).query("tolerance(0.1)"))["P(S@i = a)"]["high"]
    assert 0.2 * math.log(0.2 / high) + 0.8 * math.log(0.8 / (1 - high)) == pytest.approx(0.05)


def test_a_range_stays_within_the_valid_values():
    text = (
        "let p = 0.2\nlet v = 3\nnode A [a, b] { 2 * p, 1 - 2 * p }\nnode B [a, b] { 0.5, 0.5 }\n"
    )
    text += "node X ~ normal(0, variance = v - 1)"
    rows = rows_of(gbndsl.loads(text).query("tolerance(0.1, B)"))
    assert (rows["p"]["low"], rows["p"]["high"], rows["v"]["low"]) == (0, 0.5, 1)
    assert float(rows["v"]["high"]) == math.inf


def test_an_end_may_lie_very_near_0():
    text = "let p = 0.001\nnode A [a, b] { p, 1 - p }"
    low = rows_of(gbndsl.loads(text).query("tolerance(0.1)"))["p"]["low"]
    assert 0.001 * math.log(0.001 / low) + 0.999 * math.log(0.999) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("text", "asked", "reason"),
    [
        ("let p = 0.3\nlet q = 0.7\nnode A [a, b] { p, q }", "A", "does not sum to 1"),
        ("let p = 2\nnode A ~ normal(p, sd = 1)", "A > p", "stand in the question"),
        ("let p = 2\nfor t from 1 to p { node A@t ~ normal(p, sd = 1) }", "A@1", "shape"),
    ],
)
def test_one_that_cannot_move_alone_is_left_out_with_the_reason(text, asked, reason):
    answer = gbndsl.loads(text).query(f"sensitivity({asked})")
    assert "p" not in rows_of(answer) and reason in str(answer)


def test_a_definition_is_measured_by_its_noisy_children():
    text = "node W ~ normal(0, sd = 1)\nnode Load = W + 12\nnode Seen ~ normal(Load, sd = 2)"
    rows = rows_of(gbndsl.loads(text).query("tolerance(0.125)"))
    assert (rows["intercept Load"]["low"], rows["intercept Load"]["high"]) == pytest.approx(
        (11, 13)
    )
    assert not {"variance Load", "arc W -> Load"} & set(rows)
    row = rows_of(gbndsl.loads(text).query("tune(mean(Seen) >= 13)"))["intercept Load"]
    assert (row["suggested"], row["kl"]) == pytest.approx((13, 0.125))


def test_the_numbers_of_a_switched_definition_have_derivatives():
    text = "let rate = 90\nnode Late [yes, no] { 0.2, 0.8 }\nnode Days ~ normal(30, sd = 4)\n"
    text += "node Total = rate * Days + 1500 * (Late = yes)"
    rows = rows_of(gbndsl.loads(text).query("sensitivity(mean(Total))"))
    assert rows["rate"]["derivative"] == pytest.approx(30)
    assert rows["number in intercept Total"]["derivative"] == pytest.approx(0.2)


def rankings(origin, unit, order):
    """With X measured from another origin and in another unit, and the lines in another order."""
    lines = [
        "let k = 0.7",
        "let s = 1.5",
        f"node X ~ normal({origin} + {unit} * 2, sd = {unit} * s)",
        f"node Y ~ normal(k * (X - {origin}) / {unit}, sd = s)",
        f"node Z ~ normal(k * Y + (X - {origin}) / {unit}, sd = 1)",
    ]
    spec = gbndsl.loads("\n".join(lines[::order]))
    asked = "sensitivity(Z | Y = 1)", "tolerance(0.1, Z)", "tune(sd(Z) >= 3.5)"
    found = [rows_of(spec.query(each)) for each in asked]
    return [value for rows in found for name in "ks" for value in [*rows[name].values()][1:]]


@pytest.mark.parametrize("view", [(1000, 1, 1), (0, 1e-6, 1), (0, 1, -1)])
def test_no_answer_depends_on_origins_units_or_order(view):
    assert rankings(*view) == pytest.approx(rankings(0, 1, 1), rel=1e-7)
