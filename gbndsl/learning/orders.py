"""Search over orders: settle every node, then disturb a neighbourhood and settle again."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from gbndsl.arrays import Bools, Ints
from gbndsl.learning.order_moves import CHANGED, Arrangement, Rules, Trial, rearrange
from gbndsl.learning.problem import Problem, Search, dag_of

_SHORTLIST = 10
_NO_MOVES: Ints = np.empty((0, 2), dtype=np.int64)
_WALKS_PER_STEP = 200
_FEWEST_DISTURBED, _MOST_DISTURBED = 3, 10
_FIRST_SETBACKS, _LATER_SETBACKS = 4, 2


class Mover:
    """Builds arrangements and settles them. A shortlist holds a node's best single parents."""

    def __init__(self, problem: Problem) -> None:
        size = problem.size
        required, allowed, self._most = problem.constraints
        gains = problem.scorer.toggled(np.arange(size), required)
        gains[~allowed | required] = -np.inf
        shortlists = np.argsort(-gains, axis=1, kind="stable")[:, :_SHORTLIST]
        self._shortlists = np.ascontiguousarray(shortlists)

    def arrange(self, problem: Problem, order: Ints, arcs: Bools) -> Arrangement:
        """An unsettled arrangement of a graph that follows the order."""
        size, dag = problem.size, dag_of(problem.with_scores(arcs))
        families = np.zeros((size, self._most + 1), dtype=np.int64)
        families[:, 0] = np.diff(dag.starts)
        families[dag.children, 1 + np.arange(dag.arc_count) - dag.starts[dag.children]] = (
            dag.parents
        )
        ranks = 2 * np.argsort(order)
        return Arrangement(order.copy(), ranks, families, np.zeros(size), np.full(size, CHANGED))

    def settle(
        self,
        problem: Problem,
        state: Arrangement,
        moves: Ints = _NO_MOVES,
    ) -> bool:
        """Whether the arrangement, changed in place, is now a local optimum."""
        size, scorer = problem.size, problem.scorer
        required, allowed, _ = problem.constraints
        setbacks = _LATER_SETBACKS if len(moves) else _FIRST_SETBACKS
        rules = Rules(required, allowed, self._shortlists, problem.tolerance, setbacks)
        trial = Trial(np.empty((size + 1, self._most + 1), dtype=np.int64), np.empty(size + 1))
        steps = 10.0 * size**2 * scorer.family_steps
        return rearrange.sized(steps)(scorer.workspace, rules, state, trial, moves, _WALKS_PER_STEP)


def graph_of(state: Arrangement) -> Bools:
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


def disturbance(state: Arrangement, generator: Generator) -> Ints:
    """Moves that shuffle a few linked nodes among their own positions."""
    size, families = len(state.order), state.families
    counts = families[:, 0]
    in_use = np.arange(counts.max()) < counts[:, None]
    children, parents = np.nonzero(in_use)[0], families[:, 1 : 1 + in_use.shape[1]][in_use]
    first, *draws = generator.random(generator.integers(_FEWEST_DISTURBED, _MOST_DISTURBED + 1))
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


class OrderSearch(Search):
    """One chain. It ends after `patience` disturbances without a gain.

    It starts from the graph that `opening` ends with or else, as far as it can, at random.
    """

    def __init__(self, generator: Generator, patience: int, opening: Search | None = None) -> None:
        self._opening = opening
        self._generator = generator
        self._patience = patience
        self._idle = 0
        self._mover: Mover | None = None
        self._kept: Arrangement | None = None
        self._unsettled: Arrangement | None = None

    def step(self, problem: Problem) -> None:
        if self._opening and not self._opening.finished:
            self._opening.step(problem)
            self.arcs, self.score = self._opening.arcs, self._opening.score
        else:
            self._rearrange(problem)

    def _rearrange(self, problem: Problem) -> None:
        moves = _NO_MOVES
        if self._mover is None:
            self._mover = Mover(problem)
            arcs = problem.first_graph if self.arcs is None else self.arcs
            order = order_following(arcs, self._generator.permutation(problem.size))
            self._unsettled = self._mover.arrange(problem, order, arcs)
        origin = self._unsettled or self._kept
        assert origin is not None
        state = Arrangement._make(array.copy() for array in origin)
        if self._unsettled is None:
            moves = disturbance(state, self._generator)
            self._idle += 1
        settled = self._mover.settle(problem, state, moves)
        score = float(state.scores.sum())
        if self.arcs is None or score > self.score + problem.tolerance:
            self.offer(graph_of(state), score, problem)
            self._idle = 0
        self._unsettled = None if settled else state
        if settled and (self._kept is None or score >= self.score - problem.tolerance):
            self._kept = state
        self.progress = max(self.progress, self._idle / (self._patience + 1))
        self.finished = settled and self._idle >= self._patience
