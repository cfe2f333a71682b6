"""The means of Kalman's filter and of the smoother, from the record that the variances left."""

from __future__ import annotations

from gbndsl.core.arrays import Floats
from gbndsl.core.kernels import kernel
from gbndsl.inference.gaussian.blocks import dot
from gbndsl.inference.gaussian.kalman import Record, Rows
from gbndsl.inference.gaussian.schedule import FINDINGS, PARTS, QUESTIONS


@kernel
def filter_means(
    rows: Rows,
    kept: Record,
    begin: int,
    negligible: float,
    seen: Floats,
    shifts: Floats,
    forms: Floats,
    answers: Floats,
    surprises: Floats,
    means: Floats,
    made: Floats,
) -> tuple[float, int]:
    """Each question's mean, and each finding's innovation e over its f.

    A finding moves the front's means by `p e / f`, and a question with the weight g in `forms`
    by `p g`. `shifts` are the equations' intercepts. Either may be empty, for all 0.
    It stops early once the means have risen above `negligible`, if that is positive, and have all
    fallen below it again. Returns `sum e^2 / f`, and the number of the first stage not taken.
    """
    bounds, widths, starts, slots, targets, values, noise, equations = rows
    places, origins, record, variances, _ = kept
    misfit, has_risen = 0.0, False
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
        if negligible > 0:
            largest = 0.0
            for j in range(w):
                largest = max(largest, abs(means[j]))
            if has_risen and largest < negligible:
                return misfit, stage + 1
            has_risen = largest >= negligible
    return misfit, len(origins)


@kernel
def smooth_means(
    rows: Rows,
    kept: Record,
    end: int,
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
    bounds, widths, starts, slots, targets, values, _, equations = rows
    places, origins, record, variances, _ = kept
    for stage in range(end - 1, -1, -1):
        origin, w = origins[stage], widths[stage + 1]
        low, high = bounds[PARTS * origin], bounds[PARTS * origin + FINDINGS]
        questions, shift = bounds[PARTS * origin + QUESTIONS], bounds[PARTS * stage] - low
        for row in range(bounds[PARTS * origin + PARTS] - 1, high - 1, -1):
            target = targets[row + shift]
            total = dot(record, places[origin] + row - high, scores, w)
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
