"""A noisy-MAX that is too wide to write out: its expected log, and removing one of its causes.

With F the probability of a state or any weaker one, a state has probability F (1 - z), where z is
the next weaker state's F over this one's. F and z are both products over the parents. Since
-ln(1 - z) is the sum of z^k / k, all that is needed are means of products, which inference gives.

A parent is *lone* if it shares no ancestry with the node's other parents. It is then independent of
them, so the refitted node is again a noisy-MAX, with the parent's mean link added to the leak.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gbndsl.core.arrays import Floats, products_of_others
from gbndsl.inference.discrete.factor_graph import FactorGraph, factor_graph_of
from gbndsl.inference.discrete.posterior import joints, log_evidence
from gbndsl.inference.discrete.sum_product import log_total
from gbndsl.inference.distances import ratio, weighted
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.discrete import DiscreteBlock, NoisyMax, lone_parents

_MOST_EXPANDED_CELLS = 2**20
# The series hands over to an integral around this term, over this width and in these steps of ln k.
_HANDOVER, _WIDTH, _STEP = 20.0, 0.3, 0.16
_NEGLIGIBLE_LOG = 40.0
_SLOWEST_RATE = 1e-15  # a state any less likely than this adds nothing to an entropy


ERROR = 1e-12
"""A bound on the absolute error of one expected log."""


def is_wide(model: DiscreteBlock, node: int) -> bool:
    noisy = model.conditionals[node]
    return isinstance(noisy, NoisyMax) and math.prod(noisy.shape) > _MOST_EXPANDED_CELLS


def expected_log(
    model: DiscreteBlock, other: DiscreteBlock, node: int, evidence: Evidence
) -> float:
    """The mean, under the model's posterior, of the log of the node's entry in `other`."""
    network, noisy = factor_graph_of(model), other.conditionals[node]
    parents = other.dag.parents_of(node).tolist()
    if not isinstance(noisy, NoisyMax):
        with np.errstate(divide="ignore"):
            return float(
                weighted(joints(network, evidence, [[*parents, node]])[0], np.log(noisy)).sum()
            )
    total = 0.0
    for state, chance in enumerate(joints(network, evidence, [[node]])[0].tolist()):
        if chance > 0:
            knowing = evidence._replace(observed={**evidence.observed, node: state})
            total += chance * _expected_log_of_state(network, knowing, parents, noisy, state)
    return total


def _expected_log_of_state(
    network: FactorGraph, evidence: Evidence, parents: list[int], noisy: NoisyMax, state: int
) -> float:
    weaker = list(noisy.ranking[: noisy.ranking.index(state)])
    sources = [*noisy.links, noisy.leak[None]]
    below = [source[:, weaker].sum(axis=1) for source in sources]
    up_to = [each + source[:, state] for each, source in zip(below, sources, strict=True)]
    chances = [*joints(network, evidence, [[parent] for parent in parents]), np.ones(1)]
    with np.errstate(divide="ignore"):
        total = sum(
            float(weighted(p, np.log(f)).sum()) for p, f in zip(chances, up_to, strict=True)
        )
        logs = [np.log1p(-ratio(s[:, state], f)) for s, f in zip(sources, up_to, strict=True)]
    if not weaker or total == -math.inf:
        return total
    unit = log_evidence(network, evidence)

    def mean_product(factors: list[Floats]) -> float:
        likelihoods = dict(evidence.likelihoods)
        for parent, factor in zip(parents, factors, strict=False):
            likelihoods[parent] = factor * likelihoods.get(parent, 1.0)
        mass = log_total(network.problem(evidence._replace(likelihoods=likelihoods)))
        return float(factors[-1][0]) * math.exp(mass - unit)

    if mean_product([np.where(each == 0, 1.0, 0.0) for each in logs]) > 0:  # z can be 1
        return -math.inf
    rates = -np.concatenate(logs)
    powers, weights = series(max(float(rates[-1]), float(rates[rates > 0].min())))
    means = [mean_product([np.exp(power * each) for each in logs]) for power in powers]
    return total - float(weights @ means)


def series(slowest: float) -> tuple[Floats, Floats]:
    """Powers k and weights w with sum w z^k = -ln(1 - z), for every z up to exp(-slowest).

    The late terms vary so slowly that they add up to their integral, taken on a log scale.
    """
    reach = 6 * _WIDTH
    last = math.log(_NEGLIGIBLE_LOG) - math.log(min(max(slowest, 1e-300), _NEGLIGIBLE_LOG))
    early = np.arange(1.0, math.exp(min(last, math.log(_HANDOVER) + reach)) + 1)
    late = np.exp(np.arange(math.log(_HANDOVER) - reach, last + _STEP, _STEP))

    def kept(powers: Floats) -> Floats:
        return np.array([math.erfc(math.log(k / _HANDOVER) / _WIDTH) / 2 for k in powers])

    weights = np.concatenate((kept(early) / early, (1 - kept(late)) * _STEP))
    return np.concatenate((early, late)), weights


def folded(model: DiscreteBlock, node: int, parents: Sequence[int]) -> NoisyMax:
    """The node given these parents, if the others are lone."""
    noisy = model.conditionals[node]
    assert isinstance(noisy, NoisyMax)
    links = dict(zip(model.dag.parents_of(node).tolist(), noisy.links, strict=True))
    staying = tuple(links.pop(parent) for parent in parents)
    chances = joints(factor_graph_of(model), NO_EVIDENCE, [[parent] for parent in links])
    leak = noisy.leak
    for chance, link in zip(chances, links.values(), strict=True):
        leak = chance @ NoisyMax((link,), leak, noisy.ranking).expanded()
    return NoisyMax(staying, leak / leak.sum(), noisy.ranking)


def removal_costs(model: DiscreteBlock, node: int) -> Floats:
    """For each lone parent, how much the node's entropy given its parents grows without it.

    Other parents get NaN. As in `wide`, a state's probability is F (1 - z).
    """
    noisy, parents = model.conditionals[node], model.dag.parents_of(node).tolist()
    assert isinstance(noisy, NoisyMax)
    lone = lone_parents(model.dag, node)
    costs = np.where(lone, 0.0, np.nan)
    if not lone.any():
        return costs
    pairs = joints(factor_graph_of(model), NO_EVIDENCE, [[parent, node] for parent in parents])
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


def _mean_product(model: DiscreteBlock, terms: dict[int, Floats]) -> Floats:
    network = factor_graph_of(model)
    weighings = (dict(zip(terms, row, strict=True)) for row in zip(*terms.values(), strict=True))
    problems = (network.problem(NO_EVIDENCE._replace(likelihoods=each)) for each in weighings)
    means: Floats = np.exp([log_total(problem) for problem in problems])
    return means
