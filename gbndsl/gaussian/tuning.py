"""The least change of each parameter alone that meets a constraint."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.gaussian.ranges import Dials, reach

_NEARLY_IMPOSSIBLE = 1e-4  # the edit shrinks the evidence's variance this much


def suggestions(
    dials: Dials, costing: Dials, towards: Callable[[Floats, Floats, Floats], Floats]
) -> tuple[Floats, Floats]:
    """New values and their KL by `costing`; NaN where no value does. `towards` is a Gauge's."""

    def progress(some: Dials, steps: Floats) -> Floats:
        edit = some.edit(steps)
        return towards(*some.moves.moments(*edit), some.moves.before.ratio(*edit))

    steps = reach(dials, progress, 0.02)
    values = np.nextafter(dials.current + steps, np.copysign(np.inf, steps))
    values = np.where(dials.is_variance, np.maximum(values, 0), values)
    costs = np.empty_like(values)
    for side, step in enumerate(values - dials.current):
        met = np.isfinite(steps[side]) & ~dials.stuck & (progress(dials, step) > 1 - 1e-12)
        met &= dials.moves.before.ratio(*dials.edit(step)) > _NEARLY_IMPOSSIBLE
        costs[side] = np.where(met, costing.kl(step), np.nan)
    upward = np.isnan(costs[0]) | (costs[1] < costs[0])
    upward |= (costs[1] == costs[0]) & (steps[1] < -steps[0])
    return np.where(upward, values[1], values[0]), np.where(upward, costs[1], costs[0])
