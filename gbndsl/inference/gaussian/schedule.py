"""The order in which a pass along the arcs takes a network's equations, and the front it keeps.

The front holds the nodes that have been made and are still needed, each in a slot. A schedule
depends on the graph, on which nodes have findings and on what is asked, and on no number.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, Ints2D, offsets
from gbndsl.core.dag import Dag
from gbndsl.core.kernels import inline_helper, kernel
from gbndsl.inference.gaussian.equations import Measured

Slots: TypeAlias = np.ndarray[Any, np.dtype[np.uint32]]  # unsigned, so no test for a negative index

STATES, FINDINGS, QUESTIONS, PARTS = 0, 1, 2, 3
NEVER = np.iinfo(np.int64).max
WIDEST = 2048
_NARROW = 64  # no other order is tried for a front this narrow


class FrontSchedule:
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
        self, dag: Dag, is_state: Bools, rows: Ints2D, keys: list[Ints], questions: int
    ) -> None:
        """`rows` has each one's node, part, equation and target. `keys` sort them, last first.

        The rows come part by part, and the first key is a level, up to the number of nodes.
        """
        order = np.empty(len(keys[0]), dtype=np.int64)
        _sort_by_level(keys[0], np.zeros(int(keys[0].max(initial=0)) + 2, np.int64), order)
        for key in keys[1:]:
            order = order[key[order].argsort(kind="stable")]
        self.nodes, self.parts, self.equations, self.targets = (each.take(order) for each in rows)
        bounds = np.empty(PARTS * len(order) + 1, dtype=np.int64)
        count, most = _cut_stages(dag.starts, self.nodes, self.parts, np.array(keys), order, bounds)
        self.bounds = bounds[: PARTS * count + 1].copy()
        self.starts = np.empty(len(order) + 1, dtype=np.int64)
        self.widths = np.zeros(count + 1, dtype=np.int64)
        slots, arcs = np.empty(most, dtype=np.uint32), np.empty(most, dtype=np.int64)
        given = dag.starts, dag.parents, is_state, self.bounds, self.nodes, self.equations
        found = self.targets, self.starts, slots, arcs, self.widths
        self.width, has_constants = _assign_slots(*given, *found)
        self.slots, self.arcs = slots[: self.starts[-1]], arcs[: self.starts[-1]]
        self.sizes = np.diff(self.bounds).reshape(count, PARTS)
        lengths, squares = np.diff(self.bounds[::PARTS]), (self.widths[1:] + 2.0) ** 2
        self.work = float(lengths @ squares) if self.width <= WIDEST else np.inf
        self.constant_arcs = np.flatnonzero(~is_state[dag.parents] if has_constants else ())
        self.question_count = questions
        # Where each stage's record starts: for a filter, and for a smoother, which keeps questions.
        self.places = offsets(self.sizes[:, FINDINGS]), offsets(lengths - self.sizes[:, STATES])
        cells = (int(self.places[1][-1]) + 4 * self.width) * self.width
        self.memory = 8 * cells if self.width <= WIDEST else np.inf

    @cached_property
    def finding_rows(self) -> Ints:
        rows = np.flatnonzero(self.parts == FINDINGS)
        found = np.empty_like(rows)
        found[self.targets[rows]] = rows
        return found

    @cached_property
    def asked_nodes(self) -> Ints:
        """Those of the questions that have rows, in the rows' order."""
        found: Ints = self.nodes[self.parts == QUESTIONS]
        return found

    def by_question(self, by_row: Floats) -> Floats:
        """With 0 for a question that has no row, since its node is observed."""
        found = np.zeros(self.question_count)
        _copy_answers(self.bounds, self.targets, by_row, found)
        return found


def schedule(
    dag: Dag, measured: Measured, asked: Ints, steps: tuple[Ints, Ints] | None = None
) -> FrontSchedule:
    """With `steps` for the findings and the questions, each question follows those up to its own.

    A question about a node that is observed by then gets no row.
    """
    count, (seen, noise) = dag.node_count, measured
    seen_steps, asked_steps = steps or (np.zeros_like(seen), np.zeros_like(asked))
    is_state, needed_by = np.zeros(count, dtype=np.bool_), np.full(count, NEVER)
    table = np.empty((5, count + len(seen) + len(asked)), dtype=np.int64)
    given = dag.order, dag.starts, dag.parents, seen, noise, seen_steps, asked, asked_steps
    length = _list_rows(*given, is_state, needed_by, table)
    rows, row_steps, components = table[:4, :length], table[4, :length], np.arange(count)
    nodes, parts = rows[:2]
    _join(dag.order, dag.starts, dag.parents, is_state, components)
    outer = [row_steps] if steps else []
    if (components != components[:1]).any():
        outer.append(components.take(nodes))
    best = None
    for levels in _orders(dag, is_state):
        inner = levels.take(nodes)
        if steps:
            inner[parts == QUESTIONS] = count
        found = FrontSchedule(dag, is_state, rows, [inner, *outer], len(asked))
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


@inline_helper
def _put(table: Ints2D, row: int, fields: tuple[int, int, bool, int, int]) -> int:
    node, table[1, row], as_equation, table[3, row], table[4, row] = fields
    table[0, row], table[2, row] = node, node if as_equation else -1
    return row + 1


