"""Answers that plain draws get wrong with confidence: rare branches, ties and endless densities."""

import math

import pytest
from scipy import integrate, stats

import gbndsl
from gbndsl.inference import inference_for

N = stats.norm
NOISES = "node X ~ normal(0, sd = 1)\nnode U ~ uniform(0, 1)\nnode Z ~ normal(0, sd = 1)\n"
COUNTS = "node A ~ poisson(2)\nnode B ~ poisson(2)\nnode T = max(0.1 * A + 0.2 * B, 0)\n"


def over_u(function):
    return integrate.quad(function, 0.1, 1, epsabs=0)[0]


BEYOND = over_u(lambda u: N.sf(5 / u))  # P(X U > 5)
EXCESS = over_u(lambda u: u * N.pdf(5 / u) - 5 * N.sf(5 / u))  # E max(X U - 5, 0)
BAND = N.cdf(1.000001) - N.cdf(1)


def assert_covers(answer, truth, share=0.1):
    assert abs(answer.value - truth) <= answer.error < share * abs(truth)


@pytest.mark.parametrize(
    ("loss", "mean"),
    [
        ("(X * U > 5)", BEYOND),
        ("if(X * U <= 5, 0, 1)", BEYOND),
        ("(Fails = yes)", BEYOND),
        ("max(X * U - 5, 0)", EXCESS),
        ("(X > 1 and X < 1.000001)", BAND),
        ("(X > 3) * (Z > 3) * (U > 0.99)", N.sf(3) ** 2 / 100),
    ],
)
def test_a_mean_counts_a_rare_branch(loss, mean):
    text = f"{NOISES}node Fails [yes, no] when X * U > 5\nnode Y = 1e9 * {loss} + abs(U)"
    assert_covers(gbndsl.loads(text).query("mean(Y)"), 1e9 * mean + 0.5)


@pytest.mark.parametrize(("slope", "offset"), [(10, 55), (4, 26)])
def test_a_mean_counts_a_rare_state_of_a_logistic_node(slope, offset):
    text = f"{NOISES}node W [y, n] ~ logistic({slope} * X * U - {offset})\n"
    answer = gbndsl.loads(text + "node Y = U * (1 + 1e10 * (W = y))").query("mean(Y)")
    part = integrate.dblquad(
        lambda x, u: 1e10 * u * math.exp(-x * x / 2) / (1 + math.exp(offset - slope * x * u)),
        *(0, 1, -5, 15),
    )[0]
    assert_covers(answer, 0.5 + part / math.sqrt(math.tau), 1)


def test_evidence_finds_the_rare_branch_that_explains_it():
    network = gbndsl.loads(f"{NOISES}node Y ~ normal(100 * (X * U > 5), sd = 1)")
    assert_covers(network.query("log_evidence(Y = 100)"), math.log(BEYOND * N.pdf(0)), 0.01)


@pytest.mark.parametrize(
    ("old", "new", "kl"),
    [
        ("(X > 1 and X < 1.000001)", "2 * (X > 1 and X < 1.000001)", BAND),
        ("0 * X * U", "(X * U > 5)", BEYOND),
    ],
)
def test_the_kl_counts_a_rare_branch_of_either_version(old, new, kl):
    first, second = (gbndsl.loads(f"{NOISES}node Y ~ normal({x}, sd = 1e-5)") for x in (old, new))
    assert_covers(inference_for(first.network._model).kl(second.network._model).estimate, kl * 5e9)


@pytest.mark.parametrize(
    ("question", "weight"),
    [
        ("P(T = 0.3)", 16 / 3),
        ("P(T <= 0.3)", 37 / 3),
        ("P(Within = yes)", 37 / 3),
        ("mean(Counted)", 37 / 3),
        ("P(Over <= 0)", 37 / 3),
        ("P(Bent <= 0)", 37 / 3),
    ],
)
def test_a_sum_of_decimals_is_on_its_threshold(question, weight):
    text = f"{COUNTS}node Within [yes, no] when T <= 0.3\nnode Counted = abs(T <= 0.3)"
    text += "\nnode Over = T - 0.3\nnode Bent = abs(T) - 0.3"
    assert_covers(gbndsl.loads(text).query(question), weight * math.exp(-4))


def test_an_exact_mean_compares_decimals_in_the_same_way():
    coins = "node A [y, n] { 0.5, 0.5 }\nnode B [y, n] { 0.5, 0.5 }\n"
    text = f"{NOISES}{coins}node T = U * (0.1 * (A = y) + 0.2 * (B = y) <= 0.3)"
    assert gbndsl.loads(text).query("mean(T)").value == pytest.approx(0.5)


def test_evidence_with_an_infinite_density_is_refused():
    network = gbndsl.loads("node U ~ uniform(0, 1)\nnode V ~ uniform(0, U)")
    with pytest.raises(gbndsl.GbnError, match=r"evidence on V .* without limit .* range of U"):
        network.query("mean(U | V = 0)")
    assert_covers(network.query("mean(U | V = 1e-6)"), (1 - 1e-6) / math.log(1e6))


def test_the_error_of_a_mean_covers_its_rounding():
    answer = gbndsl.loads("node X ~ uniform(1, 9)\nnode S ~ normal(0, sd = X^0.5)").query("mean(S)")
    assert abs(answer.value) <= (answer.error or 0) < 1e-9


def test_correlated_noises_open_a_path():
    network = gbndsl.loads(f"{NOISES}correlate X, U = 0.5\ncorrelate U, Z = 0.5\nnode Y = 2 * U")
    assert network.query("independent(X, Z)").value is True
    assert "X <-> U -> Y" in str(network.query("independent(X, Y)"))
    assert "X <-> U <-> Z" in str(network.query("independent(X, Z | Y)"))
    assert "needs 2 arcs" in str(network.query("imap(X, Z, U)"))
    assert "needs 3 arcs" in str(network.query("imap(X, U, Z)"))
