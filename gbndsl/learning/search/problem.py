"""What a search is given: data, a scorer on it, and the arcs that it must and may use."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from gbndsl.core.arrays import AnyArray, Bools
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import GbnError, suggest
from gbndsl.core.names import normalise, quote, spell, spell_list
from gbndsl.io.tables.frames import header_text, names_for
from gbndsl.learning.scores.scorer import FamilyScorer
from gbndsl.learning.scores.tables import MOST_CELLS, MOST_TABLE_PARENTS
from gbndsl.model import Model
from gbndsl.model.dataset import DataSet, absent

_ATTEMPTS = 20
_EVERY_NODE = slice(None)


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


def dag_of(arcs: Bools) -> Dag:
    children, parents = np.nonzero(arcs)
    return Dag.from_arcs(len(arcs), parents, children)[0]


def arcs_of(dag: Dag) -> Bools:
    arcs = np.zeros((dag.node_count, dag.node_count), dtype=np.bool_)
    arcs[dag.children, dag.parents] = True
    return arcs


ArcName: TypeAlias = str | Sequence[Any]
"""`"A -> B"` or `("A", "B")`. Names may be quoted, and `*` stands for every node."""


class NamedColumns:
    """Finds the columns that options name."""

    def __init__(self, data: DataSet, left_out: Mapping[str, str]) -> None:
        self._index = {name: node for node, name in enumerate(data.names)}
        self._left_out = left_out

    def node(self, label: Any) -> int:
        name = self._name(label)
        if name in self._index:
            return self._index[name]
        if name in self._left_out:
            raise GbnError(
                f"the column {spell(name)} {self._left_out[name]}, so it is not in the network",
                hint="do not name it, or keep it by giving its type",
            )
        hint = suggest(name, self._index, "columns")
        raise GbnError(f"the data has no column {spell(name)}", hint=hint)

    def arc(self, arc: ArcName) -> tuple[int | slice, int | slice]:
        """The child and the parent, to index a matrix with."""
        ends = self._split(arc) if isinstance(arc, str) else arc
        if not isinstance(ends, Sequence) or len(ends) != 2:
            hint = "write one arc as 'A -> B', and give the option again for each further arc"
            raise GbnError(f"{quote(str(arc))} is not an arc", hint=hint)
        parent, child = (self._end(end) for end in ends)
        if parent == child != _EVERY_NODE:
            raise GbnError(f"{quote(str(arc))} links a node to itself", hint="name two columns")
        return child, parent

    def _split(self, text: str) -> list[str]:
        """A name may itself hold an arrow."""
        parts = text.split("->")
        for at in range(1, len(parts)):
            ends = ["->".join(parts[:at]), "->".join(parts[at:])]
            if all(self._name(end) in self._index or end.strip() == "*" for end in ends):
                return ends
        return parts

    def _end(self, label: Any) -> int | slice:
        is_star = header_text(label).strip() == "*" and "*" not in self._index
        return _EVERY_NODE if is_star else self.node(label)

    def _name(self, label: Any) -> str:
        plain = normalise(header_text(label).strip())
        name = next((each for each in names_for(label) if each in self._index), plain)
        if name not in self._index and name.startswith('"'):
            with suppress(ValueError):
                return normalise(json.loads(name))
        return name


def constraints_of(
    data: DataSet,
    columns: NamedColumns,
    required: Iterable[ArcName] = (),
    forbidden: Iterable[ArcName] = (),
    max_parents: int | None = None,
) -> Constraints:
    """An arc that is named outright overrides a `*` of the other kind."""
    usual, constant = Constraints.of(data), constant_columns(data)
    possible = usual.allowed & ~constant & ~constant[:, None]
    demanded, broadly_demanded = _marks(columns, required, possible)
    banned, broadly_banned = _marks(columns, forbidden, possible)
    clashes = (demanded & banned) | (broadly_demanded & broadly_banned & ~demanded & ~banned)
    _refuse(data, clashes, "is both required and forbidden", "keep one of the two")
    hint = "make the parent --discrete, or turn the arc round"
    _refuse(data, demanded & ~usual.allowed, "gives a discrete node a Gaussian parent", hint)
    _refuse(data, demanded & ~possible, "is required, but one end is constant", "do not require it")
    demanded |= broadly_demanded & ~banned
    if cycle := dag_of(demanded).find_cycle():
        path = " -> ".join(spell(data.names[node]) for node in [*cycle, cycle[0]])
        raise GbnError(f"the required arcs form a cycle: {path}", hint="leave one of them out")
    counts = demanded.sum(axis=1)
    if max_parents is not None and counts.max() > max_parents:
        raise GbnError(
            f"{spell(data.names[counts.argmax()])} has {counts.max()} required parents, but the "
            f"limit is {max_parents}",
            hint="raise --max-parents, or require fewer arcs",
        )
    most = max(usual.most_parents, int(counts.max())) if max_parents is None else max_parents
    allowed = (possible & ~banned & ~broadly_banned) | demanded
    return Constraints(demanded, allowed, min(most, len(counts) - 1))


def constant_columns(data: DataSet) -> Bools:
    def is_constant(column: AnyArray) -> bool:
        if column[:8].min() >= 0 and column[:8].min() < column[:8].max():
            return False
        present = column[~absent(column)]
        return bool(present.min() == present.max())

    return np.array([is_constant(column) for column in data.columns])


def _marks(columns: NamedColumns, arcs: Iterable[ArcName], possible: Bools) -> tuple[Bools, Bools]:
    """The arcs that are named outright, and the possible ones that a `*` takes in."""
    outright, broad = np.zeros_like(possible), np.zeros_like(possible)
    for arc in [arcs] if isinstance(arcs, str) else arcs:
        place = columns.arc(arc)
        (broad if _EVERY_NODE in place else outright)[place] = True
    return outright, broad & possible


def _refuse(data: DataSet, arcs: Bools, problem: str, hint: str) -> None:
    if arcs.any():
        child, parent = (spell(data.names[node]) for node in np.argwhere(arcs)[0])
        raise GbnError(f"the arc {parent} -> {child} {problem}", hint=hint)


def naive_bayes(data: DataSet, constraints: Constraints, target: int) -> Constraints:
    """Constraints that leave one graph: the required arcs, and the target a parent of the rest."""
    required, allowed, most = constraints
    if not data.states[target] and any(data.states):
        raise GbnError(
            f"{spell(data.names[target])} is Gaussian, so it cannot be a parent of the discrete "
            "columns",
            hint="choose a discrete target, or make this one --discrete",
        )
    arcs = required.copy()
    upstream = dag_of(required).ancestors([target])
    arcs[:, target] |= allowed[:, target] & ~upstream & (required.sum(axis=1) < most)
    return Constraints(arcs, arcs, most)


def require_scores(problem: SearchProblem) -> None:
    """Every search counts on the graph of required arcs having a score."""
    required, names = problem.constraints.required, problem.data.names
    if not required.any():
        return
    scores = problem.scorer.families(np.arange(problem.size), required)
    if np.isfinite(scores).all():
        return
    child = int(scores.argmin())
    parents = spell_list(names[node] for node in np.flatnonzero(required[child]))
    cause = "they are collinear, or leave too few rows for a regression"
    if problem.data.states[child]:
        cause = f"its table would be over the limit of {MOST_CELLS:,} entries"
    raise GbnError(
        f"{spell(names[child])} cannot have the parents {parents}: {cause}",
        hint="require fewer arcs into it, or merge rare states",
    )


def start_graph(model: Model, columns: NamedColumns, problem: SearchProblem) -> Bools:
    """As many of the model's arcs as the constraints and the data allow."""
    nodes = np.array([columns.node(name) for name in model.names], dtype=np.int64)
    required, allowed, most = problem.constraints
    arcs, may_cycle = required.copy(), required.any()
    for child, parent in zip(nodes[model.dag.children], nodes[model.dag.parents], strict=True):
        if allowed[child, parent] and arcs[child].sum() < most:
            arcs[child, parent] = not (may_cycle and dag_of(arcs).ancestors([parent])[child])
    return problem.with_scores(arcs)
