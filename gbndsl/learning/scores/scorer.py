"""The one cached family scorer behind every search. Scores are logs, and higher is better."""

from __future__ import annotations

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Bools, Bools2D, Floats, Floats2D, Ints, Ints2D
from gbndsl.core.diagnostics import GbnError, suggest
from gbndsl.core.kernels import inline_helper, kernel, kernel_helper
from gbndsl.learning.scores.regressions import (
    RegressionScores,
    regression_score,
    regressions_of,
    switched_score,
)
from gbndsl.learning.scores.tables import MOST_CELLS, TableScores, table_score, tables_of
from gbndsl.model.dataset import DataSet

NO_NODE: Any = np.int64(-1)  # as a literal, it would have each helper compiled a second time


class ScoreKind(NamedTuple):
    title: str
    kinds: tuple[str, ...]
    prior: float  # the default; 0 where the score has none to set


SCORES = {
    "bic": ScoreKind("BIC", ("discrete", "gaussian", "mixed"), 0.0),
    "predictive": ScoreKind("predictive score", ("discrete",), 0.0),
    "bdeu": ScoreKind("BDeu", ("discrete",), 1.0),
    "k2": ScoreKind("K2", ("discrete",), 0.0),
    "dpsm": ScoreKind("DPSM", ("discrete",), 10.0),
    "bge": ScoreKind("BGe", ("gaussian",), 1.0),
}


class ScoreBuffers(NamedTuple):
    """What a kernel needs to score families. Threads share `cache`, but not the scratch arrays.

    A family's key is the exclusive or of its child's key and its parents' keys. A slot of
    `cache` holds a score's bits, and those bits mixed with the key, so that a slot half written
    by another thread reads as a miss.
    """

    keys: Ints2D  # row 0 for a child, row 1 for a parent
    cache: Ints2D
    family: Ints
    tables: TableScores | None
    regressions: RegressionScores | None


def kind_of(data: DataSet) -> str:
    return "discrete" if all(data.states) else "mixed" if any(data.states) else "gaussian"


class FamilyScorer:
    """Scores families on complete data. `prior` is the score's imaginary sample size.

    A graph is a matrix of truth values, `arcs[child, parent]`.
    """

    def __init__(self, data: DataSet, score: str = "bic", prior: float | None = None) -> None:
        self.score, self.prior = score, _checked_prior(score, prior, kind_of(data))
        self.size, self.rows = len(data.names), data.row_count
        limits.require_memory(
            self.size * (16.0 * self.rows + 40.0 * self.size),
            f"learning from {self.rows:,} rows of {self.size:,} columns",
        )
        self._tables = tables_of(data, score, self.prior) if any(data.states) else None
        self._regressions = None if all(data.states) else regressions_of(data, self.prior)
        self.family_steps = _family_steps(self._tables, self.size)
        self._start_cache()

    def _start_cache(self) -> None:
        self._keys = np.random.default_rng(0).integers(1, 2**63, (2, self.size))
        slots = min(self.size + self.size.bit_length() + 2, 20 if self._tables else 17)
        self._cache = np.zeros((2**slots, 2), dtype=np.int64)
        self._threads = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        local = ("_keys", "_cache", "_threads")
        return {name: value for name, value in self.__dict__.items() if name not in local}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_cache()

    @property
    def workspace(self) -> ScoreBuffers:
        """This thread's own."""
        if not hasattr(self._threads, "workspace"):
            self._threads.workspace = ScoreBuffers(
                self._keys,
                self._cache,
                np.empty(self.size + 1, dtype=np.int64),
                self._tables.with_scratch() if self._tables else None,
                self._regressions.with_scratch() if self._regressions else None,
            )
        workspace: ScoreBuffers = self._threads.workspace
        return workspace

    def families(self, children: Ints, parents: Bools) -> Floats:
        """The score of each child, given the parents that its row marks."""
        return self._scores(children, parents, np.array([NO_NODE]))[:, 0]

    def toggled(self, children: Ints, parents: Bools) -> Floats:
        """For each family, its score with each node in turn added to its parents or dropped."""
        return self._scores(children, parents, np.arange(self.size))

    def graph(self, arcs: Bools) -> float:
        return math.fsum(self.families(np.arange(self.size), arcs).tolist())

    def graphs(self, stack: Bools) -> Floats:
        children = np.arange(len(stack) * self.size) % self.size
        scores = self.families(children, stack.reshape(-1, self.size))
        totals: Floats = scores.reshape(-1, self.size).sum(axis=1)
        return totals

    def _scores(self, children: Ints, parents: Bools, toggles: Ints) -> Floats:
        scores = np.full((len(children), len(toggles)), -np.inf)
        row = np.empty(self.size + 1, dtype=np.int64)
        _score_families(
            self.workspace, children, np.ascontiguousarray(parents), toggles, row, scores
        )
        return scores


