"""Kalman's filter and de Jong's smoother over a schedule, on the dense covariance of its front.

P is the front's covariance given the findings so far. A row with terms h and noise v has the
variance `f = h' P h + v`, and its covariance with the front, `p = P h`, is kept in the record.
N is the information that later findings hold about the front, so that the row's variance given
them too is `f - p' N p`. Each pass reports whether any variance lost too many digits.

Where stages repeat and the matrix has come back to an earlier value, they are not worked again.
`origins` names, for each stage, the one whose rows and record stand for it.
"""

from __future__ import annotations

import math

from gbndsl.core.arrays import Floats, Floats2D, Ints
from gbndsl.core.kernels import inline_helper, kernel, kernel_helper
from gbndsl.inference.gaussian.schedule import FINDINGS, PARTS, QUESTIONS

MOST_LOSS = 1e4
"""A variance may be summed from terms this many times larger."""

_SMALLEST, _LARGEST = 1e-140, 1e140  # products of two neither underflow nor overflow
_SETTLED = 2e-15**2
_SHORTEST_PERIOD = 8  # a matrix that moves slowly has moved visibly over this many stages


@inline_helper
def _combine(
    into: Floats2D,
    at: int,
    matrix: Floats2D,
    slots: Ints,
    values: Floats,
    low: int,
    high: int,
    w: int,
) -> None:
    """`into[at] = sum values[k] matrix[slots[k]]` over the first w columns."""
    for j in range(w):
        into[at, j] = 0.0
    for entry in range(low, high - 1, 2):
        one, other, a, b = slots[entry], slots[entry + 1], values[entry], values[entry + 1]
        for j in range(w):
            into[at, j] += a * matrix[one, j] + b * matrix[other, j]
    if (high - low) % 2:
        one, a = slots[high - 1], values[high - 1]
        for j in range(w):
            into[at, j] += a * matrix[one, j]


@inline_helper
def _multiply(matrix: Floats2D, record: Floats2D, at: int, product: Floats2D, w: int) -> float:
    """`product[0] = N p` for a symmetric N and `p = record[at]`. Returns `p' N p`."""
    for j in range(w):
        product[0, j] = 0.0
    for i in range(0, w - 3, 4):
        a, b, c, d = record[at, i], record[at, i + 1], record[at, i + 2], record[at, i + 3]
        for j in range(w):
            first = a * matrix[i, j] + b * matrix[i + 1, j]
            product[0, j] += first + (c * matrix[i + 2, j] + d * matrix[i + 3, j])
    for i in range(w - w % 4, w):
        a = record[at, i]
        for j in range(w):
            product[0, j] += a * matrix[i, j]
    total = 0.0
    for j in range(w):
        total += product[0, j] * record[at, j]
    return total


@inline_helper
def _add_symmetric(
    matrix: Floats2D, slot: int, weight: float, rows: Floats2D, at: int, w: int
) -> None:
    """Add `weight * rows[at]` to a row and to its column. The two stay equal to the last bit."""
    for j in range(w):
        matrix[slot, j] = matrix[j, slot] = matrix[slot, j] + weight * rows[at, j]
    matrix[slot, slot] += weight * rows[at, slot]


@inline_helper
def _has_settled(matrix: Floats2D, earlier: Floats2D, w: int) -> bool:
    """Whether the two differ only by the rounding of one stage."""
    for i in range(w):
        for j in range(i, -1, -1):
            change = matrix[i, j] - earlier[i, j]
            if change * change > _SETTLED * matrix[i, i] * matrix[j, j]:
                return False
    return True


@inline_helper
def _copy(matrix: Floats2D, into: Floats2D, w: int) -> None:
    for i in range(w):
        for j in range(w):
            into[i, j] = matrix[i, j]


