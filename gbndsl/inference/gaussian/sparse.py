"""Conditioning by a sparse factor: exact with zero variances, and at any scale."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import (
    CANCELLED,
    Bools,
    Floats,
    Ints,
    equal_within_rounding,
    unless_cancelled,
)
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.kernels import kernel, lean_helper
from gbndsl.inference.gaussian.equations import (
    WIDE,
    Forms,
    equations,
    shared_by_graph,
    with_partial_sums,
)
from gbndsl.inference.gaussian.givens import Factor
from gbndsl.inference.gaussian.minimum_degree import Pattern, find_pattern
from gbndsl.inference.gaussian.solver import Measured, Solution, Solver
from gbndsl.model import GaussianBlock

_TOLERATED_GROWTH = 1e3
_REORDERINGS = 12
_SMALL_WORK = 1e9
_RECOMPUTED_GROWTH = 100.0
_NEGLIGIBLE = 1e-17


class TooMuchFill(GbnError):
    """No sparse factor fits the memory, or the work, that was allowed."""


def sparse_pattern(
    cliques: Forms, count: int, last: Bools | None = None, most_work: float = math.inf
) -> Pattern:
    """As `find_pattern`, but an error where the factor would be too large."""
    pattern = find_pattern(cliques, count, last, most_work=min(most_work, limits.FACTOR_WORK))
    if pattern is None:
        raise TooMuchFill(
            "the network is too densely linked: factoring it would take more than "
            f"{limits.FACTOR_WORK:.0e} multiplications, or the memory budget of "
            + limits.describe_bytes(limits.memory_budget()),
            hint="ask about fewer nodes, give less evidence, or raise the budget with --memory",
        )
    return pattern


class SparseEquations:
    """A network's equations, then any `extra` ones, then one for each noisy measurement.

    The variables are the `free` nodes, which are not measured exactly, and then the partial sums
    of wide equations. `rows` has the equations over them, and then one exact row for each sum.
    """

    def __init__(
        self, model: GaussianBlock, measured: Measured, extra: tuple[Forms, Floats] | None = None
    ) -> None:
        self._model, is_noisy = model, measured.noise > 0
        self.is_free = np.ones(len(model), dtype=np.bool_)
        self.is_free[measured.nodes[~is_noisy]] = False
        self.free = np.flatnonzero(self.is_free)
        self.variable_of = np.where(self.is_free, np.cumsum(self.is_free) - 1, -1)
        forms, noise = equations(model), model.variances
        if extra is not None:
            forms, noise = forms + extra[0], np.append(noise, extra[1])
        self.over_nodes = forms + Forms.units(measured.nodes[is_noisy])
        self.rows = with_partial_sums(self.over_variables(self.over_nodes), len(self.free))
        self.sum_count = len(self.rows) - len(self.over_nodes)
        self.count = len(self.free) + self.sum_count
        self.noise = np.concatenate([noise, measured.noise[is_noisy], np.zeros(self.sum_count)])

    def node_of_variable(self) -> Ints:
        """Each variable's node; for a partial sum, that of its first term."""
        firsts = self.rows.columns[self.rows.starts[len(self.over_nodes) : -1]]
        return np.append(self.free, self.free[firsts])

    def over_variables(self, forms: Forms) -> Forms:
        """Forms of the nodes, without their terms in those that are measured exactly."""
        if len(self.free) == len(self.is_free):
            return forms
        return forms.with_columns(self.variable_of[forms.columns]).keep(self.is_free[forms.columns])

    def stable_factor(
        self,
        cliques: Forms,
        pattern: Pattern,
        chosen: Ints | None = None,
        last: Bools | None = None,
    ) -> tuple[Factor, SelectedInverse]:
        """Factor the chosen rows; reorder while a small variable is a difference of large ones.

        Such a variable is delayed until the large one is gone. If that is slow to help, the order
        starts again from children before parents, in which the prior needs no rotation at all.
        """
        rows, noise = self.rows, self.noise
        if chosen is not None:
            rows, noise = rows.take(chosen), noise[chosen]
        factor = Factor(rows, noise, pattern)
        inverse = invert(factor)
        best, most_work = (factor, inverse), max(10 * pattern.work, _SMALL_WORK)
        for attempt in range(_REORDERINGS):
            if _digits_lost(inverse) == 0:
                break
            if attempt == _REORDERINGS // 3 or not np.isfinite(inverse.variances).all():
                keys = self._children_first().astype(np.float64)
            else:
                delayed = inverse.growth > _TOLERATED_GROWTH
                keys = np.where(delayed, inverse.better_after + 0.5, np.arange(len(delayed)))
                keys = keys[inverse.pattern.position]
            order = np.argsort(keys, kind="stable") if last is None else np.lexsort((keys, last))
            found = find_pattern(cliques, len(order), order=order, most_work=most_work)
            if found is None or np.array_equal(found.position, inverse.pattern.position):
                break
            factor = Factor(rows, noise, found)
            inverse = invert(factor)
            if _digits_lost(inverse) <= _digits_lost(best[1]):
                best = factor, inverse
        return best

    def _children_first(self) -> Ints:
        """Sorting keys for the variables. The partial sums go before all nodes."""
        depth = np.argsort(self._model.dag.order)[self.free]
        return np.concatenate([-depth, np.arange(self.sum_count) - self.count - len(self._model)])


