"""From a graph and data to a fitted network."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gbndsl.arrays import Bools, Ints
from gbndsl.graph import Dag
from gbndsl.learning.fit.fitting import DEFAULT_PRIOR, Fit, fit
from gbndsl.learning.problem import Constraints, dag_of
from gbndsl.model import GaussianModel, Model
from gbndsl.model.dataset import DataSet
from gbndsl.model.discrete import DiscreteModel
from gbndsl.model.mixed import MixedModel, Switch


def fitted(data: DataSet, arcs: Bools, prior: float = DEFAULT_PRIOR) -> Model:
    return fit_graph(data, arcs, prior, lambda done: None).model


def fit_graph(data: DataSet, arcs: Bools, prior: float, on_iteration: Callable[[int], None]) -> Fit:
    return fit(unfitted(data, arcs), data, prior=prior, strict=False, on_iteration=on_iteration)


def unfitted(data: DataSet, arcs: Bools) -> Model:
    """The network with this graph, and no numbers yet."""
    sizes = np.array([len(states) for states in data.states])
    discrete, gaussian = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
    if not len(gaussian):
        return _tables(data, arcs, discrete)
    dag = dag_of(arcs[np.ix_(gaussian, gaussian)])
    unknown = np.full(len(gaussian), np.nan)
    names = [data.names[node] for node in gaussian]
    equations = GaussianModel(names, dag, np.full(dag.arc_count, np.nan), unknown, unknown)
    if not len(discrete):
        return equations
    switches = {}
    for node, marks in enumerate(arcs[np.ix_(gaussian, discrete)]):
        if marks.any():
            rows = np.full(sizes[discrete[marks]], np.nan)
            coefficients = np.full((*rows.shape, len(dag.parents_of(node))), np.nan)
            switches[node] = Switch(tuple(np.flatnonzero(marks).tolist()), rows, coefficients, rows)
    return MixedModel(data.names, _tables(data, arcs, discrete), equations, switches)


def _tables(data: DataSet, arcs: Bools, nodes: Ints) -> DiscreteModel:
    dag, states = dag_of(arcs[np.ix_(nodes, nodes)]), [data.states[node] for node in nodes]
    tables = [
        np.full([len(states[member]) for member in (*dag.parents_of(node), node)], np.nan)
        for node in range(len(nodes))
    ]
    return DiscreteModel([data.names[node] for node in nodes], dag, states, tables)


def imposed_arcs(dag: Dag, constraints: Constraints) -> Bools:
    """The arcs whose direction comes from the constraints or the kinds of their ends."""
    required, allowed, _ = constraints
    return np.asarray((required | ~allowed.T)[dag.children, dag.parents])
