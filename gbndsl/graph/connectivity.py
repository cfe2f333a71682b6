"""Which arcs hold a graph together, when their directions are ignored."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Bools, Ints
from gbndsl.graph.dag import Dag
from gbndsl.kernels import kernel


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
