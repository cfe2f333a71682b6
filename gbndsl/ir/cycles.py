"""Finding every cycle that needs an edit of its own, and showing one as a path."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gbndsl.arrays import Bools, Ints
from gbndsl.diagnostics import Diagnostic, Label, Span
from gbndsl.graph import Dag
from gbndsl.ir.mistakes import MOST_OF_A_KIND, Mistakes
from gbndsl.names import spell

_ARCS_SHOWN = 10
_CYCLES_SHORTENED = 20


def describe_cycle(
    path: Sequence[str],
    spans: Sequence[Span | None],
    culprit: int = -1,
    subject: str = "the network",
) -> Diagnostic:
    """`spans[i]` is the arc from `path[i]` to the next node; the last arc closes the cycle.

    The mistake is placed at the arc `culprit`, and the path is turned so as to end with it.
    """
    count = len(path)
    turned = [(culprit + 1 + step) % count for step in range(count)]
    half = _ARCS_SHOWN // 2
    shown = turned if count <= _ARCS_SHOWN else turned[:half] + turned[-half:]
    stops = [spell(path[at]) for at in (*shown, shown[0])]
    if count > _ARCS_SHOWN:
        stops.insert(half, "...")

    def arc(at: int) -> str:
        return f"{spell(path[at])} -> {spell(path[(at + 1) % count])}"

    size = f" of {count:,} arcs" if count > _ARCS_SHOWN else ""
    return Diagnostic(
        f"{subject} has a cycle{size}: {' -> '.join(stops)}",
        spans[culprit],
        f"remove or reverse one of these arcs, such as {arc(shown[-1])}",
        tuple(Label(span, f"{arc(at)} is here") for at in shown[:-1] if (span := spans[at])),
    )


def report_cycles(
    dag: Dag,
    names: Sequence[str],
    origin: Ints,
    locate: Callable[[int], Span | None],
    mistakes: Mistakes,
) -> Bools:
    """A mask of the arcs to drop. `origin` is each arc's position as written, for `locate`."""
    dropped = np.zeros(dag.arc_count, dtype=np.bool_)
    seen: set[frozenset[int]] = set()
    for count, arcs in enumerate(_disjoint_cycles(dag)):
        dropped[arcs] = True
        if count < _CYCLES_SHORTENED:
            arcs = _shortest_cycle(dag, max(arcs, key=origin.__getitem__))
        if count == MOST_OF_A_KIND:
            hint = "correct the earlier ones, then check again"
            mistakes.add("there are more cycles than are shown", locate(int(origin[arcs[0]])), hint)
        if count < MOST_OF_A_KIND and frozenset(arcs) not in seen:
            seen.add(frozenset(arcs))
            written = origin[arcs]
            path = [names[node] for node in dag.parents[arcs].tolist()]
            spans = list(map(locate, written.tolist()))
            mistakes.found.append(describe_cycle(path, spans, int(written.argmax())))
    mistakes.broken.update(names[node] for node in dag.children[dropped].tolist())
    mistakes.broken.update(names[node] for node in dag.parents[dropped].tolist())
    return dropped


def _disjoint_cycles(dag: Dag) -> Iterator[list[int]]:
    """Cycles with no arc in common, so that one wrong arc is reported once. The rest is acyclic."""
    starts, parents = dag.starts.tolist(), dag.parents.tolist()
    cursor = starts[:-1]
    for root in range(dag.node_count):
        nodes, arcs, depth_of = [root], [-1], {root: 0}
        while nodes:
            node = nodes[-1]
            arc = cursor[node]
            if arc == starts[node + 1]:
                del depth_of[nodes.pop()]
                arcs.pop()
                continue
            cursor[node] += 1
            parent = parents[arc]
            if parent in depth_of:
                keep = depth_of[parent] + 1
                yield [*arcs[keep:], arc]
                for left in nodes[keep:]:
                    del depth_of[left]
                del nodes[keep:], arcs[keep:]
            else:
                depth_of[parent] = len(nodes)
                nodes.append(parent)
                arcs.append(arc)


def _shortest_cycle(dag: Dag, closing: int) -> list[int]:
    """The arcs of the shortest cycle through one arc, in order."""
    starts, parents = dag.starts.tolist(), dag.parents.tolist()
    first, last = int(dag.children[closing]), parents[closing]
    onward = {last: closing}
    queue = deque([last])
    while first not in onward:
        node = queue.popleft()
        for arc in range(starts[node], starts[node + 1]):
            if parents[arc] not in onward:
                onward[parents[arc]] = arc
                queue.append(parents[arc])
    arcs = [onward[first]]
    while arcs[-1] != closing:
        arcs.append(onward[int(dag.children[arcs[-1]])])
    return arcs
