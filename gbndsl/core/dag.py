"""A directed graph in compressed rows: its order, reachability and connectivity."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from gbndsl.core.arrays import Bools, Ints, frozen, offsets, runs
from gbndsl.core.kernels import kernel
from gbndsl.core.pickling import ReadOnly


class Dag(ReadOnly):
    """Arc k runs from `parents[k]` to `children[k]`; arcs are grouped by child.

    Node i's arcs are `starts[i]:starts[i + 1]`, in the order declared. A graph may be built
    with a cycle, so that `find_cycle` can show it.
    """

    def __init__(self, starts: Ints, parents: Ints) -> None:
        self.starts: Ints = frozen(starts, np.int64)
        self.parents: Ints = frozen(parents, np.int64)
        self.node_count = len(starts) - 1
        self.arc_count = len(parents)

    @staticmethod
    def from_parents(families: Sequence[Sequence[int]]) -> Dag:
        parents = np.fromiter(chain.from_iterable(families), dtype=np.int64)
        return Dag(offsets([len(family) for family in families]), parents)

    @staticmethod
    def from_arcs(node_count: int, parents: Ints, children: Ints) -> tuple[Dag, Ints]:
        """The graph, and for each of its arcs the position that it had in the input."""
        origin = np.argsort(children, kind="stable")
        return Dag(offsets(np.bincount(children, minlength=node_count)), parents[origin]), origin

    @cached_property
    def children(self) -> Ints:
        return frozen(np.repeat(np.arange(self.node_count), np.diff(self.starts)), np.int64)

    @cached_property
    def outgoing(self) -> tuple[Dag, Ints]:
        """The graph with every arc reversed, and for each of its arcs the index in this one."""
        return Dag.from_arcs(self.node_count, self.children, self.parents)

    def arcs_into(self, node: int) -> slice:
        return slice(self.starts[node], self.starts[node + 1])

    def arcs_into_each(self, nodes: Ints) -> Ints:
        """The arcs of these nodes, one node after another."""
        return runs(self.starts[nodes], self.starts[nodes + 1] - self.starts[nodes])

    def parents_of(self, node: int) -> Ints:
        return self.parents[self.arcs_into(node)]

    def children_of(self, node: int) -> Ints:
        return self.outgoing[0].parents_of(node)

    def arc_index(self, parent: int, child: int) -> int | None:
        found = np.flatnonzero(self.parents_of(child) == parent)
        return int(self.starts[child] + found[0]) if len(found) else None

    @property
    def size(self) -> int:
        """Nodes plus arcs: the steps of one sweep."""
        return self.node_count + self.arc_count

    @cached_property
    def _search(self) -> tuple[Ints, bool]:
        if np.all(self.parents < self.children):
            return np.arange(self.node_count), True
        return _order_or_cycle(self.starts, self.parents)

    @cached_property
    def order(self) -> Ints:
        """Parents before children, staying as near to the declared order as that allows."""
        nodes, acyclic = self._search
        if not acyclic:
            raise ValueError("a graph with a cycle has no order")
        return frozen(nodes, np.int64)

    def find_cycle(self) -> list[int] | None:
        """Nodes each of which has an arc to the next, the last to the first; or None."""
        nodes, acyclic = self._search
        return None if acyclic else nodes[::-1].tolist()

    def ancestors(self, nodes: Sequence[int] | Ints) -> Bools:
        """A mask of these nodes and all that lead to them."""
        seeds = np.array(nodes, dtype=np.int64)
        return _reach(self.starts, self.parents, seeds)

    def descendants(self, nodes: Sequence[int] | Ints) -> Bools:
        """A mask of these nodes and all that they lead to."""
        return self.outgoing[0].ancestors(nodes)

    def with_parents(self, families: Mapping[int, Sequence[int] | Ints]) -> tuple[Dag, Ints]:
        """A graph with some nodes' parents replaced, and each arc's old index (-1 if replaced)."""
        counts = np.diff(self.starts)
        untouched = np.ones(self.node_count, dtype=np.bool_)
        for node, family in families.items():
            counts[node], untouched[node] = len(family), False
        starts = offsets(counts)
        origin = np.full(starts[-1], -1, dtype=np.int64)
        parents = np.empty(starts[-1], dtype=np.int64)
        copied, kept = np.repeat(untouched, counts), np.flatnonzero(untouched[self.children])
        origin[copied], parents[copied] = kept, self.parents[kept]
        for node, family in families.items():
            parents[starts[node] : starts[node + 1]] = family
        return Dag(starts, parents), origin

    def union(self, other: Dag) -> Dag:
        """The arcs of both graphs, which may then repeat or form a cycle."""
        if other is self:
            return self
        parents = np.append(self.parents, other.parents)
        return Dag.from_arcs(self.node_count, parents, np.append(self.children, other.children))[0]

    def renumbered(self, nodes: Ints) -> tuple[Dag, Ints]:
        """The graph on these nodes, in this order, and each remaining arc's old index."""
        position = np.full(self.node_count, -1, dtype=np.int64)
        position[nodes] = np.arange(len(nodes))
        parents, children = position[self.parents], position[self.children]
        kept = np.flatnonzero((parents >= 0) & (children >= 0))
        graph, origin = Dag.from_arcs(len(nodes), parents[kept], children[kept])
        return graph, kept[origin]


@kernel
def _order_or_cycle(starts: Ints, parents: Ints) -> tuple[Ints, bool]:
    """Depth first through parents: the finishing order, or the stack's part that is a cycle."""
    count = len(starts) - 1
    unseen, finished = -1, -2
    depth_of = np.full(count, unseen, dtype=np.int64)
    cursor = starts[:count].copy()
    stack = np.empty(count, dtype=np.int64)
    order = np.empty(count, dtype=np.int64)
    placed = 0
    for root in range(count):
        if depth_of[root] != unseen:
            continue
        depth = 0
        stack[0], depth_of[root] = root, 0
        while depth >= 0:
            node = stack[depth]
            if cursor[node] == starts[node + 1]:
                order[placed], depth_of[node] = node, finished
                placed += 1
                depth -= 1
                continue
            parent = parents[cursor[node]]
            cursor[node] += 1
            if depth_of[parent] >= 0:
                return stack[depth_of[parent] : depth + 1].copy(), False
            if depth_of[parent] == unseen:
                depth += 1
                stack[depth], depth_of[parent] = parent, depth
    return order, True


@kernel
def _reach(starts: Ints, parents: Ints, seeds: Ints) -> Bools:
    reached = np.zeros(len(starts) - 1, dtype=np.bool_)
    stack = np.empty(len(reached) + len(seeds), dtype=np.int64)
    top = len(seeds)
    stack[:top] = seeds
    reached[seeds] = True
    while top:
        top -= 1
        node = stack[top]
        for arc in range(starts[node], starts[node + 1]):
            if not reached[parents[arc]]:
                reached[parents[arc]] = True
                stack[top] = parents[arc]
                top += 1
    return reached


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


def unconnected_copies(dag: Dag, count: int) -> Dag:
    """Nodes and arcs are numbered one copy after another."""
    if count <= 1:
        return dag
    copies = np.arange(count)[:, None]
    starts = np.append(dag.starts[:-1] + dag.arc_count * copies, dag.arc_count * count)
    return Dag(starts, (dag.parents + dag.node_count * copies).ravel())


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
    return _join(dag.node_count, dag.parents, dag.children, arcs)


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
