"""The part of a graph that lies around some nodes."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.graph.dag import Dag


def around(dag: Dag, seeds: Iterable[int], weights: Floats, steps: int, most: int) -> list[int]:
    """The seeds, then ring by ring the nodes within `steps` arcs of them, up to `most` in all.

    A ring that does not fit gives up the nodes that its lightest arcs lead to.
    """
    found = dict.fromkeys(islice(dict.fromkeys(seeds), most))
    ring = list(found)
    for _ in range(steps):
        if not ring or len(found) == most:
            break
        others = (node for node in _neighbours(dag, ring, weights) if node not in found)
        ring = list(islice(dict.fromkeys(others), most - len(found)))
        found.update(dict.fromkeys(ring))
    return list(found)


def heaviest(dag: Dag, seeds: Iterable[int], weights: Floats, most: int) -> list[int]:
    """`most` nodes: those around the seeds, then those around the heaviest arcs that are left."""
    found = dict.fromkeys(around(dag, seeds, weights, most, most))
    if len(found) < most:
        arcs = np.argsort(-weights, kind="stable")[: most * most]
        for node in (*dag.children[arcs].tolist(), *range(min(most, dag.node_count))):
            if node not in found and len(found) < most:
                found.update(dict.fromkeys(around(dag, [node], weights, most, most - len(found))))
    return list(found)


def _neighbours(dag: Dag, nodes: list[int], weights: Floats) -> list[int]:
    reverse, origin = dag.outgoing
    into, out = _arcs_into(dag, nodes), origin[_arcs_into(reverse, nodes)]
    others = np.concatenate([dag.parents[into], dag.children[out]])
    order = np.argsort(-weights[np.concatenate([into, out])], kind="stable")
    return list(others[order].tolist())


def _arcs_into(dag: Dag, nodes: list[int]) -> Ints:
    return np.concatenate([np.arange(dag.starts[node], dag.starts[node + 1]) for node in nodes])
