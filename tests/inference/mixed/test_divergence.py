import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.integrate import quad
from scipy.stats import norm

import gbndsl
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference import inference_for
from tests.inference.mixed.support import CLAIMS, pairs, value
from tests.oracles.mixed import (
    Enumeration,
    divergences,
    perturbed,
    random_evidence,
    random_mixed,
    restructured,
)
from tests.oracles.networks import generators
from tests.support import gbnc


def another(generator, model):
    return (perturbed if generator.random() < 0.6 else restructured)(generator, model)


@given(generators)
def test_the_joint_kl_and_its_shares(generator):
    model = random_mixed(generator)
    other = another(generator, model)
    found = inference_for(model).kl(other)
    assert found.value == pytest.approx(divergences(model, other)[0], rel=1e-9, abs=1e-12)
    assert found.shares.sum() == pytest.approx(found.value)
    assert inference_for(model).kl(model).value == 0


@given(generators)
def test_divergences_given_evidence_have_closed_forms(generator):
    model = random_mixed(generator)
    other, evidence = another(generator, model), random_evidence(generator, model)
    if generator.random() < 0.3:
        far = {
            node: x if model.is_discrete[node] else 40 * x for node, x in evidence.observed.items()
        }
        evidence = evidence._replace(observed=far)
    for measure, truth in zip(
        ("kl", "hellinger"), divergences(model, other, evidence), strict=True
    ):
        found = inference_for(model).divergence(measure, other, None, evidence)
        assert found.value == pytest.approx(truth, rel=1e-8, abs=1e-10 if measure == "kl" else 2e-7)
        assert found.error == 0


@settings(max_examples=15)
@given(generators)
def test_a_marginal_kl_is_integrated(generator):
    model = random_mixed(generator, 3)
    other, evidence = perturbed(generator, model), random_evidence(generator, model)
    state, node = int(model.discrete_nodes[0]), int(model.gaussian_nodes[0])
    if node in evidence.settled:
        return
    points, step = np.linspace(-60, 60, 12001, retstep=True)
    first, second, truth = Enumeration(model, evidence), Enumeration(other, evidence), 0.0
    for chosen in np.flatnonzero(first.table([state])):
        p, q = (each.density([node], points, {state: chosen}) + 1e-300 for each in (first, second))
        truth += step * p @ np.log(p / q)
    found = inference_for(model).divergence("kl", other, np.array([node, state]), evidence)
    assert found.value == pytest.approx(truth, rel=1e-8, abs=1e-12)
    assert found.error < 1e-9


def test_mixtures_in_two_and_three_dimensions():
    edits = "\n".join(f"shift intercept R{at} [S{at} = a] by -1" for at in range(3))
    spec = gbndsl.loads(f"{pairs(3)}\nscenario s {{\n{edits}\n}}")

    def density(x, low):
        return 0.25 * norm.pdf(x, low) + 0.75 * norm.pdf(x, 2)

    each = quad(lambda x: density(x, 0) * math.log(density(x, 0) / density(x, -1)), -15, 15)[0]
    for count, accuracy in ((1, 1e-10), (2, 1e-10), (3, 1e-3)):
        names = ", ".join(f"R{at}" for at in range(count))
        found = spec.query(f"kl(s, {names})").to_dict()
        assert abs(found["value"] - count * each) <= found["error"] + 1e-13 < accuracy
    overlap = quad(lambda x: math.sqrt(density(x, 0) * density(x, -1)), -15, 15)[0]
    assert spec.query("hellinger(s, R0)").value == pytest.approx(math.sqrt(1 - overlap))


@pytest.mark.parametrize(
    "asked", ["kl(s, {})", "2 * kl(s, {})", "hellinger(s, {})", "jeffreys(s, {})", "kl(grid, {})"]
)
def test_a_limit_within_the_error_of_an_integral_is_undecided(asked):
    edits = "\n".join(f"shift intercept R{at} [S{at} = a] by -1" for at in range(3))
    grid = "scenario grid extends s { vary intercept R0 [S0 = b] from 2 to 2.001 steps 2 }"
    spec = gbndsl.loads(f"{pairs(3)}\nscenario s {{\n{edits}\n}}\n{grid}")
    call = asked.format("R0, R1, R2")
    found = spec.query(f"{call} < 9")
    assert found.passed and found.draws is None
    with pytest.raises(GbnError, match=r"undecided: the value is .* ±"):
        spec.query(f"{call} < {found.value + 1e-9!r}")


