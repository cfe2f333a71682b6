import operator

import numpy as np
import pytest
from hypothesis import given, settings

from gbndsl.core import limits
from gbndsl.core.diagnostics import ImpossibleEvidence
from gbndsl.inference import analysis_for, inference_for
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.evidence import Constraint, InState
from tests.oracles import discrete as oracle
from tests.oracles.discrete import build, chance, noisy_or
from tests.oracles.networks import generators

NEGATIVE_TESTS = Evidence({1: 1, 3: 1, 4: 1})
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def case(generator):
    model = oracle.random_network(generator, int(generator.integers(2, 5)))
    return model, oracle.random_evidence(generator, model), analysis_for(model)


def rows(ranking):
    for row in range(len(ranking.key)):
        yield ranking.parameters.at(row), {key: each[row] for key, each in ranking.columns.items()}


def maybe_targets(generator, model):
    return None if generator.random() < 0.5 else generator.permutation(len(model))[:2]


def posterior_kl(model, other, evidence, targets):
    if not oracle.masses(other, evidence).any():
        return np.inf
    return oracle.kl(*(oracle.posterior(each, evidence, targets) for each in (model, other)))


def test_exactly_three_changes_make_the_cow_unlikely_to_be_pregnant():
    model = oracle.cow()
    ranking = analysis_for(model).tune(Constraint(InState(0, 0), "<=", 0.05), NEGATIVE_TESTS)
    found = {parameter.label(model): row["suggested"] for parameter, row in rows(ranking)}
    expected = {
        "P(scan = no | pregnant = yes)": 0.046282517,
        "P(pregnant = yes)": 0.755940912,
        "P(progesterone = yes | pregnant = yes)": 0.996691470,
    }
    assert found == pytest.approx(expected, abs=1e-9)


@settings(max_examples=20)
@given(generators)
def test_sensitivity_is_the_derivative_of_the_posterior(kernel_mode, generator):
    model, evidence, analysis = case(generator)
    event, node = oracle.random_event(generator, model), int(generator.integers(len(model)))
    of_event = dict(rows(analysis.sensitivity(event, evidence)))
    of_node = dict(rows(analysis.sensitivity(node, evidence)))
    for parameter, row in rows(analysis.tolerance(1, None, evidence)):
        step = 1e-8 if row["current"] < 0.5 else -1e-8
        other = oracle.moved(model, parameter, row["current"] + step)
        before, after = (oracle.posterior(each, evidence, [node]) for each in (model, other))
        found = [of_node.get(parameter, {}).get(f"d_{s}", 0) for s in model.discrete.states[node]]
        assert found == pytest.approx((after - before) / step, rel=1e-4, abs=1e-6)
        if not isinstance(event, InState):  # which lists its own node's rows by its own state
            before, after = (oracle.probability(each, event, evidence) for each in (model, other))
            found = of_event.get(parameter, {"derivative": 0})["derivative"]
            assert found == pytest.approx((after - before) / step, rel=1e-4, abs=1e-6)


def test_derivatives_are_the_same_when_memory_is_short():
    """The messages of an 8 by 8 grid take more room than the derivatives of its tables."""
    grid = [[node - 8] * (node >= 8) + [node - 1] * (node % 8 > 0) for node in range(64)]
    first, second = (oracle.binary_network(np.random.default_rng(0), grid) for _ in range(2))
    evidence = Evidence({63: 0, 20: 1})
    expected = analysis_for(first).sensitivity(54, evidence).key
    with limits.memory_limit(30_000):
        assert analysis_for(second).sensitivity(54, evidence).key == pytest.approx(expected)


@given(generators)
def test_tune_finds_every_nearest_change_that_meets_the_constraint(generator):
    model, evidence, analysis = case(generator)
    event = oracle.random_event(generator, model)
    now, bound = oracle.probability(model, event, evidence), generator.uniform(0.02, 0.98)
    comparison = ("<" if now > bound else ">") + str(generator.choice(["", "="]))

    def meets(parameter, value):
        other = oracle.moved(model, parameter, value)
        possible = oracle.masses(other, evidence).any()
        return possible and COMPARISONS[comparison](
            oracle.probability(other, event, evidence), bound
        )

    found = dict(rows(analysis.tune(Constraint(event, comparison, bound), evidence)))
    for parameter, row in found.items():
        assert meets(parameter, row["suggested"])
        assert not meets(parameter, row["suggested"] + 1e-6 * (row["current"] - row["suggested"]))
        other = oracle.moved(model, parameter, row["suggested"])
        assert row["kl"] == pytest.approx(posterior_kl(model, other, NO_EVIDENCE, None), abs=1e-12)
    listed = {
        parameter[:4] if len(model.discrete.states[parameter.node]) == 2 else parameter
        for parameter in found
    }
    for parameter, _ in rows(analysis.tolerance(1, None, evidence)):
        if meets(parameter, 0) or meets(parameter, 1):
            assert parameter in listed or parameter[:4] in listed


