"""Conditioning by a sparse factor: exact with zero variances, and at any scale."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Bools, Floats, Ints, equal_within_rounding, unless_cancelled
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference.gaussian.equations import WIDE, equations, narrowed, shared_by_graph
from gbndsl.inference.gaussian.forms import Forms
from gbndsl.inference.gaussian.givens import Factor
from gbndsl.inference.gaussian.inversion import SelectedInverse, invert
from gbndsl.inference.gaussian.minimum_degree import Pattern, find_pattern
from gbndsl.inference.gaussian.solver import Measured, Solution, Solver, by_copy
from gbndsl.model import GaussianBlock

_TOLERATED_GROWTH = 1e3
_REORDERINGS = 12
_SMALL_WORK = 1e9


class TooMuchFill(GbnError):
    """No sparse factor fits the memory, or the work, that was allowed."""


def sparse_pattern(
    cliques: Forms, count: int, last: Bools | None = None, most_work: float = math.inf
) -> Pattern:
    pattern = find_pattern(cliques, count, last, most_work=min(most_work, limits.FACTOR_WORK))
    if pattern is None:
        raise TooMuchFill(
            "the network is too densely linked: factoring it would take more than "
            f"{limits.FACTOR_WORK:.0e} multiplications, or the memory budget of "
            + limits.describe_bytes(limits.memory_budget()),
            hint="ask about fewer nodes, give less evidence, or raise the budget with --memory",
        )
    return pattern


def stable_factor(
    build: Callable[[Pattern], tuple[Factor, SelectedInverse]],
    cliques: Forms,
    pattern: Pattern,
    children_first: Callable[[], Ints],
    last: Bools | None = None,
) -> tuple[Factor, SelectedInverse]:
    """Factor, and reorder while some pivot gives a small variable as a difference of large ones.

    Such a variable is delayed until the large one is gone. If that is slow to help, the order
    starts again from children before parents, in which the prior needs no rotation at all.
    """
    best = latest = build(pattern)
    most_work = max(10 * pattern.work, _SMALL_WORK)
    for attempt in range(_REORDERINGS):
        inverse = latest[1]
        if _trouble(inverse) == 0:
            break
        if attempt == _REORDERINGS // 3 or not np.isfinite(inverse.variances).all():
            keys = children_first().astype(np.float64)
        else:
            delayed = inverse.growth > _TOLERATED_GROWTH
            keys = np.where(delayed, inverse.better_after + 0.5, np.arange(len(delayed)))
            keys = keys[inverse.pattern.position]
        order = np.argsort(keys, kind="stable") if last is None else np.lexsort((keys, last))
        found = find_pattern(cliques, len(order), order=order, most_work=most_work)
        if found is None or np.array_equal(found.position, inverse.pattern.position):
            break
        latest = build(found)
        if _trouble(latest[1]) <= _trouble(best[1]):
            best = latest
    return best


def _trouble(inverse: SelectedInverse) -> float:
    """The digits lost at bad pivots. Overflow counts for more than any of those."""
    growth = inverse.growth[inverse.growth > _TOLERATED_GROWTH]
    overflows = np.count_nonzero(~np.isfinite(inverse.variances))
    return float(np.minimum(np.log10(growth), 300).sum() + 1e3 * overflows)


def children_first(model: GaussianBlock, free: Ints, count: int) -> Ints:
    """Sorting keys for the free nodes and then the partial sums, which go before all nodes."""
    depth = np.argsort(model.dag.order)[free]
    return np.concatenate([-depth, np.arange(count - len(free)) - count - len(model)])


class SparseSolver(Solver):
    """Exact measurements are substituted, and noisy ones are further equations.

    The covariances of each of `cliques` are kept, as those of families are.
    """

    def __init__(
        self,
        model: GaussianBlock,
        measured: Measured,
        cliques: Forms | None = None,
        most_work: float = math.inf,
    ) -> None:
        self.model, self.measured = model, measured
        self._exact = measured.noise == 0
        self._observed = measured.nodes[self._exact]
        is_free = np.ones(len(model), dtype=np.bool_)
        is_free[self._observed] = False
        self._free = free = np.flatnonzero(is_free)
        self._variable = np.where(is_free, np.cumsum(is_free) - 1, -1)
        whole = equations(model) + Forms.units(measured.nodes[~self._exact])
        self._known = whole.keep(~is_free[whole.columns])
        rows = narrowed(self._over_variables(whole), len(free))
        self._sums = len(rows) - len(whole)
        count = len(free) + self._sums
        noise = np.concatenate([model.variances, measured.noise[~self._exact], [0.0] * self._sums])
        links = rows
        if cliques is not None:
            narrow = cliques.take(np.flatnonzero(cliques.lengths <= WIDE))
            links = rows + self._over_variables(narrow)

        def order() -> Pattern:
            return sparse_pattern(links, count, most_work=most_work)

        def build(pattern: Pattern) -> tuple[Factor, SelectedInverse]:
            factor = Factor(rows, noise, pattern)
            return factor, invert(factor)

        if cliques is None and not self._sums:
            key = measured.nodes.tobytes(), self._exact.tobytes()
            pattern = shared_by_graph(model.dag, key, order)
        else:
            pattern = order()
        self._factor, self._inverse = stable_factor(
            build, links, pattern, lambda: children_first(model, free, count)
        )
        self.variances = np.zeros(len(model))
        self.variances[free] = self._inverse.variances[self._inverse.pattern.position[: len(free)]]
        self.redundancies = len(self._factor.redundant)

    def _over_variables(self, forms: Forms) -> Forms:
        renamed = forms.with_columns(self._variable[forms.columns])
        return renamed.keep(renamed.columns >= 0) if len(self._observed) else renamed

    def log_scales(self, copies: int) -> Floats:
        spreads = np.split(self._factor.log_spreads, [len(self._free)])
        given = self.model.variances, self.measured.noise
        parts = [*spreads, *(-np.log(np.where(each > 0, each, 1.0)) / 2 for each in given)]
        dimensions = (len(self.measured.nodes) - self.redundancies) / copies
        total: Floats = np.sum([by_copy(part, copies) for part in parts], axis=0)
        return total - dimensions * math.log(2 * math.pi) / 2

    def solve(
        self,
        offsets: Floats | None = None,
        shifts: Floats | None = None,
        forms: Floats | None = None,
        adjoint: bool = False,
    ) -> Solution:
        width = next(side.shape[1] for side in (offsets, shifts, forms) if side is not None)
        values, sides = self._sides(offsets, width)
        if shifts is not None:
            sides[: len(shifts)] += shifts
        pulls = None
        if forms is not None:
            pulls = np.concatenate([forms[self._free], np.zeros((self._sums, width))])
        solved, multipliers, misfit = self._factor.solve(sides, pulls, adjoint)
        values[self._free] = solved[: len(self._free)]
        if not adjoint:
            return Solution(values, misfit, multipliers, multipliers)
        gains = self._gains(multipliers, self._known)
        if forms is not None:
            gains[self._exact] += forms[self._observed]
        return Solution(values, misfit, multipliers[: len(values)], gains)

    def _sides(self, offsets: Floats | None, width: int) -> tuple[Floats, Floats]:
        """Node values with the observed ones filled in, and the equations' right-hand sides."""
        known, values = self._known, np.zeros((len(self.model), width))
        sides = np.zeros((len(known) + self._sums, width))
        if offsets is not None:
            values[self._observed] = offsets[self._exact]
            sides[len(values) : len(known)] = offsets[~self._exact]
            sides[: len(known)] -= known.at(values)
        return values, sides

    def _gains(self, multipliers: Floats, known: Forms) -> Floats:
        count = len(self.model)
        gains = np.empty((len(self._exact), multipliers.shape[1]))
        gains[~self._exact] = multipliers[count : len(known)]
        gains[self._exact] = -known.combined(multipliers[: len(known)], count)[self._observed]
        return gains

    def covariances(self, first: Ints, second: Ints) -> Floats:
        first, second = self._variable[first], self._variable[second]
        both = np.flatnonzero((first >= 0) & (second >= 0))
        found = np.zeros(len(first))
        found[both] = self._inverse.covariances(first[both], second[both])
        return found

    def conflicts(self, residuals: Floats, terms: Floats) -> Bools:
        others = (0, len(self._known) + self._sums - len(self.model)), (0, 0)
        gaps, sizes = self._factor.conflicts(np.pad(residuals, others), np.pad(terms, others))
        return ~equal_within_rounding(gaps, 0.0, sizes)

    def dependence(self, weights: Floats) -> tuple[Floats, Floats]:
        rows = self._factor.dependence(weights)
        terms = np.abs(self._gains(np.abs(rows), self._known.absolute()))
        return rows[: len(self.model)], unless_cancelled(self._gains(rows, self._known), terms)
