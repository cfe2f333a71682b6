"""Vague priors in covariance form, which would otherwise lose all their digits to cancellation.

The network is solved with moderate variances at those roots. The rest of each variance belongs to
an unknown addition to the root's intercept, which is estimated on top (de Jong's augmentation).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints
from gbndsl.inference.gaussian.equations import (
    TRUSTED,
    Measured,
    Solution,
    Solver,
    column_count,
    remembered,
)
from gbndsl.inference.gaussian.fronts import FrontSolver
from gbndsl.inference.gaussian.schedule import FrontSchedule
from gbndsl.model import GaussianBlock

_MODERATE = 10  # times what the root's children and readings would leave of its variance
_ROOTS_PER_SLOT = 8
_NEGLIGIBLE = 1e-7  # in sds, so 1e-14 of a variance


def with_vague_roots(
    model: GaussianBlock, measured: Measured, plan: FrontSchedule, factored: Callable[[], Solver]
) -> Solver | None:
    """None if no root is vague, or very many are, or if this way loses digits too."""
    dag, variances, (seen, noise) = model.dag, model.variances, measured
    is_root = (np.diff(dag.starts) == 0) & (variances > 0)
    is_root[seen[noise == 0]] = False
    arcs = np.flatnonzero(is_root[dag.parents])
    below, roots = variances[dag.children[arcs]], np.flatnonzero(is_root)
    if not below.all():  # an exact child passes the root on, so take a typical noise for it
        below[below == 0] = np.median(variances[variances > 0]) if len(roots) else 1.0
    precisions = np.append(model.coefficients[arcs] ** 2 / below, 1 / noise[noise > 0])
    totals = np.bincount(np.append(dag.parents[arcs], seen[noise > 0]), precisions, len(model))
    roots = roots[variances[roots] * totals[roots] > 2 * _MODERATE]
    fits = 32 * len(roots) * len(model) <= limits.memory_budget()
    if not (fits and 0 < len(roots) <= _ROOTS_PER_SLOT * plan.width):
        return None
    moderate = variances.copy()
    moderate[roots] = _MODERATE / totals[roots]
    tamed = remembered(
        model.derived(with_vague_roots, dict),
        (roots, moderate[roots]),
        lambda: model.replace(spreads=moderate, by_sd=None),
    )
    inner = FrontSolver(tamed, measured, plan, factored)
    solver = VagueSolver(model, inner, roots) if inner.accurate else None
    return solver if solver and solver.accurate else None


class VagueSolver(Solver):
    """In units of the moderate sds, the additions have the prior variances E.

    With D their effects on the inner solver's means, and J the findings' information about them,
    their posterior covariance is `W = (E^-1 + J)^-1`, and every covariance gains `D W D'`.
    J is the square of their effects on the innovations. It is never formed, since that would cost
    twice the digits in a direction that the findings hardly see.
    """

    def __init__(self, model: GaussianBlock, inner: FrontSolver, roots: Ints) -> None:
        self.model, self.measured, self._inner, self._roots = model, inner.measured, inner, roots
        moderate = inner.model.variances[roots]
        self._sds, self._excess = np.sqrt(moderate), model.variances[roots] / moderate - 1
        # W is at most the excess, and is refused past 1 / weakest^2. It magnifies what is left out.
        weakest = max(10 * TRUSTED, 1 / math.sqrt(self._excess.max()))
        moved, effects, innovations = inner.effects(roots, self._sds, _NEGLIGIBLE * weakest)
        lines = np.concatenate([innovations, np.diag(1 / np.sqrt(self._excess))])
        self.accurate = bool(np.isfinite(lines).all() and np.isfinite(self._excess).all())
        if self.accurate:
            factor = np.asarray(np.linalg.qr(lines, mode="r"))
            _, strengths, axes = np.linalg.svd(factor)
            self.accurate = bool(strengths[-1] >= 10 * TRUSTED)
            self._root, self._pivots = axes.T / strengths, np.abs(factor.diagonal())
            effects = effects @ self._root
            self.variances = inner.variances.copy()
            self.variances[moved] += np.einsum("ij,ij->i", effects, effects)

    def log_scale_terms(self) -> Floats:
        """The inner ones, less `ln det(I + E J) / 2` shared among the roots by its pivots."""
        terms = self._inner.log_scale_terms()
        terms[self._roots] -= np.log(self._pivots) + np.log(self._excess) / 2
        return terms

    def solve(
        self,
        offsets: Floats | None = None,
        shifts: Floats | None = None,
        forms: Floats | None = None,
        adjoint: bool = False,
    ) -> Solution:
        """A first solve gives the roots' scores l. The additions are then `W (l + E^-1 shifts)`."""
        roots, sds, excess = self._roots, self._sds[:, None], self._excess[:, None]
        width = column_count(offsets, shifts, forms)
        shifts = np.zeros((len(self.model), width)) if shifts is None else shifts.copy()
        expected, shifts[roots] = shifts[roots] / sds, 0.0
        scores = self._inner.solve(offsets, shifts, forms, adjoint=True).multipliers[roots] * sds
        added = self._root @ (self._root.T @ (scores + expected / excess))
        shifts[roots] = added * sds
        found = self._inner.solve(offsets, shifts, forms, adjoint)
        own = (added - expected) / excess
        if adjoint:
            found.multipliers[roots] = own / sds
        return found._replace(misfit=found.misfit + (own * (added - expected)).sum(axis=0))

    def covariances(self, first: Ints, second: Ints) -> Floats:
        return self._inner.covariances(first, second)
