"""Refitting nodes of a mixed network on new parents.

A refit is the node's regression on its new parents, in each row of its new discrete ones. Among
conditional linear Gaussian families on those parents, it is the nearest in KL.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gbndsl.core.arrays import (
    CANCELLED,
    Bools,
    Floats,
    Ints,
    equal_within_rounding,
    indices,
    runs_of,
    unless_cancelled,
)
from gbndsl.inference.discrete.refit import refitted
from gbndsl.inference.gaussian.regression import refit as refit_equations
from gbndsl.inference.gaussian.regression import regress
from gbndsl.inference.mixed.configurations import (
    States,
    batch_of,
    configuration_count,
    projected,
    shape_of,
    split_nodes,
    states_at,
    switch_of,
)
from gbndsl.inference.mixed.families import RowMoments, are_collinear, family_moments, regression
from gbndsl.inference.mixed.posterior import NodeGroup, posterior_of
from gbndsl.model import NO_EVIDENCE, GaussianBlock, Model
from gbndsl.model.network import Switch

_NEARLY_EXACT = 1e-10
_ROUNDING = 4e-15
_SAME_SLOPE = 1e-6


def refit(model: Model, families: Mapping[int, Sequence[int]]) -> Model:
    """The network with each of these nodes refitted on its new parents."""
    tables, plain, switched = {}, {}, {}
    below = model.gaussian.dag.descendants(list(model.switches))
    for node, parents in families.items():
        switching, linear = (each.tolist() for each in split_nodes(model, indices(parents)))
        local = int(model.local[node])
        ordered = [*model.discrete_nodes[switching], *model.gaussian_nodes[linear]]
        if model.is_discrete[node]:
            tables[local] = switching
        elif not (switching or below[[*linear, local]].any()):
            plain[local] = linear
        elif ordered != model.dag.parents_of(node).tolist():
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
        is_exact = gaussian.spreads == 0
        is_exact[list(switches)] = [not each.spreads.any() for each in switches.values()]
        gaussian = gaussian.replace(definitions=gaussian.definitions & is_exact)
    return Model(model.names, discrete, gaussian, switches)


def _regressed(
    model: Model, node: int, moments: RowMoments, switching: list[int], linear: list[int]
) -> Switch:
    """The node's rows on its new discrete (`switching`) and Gaussian (`linear`) parents."""
    intercepts, slopes, variances = regression(moments.means, moments.covariances)
    spreads = np.sqrt(variances) if model.gaussian.by_sd[node] else variances
    shape, old = shape_of(model, switching), switch_of(model, node)
    for at, parent in enumerate(model.gaussian.dag.parents_of(node).tolist()):
        if parent in linear:
            column = linear.index(parent)
            slopes[:, column] = _unmoved(slopes[:, column], old.coefficients[..., at])
    doubtful = (variances <= _NEARLY_EXACT * moments.covariances[:, -1, -1]) & (moments.weights > 0)
    declared = list(_exact_equations(model, [*linear, node], switching))
    is_collinear = are_collinear(moments.covariances[:, :-1, :-1]) & (moments.weights > 0)
    for rows, _ in declared:
        doubtful[rows] = is_collinear[rows]
    for row, found in _shared_regressions(model, [*linear, node], switching, doubtful):
        intercepts[row], slopes[row], variance = found
        spreads[row] = math.sqrt(variance) if model.gaussian.by_sd[node] else variance
    for rows, equation in declared:
        solved = equation / equation[:, -1:]
        spreads[rows], stated = 0.0, 0.0 - solved[:, 1:-1]
        # Among collinear parents a declared equation is one of many, and may not be the least.
        is_least = (np.abs(slopes[rows] - stated) <= _SAME_SLOPE * np.abs(stated)).all(axis=1)
        taken = is_least | ~is_collinear[rows]
        intercepts[rows[taken]], slopes[rows[taken]] = solved[taken, 0], stated[taken]
    return Switch(
        tuple(switching),
        _unmoved(intercepts, old.intercepts).reshape(shape),
        slopes.reshape((*shape, slopes.shape[1])),
        _unmoved(spreads, old.spreads).reshape(shape),
    )


def _shared_regressions(
    model: Model, family: list[int], switching: list[int], wanted: Bools
) -> Iterator[tuple[int, tuple[float, Floats, float]]]:
    """Each wanted row whose configurations share an intercept and slopes: those, and a variance.

    Covariances hold half the digits of a relation that is exact or nearly so. These regressions
    come from the equations, so the relation may run through any nodes.
    """
    if not wanted.any():
        return
    posterior = posterior_of(model, NO_EVIDENCE)
    scope, live, weights, _, _ = posterior.mixture(np.array(family), switching)
    nodes = np.flatnonzero(model.gaussian.dag.ancestors(family))
    places = nodes.searchsorted(family)

    def regression_in(at: int) -> tuple[float, Floats, float, float]:
        states: States = {**posterior.settled, **states_at(model, scope, live[at : at + 1])}
        network = batch_of(model, nodes, states, 1).side_by_side()
        slopes, variance = regress(network, int(places[-1]), places[:-1])
        terms = np.append(-slopes, 1.0) * network.means[places]
        size = np.abs(terms).sum()
        return float(unless_cancelled(terms.sum(), size, 1e-15)), slopes, variance, size

    for row, members in runs_of(projected(model, scope, live, switching)):
        if not wanted[row]:
            continue
        found = map(regression_in, members.tolist())
        intercept, slopes, variance, size = next(found)
        variances = [variance]
        for other, its_slopes, variance, its_size in found:
            is_parallel = (np.abs(its_slopes - slopes) <= CANCELLED * np.abs(slopes)).all()
            if not (is_parallel and equal_within_rounding(other, intercept, size + its_size)):
                break
            variances.append(variance)
        else:
            yield row, (intercept, slopes, float(np.average(variances, weights=weights[members])))


def _exact_equations(
    model: Model, family: list[int], switching: list[int]
) -> Iterator[tuple[Ints, Floats]]:
    """Declared equations `a' x = c` among a family that fix its last node: their rows, and (c, a).

    A regression would find them only to within rounding, and so on another subspace, at an
    infinite KL. The node's own equation comes last.
    """
    count = configuration_count(model, switching)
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
        rows = projected(model, scope, np.arange(configuration_count(model, scope)), switches)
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
