"""Probabilities of thresholds on one or two normal variables, accurate far into the tails."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from gbndsl.core.arrays import Floats, equal_within_rounding
from gbndsl.model.evidence import Compound, Event, Threshold, holds

OFF_CENTRE = 100
"""With a mean this many sds from 0, any threshold that matters is subtracted from it exactly."""

_REACH = 39.0  # the density underflows beyond this many sds
_NARROW = 1e-4


def edges(event: Event, node: int) -> Floats:
    """The node's thresholds in order, between the two infinities."""
    found, waiting = {-math.inf, math.inf}, [event]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Compound):
            waiting.extend(part.parts)
        elif isinstance(part, Threshold) and part.node == node:
            found.add(part.value)
    return np.array(sorted(found))


def onto_thresholds(event: Event, node: int, values: Floats, terms: Floats | float) -> Floats:
    """Values of an exact node, each moved onto the nearest threshold if equal within rounding."""
    cuts = edges(event, node)
    nearest = cuts[np.abs(values[..., None] - cuts).argmin(axis=-1)]
    return np.where(equal_within_rounding(values, nearest, terms), nearest, values)


def measured_from(event: Event, node: int, origin: float) -> Event:
    """The same event, for the node less `origin`."""
    if isinstance(event, Compound):
        parts = tuple(measured_from(part, node, origin) for part in event.parts)
        return event._replace(parts=parts)
    assert isinstance(event, Threshold)
    return event._replace(value=event.value - origin) if event.node == node else event


def intervals(event: Event, node: int, others: Mapping[int, Floats]) -> list[tuple[float, float]]:
    """Where on this node's line the event holds."""
    cuts = edges(event, node)
    inside = holds(event, {**others, node: np.nextafter(cuts[:-1], math.inf)}).ravel()
    turns = cuts[np.flatnonzero(np.diff(np.concatenate([[0], inside, [0]])))].tolist()
    return list(zip(turns[::2], turns[1::2], strict=True))


def density(score: Floats) -> Floats:
    """The standard normal density, `exp(-z^2 / 2) / sqrt(2 pi)`."""
    return np.exp(-score * score / 2) / math.sqrt(2 * math.pi)


def _upper_tail(score: Floats) -> Floats:
    """`P(Z > z) = erfc(z / sqrt 2) / 2`."""
    flat = (score / math.sqrt(2)).ravel().tolist()
    return np.fromiter(map(math.erfc, flat), np.float64, len(flat)).reshape(score.shape) / 2


def between(low: float, high: float, mean: Floats, sd: Floats) -> Floats:
    """The mass of an interval, as a difference of the smaller tails.

    A narrow one, with the z-scores m +- h, has `2 h phi(m) (1 + (m^2 - 1) h^2 / 6)`.
    """
    if math.isinf(low) or math.isinf(high):
        return _upper_tail((mean - high) / sd if math.isinf(low) else (low - mean) / sd)
    middle, half = np.abs(low / 2 + high / 2 - mean) / sd, (high / 2 - low / 2) / sd
    thin = 2 * half * density(middle) * (1 + (middle * middle - 1) * half * half / 6)
    scores = np.abs((low - mean) / sd), np.abs((high - mean) / sd)
    near, far = _upper_tail(np.minimum(*scores)), _upper_tail(np.maximum(*scores))
    wide = np.where((low < mean) & (mean < high), 1 - near - far, near - far)
    return np.where(half * (1 + middle) < _NARROW, thin, wide)


def one_node(
    event: Event, node: int, mean: Floats, variance: Floats, others: Mapping[int, Floats]
) -> Floats:
    """The event's probability, for arrays of moments. `others` fixes its other nodes."""
    total = np.zeros(np.broadcast_shapes(mean.shape, variance.shape))
    for low, high in intervals(event, node, others):
        total += between(low, high, mean, np.sqrt(variance))
    if not variance.all():
        total = np.where(variance == 0, holds(event, {**others, node: mean}), total)
    return np.minimum(total, 1.0)


def two_nodes(
    event: Event,
    nodes: tuple[int, int],
    means: Floats,
    sd: float,
    slope: float,
    residual_sd: float,
    others: Mapping[int, Floats],
) -> float:
    """The second node is its mean, plus `slope` times the first's z-score, plus a residual.

    Its mass is integrated over that score on Gauss-Legendre panels, which shrink towards each
    place where the integrand turns sharply.
    """
    first, second = nodes
    total = 0.0
    for low, high in pairwise(edges(event, first).tolist()):
        fixed = {**others, first: np.nextafter(np.array([low]), math.inf)}
        ends = np.clip((np.array([low, high]) - means[0]) / sd, -_REACH, _REACH)
        turns = (edges(event, second)[1:-1] - means[1]) / slope if slope else ends[:0]
        steps = 2.0 ** np.arange(-50, 0)
        near = np.add.outer(np.append(ends, turns), np.concatenate([[0], steps, -steps]))
        cuts = np.unique(np.clip(np.append(near, np.arange(-_REACH, _REACH, 0.25)), *ends))
        points, weights = np.polynomial.legendre.leggauss(16)
        halves = np.diff(cuts)[:, None] / 2
        scores = cuts[:-1, None] + halves * (1 + points)
        mass = one_node(event, second, means[1] + slope * scores, np.array([residual_sd**2]), fixed)
        total += float((halves * weights * density(scores) * mass).sum())
    return min(total, 1.0)
