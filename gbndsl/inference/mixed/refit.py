"""A Gaussian node's regression on new parents, in each row of its new discrete ones.

Among conditional linear Gaussian families on those parents, this is the nearest in KL.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats, Ints, indices, unless_cancelled
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.mixtures import mixture_moments
from gbndsl.core.names import spell
from gbndsl.inference.discrete.refit import refitted
from gbndsl.inference.gaussian.regression import refit as refit_equations
from gbndsl.inference.mixed.configurations import (
    projected,
    shape_of,
    split_nodes,
    switch_of,
)
from gbndsl.inference.mixed.distances import standardised
from gbndsl.inference.mixed.posterior import Mixture, NodeGroup, group_mixtures, posterior_of
from gbndsl.model import NO_EVIDENCE, GaussianBlock, Model
from gbndsl.model.network import Switch

_COLLINEAR = 1e-13
_ROUNDING = 4e-15


class RowMoments(NamedTuple):
    """For each row: its probability, and some Gaussian nodes' moments given it.

    A row that never occurs has the moments over all rows.
    """

    weights: Floats
    means: Floats
    covariances: Floats


def row_moments(model: Model, mixture: Mixture, switching: Sequence[int]) -> RowMoments:
    """The mixture's moments given each configuration of `switching`, which its scope holds."""
    scope, configurations, weights = mixture[:3]
    rows, count = (
        projected(model, scope, configurations, switching),
        math.prod(shape_of(model, switching)),
    )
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
        found[number] = row_moments(model, mixture, switching)
    return [found[number] for number in range(len(families))]


def refit(model: Model, families: Mapping[int, Sequence[int]]) -> Model:
    """The network with each of these nodes refitted on its new parents."""
    tables, plain, switched = {}, {}, {}
    below = model.gaussian.dag.descendants(list(model.switches))
    for node, parents in families.items():
        switching, linear = (each.tolist() for each in split_nodes(model, indices(parents)))
        local = int(model.local[node])
        if model.is_discrete[node]:
            tables[local] = switching
        elif not (switching or below[[*linear, local]].any()):
            plain[local] = linear
        elif [
            *model.discrete_nodes[switching],
            *model.gaussian_nodes[linear],
        ] != model.dag.parents_of(node).tolist():
            switched[local] = switching, linear
    discrete = refitted(model.discrete, tables) if tables else model.discrete
    gaussian = refit_equations(model.gaussian, plain)
    switches, arcs = dict(model.switches), {}
    locations, spreads = np.array(gaussian.locations), np.array(gaussian.spreads)
    groups = [
        NodeGroup(np.array([*linear, node]), rows) for node, (rows, linear) in switched.items()
    ]
    for node, moments in zip(switched, family_moments(model, groups), strict=True):
        switching, linear = switched[node]
        switch = switches[node] = _regressed(model, node, moments, switching, linear)
        first = (0,) * len(switching)
        arcs[node] = dict(zip(linear, switch.coefficients[first].tolist(), strict=True))
        locations[node], spreads[node] = switch.intercepts[first], switch.spreads[first]
        if not switching:
            del switches[node]
    if switched:
        gaussian = gaussian.with_arcs(arcs).replace(locations=locations, spreads=spreads)
        gaussian = _forms_settled(model, gaussian, list(switched), list(switches))
    return Model(model.names, discrete, gaussian, switches)


def _regressed(
    model: Model, node: int, moments: RowMoments, switching: list[int], linear: list[int]
) -> Switch:
    """The node's rows on its new discrete (`switching`) and Gaussian (`linear`) parents."""
    intercepts, slopes, variances = regression(moments.means, moments.covariances)
    shape, spreads = (
        shape_of(model, switching),
        np.sqrt(variances) if model.gaussian.by_sd[node] else variances,
    )
    old = switch_of(model, node)
    for at, parent in enumerate(model.gaussian.dag.parents_of(node).tolist()):
        if parent in linear:
            column = linear.index(parent)
            slopes[:, column] = _unmoved(slopes[:, column], old.coefficients[..., at])
    for rows, equation in _exact_equations(model, [*linear, node], switching):
        solved = equation / equation[:, -1:]
        intercepts[rows], slopes[rows], spreads[rows] = solved[:, 0], 0.0 - solved[:, 1:-1], 0.0
    return Switch(
        tuple(switching),
        _unmoved(intercepts, old.intercepts).reshape(shape),
        slopes.reshape((*shape, slopes.shape[1])),
        _unmoved(spreads, old.spreads).reshape(shape),
    )


def _exact_equations(
    model: Model, family: list[int], switching: list[int]
) -> Iterator[tuple[Ints, Floats]]:
    """Declared equations `a' x = c` among a family that fix its last node: their rows, and (c, a).

    A regression would find them only to within rounding, and so on another subspace, at an
    infinite KL. The node's own equation comes last.
    """
    count = math.prod(shape_of(model, switching))
    for member in family:
        switches, intercepts, slopes, spreads = switch_of(model, member)
        if spreads.all():
            continue
        parents = model.gaussian.dag.parents_of(member).tolist()
        nodes = list(dict.fromkeys([*family, *parents]))
        declared = np.zeros((intercepts.size, 2 + len(nodes)))  # c, a, and the spread
        declared[:, 0], declared[:, -1] = np.ravel(intercepts), np.ravel(spreads)
        columns = [1 + nodes.index(each) for each in (member, *parents)]
        declared[:, columns[0]], declared[:, columns[1:]] = 1.0, -slopes.reshape(len(declared), -1)
        # A new row pools the declared ones that differ in a switch that it lacks.
        scope = tuple(dict.fromkeys([*switching, *switches]))
        rows = projected(model, scope, np.arange(math.prod(shape_of(model, scope))), switches)
        pooled = declared[rows.reshape(count, -1)]
        equation, outside = np.split(pooled[:, 0], [1 + len(family)], axis=1)
        exact = (pooled == pooled[:, :1]).all(axis=(1, 2)) & ~outside.any(axis=1)
        exact &= equation[:, -1] != 0
        yield np.flatnonzero(exact), equation[exact]


def _unmoved(found: Floats, declared: Floats) -> Floats:
    """Where the regression gives back a declared number but for rounding, that number."""
    choices = np.sort(declared, axis=None)
    nearest = choices[np.searchsorted(choices[:-1] / 2 + choices[1:] / 2, found)]
    return np.where(np.abs(found - nearest) <= _ROUNDING * np.abs(nearest), nearest, found)


def _forms_settled(
    model: Model, edited: GaussianBlock, regressed: list[int], switched: list[int]
) -> GaussianBlock:
    """A node with a Gaussian parent goes by intercept once regressed here or below a switch.

    Refitting moves no mean, so the others' intercepts follow from the means as they were.
    """
    dag = edited.dag
    turning = edited.by_mean & dag.descendants(switched)
    turning[regressed] = False
    terms = edited.coefficients * model.gaussian.means[dag.parents]
    inherited = np.bincount(dag.children, terms, len(edited))
    locations = edited.locations - np.where(turning, inherited, 0.0)
    turning[regressed] = True
    by_mean = edited.by_mean & ~(turning & (np.diff(dag.starts) > 0))
    return edited.replace(locations=locations, by_mean=by_mean)
