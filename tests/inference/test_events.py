"""Events as evidence, quantiles and drivers, where tables and linear nodes make them exact."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import gbndsl
from gbndsl import GbnError

CHAIN = gbndsl.loads("""
node A ~ normal(0, sd = 1)
node B ~ normal(A, sd = 1)
node C ~ normal(2 * B, sd = 3)
evidence band { B > 1, not B > 2 }
""")
WEATHER = gbndsl.loads("""
node W [sun, rain, snow] { 0.5, 0.3, 0.2 }
node V [a, b] { 0.4, 0.6 }
node X ~ normal(4 * (W = snow), sd = 1)
node F = 5 * (W = rain)
evidence either { W = sun or V = a }
""")
ROOT = math.sqrt(2)
BAND = stats.truncnorm(1 / ROOT, 2 / ROOT, scale=ROOT)
ABOVE = 0.8 * stats.norm.sf(2), 0.2 * stats.norm.sf(-2)


@pytest.mark.parametrize(
    ("spec", "question", "truth"),
    [
        (CHAIN, "mean(A | band)", BAND.mean() / 2),
        (CHAIN, "variance(A | band)", 0.5 + BAND.var() / 4),
        (CHAIN, "covariance(A, C | band)", BAND.var()),
        (CHAIN, "quantile(B, 0.3 | band)", BAND.ppf(0.3)),
        (CHAIN, "mean(B | B > 40)", stats.truncnorm.mean(40 / ROOT, np.inf, scale=ROOT)),
        (CHAIN, "sd(B | B > 1, B < 1.000001)", 1e-6 / math.sqrt(12)),
        (CHAIN, "mean(B | A = 1, B > 1)", 1 + math.sqrt(2 / math.pi)),
        (CHAIN, "P(A > 0 | B > 0)", 0.75),
        (CHAIN, "log_evidence(B > 0, A = 0)", math.log(0.5 * stats.norm.pdf(0))),
        (CHAIN, "quantile(C, 0.99)", stats.norm.ppf(0.99) * math.sqrt(17)),
        (WEATHER, "P(W = sun | W != snow)", 5 / 8),
        (WEATHER, "P(V = a | either)", 4 / 7),
        (WEATHER, "mean(X | either)", 4 * 0.08 / 0.7),
        (WEATHER, "log_evidence(either)", math.log(0.7)),
        (WEATHER, "mpe(| either)", 3 / 7),
        (WEATHER, "P(W = snow | X > 2)", ABOVE[1] / sum(ABOVE)),
        (WEATHER, "mean(X | X > 2)", (stats.norm.pdf(2) + 4 * ABOVE[1]) / sum(ABOVE)),
        (WEATHER, "mean(F | F > 1)", 5),
        (WEATHER, "quantile(F, 0.7)", 0),
        (WEATHER, "quantile(F, 0.71)", 5),
        (
            WEATHER,
            "quantile(X, 0.85)",
            optimize.brentq(lambda x: stats.norm.cdf([x, x - 4]) @ [0.8, 0.2] - 0.85, 0, 9),
        ),
    ],
)
def test_the_answer_is_exact(spec, question, truth):
    answer = spec.query(question)
    assert answer.draws is None and answer.value == approx(truth, rel=1e-9, abs=0)


def test_a_posterior_lists_the_network_s_own_nodes():
    nodes = WEATHER.query("posterior(| either, X > 2)").nodes
    assert list(nodes) == ["W", "V", "X", "F"]
    assert nodes["W"]["snow"] == approx(0.4 * ABOVE[1] / (ABOVE[0] * 0.62 / 0.8 + 0.4 * ABOVE[1]))


@pytest.mark.parametrize(
    ("question", "shares"),
    [
        ("drivers(C)", {"C": 9 / 17, "A": 4 / 17, "B": 4 / 17}),
        ("drivers(C | do A = 1)", {"C": 9 / 13, "B": 4 / 13}),
        ("drivers(A | B = 1)", {"A": 1, "B": 1}),
    ],
)
def test_linear_drivers(question, shares):
    rows = CHAIN.query(question).rows
    assert {row["node"]: row["share"] for row in rows} == approx(shares)
    assert [row["node"] for row in rows] == list(shares)


def test_sensitivity_given_a_band():
    """B's intercept b moves mean(A | band) = (mean(B | band) - b) / 2 by var / 4 - 1 / 2."""
    rows = {row["parameter"]: row for row in CHAIN.query("sensitivity(mean(A | band))").rows}
    assert rows["intercept B"]["derivative"] == pytest.approx(BAND.var() / 4 - 0.5, abs=1e-6)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ("mean(A | A > 1, A < 0)", "event on A is impossible"),
        ("mean(A | B > 0, C > 0)", "--draws"),
        ("rank_arcs(| band)", "cannot take a threshold"),
        ("components(A | band)", "cannot take a threshold"),
        ("drivers(A | A = 1)", "A has variance 0"),
    ],
)
def test_an_event_is_never_passed_over(question, words):
    with pytest.raises(GbnError, match=words):
        CHAIN.query(question)


def test_drivers_of_a_mixture():
    spec = gbndsl.loads("""
    node D [a, b] { 0.25, 0.75 }
    node G ~ normal(3, sd = 2)
    node X ~ normal(G * (1 + 2 * (D = a)), sd = 1 + (D = a))
    """)
    between, slope = 36 * 0.25 * 0.75, 2 * 1.5
    total = between + 0.25 * (36 + 4) + 0.75 * (4 + 1)
    found = {row["node"]: row["share"] * total for row in spec.query("drivers(X)").rows}
    assert found == approx({"G": slope**2, "D": between, "X": 1.25**2})


def test_flat_text_keeps_the_events_of_a_block(tmp_path):
    (path := tmp_path / "m.gbn").write_text("""
    node A ~ normal(0, sd = 1)
    node D [a, b] { 0.25, 0.75 }
    node B ~ normal(A + (D = a), sd = 1)
    evidence e { not B > 2, at_least(1, A > -0.5, D = b) }
    """)
    gbndsl.convert(path, tmp_path / "flat.gbn", expand=True)
    first, second = (gbndsl.load(x).query("P(B > 0 | e)") for x in (path, tmp_path / "flat.gbn"))
    assert first.value == second.value != gbndsl.load(path).query("P(B > 0)").value
