"""Conditioning in covariance form with BLAS, for small or dense networks.

It checks each sum for cancellation, and is used only when none loses more than a few digits.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gaussian.solver import TRUSTED, Measured, Solution, Solver
from gbndsl.model import GaussianModel

_BLOCK = 40
_PRIOR_GROWTH = 1e3


class DenseSolver(Solver):
    """x = T (intercepts + noise). The measurements' covariance is `O V O' + R`, O from T's rows."""

    def __init__(self, model: GaussianModel, measured: Measured) -> None:
        self.model, self.measured = model, measured
        dag, noise = model.dag, model.variances
        in_order = bool((dag.parents < dag.children).all())
        place = np.arange(len(model)) if in_order else np.argsort(dag.order)
        effects = np.zeros((len(model), len(model)))
        rows = np.repeat(place * len(model), np.diff(dag.starts))
        rows += dag.parents if in_order else place[dag.parents]
        effects.ravel()[rows] = model.coefficients
        direct = np.abs(effects)
        _accumulate(effects)
        self._effects = effects if in_order else effects[place][:, place]
        self.variances = np.einsum("j,ij,ij->i", noise, self._effects, self._effects)
        sds = np.sqrt(self.variances)
        terms = (direct @ sds[dag.order])[place]
        self.accurate = bool((terms <= _PRIOR_GROWTH * sds).all() and np.isfinite(sds).all())
        self._log_scale = 0.0
        self._observe(sds)

    def _observe(self, sds: Floats) -> None:
        nodes, noise = self.measured
        spread = np.sqrt(self.variances[nodes] + noise)
        self._units = np.ldexp(1.0, -np.frexp(spread)[1])  # powers of two, which round nothing
        self._seen = self._effects[nodes] * self._units[:, None]
        self._cross = self._effects @ (self._seen * self.model.variances).T
        self._precision = np.zeros((len(nodes), len(nodes)))
        if not (len(nodes) and self.accurate):
            return
        covariance = self._cross[nodes] * self._units[:, None]
        covariance.flat[:: len(nodes) + 1] += noise * self._units * self._units
        try:
            pivots = np.linalg.cholesky(covariance).diagonal()
            self._precision = np.linalg.inv(covariance)
        except np.linalg.LinAlgError:
            self.accurate = False
            return
        self._log_scale = -float(np.log(pivots / self._units * math.sqrt(2 * math.pi)).sum())
        gain = self._cross @ self._precision
        self.variances = self.variances - np.einsum("ij,ij->i", gain, self._cross)
        terms = sds * sds + np.einsum("ij,ij->i", gain, gain)
        exact = nodes[noise == 0]
        self.variances[exact] = terms[exact] = 0.0
        self.accurate = bool(
            (self.variances >= 10 * TRUSTED * terms).all()
            and 10 * TRUSTED * np.abs(self._precision).max() < 1
        )

    @property
    def log_scale(self) -> float:
        return self._log_scale

    def solve(
        self,
        offsets: Floats | None = None,
        shifts: Floats | None = None,
        forms: Floats | None = None,
        adjoint: bool = False,
    ) -> Solution:
        nodes, noise = self.measured
        width = next(side.shape[1] for side in (offsets, shifts, forms) if side is not None)
        offsets = np.zeros((len(nodes), width)) if offsets is None else offsets
        multipliers = np.zeros((len(self.model), width))
        if forms is not None:
            multipliers = self._effects.T @ forms
        pushes = self.model.variances[:, None] * multipliers
        if shifts is not None:
            pushes += shifts
        surprise = self._seen @ pushes - offsets * self._units[:, None]
        gains = self._precision @ surprise
        values = 0.0 - self._cross @ gains
        if shifts is not None or forms is not None:
            values += self._effects @ pushes
        values[nodes[noise == 0]] = offsets[noise == 0]
        if adjoint:
            multipliers -= self._seen.T @ gains
        misfit = np.einsum("ij,ij->j", gains, surprise)
        return Solution(values, misfit, multipliers, gains * self._units[:, None])

    @cached_property
    def _covariance(self) -> Floats:
        matrix: Floats = (self._effects * self.model.variances) @ self._effects.T
        matrix -= self._cross @ self._precision @ self._cross.T
        matrix[self.variances == 0] = matrix[:, self.variances == 0] = 0.0
        return matrix

    def covariances(self, first: Ints, second: Ints) -> Floats:
        return self._covariance[first, second]


def _accumulate(matrix: Floats) -> None:
    """Turn direct effects B, strictly lower triangular, into total effects `(I - B)^-1`."""
    size = len(matrix)
    if size <= _BLOCK:  # an upper triangle needs no row exchange, so zeros stay exact
        matrix[:] = np.linalg.inv(np.eye(size) - matrix.T).T
        return
    half = size // 2
    _accumulate(matrix[:half, :half])
    _accumulate(matrix[half:, half:])
    matrix[half:, :half] = matrix[half:, half:] @ (matrix[half:, :half] @ matrix[:half, :half])
