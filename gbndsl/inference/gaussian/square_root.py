"""The filter in square-root form, which keeps its digits beside exact nodes and at any scale.

The front is `x = constants + R' z`, where the noises z are independent, with variance 1. Each has
a line of R: its weight in each slot, then in a spare slot for findings, and last its own mean.
Beside each weight stands the size of the terms that it came from, to tell 0 from rounding.
"""

from __future__ import annotations

import math

from gbndsl.core.arrays import CANCELLED, Floats, Floats2D
from gbndsl.core.kernels import inline_helper, kernel
from gbndsl.inference.gaussian.kalman import WeightedRows
from gbndsl.inference.gaussian.schedule import FINDINGS, PARTS, QUESTIONS

_MOST_LOSS = 1e6  # of an sd, beside the terms that it was summed from


@inline_helper
def _kept(value: float, size: float) -> tuple[float, float]:
    """A sum and the size of its terms; both 0 if it cancelled."""
    return (0.0, 0.0) if abs(value) < CANCELLED * size else (value, size)


@inline_helper
def _weight(
    rows: WeightedRows, row: int, roots: Floats2D, sizes: Floats2D, at: int
) -> tuple[float, float]:
    """A row's weight on one noise, and its size.

    Sizes that passed along every arc would grow without bound, so only a copy inherits them.
    """
    total = size = 0.0
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        slot, value = rows.slots[entry], rows.values[entry]
        total += value * roots[at, slot]
        inherits = rows.noise[row] == 0 and rows.starts[row + 1] - rows.starts[row] == 1
        size = max(size, abs(value * (sizes[at, slot] if inherits else roots[at, slot])))
    return _kept(total, size)


@inline_helper
def _isolate(roots: Floats2D, sizes: Floats2D, pivot: int, count: int, slot: int) -> None:
    """Rotate the noises from `pivot` on until only that one has a weight in this slot."""
    for other in range(pivot + 1, count):
        if roots[other, slot] != 0:
            larger = max(abs(roots[pivot, slot]), abs(roots[other, slot]))
            cosine, sine = roots[pivot, slot] / larger, roots[other, slot] / larger
            length = math.sqrt(cosine * cosine + sine * sine)
            cosine, sine = cosine / length, sine / length
            for j in range(roots.shape[1]):
                old, new, was, size = (
                    roots[pivot, j],
                    roots[other, j],
                    sizes[pivot, j],
                    sizes[other, j],
                )
                first, second = cosine * old + sine * new, cosine * new - sine * old
                first_size = max(abs(first), abs(cosine) * was, abs(sine) * size)
                second_size = max(abs(second), abs(cosine) * size, abs(sine) * was)
                roots[pivot, j], sizes[pivot, j] = _kept(first, first_size)
                roots[other, j], sizes[other, j] = _kept(second, second_size)
            roots[other, slot] = sizes[other, slot] = 0.0


@kernel
def filter_roots(
    rows: WeightedRows,
    end: int,
    seen: Floats,
    shifts: Floats,
    answers: Floats,
    variances: Floats,
    roots: Floats2D,
    sizes: Floats2D,
    constants: Floats,
    made: Floats2D,
) -> tuple[int, bool, bool]:
    """Each question's mean and each row's variance, in the stages before `end`.

    A finding is rotated until it depends on one noise, which is then known, and is dropped. One
    that depends on none is redundant. An intercept in `shifts` becomes its noise's mean, so a
    vague one is dropped with that noise and never subtracted.
    Returns the noises left, whether a finding was redundant, and whether all kept their digits.
    """
    bounds, widths, starts, slots, targets, values, noise, equations = rows
    spare, mean, count = len(constants), len(constants) + 1, 0
    redundant, sound = False, True
    for stage in range(end):
        low, high = bounds[PARTS * stage], bounds[PARTS * stage + FINDINGS]
        if count + high - low >= len(roots):
            for slot in range(widths[stage]):
                _isolate(roots, sizes, slot, count, slot)
            count = widths[stage]
        for at in range(count):
            for row in range(low, high):
                made[0, row - low], made[1, row - low] = _weight(rows, row, roots, sizes, at)
            for row in range(low, high):
                roots[at, targets[row]] = made[0, row - low]
                sizes[at, targets[row]] = made[1, row - low]
        for row in range(low, bounds[PARTS * stage + PARTS]):
            first, last, sd = starts[row], starts[row + 1], math.sqrt(noise[row])
            shift = shifts[equations[row]] if equations[row] >= 0 else 0.0
            constant, largest, variances[row] = 0.0, 0.0, noise[row]
            for entry in range(first, last):
                constant += values[entry] * constants[slots[entry]]
            if row >= bounds[PARTS * stage + QUESTIONS]:
                for at in range(count):
                    weight, size = _weight(rows, row, roots, sizes, at)
                    largest = max(largest, size)
                    variances[row] += weight * weight
                    constant += weight * roots[at, mean]
                answers[targets[row]] = constant + shift
                sound &= not largest > _MOST_LOSS * math.sqrt(variances[row])
                continue
            for j in range(mean):
                roots[count, j] = sizes[count, j] = 0.0
            slot = targets[row] if row < high else spare
            roots[count, slot] = sizes[count, slot] = sd
            roots[count, mean] = shift / sd if sd > 0 else 0.0
            sizes[count, mean] = 0.0
            constant += 0.0 if sd > 0 else shift
            if row < high:
                made[0, row - low], count = constant, count + (sd > 0)
                for each in range(low, high if row == high - 1 else low):
                    constants[targets[each]] = made[0, each - low]
                continue
            for at in range(count):
                roots[at, spare], sizes[at, spare] = _weight(rows, row, roots, sizes, at)
                largest = max(largest, sizes[at, spare])
            _isolate(roots, sizes, 0, count + 1, spare)
            variances[row] = roots[0, spare] ** 2
            sound &= not largest > _MOST_LOSS * abs(roots[0, spare])
            if roots[0, spare] == 0:
                redundant = True
                continue
            known = (seen[targets[row]] - constant) / roots[0, spare]
            for j in range(spare):
                constants[j] += known * roots[0, j]
            for j in range(mean + 1):
                roots[0, j], sizes[0, j] = roots[count, j], sizes[count, j]
    return count, redundant, sound
