"""Exact answers on tables and linear, normal nodes, where the evidence may hold events.

An event on discrete nodes becomes a `when` node that is observed. For the rest, a probability is
P(A and E) / P(E), and moments are those of normals cut off at one node's thresholds.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from itertools import product
from statistics import NormalDist

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints, indices
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import ImpossibleEvidence, Intractable
from gbndsl.core.names import spell_list
from gbndsl.inference.gaussian import tails
from gbndsl.inference.protocol import Joint
from gbndsl.inference.questions import Inference
from gbndsl.model import Evidence, Marginals, Model
from gbndsl.model.discrete import DiscreteBlock, When
from gbndsl.model.evidence import (
    Event,
    InState,
    Threshold,
    all_of,
    holds,
    nodes_of,
    quantity_within,
)

_POINTS = 64
_DEPTH = 40.0  # nats below its peak, past which a density adds nothing
_SMALLEST = 1e-290


def with_event_nodes(model: Model, evidence: Evidence) -> tuple[Model, Evidence]:
    """Each event on discrete nodes alone as one more node, which is observed."""
    block, names = model.discrete, list(model.names)
    families, conditionals, left = [], [], []
    observed = dict(evidence.observed)
    for event in evidence.events:
        nodes = nodes_of(event)
        if not model.is_discrete[nodes].all():
            left.append(event)
            continue
        position = np.zeros(len(model), dtype=np.int64)
        position[nodes] = np.arange(len(nodes))
        shape = (*model.cardinalities[nodes].tolist(), 2)
        conditionals.append(When(quantity_within(event, position), shape))
        families.append(model.local[nodes].tolist())
        name = f"the event on {', '.join(model.names[node] for node in nodes)}"
        while name in model.index or name in names[len(model) :]:
            name += "'"
        observed[len(names)] = 0
        names.append(name)
    if not families:
        return model, evidence
    block = DiscreteBlock(
        [*block.names, *names[len(model) :]],
        Dag.from_parents(
            [*(block.dag.parents_of(x).tolist() for x in range(len(block))), *families]
        ),
        [*block.states, *[("holds", "fails")] * len(families)],
        [*block.conditionals, *conditionals],
    )
    whole = Model(names, block, model.gaussian, model.switches)
    return whole, evidence._replace(observed=observed, events=tuple(left))


class GivenEvents:
    """What an `Inference` answers, given all of this evidence. It may raise `Intractable`."""

    def __init__(self, model: Model, evidence: Evidence, with_means: bool = True) -> None:
        self.model, evidence = with_event_nodes(model, evidence)
        self.inference = Inference(self.model, with_means)
        self.events, self.rest = evidence.events, evidence._replace(events=())
        self._mass = (
            self.inference.probability(all_of(self.events), self.rest) if self.events else 1
        )
        if self._mass < _SMALLEST:
            raise ImpossibleEvidence(
                f"the event on {self._named} is impossible, or has a probability under {_SMALLEST}"
            )

    @property
    def _named(self) -> str:
        return spell_list(self.model.names[node] for node in nodes_of(all_of(self.events)))

    def probability(self, event: Event) -> float:
        both = self.inference.probability(all_of((event, *self.events)), self.rest)
        return min(both / self._mass, 1.0)

    def log_evidence(self) -> float:
        return self.inference.log_evidence(self.rest) + math.log(self._mass)

    def marginals(self, nodes: Ints) -> Marginals:
        if not self.events:
            return self.inference.marginals(nodes, self.rest)
        discrete = self.model.is_discrete[nodes]
        moments = [self._moments(indices([node])) for node in nodes[~discrete].tolist()]
        tables = [self._table([node]) for node in nodes[discrete].tolist()]
        means, variances = (np.array([each[at].item() for each in moments]) for at in (0, 1))
        return Marginals(self.model, nodes, means, variances, np.concatenate([[], *tables]))

    def joint(self, nodes: Ints) -> Joint:
        if not self.events:
            return self.inference.joint(nodes, self.rest)
        discrete = self.model.is_discrete[nodes]
        mean, covariance = (None, None) if discrete.all() else self._moments(nodes[~discrete])
        table = self._table(nodes[discrete].tolist()) if discrete.any() else None
        return Joint(mean, covariance, table)

    def _table(self, nodes: list[int]) -> Floats:
        shape = self.model.cardinalities[nodes].tolist()
        if math.prod(shape) > limits.GRID_POINTS:
            raise Intractable(f"given an event on {self._named}, this table is too large")
        cells = (all_of(tuple(map(InState, nodes, each))) for each in product(*map(range, shape)))
        return np.reshape(list(map(self.probability, cells)), shape)

    def _moments(self, nodes: Ints) -> tuple[Floats, Floats]:
        """In each component, X = m + b T + e, where T is the cut node's score and e is unmoved."""
        event = all_of(self.events)
        cut, *others = nodes_of(event)
        if others:
            raise Intractable(f"moments given an event on {self._named} have no closed form")
        asked = list(dict.fromkeys([*nodes.tolist(), cut]))
        weights, means, covariances, _ = self.inference.components(indices(asked), self.rest)
        at, own = asked.index(cut), slice(len(nodes))
        sds = np.sqrt(covariances[:, at, at])
        slopes = covariances[:, own, at] / np.where(sds > 0, sds, 1.0)[:, None]
        along = slopes[:, :, None] * slopes[:, None, :]
        unmoved = covariances[:, own, own] - along
        if at < len(nodes):
            unmoved[:, at] = unmoved[:, :, at] = 0.0
        masses, centres, spreads = _cut_normals(event, cut, means[:, at], sds)
        shares = masses * weights / (masses * weights).sum()
        moved = means[:, own] + centres[..., None] * slopes
        mean = np.einsum("pc,pcx->x", shares, moved)
        covariance = np.einsum("pc,pcx,pcy->xy", shares, moved - mean, moved - mean)
        covariance += np.einsum("c,cxy->xy", shares.sum(axis=0), unmoved)
        covariance += np.einsum("c,cxy->xy", (shares * spreads).sum(axis=0), along)
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0.0))
        return mean, covariance

    def quantile(self, node: int, level: float) -> float:
        """The least x with P(X <= x) >= level. The smaller tail is the one that is summed."""
        is_upper = level > 0.5
        mass: Callable[[Threshold], float] = self.probability
        if not self.events:
            weights, means, covariances, _ = self.inference.components(indices([node]), self.rest)
            means, variances = means[:, 0], covariances[:, 0, 0]
            if len(weights) == 1:
                return float(means[0] + math.sqrt(variances[0]) * NormalDist().inv_cdf(level))

            def mass(side: Threshold) -> float:
                return float(weights @ tails.one_node(side, node, means, variances, {}))

        def is_reached(x: float) -> bool:
            # A level that a jump reaches as written is reached, whatever the rounding.
            if is_upper:
                return mass(Threshold(node, ">", x)) <= (1 - level) + min(2e-16, (1 - level) * 1e-9)
            return mass(Threshold(node, "<=", x)) >= level * (1 - 1e-15)

        with np.errstate(all="ignore"):
            return _least(is_reached)


