"""Searches over orders, in which each node keeps its best parents among the nodes before it.

The exact search tries every order. In the local search, a node walks past its neighbours one at a
time. Each pass offers one of the two a parent and may take one from the other, so only those two
families are looked at again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gbndsl.core.arrays import Bools, Bools2D, Floats, Ints, Ints2D
from gbndsl.core.kernels import inline_helper, kernel, kernel_helper
from gbndsl.learning.scores.scorer import NO_NODE, ScoreBuffers, family_score
from gbndsl.learning.search.execution import Search
from gbndsl.learning.search.problem import SearchProblem, dag_of

AT_REST, MAY_MOVE, CHANGED = 0, 1, 2
_SHORTLIST = 10
_NO_MOVES: Ints = np.empty((0, 2), dtype=np.int64)
_WALKS_PER_STEP = 200
_FEWEST_PERTURBED, _MOST_PERTURBED = 3, 10
_FIRST_SETBACKS, _LATER_SETBACKS = 4, 2
MOST_EXACT_NODES = 18
_FAMILIES_PER_STEP = 2048


class OrderSearch(Search):
    """One chain. It ends after `patience` perturbations without a gain.

    It starts from the graph that `opening` ends with or else, as far as it can, at random.
    """

    def __init__(self, generator: Generator, patience: int, opening: Search | None = None) -> None:
        self._opening = opening
        self._generator = generator
        self._patience = patience
        self._idle = 0
        self._optimiser: OrderOptimiser | None = None
        self._kept: OrderedGraph | None = None
        self._unfinished: OrderedGraph | None = None

    def step(self, problem: SearchProblem) -> None:
        if self._opening and not self._opening.finished:
            self._opening.step(problem)
            self.arcs, self.score = self._opening.arcs, self._opening.score
        else:
            self._rearrange(problem)

    def _rearrange(self, problem: SearchProblem) -> None:
        moves = _NO_MOVES
        if self._optimiser is None:
            self._optimiser = OrderOptimiser(problem)
            arcs = problem.first_graph if self.arcs is None else self.arcs
            order = order_following(arcs, self._generator.permutation(problem.size))
            self._unfinished = self._optimiser.arrange(problem, order, arcs)
        origin = self._unfinished or self._kept
        assert origin is not None
        state = OrderedGraph._make(array.copy() for array in origin)
        if self._unfinished is None:
            moves = perturbation(state, self._generator)
            self._idle += 1
        is_optimum = self._optimiser.optimise(problem, state, moves)
        score = float(state.scores.sum())
        if self.arcs is None or score > self.score + problem.tolerance:
            self.offer(graph_of(state), score, problem)
            self._idle = 0
        self._unfinished = None if is_optimum else state
        if is_optimum and (self._kept is None or score >= self.score - problem.tolerance):
            self._kept = state
        self.progress = max(self.progress, self._idle / (self._patience + 1))
        self.finished = is_optimum and self._idle >= self._patience


class ExactSearch(Search):
    """Scores every family that the constraints allow, then finds the best last node of each
    subset (Silander and Myllymäki). A set of nodes is the bits of an integer.
    """

    def __init__(self) -> None:
        self._scored = 0
        self._scores: Floats = np.empty(0)

    def step(self, problem: SearchProblem) -> None:
        size = problem.size
        if self.arcs is None:
            self._scores = np.full(size << size, -np.inf)
            self.offer(problem.first_graph, problem.scorer.graph(problem.first_graph), problem)
        families = np.arange(self._scored, min(self._scored + _FAMILIES_PER_STEP, size << size))
        self._scored += len(families)
        children, parents = families >> size, (families[:, None] >> np.arange(size)) & 1 == 1
        required, allowed, most = problem.constraints
        legal = ((required[children] <= parents) & (parents <= allowed[children])).all(axis=1)
        legal &= parents.sum(axis=1) <= most
        self._scores[families[legal]] = problem.scorer.families(children[legal], parents[legal])
        self.progress = self._scored / len(self._scores)
        if self._scored == len(self._scores):
            self._solve(problem)
            self.finished, self._scores = True, np.empty(0)

    def _solve(self, problem: SearchProblem) -> None:
        size, tolerance = problem.size, problem.tolerance
        scores, subsets = self._scores.reshape(size, -1), np.arange(1 << size)
        nodes, bits = np.arange(size), 1 << np.arange(size)
        within = scores.copy()  # each node's best score with parents from within each subset
        for node in range(size):
            halves = within.reshape(size, -1, 2, 1 << node)
            np.maximum(halves[:, :, 1], halves[:, :, 0], out=halves[:, :, 1])
        totals = np.full(1 << size, -np.inf)
        totals[0], counts = 0.0, np.bitwise_count(subsets)
        for count in range(1, size + 1):
            layer = subsets[counts == count, None]
            totals[layer[:, 0]] = (totals[layer ^ bits] + within[nodes, layer ^ bits]).max(axis=1)
        arcs, rest = np.zeros((size, size), dtype=np.bool_), (1 << size) - 1
        while rest:  # of tied nodes the last, so that rounding does not choose
            ends = totals[rest ^ bits] + within[nodes, rest ^ bits] >= totals[rest] - tolerance
            last = int(np.flatnonzero(ends & (rest & bits > 0))[-1])
            rest ^= 1 << last
            best = (subsets & ~rest == 0) & (scores[last] >= within[last, rest] - tolerance)
            arcs[last] = int(np.argmax(best)) & bits > 0
        self.offer(arcs, problem.scorer.graph(arcs), problem)


class MoveRules(NamedTuple):
    """`shortlists[node]` holds the parents that it tries while a move is only being weighed.

    A walk gives up after `setbacks` passes that lose score, counted from its best position.
    """

    required: Bools2D
    allowed: Bools2D
    shortlists: Ints2D
    tolerance: float
    setbacks: int


class OrderedGraph(NamedTuple):
    """An order and a graph that follows it.

    `ranks` is twice each node's position, so that a walking node can stand between two others.
    A row of `families` is a count and then that many parents; its length sets their limit.
    """

    order: Ints
    ranks: Ints
    families: Ints2D
    scores: Floats
    statuses: Ints


class TrialFamilies(NamedTuple):
    """Each passed node's family as it would be; the last row is for the walking node."""

    families: Ints2D
    scores: Floats


