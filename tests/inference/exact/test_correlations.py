"""Correlated normal nodes, against dense algebra in each state of their switch."""

import math

import numpy as np
import pytest
from scipy import stats

import gbndsl
from tests.inference.exact.test_routes import PRIOR, SWITCH, check, exact, shares

MODEL = (
    SWITCH
    + """node X ~ normal(2 * (S = a), sd = if(S = a, 1, 3))
    node Y ~ normal(1 + if(S = a, 0.5, -1) * X, sd = 2)
    node W ~ normal(4, sd = 0.5)
    node Z ~ normal(X + Y - W, sd = 1)
    correlate X, Y = 0.6
    correlate Y, W = -0.3"""
)
SCORES = np.array([[1, 0.6, 0, 0], [0.6, 1, -0.3, 0], [0, -0.3, 1, 0], [0, 0, 0, 1]])


def dense(intercept, sd, slope):
    """The means of X, Y, W and Z, and their slopes on the normal scores."""
    arcs = np.array([[0, 0, 0, 0], [slope, 0, 0, 0], [0, 0, 0, 0], [1, 1, -1, 0]])
    effects = np.linalg.inv(np.eye(4) - arcs)
    return effects @ [intercept, 1, 4, 0], effects * [sd, 2, 0.5, 1]


MEANS, SLOPES = map(np.array, zip(dense(2, 1, 0.5), dense(0, 3, -1), strict=True))
COVARIANCES = SLOPES @ SCORES @ SLOPES.swapaxes(1, 2)
BETWEEN = 0.21 * np.outer(*[MEANS[0] - MEANS[1]] * 2)
TOTAL = np.tensordot(PRIOR, COVARIANCES, 1) + BETWEEN


def test_moments_and_tails():
    z = stats.norm(MEANS[:, 3], np.sqrt(COVARIANCES[:, 3, 3]))
    check(
        MODEL,
        {
            "variance(Z)": TOTAL[3, 3],
            "covariance(X, Y)": TOTAL[0, 1],
            "covariance(W, Z)": TOTAL[2, 3],
            "P(Z > 9)": PRIOR @ z.sf(9),
            "variance(Y | do X = 1, S = a)": 4,
            "covariance(Y, W | do X = 1)": -0.3,
        },
    )
    assert PRIOR @ z.cdf(exact(MODEL, "quantile(Z, 0.9)").value) == pytest.approx(0.9, rel=1e-9)


def test_evidence():
    weights, means, gaps = PRIOR.copy(), np.empty(2), [3.5, 1] - MEANS[:, 2:]
    for at, matrix in enumerate(COVARIANCES):
        weights[at] *= stats.multivariate_normal(cov=matrix[2:, 2:]).pdf(gaps[at])
        means[at] = MEANS[at, 0] + matrix[0, 2:] @ np.linalg.solve(matrix[2:, 2:], gaps[at])
    check(
        MODEL,
        {
            "log_evidence(W = 3.5, Z = 1)": math.log(weights.sum()),
            "P(S = a | W = 3.5, Z = 1)": weights[0] / weights.sum(),
            "mean(X | W = 3.5, Z = 1)": weights @ means / weights.sum(),
        },
    )


def test_drivers():
    explained = [*(PRIOR @ SLOPES[:, 3] @ SCORES) ** 2, BETWEEN[3, 3]]
    expected = dict(zip("XYWZS", explained / TOTAL[3, 3], strict=True))
    assert shares(MODEL, "drivers(Z)") == pytest.approx(expected)


def test_a_filter_uses_the_correlations_so_far():
    text = """node X@1 ~ normal(0, sd = 1)
        node X@2 ~ normal(X@1, sd = 1)
        node Y@1 ~ normal(0, sd = 1)
        node Y@2 ~ normal(0, sd = 1)
        correlate X@1, Y@1 = 0.6
        correlate X@1, Y@2 = 0.5"""
    nodes = exact(text, "filter(X@* | Y@1 = 1, Y@2 = 3)").to_dict()["nodes"]
    found = [nodes[node][key] for node in ("X@1", "X@2") for key in ("mean", "variance")]
    assert found == pytest.approx([0.6, 0.64, 2.1, 1.39])


@pytest.mark.parametrize(
    "question",
    [
        "mpe(| X = 1, Y = 3)",
        "map(S | W = 1, Y = 3)",
        "components(Y | W = 3)",
        "components(Z)",
        "rank_arcs()",
        "rank_arcs(Z)",
        "rank_arcs(W | Y = 1)",
        "tolerance(0.1)",
        "tolerance(0.1, W | Y = 1)",
        "tune(mean(W | Y = 1) > 5)",
    ],
)
def test_what_cannot_use_a_correlation_says_so(question):
    with pytest.raises(gbndsl.GbnError, match="are correlated"):
        gbndsl.loads(MODEL).query(question)
