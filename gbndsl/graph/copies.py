"""Many copies of a graph as one, so that a solver can take them in a single call."""

from __future__ import annotations

import numpy as np

from gbndsl.graph.dag import Dag


def unconnected_copies(dag: Dag, count: int) -> Dag:
    """Nodes and arcs are numbered one copy after another."""
    if count <= 1:
        return dag
    copies = np.arange(count)[:, None]
    starts = np.append(dag.starts[:-1] + dag.arc_count * copies, dag.arc_count * count)
    return Dag(starts, (dag.parents + dag.node_count * copies).ravel())
