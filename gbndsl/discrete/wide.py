"""The expected log of a noisy-MAX that is too wide to write out.

With F the probability of a state or any weaker one, a state has probability F (1 - z), where z is
the next weaker state's F over this one's. F and z are both products over the parents. Since
-ln(1 - z) is the sum of z^k / k, all that is needed are means of products, which inference gives.
"""

from __future__ import annotations

import math

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.discrete.distances import ratio, weighted
from gbndsl.discrete.network import Network, network_of
from gbndsl.discrete.posterior import joints, log_evidence
from gbndsl.discrete.problem import log_total
from gbndsl.model import Evidence
from gbndsl.model.discrete import DiscreteModel, NoisyMax

ERROR = 1e-12
"""A bound on the absolute error of one expected log."""

_MOST_EXPANDED_CELLS = 2**20
# The series hands over to an integral around this term, over this width and in these steps of ln k.
_HANDOVER, _WIDTH, _STEP = 20.0, 0.3, 0.16
_NEGLIGIBLE_LOG = 40.0


def is_wide(model: DiscreteModel, node: int) -> bool:
    noisy = model.conditionals[node]
    return isinstance(noisy, NoisyMax) and math.prod(noisy.shape) > _MOST_EXPANDED_CELLS


def expected_log(
    model: DiscreteModel, other: DiscreteModel, node: int, evidence: Evidence
) -> float:
    """The mean, under the model's posterior, of the log of the node's entry in `other`."""
    network, noisy = network_of(model), other.conditionals[node]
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
    network: Network, evidence: Evidence, parents: list[int], noisy: NoisyMax, state: int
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
