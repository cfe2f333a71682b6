"""Sums of risks against binomial mixtures, enumeration and quadrature."""

import math

import mpmath
import numpy as np
import pytest

from gbndsl.compiler.loader import load_text, valid
from gbndsl.inference import routes
from gbndsl.inference.mixed import engine
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.evidence import Threshold


def model_of(text):
    return valid(load_text(text)).model


def register(count, sd, chained=False):
    table = "given R@(r - 1) { yes: 0.6, 0.4\n no: 0.1, 0.9 }" if chained else "{ 0.1, 0.9 }"
    return f"""node R@1 [yes, no] {{ 0.1, 0.9 }}
for r from 2 to {count} {{ node R@r [yes, no] {table} }}
for r from 1 to {count} {{ node C@r given R@r {{
 yes: mean = 100, sd = {sd}
 no: mean = 0, sd = 0 }} }}
node Total = sum(C@*)
"""


@pytest.mark.parametrize("sd", [0, 30])
def test_independent_risks_are_a_binomial_mixture(sd):
    model = model_of(register(25, sd))
    total = model.index["Total"]
    found = engine.MixedInference(model).marginals(np.array([total]), NO_EVIDENCE)
    assert found.means[0] == pytest.approx(250)
    assert found.variances[0] == pytest.approx(25 * (900 + 0.1 * sd**2))

    def above(x):
        return sum(
            math.comb(25, k)
            * 0.1**k
            * 0.9 ** (25 - k)
            * (math.erfc((x - 100 * k) / sd / math.sqrt(2 * k)) / 2 if sd and k else 100 * k > x)
            for k in range(26)
        )

    for x in (0, 300, 2200):
        value, error = routes.probability(model, Threshold(total, ">", x), NO_EVIDENCE)
        assert abs(value - above(x)) <= error + 1e-13 * value
    value, error = routes.quantile(model, total, 0.95, NO_EVIDENCE)
    assert above(value + error + 1e-9) <= 0.05 < above(value - error - 1e-9)


def test_dependent_switches_with_evidence_agree_with_enumeration(monkeypatch):
    model = model_of(register(7, 30, chained=True))
    nodes = np.array([model.index["Total"], model.index["C@2"]])
    evidence = Evidence({model.index["R@4"]: 0, model.index["C@6"]: 80.0})
    event, mixed = Threshold(int(nodes[0]), ">", 450), engine.MixedInference(model)
    listed, chance = mixed.joint(nodes, evidence), mixed.probability(event, evidence)
    monkeypatch.setattr(engine, "_WORTH_SUMMING", 1)
    monkeypatch.setattr(engine, "_WORTH_INVERTING", 1)
    monkeypatch.setattr(engine.MixedPosterior, "mixture", None)
    summed = mixed.joint(nodes, evidence)
    assert summed.mean == pytest.approx(listed.mean, rel=1e-12)
    assert summed.covariance == pytest.approx(listed.covariance, rel=1e-12)
    assert mixed.probability(event, evidence) == pytest.approx(chance, rel=1e-12)


@pytest.mark.parametrize(
    "law",
    ["lognormal(0.5, sigma = 0.7)", "pert(1, 2, 6)", "triangular(1, 2, 6)", "gamma(2, scale = 1)"],
)
def test_a_skewed_risk_on_a_normal_base_agrees_with_quadrature(law):
    model = model_of(
        f"node R [yes, no] {{ 0.3, 0.7 }}\nnode I ~ {law}\nnode B ~ normal(0, sd = 1)\n"
        "node Total = B + (R = yes) * I\n",
    )
    own, total = model.law(model.index["I"], {}), model.index["Total"]
    hit = mpmath.quad(
        lambda b: mpmath.npdf(b) * float(own.sf(4 - float(b))), [-12, -2, 2, 3, 4, 12]
    )
    value, error = routes.probability(model, Threshold(total, ">", 4), NO_EVIDENCE)
    assert abs(value - float(0.3 * hit + 0.7 * mpmath.ncdf(-4))) <= error + 1e-13
    mean, variance = own.moments()
    found = routes.marginals(model, np.array([total]), NO_EVIDENCE)
    assert found.variances[0] == pytest.approx(1 + 0.3 * variance + 0.21 * mean**2)


def test_correlated_noises_agree_with_dense_algebra():
    model = model_of(
        "node A ~ normal(1, sd = 2)\nnode B ~ normal(3 * A, sd = 5)\ncorrelate A, B = 0.4\n",
    )
    found = routes.joint(model, np.arange(2), NO_EVIDENCE)
    assert found.covariance == pytest.approx(np.array([[4, 16], [16, 85]]))
    forced = routes.marginals(model, np.array([1]), Evidence(forced={0: 7.0}))
    assert (forced.means[0], forced.variances[0]) == pytest.approx((21, 25))
