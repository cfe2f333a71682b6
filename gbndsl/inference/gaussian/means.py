"""Posterior means that keep their digits where values are far larger than the noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import CANCELLED, Bools, Floats, unless_cancelled
from gbndsl.inference.gaussian.equations import equations
from gbndsl.inference.gaussian.rounding import LAST_BITS, equation_terms, residuals, two_sum
from gbndsl.inference.gaussian.solver import Solver

_FAR = 1e4
_REFINEMENTS = 8


class Means(NamedTuple):
    """A column for each set of measurements. The means are `values + remainders`.

    `offsets` and `shifts` are the sides of the last solve, which has no shifts if it was the first.
    """

    values: Floats
    remainders: Floats
    misfit: Floats
    offsets: Floats
    shifts: Floats | None


def find_means(solver: Solver, seen: Floats) -> Means:
    """Solve from the prior means; while rounding could show beside an sd, again from the answer.

    Those residuals are summed in twice the precision, so large values cost no digits.
    """
    model, (nodes, noise) = solver.model, solver.measured
    exact, prior = noise == 0, model.means[:, None]
    offsets, shifts = seen - prior[nodes], None
    if len(nodes):
        step, misfit, _, _ = solver.solve(offsets)
    else:
        step, misfit = np.zeros((len(model), seen.shape[1])), np.zeros(seen.shape[1])
    values, remainders = prior + step, np.zeros(step.shape)
    values[nodes[exact]] = seen[exact]
    sizes = np.abs(model.means) + _largest(step)
    for attempt in range(_REFINEMENTS):
        if _is_settled(solver, sizes, values if attempt else None):
            break
        offsets = (seen - values[nodes]) - remainders[nodes]
        shifts = residuals(model, values, remainders)
        step, misfit, _, _ = solver.solve(offsets, shifts)
        values, remainders = two_sum(values, remainders + step)
        values, sizes = unless_cancelled(values, np.abs(step), LAST_BITS), _largest(step)
    if shifts is None and len(nodes) and seen.shape[1] == 1:  # many rows do not repay the passes
        values = unless_cancelled(values, np.abs(prior), LAST_BITS)
        values[nodes[exact]] = seen[exact]
    return Means(values, remainders, misfit, offsets, shifts)


def _largest(matrix: Floats) -> Floats:
    largest: Floats = np.maximum(matrix.max(axis=1), -matrix.min(axis=1))
    return largest


def least_sds(solver: Solver) -> Floats:
    """The less of each node's own sd and its posterior sd, leaving out one that is 0."""
    own, after = solver.model.variances, solver.variances
    return np.sqrt(np.where((own > 0) & (after > 0), np.minimum(own, after), own + after))


def _is_settled(solver: Solver, sizes: Floats, refined: Floats | None) -> bool:
    """Whether rounding in numbers of these sizes is nothing beside each equation's sds."""
    model, sds = solver.model, least_sds(solver)
    reach = _FAR * sds
    if refined is not None:  # what has no sd at all is judged by its value
        terms = equations(model).absolute().at(_largest(refined))
        reach = np.where(sds > 0, reach, CANCELLED * terms)
    return not (equations(model).absolute().at(sizes) > reach).any()


def conflicts(solver: Solver, means: Means, least_terms: Floats | float = 0.0) -> Bools:
    """Redundancies by columns: which of the exact relations fail by more than rounding."""
    model = solver.model
    terms = np.maximum(equation_terms(model, means.values, solver.variances).T, least_terms).T
    return solver.conflicts(residuals(model, means.values, means.remainders), terms)
