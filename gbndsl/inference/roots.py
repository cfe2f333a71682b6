"""Root search: where each of many functions first reaches 1."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats, Ints

Progress = Callable[[Ints, Floats], Floats]
"""Some of the functions, each at its own distance. They start from 0 and are smooth."""

TOLERANCE = 1e-13
"""A function this near 1 has reached it."""

_LEAST_STEP = 2**0.25
_SAME_STATION = 1 + 1e-13
_MOST_STEPS = 4 * 64
_GOLDEN = (math.sqrt(5) - 1) / 2


def first_crossings(progress: Progress, start: float, limits: Floats, stations: Floats) -> Floats:
    """Infinite where there is none up to the limit. Distances are in units of natural size.

    The walk slows as a function nears 1, stops at each function's row of `stations`, and looks
    into any peak that comes close, so that the crossing found is the nearest.
    """
    count = len(limits)
    low, high = np.full(count, start * 1e-30), np.full(count, np.inf)
    active = np.flatnonzero(limits > 0)
    here = np.full(len(active), start)
    behind, values = np.zeros((2, len(active))), np.zeros((2, len(active)))
    peaks = []
    while len(active):
        value = progress(active, here)
        dip = values[1] - np.minimum(values[0], value)
        peak = (values[1] > np.maximum(values[0], value)) & (values[1] + 2 * dip > 1)
        peaks.append((active[peak], behind[0, peak], here[peak]))
        crossed = value >= 1
        high[active[crossed]], low[active[~crossed]] = here[crossed], here[~crossed]
        longest = np.maximum(4.0, np.sqrt(here))
        steps = np.fmin(np.maximum(np.abs(value), 1 / np.abs(value)) ** 0.125, longest)
        # A step that a station cut short is no sign that the function has levelled out.
        is_level = np.abs(value - values[1]) <= 1e-3 * np.abs(value)
        steps = np.where(is_level & (here >= behind[1] * _LEAST_STEP), longest, steps)
        is_ahead = stations[active] > here[:, None] * _SAME_STATION
        ahead = np.where(is_ahead, stations[active], np.inf).min(axis=1)
        following = np.minimum(here * np.maximum(steps, _LEAST_STEP), ahead)
        going = np.flatnonzero(~crossed & (here < limits[active]))
        behind = np.stack([behind[1, going], here[going]])
        values = np.stack([values[1, going], value[going]])
        active = active[going]
        here = np.minimum(following[going], limits[active])
    if peaks:
        _climb(progress, *map(np.concatenate, zip(*peaks, strict=True)), low=low, high=high)
    found = np.flatnonzero(np.isfinite(high))
    high[found] = narrowed_brackets(
        lambda some, here: progress(found[some], here), low[found], high[found]
    )[1]
    return high


def _climb(progress: Progress, *peaks: AnyArray, low: Floats, high: Floats) -> None:
    """Golden-section search of each peak. One that reaches 1 gives a nearer bracket."""
    which, foot, right = peaks
    if not len(which):
        return
    left, both = foot, np.append(which, which)
    for _ in range(30):
        inner = np.append(right - _GOLDEN * (right - left), left + _GOLDEN * (right - left))
        first, second = np.split(progress(both, inner), 2)
        left = np.where(first < second, inner[: len(which)], left)
        right = np.where(first < second, right, inner[len(which) :])
    tops = (left + right) / 2
    for at in np.flatnonzero(progress(which, tops) >= 1).tolist():
        if tops[at] < high[which[at]]:
            low[which[at]], high[which[at]] = max(foot[at], tops[at] * 1e-30), tops[at]


@np.errstate(all="ignore")
def narrowed_brackets(
    progress: Progress, short: Floats, past: Floats, precision: float = 1e-14
) -> Floats:
    """Two rows: points that are still `short` of 1 and `past` it, this near in relative terms.

    Neither is negative, and either may be the larger. They are one point if the function there is
    within `TOLERANCE` of 1. The method is false position on logarithmic axes, with the Illinois
    rule: with a = ln f(short) and b = ln f(past), the next point is
    `short (past / short)^(a / (a - b))`. Where that fails, and at every fourth step, the floats
    between the two are halved instead.
    """
    ends, active = np.array([short, past]), np.arange(len(short))
    if not len(active):
        return ends
    below, above = np.log(progress(active, short)), np.log(progress(active, past))
    short = np.where(np.abs(above) < TOLERANCE, past, short)
    last_crossed = np.zeros(len(active), dtype=np.bool_)
    for step in range(_MOST_STEPS):
        bits = short.view(np.int64), past.view(np.int64)
        middle = (bits[0] + (bits[1] - bits[0]) // 2).view(np.float64)
        here = short * (past / short) ** (below / (below - above))
        is_inside = (np.minimum(short, past) < here) & (here < np.maximum(short, past))
        here = np.where(is_inside & np.isfinite(below - above) & (step % 4 < 3), here, middle)
        value = progress(active, here)
        crossed, met = value >= 1, np.abs(value - 1) < TOLERANCE
        damping = np.where(crossed == last_crossed, 0.5, 1.0)
        below = np.where(crossed, below * damping, np.log(value))
        above = np.where(crossed, np.log(value), above * damping)
        short, past = np.where(crossed & ~met, short, here), np.where(crossed | met, here, past)
        ends[:, active] = short, past
        going = np.abs(past - short) > precision * past
        going &= np.nextafter(short, past) != past
        if not going.any():
            break
        active, last_crossed = active[going], crossed[going]
        short, past, below, above = short[going], past[going], below[going], above[going]
    return ends
