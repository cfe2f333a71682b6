"""A network conditioned on which nodes are measured, whatever the values turn out to be."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, batches, runs
from gbndsl.inference.gaussian.equations import WIDE, Forms
from gbndsl.model import GaussianBlock

TRUSTED = 1e-5
"""A sum of covariances must keep this much of its terms, or it is found by a solve instead."""


class Measured(NamedTuple):
    """Nodes seen through noise of these variances. A node is seen exactly (0) at most once."""

    nodes: Ints
    noise: Floats

    @staticmethod
    def exactly(nodes: Ints) -> Measured:
        return Measured(nodes, np.zeros(len(nodes)))


NOTHING_MEASURED = Measured.exactly(np.empty(0, dtype=np.int64))


class Solution(NamedTuple):
    """One column for each right-hand side. Only `adjoint` solves give the last two."""

    values: Floats  # by node
    misfit: Floats  # the squared Mahalanobis distance of the measurements
    multipliers: Floats  # by node's equation
    gains: Floats  # by measurement


class Solver(ABC):
    """Solves `A x - V l = shifts`, `x[measured] - R m = offsets`, `A' l + H' m = forms`.

    A is the equations, V and R the variances, l the multipliers and m the gains. With offsets
    from the prior means, x is the posterior means' offset and `V l` the noises' posterior mean.
    With a form g, x is its posterior covariance with each node, l the derivative of its
    posterior mean by each intercept, and m that by each measurement. With shifts and offsets
    drawn as the noises are, x is a draw from the posterior, less its mean.
    """

    model: GaussianBlock
    measured: Measured
    variances: Floats
    redundancies: int = 0  # exact measurements that the others determine

    @property
    def log_scale(self) -> float:
        """`-ln det(2 pi Cov(measurements)) / 2`: their log density, but for half their misfit."""
        return float(self.log_scale_terms().sum())

    @abstractmethod
    def log_scale_terms(self) -> Floats:
        """`log_scale` as a term at each node, so that unconnected parts can be summed apart."""

    @abstractmethod
    def solve(
        self,
        offsets: Floats | None = None,
        shifts: Floats | None = None,
        forms: Floats | None = None,
        adjoint: bool = False,
    ) -> Solution:
        """Each argument is a matrix with a column for each right-hand side; None is all 0."""

    @abstractmethod
    def covariances(self, first: Ints, second: Ints) -> Floats:
        """Between pairs of nodes. NaN where the pair shares no narrow family or clique."""

    def conflicts(self, residuals: Floats, terms: Floats) -> Bools:
        """Redundancies by columns: which fail, given the equations' residuals and their terms."""
        return np.zeros((0, residuals.shape[1]), dtype=np.bool_)

    def dependence(self, weights: Floats) -> tuple[Floats, Floats]:
        """Equations and measurements that add up to nothing, for sums of the redundancies."""
        width = weights.shape[1]
        return np.zeros((len(self.model), width)), np.zeros((len(self.measured.nodes), width))

    def covariance_matrix(self, nodes: Ints) -> Floats:
        """By a solve for each node, made symmetric and held within `|Cov| <= sd sd`."""
        matrix = np.empty((len(nodes), len(nodes)))
        for batch in batches(len(nodes), len(self.model)):
            forms = Forms.units(nodes[batch]).as_columns(len(self.model))
            matrix[:, batch] = self.solve(forms=forms).values[nodes]
        variances = self.variances[nodes]
        bound = np.outer(np.sqrt(variances), np.sqrt(variances))
        matrix = np.clip(matrix / 2 + matrix.T / 2, -bound, bound)
        np.fill_diagonal(matrix, variances)
        return matrix + 0.0

    def pair_sums(self, first: Forms, second: Forms) -> tuple[Floats, Floats]:
        """`sum g_i h_j Cov(i, j)` for each form g and its partner h, or NaN; and its terms' size.

        That size is `sum |g_i| sd_i` times `sum |h_j| sd_j`.
        """
        sums = np.full(len(first), np.nan)
        narrow = np.flatnonzero((first.lengths <= WIDE) & (second.lengths <= WIDE))
        widest = int(first.lengths[narrow].max(initial=0) * second.lengths[narrow].max(initial=0))
        for batch in batches(len(narrow), widest):
            left, right = first.take(narrow[batch]), second.take(narrow[batch])
            owners = left.owners
            repeats = right.lengths[owners]
            these = np.repeat(np.arange(len(owners)), repeats)
            those = runs(right.starts[owners], repeats)
            terms = self.covariances(left.columns[these], right.columns[those])
            terms = left.values[these] * terms * right.values[those]
            sums[narrow[batch]] = np.bincount(owners[these], terms, len(left))
        sds = np.sqrt(self.variances)
        return sums, first.absolute().at(sds) * second.absolute().at(sds)

    def form_variances(self, forms: Forms) -> Floats:
        """From covariances where that is accurate, else `l' V l + m' R m` by an adjoint solve."""
        variances, terms = self.pair_sums(forms, forms)
        variances[terms == 0] = 0.0
        doubtful = np.flatnonzero(~(variances >= TRUSTED * terms))
        sds = np.sqrt(np.concatenate([self.model.variances, self.measured.noise]))[:, None]
        for batch in batches(len(doubtful), len(self.model)):
            columns = forms.take(doubtful[batch]).as_columns(len(self.model))
            solution = self.solve(forms=columns, adjoint=True)
            parts = sds * np.concatenate([solution.multipliers, solution.gains])
            variances[doubtful[batch]] = np.einsum("ij,ij->j", parts, parts)
        return variances
