"""What a search is given: data, a scorer on it, and the arcs that it may use; and its resamples."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from gbndsl.core.arrays import Bools
from gbndsl.core.dag import Dag
from gbndsl.learning.scores.scorer import FamilyScorer
from gbndsl.learning.scores.tables import MOST_TABLE_PARENTS
from gbndsl.model.dataset import DataSet

_ATTEMPTS = 20


class Constraints(NamedTuple):
    """Matrices are indexed [child, parent]. Required arcs are allowed, acyclic and few enough."""

    required: Bools
    allowed: Bools
    most_parents: int

    @staticmethod
    def of(data: DataSet) -> Constraints:
        """Only what the kinds of column and the number of rows demand."""
        size, rows = len(data.names), max(data.row_count, 2)
        discrete = np.array([bool(states) for states in data.states])
        allowed = ~(np.eye(size, dtype=np.bool_) | (discrete[:, None] & ~discrete))
        # With nearly as many parents as rows a regression fits exactly, and any score is fooled.
        most = MOST_TABLE_PARENTS if discrete.all() else max(int(rows / math.log(rows) / 2), 2)
        return Constraints(np.zeros_like(allowed), allowed, min(most, size - 1))


class SearchProblem:
    """`start` obeys the constraints; without one a search starts where it likes."""

    def __init__(
        self,
        data: DataSet,
        constraints: Constraints | None = None,
        score: str = "bic",
        prior: float | None = None,
        start: Bools | None = None,
    ) -> None:
        self.data = data
        self.scorer = FamilyScorer(data, score, prior)
        self.constraints = constraints or Constraints.of(data)
        self.start = start
        self.size = len(data.names)
        # Equivalent graphs score the same but for rounding, which grows with the rows.
        self.tolerance = 1e-7 + 1e-9 * data.row_count

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        required, allowed, most = self.constraints
        self.constraints = Constraints(required.copy(), allowed.copy(), most)  # writable again

    @property
    def first_graph(self) -> Bools:
        if self.start is None:
            return self.constraints.required.copy()
        return self.with_scores(self.start)

    def with_scores(self, arcs: Bools) -> Bools:
        """The graph, but a family that has no score keeps only its required arcs."""
        has_score = np.isfinite(self.scorer.families(np.arange(self.size), arcs))
        return np.where(has_score[:, None], arcs, self.constraints.required)

    def with_data(self, data: DataSet) -> SearchProblem:
        scorer = self.scorer
        return SearchProblem(data, self.constraints, scorer.score, scorer.prior or None, self.start)

    def resampled(self, generator: Generator, share: float = 1.0) -> SearchProblem:
        """The problem with this share of its rows drawn again, with replacement, from all."""
        count = self.data.row_count
        redrawn = round(share * count)
        for _ in range(_ATTEMPTS):  # a draw can miss the rows that a required arc needs
            rows = generator.permutation(count)
            rows[:redrawn] = generator.integers(count, size=redrawn)
            drawn = self.with_data(self.data.take(rows))
            if drawn.scorer.graph(self.constraints.required) > -math.inf:
                return drawn
        return self


class Search(ABC):
    """Work done in short steps, so that it can be shown, moved between workers, and stopped.

    Its result depends only on its own state, never on how the steps were shared out. `arcs` is
    the best graph so far, which obeys the constraints, or None before the first step.
    """

    arcs: Bools | None = None
    score = -math.inf
    progress = 0.0
    finished = False

    @abstractmethod
    def step(self, problem: SearchProblem) -> None: ...

    def run(self, problem: SearchProblem) -> Bools:
        while not self.finished:
            self.step(problem)
        assert self.arcs is not None
        return self.arcs

    def offer(self, arcs: Bools, score: float, problem: SearchProblem) -> bool:
        """Keep the graph if it is the best so far."""
        if self.arcs is not None and score <= self.score + problem.tolerance:
            return False
        self.arcs, self.score = arcs.copy(), score
        return True


def dag_of(arcs: Bools) -> Dag:
    children, parents = np.nonzero(arcs)
    return Dag.from_arcs(len(arcs), parents, children)[0]


def arcs_of(dag: Dag) -> Bools:
    arcs = np.zeros((dag.node_count, dag.node_count), dtype=np.bool_)
    arcs[dag.children, dag.parents] = True
    return arcs


class BootstrapSearch(Search):
    """A search on a bootstrap sample. Its graph and its score are those found on that sample."""

    def __init__(self, generator: Generator, search: Search) -> None:
        self._generator = generator
        self._search = search
        self._resampled: SearchProblem | None = None

    def step(self, problem: SearchProblem) -> None:
        self._resampled = self._resampled or problem.resampled(self._generator)
        search = self._search
        search.step(self._resampled)
        self.progress, self.finished = search.progress, search.finished
        self.arcs, self.score = search.arcs, search.score
        if self.finished:
            self._resampled = None
