import math

import numpy as np
import pytest
from hypothesis import given, settings

from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import analysis_for, inference_for
from gbndsl.inference.planner import analysis_engine
from gbndsl.model import Evidence, Model
from tests.analysis.queries.support import ask
from tests.oracles.mixed import Enumeration, divergences, perturbed, random_evidence, random_mixed
from tests.oracles.networks import generators

CHAIN = """
node A { intercept = 1, sd = 1 }
node B { intercept = 2, sd = 1 }
node C { mean = 2, sd = 1 }
arc A -> B = 0.5
arc B -> C = 2
scenario s { shift intercept A by 1, scale sd B by 2 }
"""
TABLES = """
node Coin [h, t] { 0.5, 0.5 }
node Call [h, t] given Coin {
  h: 1, 0
  t: 0.2, 0.8
}
scenario bent { set P(Coin = h) = 0.7 }
"""
SWITCHED = """
node Prize given Coin {
  h: intercept = 0, sd = 1
  t: intercept = 3, sd = 2
}
arc C -> Prize = 1
"""


@pytest.mark.parametrize("rest", [TABLES, TABLES + SWITCHED])
@pytest.mark.parametrize(
    "question",
    [
        "sensitivity(C)",
        "sensitivity(C > 1 | A = 2)",
        "tune(sd(C) <= 2)",
        "tune(mean(A) >= 2)",
        "wasserstein(s, C | A = 1 sd 1)",
        "kl(s, B, C)",
        "joint(A, C)",
        "log_evidence(C = 1)",
    ],
)
def test_a_gaussian_question_gets_the_gaussian_answer(question, rest):
    assert ask(rest + CHAIN, question).to_dict() == ask(CHAIN, question).to_dict()


@pytest.mark.parametrize("question", ["kl(s)", "wasserstein(s)", "hellinger(s | B = 1)"])
def test_unchanged_tables_add_nothing_to_a_divergence(question):
    assert ask(TABLES + CHAIN, question).to_dict() == ask(CHAIN, question).to_dict()


@pytest.mark.parametrize(
    ("own", "target", "elsewhere"), [(CHAIN, "C", "Call = h"), (TABLES, "Call", "B = 1")]
)
def test_tolerance_lists_every_number_and_bounds_those_that_bear(own, target, elsewhere):
    text, question = TABLES + CHAIN + SWITCHED, f"tolerance(0.1, {target} | {elsewhere})"
    alone = list(ask(own, f"tolerance(0.1, {target})").rows)
    rows = list(ask(text, question).rows)
    assert [row for row in rows if row in alone] == alone
    assert len(rows) == len(ask(text, "tolerance(0.1)").rows)
    others = {(row["low"], row["high"]) for row in rows if row not in alone}
    assert others <= {(0, 1), (0, math.inf), (-math.inf, math.inf)}


@pytest.mark.parametrize(
    "question",
    [
        "tolerance(0.1, C | Prize = 1)",
        "tune(sd(Prize) < 1)",
        "wasserstein(s, Prize)",
        "wasserstein(s)",
        "wasserstein(s, Coin)",
    ],
)
def test_a_switch_that_bears_on_the_question_still_refuses(question):
    with pytest.raises(GbnError, match=r"switch|lie on no scale"):
        ask(TABLES + CHAIN + SWITCHED, question)


@pytest.mark.parametrize(
    "question",
    [
        "mean(A | Coin = h, Call = t)",
        "mean(Other | Coin = h, Call = t, Prize = 1)",
        "P(Coin = h | Exact = 1)",
        "kl(bent | Exact = 1)",
        "tolerance(0.1, A | Coin = h, Call = t)",
    ],
)
def test_impossible_evidence_elsewhere_is_still_refused(question):
    more = "node Exact { mean = 0, sd = 0 }\nnode Other { mean = 0, sd = 1 }"
    with pytest.raises(ImpossibleEvidence):
        ask(TABLES + CHAIN + SWITCHED + more, question)


@settings(max_examples=20)
@given(generators)
def test_independent_parts_add_up_to_the_whole(generator):
    model = random_mixed(generator, 3, 3, zeros=0)
    model = Model(model.names, model.discrete, model.gaussian, {})
    other, evidence = perturbed(generator, model), random_evidence(generator, model)
    engine, oracle = inference_for(model), Enumeration(model, evidence)
    found = [engine.divergence(each, other, None, evidence).value for each in ("kl", "hellinger")]
    assert found == pytest.approx(divergences(model, other, evidence), abs=1e-7)
    assert engine.log_evidence(evidence) == pytest.approx(oracle.log_evidence)
    nodes = generator.permutation(len(model))
    joint, discrete = engine.joint(nodes, evidence), model.is_discrete[nodes]
    assert joint.table == pytest.approx(oracle.table(nodes[discrete]))
    assert joint.covariance == pytest.approx(oracle.moments(nodes[~discrete])[1])
    costs = (
        each.arc_costs(None, evidence) for each in (analysis_for(model), analysis_engine(model))
    )
    assert np.allclose(*costs)