def _digits_lost(inverse: SelectedInverse) -> float:
    """`sum log10 growth` over the bad pivots. An overflow counts for more than any of those."""
    growth = inverse.growth[inverse.growth > _TOLERATED_GROWTH]
    overflows = np.count_nonzero(~np.isfinite(inverse.variances))
    return float(np.minimum(np.log10(growth), 300).sum() + 1e3 * overflows)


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
        system = SparseEquations(model, measured)
        self._free, self._variable, self._sums = system.free, system.variable_of, system.sum_count
        self._known = system.over_nodes.keep(~system.is_free[system.over_nodes.columns])
        self._node_of_variable = system.node_of_variable()
        links = system.rows
        if cliques is not None:
            links += system.over_variables(cliques.take(np.flatnonzero(cliques.lengths <= WIDE)))
        order = partial(sparse_pattern, links, system.count, most_work=most_work)
        if cliques is None and not self._sums:
            key = measured.nodes.tobytes(), self._exact.tobytes()
            pattern = shared_by_graph(model.dag, key, order)
        else:
            pattern = order()
        self._factor, self._inverse = system.stable_factor(links, pattern)
        places = self._inverse.pattern.position[: len(self._free)]
        self.variances = np.zeros(len(model))
        self.variances[self._free] = self._inverse.variances[places]
        self.redundancies = len(self._factor.redundant)

    def log_scale_terms(self) -> Floats:
        """`sum ln sd(pivots) - sum ln sd(equations) - k ln(2 pi) / 2`, for k measurements.

        That is Bayes' rule at the posterior mean: `p(e) = p(x, e) / p(x | e)`.
        """
        (nodes, noise), own = self.measured, self.model.variances
        read = (np.log(np.where(noise > 0, noise, 1.0)) + math.log(2 * math.pi)) / 2
        terms: Floats = -np.log(np.where(own > 0, own, 1.0)) / 2
        terms += np.bincount(self._node_of_variable, self._factor.log_spreads, len(own))
        terms -= np.bincount(nodes, read, len(own))
        terms[:1] += self.redundancies * math.log(2 * math.pi) / 2  # those have no density
        return terms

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
        over_variables = None
        if forms is not None:
            over_variables = np.concatenate([forms[self._free], np.zeros((self._sums, width))])
        solved, multipliers, misfit = self._factor.solve(sides, over_variables, adjoint)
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
        """`-A' l` at each node that is measured exactly; a noisy one's own multiplier."""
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


class SelectedInverse(NamedTuple):
    """All by position. A pivot's growth is the size of its terms over its own sd.

    Rounding errors grow by that much. Where it is large, the position `better_after` names the
    larger variable that should have been eliminated first.
    """

    pattern: Pattern
    variances: Floats
    entries: Floats
    growth: Floats
    better_after: Ints

    def covariances(self, first: Ints, second: Ints) -> Floats:
        """For pairs of variables; NaN for a pair that the pattern does not link."""
        position, starts, columns = self.pattern
        return _look_up.sized(5 * len(first))(
            starts, columns, self.variances, self.entries, position[first], position[second]
        )