@kernel_helper
def _repeats(
    bounds: Ints,
    widths: Ints,
    starts: Ints,
    slots: Ints,
    targets: Ints,
    values: Floats,
    noise: Floats,
    stage: int,
    period: int,
) -> int:
    """How many stages from this one on are, in whole periods, the same as a period before."""
    rows = bounds[PARTS * stage] - bounds[PARTS * (stage - period)]
    entries = starts[bounds[PARTS * stage]] - starts[bounds[PARTS * (stage - period)]]
    end = stage
    while end < len(widths) - 1:
        at = PARTS * end
        same = widths[end + 1] == widths[end + 1 - period]
        for part in range(at + 1, at + PARTS + 1):
            same &= bounds[part] - rows == bounds[part - PARTS * period]
        if not same:
            break
        low, high = bounds[at], bounds[at + PARTS]
        for row in range(low, bounds[at + FINDINGS]):
            same &= targets[row] == targets[row - rows]
        for row in range(low, high):
            same &= starts[row + 1] - entries == starts[row + 1 - rows]
            same &= noise[row] == noise[row - rows]
        for entry in range(starts[low], starts[high]):
            same &= slots[entry] == slots[entry - entries]
            same &= values[entry] == values[entry - entries]
        if not same:
            break
        end += 1
    return (end - stage) // period * period


