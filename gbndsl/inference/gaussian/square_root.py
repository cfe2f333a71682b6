"""The filter in square-root form, which keeps its digits beside exact nodes and at any scale.

The front is `x = constants + R' z`, where the noises z are independent, with variance 1. Each has
a line of R: its weight in each slot, then in a spare slot for findings, and last its own mean.
"""

from __future__ import annotations

import math

from gbndsl.core.arrays import Floats, Floats2D
from gbndsl.core.kernels import inline_helper, kernel
from gbndsl.inference.gaussian.givens import add_or_cancel
from gbndsl.inference.gaussian.kalman import Rows
from gbndsl.inference.gaussian.schedule import FINDINGS, PARTS, QUESTIONS, Slots


@inline_helper
def _weight(roots: Floats2D, at: int, slots: Slots, values: Floats, low: int, high: int) -> float:
    """A row's weight on one noise."""
    total = 0.0
    for entry in range(low, high):
        total = add_or_cancel(total, values[entry] * roots[at, slots[entry]])
    return total


@inline_helper
def _isolate(roots: Floats2D, pivot: int, count: int, slot: int) -> None:
    """Rotate the noises from `pivot` on until only that one has a weight in this slot."""
    for other in range(pivot + 1, count):
        if roots[other, slot] != 0:
            larger = max(abs(roots[pivot, slot]), abs(roots[other, slot]))
            cosine, sine = roots[pivot, slot] / larger, roots[other, slot] / larger
            length = math.sqrt(cosine * cosine + sine * sine)
            cosine, sine = cosine / length, sine / length
            for j in range(roots.shape[1]):
                old, new = roots[pivot, j], roots[other, j]
                roots[pivot, j] = add_or_cancel(cosine * old, sine * new)
                roots[other, j] = add_or_cancel(cosine * new, -sine * old)
            roots[pivot, slot], roots[other, slot] = length * larger, 0.0


@kernel
def filter_roots(
    rows: Rows,
    end: int,
    seen: Floats,
    shifts: Floats,
    answers: Floats,
    variances: Floats,
    roots: Floats2D,
    constants: Floats,
    made: Floats,
) -> tuple[int, bool]:
    """Each question's mean and each row's variance, in the stages before `end`.

    A finding is rotated until it depends on one noise, which is then known, and is dropped. One
    that depends on none is redundant. Returns the number of noises left, and whether any was.
    An intercept in `shifts` becomes its noise's mean, so a vague one is dropped with that noise
    and never subtracted.
    """
    bounds, widths, starts, slots, targets, values, noise, equations = rows
    spare, mean, count, redundant = len(constants), len(constants) + 1, 0, False
    for stage in range(end):
        low, high = bounds[PARTS * stage], bounds[PARTS * stage + FINDINGS]
        if count + high - low >= len(roots):
            for slot in range(widths[stage]):
                _isolate(roots, slot, count, slot)
            count = widths[stage]
        for at in range(count):
            for row in range(low, high):
                made[row - low] = _weight(roots, at, slots, values, starts[row], starts[row + 1])
            for row in range(low, high):
                roots[at, targets[row]] = made[row - low]
        for row in range(low, bounds[PARTS * stage + PARTS]):
            first, last, sd = starts[row], starts[row + 1], math.sqrt(noise[row])
            shift = shifts[equations[row]] if equations[row] >= 0 else 0.0
            constant, variances[row] = 0.0, noise[row]
            for entry in range(first, last):
                constant += values[entry] * constants[slots[entry]]
            if row >= bounds[PARTS * stage + QUESTIONS]:
                for at in range(count):
                    weight = _weight(roots, at, slots, values, first, last)
                    variances[row] += weight * weight
                    constant += weight * roots[at, mean]
                answers[targets[row]] = constant + shift
                continue
            for j in range(mean):
                roots[count, j] = 0.0
            roots[count, targets[row] if row < high else spare] = sd
            roots[count, mean] = shift / sd if sd > 0 else 0.0
            constant += 0.0 if sd > 0 else shift
            if row < high:
                made[row - low], count = constant, count + (sd > 0)
                for each in range(low, high if row == high - 1 else low):
                    constants[targets[each]] = made[each - low]
                continue
            for at in range(count):
                roots[at, spare] = _weight(roots, at, slots, values, first, last)
            _isolate(roots, 0, count + 1, spare)
            variances[row] = roots[0, spare] ** 2
            if roots[0, spare] == 0:
                redundant = True
                continue
            known = (seen[targets[row]] - constant) / roots[0, spare]
            for j in range(spare):
                constants[j] += known * roots[0, j]
            for j in range(mean + 1):
                roots[0, j] = roots[count, j]
    return count, redundant