def _family_steps(tables: TableScores | None, size: int) -> float:
    """Roughly the steps that one fresh family takes."""
    if tables is None:
        return 50.0 + 20 * min(size, 12)
    typical_cells = float(np.prod((1 + np.maximum(tables.sizes[:12], 1)) / 2))
    return 100.0 + 8 * len(tables.weights) + 2 * min(typical_cells, MOST_CELLS)


def _checked_prior(score: str, prior: float | None, kind: str) -> float:
    if score not in SCORES:
        raise GbnError(f"there is no score {score!r}", hint=suggest(score, SCORES, "scores"))
    chosen = SCORES[score]
    if kind not in chosen.kinds:
        fitting = ", ".join(name for name, each in SCORES.items() if kind in each.kinds)
        shown = kind.replace("gaussian", "Gaussian")
        raise GbnError(
            f"the score {score} does not apply to {shown} data",
            hint=f"choose from {fitting}, or override the column types",
        )
    if prior is None:
        return chosen.prior
    if not chosen.prior:
        raise GbnError(f"the score {score} has no prior to set", hint="bdeu, dpsm and bge have one")
    if not 1e-6 <= prior <= 1e6:
        raise GbnError(f"the score's prior is {prior}", hint="give a number from 1e-6 to 1e6")
    return float(prior)


@inline_helper
def family_score(space: ScoreBuffers, child: int, row: Ints, first: int, second: int) -> float:
    """The score of a child whose `row[0]` parents follow in `row`, after toggling two nodes.

    A toggle adds a node that is not a parent and drops one that is; `NO_NODE` is none.
    """
    keys, cache = space.keys, space.cache
    key = keys[0, child]
    for place in range(1, row[0] + 1):
        key ^= keys[1, row[place]]
    if first >= 0:
        key ^= keys[1, first]
    if second >= 0:
        key ^= keys[1, second]
    slot = key & (len(cache) - 1)
    bits = cache[slot, 1]
    if cache[slot, 0] ^ bits == key:
        return float(np.int64(bits).view(np.float64))
    size = _list_family(space.family, child, row, first, second)
    score = _fresh_score(space.tables, space.regressions, space.family, size)
    bits = np.float64(score).view(np.int64)
    cache[slot, 0], cache[slot, 1] = key ^ bits, bits
    return score


@kernel_helper
def _list_family(family: Ints, child: int, row: Ints, first: int, second: int) -> int:
    """The parents, sorted so that a score does not depend on the way to it, and then the child."""
    size = 0
    for place in range(1, row[0] + 3):
        node = row[place] if place <= row[0] else first if place == row[0] + 1 else second
        if place <= row[0] and node == first:
            first = -1
        elif place <= row[0] and node == second:
            second = -1
        elif node >= 0:
            hole = size
            while hole and family[hole - 1] > node:
                family[hole] = family[hole - 1]
                hole -= 1
            family[hole] = node
            size += 1
    family[size] = child
    return size + 1


@inline_helper
def _fresh_score(
    tables: TableScores | None, regressions: RegressionScores | None, family: Ints, size: int
) -> float:
    if tables is not None:  # noqa: SIM102
        if tables.sizes[family[size - 1]]:
            return table_score(tables, family, size)
    if regressions is not None:
        if tables is not None:
            for place in range(size - 1):
                if tables.sizes[family[place]]:
                    return switched_score(regressions, tables, family, size)
        return regression_score(regressions, family, size)
    return -math.inf


@kernel
def _score_families(
    space: ScoreBuffers,
    children: Ints,
    parents: Bools2D,
    toggles: Ints,
    row: Ints,
    scores: Floats2D,
) -> None:
    for each in range(len(children)):
        row[0] = 0
        for node in range(parents.shape[1]):
            if parents[each, node]:
                row[0] += 1
                row[row[0]] = node
        for column in range(len(toggles)):
            if toggles[column] != children[each]:
                scores[each, column] = family_score(
                    space, children[each], row, toggles[column], NO_NODE
                )
