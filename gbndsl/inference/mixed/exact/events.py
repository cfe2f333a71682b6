"""The probability of an event on one sum of risks, and on a few discrete nodes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from gbndsl.core.arrays import Ints, indices
from gbndsl.inference.gaussian import tails
from gbndsl.inference.mixed.exact.polynomials import Inapplicable
from gbndsl.inference.mixed.exact.reduction import cut_at, without
from gbndsl.inference.mixed.exact.sums import Sums
from gbndsl.inference.mixed.exact.tails import ACCEPTED, Bounded, End, SumDistribution
from gbndsl.inference.mixed.posterior import posterior_of
from gbndsl.model import Evidence, Model
from gbndsl.model.evidence import Event, holds, nodes_in, nodes_of

NEGLIGIBLE = 1e-9
"""The share of a probability that may be in doubt, where an answer has no place for an error."""

_MOST_CASES = 64


def sums_of(model: Model, nodes: Ints, evidence: Evidence) -> Sums:
    """For continuous nodes of a reduced network, by their indices in the whole."""
    general, seen = list(model.general), nodes_in(evidence._replace(forced={}))
    if model.correlations or model.is_discrete[general].any():
        raise Inapplicable
    if general and cut_at(model.dag, evidence.settled).ancestors(seen)[general].any():
        raise Inapplicable
    plain = without(model, general)
    own = {int(model.local[node]): each for node, each in model.general.items()}
    return Sums(posterior_of(plain, evidence), model.local[nodes], own)


def probability(model: Model, event: Event, evidence: Evidence) -> Bounded:
    """sum_d Pr(d | e) P(event | d, e), over the states d of the discrete nodes that it names."""
    known = {**evidence.observed, **evidence.forced}
    nodes = [node for node in nodes_of(event) if node not in known]
    discrete = [node for node in nodes if model.is_discrete[node]]
    continuous = [node for node in nodes if not model.is_discrete[node]]
    sizes = model.cardinalities[discrete].tolist()
    if len(continuous) != 1 or math.prod(sizes) > _MOST_CASES:
        raise Inapplicable
    (node,), value, error = continuous, 0.0, 0.0
    chances = np.ones(())
    if discrete:
        posterior = sums_of(model, indices([]), evidence).posterior
        chances = posterior.tables([model.local[discrete].tolist()])[0]
    for states in product(*map(range, sizes)):
        case = dict(zip(discrete, states, strict=True))
        pieces = list(_pieces(event, node, known | case)) if chances[states] else []
        if pieces:
            given = evidence._replace(observed={**evidence.observed, **case})
            found = SumDistribution(sums_of(model, indices([node]), given))
            for low, high in pieces:
                part = found.between(low, high)
                value += chances[states] * part.value
                error += chances[states] * part.error
    if not error <= ACCEPTED * value:
        raise Inapplicable
    return Bounded(min(float(value), 1.0), float(error))


def _pieces(event: Event, node: int, known: dict[int, float]) -> Iterator[tuple[End, End]]:
    """The intervals of the node's values in which the event holds."""
    cuts = tails.edges(event, node)
    probes = np.column_stack([cuts, np.nextafter(cuts, math.inf)]).ravel()[1:-2]
    inside = np.broadcast_to(holds(event, {**known, node: probes}), probes.shape)
    turns = np.flatnonzero(np.diff(np.concatenate([[0], inside, [0]]))).tolist()
    for start, stop in zip(turns[::2], turns[1::2], strict=True):
        low = End(float(cuts[(start + 1) // 2]), start % 2 == 1)
        yield low, End(float(cuts[(stop + 1) // 2]), stop % 2 == 0)
