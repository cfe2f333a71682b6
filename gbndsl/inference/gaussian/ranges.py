"""How far each parameter can move alone: within a budget of KL, or until a constraint is met."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.inference.gaussian.forms import batches
from gbndsl.inference.gaussian.rank_two import RankTwoUpdates
from gbndsl.inference.gaussian.root_search import first_crossings

_FARTHEST = 1e140
_FARTHEST_CANCELLING = 1e12
_BATCH_CELLS_EACH = 256  # small batches stay in the cache
_NEARLY_IMPOSSIBLE = 1e-4  # the edit shrinks the evidence's variance this much


class Dials(NamedTuple):
    """Parameters, with their present values and what moving each does."""

    moves: RankTwoUpdates
    current: Floats
    is_variance: Bools
    scale: float = 1.0  # what the target was multiplied by, if `moves` are in its own units

    def take(self, chosen: Ints | slice) -> Dials:
        return Dials(
            self.moves.take(chosen), self.current[chosen], self.is_variance[chosen], self.scale
        )

    def edit(self, steps: Floats) -> tuple[Floats, Floats]:
        """The t and the widening that add these steps to the parameters."""
        return np.where(self.is_variance, 0.0, steps), np.where(self.is_variance, steps, 0.0)

    def kl(self, steps: Floats) -> Floats:
        return self.moves.kl(*self.edit(steps))

    @property
    def stuck(self) -> Bools:
        """Whether any move at all breaks an exact relation."""
        return self.moves.breaks(*self.edit(np.ones(len(self.current))))

    @property
    def units(self) -> Floats:
        """A step of natural size; infinite for a parameter with no effect."""
        moves = self.moves.scaled(1 / self.scale)
        felt = (moves.push != 0) | (moves.pull != 0) | (moves.pull_aside != 0)
        felt |= (moves.drift != 0) | (moves.drift_aside != 0) | (moves.drift_beyond != 0)
        rates = moves.information_after + np.abs(moves.push * moves.strain)
        return np.where(felt, 1 / np.where(self.is_variance, rates, moves.rate), np.inf)


def reach(dials: Dials, progress: Callable[[Dials, Floats], Floats], start: float) -> Floats:
    """Two rows: the nearest step down and up at which `progress` is 1; infinite if none."""
    count = len(dials.current)
    steps = np.empty((2, count))
    for batch in batches(count, _BATCH_CELLS_EACH):
        chosen = np.arange(batch.start, batch.stop)
        signs = np.repeat([-1.0, 1.0], len(chosen))
        found = _reach(dials.take(np.tile(chosen, 2)), signs, progress, start)
        steps[:, batch] = found.reshape(2, -1)
    return steps


def _reach(
    dials: Dials, signs: Floats, progress: Callable[[Dials, Floats], Floats], start: float
) -> Floats:
    moves, units, floored = dials.moves, dials.units, dials.is_variance & (signs < 0)
    cancelling = (moves.level_drift != 0) | (moves.strain_drift != 0) | floored
    limits = np.where(cancelling, _FARTHEST_CANCELLING, _FARTHEST)
    limits[~np.isfinite(units) | (floored & (dials.current == 0))] = 0.0
    units = signs * np.where(floored, dials.current, units)

    def step(chosen: Ints, distance: Floats) -> Floats:
        return units[chosen] * np.where(floored[chosen], distance / (1 + distance), distance)

    turning = [*moves.before.turning_points(), *moves.after.turning_points()]
    distances = first_crossings(
        lambda chosen, distance: progress(dials.take(chosen), step(chosen, distance)),
        start,
        limits,
        np.stack(turning, axis=1) / units[:, None],
    )
    return np.where(np.isfinite(distances), step(np.arange(len(units)), distances), signs * np.inf)


def within_budget(dials: Dials, budget: float) -> Floats:
    """Two rows: the steps down and up at which the KL first reaches the budget."""
    budget, moves, units = max(budget, 1e-290), dials.moves, dials.units
    # With no evidence on it, and its parents among the targets, a step costs its square.
    square = ~dials.is_variance & (moves.information == 0) & (moves.feedback == 0)
    square &= (moves.variance_after == 0) & (moves.feedback_after == 0)
    square &= (moves.level_drift == 0) & (moves.strain_drift == 0) & np.isfinite(units)
    steps = np.empty((2, len(units)))
    sizes = units[square] * np.sqrt(budget / dials.take(np.flatnonzero(square)).kl(units[square]))
    steps[:, square] = -sizes, sizes
    steps[:, ~square] = reach(
        dials.take(np.flatnonzero(~square)),
        lambda some, step: some.kl(step) / budget,
        0.05 * min(1.0, math.sqrt(budget)),
    )
    steps[:, dials.stuck] = 0.0
    return steps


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
