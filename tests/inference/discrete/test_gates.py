"""Wide events, against the distribution of a count. Small ones are in the random networks."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

from gbndsl.core.dag import Dag
from gbndsl.inference import inference_for
from gbndsl.inference.discrete.factor_graph import factor_graph_of
from gbndsl.inference.discrete.sum_product import TreePlan
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.discrete import DiscreteBlock, When
from gbndsl.model.evidence import Compound, InState
from tests.oracles.discrete import chance
from tests.oracles.networks import generators

CAUSE = np.array([0.3, 0.7])


def voting(chances, needed, repeats=None):
    """Node 0 is a common cause, with a column of `chances` for each state. The last is the vote."""
    count = len(chances)
    inputs = np.arange(count).repeat(1 if repeats is None else repeats).tolist()
    event = Compound("at_least", tuple(InState(each, 0) for each in inputs), needed)
    conditionals = [CAUSE, *chance(chances), When(event, (2,) * (count + 1))]
    dag = Dag.from_parents([[], *[[0]] * count, list(range(1, count + 1))])
    names = [f"N{node}" for node in range(count + 2)]
    return Model.of(DiscreteBlock(names, dag, [("yes", "no")] * len(names), conditionals))


def tails(chances, needed, repeats=None):
    """Pr(count >= needed) for each state of the cause, by convolution."""
    found = []
    for column in chances.T:
        counts = np.ones(1)
        for at, p in enumerate(column):
            gap = 0 if repeats is None else repeats[at] - 1
            counts = np.convolve(counts, [1 - p, *[0] * gap, p])
        found.append(counts[max(needed, 0) :].sum())
    return np.array(found)


@settings(max_examples=25)
@given(generators)
def test_a_vote_and_its_causes_agree_with_the_distribution_of_the_count(generator):
    count = int(generator.integers(3, 45))
    chances, repeats = generator.random((count, 2)), generator.choice([1, 1, 1, 2, 11], count)
    needed = int(generator.integers(1, repeats.sum() + 1))
    engine, vote = inference_for(voting(chances, needed, repeats)), count + 1
    masses = CAUSE * tails(chances, needed, repeats)
    assert engine.probability(InState(vote, 0), NO_EVIDENCE) == approx(masses.sum(), rel=1e-10)
    first = CAUSE * chances[0] @ tails(chances[1:], needed - repeats[0], repeats[1:])
    found = engine.marginals(np.array([0, 1]), Evidence({vote: 0})).probabilities
    assert found[[0, 2]] == approx([masses[0] / masses.sum(), first / masses.sum()], rel=1e-10)


@pytest.mark.parametrize("needed", [2, 500, 999])
def test_a_thousand_inputs_need_small_cliques(needed):
    chances = np.tile([0.52, 0.5], (1000, 1))
    model = voting(chances, needed)
    masses = CAUSE * tails(chances, needed)
    found = inference_for(model).probability(InState(0, 0), Evidence({1001: 0}))
    assert found == approx(masses[0] / masses.sum(), rel=1e-9)
    plan = TreePlan(factor_graph_of(model.discrete).problem(NO_EVIDENCE, [1001]))
    assert plan.tree.cells < (2e7 if needed == 500 else 1e5)


def test_a_query_shares_the_count_of_a_node_with_a_nearby_bar():
    chances = np.tile([0.5, 0.45], (1000, 1))
    event = Compound("at_least", tuple(InState(node, 0) for node in range(1, 1001)), 520)
    found = inference_for(voting(chances, 480)).probability(event, Evidence({1001: 0}))
    assert found == approx((CAUSE @ tails(chances, 520)) / (CAUSE @ tails(chances, 480)))


def test_the_best_explanation_of_a_wide_vote_takes_the_likeliest_inputs():
    own = np.random.default_rng(0).uniform(0.05, 0.45, 200)
    model = voting(np.column_stack([own, own]), 60)
    best = inference_for(model).most_probable(None, Evidence({201: 0}))
    chosen = own >= np.sort(own)[-60]
    assert (best.states[1:] == 0).tolist() == chosen.tolist()
    assert best.log_joint == approx(math.log(0.7) + np.log(np.where(chosen, own, 1 - own)).sum())