@inline_helper
def _size(scales: Floats2D, slots: Ints, values: Floats, low: int, high: int) -> float:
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
    bounds: Ints,
    widths: Ints,
    starts: Ints,
    slots: Ints,
    targets: Ints,
    values: Floats,
    noise: Floats,
    places: Ints,
    smoothing: bool,
    begin: int,
    origins: Ints,
    record: Floats2D,
    variances: Floats,
    terms: Floats,
    front: Floats2D,
    earlier: Floats2D,
    block: Floats2D,
    pairs: Floats2D,
    scales: Floats2D,
) -> int:
    """Each row's f and the size of its terms. A stage's record starts at its entry in `places`.

    New states with equations B have the covariances `B P` and `B P B' + V`. A finding takes
    `p p' / f` from P. Questions are recorded only for `smoothing`. It starts from the `front`
    before the stage `begin`, and returns the first stage that lost too many digits, or the end.
    """
    stage = saved = fresh = begin
    _copy(front, earlier, widths[begin])
    for slot in range(widths[begin]):
        scales[0, slot], scales[1, slot] = math.sqrt(front[slot, slot]), 0.0
    while stage < len(origins):
        old, w, period = widths[stage], widths[stage + 1], stage - saved
        alike = period >= _SHORTEST_PERIOD and old == widths[saved]
        if alike and _has_settled(front, earlier, old):
            run = _repeats(bounds, widths, starts, slots, targets, values, noise, stage, period)
            if run:
                low = bounds[PARTS * stage]
                rows = low - bounds[PARTS * saved]
                for row in range(low, bounds[PARTS * (stage + run)]):
                    variances[row] = variances[row - rows]
                for each in range(stage, stage + run):
                    origins[each] = origins[each - period]
                stage = saved = fresh = stage + run
                continue
        if period >= max(2 * _SHORTEST_PERIOD, (stage - fresh) // 4):
            _copy(front, earlier, old)
            saved = stage
        origins[stage], low, high = stage, bounds[PARTS * stage], bounds[PARTS * stage + FINDINGS]
        for k in range(high - low):
            first, last = starts[low + k], starts[low + k + 1]
            _combine(block, k, front, slots, values, first, last, old)
            for other in range(k + 1):
                total = 0.0
                for entry in range(first, last):
                    total += values[entry] * block[other, slots[entry]]
                pairs[k, other] = total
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
        questions = bounds[PARTS * stage + QUESTIONS]
        for row in range(high, bounds[PARTS * stage + PARTS]):
            first, last, at = starts[row], starts[row + 1], places[stage] + row - high
            total = noise[row]
            if smoothing or row < questions:
                _combine(record, at, front, slots, values, first, last, w)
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
                    block[0, j] = record[at, j] * scale
                for i in range(w):
                    scale = block[0, i]
                    for j in range(w):
                        front[i, j] -= scale * block[0, j]
        stage += 1
    return stage


@kernel
def smooth_variances(
    bounds: Ints,
    widths: Ints,
    starts: Ints,
    slots: Ints,
    targets: Ints,
    values: Floats,
    places: Ints,
    origins: Ints,
    record: Floats2D,
    variances: Floats,
    terms: Floats,
    information: Floats2D,
    later: Floats2D,
    block: Floats2D,
    pairs: Floats2D,
) -> bool:
    """Replace each question's variance with that given all the findings. N starts at 0.

    Before a finding, N is `L' N L + h h' / f` with `L = I - p h' / f`. Before new states it is
    `M' N M`, where M has their equations in their slots' rows and is the identity elsewhere.
    """
    stage = saved = fresh = len(origins) - 1
    while stage >= 0:
        old, w, period = widths[stage], widths[stage + 1], saved - stage
        alike = period >= _SHORTEST_PERIOD and origins[stage] == origins[saved]
        if alike and _has_settled(information, later, w):
            run = 0
            while run <= stage and origins[stage - run] == origins[saved - run]:
                run += 1
            if run >= period:
                end = bounds[PARTS * (stage + 1)]
                rows = bounds[PARTS * (saved + 1)] - end
                stage = saved = fresh = stage - run // period * period
                for row in range(end - 1, bounds[PARTS * (stage + 1)] - 1, -1):
                    variances[row] = variances[row + rows]
                continue
        if period >= max(2 * _SHORTEST_PERIOD, (fresh - stage) // 4):
            _copy(information, later, w)
            saved = stage
        origin = origins[stage]
        low, high = bounds[PARTS * origin], bounds[PARTS * origin + FINDINGS]
        questions, shift = bounds[PARTS * origin + QUESTIONS], bounds[PARTS * stage] - low
        for row in range(bounds[PARTS * origin + PARTS] - 1, high - 1, -1):
            at = places[origin] + row - high
            explained = _multiply(information, record, at, block, w)
            if row >= questions:
                size = terms[row]
                for j in range(w):
                    size += record[at, j] * information[j, j] * record[at, j]
                variances[row + shift] -= explained
                if not _is_sound(variances[row + shift], size):
                    return False
                continue
            weight = 1 / variances[row + shift]
            for entry in range(starts[row], starts[row + 1]):
                block[0, slots[entry]] -= (1 + explained * weight) / 2 * values[entry]
            for entry in range(starts[row], starts[row + 1]):
                _add_symmetric(information, slots[entry], -weight * values[entry], block, 0, w)
        for k in range(high - low):
            slot = targets[low + k]
            for other in range(high - low):
                pairs[k, other] = information[slot, targets[low + other]] / 2
            for j in range(max(old, w)):
                block[k, j] = information[slot, j]
            for other in range(low, high):
                block[k, targets[other]] = 0.0
        for k in range(high - low):
            slot = targets[low + k]
            for j in range(w):
                information[slot, j] = information[j, slot] = 0.0
            for entry in range(starts[low + k], starts[low + k + 1]):
                slot, weight = slots[entry], values[entry]
                for other in range(high - low):
                    block[other, slot] += weight * pairs[k, other]
        for k in range(high - low):
            for entry in range(starts[low + k], starts[low + k + 1]):
                _add_symmetric(information, slots[entry], values[entry], block, k, old)
        stage -= 1
    return True


@kernel
def filter_means(
    bounds: Ints,
    widths: Ints,
    starts: Ints,
    slots: Ints,
    targets: Ints,
    values: Floats,
    noise: Floats,
    equations: Ints,
    places: Ints,
    origins: Ints,
    record: Floats2D,
    variances: Floats,
    begin: int,
    seen: Floats,
    shifts: Floats,
    forms: Floats,
    answers: Floats,
    surprises: Floats,
    means: Floats,
    made: Floats,
) -> float:
    """Each question's mean, and each finding's innovation e over its f. Returns `sum e^2 / f`.

    A finding moves the front's means by `p e / f`, and a question with the weight g in `forms`
    by `p g`. `shifts` are the equations' intercepts. Either may be empty, for all 0.
    """
    misfit = 0.0
    for stage in range(begin, len(origins)):
        origin, w = origins[stage], widths[stage + 1]
        low, high = bounds[PARTS * origin], bounds[PARTS * origin + FINDINGS]
        questions, shift = bounds[PARTS * origin + QUESTIONS], bounds[PARTS * stage] - low
        for row in range(low, high):
            total = shifts[equations[row + shift]] if len(shifts) else 0.0
            for entry in range(starts[row], starts[row + 1]):
                total += values[entry] * means[slots[entry]]
            made[row - low] = total
        for row in range(low, high):
            means[targets[row]] = made[row - low]
        for row in range(high, bounds[PARTS * origin + PARTS]):
            total, target, at = 0.0, targets[row + shift], places[origin] + row - high
            if len(shifts) and equations[row + shift] >= 0:
                total = shifts[equations[row + shift]]
            for entry in range(starts[row], starts[row + 1]):
                total += values[entry] * means[slots[entry]]
            if row < questions:
                weight = surprises[target] = (seen[target] - total) * (1 / variances[row])
                misfit += weight * (seen[target] - total)
            elif len(forms):
                weight, spread = forms[target], noise[row]
                for entry in range(starts[row], starts[row + 1]):
                    spread += values[entry] * record[at, slots[entry]]
                answers[target] = total + weight * spread
            else:
                answers[target] = total
                continue
            for j in range(w):
                means[j] += weight * record[at, j]
    return misfit


@kernel
def smooth_means(
    bounds: Ints,
    widths: Ints,
    starts: Ints,
    slots: Ints,
    targets: Ints,
    values: Floats,
    equations: Ints,
    places: Ints,
    origins: Ints,
    record: Floats2D,
    variances: Floats,
    forms: Floats,
    answers: Floats,
    surprises: Floats,
    multipliers: Floats,
    scores: Floats,
    made: Floats,
) -> None:
    """Go back through `filter_means` with the scores r of the front's means, which start at 0.

    A question's mean gains `p' r`. A finding's surprise becomes `u = (e - p' r) / f`, and r gains
    `h u`. `multipliers`, unless it is empty, gets the score of each equation's intercept.
    """
    for stage in range(len(origins) - 1, -1, -1):
        origin, w = origins[stage], widths[stage + 1]
        low, high = bounds[PARTS * origin], bounds[PARTS * origin + FINDINGS]
        questions, shift = bounds[PARTS * origin + QUESTIONS], bounds[PARTS * stage] - low
        for row in range(bounds[PARTS * origin + PARTS] - 1, high - 1, -1):
            total, target, at = 0.0, targets[row + shift], places[origin] + row - high
            for j in range(w):
                total += record[at, j] * scores[j]
            if row < questions:
                weight = surprises[target] = surprises[target] - total * (1 / variances[row])
            else:
                answers[target] += total
                if not len(forms):
                    continue
                weight = forms[target]
            if len(multipliers) and equations[row + shift] >= 0:
                multipliers[equations[row + shift]] = weight
            for entry in range(starts[row], starts[row + 1]):
                scores[slots[entry]] += weight * values[entry]
        for row in range(low, high):
            made[row - low], scores[targets[row]] = scores[targets[row]], 0.0
        for row in range(low, high):
            if len(multipliers):
                multipliers[equations[row + shift]] = made[row - low]
            for entry in range(starts[row], starts[row + 1]):
                scores[slots[entry]] += made[row - low] * values[entry]