class OrderOptimiser:
    """Moves nodes to a locally best order. A shortlist holds a node's best single parents."""

    def __init__(self, problem: SearchProblem) -> None:
        size = problem.size
        required, allowed, self._most = problem.constraints
        gains = problem.scorer.toggled(np.arange(size), required)
        gains[~allowed | required] = -np.inf
        shortlists = np.argsort(-gains, axis=1, kind="stable")[:, :_SHORTLIST]
        self._shortlists = np.ascontiguousarray(shortlists)

    def arrange(self, problem: SearchProblem, order: Ints, arcs: Bools) -> OrderedGraph:
        """A graph that follows the order, with every node still to be placed."""
        size, dag = problem.size, dag_of(problem.with_scores(arcs))
        families = np.zeros((size, self._most + 1), dtype=np.int64)
        families[:, 0] = np.diff(dag.starts)
        families[dag.children, 1 + np.arange(dag.arc_count) - dag.starts[dag.children]] = (
            dag.parents
        )
        ranks = 2 * np.argsort(order)
        return OrderedGraph(order.copy(), ranks, families, np.zeros(size), np.full(size, CHANGED))

    def optimise(
        self, problem: SearchProblem, state: OrderedGraph, moves: Ints = _NO_MOVES
    ) -> bool:
        """Whether the graph, changed in place, is now a local optimum."""
        size, scorer = problem.size, problem.scorer
        required, allowed, _ = problem.constraints
        setbacks = _LATER_SETBACKS if len(moves) else _FIRST_SETBACKS
        rules = MoveRules(required, allowed, self._shortlists, problem.tolerance, setbacks)
        trial = TrialFamilies(
            np.empty((size + 1, self._most + 1), dtype=np.int64), np.empty(size + 1)
        )
        return rearrange(scorer.workspace, rules, state, trial, moves, _WALKS_PER_STEP)


