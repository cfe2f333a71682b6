import math

import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

import gbndsl
from gbndsl.inference import inference_for
from gbndsl.inference.discrete.noisy_max import ERROR, expected_log, series
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from tests.inference.discrete.support import NO, YES, close
from tests.oracles import discrete as oracle
from tests.oracles.discrete import build, chance, noisy_or
from tests.oracles.networks import generators
from tests.support import gbnc

# A and B share an ancestor, C has one of its own, and D has a state that never occurs.
SMALL = """
node R [a, b] { 0.3, 0.7 }
node Q [a, b] { 0.6, 0.4 }
node A [a, b] given R { a: 0.9, 0.1
  b: 0.2, 0.8 }
node B [a, b] given R { a: 0.5, 0.5
  b: 0, 1 }
node C [a, b] given Q { a: 0.25, 0.75
  b: 0.7, 0.3 }
node D [a, b, c] { 0.1, 0.9, 0 }
node S [mid, low, high] given D, A, C, B noisy_max(low < mid < high) {
  A = a: 0.2, 0.5, 0.3
  B = b: 0.4, 0.6, 0
  C = a: 0, 0, 1
  D = a: 0.7, 0, 0.3
  D = c: 0.1, 0.1, 0.8
}
node T [a, b] given S { mid: 0.5, 0.5
  low: 0.1, 0.9
  high: 0.8, 0.2 }
"""
SHARED = "node C0 [on, off] given C1 { on: 0.5, 0.5\n off: 0.1, 0.9 }\n"


def causes(count, first=0):
    names = [f"C{number}" for number in range(count)]
    links = ", ".join(f"{name} = on: 0.2" for name in names)
    text = "".join(f"node {name} [on, off] {{ 0.1, 0.9 }}\n" for name in names[first:])
    return text + f"node E [on, off] given {', '.join(names)} noisy_or(on) {{ {links} }}\n"


def entropy(count, leak):
    """Of E given its causes, by the number that are on."""
    total = 0.0
    for on in range(count + 1):
        off = (1 - leak) * 0.8**on
        own = -sum(each * math.log(each) for each in (off, 1 - off) if each)
        total += math.comb(count, on) * 0.1**on * 0.9 ** (count - on) * own
    return total


def costs(answer):
    return {(row["from"], row["to"]): row["kl"] for row in answer.to_dict()["rows"]}


@pytest.mark.parametrize("about", ["", "| T = a", "C, Q | T = a", "T | do D = a", "| do C = b"])
def test_costs_agree_with_those_of_the_full_table(about):
    """Parents with no links change nothing, but make the table too large to write out."""
    expected = costs(gbndsl.loads(SMALL).query(f"rank_arcs({about})"))
    idle = [f"I{number}" for number in range(21)]
    text = SMALL.replace("given D, A, C, B", f"given D, A, C, B, {', '.join(idle)}")
    text += "".join(f"node {name} [a, b] {{ 0.5, 0.5 }}\n" for name in idle)
    found = costs(gbndsl.loads(text).query(f"rank_arcs({about})"))
    assert found.pop(("A", "S")) is found.pop(("B", "S")) is None
    assert found == approx({arc: expected.get(arc, 0) for arc in found}, abs=1e-11)


def test_fifty_causes_are_ranked_and_refitted():
    spec = gbndsl.loads(causes(50) + "scenario fewer { remove arc C7 -> E refit }")
    expected = entropy(49, 0.02) - entropy(50, 0)
    assert list(costs(spec.query("rank_arcs()")).values()) == approx([expected] * 50, abs=1e-11)
    assert spec.query("kl(fewer)").value == approx(expected, abs=1e-11)
    assert spec.query("P(E = off) under fewer").value == approx(0.98**50)


def test_causes_with_a_common_ancestor_come_last_with_a_note(tmp_path):
    spec = gbndsl.loads(SHARED + causes(50, first=1))
    answer = spec.query("rank_arcs()")
    ranked = list(costs(answer).items())
    assert ranked[-2:] == [(("C0", "E"), None), (("C1", "E"), None)]
    assert all(cost > 0 for _, cost in ranked[:-2])
    assert "arcs into E have no KL" in answer.notes[-1]
    with pytest.raises(gbndsl.GbnError, match="the table of E would have"):
        gbndsl.loads(SHARED + causes(50, first=1) + "scenario s { remove arc C0 -> E refit }")
    spec.network.save(tmp_path / "model.gbn")
    done = gbnc("report", str(tmp_path / "model.gbn"), "-o", str(tmp_path / "page.html"))
    assert (done.exit_code, "warning" in done.output) == (0, False)


def test_prune_folds_causes_into_the_leak():
    two, three = (entropy(50 - gone, 1 - 0.98**gone) - entropy(50, 0) for gone in (2, 3))
    answer = gbndsl.prune(gbndsl.loads(causes(50)), (two + three) / 2)
    assert (len(answer.rows), answer.value) == (2, approx(two))


