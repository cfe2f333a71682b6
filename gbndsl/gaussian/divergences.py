"""KL, Hellinger and Wasserstein between the posteriors of two networks.

A few well-conditioned targets go by their moments, whose changes are found directly, so that a
tiny edit keeps its digits. Anything else goes by factors, which are sparse and take exact nodes.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gbndsl import limits
from gbndsl.arrays import Floats, Ints
from gbndsl.diagnostics import ImpossibleEvidence
from gbndsl.gaussian.changes import Change, compare
from gbndsl.gaussian.forms import Forms, batches
from gbndsl.gaussian.kl import excess_over_log, kl_shares
from gbndsl.gaussian.posterior import Posterior
from gbndsl.gaussian.solver import TRUSTED
from gbndsl.limits import overflow
from gbndsl.model import GaussianModel

_FEW_TARGETS = 200
_MOST_CELLS = 4_000_000
_SLIGHT = 1e-5


class Distance(NamedTuple):
    value: float
    notes: tuple[str, ...] = ()


class Comparison:
    """Two posteriors given the same findings. `change` is measured from the means `origin`.

    `targets` are free nodes. With `whole`, they hold every free node that the change touches,
    and stand for all: given them, the rest have the same distribution in both.
    """

    def __init__(
        self,
        first: Posterior,
        second: GaussianModel,
        change: Change,
        origin: Floats,
        targets: Ints,
        whole: bool,
    ) -> None:
        self._first, self._change, self._targets, self._whole = first, change, targets, whole
        self._origin = origin
        try:
            self._second = Posterior(second, first.findings)
        except ImpossibleEvidence as error:
            raise error.reworded("in the edited network, ") from None

    def kl(self) -> Distance:
        if self._whitened is None:
            return _network_kl(*self._networks)
        growth, ratio, move = self._whitened
        terms = excess_over_log(-growth / ratio, 1 / ratio) + move * move / ratio
        return Distance(float(terms.sum()) / 2)

    def hellinger(self) -> Distance:
        if self._whitened is not None:
            growth, ratio, move = self._whitened
            terms = np.log1p(growth * growth / (4 * ratio)) + move * move / (1 + ratio)
            return Distance(math.sqrt(-math.expm1(-float(terms.sum()) / 4)))
        from gbndsl.gaussian.triangles import geometric_mean

        first, second, sizes = self._networks
        if ((first.variances == 0) != (second.variances == 0)).any():
            return Distance(1.0)
        # -ln of the overlap is the mean KL from the geometric mean to each: nothing cancels.
        between = geometric_mean(first, second)
        total = _network_kl(between, first, sizes).value + _network_kl(between, second, sizes).value
        return Distance(math.sqrt(-math.expm1(-total / 2)))

    def wasserstein(self) -> Distance:
        move, change = self._moves[self._targets], self._change
        if not (len(change.forms.columns) or change.widenings.any()):
            return Distance(math.hypot(*move))
        limits.require_memory(100 * len(move) ** 2, "the Wasserstein distance of so many nodes")
        if self._whitened is not None and np.abs(self._whitened[0]).max() < _SLIGHT:
            covariance, growth = self._covariances
            values, axes = np.linalg.eigh(covariance + growth / 2)
            if values[0] > 1e-10 * values[-1]:
                steps = axes.T @ growth @ axes / np.sqrt(2 * np.add.outer(values, values))
                return Distance(math.hypot(*move, _norm(steps)))
        first, second = (_root(network) for network in self._networks[:2])
        return Distance(math.hypot(*move, _least_gap(first, second)))

    def _response(self, values: Floats, multipliers: Floats, offsets: Floats) -> Floats:
        """How a solution of the first network's equations moves in the second's."""
        nodes, forms, _, widenings = self._change
        shifts = np.zeros_like(values)
        shifts[nodes] = widenings[:, None] * multipliers[nodes] - forms.at(values) - offsets
        pulls = -forms.combined(multipliers[nodes], len(values))
        return self._second.solver.solve(shifts=shifts, forms=pulls).values

    @cached_property
    def _moves(self) -> Floats:
        """The second's posterior means less the first's."""
        first, second = self._first, self._second
        offsets = first.model.means - self._origin + first.moves
        moves = self._response(
            offsets[:, None], first.multipliers[:, None], self._change.offsets[:, None]
        )[:, 0]
        plain = second.means - first.means
        slight = np.abs(plain) <= 1e-3 * (np.abs(first.means) + np.sqrt(first.variances))
        return np.where(
            slight & (self._gentle | (np.abs(moves - plain) < 1e-14 * self._sizes)), moves, plain
        )

    @cached_property
    def _sizes(self) -> Floats:
        """The size of what each posterior mean was computed from."""
        first = self._first
        sizes: Floats = np.abs(first.means) + np.abs(first.model.means) + np.sqrt(first.variances)
        return sizes

    @cached_property
    def _gentle(self) -> bool:
        """Whether no variance changes so much that the response would cancel."""
        old = self._first.model.variances[self._change.nodes]
        return bool((np.abs(self._change.widenings) <= old / 2).all())

    @cached_property
    def _covariances(self) -> tuple[Floats, Floats]:
        """The targets' covariance in the first, and what the second adds to it."""
        targets, solver, count = self._targets, self._first.solver, len(self._origin)
        covariance = solver.covariance_matrix(targets)
        growth = self._second.solver.covariance_matrix(targets) - covariance
        sds = np.sqrt(covariance.diagonal())
        if self._gentle and (np.abs(growth) <= 1e-2 * np.outer(sds, sds)).all():
            for batch in batches(len(targets), count):
                forms = Forms.units(targets[batch]).as_columns(count)
                values, _, multipliers, _ = solver.solve(forms=forms, adjoint=True)
                growth[:, batch] = self._response(values, multipliers, np.zeros(1))[targets]
        return covariance, growth / 2 + growth.T / 2

    @cached_property
    def _whitened(self) -> tuple[Floats, Floats, Floats] | None:
        """On axes where the first is standard: the second's variance less 1, variance and mean."""
        count, sds = len(self._targets), np.sqrt(self._first.variances[self._targets])
        if (count > _FEW_TARGETS and count * len(self._origin) > _MOST_CELLS) or not sds.all():
            return None
        if self._first.solver.redundancies or self._second.solver.redundancies:
            return None
        covariance, growth = (each / sds / sds[:, None] for each in self._covariances)
        values, axes = np.linalg.eigh(covariance)
        if values[0] < TRUSTED or not np.isfinite(growth).all():
            return None
        whitening = axes / np.sqrt(values)
        growths, axes = np.linalg.eigh(whitening.T @ growth @ whitening)
        if (1 + growths[0]) * values[0] < TRUSTED * max(1.0, growths[-1]):
            return None
        return growths, 1 + growths, (self._moves[self._targets] / sds) @ whitening @ axes

    @cached_property
    def _networks(self) -> tuple[GaussianModel, GaussianModel, Floats]:
        from gbndsl.gaussian.triangles import Triangles

        triangles = Triangles(
            self._first.model,
            self._first.findings.measured,
            None if self._whole else self._targets,
            (self._second.model, self._change.nodes),
        )
        first, second = triangles.networks
        second = second.replace(locations=triangles.spread_out(self._moves))
        return first, second, triangles.spread_out(self._sizes, absolute=True)


