"""The order in which a pass along the arcs takes a network's equations, and the front it keeps.

The front holds the nodes that have been made and are still needed, each in a slot. A schedule
depends on the graph, on which nodes have findings and on what is asked, and on no number.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, offsets
from gbndsl.core.dag import Dag
from gbndsl.core.kernels import inline_helper, kernel
from gbndsl.inference.gaussian.equations import Measured

Slots: TypeAlias = np.ndarray[Any, np.dtype[np.uint32]]  # unsigned, so no test for a negative index

STATES, FINDINGS, QUESTIONS, PARTS = 0, 1, 2, 3
NEVER = np.iinfo(np.int64).max
WIDEST = 2048
_NARROW = 64  # no other order is tried for a front this narrow


class Schedule:
    """Rows in stages. Each stage makes states, then takes in findings, then answers questions.

    Part p of stage s is the rows `bounds[PARTS * s + p]` up to the next bound. A row is a sum over
    the front: its terms `starts[row]:starts[row + 1]` each have one of `slots` and of `arcs`.
    It is the equation of the node `equations[row]` or, if that is -1, a state as it stands, whose
    one term has the arc -1. `targets[row]` is the state's slot, the finding or the question.
    The front has `widths[s]` slots before stage s.

    A node that is observed by the time that it is needed takes no slot. Its equation is a finding
    about its parents, and to its children it is a constant, along the `constant_arcs`.
    Nor does a node with no children and no readings.
    """

    def __init__(
        self, dag: Dag, is_state: Bools, rows: tuple[Ints, ...], keys: list[Ints], questions: int
    ) -> None:
        """`rows` has each one's node, part, equation and target. `keys` sort them, last first."""
        order = np.lexsort([rows[1], *keys])
        self.nodes, self.parts, self.equations, self.targets = (each[order] for each in rows)
        breaks = np.zeros(len(order), dtype=np.bool_)
        for key in keys:
            breaks[1:] |= np.diff(key[order]) != 0
        breaks &= self.parts == STATES
        breaks[1:] |= self.parts[1:] < self.parts[:-1]
        stages = breaks.cumsum() - breaks[:1]
        count = int(stages[-1]) + 1 if len(order) else 0
        sizes = np.bincount(PARTS * stages + self.parts, minlength=PARTS * count)
        self.bounds = offsets(sizes)
        self.starts = np.zeros(len(order) + 1, dtype=np.int64)
        self.widths = np.zeros(count + 1, dtype=np.int64)
        most = int(np.diff(dag.starts)[self.nodes].sum()) + len(order)
        slots, arcs = np.empty(most, dtype=np.uint32), np.empty(most, dtype=np.int64)
        last_use, slot_of = np.zeros((2, dag.node_count), dtype=np.int64)
        given = dag.starts, dag.parents, is_state, self.bounds, self.nodes, self.equations
        found = self.targets, self.starts, slots, arcs, self.widths
        self.width = _assign_slots(*given, *found, last_use, slot_of, np.zeros(WIDEST, np.int64))
        self.slots, self.arcs = slots[: self.starts[-1]], arcs[: self.starts[-1]]
        self.sizes = sizes.reshape(count, PARTS)
        squares = (self.widths[1:] + 2.0) ** 2
        self.work = float(self.sizes.sum(axis=1) @ squares) if self.width <= WIDEST else np.inf
        self.constant_arcs = np.flatnonzero(~is_state[dag.parents])
        self.question_count = questions
        # Where each stage's record starts: for a filter, and for a smoother, which keeps questions.
        self.places = offsets(self.sizes[:, FINDINGS]), offsets(self.sizes[:, FINDINGS:].sum(1))
        cells = (int(self.places[1][-1]) + 4 * self.width) * self.width
        self.memory = 8 * cells if self.width <= WIDEST else np.inf

    def _rows_of(self, part: int, count: int) -> Ints:
        rows, found = np.flatnonzero(self.parts == part), np.full(count, -1)
        found[self.targets[rows]] = rows
        return found

    @cached_property
    def finding_rows(self) -> Ints:
        return self._rows_of(FINDINGS, int(self.places[0][-1]))

    @cached_property
    def _question_rows(self) -> Ints:
        return self._rows_of(QUESTIONS, self.question_count)

    @cached_property
    def settled(self) -> Ints:
        """The questions that have no row, since their nodes are observed."""
        return np.flatnonzero(self._question_rows < 0)

    def by_question(self, by_row: Floats) -> Floats:
        """With 0 for a settled one."""
        found = by_row[self._question_rows]
        found[self.settled] = 0.0
        return found


def schedule(
    dag: Dag, measured: Measured, asked: Ints, steps: tuple[Ints, Ints] | None = None
) -> Schedule:
    """With `steps` for the findings and the questions, each question follows those up to its own.

    A question about a node that is observed by then gets no row.
    """
    count, (seen, noise) = dag.node_count, measured
    seen_steps, asked_steps = steps or (np.zeros_like(seen), np.zeros_like(asked))
    needed_by = np.full(count, NEVER)
    np.minimum.at(needed_by, np.append(seen, asked), np.append(seen_steps, asked_steps))
    is_state = np.zeros(count, dtype=np.bool_)
    _pass_up(dag.order, dag.starts, dag.parents, needed_by, is_state)
    direct = (noise == 0) & (seen_steps == needed_by[seen])
    direct &= np.bincount(seen, minlength=count)[seen] == 1
    is_state[seen[~direct]] = True
    is_state[seen[direct]] = False
    known_by = np.full(count, NEVER)
    known_by[seen[noise == 0]] = seen_steps[noise == 0]
    states, questions = np.flatnonzero(is_state), np.flatnonzero(asked_steps < known_by[asked])
    nodes = np.concatenate([states, seen, asked[questions]])
    parts = np.repeat(np.arange(PARTS), [len(states), len(seen), len(questions)])
    as_equation = np.concatenate([is_state[states], direct, ~is_state[asked[questions]]])
    targets = np.concatenate([states, np.arange(len(seen)), questions])
    rows = nodes, parts, np.where(as_equation, nodes, -1), targets
    components = np.arange(count)
    _join(dag.starts, dag.parents, is_state, components)
    outer = [components[nodes]]
    if steps:
        outer.insert(0, np.concatenate([needed_by[states], seen_steps, asked_steps[questions]]))
    outer = [key for key in outer if len(key) and key.min() < key.max()]
    best = None
    for levels in _orders(dag, is_state):
        inner = np.where(parts == QUESTIONS, count, levels[nodes]) if steps else levels[nodes]
        found = Schedule(dag, is_state, rows, [inner, *outer], len(asked))
        best = found if best is None or found.work < best.work else best
        if best.width <= _NARROW:
            break
    assert best is not None
    return best