def test_the_error_of_an_integral_passes_no_gate(tmp_path):
    old, new = tmp_path / "old.gbn", tmp_path / "new.gbn"
    old.write_text("".join(f"node X{at} {{ mean = 0, sd = 1 }}\n" for at in range(3)))
    mixture = "node S [a, b] { 0.5, 0.5 }\n" + "".join(
        f"node X{at} ~ normal((S = a), sd = 1 + {at} * (S = a))\n" for at in range(3)
    )
    new.write_text(mixture)
    (file,) = json.loads(gbnc("diff", old, new, "--max-kl", "9", "--format", "json").stdout)[
        "files"
    ]
    limit = repr(file["kl"] + 1e-9)
    by_option = gbnc("diff", old, new, "--max-kl", limit)
    new.write_text(f"{mixture}assert drift() < {limit}")
    for done in (by_option, gbnc("diff", old, new)):
        assert done.exit_code == 2 and "undecided" in done.output


def test_equal_moments_are_not_an_equal_distribution():
    same_moments = "scenario s { remove arc S0 -> R0 refit }"
    spec = gbndsl.loads(f"{pairs(1)}\n{same_moments}")
    assert spec.query("variance(R0) under s").value == pytest.approx(1.75)
    assert spec.query("kl(s, R0)").value > 1e-3


def test_a_tiny_edit_keeps_its_digits_and_costs_only_its_family():
    chain = "".join(f"\narc R{at} -> R{at + 1} = 0.5" for at in range(39))
    edits = f"scenario s {{ shift intercept R39 [S39 = b] by {2**-40} }}"
    found = gbndsl.loads(f"{pairs(40)}{chain}\n{edits}").query("kl(s)")
    assert found.by_node == {"R39": pytest.approx(0.75 * 2**-81, rel=1e-12, abs=0)}


def test_point_masses_are_compared_as_such():
    rarer = CLAIMS + "scenario s { set P(Claim = yes) = 0.2 }\n"
    coin = 0.9 * math.log(0.9 / 0.8) + 0.1 * math.log(0.5)
    assert value(rarer, "kl(s, Cost)") == pytest.approx(coin)
    assert value(rarer, "kl(s | Cost = 0)") == 0
    moved = gbndsl.loads(CLAIMS + "scenario s { set mean Cost [Claim = no] = 1 }")
    for expression in ("kl(s)", "kl(s, Cost)", "kl(s | Cost = 0)"):
        assert moved.query(expression).value == math.inf
        assert "infinite" in " ".join(moved.query(expression).notes)
    assert moved.query("hellinger(s)").value == pytest.approx(math.sqrt(0.9))
    assert moved.query("kl(s | Claim = yes)").value == 0


def test_a_posterior_that_underflows_has_a_finite_kl():
    text = pairs(1) + "\nscenario s { set intercept R0 [S0 = a] = -99 }"
    expected = 0.25 * (math.log(0.25) - math.log(1 / 3) + (100**2 - 1) / 2) + 0.75 * math.log(0.75)
    assert value(text, "kl(s, S0 | R0 = 1)") == pytest.approx(expected)
    assert value(text, "kl(s | R0 = 1)") == pytest.approx(expected)
    assert value(text + "\nnode Z { mean = 0, sd = 1 }", "kl(s, S0 | R0 = 1)") == pytest.approx(
        expected
    )


def test_reversing_an_exact_arc_costs_nothing():
    text = pairs(1) + "\nnode Y given S0 {\nsd = 0\na: intercept = 1\nb: intercept = 2\n}"
    text += "\narc R0 -> Y = 2\nscenario s { reverse arc R0 -> Y refit }"
    assert value(text, "kl(s)") == pytest.approx(0, abs=1e-20)


def test_wasserstein_is_refused():
    with pytest.raises(GbnError, match="Gaussian"):
        value(CLAIMS + "scenario s { set P(Claim = yes) = 0.2 }", "wasserstein(s, Cost)")


def test_a_tiny_hellinger_distance_keeps_its_digits():
    text = pairs(1) + f"\nscenario s {{ shift intercept R0 [S0 = b] by {2**-30} }}"
    assert value(text, "hellinger(s)") == pytest.approx(
        2**-30 * math.sqrt(0.75 / 8), rel=1e-9, abs=0
    )


def test_an_infinite_kl_names_the_state_that_was_lost():
    text = pairs(2) + "\nscenario s { set P(S0 = a) = 1 }"
    found = gbndsl.loads(text).query("kl(s, S0 | R0 = 1)")
    assert found.value == math.inf
    assert "S0 = b could occur" in " ".join(found.notes)