def test_diff_of_a_new_cause_and_of_a_table_that_turns_noisy(tmp_path):
    def compared(old, new):
        (tmp_path / "old.gbn").write_text(old, "utf-8")
        (tmp_path / "new.gbn").write_text(new, "utf-8")
        return gbndsl.diff(tmp_path / "old.gbn", tmp_path / "new.gbn").files[0]

    leaky = causes(49).replace("noisy_or(on) {", "noisy_or(on) { leak: 0.02,")
    assert compared(leaky, causes(50)).kl == approx(0, abs=1e-11)
    plain = causes(50).split("node E")[0] + "node E [on, off] { 0.5, 0.5 }"
    assert compared(causes(50), plain).kl == approx(math.log(2) - entropy(50, 0))
    assert compared(plain, causes(50)).kl == math.inf


def wide_noisy_or(priors, strengths, leak):
    causes = {f"c{n}": ([], chance(prior)) for n, prior in enumerate(priors)}
    return build(**causes, effect=(list(causes), noisy_or(strengths, leak)))


def test_a_noisy_or_of_fifty_parents_is_not_expanded():
    priors, strengths = np.linspace(0.005, 0.05, 50), np.linspace(0.9, 0.3, 50)
    engine = inference_for(model := wide_noisy_or(priors, strengths, 0.001))
    silent = 0.999 * np.prod(1 - priors * strengths)
    assert engine.log_evidence(Evidence({50: NO})) == close(math.log(silent))
    expected = priors * (1 - silent * (1 - strengths) / (1 - priors * strengths)) / (1 - silent)
    assert engine.marginals(np.arange(50), Evidence({50: YES})).probabilities[::2] == close(
        expected
    )
    alone = priors / (1 - priors) * (1 - 0.999 * (1 - strengths))
    best = engine.most_probable(None, Evidence({50: YES}))
    assert np.flatnonzero(best.states == YES).tolist() == [alone.argmax()]
    assert best.log_joint == close(math.log(alone.max() * np.prod(1 - priors)))
    edited = Model.of(model.discrete.with_families({0: ([], chance(0.5))}))
    assert engine.kl(edited).value == close(oracle.kl(chance(0.005), chance(0.5)))


@settings(max_examples=12)
@given(generators)
def test_the_series_for_an_expected_log_agrees_with_enumeration(generator):
    model = oracle.random_network(generator, 4)
    node = int(np.diff(model.dag.starts).argmax())
    model, other = (oracle.with_noisy_max(generator, model, [node], 0.1) for _ in range(2))
    evidence = oracle.random_evidence(generator, model)._replace(forced={})
    if oracle.masses(model, evidence).any():
        joint = oracle.posterior(model, evidence, [*model.dag.parents_of(node), node])
        with np.errstate(divide="ignore"):
            expected = joint[joint > 0] @ np.log(oracle.table_of(other, node)[joint > 0])
        found = expected_log(model.discrete, other.discrete, node, evidence)
        assert found == pytest.approx(expected, rel=0, abs=ERROR)


@pytest.mark.parametrize("slowest", [1e-15, 1e-4, 0.3, 2.0, 100.0])
def test_the_series_sums_to_the_logarithm(slowest):
    powers, weights = series(slowest)
    rates = np.geomspace(slowest, 200, 300)
    found = np.exp(-np.outer(rates, powers)) @ weights
    assert found == pytest.approx(-np.log(-np.expm1(-rates)), rel=0, abs=ERROR / 4)


def test_editing_the_leak_of_fifty_parents_has_an_exact_kl():
    model, other = (wide_noisy_or([0.05] * 50, [0.4] * 50, leak) for leak in (0.01, 0.2))
    expected = sum(
        math.comb(50, on)
        * 0.05**on
        * 0.95 ** (50 - on)
        * oracle.kl(chance(0.99 * 0.6**on), chance(0.8 * 0.6**on))
        for on in range(51)
    )
    assert inference_for(model).kl(other).value == close(expected)


def test_an_effect_that_needs_a_cause_has_no_finite_expected_log_under_a_leak():
    leaky, tight = (wide_noisy_or([0.3, 0.6], [0.4, 0.5], leak).discrete for leak in (0.01, 0))
    assert expected_log(leaky, tight, 2, NO_EVIDENCE) == -math.inf
    on = np.array([0.7, 0.4])  # given the first cause, with the second and without
    expected = [0.6, 0.4] @ ((1 - 0.99 * (1 - on)) * np.log(on) + 0.99 * (1 - on) * np.log(1 - on))
    assert expected_log(leaky, tight, 2, Evidence({0: YES})) == close(expected)
