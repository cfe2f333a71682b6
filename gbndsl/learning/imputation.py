"""Filling missing cells, so that a structure can be scored on every row."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from gbndsl.core.arrays import AnyArray, Bools, Floats
from gbndsl.inference import rows_for
from gbndsl.learning.fit.least_squares import solve, triangular
from gbndsl.learning.scores.regressions import standardised
from gbndsl.model import Model
from gbndsl.model.dataset import DataSet, absent


def filled_at_random(data: DataSet, generator: Generator) -> DataSet:
    """Each missing cell takes the value of another cell of its column."""
    columns = []
    for column in data.columns:
        holes, filled = absent(column), column.copy()
        filled[holes] = generator.choice(column[~holes], np.count_nonzero(holes))
        columns.append(filled)
    return data._replace(columns=tuple(columns))


def filled_from(model: Model, data: DataSet, before: DataSet, generator: Generator) -> DataSet:
    """Each row's missing cells are drawn from their posterior, one column after another.

    Where the network finds a row impossible, its cells keep the values that they had `before`.
    """
    columns = [column.copy() for column in data.columns]
    filled = data._replace(columns=tuple(columns))
    for node, column in enumerate(columns):
        rows = np.flatnonzero(absent(column))
        if len(rows):
            (posteriors,) = rows_for(model).predict(filled.take(rows), np.array([node])).posteriors
            draws = _draw(posteriors, bool(data.states[node]), generator)
            column[rows] = np.where(np.isnan(posteriors[:, 0]), before.columns[node][rows], draws)
    return filled


def without_idle_parents(data: DataSet, arcs: Bools, required: Bools) -> Bools:
    """Drawn cells blur an exact relation, and other parents can then seem to help.

    Where the rows that have a node's whole family show it to be exact, it keeps those it needs.
    """
    arcs, is_gaussian = arcs.copy(), np.array([not states for states in data.states])
    for child in np.flatnonzero(is_gaussian & (arcs.sum(axis=1) > 1)).tolist():
        parents = np.flatnonzero(arcs[child] & is_gaussian).tolist()
        if not _is_exact(data, child, parents):
            continue
        arcs[child] &= is_gaussian | required[child]
        for parent in parents.copy():
            rest = [node for node in parents if node != parent]
            if not required[child, parent] and _is_exact(data, child, rest):
                arcs[child, parent], parents = False, rest
    return arcs


def _is_exact(data: DataSet, child: int, parents: list[int]) -> bool:
    family = DataSet._make(tuple(field[node] for node in (*parents, child)) for field in data)
    family = family.take(np.flatnonzero(~np.isnan(family.columns).any(axis=0)))
    if not parents or family.row_count < len(parents) + 3:
        return False
    values, _, rounding = standardised(family)
    found = solve(triangular(values.T[None]), rounding[None] * family.row_count**0.5)
    return bool(values[-1].any() and not (found.dependent.any() or found.residual[0]))


def _draw(posteriors: Floats, is_discrete: bool, generator: Generator) -> AnyArray:
    if not is_discrete:
        means, variances = posteriors.T
        return np.asarray(means + np.sqrt(variances) * generator.standard_normal(len(means)))
    below = posteriors[:, :-1].cumsum(axis=1) <= generator.random((len(posteriors), 1))
    return np.asarray(below.sum(axis=1))
