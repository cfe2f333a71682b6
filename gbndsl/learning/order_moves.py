"""Moving nodes within an order, while each keeps its best parents among the nodes before it.

A node walks past its neighbours one at a time. Each pass offers one of the two a parent and may
take one from the other, so only those two families are looked at again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Bools, Floats, Ints
from gbndsl.kernels import lean_helper
from gbndsl.learning.linking import kernel_using
from gbndsl.learning.regression_scores import regression_score
from gbndsl.learning.scorer import NO_NODE, Workspace, family_score
from gbndsl.learning.table_scores import table_score

SETTLED, MAY_MOVE, CHANGED = 0, 1, 2


class Rules(NamedTuple):
    """`shortlists[node]` holds the parents that it tries while a move is only being weighed.

    A walk gives up after `setbacks` passes that lose score, counted from its best position.
    """

    required: Bools
    allowed: Bools
    shortlists: Ints
    tolerance: float
    setbacks: int


class Arrangement(NamedTuple):
    """An order and a graph that follows it.

    `ranks` is twice each node's position, so that a walking node can stand between two others.
    A row of `families` is a count and then that many parents; its length sets their limit.
    """

    order: Ints
    ranks: Ints
    families: Ints
    scores: Floats
    statuses: Ints


class Trial(NamedTuple):
    """Each passed node's family as it would be; the last row is for the walking node."""

    families: Ints
    scores: Floats


@kernel_using(family_score, table_score, regression_score)
def rearrange(
    space: Workspace, rules: Rules, state: Arrangement, trial: Trial, moves: Ints, budget: int
) -> bool:
    """Make the (node, position) moves, then move unsettled nodes to their best places.

    Returns whether all are settled, which may take more than the `budget` of walks.
    """
    size, made = len(state.order), np.int64(0)
    while True:
        node, target = NO_NODE, NO_NODE
        for each in range(size):
            if state.statuses[each] == CHANGED:  # its parents are chosen again, from all nodes
                row, nodes = state.families[each], state.order
                state.scores[each] = _choose(space, rules, state.ranks, each, row, nodes, nodes[:0])
                state.statuses[each] = MAY_MOVE
                _wake(state.statuses, row)
            if node < 0 and state.statuses[each] == MAY_MOVE:
                node = np.int64(each)
        if made < len(moves):
            node, target = moves[made, 0], moves[made, 1]
        elif node < 0 or made >= budget:
            return bool(node < 0)
        else:
            state.statuses[node] = SETTLED
        made += 1
        place = _walk(space, rules, state, trial, node, target)
        if place != state.ranks[node] // 2:
            _move(state, trial, node, place)


@lean_helper()
def _wake(statuses: Ints, row: Ints) -> None:
    for place in range(1, row[0] + 1):
        if statuses[row[place]] == SETTLED:
            statuses[row[place]] = MAY_MOVE


@lean_helper()
def _walk(
    space: Workspace, rules: Rules, state: Arrangement, trial: Trial, node: int, target: int
) -> int:
    """The node's best position or, given a target, the nearest that required arcs allow."""
    size, home = len(state.order), state.ranks[node] // 2
    best, best_gain, walking = home, 0.0, trial.families[size]
    for direction in (-1, 1):
        _copy_row(state.families[node], walking)
        trial.scores[size], gain, position = state.scores[node], 0.0, home + direction
        setbacks, previous = 0, 0.0
        while 0 <= position < size and (target < 0 or (target - position) * direction >= 0):
            other = state.order[position]
            if rules.required[node, other] or rules.required[other, node]:
                break
            state.ranks[node] = 2 * position + direction
            _copy_row(state.families[other], trial.families[other])
            trial.scores[other] = state.scores[other]
            _pass(space, rules, state.ranks, trial, node, other)
            gain += trial.scores[other] - state.scores[other]
            total = gain + (trial.scores[size] - state.scores[node])
            if total > best_gain + rules.tolerance or target >= 0:
                best, best_gain, trial.scores[node] = position, total, trial.scores[size]
                _copy_row(walking, trial.families[node])
                setbacks = 0
            elif total < previous - rules.tolerance:
                setbacks += 1
                if setbacks >= rules.setbacks:
                    break
            previous = total
            position += direction
    state.ranks[node] = 2 * home
    return int(best)


