"""Filling missing cells, so that a structure can be scored on every row."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from gbndsl.arrays import AnyArray, Floats
from gbndsl.engines import rows_for
from gbndsl.learning.fitting import absent
from gbndsl.model import Model
from gbndsl.model.dataset import DataSet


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


def _draw(posteriors: Floats, is_discrete: bool, generator: Generator) -> AnyArray:
    if not is_discrete:
        means, variances = posteriors.T
        return np.asarray(means + np.sqrt(variances) * generator.standard_normal(len(means)))
    below = posteriors[:, :-1].cumsum(axis=1) <= generator.random((len(posteriors), 1))
    return np.asarray(below.sum(axis=1))
