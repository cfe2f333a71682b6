"""What an edit to one equation does to a posterior, in closed form, for many edits at once.

The edit adds `t z` to the equation and `added_variance` to its variance. The regressor z is a
linear form of the nodes plus a constant: for an arc, the parent. That changes the posterior
covariance by a matrix of rank two, so a few numbers decide the effect of an edit of any size.
docs/mathematics.md states the formulas in these names. From them follows how far each parameter
can move alone: within a budget of KL, or until a constraint is met.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import CANCELLED, Bools, Floats, Ints, batches, unless_cancelled
from gbndsl.inference.distances import excess_over_log
from gbndsl.inference.gaussian import tails
from gbndsl.inference.gaussian.rounding import LAST_BITS
from gbndsl.inference.roots import first_crossings
from gbndsl.model.evidence import Moment, Quantity

_ILL_CONDITIONED = 1e-6
_FARTHEST = 1e140
_FARTHEST_CANCELLING = 1e12
_BATCH_CELLS_EACH = 256  # small batches stay in the cache
_NEARLY_IMPOSSIBLE = 1e-4  # the edit shrinks the evidence's variance this much
_MARGIN = 1e-11


class EvidenceTerms(NamedTuple):
    """What some evidence e says about an equation with the intercept c, and its regressor z."""

    regressor_variance: Floats  # Var(z | e)
    regressor_effect: Floats  # d E(z | e) / dc
    information: Floats  # -d^2 ln p(e) / dc^2

    def determinant_ratio(self, t: Floats, added_variance: Floats) -> Floats:
        """The determinant of the evidence's covariance after the edit, over that before.

        `(1 - t regressor_effect)^2 + information (t^2 regressor_variance + added_variance)`
        """
        noise = t * self.regressor_variance * t + added_variance
        return np.maximum((1 - t * self.regressor_effect) ** 2 + self.information * noise, 0.0)

    def weights(self, t: Floats, added_variance: Floats) -> tuple[Floats, Floats, Floats]:
        """The a, b and c of the change in covariance, `a p p' + b (p q' + q p') + c q q'`.

        Here p is the targets' `effect` and q their `covariance` with the regressor.
        """
        ratio = self.determinant_ratio(t, added_variance)
        return (
            (t * self.regressor_variance * t + added_variance) / ratio,
            t * (1 - t * self.regressor_effect) / ratio,
            -t * self.information * t / ratio,
        )

    def turning_points(self) -> list[Floats]:
        """The t of the least determinant ratio, where effects can peak, and the two of twice that.

        With f the `regressor_effect` and k = `information regressor_variance`, they are
        `f / (f^2 + k)` and `(f +- sqrt(k)) / (f^2 + k)`.
        """
        product = self.information * self.regressor_variance
        curvature = self.regressor_effect**2 + product
        centre = self.regressor_effect / curvature
        width = np.maximum(np.sqrt(product) / curvature, _ILL_CONDITIONED * np.abs(centre))
        return [centre - width, centre, centre + width]


class RankTwoUpdates(NamedTuple):
    """The terms that decide how each of many edits moves the posterior of some targets y.

    c is the edited equation's intercept, z the regressor and e the evidence. Descendants that are
    declared by their means hold them, so their intercepts shift with t: a `held_` term is the
    derivative by t that comes of this.

    The targets are standardised, and rotated so that the vector `effect` lies on the first axis,
    `covariance` on the first two and `held_effect` on the first three.
    """

    regressor_variance: Floats  # these three are the `EvidenceTerms` of e
    regressor_effect: Floats
    information: Floats
    regressor_variance_given_targets: Floats  # and these, of e and y together
    regressor_effect_given_targets: Floats
    information_given_targets: Floats
    regressor_mean: Floats  # E(z | e)
    held_regressor_mean: Floats
    score: Floats  # d ln p(e) / dc
    held_score: Floats
    effect: Floats  # d E(y | e) / dc
    covariance: Floats  # Cov(y, z | e)
    covariance_2: Floats
    held_effect: Floats  # on E(y | e)
    held_effect_2: Floats
    held_effect_3: Floats
    exact_effect: Floats  # nonzero if c moves an exact relation among the targets and evidence
    held_exact_effect: Floats

    @staticmethod
    def zeros(count: int) -> RankTwoUpdates:
        return RankTwoUpdates(*[np.zeros(count)] * len(RankTwoUpdates._fields))

    @staticmethod
    def joined(*parts: RankTwoUpdates) -> RankTwoUpdates:
        return RankTwoUpdates(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: Ints | slice) -> RankTwoUpdates:
        return RankTwoUpdates(*(column[chosen] for column in self))

    def scaled(self, factor: float) -> RankTwoUpdates:
        """The terms for a single target times this factor."""
        return self._replace(
            effect=factor * self.effect,
            covariance=factor * self.covariance,
            held_effect=factor * self.held_effect,
        )

    @property
    def given_evidence(self) -> EvidenceTerms:
        return EvidenceTerms(*self[:3])

    @property
    def given_targets(self) -> EvidenceTerms:
        return EvidenceTerms(*self[3:6])

    @property
    def rate(self) -> Floats:
        """About the inverse of the t at which some moment first changes by its own size."""
        regressor = np.sqrt(self.regressor_variance) + np.abs(self.regressor_mean)
        direct = np.sqrt(self.information_given_targets) * regressor
        by_evidence = np.hypot(self.covariance, self.covariance_2) * np.abs(self.score)
        held = np.abs(self.held_effect) + np.abs(self.held_effect_2) + self.held_effect_3
        rate: Floats = direct + np.abs(self.regressor_effect) + by_evidence + held
        return rate

    def _mean_changes(self, t: Floats, added_variance: Floats) -> tuple[Floats, Floats]:
        """On the first two axes: `(b m + a s) effect + (b s + c m) covariance + t held_effect`.

        m is the regressor's mean and s the score, each plus t times its `held_` term.
        """
        a, b, c = self.given_evidence.weights(t, added_variance)
        m, s = self.regressor_mean + t * self.held_regressor_mean, self.score + t * self.held_score
        of_effect, of_covariance = b * m + a * s, b * s + c * m
        first = of_effect * self.effect, of_covariance * self.covariance, t * self.held_effect
        second = of_covariance * self.covariance_2, t * self.held_effect_2
        return _sum_of_effects(*first), _sum_of_effects(*second)

    def moment_changes(self, t: Floats, added_variance: Floats) -> tuple[Floats, Floats]:
        """The changes in a single target's mean, and in its variance: `a p^2 + 2 b p q + c q^2`."""
        a, b, c = self.given_evidence.weights(t, added_variance)
        p, q = self.effect, self.covariance
        return self._mean_changes(t, added_variance)[0], p * a * p + 2 * p * b * q + q * c * q

    def breaks_exact_relation(self, t: Floats, added_variance: Floats) -> Bools:
        """Whether the edit changes an exact relation, so that the KL is infinite."""
        has_regressor = (self.regressor_variance > 0) | (self.regressor_mean != 0)
        is_changed: Bools = (added_variance != 0) | ((t != 0) & has_regressor)
        directly = np.logical_and(self.exact_effect, is_changed)
        return directly | np.logical_and(self.held_exact_effect, t)

    def is_ill_conditioned(self, t: Floats, added_variance: Floats) -> Bools:
        """Whether the edit all but fixes the evidence or a target, so that digits are lost."""
        least = np.minimum(
            self.given_evidence.determinant_ratio(t, added_variance),
            self.given_targets.determinant_ratio(t, added_variance),
        )
        return ~(least > _ILL_CONDITIONED)

    def kl(self, t: Floats, added_variance: Floats) -> Floats:
        """`[trace F - ln det(I + F) + d' (I + F) d] / 2`, between the targets' posteriors.

        d is the change in their means. F is the change in their precision, which is
        `-(a p p' + b (p q' + q p') + c q q')` with the weights given the targets. It has two
        nonzero eigenvalues, `high` >= 0 >= `low`, and the sum is taken on their axes.
        """
        p, q, q_2 = self.effect, self.covariance, self.covariance_2
        a, b, c = self.given_targets.weights(t, added_variance)
        f_11 = -(p * a * p + 2 * p * b * q + q * c * q)
        f_12, f_22 = -(p * b + q * c) * q_2, -q_2 * c * q_2
        ratio = self.given_targets.determinant_ratio(t, added_variance)
        determinant = -((t * p * q_2) ** 2) / ratio
        middle, radius = (f_11 + f_22) / 2, np.hypot((f_11 - f_22) / 2, f_12)
        larger = middle + np.copysign(radius, middle)
        smaller = np.where(larger == 0, 0.0, determinant / larger)
        high, low = np.maximum(larger, smaller), np.minimum(larger, smaller)
        # Near -1, 1 + low cancels. But det(I + F) is the quotient of the two determinant ratios.
        quotient = self.given_evidence.determinant_ratio(t, added_variance) / ratio
        one_plus_low = np.where(low > -0.5, 1 + low, quotient / (1 + high))
        x = np.where(f_11 >= f_22, f_11 - low, f_12)  # the eigenvector of `high`
        y = np.where(f_11 >= f_22, f_12, f_22 - low)
        length = np.hypot(x, y)
        x, y = np.where(length > 0, x / length, 1.0), np.where(length > 0, y / length, 0.0)
        d_1, d_2 = self._mean_changes(t, added_variance)
        total = excess_over_log(high, 1 + high) + excess_over_log(low, one_plus_low)
        total += (1 + high) * (x * d_1 + y * d_2) ** 2 + (t * self.held_effect_3) ** 2
        total += one_plus_low * (x * d_2 - y * d_1) ** 2
        is_infinite = self.breaks_exact_relation(t, added_variance) | np.isnan(total)
        return np.where(is_infinite, np.inf, total / 2)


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
        moves = updates.effect, updates.covariance, updates.covariance_2
        held = updates.held_effect, updates.held_effect_2, updates.held_effect_3
        has_effect = np.any([*moves, *held], axis=0)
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
    updates, step_scales = parameters.updates, parameters.step_scales
    floored = parameters.is_variance & (signs < 0)  # a falling variance stops at 0
    cancelling = (updates.held_regressor_mean != 0) | (updates.held_score != 0) | floored
    limits = np.where(cancelling, _FARTHEST_CANCELLING, _FARTHEST)
    limits[~np.isfinite(step_scales) | (floored & (parameters.current == 0))] = 0.0
    step_scales = signs * np.where(floored, parameters.current, step_scales)

    def step(chosen: Ints, distance: Floats) -> Floats:
        return step_scales[chosen] * np.where(floored[chosen], distance / (1 + distance), distance)

    turning = [*updates.given_evidence.turning_points(), *updates.given_targets.turning_points()]
    # With only held effects nothing peaks, and a turning point may be one of 0 / 0.
    can_peak = np.any([updates.effect, updates.covariance, updates.covariance_2], axis=0)
    distances = first_crossings(
        lambda chosen, distance: progress(parameters.take(chosen), step(chosen, distance)),
        start,
        limits,
        np.where(can_peak, np.stack(turning) / step_scales, np.inf).T,
    )
    steps = step(np.arange(len(signs)), distances)
    return np.where(np.isfinite(distances), steps, signs * np.inf)


