"""A Gaussian node's rows: their moments, the KL of removing each arc, and their tolerances.

In a row of probability w, the node is y = c + b' x + noise of variance v. The joint KL of a change
to the row is w [ln(v' / v) + (v + E (the change in c + b' x)^2) / v' - 1] / 2.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import (
    Bools,
    Floats,
    Ints,
    unless_cancelled,
)
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.mixtures import mixture_moments
from gbndsl.core.names import spell
from gbndsl.inference.distances import excess_over_log, weighted
from gbndsl.inference.mixed.configurations import (
    configuration_count,
    projected,
    rows_of,
    switches_of,
)
from gbndsl.inference.mixed.distances import standardised
from gbndsl.inference.mixed.posterior import Mixture, NodeGroup, group_mixtures, posterior_of
from gbndsl.inference.roots import TOLERANCE, narrowed_brackets
from gbndsl.model import NO_EVIDENCE, Model
from gbndsl.model.entries import Entry, EntryColumns, Kind

_COLLINEAR = 1e-13


class SwitchedFamily:
    """A Gaussian node's numbers, for each row of its discrete parents.

    Its parameters are the rows' locations, then their variances, then each arc's slopes.
    """

    def __init__(self, model: Model, node: int) -> None:
        self.model, self.node = model, node
        self.switching = switches_of(model, node)
        self.parents = model.gaussian.dag.parents_of(node)
        intercepts, variances, slopes = rows_of(model, node, self.switching)
        self.intercepts, self.variances = intercepts.ravel(), variances.ravel()
        self.slopes = np.array(list(slopes.values())).reshape(len(slopes), intercepts.size).T

    @property
    def current(self) -> Floats:
        declared = self.intercepts if self.switching else self.model.gaussian.locations[self.node]
        return np.concatenate([declared, self.variances, self.slopes.T], axis=None)

    @property
    def parameters(self) -> EntryColumns:
        model, count = self.model, len(self.variances)
        location = Kind.MEAN if model.gaussian.by_mean[self.node] else Kind.INTERCEPT
        kinds = np.repeat([location, Kind.VARIANCE, *[Kind.ARC] * len(self.parents)], count)
        parents = np.append([-1, -1], model.gaussian_nodes[self.parents]).repeat(count)
        unused = np.full(len(kinds), -1)
        rows = np.arange(len(kinds)) % count if self.switching else unused
        nodes = np.full(len(kinds), model.gaussian_nodes[self.node])
        return EntryColumns(kinds, nodes, parents, rows, unused)


class FamilyWithMoments(SwitchedFamily):
    """A family with each row's probability, and the moments there of its parents and its node."""

    def __init__(self, model: Model, node: int, moments: RowMoments) -> None:
        super().__init__(model, node)
        self.weights, self.means, self.covariances = moments
        variances = self.covariances.diagonal(axis1=1, axis2=2)
        self.squares = (variances + self.means**2)[:, :-1]
        # What is constant in one row is measured by its spread over all rows.
        if not variances.all():
            variances = np.where(variances > 0, variances, mixture_moments(*moments)[1].diagonal())
        sds = np.sqrt(variances)
        self.sizes = np.where(sds > 0, sds, np.where(self.means != 0, np.abs(self.means), 1.0))

    def natural_steps(self) -> Floats:
        """The node's sd in the row, a variance itself, and a standardised slope of 1."""
        own = self.sizes[:, -1]
        spreads = np.where(self.variances > 0, self.variances, own**2)
        return np.concatenate([own, spreads, own / self.sizes[:, :-1].T], axis=None)

    def arc_costs(self) -> tuple[list[float], list[float]]:
        """The KL of removing each arc, plain and refitted; those from discrete parents come first.

        For a Gaussian parent x, these are the means over the rows of b^2 E[x^2] / 2v, and of
        ln(1 + b^2 Var(x | the other parents) / v) / 2.
        """
        pooling = [self._without_switch(parent) for parent in self.switching]
        plain, refitted = list(pooling), list(pooling)
        for at, slopes in enumerate(self.slopes.T):
            last = np.append(np.delete(np.arange(len(self.parents)), at), at)
            left = regression(self.means[:, last], self.covariances[:, last[:, None], last])[2]
            plain.append(self._mean(self._over_noise(slopes**2 * self.squares[:, at])) / 2)
            refitted.append(self._mean(np.log1p(self._over_noise(slopes**2 * left))) / 2)
        return plain, refitted

    def _over_noise(self, squares: Floats) -> Floats:
        return np.where(squares == 0, 0.0, squares / self.variances)

    def _mean(self, values: Floats) -> float:
        return float(weighted(self.weights, values).sum())

    def _without_switch(self, parent: int) -> float:
        """The KL of pooling the rows that differ only in this parent: E ln(v' / v) / 2.

        The pooled v' is the mean of v, plus the variance of c + b' x that one regression leaves.
        The sum is arranged in terms that are never negative, so that it does not cancel.
        """
        model, live = self.model, np.flatnonzero(self.weights)
        weights, noise, slopes = self.weights[live], self.variances[live], self.slopes[live]
        noiseless = self.covariances[live]
        noiseless[:, -1, -1] = np.einsum("ki,kij,kj->k", slopes, noiseless[:, :-1, :-1], slopes)
        others = [each for each in self.switching if each != parent]
        mixture = Mixture(self.switching, live, weights, self.means[live], noiseless)
        masses, *moments = _row_moments(model, mixture, others)
        rows = projected(model, self.switching, live, others)
        unexplained = regression(*moments)[2][rows]
        shares, origins = weights / masses[rows], np.zeros(len(masses))
        origins[rows] = noise
        added = np.bincount(rows, shares * (noise - origins[rows]))[rows] + unexplained
        merged, widening = origins[rows] + added, origins[rows] - noise + added
        terms = excess_over_log(-widening / merged, noise / merged) + unexplained / merged
        return float(weights @ np.where(merged == 0, 0.0, terms)) / 2

    def kl(self, entry: Entry, values: Floats) -> Floats:
        """Of the joint, with one parameter at these values, for a node that a switch reaches.

        In a row of probability w and variance v, a step d of the coefficient of x costs
        `w d^2 E(x^2) / 2v`, where x is 1 for the intercept. A new variance u costs
        `w (v / u - 1 + ln(u / v)) / 2`.
        """
        row = max(entry.row, 0)
        noise = self.variances[row]
        if entry.kind == Kind.VARIANCE:
            costs = excess_over_log((noise - values) / values, noise / values)
            costs = np.where(noise * values == 0, math.inf, costs)
        else:
            squares = (values - self.intercepts[row]) ** 2
            if entry.kind == Kind.ARC:
                at = self.parents.tolist().index(self.model.local[entry.parent])
                squares = (values - self.slopes[row, at]) ** 2 * self.squares[row, at]
            costs = np.where(squares == 0, 0.0, squares / noise)
        return weighted(self.weights[row], costs) / 2

    def tolerances(self, budget: float) -> tuple[Floats, Floats]:
        """How far down and up each parameter can go, with the joint KL within the budget.

        With a = 2 budget / w: an intercept by sqrt(a v), a slope by sqrt(a v / E[x^2]), and the
        variance to v exp(t), where t + exp(-t) - 1 = a.
        """
        never = self.weights == 0
        allowance = 2 * budget / self.weights
        shifts = np.where(never, math.inf, np.sqrt(allowance * self.variances))
        slopes = np.where(self.squares.T == 0, math.inf, shifts / np.sqrt(self.squares.T))
        down, up = (
            self.variances * np.expm1(_log_ratio(allowance.tobytes(), side)) for side in (-1, 1)
        )
        down = np.where(never, self.variances, -down)
        up = np.where(never, math.inf, np.where(self.variances == 0, 0.0, up))
        lower, higher = (np.concatenate([shifts, each, slopes], axis=None) for each in (down, up))
        return lower, higher


