"""Graphs that state the same independences, and how far apart two graphs are."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Bools
from gbndsl.graph.dag import Dag


def reversible_arcs(dag: Dag, fixed: Bools | None = None) -> Bools:
    """The arcs that point the other way in some equivalent graph that keeps the `fixed` arcs.

    An arc is settled if it is fixed, is part of a collider with unlinked parents, or follows
    from settled arcs by Meek's four rules.
    """
    pattern = _Pattern(dag)
    arcs = list(zip(dag.parents.tolist(), dag.children.tolist(), strict=True))
    for arc, (parent, child) in enumerate(arcs):
        in_collider = len(pattern.parents[child] - pattern.linked[parent]) > 1
        if in_collider or (fixed is not None and fixed[arc]):
            pattern.settled[child].add(parent)
    rank = np.argsort(dag.order).tolist()
    open_arcs = sorted(arcs, key=lambda arc: rank[arc[1]])  # settling flows down the order
    while True:
        remaining = [arc for arc in open_arcs if not pattern.settles(*arc)]
        if len(remaining) == len(open_arcs):
            break
        open_arcs = remaining
    return np.array([parent not in pattern.settled[child] for parent, child in arcs], dtype=bool)


class _Pattern:
    """A graph's links, and for each node the parents whose arcs are known to be settled."""

    def __init__(self, dag: Dag) -> None:
        nodes = range(dag.node_count)
        self.parents = [set(dag.parents_of(node).tolist()) for node in nodes]
        self.linked = [self.parents[node].union(dag.children_of(node).tolist()) for node in nodes]
        self.settled: list[set[int]] = [set() for _ in nodes]

    def settles(self, parent: int, child: int) -> bool:
        if parent in self.settled[child] or self._follows(parent, child):
            self.settled[child].add(parent)
            return True
        return False

    def _follows(self, parent: int, child: int) -> bool:
        """Whether reversing the arc would force a cycle or a new collider."""
        linked, settled = self.linked, self.settled
        if not settled[parent] <= linked[child]:
            return True
        shared = settled[child] & linked[parent]
        beside = shared - settled[parent]
        return any(
            parent in settled[middle]
            or (middle in beside and len(beside - linked[middle]) > 1)
            or not (settled[middle] & linked[parent]) - {parent} <= linked[child]
            for middle in shared
        )


def structural_distance(first: Dag, second: Dag, *, up_to_equivalence: bool = False) -> int:
    """The pairs of nodes that the graphs link differently: reversed, missing or added arcs.

    Up to equivalence, a reversible arc counts as a link without a direction.
    """
    ours, theirs = (_links(dag, up_to_equivalence) for dag in (first, second))
    return sum(ours.get(pair) != theirs.get(pair) for pair in ours.keys() | theirs.keys())


def _links(dag: Dag, up_to_equivalence: bool) -> dict[tuple[int, int], int]:
    directions = np.sign(dag.children - dag.parents)
    if up_to_equivalence:
        directions[reversible_arcs(dag)] = 0
    low, high = np.minimum(dag.parents, dag.children), np.maximum(dag.parents, dag.children)
    pairs = zip(low.tolist(), high.tolist(), strict=True)
    return dict(zip(pairs, directions.tolist(), strict=True))