def _orders(dag: Dag, is_state: Bools) -> Iterator[Ints]:
    """Levels for the nodes: by depth in the graph, and then in the order declared."""
    for by_depth in (True, False):
        levels = np.zeros(dag.node_count, dtype=np.int64)
        latest = np.full(dag.node_count, NEVER)
        _find_levels(dag.order, dag.starts, dag.parents, is_state, by_depth, levels, latest)
        yield levels


@kernel
def _pass_up(order: Ints, starts: Ints, parents: Ints, needed_by: Ints, has_child: Bools) -> None:
    """A node is needed as soon as any of its children is."""
    for at in range(len(order) - 1, -1, -1):
        node = order[at]
        if needed_by[node] < NEVER:
            for arc in range(starts[node], starts[node + 1]):
                needed_by[parents[arc]] = min(needed_by[parents[arc]], needed_by[node])
                has_child[parents[arc]] = True


@inline_helper
def _leader(leaders: Ints, node: int) -> int:
    while leaders[node] != node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node


@kernel
def _join(starts: Ints, parents: Ints, is_state: Bools, leaders: Ints) -> None:
    """Label each node with the first that arcs from states join it to."""
    for node in range(len(leaders)):
        own = _leader(leaders, node)
        for arc in range(starts[node], starts[node + 1]):
            if is_state[parents[arc]]:
                other = _leader(leaders, parents[arc])
                leaders[max(own, other)] = min(own, other)
                own = min(own, other)
    for node in range(len(leaders)):
        leaders[node] = leaders[leaders[node]]


@inline_helper
def _deepest_parent(starts: Ints, parents: Ints, levels: Ints, node: int) -> int:
    level = 0
    for arc in range(starts[node], starts[node + 1]):
        level = max(level, levels[parents[arc]])
    return level


@kernel
def _find_levels(
    order: Ints,
    starts: Ints,
    parents: Ints,
    is_state: Bools,
    by_depth: bool,
    levels: Ints,
    latest: Ints,
) -> None:
    """A state lies below its parents, and any other node level with the deepest.

    By depth, a state is then put off until a child needs it, so that the inputs of every step of
    a series do not all start in the front.
    """
    for at in range(len(order)):
        node = order[at]
        depth = _deepest_parent(starts, parents, levels, node) + is_state[node]
        levels[node] = depth if by_depth else at
    for at in range(len(order) - 1 if by_depth else -1, -1, -1):
        node = order[at]
        if is_state[node] and latest[node] < NEVER:
            levels[node] = latest[node]
        if is_state[node] or starts[node + 1] - starts[node] > 1:
            for arc in range(starts[node], starts[node + 1]):
                latest[parents[arc]] = min(latest[parents[arc]], levels[node] - is_state[node])
    for node in order:
        if not is_state[node]:
            levels[node] = _deepest_parent(starts, parents, levels, node)


@kernel
def _assign_slots(
    arc_starts: Ints,
    parents: Ints,
    is_state: Bools,
    bounds: Ints,
    nodes: Ints,
    equations: Ints,
    targets: Ints,
    starts: Ints,
    slots: Slots,
    arcs: Ints,
    widths: Ints,
    last_use: Ints,
    slot_of: Ints,
    busy_until: Ints,
) -> int:
    """Each state takes the lowest slot that no later stage reads. Returns the greatest width."""
    used, widest = 0, 0
    for row in range(len(nodes)):
        node = nodes[row]
        if equations[row] < 0:
            slots[used], arcs[used], last_use[node] = node, -1, row + 1
            used += 1
        else:
            for arc in range(arc_starts[node], arc_starts[node + 1]):
                if is_state[parents[arc]]:
                    slots[used], arcs[used], last_use[parents[arc]] = parents[arc], arc, row + 1
                    used += 1
        starts[row + 1] = used
    for stage in range(len(widths) - 1):
        low, high, slot = bounds[PARTS * stage], bounds[PARTS * stage + FINDINGS], 0
        for row in range(low, high):
            while slot < len(busy_until) and busy_until[slot] > high:
                slot += 1
            if slot == len(busy_until):
                return slot + 1
            targets[row] = slot_of[nodes[row]] = slot
            busy_until[slot] = max(last_use[nodes[row]], high + 1)
        width = max(widths[stage], slot + 1 if high > low else 0)
        while width > 0 and busy_until[width - 1] <= high:
            width -= 1
        widths[stage + 1], widest = width, max(widest, width)
        for entry in range(starts[low], starts[bounds[PARTS * stage + PARTS]]):
            slots[entry] = slot_of[slots[entry]]
    return widest