@kernel
def _list_rows(
    order: Ints,
    starts: Ints,
    parents: Ints,
    seen: Ints,
    noise: Floats,
    seen_steps: Ints,
    asked: Ints,
    asked_steps: Ints,
    is_state: Bools,
    needed_by: Ints,
    table: Ints2D,
) -> int:
    """Mark the states, and list each row's node, part, equation, target and step.

    A node is needed as soon as any of its children is. Returns the number of rows.
    """
    findings, exact = np.zeros(len(order), np.int32), np.full(len(order), -1, np.int32)
    for at, node in enumerate(seen):
        needed_by[node] = min(needed_by[node], seen_steps[at])
        findings[node] += 1
        if noise[at] == 0:
            exact[node] = at
    for at, node in enumerate(asked):
        needed_by[node] = min(needed_by[node], asked_steps[at])
    for at in range(len(order) - 1, -1, -1):
        node = order[at]
        step = needed_by[node]
        if step < NEVER:
            for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                parent = np.uint64(parents[arc])
                needed_by[parent], is_state[parent] = min(needed_by[parent], step), True
    for at, node in enumerate(seen):
        is_state[node] = findings[node] > 1 or noise[at] > 0 or seen_steps[at] > needed_by[node]
    row = 0
    for node in range(len(order)):
        if is_state[node]:
            row = _put(table, row, (node, STATES, True, node, needed_by[node]))
    for at, node in enumerate(seen):
        row = _put(table, row, (node, FINDINGS, not is_state[node], at, seen_steps[at]))
    for at, node in enumerate(asked):
        if exact[node] < 0 or asked_steps[at] < seen_steps[exact[node]]:
            row = _put(table, row, (node, QUESTIONS, not is_state[node], at, asked_steps[at]))
    return row


@inline_helper
def _leader(leaders: Ints, node: int) -> int:
    while leaders[node] != node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node


@kernel
def _join(order: Ints, starts: Ints, parents: Ints, is_state: Bools, leaders: Ints) -> None:
    """Label the nodes that arcs from states join together with one of them."""
    for node in order:
        own = node
        for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            parent = np.uint64(parents[arc])
            if leaders[parent] != own and is_state[parent]:
                other = _leader(leaders, parents[arc])
                leaders[own] = own = other
        leaders[node] = own
    for node in order:
        leaders[node] = _leader(leaders, leaders[node])


@inline_helper
def _deepest_parent(starts: Ints, parents: Ints, levels: Ints, node: int) -> int:
    level = 0
    for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
        level = max(level, levels[np.uint64(parents[arc])])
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
            level = levels[node] - is_state[node]
            for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                parent = np.uint64(parents[arc])
                latest[parent] = min(latest[parent], level)
    for node in order:
        if not is_state[node]:
            levels[node] = _deepest_parent(starts, parents, levels, node)


@kernel
def _sort_by_level(levels: Ints, places: Ints, order: Ints) -> None:
    """A stable counting sort."""
    for level in levels:
        places[level + 1] += 1
    for level in range(1, len(places)):
        places[level] += places[level - 1]
    for row, level in enumerate(levels):
        order[places[level]] = row
        places[level] += 1


@kernel
def _cut_stages(
    starts: Ints, nodes: Ints, parts: Ints, keys: Ints2D, order: Ints, bounds: Ints
) -> tuple[int, int]:
    """A stage starts where the part goes back, or at a state whose keys differ from the last row's.

    Returns the number of stages, and a bound on the number of terms.
    """
    stage, filled, most = 0, 0, len(nodes)
    for row, part in enumerate(parts):
        most += starts[nodes[row] + 1] - starts[nodes[row]]
        is_new = row > 0 and part < parts[row - 1]
        for key in range(len(keys) if row > 0 and part == STATES else 0):
            is_new |= keys[key, order[row]] != keys[key, order[row - 1]]
        stage += is_new
        while filled <= PARTS * stage + part:
            bounds[filled] = row
            filled += 1
    stage += len(nodes) > 0
    bounds[filled : PARTS * stage + 1] = len(nodes)
    return stage, most


@kernel
def _copy_answers(bounds: Ints, targets: Ints, by_row: Floats, by_question: Floats) -> None:
    for end in range(PARTS, len(bounds), PARTS):
        for row in range(bounds[end - 1], bounds[end]):
            by_question[targets[row]] = by_row[row]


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
) -> tuple[int, bool]:
    """Each state takes the lowest slot that no later stage reads.

    Returns the greatest width, and whether any row has a constant among its parents.
    """
    last_use, slot_of = np.zeros(len(is_state), np.uint32), np.empty(len(is_state), np.uint32)
    busy_until, used, widest, has_constants = np.zeros(WIDEST, np.int64), 0, 0, False
    starts[0] = 0
    for row, node in enumerate(nodes):
        if equations[row] < 0:
            slots[used], arcs[used], last_use[node] = node, -1, row + 1
            used += 1
        else:
            for arc in range(np.uint64(arc_starts[node]), np.uint64(arc_starts[node + 1])):
                parent, at = np.uint64(parents[arc]), np.uint64(used)
                slots[at], arcs[at], last_use[parent] = parent, arc, row + 1
                used += is_state[parent]
                has_constants |= not is_state[parent]
        starts[row + 1] = used
    for stage in range(len(widths) - 1):
        low, high, slot = bounds[PARTS * stage], bounds[PARTS * stage + FINDINGS], 0
        for row in range(low, high):
            while slot < len(busy_until) and busy_until[slot] > high:
                slot += 1
            if slot == len(busy_until):
                return slot + 1, has_constants
            targets[row] = slot_of[nodes[row]] = slot
            busy_until[slot] = max(last_use[nodes[row]], high + 1)
        width = max(widths[stage], slot + 1 if high > low else 0)
        while width > 0 and busy_until[width - 1] <= high:
            width -= 1
        widths[stage + 1], widest = width, max(widest, width)
        for entry in range(np.uint64(starts[low]), np.uint64(starts[bounds[PARTS * (stage + 1)]])):
            slots[entry] = slot_of[slots[entry]]
    return widest, has_constants