def graph_of(state: OrderedGraph) -> Bools:
    size = len(state.order)
    children, places = np.nonzero(np.arange(state.families.shape[1] - 1) < state.families[:, :1])
    arcs = np.zeros((size, size), dtype=np.bool_)
    arcs[children, state.families[children, places + 1]] = True
    return arcs


def order_following(arcs: Bools, order: Ints) -> Ints:
    """An order in which every arc points forward, as near to the given one as that allows."""
    if not arcs.any():
        return order
    return order[dag_of(arcs[np.ix_(order, order)]).order]


def perturbation(state: OrderedGraph, generator: Generator) -> Ints:
    """Moves that shuffle a few linked nodes among their own positions."""
    size, families = len(state.order), state.families
    counts = families[:, 0]
    in_use = np.arange(counts.max()) < counts[:, None]
    children, parents = np.nonzero(in_use)[0], families[:, 1 : 1 + in_use.shape[1]][in_use]
    first, *draws = generator.random(generator.integers(_FEWEST_PERTURBED, _MOST_PERTURBED + 1))
    inside = np.zeros(size, dtype=np.bool_)
    inside[int(first * size)] = True
    for draw in draws:
        crossing = np.flatnonzero(inside[children] != inside[parents])
        if len(crossing):
            arc = crossing[int(draw * len(crossing))]
            inside[children[arc]] = inside[parents[arc]] = True
        else:
            inside[int(draw * size)] = True
    nodes = np.flatnonzero(inside)
    return np.column_stack([generator.permutation(nodes), np.sort(state.ranks[nodes]) // 2])


@kernel
def rearrange(
    space: ScoreBuffers,
    rules: MoveRules,
    state: OrderedGraph,
    trial: TrialFamilies,
    moves: Ints2D,
    budget: int,
) -> bool:
    """Make the (node, position) moves, then move the nodes that may gain to their best places.

    Returns whether all are at rest, which may take more than the `budget` of walks.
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
            state.statuses[node] = AT_REST
        made += 1
        place = _walk(space, rules, state, trial, node, target)
        if place != state.ranks[node] // 2:
            _move(state, trial, node, place)


@kernel_helper
def _wake(statuses: Ints, row: Ints) -> None:
    for place in range(1, row[0] + 1):
        if statuses[row[place]] == AT_REST:
            statuses[row[place]] = MAY_MOVE


@inline_helper
def _walk(
    space: ScoreBuffers,
    rules: MoveRules,
    state: OrderedGraph,
    trial: TrialFamilies,
    node: int,
    target: int,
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


@inline_helper
def _pass(
    space: ScoreBuffers, rules: MoveRules, ranks: Ints, trial: TrialFamilies, node: int, other: int
) -> None:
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


@kernel_helper
def _choose(
    space: ScoreBuffers,
    rules: MoveRules,
    ranks: Ints,
    child: int,
    row: Ints,
    listed: Ints,
    more: Ints,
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


@inline_helper
def _exchange(
    space: ScoreBuffers, rules: MoveRules, child: int, row: Ints, node: int, bar: float
) -> bool:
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


@kernel_helper
def _move(state: OrderedGraph, trial: TrialFamilies, node: int, place: int) -> None:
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


@kernel_helper
def _same(state: OrderedGraph, trial: TrialFamilies, node: int) -> bool:
    place = 0
    while state.families[node, place] == trial.families[node, place]:
        if place == state.families[node, 0]:
            return True
        place += 1
    return False


@kernel_helper
def _holds(row: Ints, node: int) -> bool:
    return _is_listed(row[1 : row[0] + 1], node)


@kernel_helper
def _is_listed(nodes: Ints, node: int) -> bool:
    found = False
    for place in range(len(nodes)):
        found |= nodes[place] == node
    return found


@kernel_helper
def _toggle(row: Ints, node: int) -> None:
    for place in range(1, row[0] + 1):
        if row[place] == node:
            row[place] = row[row[0]]
            row[0] -= 1
            return
    row[0] += 1
    row[row[0]] = node


@kernel_helper
def _copy_row(source: Ints, target: Ints) -> None:
    for place in range(source[0] + 1):
        target[place] = source[place]
