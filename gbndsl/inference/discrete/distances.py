"""Divergences between tables, accurate however nearly equal they are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.core.arrays import Floats

_SERIES_BELOW = 1e-3


def kl_terms(p: Floats, q: Floats) -> Floats:
    """p ln(p/q) - p + q, never negative. Over two distributions the terms add up to the KL."""
    with np.errstate(all="ignore"):
        t = (q - p) / p
        series = t * t * (1 / 2 - t * (1 / 3 - t * (1 / 4 - t * (1 / 5 - t / 6))))
        near = p * np.where(np.abs(t) < _SERIES_BELOW, series, t - np.log1p(t))
        far = p * (np.log(p) - np.log(q)) + (q - p)
        return np.where(p > 0, np.where(np.abs(t) < 0.5, near, far), q)


def hellinger_terms(p: Floats, q: Floats) -> Floats:
    """Over two distributions the terms add up to the squared Hellinger distance."""
    return ratio(p - q, np.sqrt(p) + np.sqrt(q)) ** 2 / 2


def ratio(top: Floats, bottom: Floats) -> Floats:
    """0 where the bottom is 0."""
    found = np.zeros(np.broadcast_shapes(top.shape, bottom.shape))
    np.divide(top, bottom, out=found, where=bottom != 0)
    return found


def conditional(joint: Floats) -> Floats:
    """The last axis given the others; rows of probability 0 stay 0."""
    return ratio(joint, joint.sum(axis=-1, keepdims=True))


def weighted(weights: Floats, terms: Floats) -> Floats:
    """The product, in which a weight of 0 cancels an infinite term."""
    return weights * np.where(weights > 0, terms, 0.0)


def aligned(table: Floats, scope: Sequence[int], target: Sequence[int]) -> Floats:
    """A view with the axes of a wider scope, of length 1 where the table has none."""
    order = sorted(range(len(scope)), key=lambda axis: target.index(scope[axis]))
    missing = [axis for axis, variable in enumerate(target) if variable not in scope]
    return np.expand_dims(table.transpose(order), missing)
