"""Kalman's filter and de Jong's smoother over a schedule, on the dense covariance of its front.

P is the front's covariance given the findings so far. A row with terms h and noise v has the
variance `f = h' P h + v`, and its covariance with the front, `p = P h`, is kept in the record.
N is the information that later findings hold about the front, so that the row's variance given
them too is `f - p' N p`. Each pass reports whether any variance lost too many digits.

Where stages repeat and the matrix has come back to an earlier value, they are not worked again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gbndsl.core.arrays import AnyArray, Floats, Floats2D, Ints
from gbndsl.core.kernels import inline_helper, kernel, kernel_helper
from gbndsl.inference.gaussian.blocks import (
    AT_ONCE,
    add_symmetric,
    combine,
    copy,
    explain,
    has_settled,
    multiply,
    subtract_squares,
)
from gbndsl.inference.gaussian.schedule import FINDINGS, PARTS, QUESTIONS, Slots

MOST_LOSS = 1e4
"""A variance may be summed from terms this many times larger."""

_SMALLEST, _LARGEST = 1e-140, 1e140  # products of two neither underflow nor overflow
_SHORTEST_PERIOD = 8  # a matrix that moves slowly has moved visibly over this many stages


class WeightedRows(NamedTuple):
    """A `Schedule`'s rows, with each term's coefficient and the variance of each row's noise."""

    bounds: Ints
    widths: Ints
    starts: Ints
    slots: Slots
    targets: Ints
    values: Floats
    noise: Floats
    equations: Ints


class Record(NamedTuple):
    """What the forward pass leaves for the others."""

    places: Ints  # where each stage's lines of `covariances` start
    origins: Ints  # for each stage, the one that was worked in its place
    covariances: Floats2D  # p, for each finding, and in a smoother for each question
    variances: Floats  # by row
    terms: Floats  # by row: the size of what its variance was summed from


@inline_helper
def _recurs(numbers: AnyArray, before: int, low: int, high: int, growth: int) -> bool:
    """Whether `numbers[low:high]` are those from `before` on, each with `growth` added."""
    earlier, later, differences = numbers[before:], numbers[low:high], 0
    for at in range(len(later)):
        differences += later[at] != earlier[at] + growth
    return differences == 0


@kernel_helper
def _repeats(rows: WeightedRows, stage: int, period: int) -> int:
    """How many stages from this one on are, in whole periods, the same as a period before."""
    bounds, widths, starts, slots, targets, values, noise, _ = rows
    end = stage
    while end + period < len(widths):
        back, at, on = PARTS * (end - period), PARTS * end, PARTS * (end + period)
        before, low, high = bounds[back], bounds[at], bounds[on]
        same = (
            _recurs(bounds, back, at, on + 1, low - before)
            and _recurs(widths, end - period, end, end + period + 1, 0)
            and _recurs(starts, before, low, high + 1, starts[low] - starts[before])
            and _recurs(noise, before, low, high, 0)
            and _recurs(slots, starts[before], starts[low], starts[high], 0)
            and _recurs(values, starts[before], starts[low], starts[high], 0)
        )
        for each in range(at, on if same else at, PARTS):
            same &= _recurs(targets, bounds[each - at + back], bounds[each], bounds[each + 1], 0)
        if not same:
            break
        end += period
    return end - stage


@inline_helper
def _size(scales: Floats2D, slots: Slots, values: Floats, low: int, high: int) -> float:
    """The square of `sum |h| sd`, with the sds that the states were made with (`scales[0]`).

    A state with next to no noise also passes on the size of its own terms (`scales[1]`).
    """
    total = inherited = 0.0
    for entry in range(low, high):
        total += abs(values[entry]) * scales[0, slots[entry]]
        inherited = max(inherited, abs(values[entry]) * scales[1, slots[entry]])
    return max(total, inherited) ** 2


@inline_helper
def _is_sound(variance: float, terms: float) -> bool:
    if terms == 0:
        return variance == 0
    return _SMALLEST < terms < _LARGEST and MOST_LOSS * variance >= terms


