"""Every distribution against scipy.stats and mpmath, tails included."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

from gbndsl.model.distributions import FAMILIES, DistributionForm


def law(family, **arguments):
    distribution = DistributionForm(family, tuple(arguments))
    assert distribution.invalid([np.asarray(each) for each in arguments.values()]) is None
    return distribution.law(*arguments.values())


CONTINUOUS = [
    ("normal", {"mean": 3, "sd": 2}, stats.norm(3, 2)),
    ("normal", {"mean": -3, "variance": 4}, stats.norm(-3, 2)),
    ("lognormal", {"mu": 1, "sigma": 0.7}, stats.lognorm(0.7, scale=math.e)),
    (
        "lognormal",
        {"mean": 2, "sd": 2},
        stats.lognorm(math.sqrt(math.log(2)), scale=math.sqrt(2)),
    ),
    ("uniform", {"low": 0, "high": 20}, stats.uniform(0, 20)),
    ("uniform", {"low": 80, "high": 100}, stats.uniform(80, 20)),
    ("triangular", {"low": 0, "mode": 1, "high": 4}, stats.triang(0.25, 0, 4)),
    ("triangular", {"low": 1, "mode": 1, "high": 3}, stats.triang(0, 1, 2)),
    ("triangular", {"low": 0, "mode": 3, "high": 3}, stats.triang(1, 0, 3)),
    ("pert", {"low": 20, "mode": 26, "high": 45}, stats.beta(1.96, 4.04, 20, 25)),
    ("beta", {"alpha": 0.8, "beta": 7}, stats.beta(0.8, 7)),
    ("gamma", {"shape": 0.6, "scale": 3}, stats.gamma(0.6, scale=3)),
    ("gamma", {"shape": 40, "rate": 4}, stats.gamma(40, scale=0.25)),
    ("exponential", {"mean": 5}, stats.expon(scale=5)),
    ("exponential", {"rate": 5}, stats.expon(scale=0.2)),
    ("weibull", {"shape": 1.7, "scale": 9}, stats.weibull_min(1.7, scale=9)),
    ("student_t", {"df": 4.5, "location": 1, "scale": 2}, stats.t(4.5, 1, 2)),
    ("student_t", {"df": 30}, stats.t(30)),
]
COUNTS = [
    ("poisson", {"mean": 0.01}, stats.poisson(0.01)),
    ("poisson", {"mean": 3.5}, stats.poisson(3.5)),
    ("poisson", {"mean": 5000}, stats.poisson(5000)),
    ("binomial", {"n": 12, "p": 0.3}, stats.binom(12, 0.3)),
    ("binomial", {"n": 1, "p": 0.999}, stats.binom(1, 0.999)),
    ("binomial", {"n": 4000, "p": 0.97}, stats.binom(4000, 0.97)),
]
SCORES = np.linspace(-7.75, 7.75, 63) + 0.013


def test_every_form_is_checked_here():
    checked = {(family, tuple(arguments)) for family, arguments, _ in CONTINUOUS + COUNTS}
    forms = {(name, tuple(form.arguments)) for name, each in FAMILIES.items() for form in each}
    assert {name for name, _ in forms - checked} == {"logistic", "ordered", "=", "when"}


@pytest.mark.parametrize(("family", "arguments", "known"), CONTINUOUS)
def test_continuous_distributions_agree_with_scipy(family, arguments, known):
    own, tails = law(family, **arguments), special.ndtr(-np.abs(SCORES))
    x = np.where(SCORES < 0, known.ppf(tails), known.isf(tails))
    assert own.quantile(SCORES) == pytest.approx(x, rel=1e-8, abs=0)
    assert own.cdf(x) == pytest.approx(known.cdf(x), rel=1e-9, abs=2e-16 * (family == "triangular"))
    assert own.sf(x) == pytest.approx(known.sf(x), rel=1e-9, abs=2e-16 * (family == "triangular"))
    assert own.log_density(x) == pytest.approx(known.logpdf(x), rel=1e-8)
    assert own.moments() == pytest.approx(known.stats())
    assert own.support() == pytest.approx(known.support())
    middle = np.abs(SCORES) < 4
    assert own.score(x[middle]) == pytest.approx(SCORES[middle])
    low, high = known.support()
    outside = np.array([low - 1, high + 1])
    assert (own.cdf(outside).tolist(), own.sf(outside).tolist()) == ([0, 1], [1, 0])
    assert own.log_density(outside).tolist() == [-math.inf] * 2


@pytest.mark.parametrize("z", [-20.0, -9.0, 9.0, 20.0])
def test_far_tails_agree_with_mpmath(z):
    def part(x, integral, top=mpmath.inf):
        return integral(0, x) if z < 0 else integral(x, top)

    def gamma(x):
        return part(x / 3, lambda a, b: mpmath.gammainc(2.5, a, b, regularized=True))

    def weibull(x):
        return part((x / 9) ** 1.7, lambda a, b: mpmath.exp(-a) - mpmath.exp(-b))

    def student(x):
        return mpmath.betainc(1.5, 0.5, 0, 3 / (3 + x * x), regularized=True) / 2

    def beta(x):
        return part(x, lambda a, b: mpmath.betainc(2, 90, a, b, regularized=True), 1)

    cases = [
        (law("gamma", shape=2.5, scale=3), gamma),
        (law("weibull", shape=1.7, scale=9), weibull),
        (law("student_t", df=3), student),
        (law("beta", alpha=2, beta=90), beta),
    ]
    with mpmath.workdps(150):
        for own, tail in cases:
            x = float(own.quantile(z))
            assert float(tail(mpmath.mpf(x)) / mpmath.ncdf(-abs(z))) == pytest.approx(1, rel=1e-9)
            assert float(own.score(x)) == pytest.approx(z, rel=1e-10)


@pytest.mark.parametrize(("family", "arguments", "known"), COUNTS)
def test_counts_agree_with_scipy(family, arguments, known):
    own, z = law(family, **arguments), np.repeat(SCORES, 30)
    x, tails = own.quantile(z), special.ndtr(-np.abs(z))
    is_enough = np.where(z < 0, known.cdf(x) >= tails, known.sf(x) <= tails)
    is_least = np.where(z < 0, known.cdf(x - 1) < tails, known.sf(x - 1) > tails)
    assert is_enough.all() and is_least.all()
    by_row = law(family, **{key: np.full(len(z), each) for key, each in arguments.items()})
    assert by_row.quantile(z).tolist() == x.tolist()
    x = np.concatenate([x, [-1, 0.5, 1e5]])
    assert own.cdf(x) == pytest.approx(known.cdf(x), rel=1e-9, abs=0)
    assert own.sf(x) == pytest.approx(known.sf(x), rel=1e-9, abs=0)
    assert own.log_density(x) == pytest.approx(known.logpmf(x), rel=1e-9)
    assert own.moments() == pytest.approx(known.stats())


@pytest.mark.parametrize("family", ["normal", "lognormal"])
@pytest.mark.parametrize("levels", [(5, 95), (50, 99.9), (2.5, 10)])
def test_two_percentiles_are_met(family, levels):
    own = law(family, **{f"p{levels[0]}": 300, f"p{levels[1]}": 1800})
    assert own.cdf(np.array([300, 1800])) == pytest.approx(np.array(levels) / 100, rel=1e-12)


@pytest.mark.parametrize(("family", "arguments", "known"), CONTINUOUS + COUNTS[:2] + COUNTS[3:4])
def test_closed_divergences_agree_with_integrals(family, arguments, known):
    wider = {"low": -1, "n": 0, "high": 1} if family != "pert" else {"low": 0, "high": 0}
    moved = {key: x + wider.get(key, 0.05 * x) for key, x in arguments.items()}
    own, other = law(family, **arguments), law(family, **moved)
    if family in ("triangular", "student_t"):
        assert own.kl(other) is None
        return

    def ratio(x):
        return own.log_density(x) - other.log_density(x)

    if own.has_density:
        expected = integrate.quad(lambda z: ratio(own.quantile(z)) * stats.norm.pdf(z), -7, 7)[0]
    else:
        expected = known.pmf(np.arange(13)) @ ratio(np.arange(13))
        expected += sum(known.pmf(k) * ratio(k) for k in range(13, 60) if known.pmf(k))
    assert own.kl(other) == pytest.approx(expected, rel=1e-6)
    assert own.kl(own) == 0


def test_a_narrower_support_is_infinitely_far():
    assert law("uniform", low=0.1, high=0.7).kl(law("uniform", low=0.2, high=0.7)) == math.inf
    narrow, wide = law("uniform", low=0.2, high=0.9), law("uniform", low=0.1, high=0.9)
    assert narrow.kl(wide) == pytest.approx(math.log(8 / 7))


def test_moments_that_do_not_exist_are_not_finite():
    means, variances = law("student_t", df=np.array([1, 2, 3])).moments()
    np.testing.assert_equal([means, variances], [[np.nan, 0, 0], [np.nan, np.inf, 3]])


@pytest.mark.parametrize("family", ["triangular", "pert"])
def test_three_equal_points_are_a_constant(family):
    own = law(family, low=5, mode=5, high=5)
    assert own.quantile(SCORES).tolist() == [5] * len(SCORES)
    assert own.moments() == (5, 0)
    assert own.cdf(np.array([4.9, 5])).tolist() == [0, 1]


def test_states_follow_the_logistic_function_into_the_tails():
    scores = np.array([-60.0, -1, 0.7, 60])
    first = law("logistic", logit=scores).probabilities
    assert first == pytest.approx(special.expit(np.outer(scores, [1, -1])), rel=1e-14, abs=0)
    own = law("ordered", score=scores, cut1=0.5, cut2=2)
    with mpmath.workdps(60):
        below = [[0, mpmath.sigmoid(0.5 - x), mpmath.sigmoid(2 - x), 1] for x in scores]
        expected = np.diff(below).astype(float)
    assert own.probabilities == pytest.approx(expected, rel=1e-13, abs=0)
    assert own.quantile(np.array([5, -1, 0.3, -5])).tolist() == [0, 0, 1, 2]
    assert own.log_density(np.ones(4)) == pytest.approx(np.log(expected[:, 1]))


def test_a_threshold_has_no_noise():
    own = law("when", event=np.array([1, 0, 1, 0]))
    assert own.quantile(np.array([-30, -30, 30, 30])).tolist() == [0, 1, 0, 1]