def invert(factor: Factor) -> SelectedInverse:
    """The covariances on the factor's pattern, by Takahashi's recurrence from the last pivot up.

    For `U x = noise` with variances d: `S_kj = -sum_i U_ki S_ij` for j > k, and
    `S_kk = d_k - sum_j U_kj S_kj`.
    """
    pattern = factor.pattern
    found = _invert.sized(3 * pattern.work)(
        pattern.starts, pattern.columns, factor.upper, factor.noise
    )
    return SelectedInverse(pattern, *found)


@lean_helper()
def _sum_of_squares(
    starts: Ints,
    columns: Ints,
    upper: Floats,
    noise: Floats,
    sds: Floats,
    weights: Floats,
    place: int,
) -> float:
    """A variance as the sum of what each pivot's noise adds. `weights` starts and ends at 0."""
    total, weight = 0.0, 1.0
    while True:
        total += weight * noise[place] * weight
        low, high, remaining = starts[place], starts[place + 1], 0.0
        for entry in range(low, high):
            old = weights[columns[entry]]
            new = old - weight * upper[entry]
            weights[columns[entry]] = 0.0 if abs(new) < CANCELLED * abs(old) else new
            remaining += abs(weights[columns[entry]]) * sds[columns[entry]]
        if not remaining * remaining > _NEGLIGIBLE * total:
            for entry in range(low, high):
                weights[columns[entry]] = 0.0
            return float(total)
        place = columns[low]
        weight, weights[place] = weights[place], 0.0


@kernel
def _invert(
    starts: Ints, columns: Ints, upper: Floats, noise: Floats
) -> tuple[Floats, Floats, Floats, Ints]:
    count = len(noise)
    variances, sds, growth = np.zeros(count), np.zeros(count), np.zeros(count)
    entries, weights, sums = np.zeros(len(columns)), np.zeros(count), np.zeros(count)
    better_after = np.full(count, -1, dtype=np.int64)
    for place in range(count - 1, -1, -1):
        low, high, terms = starts[place], starts[place + 1], 0.0
        for entry in range(low, high):
            later = columns[entry]
            weights[later], sums[later] = upper[entry], upper[entry] * variances[later]
            terms += abs(upper[entry]) * sds[later]
        for entry in range(low, high - 1):
            later, weight, total = columns[entry], upper[entry], 0.0
            for other in range(starts[later], starts[later + 1]):
                column = np.uint64(columns[other])  # unsigned, so no test for a negative index
                total += weights[column] * entries[np.uint64(other)]
                sums[column] += weight * entries[np.uint64(other)]
            sums[later] += total
        variance = noise[place]
        for entry in range(low, high):
            later = columns[entry]
            entries[entry], weights[later] = -sums[later], 0.0
            variance += upper[entry] * sums[later]
        if terms > _RECOMPUTED_GROWTH * math.sqrt(max(variance, 0.0)):
            variance = _sum_of_squares(starts, columns, upper, noise, sds, weights, place)
            growth[place] = terms / math.sqrt(variance) if variance > 0 else math.inf
            for entry in range(high - 1, low - 1, -1):
                if 2 * (high - low) * abs(upper[entry]) * sds[columns[entry]] >= terms:
                    better_after[place] = columns[entry]
                if variance == 0:
                    entries[entry] = 0.0
        variances[place], sds[place] = variance, math.sqrt(max(variance, 0.0))
    return variances, entries, growth, better_after


@kernel
def _look_up(
    starts: Ints, columns: Ints, variances: Floats, entries: Floats, first: Ints, second: Ints
) -> Floats:
    found = np.full(len(first), np.nan)
    for pair in range(len(first)):
        place, later = min(first[pair], second[pair]), max(first[pair], second[pair])
        low, high = starts[place], starts[place + 1]
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if columns[middle] <= later else (low, middle)
        if place == later:
            found[pair] = variances[place]
        elif low < high and columns[low] == later:
            found[pair] = entries[low]
    return found