@kernel
def filter_covariances(
    rows: WeightedRows,
    smoothing: bool,
    begin: int,
    kept: Record,
    front: Floats2D,
    earlier: Floats2D,
    block: Floats2D,
    turned: Floats2D,
    pairs: Floats2D,
    scales: Floats2D,
) -> int:
    """Each row's f and the size of its terms.

    New states with equations B have the covariances `B P` and `B P B' + V`. A finding takes
    `p p' / f` from P. Questions are recorded only for `smoothing`. It starts from the `front`
    before the stage `begin`, and returns the first stage that lost too many digits, or the end.
    """
    bounds, widths, starts, slots, targets, values, noise, _ = rows
    places, origins, record, variances, terms = kept
    stage = saved = fresh = begin
    copy(front, earlier, widths[begin])
    for slot in range(widths[begin]):
        scales[0, slot], scales[1, slot] = math.sqrt(front[slot, slot]), 0.0
    while stage < len(origins):
        old, w, period = widths[stage], widths[stage + 1], stage - saved
        alike = period >= _SHORTEST_PERIOD and old == widths[saved]
        if alike and has_settled(front, earlier, old):
            run = _repeats(rows, stage, period)
            if run:
                low = bounds[PARTS * stage]
                distance = low - bounds[PARTS * saved]
                for row in range(low, bounds[PARTS * (stage + run)]):
                    variances[row] = variances[row - distance]
                for each in range(stage, stage + run):
                    origins[each] = origins[each - period]
                stage = saved = fresh = stage + run
                continue
        if period >= max(2 * _SHORTEST_PERIOD, (stage - fresh) // 4):
            copy(front, earlier, old)
            saved = stage
        origins[stage], low, high = stage, bounds[PARTS * stage], bounds[PARTS * stage + FINDINGS]
        for k in range(high - low):
            first, last = starts[low + k], starts[low + k + 1]
            combine(block, k, front, slots, values, first, last, old)
            for j in range(old):
                turned[j, k] = block[k, j]
            combine(pairs, k, turned, slots, values, first, last, k + 1)
            pairs[k, k] += noise[low + k]
            variances[low + k] = pairs[k, k]
            terms[low + k] = _size(scales, slots, values, first, last) + noise[low + k]
            if not _is_sound(pairs[k, k], terms[low + k]):
                return stage
        for k in range(high - low if high - low < w else 0):
            slot = targets[low + k]
            for j in range(min(old, w)):
                front[slot, j] = front[j, slot] = block[k, j]
        for k in range(high - low):
            slot, size = targets[low + k], terms[low + k]
            for other in range(k + 1):
                front[slot, targets[low + other]] = pairs[k, other]
                front[targets[low + other], slot] = pairs[k, other]
            scales[0, slot] = math.sqrt(pairs[k, k])
            scales[1, slot] = math.sqrt(size) if MOST_LOSS * noise[low + k] < size else 0.0
        questions, waiting = bounds[PARTS * stage + QUESTIONS], 0
        for row in range(high, bounds[PARTS * stage + PARTS]):
            first, last, at = starts[row], starts[row + 1], places[stage] + row - high
            total = noise[row]
            if smoothing or row < questions:
                combine(record, at, front, slots, values, first, last, w)
                for k in range(waiting):
                    scale = 0.0
                    for entry in range(first, last):
                        scale += values[entry] * block[k, slots[entry]]
                    for j in range(w):
                        record[at, j] -= scale * block[k, j]
                for entry in range(first, last):
                    total += values[entry] * record[at, slots[entry]]
            else:
                for entry in range(first, last):
                    for other in range(first, last):
                        total += values[entry] * front[slots[entry], slots[other]] * values[other]
            variances[row] = total
            terms[row] = _size(scales, slots, values, first, last) + noise[row]
            if not _is_sound(total, terms[row]) or (row < questions and total == 0):
                return stage
            if row < questions:
                scale = 1 / math.sqrt(total)
                for j in range(w):
                    block[waiting, j] = record[at, j] * scale
                waiting += 1
                if waiting == AT_ONCE or row == questions - 1:
                    subtract_squares(front, block, waiting, w)
                    waiting = 0
        stage += 1
    return stage


@inline_helper
def _unmake(
    rows: WeightedRows,
    low: int,
    high: int,
    old: int,
    w: int,
    information: Floats2D,
    block: Floats2D,
    turned: Floats2D,
    pairs: Floats2D,
) -> None:
    """Take N back to before the states of these rows, whose equations are B.

    With C the states' own block of N and X their lines in the other slots, N loses those lines
    and gains `B' G + G' B`, where `G = X + C B / 2`. `turned` starts and ends at 0.
    """
    _, _, starts, slots, targets, values, _, _ = rows
    count = high - low
    for k in range(count):
        slot = targets[low + k]
        for other in range(count):
            pairs[k, other] = information[slot, targets[low + other]] / 2
        for entry in range(starts[low + k], starts[low + k + 1]):
            parent, weight = slots[entry], values[entry]
            for other in range(count):
                turned[parent, other] += weight * pairs[k, other]
    for k in range(count):
        slot = targets[low + k]
        for j in range(old):
            block[k, j] = information[slot, j] if count < w else 0.0
        for other in range(count if count < w else 0):
            block[k, targets[low + other]] = 0.0
        for j in range(old):
            block[k, j], turned[j, k] = block[k, j] + turned[j, k], 0.0
    for k in range(count):
        slot = targets[low + k]
        for j in range(w):
            information[slot, j] = 0.0
        for j in range(w if count < w else 0):
            information[j, slot] = 0.0
    if starts[high] - starts[low] <= old:
        for k in range(count):
            for entry in range(starts[low + k], starts[low + k + 1]):
                add_symmetric(information, slots[entry], values[entry], block, k, old)
        return
    for k in range(count):  # with many terms, one pass down the columns is the cheaper
        for entry in range(starts[low + k], starts[low + k + 1]):
            parent, weight = slots[entry], values[entry]
            for j in range(old):
                turned[parent, j] += weight * block[k, j]
    for i in range(old):
        for j in range(old):
            information[i, j] += turned[i, j] + turned[j, i]
    for i in range(old):
        for j in range(old):
            turned[i, j] = 0.0


@kernel
def smooth_variances(
    rows: WeightedRows,
    kept: Record,
    information: Floats2D,
    later: Floats2D,
    block: Floats2D,
    turned: Floats2D,
    pairs: Floats2D,
) -> bool:
    """Replace each question's variance with that given all the findings. N starts at 0.

    Before a finding, N is `L' N L + h h' / f` with `L = I - p h' / f`. Before new states it is
    `M' N M`, where M has their equations in their slots' rows and is the identity elsewhere.
    """
    bounds, widths, starts, slots, _, values, _, _ = rows
    places, origins, record, variances, terms = kept
    stage = saved = fresh = len(origins) - 1
    while stage >= 0:
        old, w, period = widths[stage], widths[stage + 1], saved - stage
        alike = period >= _SHORTEST_PERIOD and origins[stage] == origins[saved]
        if alike and has_settled(information, later, w):
            run = 0
            while run <= stage and origins[stage - run] == origins[saved - run]:
                run += 1
            if run >= period:
                end = bounds[PARTS * (stage + 1)]
                distance = bounds[PARTS * (saved + 1)] - end
                stage = saved = fresh = stage - run // period * period
                for row in range(end - 1, bounds[PARTS * (stage + 1)] - 1, -1):
                    variances[row] = variances[row + distance]
                continue
        if period >= max(2 * _SHORTEST_PERIOD, (fresh - stage) // 4):
            copy(information, later, w)
            saved = stage
        origin = origins[stage]
        low, high = bounds[PARTS * origin], bounds[PARTS * origin + FINDINGS]
        questions, shift = bounds[PARTS * origin + QUESTIONS], bounds[PARTS * stage] - low
        end, most = bounds[PARTS * origin + PARTS], turned.shape[1]
        for first in range(questions, end, most):
            count = min(most, end - first)
            explain(information, record, places[origin] + first - high, count, w, block, pairs)
            for k in range(count):
                variances[first + k + shift] -= pairs[0, k]
                if not _is_sound(variances[first + k + shift], terms[first + k] + pairs[1, k]):
                    return False
        for row in range(questions - 1, high - 1, -1):
            explained = multiply(information, record, places[origin] + row - high, block, w)
            weight = 1 / variances[row + shift]
            for entry in range(starts[row], starts[row + 1]):
                block[0, slots[entry]] -= (1 + explained * weight) / 2 * values[entry]
            for entry in range(starts[row], starts[row + 1]):
                add_symmetric(information, slots[entry], -weight * values[entry], block, 0, w)
        _unmake(rows, low, high, old, w, information, block, turned, pairs)
        stage -= 1
    return True
