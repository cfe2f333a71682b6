"""The least sd of a regression, so that ties in the data do not rule out later cases.

A regression that fits exactly, with f degrees of freedom, takes one imagined case that misses it by
a spread s which the data shows elsewhere. Its variance is then `s^2 / (f + 1)`, in any units.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.learning.fit.least_squares import (
    TiedNumbers,
    degrees_of_freedom,
    no_constraints,
    too_few,
    triangular,
    without_collinear,
)
from gbndsl.learning.fit.statistics import SufficientStatistics

WELL_SUPPORTED = 10
"""From this many degrees of freedom, a variance is its own estimate, and may be 0."""

EXACT_ROW = 30
"""One row of a switched node needs this many to be exact: among many rows, some tie by chance."""

_CONSTANT_SD = 1e-3
_RESOLVED_SHARE = 1e-13  # of a value: some hundreds of its last bits
_PLAUSIBLE_RATIO = 1000.0


class CompleteCaseFit(NamedTuple):
    """Least squares on the cases that have a node's whole family, for each of its regressions."""

    numbers: Floats  # the intercept, each coefficient and the sd
    freedom: Floats

    @property
    def sds(self) -> Floats:
        return self.numbers[:, -1]


def constant_sds(values: Floats) -> Floats:
    """max(0.001, 1e-13 |value|), for columns that are constant and so have no scale.

    Scaling such a column about its value leaves it as it is, so only the sd 0 would follow a change
    of units. A small fixed sd is near that, keeps other values possible, and is the same at any
    origin, until doubles are too coarse to resolve it.
    """
    return np.maximum(_CONSTANT_SD, _RESOLVED_SHARE * np.abs(values))


class CompleteCases:
    """The floors and exact equations that the cases with a node's whole family show.

    `whole` has those cases, and does not change during EM. `means` and `sds` are the columns'.
    Unless `allow_exact`, no number of cases makes an sd 0: they cannot tell an identity from a
    rule with rare exceptions.
    """

    def __init__(
        self, whole: SufficientStatistics, means: Floats, sds: Floats, allow_exact: bool
    ) -> None:
        self.whole, self.sds = whole, sds
        self._means, self._allow_exact = means, allow_exact
        self._fits: dict[int, CompleteCaseFit] = {}

    def floors(self, index: int, seen: Floats, declared: TiedNumbers, held: TiedNumbers) -> Floats:
        """The least sd of each regression, given how many cases show its node."""
        stack, (_, freedom) = self.whole.stacks[index], degrees_of_freedom(seen, held)
        varies = self.sds[stack.nodes].all()
        if held.shared[-1]:
            freedom = np.full(stack.size, freedom.sum())
        elif stack.switch and varies:
            return self._row_floors(index, self.fit(index, declared), freedom)
        if varies and self._allow_exact and (freedom >= WELL_SUPPORTED).all():
            return np.zeros(stack.size)
        return self.node_floors(stack.nodes, self.fit(index, declared).sds, freedom)

    def node_floors(self, nodes: Ints, sds: Floats, freedom: Floats) -> Floats:
        """For regressions with these `sds`. The imagined case has the spread of the column."""
        columns = self.sds[nodes]
        floors = self._imagined_case(columns, freedom, WELL_SUPPORTED)
        floors = np.where(columns == 0, constant_sds(self._means[nodes]), floors)
        return np.where(sds == 0, floors, 0.0)

    def _row_floors(self, index: int, fit: CompleteCaseFit, freedom: Floats) -> Floats:
        """For the rows of a switched node; `freedom` also counts cases with other cells missing.

        With p the variance pooled over the rows that have any, and w = 1 - f / 10, a row's
        variance v is raised to (f v + w p) / (f + w). A row that really is far tighter than the
        others is protected by the cap 1000^(2 / f) v, under which its own cases are at most 1000
        times less likely. The imagined case of an exact row has the variance p.
        """
        sds, own = fit.sds, np.maximum(fit.freedom, 0)
        noisy = (sds > 0) & (own > 0)
        if not noisy.any():
            if self._allow_exact and np.count_nonzero(own >= EXACT_ROW) >= min(2, len(own)):
                return np.zeros(len(sds))
            return self._imagined_case(self._sd_across_rows(index), freedom, EXACT_ROW)
        pooled = np.hypot.reduce(sds[noisy] * np.sqrt(own[noisy] / own[noisy].sum()))
        left = np.maximum(freedom, 1)
        weight = np.maximum(1 - left / WELL_SUPPORTED, 0)
        shrunk = np.hypot(np.sqrt(left) * sds, np.sqrt(weight) * pooled) / np.sqrt(left + weight)
        raised = np.minimum(shrunk, sds * _PLAUSIBLE_RATIO ** (1 / left)) * (pooled > sds)
        sparse = raised * _short_of(WELL_SUPPORTED, freedom)
        return np.where(noisy, sparse, self._imagined_case(pooled, freedom, EXACT_ROW))

    def _sd_across_rows(self, index: int) -> float:
        """Of one regression for all rows, or else of the column, which could hide their gaps."""
        factors, count = self.whole.factors(index), self.whole.counts[index].sum(keepdims=True)
        free, sd = no_constraints(1, factors.shape[2]), 0.0
        if not too_few(count, free).any():
            everything = triangular(factors.reshape(1, -1, factors.shape[2]))
            sd = without_collinear(everything, count, free)[0].numbers[0, -1]
        return float(sd or self.sds[self.whole.stacks[index].nodes[0]])

    def _imagined_case(self, spread: Floats | float, freedom: Floats, enough: int) -> Floats:
        floors: Floats = spread / np.sqrt(np.maximum(freedom, 0) + 1)
        return floors * _short_of(enough, freedom) if self._allow_exact else floors

    def settle_constants(self, nodes: Ints, numbers: Floats, held: TiedNumbers) -> None:
        """A constant column gets exactly its value: one last bit may be many times its sd."""
        if self.sds[nodes].all():
            return
        lines = np.zeros_like(numbers[:, :-1])
        lines[:, 0] = self._means[nodes]
        rows = (~held.fixed[:, :-1] | (held.known[:, :-1] == lines)).all(axis=1)
        rows &= self.sds[nodes] == 0
        if rows.all() or not held.shared.any():
            numbers[rows, :-1] = lines[rows]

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
            self._fits[index] = CompleteCaseFit(solved.numbers, freedom)
        return self._fits[index]


def _short_of(needed: int, freedom: Floats) -> Floats:
    """1 or 0 for whole counts. EM's counts are fractions, and a jump could make it cycle."""
    return np.clip(needed - freedom, 0, 1)
