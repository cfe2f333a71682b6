"""Choosing the solver that suits a network."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from gbndsl import limits
from gbndsl.arrays import Ints
from gbndsl.gaussian.covariance_form import CovarianceSolver
from gbndsl.gaussian.effects import SMALL, DenseEffects, Effects, SweptEffects
from gbndsl.gaussian.equations import ancestral, equations
from gbndsl.gaussian.forms import Forms
from gbndsl.gaussian.solver import NOTHING_MEASURED, Measured, Solver
from gbndsl.gaussian.sweeps import sweep
from gbndsl.model import GaussianModel

_BYTES_PER_CELL = 40
_SAMPLE = 32

# Work is counted in multiplications of the sparse factor's kind.
_BLAS_ADVANTAGE = 200
_SWEEP_STEP = 5
_LIGHT_WORK_EACH = 1_000


@np.errstate(all="ignore")
def condition(
    model: GaussianModel, measured: Measured = NOTHING_MEASURED, cliques: Forms | None = None
) -> Solver:
    """A solver for these measurements, which knows the covariances within each of `cliques`."""
    count = len(model)
    fits = _BYTES_PER_CELL * count**2 <= limits.memory_budget()
    is_dense = count <= SMALL or (fits and model.dag.arc_count > count**2 / 100)
    solver = _in_covariance_form(DenseEffects, model, measured) if is_dense else None
    if solver:
        return solver
    from gbndsl.gaussian.sparse import SparseSolver, TooMuchFill

    if not is_dense:
        seen = len(measured.nodes)
        dense = count**2 * (count / 2 + 2 * seen) / _BLAS_ADVANTAGE if fits else np.inf
        with suppress(TooMuchFill):
            return SparseSolver(
                model, measured, cliques, min(_LIGHT_WORK_EACH * model.dag.size, dense)
            )
        swept = _swept_work(model, seen, min(dense, limits.FACTOR_WORK))
        if min(dense, swept) < limits.FACTOR_WORK:
            with suppress(TooMuchFill):
                return SparseSolver(model, measured, cliques, min(dense, swept))
            solver = _in_covariance_form(
                DenseEffects if dense < swept else SweptEffects, model, measured
            )
    return solver or SparseSolver(model, measured, cliques)


def prior_over(whole: GaussianModel, nodes: Ints, cliques: Forms) -> tuple[Solver, Ints]:
    """A prior that knows the covariances within a clique at each of these nodes, and its nodes.

    If the cliques lie within the nodes' families and need most of the network, it is kept.
    """
    model, kept = ancestral(whole, cliques.columns)
    if 2 * len(model) > len(whole):
        rows = equations(whole).take(nodes)
        asked, known = (each.owners * len(whole) + each.columns for each in (cliques, rows))
        if np.isin(asked, known).all():
            return whole.derived(prior_over, lambda: condition(whole)), np.arange(len(whole))
    cliques = cliques._replace(columns=np.searchsorted(kept, cliques.columns))
    return condition(model, cliques=cliques), kept


def _swept_work(model: GaussianModel, seen: int, ceiling: float) -> float:
    """Estimated from a sample of nodes, to within a factor of 4; infinite past the ceiling."""
    count = len(model)
    if _BYTES_PER_CELL * count * seen > limits.memory_budget():
        return np.inf
    sample = Forms.units(model.dag.order[np.linspace(0, count - 1, _SAMPLE).astype(np.int64)])
    steps = 64.0
    while _SWEEP_STEP * steps * count < ceiling:
        if not np.isnan(sweep(model, sample, sample.columns, steps * _SAMPLE)[1][-1]):
            solves = 2 * seen * model.dag.size + 4 * count * seen**2 / _BLAS_ADVANTAGE
            return _SWEEP_STEP * steps * count + solves
        steps *= 4
    return np.inf


def _in_covariance_form(
    effects: Callable[[GaussianModel], Effects], model: GaussianModel, measured: Measured
) -> Solver | None:
    try:
        solver = CovarianceSolver(effects(model), measured)
    except np.linalg.LinAlgError:  # overflow
        return None
    return solver if solver.accurate else None
