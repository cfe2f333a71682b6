"""A noisy-MAX that is too wide to write out: its expected log, and removing one of its causes.

With F the probability of a state or any weaker one, a state has probability F (1 - z), where z is
the next weaker state's F over this one's. F and z are both products, with a factor for each parent
and one for the leak. Since -ln(1 - z) is the sum of z^k / k, all that is needed are means of
products, which inference gives.

A parent is *independent* if it shares no ancestry with the node's other parents. The node refitted
without it is again a noisy-MAX, with the parent's mean link added to the leak.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats, products_of_others
from gbndsl.inference.discrete.factor_graph import FactorGraph, factor_graph_of
from gbndsl.inference.discrete.posterior import joints, log_evidence
from gbndsl.inference.distances import ratio, weighted
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.discrete import DiscreteBlock, NoisyMax, independent_parents

_MOST_EXPANDED_CELLS = 2**20
# The series hands over to an integral around this term, over this width and in these steps of ln k.
_HANDOVER, _WIDTH, _STEP = 20.0, 0.3, 0.16
_NEGLIGIBLE_LOG = 40.0
_SLOWEST_RATE = 1e-15  # a state any less likely than this adds nothing to an entropy


ERROR = 1e-12
"""A bound on the absolute error of one expected log."""


class _LinkFactor(NamedTuple):
    """One link's factor of F, and its term of -ln z, for each state of its parent."""

    cumulative: Floats
    rates: Floats

    def z_to(self, powers: Floats) -> Floats:
        """The link's factor of z^k, with a row for each k."""
        found: Floats = np.exp(-np.outer(powers, self.rates))
        return found

    def f_times_z_to(self, powers: Floats) -> Floats:
        return self.cumulative * self.z_to(powers)


@np.errstate(divide="ignore")
def _link_factors(links: Sequence[Floats], ranking: Sequence[int], level: int) -> list[_LinkFactor]:
    """For the state that is stronger than `level` others."""
    found = []
    for link in links:
        exactly = link[:, ranking[level]]
        cumulative = link[:, list(ranking[:level])].sum(axis=1) + exactly
        found.append(_LinkFactor(cumulative, -np.log1p(-ratio(exactly, cumulative))))
    return found


def _slowest_rate(links: Sequence[_LinkFactor], leak: _LinkFactor) -> float:
    """A lower bound on -ln z, wherever z < 1."""
    rates = np.concatenate([each.rates for each in (*links, leak)])
    return float(max(rates[rates > 0].min(initial=np.inf), leak.rates[0]))


def _mean_products(network: FactorGraph, evidence: Evidence, factors: dict[int, Floats]) -> Floats:
    """E prod_i factors[i][k, x_i] given the evidence, for each row k."""
    if not factors:
        return np.ones(1)
    logs, known = [], evidence.likelihoods
    for row in zip(*factors.values(), strict=True):
        added = {node: each * known.get(node, 1.0) for node, each in zip(factors, row, strict=True)}
        extended = evidence._replace(likelihoods={**known, **added})
        logs.append(network.problem(extended).log_total())
    means: Floats = np.exp(np.array(logs) - log_evidence(network, evidence))
    return means


def is_wide(model: DiscreteBlock, node: int) -> bool:
    """Whether the node is a noisy-MAX whose table is too large to be worth writing out."""
    noisy = model.conditionals[node]
    return isinstance(noisy, NoisyMax) and math.prod(noisy.shape) > _MOST_EXPANDED_CELLS


@np.errstate(divide="ignore")
def expected_log(
    model: DiscreteBlock, other: DiscreteBlock, node: int, evidence: Evidence
) -> float:
    """The mean, under the model's posterior, of the log of the node's entry in `other`."""
    network, noisy = factor_graph_of(model), other.conditionals[node]
    parents = other.dag.parents_of(node).tolist()
    if not isinstance(noisy, NoisyMax):
        joint = joints(network, evidence, [[*parents, node]])[0]
        return float(weighted(joint, np.log(other.table(node))).sum())
    total = 0.0
    for state, chance in enumerate(joints(network, evidence, [[node]])[0].tolist()):
        if chance > 0:
            knowing = evidence._replace(observed={**evidence.observed, node: state})
            total += chance * _expected_log_of_state(network, knowing, parents, noisy, state)
    return total


