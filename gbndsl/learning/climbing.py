"""Hill climbing and tabu search, by adding, removing and reversing single arcs."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gbndsl.arrays import Bools, Floats
from gbndsl.learning.problem import Problem, Search, dag_of

_LEVEL_MOVES_PER_NODE = 4
_TENURE = 10


class Move(NamedTuple):
    """Toggle the arc into `child` from `parent`, and with `reverse` the opposite arc as well."""

    gain: float
    child: int
    parent: int
    reverse: bool


class Neighbourhood:
    """A graph, with the score of every family that is one arc away from one of its own."""

    def __init__(self, problem: Problem, arcs: Bools) -> None:
        nodes = np.arange(problem.size)
        self.arcs = arcs.copy()
        self.scores = problem.scorer.families(nodes, arcs)
        self.toggled = problem.scorer.toggled(nodes, arcs)
        self.ancestors = np.zeros_like(arcs)
        self._trace(nodes[dag_of(arcs).order].tolist())

    def _trace(self, nodes: list[int]) -> None:
        """Find these nodes' ancestors again; parents come first."""
        for node in nodes:
            parents = self.arcs[node]
            self.ancestors[node] = self.ancestors[parents].any(axis=0) | parents

    def make(self, problem: Problem, move: Move) -> None:
        _, child, parent, reverse = move
        changed = [child, parent] if reverse else [child]
        adding = not self.arcs[child, parent]
        below = self.ancestors[:, child].copy()
        below[child] = True
        self.arcs[child, parent] = adding
        self.scores[child] = self.toggled[child, parent]
        if adding:
            self._link(child, parent)
        else:  # a node has more ancestors than any of its ancestors has
            nodes = np.flatnonzero(below)
            self._trace(nodes[np.argsort(self.ancestors[nodes].sum(axis=1))].tolist())
        if reverse:
            self.arcs[parent, child] = True
            self.scores[parent] = self.toggled[parent, child]
            self._link(parent, child)
        self.toggled[changed] = problem.scorer.toggled(np.array(changed), self.arcs[changed])

    def _link(self, child: int, parent: int) -> None:
        below, above = self.ancestors[:, child].copy(), self.ancestors[parent].copy()
        below[child] = above[parent] = True
        self.ancestors[below] |= above

    def best_move(self, problem: Problem, barred: Bools | None = None) -> Move:
        """Its gain is -inf if there is no legal move. Of equal moves, the first is taken."""
        toggles, (children, parents, reversals) = self._gains(problem, barred)
        gains = np.concatenate([toggles.ravel(), reversals])
        best = int(np.argmax(gains >= gains.max() - problem.tolerance))
        if best < toggles.size:
            return Move(float(gains[best]), *divmod(best, problem.size), False)
        arc = best - toggles.size
        return Move(float(gains[best]), int(children[arc]), int(parents[arc]), True)

    def level_moves(self, problem: Problem) -> list[Move]:
        """Reversals that leave the score as it is."""
        _, (children, parents, gains) = self._gains(problem, None)
        return [
            Move(0.0, int(children[arc]), int(parents[arc]), True)
            for arc in np.flatnonzero(np.abs(gains) <= problem.tolerance)
        ]

    def _gains(self, problem: Problem, barred: Bools | None) -> tuple[Floats, tuple[Floats, ...]]:
        """Of toggling each arc; and each present arc's child, parent and gain if reversed."""
        required, allowed, most = problem.constraints
        arcs, gains = self.arcs, self.toggled - self.scores[:, None]
        free = allowed & (arcs | (arcs.sum(axis=1) < most)[:, None]) & ~required
        if barred is not None:
            free &= ~barred
        children, parents = np.divmod(np.flatnonzero(arcs & free), problem.size)
        detour = (arcs[children] & self.ancestors[:, parents].T).any(axis=1)
        legal = free[parents, children] & ~detour
        reversals = np.where(legal, gains[children, parents] + gains[parents, children], -np.inf)
        gains[~free | self.ancestors.T] = -np.inf
        return gains, (children, parents, reversals)


class HillClimb(Search):
    """Takes the best move while one gains.

    Equivalent graphs score the same but have different neighbours, so at a peak it wanders
    among them, by random reversals that cost nothing, in search of a way further up.
    """

    def __init__(self, generator: Generator) -> None:
        self._generator = generator
        self._here: Neighbourhood | None = None
        self._idle = 0

    def step(self, problem: Problem) -> None:
        if self._here is None:
            self._here = Neighbourhood(problem, problem.first_graph)
            self.offer(self._here.arcs, float(self._here.scores.sum()), problem)
        here = self._here
        move = self._next_move(problem, here)
        if move is not None:
            here.make(problem, move)
        gained = self.offer(here.arcs, float(here.scores.sum()), problem)
        self._idle = 0 if gained else self._idle + 1
        self.progress = max(self.progress, min(here.arcs.sum() / (3 * problem.size), 0.9))
        if move is None:
            self.finished, self._here = True, None

    def _next_move(self, problem: Problem, here: Neighbourhood) -> Move | None:
        move = here.best_move(problem)
        if move.gain > problem.tolerance:
            return move
        level = here.level_moves(problem)
        if not level or self._idle >= _LEVEL_MOVES_PER_NODE * len(level):
            return None
        return level[self._generator.integers(len(level))]


class TabuSearch(HillClimb):
    """Climbs to a peak, then takes the best move even downhill, but not on a pair of nodes
    that one of the last few moves touched, unless that gives the best graph yet.
    """

    def __init__(self, generator: Generator) -> None:
        super().__init__(generator)
        self._recent: deque[Move] | None = None

    def _next_move(self, problem: Problem, here: Neighbourhood) -> Move | None:
        if self._recent is None:
            move = super()._next_move(problem, here)
            if move is not None:
                return move
            self._recent, self._idle = deque(maxlen=min(problem.size, 3 * _TENURE)), 0
        move = here.best_move(problem)
        if here.scores.sum() + move.gain <= self.score + problem.tolerance:
            barred = np.zeros_like(here.arcs)
            for _, child, parent, _ in self._recent:
                barred[child, parent] = barred[parent, child] = True
            move = here.best_move(problem, barred)
        if move.gain == -np.inf or self._idle >= max(_TENURE, 3 * problem.size):
            return None
        self._recent.append(move)
        return move
