import math

import numpy as np
import pytest
from pytest import approx

import gbndsl
from gbndsl.analysis.queries.evaluator import implementation
from gbndsl.compiler.checker import compile_question
from gbndsl.compiler.functions import FUNCTIONS
from tests.analysis.queries.support import CLINIC, COW, MACHINE, PATIENTS, WEATHER, ask, refusal
from tests.support import ROOT


def normal_density(gap, variance):
    return -(math.log(2 * math.pi * variance) + gap**2 / variance) / 2


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("mean(X4 | X1 = 2)", 2),
        ("sd(X7 | worn)", 23**0.5),
        ("variance(X1 | X1 = 5 sd 2)", 0.8),
        ("variance(X1 | X1 = 5 variance 2, X1 = 3 variance 2)", 0.5),
        ("variance(X1 | X1 = 5 sd 0)", 0),
        ("variance(X1 | sensor, sensor)", 0.5),
        ("mean(X7 | worn, X1 = 2)", 0),
        ("mean(X2 | do X4 = 30)", 3),
        ("covariance(X6, X7)", 97),
        ("covariance(X7, X7)", 99),
        ("correlation(X6, X7)", (97 / 99) ** 0.5),
        ("P(X7 > 0 | worn)", 0.5),
        ("log_evidence(X1 = 2, X2 = 2)", 2 * normal_density(1, 1)),
        ("log_evidence(X4 = 0 | worn)", normal_density(0, 1)),
        ("log_evidence(X6 = 9 | do X4 = 3)", normal_density(0, 41)),
    ],
)
def test_numbers_on_the_machine(expression, value):
    text = MACHINE + "evidence sensor { X1 = 0 sd 1 }"
    assert ask(text, expression).value == approx(value, abs=1e-12)


def test_likelihoods_multiply_and_may_be_labelled():
    expression = "P(Leak = yes | Leak likelihood [3, 1], Leak likelihood [no = 1, yes = 3])"
    assert ask(WEATHER, expression).value == approx(0.5)


def test_posterior_without_names_leaves_out_what_is_settled():
    assert list(ask(MACHINE, "posterior(| X1 = 2, do X4 = 1, X7 = 1 sd 1)").nodes) == [
        f"X{number}" for number in (2, 3, 5, 6, 7)
    ]
    assert list(ask(MACHINE, "posterior(X7, [X1, X2])").nodes) == ["X7", "X1", "X2"]


def test_a_joint_table_has_a_row_for_each_configuration():
    rows = list(ask(WEATHER, "joint(Leak, Season)").rows)
    assert len(rows) == 6
    assert rows[4] == {"Leak": "no", "Season": "dry", "probability": approx(0.27)}


def test_nodes_may_be_named_like_columns():
    text = "node mean { mean = 1, sd = 2 }\nnode node { mean = 3, sd = 1 }"
    first = ask(text, "joint(mean, node)").rows[0]
    assert list(first.values()) == ["mean", 1, 4, 0]


def test_independence_shows_an_open_path():
    assert ask(MACHINE, "independent(X1, [X2, X3])").value is True
    answer = ask(MACHINE, "independent(X1, X3 | X2, X7)")
    assert answer.value is False
    assert answer.notes == ("Open path: X1 -> X4 -> X6 <- X5 <- X3",)
    text = MACHINE + "scenario cut { remove arc X4 -> X6 }"
    assert ask(text, "independent(X1, X7) under cut").value is True


def test_an_imap_lists_its_arcs():
    rows = ask(CLINIC, "imap(Xray, Dyspnoea, Either)").rows
    assert [(row["from"], row["to"]) for row in rows] == [
        ("Xray", "Dyspnoea"),
        ("Xray", "Either"),
        ("Dyspnoea", "Either"),
    ]


@pytest.mark.parametrize(
    ("expression", "passed"),
    [
        ("mean(X1) < 1", False),
        ("mean(X1) <= 1", True),
        ("mean(X1) > 1", False),
        ("mean(X1) >= 1", True),
        ("mean(X1) == 1 within 0", True),
        ("mean(X1) == 1.1 within 0.1", True),
        ("mean(X1) == 1.1000001 within 0.1", False),
        ("mean(X1) == 1.0000000000000002 within 1e-300", False),
        ("not independent(X1, X7)", True),
        ("not independent(X1, X2)", False),
        ("kl(exact) < 1e300", False),
        ("kl(exact) > 1e300", True),
    ],
)
def test_assertions(expression, passed):
    assert ask(MACHINE + "scenario exact { set sd X7 = 0 }", expression).passed is passed


@pytest.mark.parametrize("limit", ["< 1", "<= 1", "> 1", ">= 1", "== 1 within 1e300"])
def test_no_assertion_passes_on_nan(limit):
    question = compile_question(gbndsl.loads(MACHINE).program, f"mean(X1) {limit}")
    assert question.assertion.holds(math.nan) is False


def test_versions_are_skipped_but_can_be_resolved_for_the_gate():
    spec = gbndsl.loads(MACHINE + "assert drift(X7 | worn) < 1\nassert change(sd(X7 | worn)) < 1")
    evaluator = spec.evaluator
    for question in spec.program.questions:
        result = evaluator.evaluate(question)
        assert (result.skipped, result.passed, result.limit) == (True, None, 1)
    drift, change = (each.request for each in spec.program.questions)
    assert (drift.arguments, drift.evidence.observed) == ((6,), {0: 2, 1: 2, 2: 1})
    assert evaluator.answer(*change.arguments).value == approx(23**0.5)


