"""Where each of many functions first reaches 1, going out from 0."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats, Ints

Progress = Callable[[Ints, Floats], Floats]
"""Some of the functions, each at its own distance. They start from 0 and are smooth."""

_LEAST_STEP = 2**0.25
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
        steps = np.where(np.abs(value - values[1]) <= 1e-3 * np.abs(value), longest, steps)
        ahead = np.where(stations[active] > here[:, None], stations[active], np.inf).min(axis=1)
        following = np.minimum(here * np.maximum(steps, _LEAST_STEP), ahead)
        going = np.flatnonzero(~crossed & (here < limits[active]))
        behind = np.stack([behind[1, going], here[going]])
        values = np.stack([values[1, going], value[going]])
        active = active[going]
        here = np.minimum(following[going], limits[active])
    if peaks:
        _climb(progress, *map(np.concatenate, zip(*peaks, strict=True)), low=low, high=high)
    found = np.flatnonzero(np.isfinite(high))
    high[found] = _close_in(progress, found, low[found], high[found])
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


def _close_in(progress: Progress, which: Ints, low: Floats, high: Floats) -> Floats:
    """False position (Illinois) on logarithmic axes, with bisection where that fails."""
    roots, active = high.copy(), np.arange(len(which))
    below, above = np.log(progress(which, low)), np.log(progress(which, high))
    last_crossed = np.zeros(len(which), dtype=np.bool_)
    for step in range(200):
        if not len(active):
            break
        part = below / (below - above)
        part = np.where((part > 0) & (part < 1) & (step % 4 < 3), part, 0.5)
        here = low * (high / low) ** part
        value = progress(which[active], here)
        crossed, met = value >= 1, np.abs(value - 1) < 1e-13
        damping = np.where(crossed == last_crossed, 0.5, 1.0)
        low, below = np.where(crossed, low, here), np.where(crossed, below * damping, np.log(value))
        high, above = (
            np.where(crossed, here, high),
            np.where(crossed, np.log(value), above * damping),
        )
        roots[active] = np.where(met, here, high)
        going = np.flatnonzero(~met & (high - low > 1e-14 * high))
        active, last_crossed = active[going], crossed[going]
        low, high, below, above = low[going], high[going], below[going], above[going]
    return roots
