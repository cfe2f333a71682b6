"""Conditioning in covariance form with BLAS, for small networks and those with heavy fill.

It checks each sum for cancellation, and is used only when none loses more than a few digits.
"""

from __future__ import annotations

import math

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gaussian.effects import Effects
from gbndsl.gaussian.forms import batches
from gbndsl.gaussian.solver import TRUSTED, Measured, Solution, Solver, by_copy

_PRIOR_GROWTH = 1e3


class CovarianceSolver(Solver):
    """The measurements' covariance is `O V O' + R`, where O is their rows of the effects."""

    def __init__(self, effects: Effects, measured: Measured) -> None:
        self.model, self.measured, self._effects = effects.model, measured, effects
        self.variances = effects.variances
        sds = np.sqrt(self.variances)
        self.accurate = bool(((effects.terms <= _PRIOR_GROWTH * sds) & np.isfinite(sds)).all())
        self._logs: Floats = np.zeros(0)
        self._observe(sds)

    def _observe(self, sds: Floats) -> None:
        nodes, noise = self.measured
        spread = np.sqrt(self.variances[nodes] + noise)
        self._units = np.ldexp(1.0, -np.frexp(spread)[1])  # powers of two, which round nothing
        self._seen = self._effects.rows(nodes) * self._units[:, None]
        self._cross = self._effects.apply((self._seen * self.model.variances).T)
        self._gain = self._cross
        self._precision: Floats = np.zeros((len(nodes), len(nodes)))
        if not (len(nodes) and self.accurate):
            return
        covariance = self._cross[nodes] * self._units[:, None]
        covariance.flat[:: len(nodes) + 1] += noise * self._units * self._units
        try:
            pivots = np.linalg.cholesky(covariance).diagonal()
            self._precision[:] = np.linalg.inv(covariance)
        except np.linalg.LinAlgError:
            self.accurate = False
            return
        self._logs = -np.log(pivots / self._units * math.sqrt(2 * math.pi))
        self._gain = gain = self._cross @ self._precision
        self.variances = self.variances - np.einsum("ij,ij->i", gain, self._cross)
        terms = sds * sds + np.einsum("ij,ij->i", gain, gain)
        exact = nodes[noise == 0]
        self.variances[exact] = terms[exact] = 0.0
        self.accurate = bool(
            (self.variances >= 10 * TRUSTED * terms).all()
            and 10 * TRUSTED * np.abs(self._precision).max() < 1
        )

    def log_scales(self, copies: int) -> Floats:
        return by_copy(self._logs, copies)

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
            multipliers = self._effects.apply(forms, transposed=True)
        pushes = self.model.variances[:, None] * multipliers
        if shifts is not None:
            pushes += shifts
        surprise = self._seen @ pushes - offsets * self._units[:, None]
        gains = self._precision @ surprise
        values = 0.0 - self._cross @ gains
        if shifts is not None or forms is not None:
            values += self._effects.apply(pushes)
        values[nodes[noise == 0]] = offsets[noise == 0]
        if adjoint:
            multipliers -= self._seen.T @ gains
        misfit = np.einsum("ij,ij->j", gains, surprise)
        return Solution(values, misfit, multipliers, gains * self._units[:, None])

    def covariances(self, first: Ints, second: Ints) -> Floats:
        found = self._effects.covariances(first, second)
        for batch in batches(len(first), 8 * len(self._units)):
            pairs = self._gain[first[batch]], self._cross[second[batch]]
            found[batch] -= np.einsum("ij,ij->i", *pairs)
        return np.where((self.variances[first] == 0) | (self.variances[second] == 0), 0.0, found)