def _least(holds_at: Callable[[float], bool]) -> float:
    """The least double at which a rising condition holds, by bisection on the doubles' ranks."""

    def double(rank: int) -> float:
        return math.copysign(struct.unpack("d", struct.pack("q", abs(rank)))[0], rank)

    high = struct.unpack("q", struct.pack("d", 1e300))[0]
    low = -high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds_at(double(middle)) else (middle, high)
    return double(high)


def _cut_normals(event: Event, node: int, means: Floats, sds: Floats) -> Floats:
    """By interval and normal: the mass, and the mean and variance of the score within it.

    Gauss-Legendre quadrature keeps the digits that the closed forms lose in a narrow interval.
    """
    limits.require_memory(40 * _POINTS * len(means), "cutting off this mixture")
    points, weights = np.polynomial.legendre.leggauss(_POINTS)
    is_exact, found = sds == 0, []
    for ends in tails.intervals(event, node, {}):
        low, high = ((end - means) / np.where(is_exact, 1.0, sds) for end in ends)
        peak = np.clip(0.0, low, high)
        reach = np.sqrt(peak * peak + 2 * _DEPTH)
        low, high = np.maximum(low, -reach), np.minimum(high, reach)
        steps = ((high - low) / 2)[:, None] * (1 + points)
        heights = weights * np.exp((peak[:, None] ** 2 - (low[:, None] + steps) ** 2) / 2)
        total = heights.sum(axis=1)
        shift = (heights * steps).sum(axis=1) / total
        spread = (heights * (steps - shift[:, None]) ** 2).sum(axis=1) / total
        mass = np.where(is_exact, 0.0, total * (high - low) / 2 * tails.density(peak))
        found.append([mass, np.where(mass > 0, low + shift, 0.0), np.where(mass > 0, spread, 0.0)])
    found.append([1.0 * (is_exact & holds(event, {node: means})), 0 * means, 0 * means])
    return np.array(found).swapaxes(0, 1)