def test_the_overview():
    results = gbndsl.loads(MACHINE + "scenario s { remove arc X2 -> X4 }").run()
    assert [each.expression for each in results] == ["posterior()", "posterior(| worn)", "kl(s)"]
    assert results[2].value == approx(2)


@pytest.mark.parametrize(
    "expression",
    [
        "posterior(| odd)",
        "posterior(Season | odd)",
        "joint(Leak | odd)",
        "P(Leak = yes | odd)",
        "log_evidence(odd)",
        "mpe(| odd)",
        "map(Leak | odd)",
        "kl(s | odd)",
        "hellinger(s, Leak | odd)",
        "rank_arcs(Leak | odd)",
        "sensitivity(Leak | odd)",
        "tolerance(0.1, Leak | odd)",
        "tune(P(Leak = yes | odd) < 0.01)",
        "information(Leak | odd)",
    ],
)
def test_impossible_evidence_is_named(expression):
    text = WEATHER + "evidence odd { Season = dry, Sky = black }\nscenario s {}"
    mistake = refusal(text, expression)
    assert mistake.message.startswith("evidence odd")
    assert mistake.span.text == expression
    assert mistake.related[0].span.text == "odd"


def test_evidence_that_a_scenario_makes_impossible_names_both():
    text = WEATHER + "scenario sealed { set P(Leak = yes) = 0 }"
    mistake = refusal(text, "P(Damp = yes | Leak = yes) under sealed")
    assert mistake.message.startswith("evidence Leak = yes under sealed")


@pytest.mark.parametrize("expression", ["posterior()", "variance(C)", "joint(A, C)", "sd(C) > 1"])
def test_overflow_is_an_error(expression):
    nodes = "".join(f"node {name} {{ mean = 0, sd = 1 }}\n" for name in "ABC")
    mistake = refusal(nodes + "arc A -> B = 1e150\narc B -> C = 1e150", expression)
    assert "overflow" in mistake.message or "too large" in mistake.message


def test_a_constant_has_no_correlation():
    assert "X1 has variance 0" in refusal(MACHINE, "correlation(X7, X1 | worn)").message


def test_tune_says_when_there_is_nothing_to_suggest():
    met = ask(COW, "tune(P(Pregnant = yes | tests) <= 0.5)")
    assert not met.rows and "already holds" in met.notes[0]
    hopeless = ask(COW, "tune(P(Pregnant = yes | Pregnant = yes) <= 0.5)")
    assert not hopeless.rows and "No change" in hopeless.notes[0]


def test_parameters_are_labelled_as_a_scenario_would_set_them():
    for row in ask(MACHINE, "tolerance(0.1)").rows:
        text = f"{MACHINE}scenario s {{ set {row['parameter']} = {row['high']!r} }}"
        assert ask(text, "kl(s)").value == approx(0.1)


def test_an_inner_call_brings_its_evidence_and_scenario():
    text = MACHINE + "scenario s { scale arc X6 -> X7 by 2 }"
    outer = ask(text, "tune(mean(X7 | X1 = 2) >= 20 | X2 = 2) under s")
    inner = ask(text, "tune(mean(X7 | X1 = 2, X2 = 2) under s >= 20)")
    assert list(outer.rows) == list(inner.rows) != []
    assert outer.to_dict()["current_value"] == approx(-4)


def test_information_ranks_the_unobserved_nodes():
    rows = list(ask(MACHINE, "information(X7 | worn)").rows)
    assert [row["node"] for row in rows] == ["X6", "X5", "X4"]
    assert rows[0]["information"] == approx(math.log(23 / 2) / 2)


def test_components():
    (only,) = ask(MACHINE, "components(X7 | worn)").rows
    assert (only["weight"], only["mean"], only["variance"]) == approx((1, 0, 23))
    assert ask(MACHINE, "components(X6, X7)").rows[0]["covariance X6, X7"] == approx(97)
    rows = ask(PATIENTS, "components(Height)").rows
    assert sorted((row["mean"], row["weight"]) for row in rows) == [(165, 0.5), (178, 0.5)]


def test_simulation_is_marked_repeatable_and_near_the_truth():
    spec = gbndsl.loads(CLINIC)
    answer, again = (spec.query("simulate(20000, Smoker, Cancer | shadow)") for _ in range(2))
    exact = spec.query("posterior(Smoker, Cancer | shadow)").nodes
    assert answer.to_dict()["approximate"] and answer.notes[0].startswith("Approximate")
    assert list(answer.rows) == list(again.rows)
    for row in answer.rows:
        assert 0 < row["standard_error"] < 0.03
        assert abs(row["estimate"] - exact[row["node"]][row["state"]]) < 4 * row["standard_error"]


def test_evidence_from_python():
    network = gbndsl.loads(MACHINE).network
    assert network.posterior({"X1": np.int64(2)}, do={"X2": 3})["X4"]["mean"] == approx(2)
    for evidence, do in [
        ({"X1": math.inf}, {}),
        ({"X1": "two"}, {}),
        ({"X1": 10**400}, {}),
        ({"Y": 1}, {}),
        ({"X1": 1}, {"X1": 1}),
    ]:
        with pytest.raises(gbndsl.GbnError):
            network.posterior(evidence, do=do)


def test_every_function_exists_and_is_in_the_manual():
    manual = (ROOT / "docs" / "queries.md").read_text("utf-8")
    for name, function in FUNCTIONS.items():
        assert function.compares_versions or callable(implementation(function))
        assert f"`{name}(" in manual