TWO_SWITCHES = """
node Site [north, south] { 0.3, 0.7 }
node Shift [day, night] given Site {
  north: 0.6, 0.4
  south: 0.1, 0.9
}
node Heat { mean = 20, sd = 2 }
node Load given Site {
  north: intercept = 1, sd = 1
  south: intercept = 4, sd = 2
}
node Wear given Site, Shift {
  sd = 3
  south, night: intercept = 7, sd = 0.5
  else: intercept = 2
}
node Cost { intercept = 5, sd = 1 }
arc Heat -> Load = 0.5
arc Load -> Wear = 2
arc Wear -> Cost = 3
"""
SETTLED = [
    "Site = south, Shift = night",
    "do Site = north, Shift = night, Load = 12 sd 1",
    "do Wear = 30",
    "Site = north, do Shift = day, do Load = 3",
]


def equations(rows):
    return {row["parameter"]: row["current"] for row in rows if "P(" not in row["parameter"]}


def after_setting(row, number, question):
    text = f"{TWO_SWITCHES}scenario s {{ set {row['parameter']} = {number!r} }}"
    return ask(text, question).value


@pytest.mark.parametrize("given", SETTLED)
def test_tolerance_given_the_switches_ends_at_the_budget(given):
    rows = list(ask(TWO_SWITCHES, f"tolerance(0.1, Cost | {given})").rows)
    every = ask(TWO_SWITCHES, "tolerance(0.1)").rows
    assert len(rows) == len(every) and equations(rows) == equations(every)
    assert math.isfinite(rows[0]["high"])
    for row in (each for each in rows if not each["parameter"].startswith("P(")):
        is_bounded = math.isfinite(row["high"])
        value = row["high"] if is_bounded else row["current"] + 5
        kl = after_setting(row, value, f"kl(s, Cost | {given})")
        assert kl == pytest.approx(0.1) if is_bounded else kl < 0.1


@pytest.mark.parametrize("given", SETTLED)
@pytest.mark.parametrize(("statistic", "bound"), [("sd", 30), ("mean", 150)])
def test_tune_given_the_switches_meets_the_bound_at_the_kl_of_the_joint(given, statistic, bound):
    rows = list(ask(TWO_SWITCHES, f"tune({statistic}(Cost | {given}) >= {bound})").rows)
    assert rows and [row["kl"] for row in rows] == sorted(row["kl"] for row in rows)
    for row in rows:
        met = after_setting(row, row["suggested"], f"{statistic}(Cost | {given}) under s")
        assert bound <= met == pytest.approx(bound)
        assert after_setting(row, row["suggested"], "kl(s)") == pytest.approx(row["kl"])


def test_one_open_switch_keeps_the_question_mixed():
    with pytest.raises(GbnError, match="observe the switches"):
        ask(TWO_SWITCHES, "tolerance(0.1, Cost | Site = south)")
    assert ask(TWO_SWITCHES, "tolerance(0.1, Load | Site = south)").rows[0]["high"] < math.inf


def test_a_state_that_only_do_makes_possible_settles_a_switch():
    text = TABLES.replace("0.5, 0.5", "1, 0") + CHAIN + SWITCHED.replace("Coin", "Call")
    text += "node Other [a, b] { 0.5, 0.5 }\nnode Z given Other, Call { mean = 0, sd = 1 }"
    assert ask(text, "mean(Prize | do Coin = t, Call = t, Z = 1)").value == pytest.approx(5)
    with pytest.raises(ImpossibleEvidence):
        ask(text, "mean(Prize | Call = t, Z = 1)")


@settings(max_examples=40)
@given(generators)
def test_cutting_at_settled_nodes_changes_no_answer(generator):
    model = random_mixed(generator, 3, 4, zeros=0)
    other, engine = perturbed(generator, model), inference_for(model)
    observed, forced = {}, {}
    for node in range(len(model)):
        if generator.random() < (0.85 if model.is_discrete[node] else 0.3):
            states = len(model.states_of(node))
            value = int(generator.integers(states)) if states else generator.normal()
            (observed if generator.random() < 0.5 else forced)[node] = value
    evidence = Evidence(observed, forced)
    oracle = Enumeration(model, evidence)
    assert engine.log_evidence(evidence) == pytest.approx(oracle.log_evidence)
    for node in model.gaussian_nodes[:, None]:
        found, (mean, variance) = engine.marginals(node, evidence), oracle.moments(node)
        assert [*found.means, *found.variances] == pytest.approx([*mean, *variance[0]])
    for node in model.discrete_nodes[:, None]:
        assert engine.marginals(node, evidence).probabilities == pytest.approx(oracle.table(node))
    found = [engine.divergence(each, other, None, evidence).value for each in ("kl", "hellinger")]
    assert found == pytest.approx(divergences(model, other, evidence), abs=1e-7)


def test_a_row_that_never_occurs_ranks_last_in_tolerance():
    rows = ask(TABLES.replace("0.5, 0.5", "1, 0") + CHAIN + SWITCHED, "tolerance(5)").rows
    is_free = [row["high"] == math.inf for row in rows if row["parameter"].startswith("variance")]
    names = rows.columns["parameter"]
    assert is_free == sorted(is_free)
    assert list(names).index("variance Prize [Coin = t]") > list(names).index("intercept A")
