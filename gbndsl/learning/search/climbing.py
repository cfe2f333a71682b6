"""Hill climbing and tabu search, by adding, removing and reversing single arcs."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.learning.search.execution import Search
from gbndsl.learning.search.problem import SearchProblem, dag_of

_LEVEL_MOVES_PER_ARC = 4
_TENURE = 10


class Move(NamedTuple):
    """Toggle the arc into `child` from `parent`, and with `reverse` the opposite arc as well."""

    gain: float
    child: int
    parent: int
    reverse: bool


class ArcMoves(NamedTuple):
    """Many moves as columns; those after the first `toggles` are reversals."""

    gains: Floats
    children: Ints
    parents: Ints
    toggles: int

    def at(self, place: int) -> Move:
        child, parent = int(self.children[place]), int(self.parents[place])
        return Move(float(self.gains[place]), child, parent, place >= self.toggles)

    def best(self, problem: SearchProblem) -> Move | None:
        """Of equal moves, the first."""
        most = self.gains.max(initial=-np.inf)
        if most == -np.inf:
            return None
        return self.at(int(np.argmax(self.gains >= most - problem.tolerance)))


class Neighbourhood:
    """A graph, with what each family would gain by each parent more or fewer."""

    def __init__(self, problem: SearchProblem, arcs: Bools) -> None:
        nodes = np.arange(problem.size)
        self.arcs = arcs.copy()
        self.counts = np.zeros(problem.size, dtype=np.int64)
        self.scores = np.empty(problem.size)
        self.gains = np.empty(arcs.shape)
        self._rescore(problem, nodes)
        self.ancestors = np.zeros_like(arcs)
        self._trace(nodes[dag_of(arcs).order].tolist())

    def _rescore(self, problem: SearchProblem, nodes: Ints) -> None:
        parents = self.arcs[nodes]
        self.counts[nodes] = parents.sum(axis=1)
        self.scores[nodes] = scores = problem.scorer.families(nodes, parents)
        self.gains[nodes] = problem.scorer.toggled(nodes, parents) - scores[:, None]

    def _trace(self, nodes: list[int]) -> None:
        """Find these nodes' ancestors again; parents come first."""
        for node in nodes:
            parents = self.arcs[node]
            self.ancestors[node] = self.ancestors[parents].any(axis=0) | parents

    def make(self, problem: SearchProblem, move: Move) -> None:
        _, child, parent, reverse = move
        changed = [child, parent] if reverse else [child]
        adding = not self.arcs[child, parent]
        self.arcs[child, parent] = adding
        if adding:
            self._link(child, parent)
        else:  # a node has more ancestors than any of its ancestors has
            nodes = np.append(np.flatnonzero(self.ancestors[:, child]), child)
            self._trace(nodes[np.argsort(self.ancestors[nodes].sum(axis=1))].tolist())
        if reverse:
            self.arcs[parent, child] = True
            self._link(parent, child)
        self._rescore(problem, np.array(changed))

    def _link(self, child: int, parent: int) -> None:
        below, above = self.ancestors[:, child].copy(), self.ancestors[parent].copy()
        below[child] = above[parent] = True
        self.ancestors[below] |= above

    def moves(self, problem: SearchProblem, least: float) -> ArcMoves:
        """The legal moves that gain more than `least`: toggles, then reversals."""
        required, allowed, most = problem.constraints
        gains, has_room = self.gains, self.counts < most
        places = np.flatnonzero(gains > least)  # flat indices are much the quicker
        children = places // problem.size
        parents = places - children * problem.size
        can_add = allowed.take(places) & has_room.take(children)
        can_add &= ~self.ancestors.take(parents * problem.size + children)
        can_toggle = can_add | self.arcs.take(places)
        toggles = np.flatnonzero(can_toggle & ~required.take(places))
        heads, tails = np.divmod(np.flatnonzero(self.arcs), problem.size)
        turns = gains[heads, tails] + gains[tails, heads]
        legal = (turns > least) & allowed[tails, heads] & has_room[tails] & ~required[heads, tails]
        detours = self.arcs[heads[legal]] & self.ancestors[:, tails[legal]].T
        legal[legal] = ~detours.any(axis=1)
        return ArcMoves(
            np.concatenate([gains.take(places[toggles]), turns[legal]]),
            np.concatenate([children[toggles], heads[legal]]),
            np.concatenate([parents[toggles], tails[legal]]),
            len(toggles),
        )


class HillClimb(Search):
    """Takes the best move while one gains.

    Equivalent graphs score the same but have different neighbours, so at a peak it wanders
    among them, by random reversals that cost nothing, in search of a way further up.
    """

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self._here: Neighbourhood | None = None
        self._idle = 0

    def step(self, problem: SearchProblem) -> None:
        if self._here is None:
            self._here = Neighbourhood(problem, problem.first_graph)
            self.offer(self._here.arcs, float(self._here.scores.sum()), problem)
        here = self._here
        move = self._next_move(problem, here)
        if move is not None:
            here.make(problem, move)
        gained = self.offer(here.arcs, float(here.scores.sum()), problem)
        self._idle = 0 if gained else self._idle + 1
        self.progress = max(self.progress, min(here.counts.sum() / (3 * problem.size), 0.9))
        if move is None:
            self.finished, self._here = True, None

    def _next_move(self, problem: SearchProblem, here: Neighbourhood) -> Move | None:
        moves = here.moves(problem, -problem.tolerance)
        move = moves.best(problem)
        if move is None or move.gain > problem.tolerance:
            return move
        level = len(moves.gains) - moves.toggles
        if self._idle >= _LEVEL_MOVES_PER_ARC * level:
            return None
        return moves.at(moves.toggles + int(self._generator.integers(level)))


class TabuSearch(HillClimb):
    """Climbs to a peak, then takes the best move even downhill, but not on a pair of nodes
    that one of the last few moves touched, unless that gives the best graph yet.
    """

    def __init__(self, generator: Generator) -> None:
        super().__init__(generator)
        self._recent: deque[Move] | None = None

    def _next_move(self, problem: SearchProblem, here: Neighbourhood) -> Move | None:
        if self._recent is None:
            move = super()._next_move(problem, here)
            if move is not None:
                return move
            self._recent, self._idle = deque(maxlen=min(problem.size, 3 * _TENURE)), 0
        if self._idle >= max(_TENURE, 3 * problem.size):
            return None
        barred = np.zeros_like(here.arcs)
        for _, child, parent, _ in self._recent:
            barred[child, parent] = barred[parent, child] = True
        for least in (-1.0, -np.inf):  # most moves lose far more, and are seldom needed
            moves = here.moves(problem, least)
            is_record = here.scores.sum() + moves.gains > self.score + problem.tolerance
            moves.gains[barred[moves.children, moves.parents] & ~is_record] = -np.inf
            if move := moves.best(problem):
                self._recent.append(move)
                return move
        return None
