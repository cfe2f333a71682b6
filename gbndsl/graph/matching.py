"""Finding the arcs of one graph in another."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Ints
from gbndsl.graph.dag import Dag


def matching_arcs(parents: Ints, children: Ints, among_parents: Ints, among_children: Ints) -> Ints:
    """For each arc, its position among other arcs over the same indices, or -1."""
    if not len(among_parents):
        return np.full(len(parents), -1)
    keys, among = (children << 32) + parents, (among_children << 32) + among_parents
    order = np.argsort(among, kind="stable")
    found = order[among[order].searchsorted(keys).clip(max=len(among) - 1)]
    return np.where(among[found] == keys, found, -1)


def same_arcs(one: Dag, other: Dag) -> bool:
    return one is other or (
        np.array_equal(one.parents, other.parents) and np.array_equal(one.starts, other.starts)
    )