def _network_kl(first: GaussianModel, second: GaussianModel, sizes: Floats) -> Distance:
    shares = kl_shares(first, second, compare(first, second, sizes))
    return Distance(shares.total, shares.notes)


def _root(network: GaussianModel) -> Floats:
    """L with `L L'` the covariance of a network whose parents come first."""
    dag = network.dag
    upper = np.eye(len(network))
    upper[dag.parents, dag.children] = -network.coefficients
    root: Floats = np.linalg.inv(upper).T * np.sqrt(network.variances)
    if not np.isfinite(root).all():
        raise overflow("the Wasserstein distance")
    return root


def _least_gap(first: Floats, second: Floats) -> float:
    """The least norm of `first R - second` over rotations R.

    The polar factor is the exact answer, but it squares the roots and so blurs their small
    directions. For nearly equal roots, a Cayley rotation from the linearised problem does better.
    """
    scale = max(np.abs(first).max(), np.abs(second).max()) or 1.0
    left, _, right = np.linalg.svd((second / scale).T @ (first / scale))
    gap = _norm(first - second @ left @ right)
    if gap > _SLIGHT * scale:
        return gap
    left, sizes, right = np.linalg.svd((first + second) / (2 * scale))
    step, sizes = left.T @ (second - first) @ right.T / scale, sizes[:, None]
    squares = sizes**2 + sizes.T**2
    turn = np.where(squares > 0, (sizes * step - (sizes * step).T) / squares, 0.0)
    residual = np.linalg.solve(np.eye(len(turn)) - turn / 2, (step - sizes * turn).T)
    return min(gap, float(scale) * _norm(residual))


def _norm(matrix: Floats) -> float:
    scale = float(np.abs(matrix).max(initial=0))
    return scale and scale * float(np.linalg.norm(matrix / scale))
