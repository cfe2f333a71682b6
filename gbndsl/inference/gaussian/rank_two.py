"""What an edit to one equation does to a posterior, in closed form, for many edits at once.

The edit adds `t z` to the equation and `added_variance` to its variance. The regressor z is a
linear form of the nodes plus a constant: for an arc, the parent. That changes the posterior
covariance by a matrix of rank two, so a few numbers decide the effect of an edit of any size.
docs/mathematics.md states the formulas in these names.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import CANCELLED, Bools, Floats, Ints, unless_cancelled
from gbndsl.inference.distances import excess_over_log

_ILL_CONDITIONED = 1e-6


def _sum_of_effects(first: Floats, *others: Floats) -> Floats:
    """A sum that is 0 where it cancels: its rounding would look real after a huge step."""
    size = sum(map(np.abs, others), np.abs(first))
    return unless_cancelled(sum(others, first), size, 10 * CANCELLED)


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
        return (
            _sum_of_effects(
                of_effect * self.effect, of_covariance * self.covariance, t * self.held_effect
            ),
            _sum_of_effects(of_covariance * self.covariance_2, t * self.held_effect_2),
        )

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
