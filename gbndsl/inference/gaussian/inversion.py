"""Covariances on the factor's pattern (Takahashi's recurrence), and a check on the order."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import CANCELLED, Floats, Ints
from gbndsl.core.kernels import kernel, lean_helper
from gbndsl.inference.gaussian.givens import Factor
from gbndsl.inference.gaussian.minimum_degree import Pattern

_RECOMPUTED_GROWTH = 100.0
_NEGLIGIBLE = 1e-17


class SelectedInverse(NamedTuple):
    """All by position. A pivot's growth is the size of its terms over its own sd.

    Rounding errors grow by that much. Where it is large, the position `better_after` names the
    larger variable that should have been eliminated first.
    """

    pattern: Pattern
    variances: Floats
    entries: Floats
    growth: Floats
    better_after: Ints

    def covariances(self, first: Ints, second: Ints) -> Floats:
        """For pairs of variables; NaN for a pair that the pattern does not link."""
        position, starts, columns = self.pattern
        return _look_up.sized(5 * len(first))(
            starts, columns, self.variances, self.entries, position[first], position[second]
        )


def invert(factor: Factor) -> SelectedInverse:
    pattern = factor.pattern
    found = _invert.sized(3 * pattern.work)(
        pattern.starts, pattern.columns, factor.upper, factor.noise
    )
    return SelectedInverse(pattern, *found)


@lean_helper()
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
        if terms > _RECOMPUTED_GROWTH * math.sqrt(max(variance, 0.0)):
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