def families_with_moments(model: Model, nodes: Sequence[int]) -> list[FamilyWithMoments]:
    dag = model.gaussian.dag
    groups = [NodeGroup(np.append(dag.parents_of(n), n), switches_of(model, n)) for n in nodes]
    moments = family_moments(model, groups)
    return [FamilyWithMoments(model, *each) for each in zip(nodes, moments, strict=True)]


@lru_cache(maxsize=64)  # families with the same switches have the same allowances
def _log_ratio(allowances: bytes, side: int) -> Floats:
    """The t on this side of 0 with `t + exp(-t) - 1 = allowance`."""
    allowance = np.frombuffer(allowances)
    sizes = np.sqrt(2 * allowance) + allowance
    sizes = sizes if side > 0 else np.log1p(sizes)  # past the root, by less than a factor of 4
    open_ = np.flatnonzero((sizes > 0) & np.isfinite(sizes))

    def progress(some: Ints, size: Floats) -> Floats:
        t = side * size
        cost = np.where(t > 700, t - 1, excess_over_log(np.expm1(-t), np.exp(-t)))
        return cost / allowance[open_[some]] + TOLERANCE

    sizes[open_] = narrowed_brackets(progress, sizes[open_] / 4, sizes[open_])[0]
    return side * sizes


def with_value(model: Model, parameter: Entry, value: float) -> Model:
    """The network with one number of a Gaussian node set."""
    part, node = model.gaussian, int(model.local[parameter.node])
    switch, place = model.switches.get(node), node
    if parameter.kind == Kind.ARC:
        field, place = "coefficients", part.dag.arc_index(model.local[parameter.parent], node) or 0
    elif parameter.kind == Kind.VARIANCE:
        field, value = "spreads", math.sqrt(value) if part.by_sd[node] else value
    else:
        field = "intercepts" if switch else "locations"
    numbers, switches = getattr(switch or part, field).copy(), dict(model.switches)
    if switch:
        column = place - part.dag.starts[node] if parameter.kind == Kind.ARC else 0
        numbers.reshape(switch.intercepts.size, -1)[parameter.row, column] = value
        switches[node] = switch._replace(**{field: numbers})
    else:
        numbers[place] = value
        part = part.replace(**{field: numbers})
    return Model(model.names, model.discrete, part, switches)