@lean_helper()
def _pass(space: Workspace, rules: Rules, ranks: Ints, trial: Trial, node: int, other: int) -> None:
    """Mend the trial families of two nodes that have just changed places."""
    ahead = ranks[node] < ranks[other]
    first, first_slot = (node, len(ranks)) if ahead else (other, other)
    last, last_slot = (other, other) if ahead else (node, len(ranks))
    first_row, last_row = trial.families[first_slot], trial.families[last_slot]
    linked = _holds(first_row, last)
    if linked:
        _toggle(first_row, last)
        trial.scores[first_slot] = _choose(
            space,
            rules,
            ranks,
            first,
            first_row,
            rules.shortlists[first],
            last_row[1 : last_row[0] + 1],
        )
    if not rules.allowed[last, first]:
        return
    bar = trial.scores[last_slot] + rules.tolerance
    if (
        last_row[0] + 1 < len(last_row)
        and family_score(space, last, last_row, first, NO_NODE) > bar
    ):
        _toggle(last_row, first)
    else:
        is_likely = linked or _is_listed(rules.shortlists[last], first)
        if not (is_likely and _exchange(space, rules, last, last_row, first, bar)):
            return
    trial.scores[last_slot] = _choose(
        space, rules, ranks, last, last_row, rules.shortlists[last], first_row[1 : first_row[0] + 1]
    )


@lean_helper()
def _choose(
    space: Workspace, rules: Rules, ranks: Ints, child: int, row: Ints, listed: Ints, more: Ints
) -> float:
    """Drop, add or exchange parents while that helps, and return the score."""
    best = family_score(space, child, row, NO_NODE, NO_NODE)
    while True:
        chosen, runner_up, runner_up_score = NO_NODE, NO_NODE, -math.inf
        for place in range(row[0] + len(listed) + len(more)):
            beyond = place - row[0]
            if beyond < 0:
                node = row[place + 1]
                if rules.required[child, node]:
                    continue
            else:
                node = listed[beyond] if beyond < len(listed) else more[beyond - len(listed)]
                if ranks[node] >= ranks[child] or not rules.allowed[child, node]:
                    continue
                if _holds(row, node):
                    continue
            score = family_score(space, child, row, node, NO_NODE)
            if score > best + rules.tolerance and (beyond < 0 or row[0] + 1 < len(row)):
                chosen, best = node, score
            elif beyond >= 0 and score > runner_up_score:
                runner_up, runner_up_score = node, score
        if chosen >= 0:
            _toggle(row, chosen)
        elif runner_up >= 0 and _exchange(
            space, rules, child, row, runner_up, best + rules.tolerance
        ):
            best = family_score(space, child, row, NO_NODE, NO_NODE)
        else:
            return best


@lean_helper()
def _exchange(space: Workspace, rules: Rules, child: int, row: Ints, node: int, bar: float) -> bool:
    """Let the node replace a parent, if the family then scores above the bar."""
    chosen = 0
    for place in range(1, row[0] + 1):
        if not rules.required[child, row[place]]:
            score = family_score(space, child, row, node, row[place])
            if score > bar:
                chosen, bar = place, score
    if chosen:
        row[chosen] = node
    return chosen > 0


@lean_helper()
def _move(state: Arrangement, trial: Trial, node: int, place: int) -> None:
    position = state.ranks[node] // 2
    direction = 1 if place > position else -1
    while True:
        each = node if position == place else state.order[position + direction]
        state.order[position], state.ranks[each] = each, 2 * position
        if trial.scores[each] != state.scores[each] or not _same(state, trial, each):
            _wake(state.statuses, state.families[each])
            _copy_row(trial.families[each], state.families[each])
            state.scores[each], state.statuses[each] = trial.scores[each], CHANGED
        if position == place:
            return
        position += direction


@lean_helper()
def _same(state: Arrangement, trial: Trial, node: int) -> bool:
    place = 0
    while state.families[node, place] == trial.families[node, place]:
        if place == state.families[node, 0]:
            return True
        place += 1
    return False


@lean_helper()
def _holds(row: Ints, node: int) -> bool:
    return _is_listed(row[1 : row[0] + 1], node)


@lean_helper()
def _is_listed(nodes: Ints, node: int) -> bool:
    found = False
    for place in range(len(nodes)):
        found |= nodes[place] == node
    return found


@lean_helper()
def _toggle(row: Ints, node: int) -> None:
    for place in range(1, row[0] + 1):
        if row[place] == node:
            row[place] = row[row[0]]
            row[0] -= 1
            return
    row[0] += 1
    row[row[0]] = node


@lean_helper()
def _copy_row(source: Ints, target: Ints) -> None:
    for place in range(source[0] + 1):
        target[place] = source[place]
