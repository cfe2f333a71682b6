"""Solving a stack of regressions in which some numbers are fixed, or shared between rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Bools, Floats
from gbndsl.learning.fit.squares import Solution, column_rounding, norms, pinned, solve, triangular

_MOST_REWEIGHTINGS = 200
_SPARE_DIGITS = 3
_STEADY_FALL = 1e-2
_EXACT_SD = 1e-8  # that an exact row is weighted with, as a share of the least other


class Constraints(NamedTuple):
    """Columns are the intercept, each coefficient, and the sd.

    `fixed` numbers take their `known` value. A `shared` column is one number for the stack.
    """

    known: Floats
    fixed: Bools
    shared: Bools

    @property
    def own(self) -> Bools:
        return ~self.fixed & ~self.shared

    def fixing(self, where: Bools, values: Floats | float) -> Constraints:
        return self._replace(known=np.where(where, values, self.known), fixed=self.fixed | where)


class Regressions(NamedTuple):
    """`numbers` and `errors` are laid out as `Constraints`. `dependent` marks collinear columns."""

    numbers: Floats
    errors: Floats
    free: Floats  # the coefficients that each regression pays for, its part of the shared ones too
    freedom: Floats  # of each variance; infinite where it is fixed
    dependent: Bools
    rounding: Floats  # of each residual
    slack: Floats  # how far rounding leaves each coefficient open


def degrees_of_freedom(counts: Floats, constraints: Constraints) -> tuple[Floats, Floats]:
    """The coefficients that each regression pays for, and the rows that this leaves it."""
    shared = constraints.shared[:-1].sum() * counts / max(counts.sum(), 1e-300)
    free = constraints.own[:, :-1].sum(axis=1) + shared
    return free, counts - free


def no_constraints(count: int, width: int) -> Constraints:
    return Constraints(
        np.zeros((count, width)), np.zeros((count, width), bool), np.zeros(width, bool)
    )


def too_few(seen: Floats, constraints: Constraints) -> Bools:
    """The regressions whose rows cannot settle their numbers."""
    _, left = degrees_of_freedom(seen, constraints)
    if constraints.shared[-1] and np.maximum(left, 0).sum() < 1:
        return np.ones(len(seen), dtype=np.bool_)
    own = constraints.own
    lacking: Bools = (seen < own.sum(axis=1) - 1e-6) | (own[:, -1] & (left <= 0))
    return lacking


def regress(
    factors: Floats, counts: Floats, constraints: Constraints, floors: Floats | float = 0.0
) -> Regressions:
    """Least squares, with the variance RSS / (rows - coefficients), as bnlearn has it.

    No sd is under its floor. An exact equation takes any short decimals that are within rounding
    of its numbers. An intercept of 1e-17 would make a row of zeros impossible, and a coefficient
    of 1e-17 would let the child pin its parent.
    """
    solved = latest = _least_squares(factors, counts, constraints, floors)
    exact = (solved.numbers[:, -1] == 0) & ~solved.dependent.any()
    for columns in (slice(1, -1), slice(1)) if exact.any() else ():
        chosen = np.zeros_like(constraints.fixed)
        chosen[:, columns] = exact[:, None] & constraints.own[:, columns]
        short = np.full(chosen.shape, np.nan)
        slack = latest.slack[chosen[:, :-1]].tolist()
        short[chosen] = list(map(_short_decimal, latest.numbers[chosen].tolist(), slack))
        tried = constraints.fixing(~np.isnan(short), short)
        latest = _least_squares(factors, counts, tried, floors)
        exact &= latest.numbers[:, -1] == 0
        solved.numbers[exact], constraints = latest.numbers[exact], tried
    return solved


def _short_decimal(number: float, slack: float) -> float:
    """A decimal within `slack`, and too short to be so by chance; else NaN."""
    if not (0 < slack < math.inf and abs(number) < 1e300):
        return math.nan
    short = round(number, -math.ceil(math.log10(slack)) - _SPARE_DIGITS)
    return short if abs(short - number) <= slack else math.nan


def _least_squares(
    factors: Floats, counts: Floats, constraints: Constraints, floors: Floats | float
) -> Regressions:
    known, fixed, shared = constraints
    free, freedom = degrees_of_freedom(counts, constraints)
    left = np.full(len(counts), freedom.sum()) if shared[-1] else freedom

    def sds_from(residual: Floats) -> Floats:
        sds = (np.hypot.reduce(residual) if shared[-1] else residual) / np.sqrt(left.clip(1e-9))
        return np.where(fixed[:, -1], known[:, -1], np.maximum(sds, floors))

    if shared[:-1].any():
        sharing = _Sharing(factors, constraints)
        sds = np.ones(len(counts))
        for _ in range(_MOST_REWEIGHTINGS):
            solution = sharing.solve(sds)
            before, sds = sds, sds_from(solution.residual)
            if np.allclose(sds, before, rtol=1e-12, atol=0):
                break
    elif (held := fixed[:, :-1]).any():
        moved, rounding = np.where(held, known[:, :-1], 0.0), column_rounding(factors)
        rounding[:, -1] += np.vecdot(np.abs(moved), rounding[:, :-1])
        rounding[:, :-1] *= ~held
        solution = solve(pinned(factors, held, moved), rounding)
    else:
        solution = solve(factors)
    sds = sds_from(solution.residual)
    left = np.where(fixed[:, -1], np.inf, left)
    numbers = np.where(fixed, known, np.column_stack([solution.coefficients, sds]))
    errors = np.column_stack([solution.errors, 1 / np.sqrt(2 * np.maximum(left, 1e-9))])
    slack = solution.errors * solution.rounding[:, None]
    return Regressions(
        numbers, errors * sds[:, None], free, left, solution.dependent, solution.rounding, slack
    )


def without_collinear(
    factors: Floats, counts: Floats, constraints: Constraints, floors: Floats | float = 0.0
) -> tuple[Regressions, Constraints]:
    """A parent that is a function of earlier ones gets the coefficient 0."""
    while (solved := regress(factors, counts, constraints, floors)).dependent.any():
        first = solved.dependent & (solved.dependent.cumsum(axis=1) == 1)
        constraints = constraints.fixing(np.pad(first, ((0, 0), (0, 1))), 0.0)
        constraints = constraints._replace(shared=constraints.shared & ~constraints.fixed[0])
    return solved, constraints


def settle_point_masses(
    solved: Regressions, extremes: Floats, constraints: Constraints, floors: Floats
) -> None:
    """A row whose child has only one value gets exactly that value, and the sd 0 if it may.

    Least squares would miss it by rounding, and EM would only ever approach it.
    """
    masses = np.zeros_like(solved.numbers)
    masses[:, 0] = extremes[0]
    allowed = constraints.own | (constraints.fixed & (constraints.known == masses))
    rows = (extremes[0] == extremes[1]) & allowed.all(axis=1) & (floors == 0)
    solved.numbers[rows], solved.errors[rows] = masses[rows], 0.0


def regression_step(factors: Floats, counts: Floats, before: Floats, solved: Regressions) -> float:
    """The largest move of a regression's line or of its sd, in standard errors.

    What rounding alone can move does not count, or EM would never stop at a large offset.
    """
    after, rounding = solved.numbers, 2 * solved.rounding
    change, sds = after - before, np.maximum(after[:, -1], before[:, -1])
    line = norms(factors[:, :, :-1] @ change[:, :-1, None])[:, 0]
    is_vanishing = change[:, -1] < -_STEADY_FALL * sds  # and is followed all the way to 0
    jitter = np.where(is_vanishing, 0.0, rounding / np.sqrt(counts.clip(1)))
    spread = np.sqrt(2 * counts) * np.abs(change[:, -1]) - jitter
    moves = np.hypot((line - rounding).clip(0), spread.clip(0))
    return float((moves[sds > 0] / sds[sds > 0]).max(initial=0))


def relative_rounding(solved: Regressions, counts: Floats) -> float:
    """The largest share of an sd that rounding makes up: guessed cells jitter by as much."""
    lengths = solved.numbers[:, -1] * np.sqrt(counts)
    return float((solved.rounding[lengths > 0] / lengths[lengths > 0]).max(initial=0))


class _Sharing:
    """Each row's own columns are eliminated first; what remains is pooled, weighted by 1 / sd."""

    def __init__(self, factors: Floats, constraints: Constraints) -> None:
        known, fixed = constraints.known[:, :-1], constraints.fixed[:, :-1]
        shared = constraints.shared[:-1]
        self._rounding, self._known = column_rounding(factors), np.where(fixed, known, 0.0)
        self._width, self._shared = len(shared), np.flatnonzero(shared)
        own = pinned(factors, fixed | shared, self._known, square=False)
        common = np.zeros((*own.shape[:2], len(self._shared)))
        common[:, : factors.shape[1]] = factors[:, :, self._shared]
        self._factors = triangular(np.concatenate([own[:, :, :-1], common, own[:, :, -1:]], axis=2))

    def solve(self, sds: Floats) -> Solution:
        width, shared = self._width, self._shared
        rest = self._factors[:, width:, width:]
        # An exact row outweighs the tightest of the others.
        sds = (
            np.where(sds > 0, sds, _EXACT_SD * sds[sds > 0].min())
            if sds.any()
            else np.ones(len(sds))
        )
        pooled = triangular((rest / sds[:, None, None]).reshape(1, -1, rest.shape[2]))
        whole = self._factors.copy()
        whole[:, width:, width:] = pooled * sds[:, None, None]
        coefficients, errors, _, dependent, _ = solve(whole)
        for array in (coefficients, errors, dependent):
            array[:, shared] = array[:, width:]
        residual = norms(rest @ np.append(-coefficients[0, shared], 1.0)[:, None])[:, 0]
        coefficients, columns = coefficients[:, :width], self._rounding
        limit = columns[:, -1] + np.vecdot(np.abs(coefficients + self._known), columns[:, :-1])
        # A row of zeros has no rounding of its own, and draws a shared number to 0 without end.
        residual[residual <= np.maximum(limit, _EXACT_SD**2 * limit.max())] = 0.0
        return Solution(coefficients, errors[:, :width], residual, dependent[:, :width], limit)