class RowMoments(NamedTuple):
    """For each row: its probability, and some Gaussian nodes' moments given it.

    A row that never occurs has the moments over all rows.
    """

    weights: Floats
    means: Floats
    covariances: Floats


def _row_moments(model: Model, mixture: Mixture, switching: Sequence[int]) -> RowMoments:
    """The mixture's moments given each configuration of `switching`, which its scope holds."""
    scope, configurations, weights = mixture[:3]
    rows = projected(model, scope, configurations, switching)
    count = configuration_count(model, switching)
    masses = np.bincount(rows, weights, count).astype(np.float64)
    means, covariances = mixture_moments(weights / masses[rows], *mixture[3:], rows, count)
    if not masses.all():
        never = masses == 0
        means[never], covariances[never] = mixture_moments(weights / weights.sum(), *mixture[3:])
    return RowMoments(masses, means, covariances)


def regression(means: Floats, covariances: Floats) -> tuple[Floats, Floats, Floats]:
    """Intercepts, slopes and variances of the last node y on the others x, in each row.

    b = S_xx^+ S_xy, c = m_y - b' m_x, and v = Var(y - b' x), which an error in b moves only to
    second order. The pseudo-inverse is of the correlations, so that units do not matter.
    """
    units, scaled = standardised(covariances)
    inverse = np.linalg.pinv(scaled[:, :-1, :-1], _COLLINEAR, hermitian=True)
    standard = np.einsum("kij,kj->ki", inverse, scaled[:, :-1, -1])
    residual = np.column_stack([-standard, np.ones(len(standard))])
    left = np.einsum("ki,kij,kj->k", residual, scaled, residual)
    left = unless_cancelled(left, (residual**2).sum(axis=1), 1e-14)
    slopes = standard * units[:, -1:] / units[:, :-1] + 0.0
    terms = slopes * means[:, :-1]
    intercepts = unless_cancelled(
        means[:, -1] - terms.sum(axis=1), np.abs(terms).sum(axis=1), 1e-15
    )
    return intercepts, slopes, np.maximum(left, 0.0) * covariances[:, -1, -1]


def are_collinear(covariances: Floats) -> Bools:
    """For each matrix, whether `regression` would take it as singular."""
    sizes = np.linalg.eigvalsh(standardised(covariances)[1])
    return np.asarray((sizes <= _COLLINEAR * sizes[:, -1:]).any(axis=1))


def family_moments(model: Model, families: Sequence[NodeGroup]) -> list[RowMoments]:
    """The prior moments of each family in each row of its switches. Its node comes last."""
    found = {}
    for number, mixture in group_mixtures(posterior_of(model, NO_EVIDENCE), families):
        members, switching = families[number]
        with np.errstate(over="ignore"):
            if not np.isfinite(np.ptp(mixture.means, axis=0) ** 2).all():
                name = spell(model.gaussian.names[members[-1]])
                raise GbnError(
                    f"the variance of {name} or of a parent overflows", hint="use larger units"
                )
        found[number] = _row_moments(model, mixture, switching)
    return [found[number] for number in range(len(families))]
