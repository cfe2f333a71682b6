import math

import numpy as np
import pytest
from hypothesis import given, settings

from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference import analysis_for, inference_for
from gbndsl.inference.planner import analysis_engine
from gbndsl.model import Model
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
        "simulate(100, Coin | Prize = 1)",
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
