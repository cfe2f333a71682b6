"""Rows with a variance of 0: at large offsets, against thresholds, and fixing each other."""

import math
from itertools import permutations

import numpy as np
import pytest
from scipy.stats import norm

import gbndsl
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import rows_for
from gbndsl.model.dataset import MISSING_STATE, DataSet
from tests.analysis.queries.support import ask

COIN = "node C [a, b] { 0.5, 0.5 }\n"
OFFSETS = [0, 10**6, 17 * 10**11]


def delayed(offset, second=10):
    """U is T or T + `second`. V and W are copies, so that findings can be an arc away."""
    return f"""{COIN}
    node T {{ mean = {offset}, sd = 1000 }}
    node U given C {{\n sd = 0\n a: intercept = 0\n b: intercept = {second}\n}}
    node V {{ intercept = 0, sd = 0 }}
    node W {{ intercept = 0, sd = 0 }}
    arc T -> U = 1
    arc U -> V = 1
    arc T -> W = 1
    """


def predicted(text, **cells):
    """P(C = a) and the log likelihood, for one row."""
    model = gbndsl.loads(text).network.model
    columns = [np.array([cells.get(name, math.nan)], dtype=float) for name in model.names]
    columns[model.node("C")] = np.array([MISSING_STATE])
    data = DataSet(model.names, tuple(map(model.states_of, range(len(model)))), tuple(columns))
    found = rows_for(model).predict(data, np.array([model.node("C")]))
    return found.posteriors[0][0, 0], found.log_likelihood[0]


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize(("start", "end"), ["TU", "TV", "WU", "WV"])
def test_an_offset_hides_no_difference(offset, start, end):
    text = delayed(offset)
    assert ask(text, f"P(C = a | {start} = {offset}, {end} = {offset + 10})").value == 0
    assert ask(text, f"P(C = a | {start} = {offset}, {end} = {offset})").value == 1
    assert predicted(text, **{start: offset, end: offset + 10})[0] == 0
    with pytest.raises(ImpossibleEvidence):
        ask(text, f"P(C = a | {start} = {offset}, {end} = {offset + 9})")


@pytest.mark.parametrize("offset", OFFSETS)
@pytest.mark.parametrize(("start", "end"), ["TU", "TV", "WU", "WV"])
def test_events_and_evidence_agree_on_what_is_equal(offset, start, end):
    text, seen, due = delayed(offset, 0.1), f"{start} = {offset}.2", f"{offset}.3"
    assert ask(text, f"P(C = b | {seen}, {end} = {due})").value == 1
    for operator, chance in {"<=": 1, "<": 0.5, ">=": 0.5, ">": 0}.items():
        assert ask(text, f"P({end} {operator} {due} | {seen})").value == pytest.approx(chance)
    rows = ask(text, f"sensitivity({end} >= {due} | {seen})").rows
    assert {row["parameter"]: row["derivative"] for row in rows}["P(C = a)"] == pytest.approx(-1)


@pytest.mark.parametrize("end", ["Gap", "Copy"])
def test_a_small_difference_of_large_values_holds_their_rounding(end):
    text = f"""{COIN}
    node S {{ mean = 1.7e9, sd = 1000 }}
    node T {{ mean = 1.7e9, sd = 1000 }}
    node Gap given C {{\n sd = 0\n a: intercept = 0\n b: intercept = 0.01\n}}
    node Copy {{ intercept = 0, sd = 0 }}
    arc T -> Gap = 1
    arc S -> Gap = -1
    arc Gap -> Copy = 1
    """
    seen = "S = 1700000000.2, T = 1700000000.3"
    assert ask(text, f"P(C = a | {seen}, {end} = 0.1)").value == 1
    assert ask(text, f"P({end} >= 0.1 and {end} <= 0.1 | {seen})").value == pytest.approx(0.5)


@pytest.mark.parametrize("offset", OFFSETS)
def test_point_masses_at_an_offset_stay_apart(offset):
    text, seen = (
        delayed(offset) + "scenario s { shift intercept U [C = b] by 1.5 }",
        f"T = {offset}",
    )
    for question in ("kl(s)", f"kl(s | {seen})", f"kl(s, U | {seen})", "kl(s, T, U)"):
        assert ask(text, question).value == math.inf, question
    assert ask(text, f"hellinger(s, V | {seen})").value == pytest.approx(math.sqrt(0.5))
    rows = ask(text, f"information(C | {seen})").rows
    assert {row["node"]: row["information"] for row in rows}["U"] == pytest.approx(math.log(2))


