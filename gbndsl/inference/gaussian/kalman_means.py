"""The means of Kalman's filter and of the smoother, from the record that the variances left."""

from __future__ import annotations

import math

import numpy as np

from gbndsl.core.arrays import Floats, Floats2D, Ints
from gbndsl.core.kernels import kernel
from gbndsl.inference.gaussian.blocks import add_line, add_lines, combine, dot
from gbndsl.inference.gaussian.kalman import Record, WeightedRows
from gbndsl.inference.gaussian.schedule import FINDINGS, PARTS, QUESTIONS


@kernel
def filter_means(
    rows: WeightedRows,
    kept: Record,
    begin: int,
    seen: Floats,
    shifts: Floats,
    forms: Floats,
    answers: Floats,
    surprises: Floats,
    means: Floats,
    made: Floats,
) -> float:
    """Each question's mean, and each finding's innovation e over its f.

    A finding moves the front's means by `p e / f`, and a question with the weight g in `forms`
    by `p g`. `shifts` are the equations' intercepts. Either may be empty, for all 0.
    Returns `sum e^2 / f`.
    """
    bounds, widths, starts, slots, targets, values, noise, equations = rows
    places, origins, record, variances, _ = kept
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
    rows: WeightedRows,
    kept: Record,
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
    for stage in range(len(origins) - 1, -1, -1):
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


@kernel
def root_effects(
    rows: WeightedRows,
    kept: Record,
    columns: Ints,
    sizes: Floats,
    negligible: float,
    moves: Floats2D,
    innovations: Floats2D,
) -> tuple[int, int]:
    """Both passes for shifts of many roots' intercepts side by side, with every finding at 0.

    A node's root is `columns[node]`, or -1. `moves` gets a line for each question, and
    `innovations` one of `-e / sqrt(f)` for each finding, in the order of the rows. The passes turn
    once every move in the front is negligible. Returns how many lines of each they filled.
    """
    bounds, widths, starts, slots, targets, values, _, equations = rows
    places, origins, record, variances, _ = kept
    w, count = record.shape[1], moves.shape[1]
    means, made = np.zeros((w, count)), np.zeros((w, count))
    asked, found, end, waiting, is_visible = 0, 0, 0, len(sizes), True
    while end < len(origins) and is_visible:
        origin, w = origins[end], widths[end + 1]
        low, high = bounds[PARTS * origin], bounds[PARTS * origin + FINDINGS]
        questions, shift = bounds[PARTS * origin + QUESTIONS], bounds[PARTS * end] - low
        for row in range(low, high):
            combine(made, row - low, means, slots, values, starts[row], starts[row + 1], count)
            root = columns[equations[row + shift]]
            if root >= 0:
                made[row - low, root], waiting = sizes[root], waiting - 1
        for row in range(low, high):
            for k in range(count):
                means[targets[row], k] = made[row - low, k]
        for row in range(high, questions):
            combine(innovations, found, means, slots, values, starts[row], starts[row + 1], count)
            scale, at = 1 / math.sqrt(variances[row]), places[origin] + row - high
            for k in range(count):
                innovations[found, k] *= scale
            for j in range(w):
                add_line(means, j, -scale * record[at, j], innovations, found, count)
            found += 1
        for row in range(questions, bounds[PARTS * origin + PARTS]):
            combine(moves, asked, means, slots, values, starts[row], starts[row + 1], count)
            asked += 1
        is_visible, end = waiting > 0, end + 1
        for j in range(w):
            for k in range(0 if is_visible else count):
                is_visible |= not abs(means[j, k]) < negligible
    filled, scores = (asked, found), np.zeros_like(means)
    for stage in range(end - 1, -1, -1):
        origin, w = origins[stage], widths[stage + 1]
        low, high = bounds[PARTS * origin], bounds[PARTS * origin + FINDINGS]
        for row in range(bounds[PARTS * origin + PARTS] - 1, high - 1, -1):
            line = record[places[origin] + row - high]
            if row >= bounds[PARTS * origin + QUESTIONS]:
                asked -= 1
                add_lines(moves, asked, line, scores, w, count)
                continue
            found, sd = found - 1, math.sqrt(variances[row])
            for k in range(count):
                made[0, k] = innovations[found, k] * sd
            add_lines(made, 0, line, scores, w, count)
            for entry in range(starts[row], starts[row + 1]):
                add_line(scores, slots[entry], -values[entry] / variances[row], made, 0, count)
        for row in range(low, high):
            for k in range(count):
                made[row - low, k], scores[targets[row], k] = scores[targets[row], k], 0.0
        for row in range(low, high):
            for entry in range(starts[row], starts[row + 1]):
                add_line(scores, slots[entry], values[entry], made, row - low, count)
    return filled