def test_a_bound_of_zero_is_met_only_by_an_exact_zero():
    analysis = analysis_for(oracle.cow())
    ranking = analysis.tune(Constraint(InState(0, 0), "<=", 0), NEGATIVE_TESTS)
    assert ranking.columns["suggested"].tolist() == [0, 0]
    assert not len(analysis.tune(Constraint(InState(0, 0), "<", 0), NEGATIVE_TESTS).key)


@given(generators)
def test_both_ends_of_a_tolerance_interval_hit_the_budget(generator):
    model, evidence, analysis = case(generator)
    targets, budget = maybe_targets(generator, model), generator.choice([1e-4, 0.02])
    for parameter, row in rows(analysis.tolerance(budget, targets, evidence)):
        assert 0 <= row["low"] <= row["current"] <= row["high"] <= 1
        for end in (row["low"], row["high"]):
            cost = posterior_kl(model, oracle.moved(model, parameter, end), evidence, targets)
            assert cost <= budget * (1 + 1e-7)
            assert cost == pytest.approx(budget) or not 1e-150 < end < 1 - 1e-9


@given(generators)
def test_an_arc_costs_the_kl_of_refitting_without_it(generator):
    model, evidence, analysis = case(generator)
    targets, dag = maybe_targets(generator, model), model.dag
    costs = analysis.arc_costs(targets, evidence)
    if targets is None:
        targets = np.flatnonzero(~model.definitions)
    for arc, (parent, child) in enumerate(zip(dag.parents, dag.children, strict=True)):
        kept = [each for each in dag.parents_of(child) if each != parent]
        other = inference_for(model).refit({int(child): kept})
        expected = posterior_kl(model, other, evidence, targets)
        assert costs.plain[arc] == costs.refitted[arc] == pytest.approx(expected, abs=1e-12)


@given(generators)
def test_information_agrees_with_enumeration(generator):
    model, evidence, analysis = case(generator)
    targets = generator.permutation(len(model))[: generator.integers(1, 3)]
    found = analysis.information(targets, evidence)
    for node in set(range(len(model))) - set(targets):
        joint = oracle.posterior(model, evidence, [*targets, node])
        apart = np.multiply.outer(joint.sum(axis=-1), oracle.posterior(model, evidence, [node]))
        assert found[node] == pytest.approx(oracle.kl(joint, apart), abs=1e-12)


def test_the_links_of_a_wide_noisy_or_are_tuned_without_expanding_it():
    causes = {f"c{n}": ([], chance(0.3 if n == 7 else 0.01)) for n in range(50)}
    model = build(**causes, effect=(list(causes), noisy_or([0.5] * 50, 0.01)))
    ranking = analysis_for(model).tune(Constraint(InState(50, 0), "<=", 0.3), NO_EVIDENCE)
    found = {parameter.label(model): row["suggested"] for parameter, row in rows(ranking)}
    product = 1 - 0.7 / (0.99 * 0.995**49)
    expected = {"P(c7 = yes)": product / 0.5, "link P(effect = yes | c7 = yes)": product / 0.3}
    assert found == pytest.approx(expected)


def test_impossible_evidence_is_an_error_from_every_analysis():
    analysis, evidence, first = (
        analysis_for(oracle.asia()),
        Evidence({1: 0, 5: 1}),
        np.array([0]),
    )
    for question in (
        lambda: analysis.arc_costs(None, evidence),
        lambda: analysis.arc_costs(first, evidence),
        lambda: analysis.sensitivity(0, evidence),
        lambda: analysis.tolerance(0.1, None, evidence),
        lambda: analysis.tolerance(0.1, first, evidence),
        lambda: analysis.tune(Constraint(InState(0, 0), "<", 0.5), evidence),
        lambda: analysis.information(first, evidence),
    ):
        with pytest.raises(ImpossibleEvidence, match="tub = yes, either = no"):
            question()
