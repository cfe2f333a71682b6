"""The least sd of a regression that has few rows, so that chance ties make no point mass."""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.learning.fit.least_squares import (
    TiedNumbers,
    degrees_of_freedom,
    too_few,
    without_collinear,
)
from gbndsl.learning.fit.statistics import SufficientStatistics

WELL_SUPPORTED = 10
"""From this many degrees of freedom, a node's variance is its own estimate, even if that is 0."""

EXACT_ROW = 30
"""One row of a switched node needs this many to be exact: among many rows, some tie by chance."""

_PLAUSIBLE_RATIO = 1000.0
_RECORDED_DIGITS = 6


class CompleteCaseFit(NamedTuple):
    """Least squares on the cases that have a node's whole family, for each of its regressions."""

    numbers: Floats  # the intercept, each coefficient and the sd
    freedom: Floats
    extremes: Floats  # the least and the greatest value of a switched node, in each row

    @property
    def sds(self) -> Floats:
        return self.numbers[:, -1]


def node_floors(sds: Floats, freedom: Floats, column_sds: Floats) -> Floats:
    """An exact fit with few degrees of freedom f takes one imagined case of its column's spread.

    Its variance is then var(column) / (f + 1).
    """
    return _exact_fit_floors(sds == 0, freedom, column_sds, WELL_SUPPORTED)


def row_floors(fit: CompleteCaseFit, freedom: Floats, column_sd: float, searched: bool) -> Floats:
    """For the rows of a switched node; `freedom` also counts cases with other cells missing.

    With p the variance pooled over the rows that have any, and w = 1 - f / 10, a row's variance v
    is raised to (f v + w p) / (f + w). A row that really is far tighter than the others is
    protected by the cap 1000^(2 / f) v, under which its own cases are at most 1000 times less
    likely. An exact row takes p / (f + 1), unless the node is exact throughout.

    Where a column piles up at a bound, such as 0, a search will find parents that leave some row
    with nothing else. So if the graph was `searched` for, no number of such ties makes it exact.
    """
    sds, own = fit.sds, np.maximum(fit.freedom, 0)
    noisy = (sds > 0) & (own > 0)
    if not noisy.any():
        if np.count_nonzero(own >= EXACT_ROW) >= min(2, len(own)):
            return np.zeros(len(sds))
        return _exact_fit_floors(~noisy, freedom, column_sd, EXACT_ROW)
    pooled = np.hypot.reduce(sds[noisy] * np.sqrt(own[noisy] / own[noisy].sum()))
    left = np.maximum(freedom, 1)
    weight = np.maximum(1 - left / WELL_SUPPORTED, 0)
    shrunk = np.hypot(np.sqrt(left) * sds, np.sqrt(weight) * pooled) / np.sqrt(left + weight)
    raised = np.minimum(shrunk, sds * _PLAUSIBLE_RATIO ** (1 / left)) * (pooled > sds)
    sparse = raised * _short_of(WELL_SUPPORTED, freedom)
    least, greatest = fit.extremes
    piled = searched & (least == greatest) & np.isin(least, fit.extremes[:, noisy])
    untied = _exact_fit_floors(~noisy, freedom, pooled, np.where(piled, np.inf, EXACT_ROW))
    return np.where(noisy, sparse, untied)


def recorded_sd(value: float) -> float:
    """What a constant column's digits can hide: d / sqrt(12), for a last digit d of at most 1."""
    exponent = Decimal(f"{value:.{_RECORDED_DIGITS}g}").normalize().as_tuple().exponent
    return float(10.0 ** min(int(exponent), 0) / 12**0.5)


def _exact_fit_floors(
    exact: Bools, freedom: Floats, sds: Floats | float, needed: Floats | int
) -> Floats:
    floors = sds / np.sqrt(np.maximum(freedom, 0) + 1) * _short_of(needed, freedom)
    return np.where(exact, floors, 0.0)


def _short_of(needed: Floats | int, freedom: Floats) -> Floats:
    """1 or 0 for whole counts. EM's counts are fractions, and a jump could make it cycle."""
    return np.clip(needed - freedom, 0, 1)


class CompleteCases:
    """The floors and exact equations that the cases with a node's whole family show.

    `whole` has those cases, and does not change during EM. `means` and `sds` are the columns'.
    The graph was `searched` for if it came from these cases.
    """

    def __init__(
        self, whole: SufficientStatistics, means: Floats, sds: Floats, searched: bool
    ) -> None:
        self.whole, self.sds = whole, sds
        self._means, self._searched = means, searched
        self._fits: dict[int, CompleteCaseFit] = {}

    def floors(self, index: int, seen: Floats, declared: TiedNumbers, held: TiedNumbers) -> Floats:
        """The least sd of each regression, given how many cases show its node."""
        stack, (_, freedom) = self.whole.stacks[index], degrees_of_freedom(seen, held)
        if held.shared[-1]:
            freedom = np.full(stack.size, freedom.sum())
        sds, floors = self.sds[stack.nodes], np.zeros(stack.size)
        if stack.switch and not held.shared[-1]:
            floors = row_floors(self.fit(index, declared), freedom, sds[0], self._searched)
        elif (freedom < WELL_SUPPORTED).any():
            floors = node_floors(self.fit(index, declared).sds, freedom, sds)
        return np.maximum(floors, self.constant_floors(stack.nodes))

    def constant_floors(self, nodes: Ints) -> Floats:
        floors, constant = np.zeros(len(nodes)), self.sds[nodes] == 0
        floors[constant] = list(map(recorded_sd, self._means[nodes[constant]].tolist()))
        return floors

    def exact(self, index: int, declared: TiedNumbers) -> Bools:
        """The regressions that many cases fit exactly. EM would only ever approach those."""
        fit = self.fit(index, declared)
        needed = EXACT_ROW if self.whole.stacks[index].switch else WELL_SUPPORTED
        return np.asarray((fit.sds == 0) & (fit.freedom >= needed) & ~declared.shared.any())

    def fit(self, index: int, declared: TiedNumbers) -> CompleteCaseFit:
        if index not in self._fits:
            counts = self.whole.counts[index]
            lacking = too_few(counts, declared)
            factors = self.whole.factors(index) * ~lacking[:, None, None]
            held = declared.fixing(lacking[:, None] & declared.own, 0.0)
            solved, _ = without_collinear(factors, counts * ~lacking, held)
            freedom = np.where(np.isfinite(solved.freedom), solved.freedom, 0.0)
            self._fits[index] = CompleteCaseFit(solved.numbers, freedom, self.whole.extremes[index])
        return self._fits[index]