def test_point_masses_that_differ_by_rounding_are_one():
    text = f"""{COIN}
    node T {{ mean = 0, sd = 1 }}
    node U given C {{\n sd = 0\n a: intercept = -1000\n b: intercept = 0.1\n}}
    arc T -> U given C {{\n a: 1\n b: 0\n}}
    scenario s {{ set P(C = a) = 0.9 }}
    """
    assert ask(text, "kl(s, U | T = 1000.1)").value == pytest.approx(0, abs=1e-15)
    assert ask(text, "information(C | T = 1000.1)").rows[0]["information"] == 0


@pytest.mark.parametrize("offset", OFFSETS)
def test_the_analysis_of_a_mean_sees_past_an_offset(offset):
    text = f"{COIN}node X given C {{\n sd = 1\n a: mean = {offset}\n b: mean = {offset}.125\n}}"
    rows = ask(text, "sensitivity(mean(X) | X = " + f"{offset} sd 1)").rows
    plain = ask(
        text.replace(str(offset) if offset else "?", "0"), "sensitivity(mean(X) | X = 0 sd 1)"
    ).rows
    assert rows.columns["effect"] == pytest.approx(plain.columns["effect"], abs=2e-3)
    rows = ask(text, f"tune(mean(X) >= {offset + 1})").rows
    suggested = {row["parameter"]: row["suggested"] for row in rows}["mean X [C = a]"]
    assert suggested - offset == pytest.approx(1.875, abs=0.03)


@pytest.mark.parametrize("noise", ["", " sd 1"])
def test_findings_far_from_a_vague_prior_keep_their_odds(noise):
    text = f"""{COIN}
    node T {{ mean = 0, sd = 1e14 }}
    node U given C {{\n sd = 1\n a: intercept = 0\n b: intercept = 1\n}}
    node W {{ intercept = 0, sd = 1 }}
    arc T -> U = 1
    arc T -> W = 1
    """
    densities = norm.pdf(2, [0, 1], math.sqrt(3 if noise else 2))
    found = ask(text, f"P(C = a | W = 1700000000000, U = 1700000000002{noise})").value
    assert found == pytest.approx(densities[0] / densities.sum(), rel=1e-9)


def test_odds_that_rounding_would_decide_are_refused():
    text = delayed(17 * 10**11, 1e-5).replace("sd = 0\n", "sd = 1e-5\n")
    with pytest.raises(GbnError, match="double precision"):
        ask(text, "P(C = a | T = 1.7e12, U = 1.7e12)")


def test_tune_sees_an_exact_node_on_its_threshold():
    text = "node A { mean = 0, sd = 1 }\nnode B { intercept = 0.1, sd = 0 }\narc A -> B = 1"
    rows = ask(text, "tune(P(B <= 0.3 | A = 0.2) < 0.4)").rows
    assert "intercept B" in rows.columns["parameter"]
    for row in rows:
        edit = f"\nscenario s {{ set {row['parameter']} = {row['suggested']!r} }}"
        assert ask(text + edit, "P(B <= 0.3 | A = 0.2) under s").value < 0.4


def orders(first, second):
    """A = first H and B = second H, by state of C, with A and B declared in both orders."""
    shared = f"""{COIN}node H given C {{\n mean = 0\n a: sd = 1\n b: sd = 3\n}}
    arc H -> A given C {{\n a: {first[0]}\n b: {first[1]}\n}}
    arc H -> B given C {{\n a: {second[0]}\n b: {second[1]}\n}}
    """
    lines = [f"node {name} {{ intercept = 0, sd = 0 }}\n" for name in "AB"]
    return [shared + "".join(order) for order in permutations(lines)]


@pytest.mark.parametrize("text", orders((1, 2), (10, 10)))
def test_relations_that_cross_at_the_evidence_are_refused(text):
    for question in ("P(C = a | A = 0, B = 0)", "log_evidence(A = 0, B = 0)"):
        with pytest.raises(GbnError, match="cannot be weighed"):
            ask(text, question)
    with pytest.raises(GbnError, match="cannot be weighed"):
        predicted(text, A=0, B=0)
    assert ask(text, "P(C = a | A = 1, B = 10)").value == 1


@pytest.mark.parametrize("text", orders((0.1, 0.3), (0.7, 2.1)))
def test_one_relation_in_every_state_has_one_answer(text):
    densities = norm.pdf(0.2, 0, [0.1, 0.9]) / 2
    expected = densities[0] / densities.sum(), math.log(densities.sum())
    questions = "P(C = a | A = 0.2, B = 1.4)", "log_evidence(B = 1.4, A = 0.2)"
    assert [ask(text, each).value for each in questions] == pytest.approx(expected)
    assert predicted(text, A=0.2, B=1.4) == pytest.approx(expected)


def test_an_observed_parent_is_a_constant_to_its_exact_child():
    text = orders((1, 2), (10, 10))[0]
    assert ask(text, "P(C = a | H = 0, A = 0)").value == pytest.approx(0.75)
    assert predicted(text, H=0, A=0)[0] == pytest.approx(0.75)
