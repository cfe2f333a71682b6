"""Removing a cause from a large noisy-MAX, without writing its table out.

A parent is *lone* if it shares no ancestry with the node's other parents. It is then independent of
them, so the refitted node is again a noisy-MAX, with the parent's mean link added to the leak.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gbndsl.arrays import Bools, Floats, products_of_others
from gbndsl.discrete.distances import ratio, weighted
from gbndsl.discrete.network import network_of
from gbndsl.discrete.posterior import joints
from gbndsl.discrete.problem import log_total
from gbndsl.discrete.wide import series
from gbndsl.graph import Dag
from gbndsl.model import NO_EVIDENCE
from gbndsl.model.discrete import Conditional, DiscreteModel, NoisyMax

_SMALL_TABLE_CELLS = 4096
_SLOWEST_RATE = 1e-15  # a state any less likely than this adds nothing to an entropy


def is_large(conditional: Conditional) -> bool:
    return isinstance(conditional, NoisyMax) and math.prod(conditional.shape) > _SMALL_TABLE_CELLS


def lone_parents(dag: Dag, node: int) -> Bools:
    lines = [np.flatnonzero(dag.ancestors([parent])) for parent in dag.parents_of(node).tolist()]
    reached = np.bincount(np.concatenate(lines))
    return np.array([reached[line].max() == 1 for line in lines])


def stays_noisy(dag: Dag, node: int, conditional: Conditional, parents: Sequence[int]) -> bool:
    """Whether a refit on these parents keeps the compact form."""
    if not is_large(conditional):
        return False
    former = dag.parents_of(node)
    kept = np.isin(former, parents)
    return bool(parents and kept.sum() == len(parents) and (kept | lone_parents(dag, node)).all())


def folded(model: DiscreteModel, node: int, parents: Sequence[int]) -> NoisyMax:
    """The node given these parents, if the others are lone."""
    noisy = model.conditionals[node]
    assert isinstance(noisy, NoisyMax)
    links = dict(zip(model.dag.parents_of(node).tolist(), noisy.links, strict=True))
    staying = tuple(links.pop(parent) for parent in parents)
    chances = joints(network_of(model), NO_EVIDENCE, [[parent] for parent in links])
    leak = noisy.leak
    for chance, link in zip(chances, links.values(), strict=True):
        leak = chance @ NoisyMax((link,), leak, noisy.ranking).expanded()
    return NoisyMax(staying, leak / leak.sum(), noisy.ranking)


def removal_costs(model: DiscreteModel, node: int) -> Floats:
    """For each lone parent, how much the node's entropy given its parents grows without it.

    Other parents get NaN. As in `wide`, a state's probability is F (1 - z).
    """
    noisy, parents = model.conditionals[node], model.dag.parents_of(node).tolist()
    assert isinstance(noisy, NoisyMax)
    lone = lone_parents(model.dag, node)
    costs = np.where(lone, 0.0, np.nan)
    if not lone.any():
        return costs
    pairs = joints(network_of(model), NO_EVIDENCE, [[parent, node] for parent in parents])
    chances = [pair.sum(axis=1) for pair in pairs]
    means = [(chance @ link)[None] for chance, link in zip(chances, noisy.links, strict=True)]
    for level, state in enumerate(noisy.ranking):
        causes, averaged, (leak,) = (
            [_Cause(each, noisy.ranking, level) for each in sources]
            for sources in (noisy.links, means, [noisy.leak[None]])
        )
        for at in np.flatnonzero(lone).tolist():
            with np.errstate(all="ignore"):
                logs = np.log(causes[at].up_to / averaged[at].up_to)
            costs[at] += weighted(pairs[at][:, state], logs).sum()
        if not level:
            continue
        rates = np.concatenate([each.rates for each in (*causes, *averaged, leak)])
        slowest = max(rates[rates > 0].min(initial=np.inf), leak.rates[0], _SLOWEST_RATE)
        powers, weights = series(float(slowest))
        # The mean of F (1 - z) ln(1 - z) is a sum of the means of F z^(k + 1) and -F z^k.
        powers, weights = np.append(powers + 1, powers), np.append(weights, -weights)
        linked = {parents[at]: causes[at].terms(powers) for at in np.flatnonzero(~lone).tolist()}
        weights = (
            weights * leak.terms(powers)[:, 0] * (_mean_product(model, linked) if linked else 1)
        )
        own = np.array([causes[at].terms(powers) @ chances[at] for at in np.flatnonzero(lone)])
        merged = np.array([averaged[at].terms(powers)[:, 0] for at in np.flatnonzero(lone)])
        costs[lone] += ((own - merged) * products_of_others(own)) @ weights
    return np.maximum(costs, 0.0)


class _Cause:
    """One link's factor of F, and of -ln z, for each state of its parent."""

    def __init__(self, link: Floats, ranking: Sequence[int], level: int) -> None:
        exactly = link[:, ranking[level]]
        self.up_to = link[:, list(ranking[:level])].sum(axis=1) + exactly
        with np.errstate(divide="ignore"):
            self.rates = -np.log1p(-ratio(exactly, self.up_to))

    def terms(self, powers: Floats) -> Floats:
        """Its factor of F z^k, with a row for each k."""
        found: Floats = self.up_to * np.exp(-np.outer(powers, self.rates))
        return found


def _mean_product(model: DiscreteModel, terms: dict[int, Floats]) -> Floats:
    network = network_of(model)
    weighings = (dict(zip(terms, row, strict=True)) for row in zip(*terms.values(), strict=True))
    problems = (network.problem(NO_EVIDENCE._replace(likelihoods=each)) for each in weighings)
    means: Floats = np.exp([log_total(problem) for problem in problems])
    return means
