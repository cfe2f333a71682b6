"""The covariances that a sparse factor gives, and how far its order has let rounding grow."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import CANCELLED, Bools, Floats, Ints
from gbndsl.core.kernels import kernel, kernel_helper
from gbndsl.inference.gaussian.equations import Forms
from gbndsl.inference.gaussian.givens import Factor
from gbndsl.inference.gaussian.minimum_degree import Pattern

_RECOMPUTED_GROWTH = 100.0
TOLERATED_ERROR = 1e-9
_ALL_LOST = 1e-3
_DENORMAL = 1e-290  # a variance this small comes from terms that have lost bits
_LAST_BIT = 2.0**-52
_NEGLIGIBLE = 1e-17
_UNDERFLOW = 1e-155  # a variance from smaller terms is 0 by underflow, not by cancellation


class SelectedInverse(NamedTuple):
    """All by position. A pivot's growth is the size of its terms over its own sd.

    Rounding errors grow by that much. Where it is large, the position `better_after` names the
    larger variable that should have been eliminated first. Along a recursion, small growths
    multiply, and `errors` shows what that costs each variance.
    """

    pattern: Pattern
    variances: Floats
    entries: Floats
    growth: Floats
    better_after: Ints
    errors: Floats

    def covariances(self, first: Ints, second: Ints) -> Floats:
        """For pairs of variables; NaN for a pair that the pattern does not link."""
        position, starts, columns = self.pattern
        return _look_up(
            starts, columns, self.variances, self.entries, position[first], position[second]
        )


def invert(factor: Factor) -> SelectedInverse:
    """The covariances on the factor's pattern, by Takahashi's recurrence from the last pivot up.

    For `U x = noise` with variances d: `S_kj = -sum_i U_ki S_ij` for j > k, and
    `S_kk = d_k - sum_j U_kj S_kj`.
    """
    pattern = factor.pattern
    found = _invert(pattern.starts, pattern.columns, factor.upper, factor.noise)
    return SelectedInverse(pattern, *found, _errors(factor, found[0]))


def may_magnify(factor: Factor, variances: Floats) -> bool:
    """Rounding in U grows by at most the largest `S_kk / d_k`. Whether that is large."""
    return bool((variances > TOLERATED_ERROR / _LAST_BIT * factor.noise).any())


def with_rotation_errors(inverse: SelectedInverse, rows: Forms, noise: Floats) -> SelectedInverse:
    """The inverse of these equations' factor, with errors that also cover the factorisation.

    An entry of U that came from a cancellation is wrong in far more than its last bits. Scaling
    each equation leaves the distribution as it is, but makes every rotation round differently.
    """
    scales = 1 + _jitter(len(rows)) / 4
    scaled = Forms(rows.starts, rows.columns, rows.values * scales[rows.owners])
    twin = Factor(scaled, noise * scales * scales, inverse.pattern)
    changes = _changes(inverse.variances, inverse.pattern, twin.upper, twin.noise)
    return inverse._replace(errors=np.maximum(inverse.errors, changes))


def _jitter(count: int) -> Floats:
    """Fixed numbers from -1 to 1, whose period is a prime, to fit no series."""
    return np.resize(np.cos(np.arange(min(count, 1021)) ** 2.0), count)


def _errors(factor: Factor, variances: Floats) -> Floats:
    """Each variance's relative change, up to 1, when the last bits of U and d change."""
    if not may_magnify(factor, variances):
        return np.zeros(len(variances))
    nudged = (x * (1 + 2 * _LAST_BIT * _jitter(len(x))) for x in (factor.upper, factor.noise))
    return _changes(variances, factor.pattern, *nudged)


def _changes(variances: Floats, pattern: Pattern, upper: Floats, noise: Floats) -> Floats:
    """`|S' - S| / (S' + S)` for each variance S, where S' is what this other U and d give."""
    again = _invert(pattern.starts, pattern.columns, upper, noise)[0]
    with np.errstate(all="ignore"):
        changes = np.abs(again - variances) / (np.abs(again) + np.abs(variances) + _DENORMAL)
    errors: Floats = np.nan_to_num(changes)
    return errors


def far_ends(factor: Factor, errors: Floats) -> Bools:
    """By position: the worst of each chain of pivots whose errors are too large."""
    ends = np.zeros(len(errors), dtype=np.bool_)
    _, starts, columns = factor.pattern
    _mark_far_ends(starts, columns, factor.upper, errors, ends)
    return ends


