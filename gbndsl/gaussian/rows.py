"""Gaussian posteriors for many rows, each with its own cells missing."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import AnyArray, Bools, Floats, Ints, distinct_rows, runs_of
from gbndsl.diagnostics import GbnError
from gbndsl.gaussian.conditioning import condition
from gbndsl.gaussian.equations import WIDE
from gbndsl.gaussian.means import conflicts, find_means
from gbndsl.gaussian.posterior import Findings, Posterior, require_finite
from gbndsl.gaussian.solver import Measured, Solver
from gbndsl.gaussian.sparse import SparseSolver
from gbndsl.graph.copies import unconnected_copies
from gbndsl.model import GaussianModel

_SOLVER_CALL = 1500  # the nodes and arcs that can be factored in the time of one call
_MANY_CALLS = 200
_COPIED_SIZE = 2**18


class Variants(NamedTuple):
    """Other numbers on the same graph, a line for each variant, and the variant of each row."""

    of_row: Ints
    coefficients: Floats
    intercepts: Floats
    variances: Floats


class Conditioned(NamedTuple):
    """Rows of one kind lack the same cells and have the same variant, so share covariances.

    An impossible row has the log density -inf, and NaN for its means.
    """

    means: Floats  # nodes by rows; a cell that is present keeps its value
    log_density: Floats
    kinds: Ints
    covariances: Floats  # kinds by pairs


def condition_rows(
    model: GaussianModel, values: Floats, pairs: Ints, variants: Variants | None = None
) -> Conditioned:
    """`values` is nodes by rows, NaN where missing. Each of `pairs` lies within a family."""
    seen = ~np.isnan(values)
    keys: list[AnyArray] = list(np.packbits(seen, axis=0))
    sizes = [256] * len(keys)
    if variants is not None:
        keys, sizes = [*keys, variants.of_row], [*sizes, len(variants.intercepts)]
    first, kinds = distinct_rows(keys, sizes)
    found = Conditioned(
        values.copy(), np.empty(len(kinds)), kinds, np.zeros((len(first), len(pairs)))
    )
    rare = _rare_kinds(model, variants, np.bincount(kinds))
    with np.errstate(all="ignore"):
        common = np.flatnonzero(~rare[kinds])
        for _, cases in runs_of(kinds[common]):
            rows = common[cases]
            numbers = model if variants is None else _copies(model, variants, rows[:1])
            _solve_alike(numbers, rows, np.flatnonzero(seen[:, rows[0]]), pairs, found)
        rows, step = np.flatnonzero(rare[kinds]), max(_COPIED_SIZE // model.dag.size, 1)
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            _solve_side_by_side(_copies(model, variants, chunk), chunk, pairs, found)
    return found


def _rare_kinds(model: GaussianModel, variants: Variants | None, counts: Ints) -> Bools:
    """The kinds with too few rows to repay a solver each, if there are many of them."""
    rare: Bools = (counts - 1) * model.dag.size < _SOLVER_CALL
    variances = model.variances if variants is None else variants.variances
    is_plain = variances.all() and np.diff(model.dag.starts).max() < WIDE
    return rare & bool(is_plain and rare.sum() >= _MANY_CALLS)


def _solve_alike(
    model: GaussianModel, rows: Ints, seen: Ints, pairs: Ints, found: Conditioned
) -> None:
    """One factor, with a right-hand side for each row."""
    prior = require_finite(model, model.means, "mean")
    solver = condition(model, Measured.exactly(seen))
    require_finite(model, solver.variances, "variance")
    solved, log_scale = find_means(solver, found.means[np.ix_(seen, rows)]), solver.log_scale
    if solver.redundancies:  # a cell that the others determine adds nothing to the density
        log_scale = Posterior(model, Findings(seen, np.zeros(len(seen)), prior[seen])).log_scale
    means = solved.values
    log_density = _finite(log_scale - solved.misfit / 2, means)
    if solver.redundancies:
        impossible = conflicts(solver, solved).any(axis=0)
        means[:, impossible], log_density[impossible] = np.nan, -np.inf
    found.means[:, rows], found.log_density[rows] = means, log_density
    found.covariances[found.kinds[rows[0]]] = _covariances(solver, pairs)


def _covariances(solver: Solver, pairs: Ints) -> Floats:
    first, second = pairs.T
    covariances: Floats = solver.variances[first]
    apart = np.flatnonzero(first != second)
    if len(apart):
        covariances[apart] = solver.covariances(first[apart], second[apart])
    if (wide := np.isnan(covariances)).any():
        nodes, places = np.unique(pairs[wide], return_inverse=True)
        covariances[wide] = solver.covariance_matrix(nodes)[tuple(places.reshape(-1, 2).T)]
    return covariances


class _SideBySide(SparseSolver):
    def log_spreads(self) -> Floats:
        """By node: the logs of the pivots' variances, which sum to the posterior's determinant."""
        logs = np.zeros(len(self.model))
        logs[self._free] = np.log(2 * math.pi * self._factor.noise[self._factor.pattern.position])
        return logs


def _solve_side_by_side(copies: GaussianModel, rows: Ints, pairs: Ints, found: Conditioned) -> None:
    """One factor of a network with a copy for each row.

    A row's density is the joint density at its posterior mean, over the posterior's there.
    """
    count, cells = len(found.means), found.means[:, rows].T.ravel()
    seen = np.flatnonzero(~np.isnan(cells))
    solver = _SideBySide(copies, Measured.exactly(seen))
    solution = solver.solve(cells[seen, None], copies.intercepts[:, None], adjoint=True)
    variances = copies.variances
    misfits = solution.multipliers[:, 0] * variances * solution.multipliers[:, 0]
    terms = solver.log_spreads() - np.log(2 * math.pi * variances) - misfits
    means = solution.values.reshape(len(rows), count).T
    found.log_density[rows] = _finite(terms.reshape(len(rows), count).sum(axis=1) / 2, means)
    found.means[:, rows] = means
    unknown = np.isnan(cells).reshape(len(rows), count)
    copy, pair = np.nonzero(unknown[:, pairs[:, 0]] & unknown[:, pairs[:, 1]])
    found.covariances[found.kinds[rows[copy]], pair] = solver.covariances(
        *(pairs[pair].T + count * copy)
    )


def _copies(model: GaussianModel, variants: Variants | None, rows: Ints) -> GaussianModel:
    """A network of unconnected copies, each with the numbers of one of the rows."""
    if variants is None:
        plain = model.coefficients, model.intercepts, model.variances
        numbers = [np.tile(each, len(rows)) for each in plain]
    else:
        numbers = [each[variants.of_row[rows]].ravel() for each in variants[1:]]
    dag = unconnected_copies(model.dag, len(rows))
    coefficients, intercepts, variances = numbers
    return GaussianModel(model.names * len(rows), dag, coefficients, intercepts, variances)


def _finite(log_density: Floats, means: Floats) -> Floats:
    if not (np.isfinite(log_density).all() and np.isfinite(means).all()):
        raise GbnError(
            "a row is so far from what the network expects that its density overflows",
            hint="check the units of the data, and look for a code that stands for a missing cell",
        )
    return log_density
