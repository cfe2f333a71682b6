"""Networks that only name a table's columns, and data sets for tests."""

import numpy as np

from gbndsl.core.dag import Dag
from gbndsl.model import GaussianBlock, Model
from gbndsl.model.dataset import DataSet
from gbndsl.model.discrete import DiscreteBlock


def columns_model(states):
    """Independent nodes; those with no states are Gaussian."""
    discrete = {name: each for name, each in states.items() if each}
    names = [name for name in states if name not in discrete]
    tables = [np.full(len(each), 1 / len(each)) for each in discrete.values()]
    count = len(names)
    parts = (
        DiscreteBlock(discrete, Dag.from_parents([[]] * len(discrete)), discrete.values(), tables),
        GaussianBlock(names, Dag.from_parents([[]] * count), [], np.zeros(count), np.ones(count)),
    )
    return Model(list(states), *parts, {})


def dataset(model, columns):
    states = tuple(map(model.states_of, range(len(model))))
    kinds = [np.int32 if each else np.float64 for each in states]
    return DataSet(model.names, states, tuple(map(np.array, columns, kinds)))


def with_holes(data, generator, share=0.2):
    return data._replace(
        columns=tuple(
            np.where(generator.random(len(column)) < share, -1 if states else np.nan, column)
            for states, column in zip(data.states, data.columns, strict=True)
        )
    )