def _expected_log_of_state(
    network: FactorGraph, evidence: Evidence, parents: list[int], noisy: NoisyMax, state: int
) -> float:
    """E ln F - sum_k E z^k / k, under evidence that includes the node's state."""
    level = noisy.ranking.index(state)
    *links, leak = factors = _link_factors([*noisy.links, noisy.leak[None]], noisy.ranking, level)
    chances = [*joints(network, evidence, [[parent] for parent in parents]), np.ones(1)]
    logs = [np.log(each.cumulative) for each in factors]
    total = sum(float(weighted(p, log).sum()) for p, log in zip(chances, logs, strict=True))
    if not level or total == -math.inf:
        return total

    def mean_products(values: Iterable[Floats]) -> Floats:
        return _mean_products(network, evidence, dict(zip(parents, values, strict=True)))

    if leak.rates[0] == 0 and mean_products(1.0 * (each.rates[None] == 0) for each in links) > 0:
        return -math.inf  # z can be 1
    powers, weights = series(_slowest_rate(links, leak))
    means = mean_products(each.z_to(powers) for each in links) * leak.z_to(powers)[:, 0]
    return total - float(weights @ means)


def series(slowest: float) -> tuple[Floats, Floats]:
    """Powers k and weights w with sum w z^k = -ln(1 - z), for every z up to exp(-slowest).

    The weights are 1 / k at first. The late terms vary so slowly that they add up to their
    integral, taken on a log scale; erfc blends the one into the other.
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
    """The node given these parents, if the others are independent."""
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
    """H(node | the other parents) - H(node | all parents), for each independent parent; else NaN.

    A state adds -E[F (1 - z) (ln F + ln(1 - z))] to the entropy. Without the parent, its link's
    factors of F and z are those of its mean link.
    """
    noisy, parents = model.conditionals[node], model.dag.parents_of(node).tolist()
    assert isinstance(noisy, NoisyMax)
    network, independent = factor_graph_of(model), independent_parents(model.dag, node)
    costs = np.where(independent, 0.0, np.nan)
    if not independent.any():
        return costs
    removable, others = (np.flatnonzero(each).tolist() for each in (independent, ~independent))
    pairs = joints(network, NO_EVIDENCE, [[parent, node] for parent in parents])
    chances = [pair.sum(axis=1) for pair in pairs]
    means = [(chance @ link)[None] for chance, link in zip(chances, noisy.links, strict=True)]
    for level, state in enumerate(noisy.ranking):
        *links, leak = _link_factors([*noisy.links, noisy.leak[None]], noisy.ranking, level)
        averaged = _link_factors(means, noisy.ranking, level)
        for at in removable:
            with np.errstate(all="ignore"):
                logs = np.log(links[at].cumulative / averaged[at].cumulative)
            costs[at] += weighted(pairs[at][:, state], logs).sum()
        if not level:
            continue
        powers, weights = series(max(_slowest_rate(links + averaged, leak), _SLOWEST_RATE))
        # The mean of F (1 - z) ln(1 - z) is a sum of the means of F z^(k + 1) and -F z^k.
        powers, weights = np.append(powers + 1, powers), np.append(weights, -weights)
        dependent = {parents[at]: links[at].f_times_z_to(powers) for at in others}
        weights *= leak.f_times_z_to(powers)[:, 0] * _mean_products(network, NO_EVIDENCE, dependent)
        own = np.array([links[at].f_times_z_to(powers) @ chances[at] for at in removable])
        merged = np.array([averaged[at].f_times_z_to(powers)[:, 0] for at in removable])
        costs[independent] += ((own - merged) * products_of_others(own)) @ weights
    return np.maximum(costs, 0.0)
