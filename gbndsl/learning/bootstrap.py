"""A search on rows drawn with replacement."""

from __future__ import annotations

from numpy.random import Generator

from gbndsl.learning.problem import Problem, Search


class Replicate(Search):
    """Its graph and its score are those found on its own rows."""

    def __init__(self, generator: Generator, search: Search) -> None:
        self._generator = generator
        self._search = search
        self._resampled: Problem | None = None

    def step(self, problem: Problem) -> None:
        self._resampled = self._resampled or problem.resampled(self._generator)
        search = self._search
        search.step(self._resampled)
        self.progress, self.finished = search.progress, search.finished
        self.arcs, self.score = search.arcs, search.score
        if self.finished:
            self._resampled = None
