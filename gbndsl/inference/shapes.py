"""The shapes of continuous nodes' distributions, for pictures."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats, indices
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.limits import memory_budget, memory_limit
from gbndsl.inference.routing import Routing
from gbndsl.inference.sampling.engine import Sampler
from gbndsl.inference.sampling.forward import Draws
from gbndsl.inference.sampling.moments import require_moments
from gbndsl.inference.sampling.proposal import effective
from gbndsl.model import Evidence, Model, laws
from gbndsl.model.evidence import nodes_in

_TAIL = 0.004  # the probability beyond each end of a picture
_DRAWS, _KNOTS = 2**16, 1024
_MOST_ATOMS, _HEAVY_ATOM = 60, 0.02
_MIXTURE_BYTES, _MOST_COMPONENTS = 2**26, 2**12


class Shape(NamedTuple):
    """Nearly all of it is from `low` to `high`. `atoms` are the values that have a probability.

    `below(x)` is the probability of the other values up to x.
    """

    low: float
    high: float
    below: Callable[[Floats], Floats]
    atoms: dict[float, float]
    is_sampled: bool = False
    median: float = math.nan


def shapes_of(model: Model, nodes: Sequence[int], evidence: Evidence) -> dict[int, Shape]:
    """Exact for a mixture of normals, and for a root that no finding bears on.

    A network of tables and linear nodes is not sampled, so too large a mixture has no shape.
    """
    forced = model.intervened(evidence.forced)
    informed = forced.dag.ancestors(indices(nodes_in(evidence._replace(forced={}))))
    for group in forced.correlations:
        informed[list(group.nodes)] = informed[list(group.nodes)].any()
    found, below_general = {}, forced.dag.descendants(list(forced.general))
    for node in nodes:
        if node in evidence.settled:
            value = {**evidence.observed, **evidence.forced}[node]
            found[node] = Shape(value, value, np.zeros_like, {value: 1.0})
        elif node in forced.general and not (informed[node] or forced.general[node].parents()):
            if isinstance(law := forced.law(node, {}), laws.Continuous) and law.scale:
                low, high = law.quantile(np.array([-2.65, 2.65])).tolist()
                median = float(law.quantile(0.0))
                found[node] = Shape(low, high, law.cdf, {}, False, median)
        elif not below_general[node]:
            with suppress(GbnError), memory_limit(min(memory_budget(), _MIXTURE_BYTES)):
                weights, means, spreads, _ = Routing(model).components(indices([node]), evidence)
                if len(weights) <= _MOST_COMPONENTS:
                    found[node] = _mixture(weights, means[:, 0], np.sqrt(spreads[:, 0, 0]))
    if (rest := [x for x in nodes if x not in found]) and (model.is_general or evidence.events):
        with suppress(GbnError):
            found.update(_sampled(Sampler(model, evidence, rest).adapt(), rest))
    return found


def without_moments(model: Model, nodes: Sequence[int], evidence: Evidence) -> list[int]:
    """Those whose mean or variance does not exist."""
    sampler, found = Sampler(model, evidence, nodes).adapt(), []
    for node in nodes:
        try:
            require_moments(sampler, [node], 2)
        except GbnError:
            found.append(node)
    return found


def _mixture(weights: Floats, means: Floats, sds: Floats) -> Shape:
    values, owners = np.unique(means[sds == 0], return_inverse=True)
    atoms = dict(zip(values.tolist(), np.bincount(owners, weights[sds == 0]).tolist(), strict=True))
    ends = []
    for sign in (1, -1):
        reaches = sign * means - 3.2 * sds
        order = np.argsort(reaches)
        ends.append(sign * float(reaches[order][weights[order].cumsum().searchsorted(_TAIL / 4)]))
    spread = laws.Normal(means[sds > 0], sds[sds > 0])
    return Shape(ends[0], ends[1], lambda x: spread.cdf(x[:, None]) @ weights[sds > 0], atoms)


def _sampled(sampler: Sampler, nodes: list[int]) -> Iterator[tuple[int, Shape]]:
    def work(blocks: Iterator[Draws]) -> Floats:
        return np.hstack([[each.log_weights, *map(each.column, nodes)] for each in blocks])

    logs, *columns = np.hstack(sampler.over_scrambles(work, _DRAWS))
    sampler.require_effective(effective(logs), _DRAWS)
    weights = np.exp(logs - logs.max())
    for node, column in zip(nodes, columns, strict=True):
        yield node, _of_draws(column[weights > 0], weights[weights > 0] / weights.sum())


def _of_draws(draws: Floats, weights: Floats) -> Shape:
    values, owners, counts = np.unique(draws, return_inverse=True, return_counts=True)
    shares = np.bincount(owners, weights)
    totals = shares.cumsum()
    first, middle, last = totals.searchsorted([_TAIL, 0.5, 1 - _TAIL]).tolist()
    low, high = float(values[first]), float(values[last])
    is_atom = (counts > 1) & (shares > _HEAVY_ATOM * (last - first >= _MOST_ATOMS))
    if last - first >= _MOST_ATOMS:  # a tail so heavy would leave no room for the bulk
        lower, upper = values[totals.searchsorted([0.1, 0.9])].tolist()
        if upper > lower:
            low, high = (
                max(low, lower - 3 * (upper - lower)),
                min(high, upper + 3 * (upper - lower)),
            )
    rest = np.where(is_atom, 0.0, shares).cumsum()
    knots = np.unique([0, *rest.searchsorted(np.linspace(0, rest[-1], _KNOTS)), len(rest) - 1])
    places, heights = values[knots], rest[knots]
    atoms = dict(zip(values[is_atom].tolist(), shares[is_atom].tolist(), strict=True))
    return Shape(
        low, high, lambda x: np.interp(x, places, heights), atoms, True, float(values[middle])
    )
