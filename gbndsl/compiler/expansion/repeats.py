"""A table that is the same in every run of its loop is drafted once, and then only renamed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gbndsl.compiler.expansion.assembly import Drafted
from gbndsl.compiler.expansion.binder import is_pattern
from gbndsl.compiler.expansion.copies import Copier
from gbndsl.compiler.expansion.iterations import Iterations
from gbndsl.compiler.expansion.scope import Scope
from gbndsl.compiler.lowering.drafting import draft_parts
from gbndsl.compiler.lowering.rows import KnownStates
from gbndsl.core.arrays import Ints
from gbndsl.core.diagnostics import GbnError, Span
from gbndsl.model.draft import TableNode
from gbndsl.syntax.statements import DiscreteNode, IndexedName, Name, Statement

_NO_ROWS = np.empty((0, 0))


class RepeatedTable:
    """Raises if the first run, or a parent's index, has a mistake."""

    def __init__(
        self, scope: Scope, node: DiscreteNode, runs: Iterations, ranks: Ints, names: Sequence[str]
    ) -> None:
        self._scope, self._node, self._runs = scope, node, runs
        self._ranks, self._names = ranks, names
        columns = [scope.names(parent, runs) for parent in node.given]
        self._parents = list(zip(*columns, strict=True)) or [()] * runs.count
        self._copy(0)

    @classmethod
    def of(
        cls, scope: Scope, node: Statement, runs: Iterations, ranks: Ints, names: Sequence[str]
    ) -> RepeatedTable | None:
        """None unless the runs differ only in the names of the node and its parents."""
        if not isinstance(node, DiscreteNode) or runs.count < 2:
            return None
        if any(map(is_pattern, node.given)) or _varies((node.states, node.rows), runs):
            return None
        try:
            return cls(scope, node, runs, ranks, names)
        except GbnError:
            return None  # copying run by run reports it

    def _copy(self, row: int) -> DiscreteNode:
        copy = Copier(self._scope, self._runs.one(row), {}).declaration(self._node)
        assert isinstance(copy, DiscreteNode)
        return copy

    def outlines(self) -> list[TableNode]:
        """The nodes with only their states, which must be known before any table is drafted."""
        states = tuple(state.text for state in self._node.states)
        return [TableNode(name, states, (), _NO_ROWS, None) for name in self._names]

    def drafted(self, known: KnownStates) -> Iterator[Drafted]:
        """Rows are matched to the parents' states, so each set of those has a draft of its own."""
        mistakes, firsts = self._scope.mistakes, dict[object, TableNode]()
        runs = zip(self._ranks.tolist(), self._names, self._parents, strict=True)
        for row, (rank, name, parents) in enumerate(runs):
            axes = map(known.texts.get, parents)
            key = *axes, len({name, *parents})
            if (first := firsts.get(key)) is None:
                (part,) = draft_parts([self._copy(row)], mistakes, known)
                assert isinstance(part, TableNode)
                firsts[key] = part
                yield Drafted(rank, [part], part)
            else:
                yield Drafted(rank, [self._renamed(first, row)], first)

    def _renamed(self, first: TableNode, row: int) -> TableNode:
        runs, in_row, numbers = self._runs, first.locate_row, first.locate_numbers

        def moved(span: Span | None) -> Span | None:
            return span and runs.place(span, row)

        return first._replace(
            name=self._names[row],
            parents=self._parents[row],
            span=moved(first.span),
            locate=lambda position, field: moved(first.locate(position, field)),
            locate_row=in_row and (lambda at: moved(in_row(at))),
            locate_numbers=numbers and (lambda at: list(map(moved, numbers(at)))),
        )


def _varies(record: object, runs: Iterations) -> bool:
    if isinstance(record, Name):
        return isinstance(record, IndexedName) or runs.is_variable(record)
    return isinstance(record, tuple) and any(_varies(part, runs) for part in record)
