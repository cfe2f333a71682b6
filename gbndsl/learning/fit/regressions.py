"""Solving a stack of regressions in which some numbers are fixed, or shared between rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Bools, Floats
from gbndsl.learning.fit.squares import Solution, norms, pinned, solve, triangular

_MOST_REWEIGHTINGS = 200
_NEARLY_EXACT = 1e-6
_NEAR_NOISE = 10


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


def degrees_of_freedom(counts: Floats, constraints: Constraints) -> tuple[Floats, Floats]:
    """The coefficients that each regression pays for, and the rows that this leaves it."""
    shared = constraints.shared[:-1].sum() * counts / max(counts.sum(), 1e-300)
    free = constraints.own[:, :-1].sum(axis=1) + shared
    return free, counts - free


def regress(factors: Floats, counts: Floats, constraints: Constraints) -> Regressions:
    """Least squares, with the variance RSS / (rows - coefficients), as bnlearn has it."""
    known, fixed, shared = constraints
    free, freedom = degrees_of_freedom(counts, constraints)

    def sds_from(residual: Floats) -> Floats:
        if shared[-1]:
            return np.full(len(counts), np.hypot.reduce(residual) / np.sqrt(freedom.sum()))
        return np.where(fixed[:, -1], known[:, -1], residual / np.sqrt(np.maximum(freedom, 1e-9)))

    if shared[:-1].any():
        sharing = _Sharing(factors, constraints)
        sds = np.ones(len(counts))
        for _ in range(_MOST_REWEIGHTINGS):
            solution = sharing.solve(sds)
            before, sds = sds, sds_from(solution.residual)
            if np.allclose(sds, before, rtol=1e-12, atol=0):
                break
    else:
        solution = solve(pinned(factors, fixed[:, :-1], known[:, :-1]) if fixed.any() else factors)
        sds = sds_from(solution.residual)
    left = np.where(fixed[:, -1], np.inf, freedom.sum() if shared[-1] else freedom)
    numbers = np.where(fixed, known, np.column_stack([solution.coefficients, sds]))
    errors = np.column_stack([solution.errors, 1 / np.sqrt(2 * np.maximum(left, 1e-9))])
    return Regressions(numbers, errors * sds[:, None], free, left, solution.dependent)


def idle_parents(factors: Floats, counts: Floats, numbers: Floats) -> Bools:
    """In equations that are all but exact, the coefficients that are only what is left of noise.

    EM would solve such an equation for the idle parent's missing cells, and get nonsense.
    """
    variation = norms(factors[:, 1:])
    residual = numbers[:, -1:] * np.sqrt(counts)[:, None]
    shares = np.abs(numbers) * variation
    negligible = _NEARLY_EXACT * variation[:, -1:]
    idle = (residual < negligible) & (shares < _NEAR_NOISE * negligible)
    idle[:, [0, -1]] = False
    return np.asarray(idle)


def settle_point_masses(solved: Regressions, extremes: Floats, constraints: Constraints) -> None:
    """A row whose child has only one value gets exactly that value, and the sd 0.

    Least squares would miss it by rounding, and EM would only ever approach it.
    """
    masses = np.zeros_like(solved.numbers)
    masses[:, 0] = extremes[0]
    allowed = constraints.own | (constraints.fixed & (constraints.known == masses))
    rows = (extremes[0] == extremes[1]) & allowed.all(axis=1)
    solved.numbers[rows], solved.errors[rows] = masses[rows], 0.0


def regression_step(factors: Floats, counts: Floats, before: Floats, after: Floats) -> float:
    """The largest move of a regression's line or of its sd, in standard errors."""
    change, sds = after - before, np.maximum(after[:, -1], before[:, -1])
    line = norms(factors[:, :, :-1] @ change[:, :-1, None])[:, 0]
    moves = np.hypot(line, np.sqrt(2 * counts) * change[:, -1])
    return float((moves[sds > 0] / sds[sds > 0]).max(initial=0))


class _Sharing:
    """Each row's own columns are eliminated first; what remains is pooled, weighted by 1 / sd."""

    def __init__(self, factors: Floats, constraints: Constraints) -> None:
        known, fixed = constraints.known[:, :-1], constraints.fixed[:, :-1]
        shared = constraints.shared[:-1]
        self._width, self._shared = len(shared), np.flatnonzero(shared)
        own = pinned(factors, fixed | shared, np.where(fixed, known, 0.0), square=False)
        common = np.zeros((*own.shape[:2], len(self._shared)))
        common[:, : factors.shape[1]] = factors[:, :, self._shared]
        self._factors = triangular(np.concatenate([own[:, :, :-1], common, own[:, :, -1:]], axis=2))

    def solve(self, sds: Floats) -> Solution:
        width, shared = self._width, self._shared
        rest = self._factors[:, width:, width:]
        sds = np.maximum(sds, 1e-8 * sds.max()) if sds.any() else np.ones(len(sds))
        pooled = triangular((rest / sds[:, None, None]).reshape(1, -1, rest.shape[2]))
        whole = self._factors.copy()
        whole[:, width:, width:] = pooled * sds[:, None, None]
        coefficients, errors, _, dependent = solve(whole)
        for array in (coefficients, errors, dependent):
            array[:, shared] = array[:, width:]
        residual = norms(rest @ np.append(-coefficients[0, shared], 1.0)[:, None])[:, 0]
        return Solution(coefficients[:, :width], errors[:, :width], residual, dependent[:, :width])
