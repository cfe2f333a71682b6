"""Sampled numbers, their 99.9% intervals, and how those pass through arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gbndsl.core.arrays import Floats, Ints

SCRAMBLES = 32
UNSEEN = 7.6
"""A region that n draws all miss has a probability under UNSEEN / n: exp(-UNSEEN) is 0.0005."""

_STUDENT = 3.6335  # the 99.95% point of Student's t with SCRAMBLES - 1 degrees of freedom


class Estimate(NamedTuple):
    """A number, or an array of them, from `SCRAMBLES` independent sets of draws.

    `deviations` has a first axis more: each set's own estimate less `value`. Estimates from the
    same draws deviate together, so their difference is precise. `unseen` bounds the effect of a
    region that no draw fell in, which the deviations cannot show.
    With 0 `draws`, `unseen` is a bound on a numerical method.
    """

    value: Any
    deviations: Floats
    unseen: Any
    draws: int

    @property
    def standard_error(self) -> Any:
        largest = np.abs(self.deviations).max(axis=0)
        squares = np.square(self.deviations / np.where(largest > 0, largest, 1.0)).sum(axis=0)
        return largest * np.sqrt(squares / (SCRAMBLES * (SCRAMBLES - 1)))

    @property
    def error(self) -> Any:
        """The half-width: hypot((t + |g| (2 t^2 + 1) / (6 sqrt R)) se, unseen).

        t is Student's, and the second term is Cornish and Fisher's for the skewness g of R sets.
        """
        se = self.standard_error
        scores = self.deviations / np.where(se > 0, se * math.sqrt(SCRAMBLES), 1.0)
        skew = np.abs((scores**3).mean(axis=0)) / (6 * math.sqrt(SCRAMBLES))
        return np.hypot((_STUDENT + skew * (2 * _STUDENT**2 + 1)) * se, self.unseen)

    def at(self, where: Any) -> Estimate:
        """Some of an array's numbers."""
        axes = where if isinstance(where, tuple) else (where,)
        deviations = self.deviations[:, *axes]
        return Estimate(self.value[where], deviations, self.unseen[where], self.draws)

    def in_common(self) -> Estimate:
        """One number, with `unseen` among its deviations, where it cancels in a difference.

        The pattern is the same for all. It is widened, since it may oppose the true deviations.
        """
        size = 1.25 * self.unseen * math.sqrt(SCRAMBLES - 1) / _STUDENT
        pattern = (-1.0) ** np.arange(SCRAMBLES)
        return self._replace(deviations=self.deviations + size * pattern, unseen=0.0)

    def as_row(self) -> Estimate:
        """One number, as a row of one."""
        value, deviations, unseen, draws = self
        return Estimate(np.ravel(value), deviations[:, None], np.ravel(unseen), draws)

    def sums(self, groups: Ints, count: int) -> Estimate:
        """Of a row of numbers, by their groups."""
        value, unseen, *deviations = (
            np.bincount(groups, each, count) for each in (self.value, self.unseen, *self.deviations)
        )
        return Estimate(value, np.array(deviations), unseen, self.draws)

    @staticmethod
    def joined(parts: Sequence[Estimate | Floats]) -> Estimate:
        """Rows of numbers, end to end."""
        rows = [x if isinstance(x, Estimate) else Estimate.within(x, 0.0, 0) for x in parts]
        *columns, draws = zip(*rows, strict=True)
        value, deviations, unseen = (np.concatenate(each, axis=-1) for each in columns)
        return Estimate(value, deviations, unseen, max(draws))

    def at_least(self, unseen: Any) -> Estimate:
        return self._replace(unseen=np.maximum(self.unseen, unseen))

    @staticmethod
    def within(value: Any, error: Any, draws: int) -> Estimate:
        """One of which only the interval is known."""
        zeros = np.zeros((SCRAMBLES, *np.shape(value)))
        return Estimate(value, zeros, error + zeros[0], draws)


Number: TypeAlias = float | Estimate
"""Exact, or sampled."""


def value_of(number: Number) -> float:
    return float(number.value if isinstance(number, Estimate) else number)


def combined(function: Callable[..., Any], *numbers: Any) -> Any:
    """A function of exact and sampled numbers; an `Estimate` if any is one.

    The function works item by item, and is applied to each set's estimates. For each argument x
    with the error e, |f(x + e) + f(x - e) - 2 f(x)| is added to `unseen`: it is next to nothing
    where f is smooth, and the height of a jump within the interval. Where f is undefined in the
    interval, the error is infinite.
    """
    sampled = {at: each for at, each in enumerate(numbers) if isinstance(each, Estimate)}
    values = [each.value if isinstance(each, Estimate) else each for each in numbers]
    if not sampled:
        return function(*values)

    def change(steps: dict[int, Any]) -> Any:
        moved = (x + steps[at] if at in steps else x for at, x in enumerate(values))
        return function(*moved) - value

    with np.errstate(all="ignore"):
        value = function(*values)
        # At the scale of the estimate's own error, where the function is nearest to linear.
        steps = {at: each.deviations / math.sqrt(SCRAMBLES) for at, each in sampled.items()}
        deviations = change(steps) * math.sqrt(SCRAMBLES) + np.zeros((SCRAMBLES, *np.shape(value)))
        unseen = np.zeros(np.shape(value))
        for at, each in sampled.items():
            error = each.error
            unseen = unseen + np.abs(change({at: error}) + change({at: -error}))
            unseen = unseen + np.abs(change({at: each.unseen}) - change({at: -each.unseen})) / 2
    is_defined = np.isfinite(deviations).all(axis=0) & np.isfinite(unseen)
    draws = max(each.draws for each in sampled.values())
    return Estimate(
        value, np.where(is_defined, deviations, 0.0), np.where(is_defined, unseen, np.inf), draws
    )


def show_estimate(value: float, error: float | None) -> str:
    """The error has two digits, rounded up, and the value ends at the same place."""
    if not error or not math.isfinite(error + value):
        return f"{value + 0.0:.6g}"
    error = max(error, abs(value) * 1e-15)
    place = math.floor(math.log10(error)) - 1
    error, value = math.ceil(error / 10.0**place) * 10.0**place, round(value, -place) + 0.0
    if place >= -8 and max(abs(value), error) < 1e12:
        return f"{value:.{max(-place, 0)}f} ± {error:.{max(-place, 0)}f}"
    digits = math.floor(math.log10(abs(value))) - place if value else 0
    return f"{value:.{max(digits, 0)}e} ± {error:.1e}" if value else f"0 ± {error:.1e}"