def within_budget(parameters: ParameterUpdates, budget: float) -> Floats:
    """Two rows: the steps down and up at which the KL first reaches the budget."""
    budget, updates, step_scales = max(budget, 1e-290), parameters.updates, parameters.step_scales
    # With no evidence on it, and its parents among the targets, a step costs its square.
    of_evidence = updates.information, updates.regressor_effect
    held = updates.held_regressor_mean, updates.held_score
    of_targets = updates.regressor_variance_given_targets, updates.regressor_effect_given_targets
    is_curved = np.any([*of_evidence, *held, *of_targets], axis=0)
    quadratic = ~is_curved & ~parameters.is_variance & np.isfinite(step_scales)
    steps, scales = np.empty((2, len(step_scales))), step_scales[quadratic]
    sizes = scales * np.sqrt(budget / parameters.take(np.flatnonzero(quadratic)).kl(scales))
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
        ratio = some.updates.given_evidence.determinant_ratio(*edit)
        return progress_of(*some.updates.moment_changes(*edit), ratio)

    steps = nearest_steps(parameters, progress, 0.02)
    values = np.nextafter(parameters.current + steps, np.copysign(np.inf, steps))
    values = np.where(parameters.is_variance, np.maximum(values, 0), values)
    costs = np.empty_like(values)
    for side, step in enumerate(values - parameters.current):
        ratio = parameters.updates.given_evidence.determinant_ratio(*parameters.edit(step))
        is_possible = np.isfinite(steps[side]) & ~parameters.is_fixed & (ratio > _NEARLY_IMPOSSIBLE)
        met = is_possible & (progress(parameters, step) > 1 - 1e-12)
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


def _sum_of_effects(first: Floats, *others: Floats) -> Floats:
    """A sum that is 0 where it cancels: its rounding would look real after a huge step."""
    size = sum(map(np.abs, others), np.abs(first))
    return unless_cancelled(sum(others, first), size, 10 * CANCELLED)
