"""What an edit to one equation does to a posterior, in closed form, for many edits at once.

The edit adds `t * (form . x + constant)` to the equation and `widening` to its variance. That is
a change of rank two, so a few numbers decide its effect, whatever its size.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.inference.distances import excess_over_log
from gbndsl.inference.gaussian.forms import CANCELLED, unless_cancelled

_DOUBTFUL = 1e-6


def _net(first: Floats, *others: Floats) -> Floats:
    """A sum of effects. What rounding leaves of a true 0 would look real after a huge step."""
    size = sum(map(np.abs, others), np.abs(first))
    return unless_cancelled(sum(others, first), size, 10 * CANCELLED)


class Grip(NamedTuple):
    """What some evidence says about an equation and a form."""

    variance: Floats  # of the form
    feedback: Floats  # the derivative of the form's mean by the equation's intercept
    information: Floats  # about that intercept

    def ratio(self, t: Floats, widening: Floats) -> Floats:
        """The determinant of the evidence's covariance after the edit, over that before."""
        spread = t * self.variance * t + widening
        return np.maximum((1 - t * self.feedback) ** 2 + self.information * spread, 0.0)

    def update(self, t: Floats, widening: Floats) -> tuple[Floats, Floats, Floats]:
        """Covariances change by `a p p' + b (p q' + q p') + c q q'`, for push p and pull q."""
        ratio = self.ratio(t, widening)
        return (
            (t * self.variance * t + widening) / ratio,
            t * (1 - t * self.feedback) / ratio,
            -t * self.information * t / ratio,
        )

    def turning_points(self) -> list[Floats]:
        """Around the t at which the ratio is least, where effects can peak sharply."""
        product = self.information * self.variance
        curvature = self.feedback**2 + product
        centre = self.feedback / curvature
        width = np.maximum(np.sqrt(product) / curvature, _DOUBTFUL * np.abs(centre))
        return [centre - width, centre, centre + width]


class RankTwoUpdates(NamedTuple):
    """Each field has a number for each edit.

    The targets are standardised and turned so that three axes suffice. The push is the response
    of their means to the intercept, the pull is their covariance with the form, and the drift is
    their response, for each unit of t, to the descendants that hold their means.
    """

    variance: Floats
    feedback: Floats
    information: Floats
    variance_after: Floats  # the same three, were the targets observed too
    feedback_after: Floats
    information_after: Floats
    level: Floats  # the posterior mean of form + constant
    level_drift: Floats
    strain: Floats  # the derivative of the log evidence by the intercept
    strain_drift: Floats
    push: Floats
    pull: Floats
    pull_aside: Floats
    drift: Floats
    drift_aside: Floats
    drift_beyond: Floats
    push_breaks: Floats  # nonzero if the push, or the drift, leaves an exact relation
    drift_breaks: Floats

    @staticmethod
    def none(count: int) -> RankTwoUpdates:
        return RankTwoUpdates(*[np.zeros(count)] * len(RankTwoUpdates._fields))

    @staticmethod
    def joined(*parts: RankTwoUpdates) -> RankTwoUpdates:
        return RankTwoUpdates(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: Ints | slice) -> RankTwoUpdates:
        return RankTwoUpdates(*(column[chosen] for column in self))

    def scaled(self, factor: float) -> RankTwoUpdates:
        """For a single target times this factor."""
        push, pull, drift = (factor * each for each in (self.push, self.pull, self.drift))
        return self._replace(push=push, pull=pull, drift=drift)

    @property
    def before(self) -> Grip:
        return Grip(*self[:3])

    @property
    def after(self) -> Grip:
        return Grip(*self[3:6])

    @property
    def rate(self) -> Floats:
        """About the inverse of the t at which something first changes by its own size."""
        firm = np.sqrt(self.information_after)
        pull = np.hypot(self.pull, self.pull_aside)
        drift = np.abs(self.drift) + np.abs(self.drift_aside) + self.drift_beyond
        direct = firm * (np.sqrt(self.variance) + np.abs(self.level))
        rate: Floats = direct + np.abs(self.feedback) + pull * np.abs(self.strain) + drift
        return rate

    def _mean_weights(self, t: Floats, widening: Floats) -> tuple[Floats, Floats]:
        """The means move by these multiples of the push and the pull, and by t of the drift."""
        spread, mixed, narrowing = self.before.update(t, widening)
        level, strain = self.level + t * self.level_drift, self.strain + t * self.strain_drift
        return mixed * level + spread * strain, mixed * strain + narrowing * level

    def moments(self, t: Floats, widening: Floats) -> tuple[Floats, Floats]:
        """The changes in the mean and the variance of a single target."""
        (pushed, pulled), push, pull = self._mean_weights(t, widening), self.push, self.pull
        spread, mixed, narrowing = self.before.update(t, widening)
        variance = push * spread * push + 2 * push * mixed * pull + pull * narrowing * pull
        return _net(pushed * push, pulled * pull, t * self.drift), variance

    def breaks(self, t: Floats, widening: Floats) -> Bools:
        """Whether the edit leaves an exact relation, so that the KL is infinite."""
        felt: Bools = (widening != 0) | ((t != 0) & ((self.variance > 0) | (self.level != 0)))
        return np.logical_and(self.push_breaks, felt) | np.logical_and(self.drift_breaks, t)

    def doubtful(self, t: Floats, widening: Floats) -> Bools:
        """Whether the edit all but fixes the evidence or a target, so that digits are lost."""
        return ~(
            np.minimum(self.before.ratio(t, widening), self.after.ratio(t, widening)) > _DOUBTFUL
        )

    def kl(self, t: Floats, widening: Floats) -> Floats:
        """Between the targets' posteriors, on the axes of the change F in their precision."""
        push, pull, aside = self.push, self.pull, self.pull_aside
        spread, mixed, narrowing = self.after.update(t, widening)
        along = -(push * spread * push + 2 * push * mixed * pull + pull * narrowing * pull)
        across, apart = -(push * mixed + pull * narrowing) * aside, -aside * narrowing * aside
        after = self.after.ratio(t, widening)
        product = -((t * push * aside) ** 2) / after
        middle, radius = (along + apart) / 2, np.hypot((along - apart) / 2, across)
        larger = middle + np.copysign(radius, middle)
        smaller = np.where(larger == 0, 0.0, product / larger)
        rise, fall = np.maximum(larger, smaller), np.minimum(larger, smaller)
        remains = np.where(
            fall > -0.5, 1 + fall, self.before.ratio(t, widening) / after / (1 + rise)
        )
        pushed, pulled = self._mean_weights(t, widening)
        first = _net(pushed * push, pulled * pull, t * self.drift)
        second = _net(pulled * aside, t * self.drift_aside)
        x = np.where(along >= apart, along - fall, across)  # the axis that rises
        y = np.where(along >= apart, across, apart - fall)
        length = np.hypot(x, y)
        x, y = np.where(length > 0, x / length, 1.0), np.where(length > 0, y / length, 0.0)
        total = excess_over_log(rise, 1 + rise) + excess_over_log(fall, remains)
        total += (1 + rise) * (x * first + y * second) ** 2 + (t * self.drift_beyond) ** 2
        total += remains * (x * second - y * first) ** 2
        return np.where(self.breaks(t, widening) | np.isnan(total), np.inf, total / 2)
