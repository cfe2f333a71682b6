"""The connected parts of a graph, and the arcs that hold them together, ignoring directions."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Bools, Ints
from gbndsl.graph.dag import Dag
from gbndsl.kernels import kernel


def component_labels(dag: Dag, inside: Bools) -> Ints:
    """For each node, the first that arcs join it to. The nodes inside include their ancestors."""
    arcs, leaders = inside[dag.children], np.arange(dag.node_count)
    one, other = dag.parents[arcs], dag.children[arcs]
    while (leaders[one] != leaders[other]).any():
        ends = leaders[one], leaders[other]
        np.minimum.at(leaders, np.maximum(*ends), np.minimum(*ends))
        while (leaders[leaders] != leaders).any():
            leaders = leaders[leaders]
    return leaders


def spanning_forest(dag: Dag, preferred: Ints) -> Bools:
    """A mask of the fewest arcs that join all that `preferred` joins, taking earlier ones first."""
    arcs = np.ascontiguousarray(preferred)
    return _join.sized(6 * dag.size)(dag.node_count, dag.parents, dag.children, arcs)


@kernel
def _join(node_count: int, parents: Ints, children: Ints, arcs: Ints) -> Bools:
    leader = np.arange(node_count)
    needed = np.zeros(len(parents), dtype=np.bool_)
    for arc in arcs:
        one, other = parents[arc], children[arc]
        while leader[one] != one:
            leader[one] = leader[leader[one]]
            one = leader[one]
        while leader[other] != other:
            leader[other] = leader[leader[other]]
            other = leader[other]
        leader[max(one, other)] = min(one, other)
        needed[arc] = one != other
    return needed
