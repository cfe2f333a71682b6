"""A moment or a probability as a function of one node's mean and variance."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.inference.gaussian import tails
from gbndsl.inference.gaussian.rounding import LAST_BITS
from gbndsl.model.evidence import Moment, Quantity

_MARGIN = 1e-11


class Gauge(NamedTuple):
    """`others` holds the values of the settled nodes that an event names."""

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

    def slopes(self) -> tuple[float, float]:
        """The derivatives by the mean and by the variance."""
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
        """Of changes in the moments: 0 for none, and 1 just past the bound.

        "Just past" is by more than the rounding in means of this size and in the variance, so
        that the constraint still holds when the edited network is evaluated afresh.
        An edit that blurs the evidence, by the determinant `ratio`, gets a wider margin.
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

        def progress(moved: Floats, widened: Floats, ratio: Floats) -> Floats:
            margin = _MARGIN * np.clip(np.sqrt(np.maximum(ratio, 1 / ratio)), 1.0, 1e4)
            slack = margin * (math.sqrt(self.variance) + np.abs(moved)) + LAST_BITS * size
            means = self.mean + moved + slack * np.array([[-1.0], [1.0]])
            slack = margin * (self.variance + np.abs(widened))
            variances = self.variance + widened + slack * np.array([[[-1.0]], [[1.0]]])
            values = sign * scale(self.at(*np.broadcast_arrays(means, np.maximum(variances, 0))))
            gap = max(goal - origin, _MARGIN * abs(goal), 1e-300)
            least: Floats = values.min(axis=(0, 1))
            return 1 + (least - goal) / gap - 2e-13

        return progress


def _log_odds(probability: Floats) -> Floats:
    odds: Floats = np.log(probability) - np.log1p(-probability)
    return odds.clip(-750.0, 750.0)
