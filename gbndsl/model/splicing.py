"""A network with copies of another's nodes added to it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.core.arrays import Ints, offsets
from gbndsl.core.dag import Dag
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.gaussian import GaussianBlock
from gbndsl.model.network import Model


def with_copies(
    model: Model, names: Sequence[str], source: Model, copied: Ints, position: Ints
) -> Model:
    """The model's nodes and then the `copied` ones of the source, under these names.

    `position` gives each parent of a copy, by its index in the source, its index in the result.
    A copy is declared by its intercept, so it is the same function of its parents as it was.
    """
    is_discrete = np.append(model.is_discrete, source.is_discrete[copied])
    local = np.where(is_discrete, is_discrete.cumsum(), (~is_discrete).cumsum()) - 1
    tables, equations = (source.local[copied[is_discrete[len(model) :] == k]] for k in (1, 0))
    table_at = local[position[source.discrete_nodes]]

    def graph(own: Dag, other: Dag, nodes: Ints, at: Ints) -> Dag:
        counts = np.append(np.diff(own.starts), np.diff(other.starts)[nodes])
        parents = at[other.parents[other.arcs_into_each(nodes)]]
        return Dag(offsets(counts), np.append(own.parents, parents))

    own_tables, other_tables = model.discrete, source.discrete
    discrete = DiscreteBlock(
        [names[node] for node in np.flatnonzero(is_discrete).tolist()],
        graph(own_tables.dag, other_tables.dag, tables, table_at),
        [*own_tables.states, *(other_tables.states[node] for node in tables)],
        [*own_tables.conditionals, *(other_tables.conditionals[node] for node in tables)],
    )
    own, other = model.gaussian, source.gaussian
    gaussian = GaussianBlock(
        [names[node] for node in np.flatnonzero(~is_discrete).tolist()],
        graph(own.dag, other.dag, equations, local[position[source.gaussian_nodes]]),
        np.append(own.coefficients, other.coefficients[other.dag.arcs_into_each(equations)]),
        np.append(own.locations, other.intercepts[equations]),
        np.append(own.spreads, other.spreads[equations]),
        np.append(own.by_mean, np.zeros(len(equations), dtype=np.bool_)),
        np.append(own.by_sd, other.by_sd[equations]),
        np.append(own.definitions, other.definitions[equations]),
    )
    switches = dict(model.switches)
    for at, node in enumerate(equations.tolist() if source.switches else (), len(own)):
        if switch := source.switches.get(node):
            switches[at] = switch._replace(parents=tuple(table_at[list(switch.parents)].tolist()))
    return Model(names, discrete, gaussian, switches)
