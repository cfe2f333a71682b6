"""Exact answers beyond the normal, against scipy.stats, enumeration and quadrature."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import gbndsl

LAWS = {
    "lognormal(1, sigma = 0.7)": stats.lognorm(0.7, scale=math.e),
    "uniform(1, 9)": stats.uniform(1, 8),
    "triangular(1, 3, 9)": stats.triang(0.25, 1, 8),
    "pert(1, 3, 9)": stats.beta(2, 4, 1, 8),
    "beta(2, 0.7)": stats.beta(2, 0.7),
    "gamma(2.5, rate = 0.5)": stats.gamma(2.5, scale=2),
    "exponential(mean = 3)": stats.expon(scale=3),
    "weibull(1.7, scale = 4)": stats.weibull_min(1.7, scale=4),
    "student_t(5, 2, 3)": stats.t(5, 2, 3),
    "poisson(3.5)": stats.poisson(3.5),
    "binomial(12, 0.3)": stats.binom(12, 0.3),
}
SWITCH = "node S [a, b] { 0.3, 0.7 }\n"
PRIOR = np.array([0.3, 0.7])


def exact(text, question):
    answer = gbndsl.loads(text).query(question)
    assert answer.draws is None, question
    return answer


def check(text, expected):
    for question, truth in expected.items():
        answer = exact(text, question)
        room = (answer.error or 0.0) + 1e-9 * abs(truth) + 1e-300
        assert abs(answer.value - truth) <= room, (question, answer.value, truth)


def shares(text, question):
    columns = exact(text, question).result.rows.columns
    return dict(zip(columns["node"], columns["share"], strict=True))


def quad(function, low, high):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-12)[0]


def log_density(law, x):
    return law.logpmf(x) if hasattr(law.dist, "pmf") else law.logpdf(x)


@pytest.mark.parametrize("declared", LAWS)
def test_one_node(declared):
    law = LAWS[declared]
    low, high, far = (float(x) for x in (law.ppf(0.2), law.ppf(0.9), law.isf(1e-5)))
    check(
        f"node X ~ {declared}\nnode Y = 5 - 2 * X",
        {
            "mean(X)": law.mean(),
            "variance(Y)": 4 * law.var(),
            f"P(X <= {low})": law.cdf(low),
            f"P(X > {far})": law.sf(far),
            f"P(X > {low}, X <= {high})": law.cdf(high) - law.cdf(low),
            f"P(X > {high} | X > {low})": law.sf(high) / law.sf(low),
            f"P(Y < {5 - 2 * high})": law.sf(high),
            "quantile(X, 0.2)": low,
            "quantile(X, 0.99999)": far,
            "quantile(Y, 0.1)": 5 - 2 * high,
            f"log_evidence(X = {low})": log_density(law, low),
            f"mean(Y | X = {low})": 5 - 2 * low,
        },
    )


def test_a_count_holds_its_ends():
    law = stats.poisson(3.5)
    check(
        "node N ~ poisson(3.5)",
        {
            "P(N >= 3)": law.sf(2),
            "P(N < 3)": law.cdf(2),
            "P(N > 2.5)": law.sf(2),
            "P(N >= 3, N <= 3)": law.pmf(3),
            "P(N < 1 or N > 6)": law.pmf(0) + law.sf(6),
        },
    )


def test_a_sum_of_gammas():
    gammas = "node A ~ gamma(2, scale = 3)\nnode B ~ gamma(4.5, scale = 3)\nnode T = A + B"
    law = stats.gamma(6.5, scale=3)
    check(gammas, {"P(T > 45)": law.sf(45), "quantile(T, 0.9)": law.ppf(0.9)})


def test_skewed_risks_that_may_not_happen():
    text = """for k from 1 to 30 {
          node Hit@k [yes, no] { 0.1, 0.9 }
          node Cost@k ~ gamma(3, scale = 2)
          node Loss@k = Cost@k * (Hit@k = yes)
        }
        node T = sum(Loss@*)"""
    hits = np.arange(1, 31)
    weights, given = stats.binom(30, 0.1).pmf(hits), stats.gamma(3 * hits, scale=2)
    check(
        text,
        {
            "P(T <= 0)": 0.9**30,
            "P(T > 50)": weights @ given.sf(50),
            "quantile(T, 0.01)": 0,
            "quantile(T, 0.95)": optimize.brentq(lambda x: weights @ given.sf(x) - 0.05, 1, 99),
        },
    )


def test_a_switched_weibull():
    text = SWITCH + "node X ~ weibull(if(S = a, 0.8, 2), scale = 3 + (S = a))"
    law = stats.weibull_min([0.8, 2], scale=[4, 3])
    check(
        text,
        {
            "mean(X)": PRIOR @ law.mean(),
            "variance(X)": PRIOR @ (law.var() + law.mean() ** 2) - (PRIOR @ law.mean()) ** 2,
            "P(X > 6)": PRIOR @ law.sf(6),
            "P(S = a | X > 6)": 0.3 * law.sf(6)[0] / (PRIOR @ law.sf(6)),
            "P(S = a | X = 6)": 0.3 * law.pdf(6)[0] / (PRIOR @ law.pdf(6)),
            "log_evidence(X = 6)": math.log(PRIOR @ law.pdf(6)),
            "log_evidence(X = 6 | S = b)": law.logpdf(6)[1],
        },
    )
    assert PRIOR @ law.cdf(exact(text, "quantile(X, 0.8)").value) == pytest.approx(0.8, rel=1e-9)


def test_observed_nodes_weigh_their_switch_and_fix_their_children():
    text = (
        SWITCH
        + """node R ~ gamma(3, scale = if(S = a, 1, 2))
        node N ~ poisson(R * if(S = a, 1, 1.5))
        node Y ~ normal(R * R + 4 * (S = a), sd = 2)"""
    )
    weights = PRIOR * stats.gamma(3, scale=[1, 2]).pdf(2) * stats.poisson([2, 3]).pmf(4)
    with_y = weights * stats.norm([8, 4], 2).pdf(7)
    check(
        text,
        {
            "log_evidence(R = 2, N = 4)": math.log(weights.sum()),
            "log_evidence(R = 2, N = 4, Y = 7)": math.log(with_y.sum()),
            "log_evidence(Y = 7 | R = 2, N = 4)": math.log(with_y.sum() / weights.sum()),
            "P(S = a | R = 2, N = 4, Y = 7)": with_y[0] / with_y.sum(),
            "mean(Y | R = 2, N = 4)": weights @ [8, 4] / weights.sum(),
            "mean(N | do R = 2)": PRIOR @ [2, 3],
        },
    )


def test_logistic_and_ordered_with_known_parents():
    text = (
        SWITCH
        + """node X ~ lognormal(0, sigma = 1)
        node C [yes, no] ~ logistic(-1 + 0.5 * X + 2 * (S = a))
        node W [low, medium, high] ~ ordered(0.3 * X - (C = yes), cuts = [0.5, 2])"""
    )
    claim = special.expit([2.5, 0.5])
    medium = special.expit(2 - np.array([-0.1, 0.9])) - special.expit(0.5 - np.array([-0.1, 0.9]))
    both = PRIOR * (claim * medium[0] + (1 - claim) * medium[1])
    check(
        text,
        {
            "P(C = yes | X = 3)": PRIOR @ claim,
            "P(C = yes | do X = 3, S = a)": claim[0],
            "P(W = medium | X = 3)": both.sum(),
            "P(S = a | X = 3, W = medium)": both[0] / both.sum(),
            "log_evidence(X = 3, W = medium)": stats.lognorm(1).logpdf(3) + math.log(both.sum()),
            "P(C = no | X = 200, S = a)": special.expit(-101),
        },
    )


LATE = (
    SWITCH
    + """node Days ~ gamma(4, scale = if(S = a, 3, 2))
    node Late [yes, no] when Days > 12
    node Fine ~ normal(100 * (Late = yes), sd = 5)
    node Both [yes, no] when 12 < Days and S = a
    """
)


def test_thresholds():
    days = stats.gamma(4, scale=[3, 2])
    late = PRIOR @ days.sf(12)
    seen = np.array([late, 1 - late]) * stats.norm([100, 0], 5).pdf(50.2)
    check(
        LATE,
        {
            "P(Late = yes)": late,
            "P(Late = no, Days > 5)": PRIOR @ (days.cdf(12) - days.cdf(5)),
            "P(Both = yes)": 0.3 * days.sf(12)[0],
            "P(Both = yes, Late = yes)": 0.3 * days.sf(12)[0],
            "P(S = a | Late = yes)": 0.3 * days.sf(12)[0] / late,
            "P(Late = yes | Days = 12)": 0,
            "P(Late = yes | Fine = 50.2)": seen[0] / seen.sum(),
            "mean(Fine)": 100 * late,
            "variance(Fine)": 25 + 1e4 * late * (1 - late),
            "mean(Days | do Late = yes)": PRIOR @ days.mean(),
            "log_evidence(Late = yes)": math.log(late),
        },
    )


def test_a_threshold_is_listed_with_its_parents():
    nodes = exact(LATE, "posterior(Late, Days, Fine, S)").to_dict()["nodes"]
    late = PRIOR @ stats.gamma(4, scale=[3, 2]).sf(12)
    assert nodes["Late"]["yes"] == pytest.approx(late, rel=1e-9)
    assert nodes["S"]["a"] == pytest.approx(0.3)
    assert [nodes[x]["mean"] for x in ("Days", "Fine")] == pytest.approx([9.2, 100 * late])


def test_a_threshold_stays_tied_to_its_parent():
    answer = gbndsl.loads(LATE).query("mean(Days | Late = yes)")
    above = PRIOR @ (stats.gamma(5, scale=[3, 2]).sf(12) * [12, 8])
    truth = above / (PRIOR @ stats.gamma(4, scale=[3, 2]).sf(12))
    assert abs(answer.value - truth) <= (answer.error or 1e-9)


def test_a_threshold_on_a_sum():
    text = """node A ~ uniform(0, 4)
        node B ~ normal(1, sd = 2)
        node T = A + B
        node Over [yes, no] when T > 9"""
    check(text, {"P(Over = yes)": quad(lambda a: stats.norm(1, 2).sf(9 - a) / 4, 0, 4)})


def test_products_and_their_drivers():
    text = (
        SWITCH
        + """node Rate ~ uniform(2, 5)
        node Days ~ weibull(1.5, scale = 4)
        node N ~ poisson(3)
        node T = Rate * Days + 2 * N * (S = a)"""
    )
    rate, days = stats.uniform(2, 3), stats.weibull_min(1.5, scale=4)
    work = rate.mean() * days.mean()
    variance = rate.moment(2) * days.moment(2) - work**2 + 4 * (0.3 * 12 - 0.9**2)
    check(
        text,
        {
            "mean(T)": work + 1.8,
            "variance(T)": variance,
            "covariance(T, Days)": rate.mean() * days.var(),
            "variance(T | Rate = 3, S = a)": 9 * days.var() + 12,
        },
    )
    explained = {
        "Rate": days.mean() ** 2 * rate.var(),
        "Days": rate.mean() ** 2 * days.var(),
        "N": 0.6**2 * 3,
        "S": 36 * 0.21,
    }
    assert shares(text, "drivers(T)") == pytest.approx(
        {node: part / variance for node, part in explained.items()}
    )


@pytest.mark.parametrize("given", ["", " | C = yes"])
def test_dependent_risks_by_enumeration(given):
    text = """node A [yes, no] { 0.2, 0.8 }
        node B [yes, no] given A { yes: 0.7, 0.3\n no: 0.1, 0.9 }
        node C [yes, no] given B { yes: 0.4, 0.6\n no: 0.05, 0.95 }
        node U ~ exponential(mean = 2)
        node T = 5 * (A = yes) + U * (B = yes) + 3 * (C = yes)"""
    a, b, c = np.array(list(product([1, 0], repeat=3))).T
    chances = (0.2, np.where(a, 0.7, 0.1), np.where(b, 0.4, 0.05))
    weights = np.prod([np.where(x, p, 1 - p) for x, p in zip((a, b, c), chances, strict=True)], 0)
    weights = weights * c / (weights @ c) if given else weights
    shift = 5 * a + 3 * c
    centred = shift + 2 * b - weights @ (shift + 2 * b)
    variance = weights @ (centred**2 + 4 * b)
    tail = np.where(b, stats.expon(shift, 2).sf(5), shift >= 5)
    check(text, {f"variance(T{given})": variance, f"P(T >= 5{given})": weights @ tail})
    explained = {"U": 4 * (weights @ b) ** 2}
    for name, x in [("A", a), ("B", b), ("C", c)][: 3 - bool(given)]:
        explained[name] = (weights @ (x * centred)) ** 2 / (weights @ x * (1 - weights @ x))
    assert shares(text, f"drivers(T{given})") == pytest.approx(
        {node: part / variance for node, part in explained.items()}
    )


@pytest.mark.parametrize("count", [40, 1000])
def test_a_register_read_from_a_table(tmp_path, count):
    at = np.arange(count)
    chances, costs = (1 + at % 30) / 100, 10 + at * 7 % 500
    rows = (f"r{k},{chances[k]},{costs[k]}\n" for k in at)
    (tmp_path / "risks.csv").write_text("risk,chance,cost\n" + "".join(rows))
    (tmp_path / "register.gbn").write_text(
        """for r in "risks.csv" {
          node Hit@r [yes, no] { r.chance, 1 - r.chance }
          node Loss@r = r.cost * (Hit@r = yes)
        }
        node Total = sum(Loss@*)"""
    )
    mean, sd = map(gbndsl.load(tmp_path / "register.gbn").query, ("mean(Total)", "sd(Total)"))
    assert mean.draws is None and sd.draws is None
    assert mean.value == pytest.approx(chances @ costs, rel=1e-12)
    assert sd.value**2 == pytest.approx((chances * (1 - chances)) @ costs**2, rel=1e-12)
