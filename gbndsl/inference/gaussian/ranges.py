"""How far each parameter can move alone: within a budget of KL, or until a constraint is met."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, batches
from gbndsl.inference.gaussian import tails
from gbndsl.inference.gaussian.rank_two import RankTwoUpdates
from gbndsl.inference.gaussian.rounding import LAST_BITS
from gbndsl.inference.roots import first_crossings
from gbndsl.model.evidence import Moment, Quantity

_FARTHEST = 1e140
_FARTHEST_CANCELLING = 1e12
_BATCH_CELLS_EACH = 256  # small batches stay in the cache
_NEARLY_IMPOSSIBLE = 1e-4  # the edit shrinks the evidence's variance this much
_MARGIN = 1e-11


class ParameterUpdates(NamedTuple):
    """Parameters, with their present values and the rank-two update that moves each."""

    updates: RankTwoUpdates
    current: Floats
    is_variance: Bools
    scale: float = 1.0  # what the target was multiplied by, if `updates` are in its own units

    def take(self, chosen: Ints | slice) -> ParameterUpdates:
        return ParameterUpdates(
            self.updates.take(chosen), self.current[chosen], self.is_variance[chosen], self.scale
        )

    def edit(self, steps: Floats) -> tuple[Floats, Floats]:
        """The t and the added variance that add these steps to the parameters."""
        return np.where(self.is_variance, 0.0, steps), np.where(self.is_variance, steps, 0.0)

    def kl(self, steps: Floats) -> Floats:
        return self.updates.kl(*self.edit(steps))

    def derivatives(self) -> tuple[Floats, Floats]:
        """Of a single target's mean and variance: the rank-two formulas at a step of 0.

        By t they are `effect regressor_mean + covariance score + held_effect` and
        `2 effect covariance`; by a variance, `effect score` and `effect^2`.
        """
        terms = self.updates
        by_t = terms.effect * terms.regressor_mean + terms.covariance * terms.score
        return (
            np.where(self.is_variance, terms.effect * terms.score, by_t + terms.held_effect),
            terms.effect * np.where(self.is_variance, terms.effect, 2 * terms.covariance),
        )

    @property
    def is_fixed(self) -> Bools:
        """Whether any step at all breaks an exact relation."""
        return self.updates.breaks_exact_relation(*self.edit(np.ones(len(self.current))))

    @property
    def step_scales(self) -> Floats:
        """A step of natural size; infinite for a parameter with no effect."""
        updates = self.updates.scaled(1 / self.scale)
        has_effect = (updates.effect != 0) | (updates.covariance != 0) | (updates.covariance_2 != 0)
        has_effect |= (
            (updates.held_effect != 0) | (updates.held_effect_2 != 0) | (updates.held_effect_3 != 0)
        )
        rates = updates.information_given_targets + np.abs(updates.effect * updates.score)
        return np.where(has_effect, 1 / np.where(self.is_variance, rates, updates.rate), np.inf)


def nearest_steps(
    parameters: ParameterUpdates,
    progress: Callable[[ParameterUpdates, Floats], Floats],
    start: float,
) -> Floats:
    """Two rows: the nearest step down and up at which `progress` is 1; infinite if none."""
    count = len(parameters.current)
    steps = np.empty((2, count))
    for batch in batches(count, _BATCH_CELLS_EACH):
        chosen = np.arange(batch.start, batch.stop)
        signs = np.repeat([-1.0, 1.0], len(chosen))
        found = _nearest_steps(parameters.take(np.tile(chosen, 2)), signs, progress, start)
        steps[:, batch] = found.reshape(2, -1)
    return steps


def _nearest_steps(
    parameters: ParameterUpdates,
    signs: Floats,
    progress: Callable[[ParameterUpdates, Floats], Floats],
    start: float,
) -> Floats:
    updates, step_scales, floored = (
        parameters.updates,
        parameters.step_scales,
        parameters.is_variance & (signs < 0),
    )
    cancelling = (updates.held_regressor_mean != 0) | (updates.held_score != 0) | floored
    limits = np.where(cancelling, _FARTHEST_CANCELLING, _FARTHEST)
    limits[~np.isfinite(step_scales) | (floored & (parameters.current == 0))] = 0.0
    step_scales = signs * np.where(floored, parameters.current, step_scales)

    def step(chosen: Ints, distance: Floats) -> Floats:
        return step_scales[chosen] * np.where(floored[chosen], distance / (1 + distance), distance)

    turning = [*updates.given_evidence.turning_points(), *updates.given_targets.turning_points()]
    distances = first_crossings(
        lambda chosen, distance: progress(parameters.take(chosen), step(chosen, distance)),
        start,
        limits,
        np.stack(turning, axis=1) / step_scales[:, None],
    )
    return np.where(
        np.isfinite(distances), step(np.arange(len(step_scales)), distances), signs * np.inf
    )


def within_budget(parameters: ParameterUpdates, budget: float) -> Floats:
    """Two rows: the steps down and up at which the KL first reaches the budget."""
    budget, updates, step_scales = max(budget, 1e-290), parameters.updates, parameters.step_scales
    # With no evidence on it, and its parents among the targets, a step costs its square.
    quadratic = (
        ~parameters.is_variance & (updates.information == 0) & (updates.regressor_effect == 0)
    )
    quadratic &= (updates.regressor_variance_given_targets == 0) & (
        updates.regressor_effect_given_targets == 0
    )
    quadratic &= (
        (updates.held_regressor_mean == 0) & (updates.held_score == 0) & np.isfinite(step_scales)
    )
    steps = np.empty((2, len(step_scales)))
    sizes = step_scales[quadratic] * np.sqrt(
        budget / parameters.take(np.flatnonzero(quadratic)).kl(step_scales[quadratic])
    )
    steps[:, quadratic] = -sizes, sizes
    steps[:, ~quadratic] = nearest_steps(
        parameters.take(np.flatnonzero(~quadratic)),
        lambda some, step: some.kl(step) / budget,
        0.05 * min(1.0, math.sqrt(budget)),
    )
    steps[:, parameters.is_fixed] = 0.0
    return steps


def suggestions(
    parameters: ParameterUpdates,
    joint: ParameterUpdates,
    progress_of: Callable[[Floats, Floats, Floats], Floats],
) -> tuple[Floats, Floats]:
    """Two rows each: the nearest values down and up that meet a constraint, and the `joint` KL.

    That is NaN where no value does. `progress_of` comes from `NodeQuantity.progress`.
    """

    def progress(some: ParameterUpdates, steps: Floats) -> Floats:
        edit = some.edit(steps)
        return progress_of(
            *some.updates.moment_changes(*edit),
            some.updates.given_evidence.determinant_ratio(*edit),
        )

    steps = nearest_steps(parameters, progress, 0.02)
    values = np.nextafter(parameters.current + steps, np.copysign(np.inf, steps))
    values = np.where(parameters.is_variance, np.maximum(values, 0), values)
    costs = np.empty_like(values)
    for side, step in enumerate(values - parameters.current):
        met = (
            np.isfinite(steps[side])
            & ~parameters.is_fixed
            & (progress(parameters, step) > 1 - 1e-12)
        )
        met &= (
            parameters.updates.given_evidence.determinant_ratio(*parameters.edit(step))
            > _NEARLY_IMPOSSIBLE
        )
        costs[side] = np.where(met, joint.kl(step), np.nan)
    return values, costs


class NodeQuantity(NamedTuple):
    """A moment or a probability, at one node's posterior mean and variance.

    `others` holds the values of the settled nodes that an event names.
    """

    quantity: Quantity
    node: int
    others: Mapping[int, Floats]
    mean: float
    variance: float

    def at(self, mean: Floats, variance: Floats) -> Floats:
        if not isinstance(self.quantity, Moment):
            return tails.one_node(self.quantity, self.node, mean, variance, self.others)
        if self.quantity.statistic == "mean":
            return mean
        return variance if self.quantity.statistic == "variance" else np.sqrt(variance)

    @property
    def value(self) -> float:
        return float(self.at(np.array([self.mean]), np.array([self.variance]))[0])

    def derivatives(self) -> tuple[float, float]:
        """The derivatives by the mean and by the variance.

        For an interval with the z-scores l and h at its ends, they are `(phi(l) - phi(h)) / sd` and
        `(l phi(l) - h phi(h)) / (2 variance)`.
        """
        sd = math.sqrt(self.variance)
        if isinstance(self.quantity, Moment):
            by_variance = {"mean": 0.0, "variance": 1.0, "sd": 0.5 / sd if sd else math.inf}
            return float(self.quantity.statistic == "mean"), by_variance[self.quantity.statistic]
        if sd == 0:
            return 0.0, 0.0
        ends = np.array(tails.intervals(self.quantity, self.node, self.others)).reshape(-1, 2)
        scores = np.clip((ends - self.mean) / sd, -100, 100)
        heights = tails.density(scores) * [1, -1]
        return float(heights.sum() / sd), float((heights * scores).sum() / self.variance / 2)

    def progress(
        self, bound: float, rising: bool, size: float
    ) -> Callable[[Floats, Floats, Floats], Floats]:
        """A function of changes in the moments: 0 for none, and 1 just past the bound.

        "Just past" is by more than the rounding in means of this size and in the variance, so
        that the constraint still holds when the edited network is evaluated afresh.
        An edit whose determinant `ratio` is far from 1 loses digits, and gets a wider margin.
        """
        if abs(self.mean) > tails.OFF_CENTRE * math.sqrt(self.variance):  # else it moves in jumps
            quantity = self.quantity
            if not isinstance(quantity, Moment):
                quantity = tails.measured_from(quantity, self.node, self.mean)
            elif quantity.statistic == "mean":
                bound -= self.mean
            return self._replace(quantity=quantity, mean=0.0).progress(bound, rising, size)
        sign = 1.0 if rising else -1.0
        scale = (lambda value: value) if isinstance(self.quantity, Moment) else _log_odds
        origin, goal = map(float, sign * scale(np.array([self.value, bound])))

        def progress(mean_change: Floats, variance_change: Floats, ratio: Floats) -> Floats:
            margin = _MARGIN * np.clip(np.sqrt(np.maximum(ratio, 1 / ratio)), 1.0, 1e4)
            slack = margin * (math.sqrt(self.variance) + np.abs(mean_change)) + LAST_BITS * size
            means = self.mean + mean_change + slack * np.array([[-1.0], [1.0]])
            slack = margin * (self.variance + np.abs(variance_change))
            variances = self.variance + variance_change + slack * np.array([[[-1.0]], [[1.0]]])
            values = sign * scale(self.at(*np.broadcast_arrays(means, np.maximum(variances, 0))))
            gap = max(goal - origin, _MARGIN * abs(goal), 1e-300)
            least: Floats = values.min(axis=(0, 1))
            return 1 + (least - goal) / gap - 2e-13

        return progress


def _log_odds(probability: Floats) -> Floats:
    odds: Floats = np.log(probability) - np.log1p(-probability)
    return odds.clip(-750.0, 750.0)
