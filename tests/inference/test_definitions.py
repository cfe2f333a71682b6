"""Divergences leave definitions out, against dense algebra and enumeration."""

import numpy as np
import pytest
from pytest import approx

from gbndsl.analysis.pruning import prune
from gbndsl.inference import analysis_for, inference_for
from gbndsl.inference.arc_edits import with_arcs_removed
from gbndsl.model import NO_EVIDENCE, Evidence, Model, Reading
from tests.oracles import discrete, gaussian
from tests.oracles.definitions import definable, over_others, with_definitions
from tests.oracles.mixed import Enumeration, random_mixed
from tests.oracles.networks import random_discrete, random_gaussian

KINDS = {
    "gaussian": random_gaussian,
    "discrete": lambda generator: random_discrete(generator, 6, zeros=0),
    "mixed": lambda generator: random_mixed(generator, 3, 4, zeros=0),
}


def versions(kind, seed, share=0.5):
    """Some definitions change, and the rest stay."""
    generator = np.random.default_rng(seed)
    model = KINDS[kind](generator)
    nodes = [node for node in definable(model) if generator.random() < share]
    first = with_definitions(generator, model, nodes)
    second = with_definitions(generator, first, [n for n in nodes if generator.random() < 0.7])
    return generator, model, first, second


def findings(generator, model):
    """Of every sort. A Gaussian definition is only read through noise, so there is a density."""
    observed, forced, readings, likelihoods = {}, {}, [], {}
    for node, size in enumerate(model.cardinalities.tolist()):
        sort = generator.choice(4, p=[0.55, 0.15, 0.1, 0.2])
        value = int(generator.integers(size)) if size else generator.normal()
        if sort == 1 and not model.definitions[node]:
            observed[node] = value
        elif sort == 2:
            forced[node] = value
        elif sort and size:
            likelihoods[node] = generator.uniform(0.1, 2, size)
        elif sort:
            readings += [Reading(node, value, 0.7), Reading(node, 0.3, 2.0)]
    return Evidence(observed, forced, tuple(readings), likelihoods)


def check(first, second, evidence):
    kl, hellinger = over_others(first, second, evidence)
    found = inference_for(first).divergence("kl", second, None, evidence)
    assert found.value == approx(kl, rel=1e-7, abs=1e-9)
    distance = inference_for(first).divergence("hellinger", second, None, evidence)
    assert distance.value == approx(hellinger, abs=1e-6)
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_noisy_children_bear_the_cost_of_changed_definitions(kind):
    costly = 0
    for seed in range(40):
        generator, _, first, second = versions(kind, seed)
        found = check(first, second, NO_EVIDENCE)
        assert found.shares.sum() == approx(found.value, abs=1e-9)
        assert not found.shares[first.definitions].any()
        costly += 1e-6 < found.value < np.inf
        check(first, second, findings(generator, first))
    assert costly >= 5


@pytest.mark.parametrize("kind", ["gaussian", "discrete"])
def test_a_node_that_is_a_definition_in_one_network_is_marginalised_out(kind):
    for seed in range(30):
        generator, noisy, defined, _ = versions(kind, seed, share=0.4)
        for evidence in (NO_EVIDENCE, findings(generator, defined)):
            check(noisy, defined, evidence)
            check(defined, noisy, evidence)


def test_an_observed_event_is_each_networks_own():
    values = []
    for seed in range(40):
        _, _, first, second = versions("discrete", seed)
        for node in np.flatnonzero(first.definitions).tolist():
            if all(Enumeration(each).table([node])[0] for each in (first, second)):
                values.append(check(first, second, Evidence({node: 0})).value)
    assert np.inf in values and any(1e-6 < value < np.inf for value in values)


def test_wasserstein_leaves_definitions_out_and_naming_one_measures_it():
    for seed in range(10):
        _, _, first, second = versions("gaussian", seed)
        engine, others = inference_for(first), np.flatnonzero(~first.definitions)
        expected = gaussian.divergence("wasserstein", first, second, others)
        found = engine.divergence("wasserstein", second, None, NO_EVIDENCE)
        assert found.value == approx(expected, abs=1e-7)
        for node in np.flatnonzero(first.definitions)[:, None]:
            found = engine.divergence("kl", second, node, NO_EVIDENCE)
            assert found.value == approx(gaussian.kl(first, second, node), abs=1e-9)


def test_a_block_with_no_variance_is_not_a_definition():
    first, second = (gaussian.network([{}, {0: slope}], [1, 0]) for slope in (1, 2))
    assert inference_for(first).kl(second).value == np.inf
    mask = np.array([False, True])
    first, second = (Model.of(each.gaussian.replace(definitions=mask)) for each in (first, second))
    assert inference_for(first).kl(second).value == 0


@pytest.mark.parametrize("kind", ["gaussian", "discrete"])
def test_an_arc_costs_what_its_removal_does_to_the_other_nodes(kind):
    for seed in range(12):
        model = versions(kind, seed)[2]
        costs = analysis_for(model).arc_costs(None, NO_EVIDENCE)
        for (refit, arc), cost in np.ndenumerate(np.array(costs)):
            removed = np.arange(model.dag.arc_count) == arc
            edited = with_arcs_removed(inference_for(model), model, removed, bool(refit))
            assert cost == approx(over_others(model, edited)[0], rel=1e-6, abs=1e-8)


def test_an_arc_into_an_event_has_a_cost_for_named_nodes():
    for seed in range(8):
        model = versions("discrete", seed, share=1)[2]
        for target in np.flatnonzero(model.definitions)[:1, None]:
            costs = analysis_for(model).arc_costs(target, NO_EVIDENCE).refitted
            for arc, cost in enumerate(costs):
                removed = np.arange(model.dag.arc_count) == arc
                edited = with_arcs_removed(inference_for(model), model, removed, True)
                tables = (Enumeration(each).table(target) for each in (model, edited))
                assert cost == approx(discrete.kl(*tables), abs=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("refit", [False, True])
def test_pruning_leaves_definitions_whole(kind, refit):
    for seed in range(6):
        model = versions(kind, seed)[2]
        pruned = prune(model, 0.3, refit, keep_connected=False)
        assert not model.definitions[model.dag.children[pruned.removed]].any()
        assert over_others(model, pruned.model)[0] <= 0.3 + 1e-9