@kernel
def _mark_far_ends(starts: Ints, columns: Ints, upper: Floats, errors: Floats, ends: Bools) -> None:
    """Of pivots that have lost nearly every digit, the first to be eliminated counts as worst."""
    heads, worst = np.arange(len(ends)), np.full(len(ends), -1)
    for place in range(len(ends) - 1, -1, -1):
        for entry in range(starts[place], starts[place + 1]):
            if worst[heads[columns[entry]]] >= 0 and upper[entry] != 0:
                heads[place] = heads[columns[entry]]
        rival = worst[heads[place]]
        if errors[place] > (TOLERATED_ERROR if rival < 0 else min(errors[rival], _ALL_LOST)):
            worst[heads[place]] = place
    for place in range(len(ends)):
        ends[place] = worst[heads[place]] == place


@kernel_helper
def _sum_of_squares(
    starts: Ints,
    columns: Ints,
    upper: Floats,
    noise: Floats,
    sds: Floats,
    weights: Floats,
    place: int,
) -> float:
    """A variance as the sum of what each pivot's noise adds. `weights` starts and ends at 0."""
    total, weight = 0.0, 1.0
    while True:
        total += weight * noise[place] * weight
        low, high, remaining = starts[place], starts[place + 1], 0.0
        for entry in range(low, high):
            old = weights[columns[entry]]
            new = old - weight * upper[entry]
            weights[columns[entry]] = 0.0 if abs(new) < CANCELLED * abs(old) else new
            remaining += abs(weights[columns[entry]]) * sds[columns[entry]]
        if not remaining * remaining > _NEGLIGIBLE * total:
            for entry in range(low, high):
                weights[columns[entry]] = 0.0
            return float(total)
        place = columns[low]
        weight, weights[place] = weights[place], 0.0


@kernel
def _invert(
    starts: Ints, columns: Ints, upper: Floats, noise: Floats
) -> tuple[Floats, Floats, Floats, Ints]:
    count = len(noise)
    variances, sds, growth = np.zeros(count), np.zeros(count), np.zeros(count)
    entries, weights, sums = np.zeros(len(columns)), np.zeros(count), np.zeros(count)
    better_after = np.full(count, -1, dtype=np.int64)
    for place in range(count - 1, -1, -1):
        low, high, terms = starts[place], starts[place + 1], 0.0
        for entry in range(low, high):
            later = columns[entry]
            weights[later], sums[later] = upper[entry], upper[entry] * variances[later]
            terms += abs(upper[entry]) * sds[later]
        for entry in range(low, high - 1):
            later, weight, total = columns[entry], upper[entry], 0.0
            for other in range(starts[later], starts[later + 1]):
                column = np.uint64(columns[other])  # unsigned, so no test for a negative index
                total += weights[column] * entries[np.uint64(other)]
                sums[column] += weight * entries[np.uint64(other)]
            sums[later] += total
        variance = noise[place]
        for entry in range(low, high):
            later = columns[entry]
            entries[entry], weights[later] = -sums[later], 0.0
            variance += upper[entry] * sums[later]
        if terms > max(_RECOMPUTED_GROWTH * math.sqrt(max(variance, 0.0)), _UNDERFLOW):
            variance = _sum_of_squares(starts, columns, upper, noise, sds, weights, place)
            growth[place] = terms / math.sqrt(variance) if variance > 0 else math.inf
            for entry in range(high - 1, low - 1, -1):
                if 2 * (high - low) * abs(upper[entry]) * sds[columns[entry]] >= terms:
                    better_after[place] = columns[entry]
                if variance == 0:
                    entries[entry] = 0.0
        variances[place], sds[place] = variance, math.sqrt(max(variance, 0.0))
    return variances, entries, growth, better_after


@kernel
def _look_up(
    starts: Ints, columns: Ints, variances: Floats, entries: Floats, first: Ints, second: Ints
) -> Floats:
    found = np.full(len(first), np.nan)
    for pair in range(len(first)):
        place, later = min(first[pair], second[pair]), max(first[pair], second[pair])
        low, high = starts[place], starts[place + 1]
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if columns[middle] <= later else (low, middle)
        if place == later:
            found[pair] = variances[place]
        elif low < high and columns[low] == later:
            found[pair] = entries[low]
    return found
