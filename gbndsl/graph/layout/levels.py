"""The first step of a layered drawing: a level for each node, and a slot wherever an arc passes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from gbndsl.graph.dag import Dag

Link: TypeAlias = tuple[int, int]
Lists: TypeAlias = list[list[int]]


class Slots(NamedTuple):
    """Nodes, and after them the points where an arc passes a level. Links join adjacent levels.

    `chains` has, for each arc, the slots that it visits from top to bottom.
    """

    node_count: int
    levels: list[int]
    above: Lists
    below: Lists
    chains: Lists


def downward(node_count: int, arcs: Sequence[Link]) -> list[Link]:
    """The arcs, with each turned round that would close a cycle with those before it."""
    children: Lists = [[] for _ in range(node_count)]
    links = []
    for parent, child in arcs:
        if parent in reachable([child], children):
            parent, child = child, parent
        children[parent].append(child)
        links.append((parent, child))
    return links


def reachable(starts: Sequence[int], neighbours: Lists) -> list[int]:
    """Depth first, in the order visited."""
    found: dict[int, None] = {}
    waiting = list(reversed(starts))
    while waiting:
        node = waiting.pop()
        if node not in found:
            found[node] = None
            waiting += reversed(neighbours[node])
    return list(found)


def adjacency(count: int, links: Sequence[Link]) -> tuple[Lists, Lists]:
    """What is above each node, and what is below."""
    above: Lists = [[] for _ in range(count)]
    below: Lists = [[] for _ in range(count)]
    for top, bottom in links:
        above[bottom].append(top)
        below[top].append(bottom)
    return above, below


def slots_of(node_count: int, links: Sequence[Link]) -> Slots:
    levels = _short_levels(*adjacency(node_count, links))
    chains = []
    for top, bottom in links:
        passed = range(levels[top] + 1, levels[bottom])
        chains.append([top, *range(len(levels), len(levels) + len(passed)), bottom])
        levels += passed
    steps = [step for chain in chains for step in pairwise(chain)]
    return Slots(node_count, levels, *adjacency(len(levels), steps), chains)


def _short_levels(parents: Lists, children: Lists) -> list[int]:
    """Each node as high as it can be; then groups move for as long as that shortens the arcs."""
    order = Dag.from_parents(parents).order.tolist()
    levels = [0] * len(parents)
    for node in order:
        levels[node] = max((levels[parent] + 1 for parent in parents[node]), default=0)
    surplus = [len(out) - len(into) for out, into in zip(children, parents, strict=True)]
    moved = True
    while moved:
        moved = False
        for step, ahead, nodes in ((1, children, order[::-1]), (-1, parents, order)):
            for node in nodes:
                moved |= _push(node, step, ahead, levels, surplus)
    top = min(levels)
    return [level - top for level in levels]


def _push(node: int, step: int, ahead: Lists, levels: list[int], surplus: list[int]) -> bool:
    """Move a node, and all that it would bump into, if the arcs get shorter in total."""
    if surplus[node] * step <= 0:
        return False
    group, waiting = {node}, [node]
    while waiting:
        member = waiting.pop()
        for other in ahead[member]:
            if levels[other] == levels[member] + step and other not in group:
                group.add(other)
                waiting.append(other)
    if step * sum(surplus[member] for member in group) <= 0:
        return False
    room = min(
        abs(levels[other] - levels[member]) - 1
        for member in group
        for other in ahead[member]
        if other not in group
    )
    for member in group:
        levels[member] += step * room
    return True
