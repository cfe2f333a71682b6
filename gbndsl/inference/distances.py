"""The formulas of the KL divergence and the Hellinger distance, for tables and for normals.

Each is a sum of terms that are never negative, so it is accurate however nearly equal the two
distributions are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.core.kernels import kernel_helper

Real = TypeVar("Real", float, Floats)
SERIES_BELOW = 0.1


@kernel_helper
def small_excess_over_log(change: Real) -> Real:
    """`x - ln(1 + x)` for a small x, by the series of ln(1 + x) = 2 artanh(x / (2 + x))."""
    half = change / (2 + change)
    square = half * half
    tail = 1 / 3 + square * (1 / 5 + square * (1 / 7 + square * (1 / 9 + square / 11)))
    return half * (change - 2 * square * tail)


def excess_over_log(change: Floats, ratio: Floats) -> Floats:
    """`x - ln(1 + x)`, given x and `1 + x` each to full relative accuracy."""
    small = np.abs(change) < SERIES_BELOW
    return np.where(small, small_excess_over_log(change), change - np.log(ratio))


@np.errstate(all="ignore")
def kl_terms(p: Floats, q: Floats) -> Floats:
    """p ln(p/q) - p + q. Over two distributions the terms add up to the KL."""
    change = (q - p) / p
    near = p * excess_over_log(change, q / p)
    far = p * (np.log(p) - np.log(q)) + (q - p)
    return np.where(p > 0, np.where(np.abs(change) < 0.5, near, far), q)


def kl_terms_from_logs(log_p: Floats, log_q: Floats) -> Floats:
    """`kl_terms`, where q may be too small for a float."""
    gap, p, q = log_p - log_q, np.exp(log_p), np.exp(log_q)
    near = p * excess_over_log(np.expm1(-gap), np.exp(-gap))
    far = np.where(log_q > -math.inf, p * (gap - 1) + q, math.inf)
    return np.where(log_p > -math.inf, np.where(np.abs(gap) < 1, near, far), q)


def hellinger_terms(p: Floats, q: Floats) -> Floats:
    """(sqrt p - sqrt q)^2 / 2. The terms add up to the squared Hellinger distance."""
    return ratio(p - q, np.sqrt(p) + np.sqrt(q)) ** 2 / 2


def hellinger_terms_from_logs(log_p: Floats, log_q: Floats) -> Floats:
    """`hellinger_terms`, as max(p, q) (1 - exp(-|ln p - ln q| / 2))^2 / 2."""
    larger = np.maximum(log_p, log_q)
    terms = np.exp(larger) * np.expm1(-np.abs(log_p - log_q) / 2) ** 2 / 2
    return np.where(larger > -math.inf, terms, 0.0)


def normal_kl_terms(growth: Floats, variance: Floats, mean: Floats) -> Floats:
    """The KL from N(0, 1) to N(m, v): [ln v + (1 + m^2) / v - 1] / 2. `growth` is v - 1."""
    return (excess_over_log(-growth / variance, 1 / variance) + mean * mean / variance) / 2


def normal_bhattacharyya_terms(growth: Floats, variance: Floats, mean: Floats) -> Floats:
    """-ln of the integral of sqrt(p q), for N(0, 1) and N(m, v). `growth` is v - 1.

    That is [ln(1 + (v - 1)^2 / 4v) + m^2 / (1 + v)] / 4. A sum D of these terms gives the squared
    Hellinger distance 1 - exp(-D).
    """
    return (np.log1p(growth * growth / (4 * variance)) + mean * mean / (1 + variance)) / 4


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
    sizes = dict(zip(scope, table.shape, strict=True))
    return table.transpose(order).reshape([sizes.get(variable, 1) for variable in target])
