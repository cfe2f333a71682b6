"""The machine of Susi et al. (2009), the examples of Darwiche's chapter 5, and the Nile."""

import numpy as np
import pytest
from pytest import approx

import gbndsl
from tests.analysis.queries.support import CLINIC, COW, MACHINE, MACHINE_BY_INTERCEPT, ask
from tests.support import CORPUS, SPECS, needs_corpus

ARCS = {
    ("X1", "X4"): (0.5, 1, 0.346573590, 0.5),
    ("X2", "X4"): (2, 20, 0.804718956, 2),
    ("X2", "X5"): (0.5, 5, 0.346573590, 0.5),
    ("X3", "X5"): (0.25, 0.75, 0.202732554, 0.125),
    ("X4", "X6"): (12, 14, 1.461580790, 4),
    ("X5", "X6"): (20, 52, 1.706123609, 26),
    ("X6", "X7"): (24.25, 30.5, 1.950986335, 21.25),
}


def test_the_machine_before_and_after_the_evidence():
    prior = ask(MACHINE, "posterior()").nodes
    assert [each.variance for each in prior.values()] == approx([1, 1, 2, 6, 10, 97, 99])
    joint = ask(MACHINE, "joint(X4, X5, X6, X7 | worn)").to_dict()
    assert joint["mean"] == approx([0, 1, -3, 0])
    rows = [[1, 0, 2, 2], [0, 4, 8, 8], [2, 8, 21, 21], [2, 8, 21, 23]]
    assert np.array(joint["covariance"]) == approx(np.array(rows))
    assert ask(MACHINE, "mean(X6 | do X4 = 3)").value == approx(9)


@pytest.mark.parametrize(
    ("name", "parts", "whole"),
    [
        ("example4", [0.5, 0.625, 0.204718956], 1.054718956),
        ("example5", [4.375, 12.625, 0.578837133], 6.2455038),
    ],
)
def test_each_kind_of_edit_alone_and_all_at_once(name, parts, whole):
    answer = gbndsl.load(SPECS / "paper.gbn").query(f"kl({name})")
    assert answer.value == approx(whole, abs=1e-9)
    assert sum(answer.by_node.values()) == approx(whole, abs=1e-9)
    assert [row["kl"] for row in answer.tables["separately"]] == approx(parts, abs=1e-9)


@pytest.mark.parametrize(("arc", "costs"), ARCS.items())
def test_removing_each_arc_in_a_scenario(arc, costs):
    edit = "remove arc {} -> {}".format(*arc)
    scenarios = f"scenario plain {{ {edit} }}\nscenario refitted {{ {edit} refit }}"
    means, intercepts = (gbndsl.loads(text + scenarios) for text in (MACHINE, MACHINE_BY_INTERCEPT))
    asked = [(means, "plain"), (intercepts, "plain"), (means, "refitted"), (means, "plain | worn")]
    assert [spec.query(f"kl({each})").value for spec, each in asked] == approx(costs, abs=1e-9)
    assert intercepts.query("kl(refitted)").value == approx(costs[2], abs=1e-9)


@pytest.mark.parametrize(
    ("text", "expression", "key", "column"),
    [
        (MACHINE, "rank_arcs()", "kl", 0),
        (MACHINE_BY_INTERCEPT, "rank_arcs()", "kl", 1),
        (MACHINE, "rank_arcs()", "kl_refit", 2),
        (MACHINE, "rank_arcs(| worn)", "kl", 3),
    ],
    ids=["means", "intercepts", "refitted", "evidence"],
)
def test_ranking_all_arcs(text, expression, key, column):
    rows = list(ask(text, expression).rows)
    wanted = {arc: costs[column] for arc, costs in ARCS.items()}
    assert {(row["from"], row["to"]): row[key] for row in rows} == approx(wanted, abs=1e-9)
    costs = [round(row["kl"], 9) for row in rows]
    assert costs == sorted(costs, reverse=True)


def test_a_reversal_can_give_a_node_a_negative_share():
    answer = ask(MACHINE + "scenario s { reverse arc X6 -> X7 refit }", "kl(s)")
    assert answer.value == approx(1.748, abs=5e-4)
    assert list(answer.by_node.values()) == approx([1.951, -0.203], abs=5e-4)


def test_the_chest_clinic():
    spec = gbndsl.loads(CLINIC)
    assert np.exp(spec.query("log_evidence(shadow)").value) == approx(0.0396199356, abs=1e-10)
    explanation = spec.query("mpe(| shadow)")
    assert explanation.value == approx(0.385720194, abs=1e-9)
    assert list(explanation.assignment.values()) == ["no"] * 6
    best = spec.query("map(Asia, Smoker | shadow)")
    assert best.assignment == {"Asia": "no", "Smoker": "yes"}
    assert best.value == approx(0.507389568, abs=1e-9)
    assert spec.query("P(Asia = no, Smoker != yes | shadow)").value == approx(0.480932012, abs=1e-9)
    assert spec.query("P(Xray = yes or Dyspnoea = yes)").value == approx(0.4755905356, abs=1e-10)


def test_the_cow():
    assert ask(COW, "P(Pregnant = yes | tests)").value == approx(0.102106684, abs=1e-9)
    for row in (rows := ask(COW, "tune(P(Pregnant = yes | tests) <= 0.05)").rows):
        text = f"{COW}scenario s {{ set {row['parameter']} = {row['suggested']!r} }}"
        assert ask(text, "P(Pregnant = yes | tests) under s").value == approx(0.05, abs=1e-9)
    smaller = sorted(min(row["suggested"], 1 - row["suggested"]) for row in rows)
    assert smaller == approx([1 - 0.996691470, 0.046282517, 1 - 0.755940912], abs=1e-9)
    assert [row["kl"] for row in rows] == sorted(row["kl"] for row in rows)


@needs_corpus
def test_the_nile_as_statsmodels_has_it(tmp_path):
    (tmp_path / "nile.csv").write_bytes((CORPUS / "data" / "nile.csv").read_bytes())
    lines = ["node Level@1871 { intercept = 1000, variance = 1e6 }"]
    for t in range(1871, 1971):
        if t > 1871:
            lines += [f"node Level@{t} {{ intercept = 0, variance = 1500 }}"]
            lines += [f"arc Level@{t - 1} -> Level@{t} = 1"]
        lines += [f"node Flow@{t} {{ intercept = 0, variance = 15000 }}"]
        lines += [f"arc Level@{t} -> Flow@{t} = 1"]
    (tmp_path / "nile.gbn").write_text(
        "\n".join(lines)
        + """
evidence record from "nile.csv"
query filter(Level@* | record)
query posterior(Level@* | record)
query log_evidence(record)
"""
    )
    filtered, smoothed, evidence = gbndsl.load(tmp_path / "nile.gbn").run()
    assert list(filtered.nodes["Level@1898"].values()) == approx(
        [1133.1087619, 4052.3433866], abs=1e-7
    )
    assert list(smoothed.nodes["Level@1898"].values()) == approx(
        [999.8091983, 2342.6064980], abs=1e-7
    )
    assert evidence.value == approx(-640.3810733, abs=1e-7)
