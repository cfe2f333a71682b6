"""Checking that names are declared once, and that each use finds a node of the right kind."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.arrays import Bools
from gbndsl.diagnostics import Span, Suggester
from gbndsl.ir.columns import Columns
from gbndsl.ir.draft import Draft, Locate
from gbndsl.ir.mistakes import Mistakes, repeats
from gbndsl.names import spell


class Scope:
    """The nodes of a draft. `kept` marks the first declaration of each name."""

    def __init__(self, draft: Draft, columns: Columns, mistakes: Mistakes) -> None:
        self._draft = draft
        self._columns = columns
        self._mistakes = mistakes
        self._suggester = Suggester(columns.names, "nodes")
        self._hints: dict[str, str] = {}
        self.kept = self._check_declarations()
        self.repeated = {columns.names[node] for node in np.flatnonzero(~self.kept).tolist()}
        mistakes.broken |= self.repeated

    def _check_declarations(self) -> Bools:
        columns, mistakes = self._columns, self._mistakes
        names, index = columns.names, columns.index
        if "" in index:
            span = columns.locate_node(index[""], "name")
            mistakes.add("this node has an empty name", span, "give it a name")
        if len(index) == len(names):
            return np.ones(len(names), dtype=np.bool_)
        kept: Bools = columns.look_up(names) == np.arange(len(names))
        for node in mistakes.each(~kept, columns.locate_node):
            mistakes.twice(
                f"the node {spell(names[node])} is declared twice",
                columns.locate_node(node, "name"),
                columns.locate_node(index[names[node]], "name"),
                "remove one of the two, or give it another name",
            )
        return kept

    def is_excused(self, name: str) -> bool:
        return self._draft.partial or name in self._draft.excused

    def report_unknown(self, name: str, span: Span | None) -> None:
        if name not in self._hints:
            self._hints[name] = self._suggester.hint(name)
        self._mistakes.add(f"there is no node {spell(name)}", span, self._hints[name])

    def discrete_parents(
        self, child: str, given: Sequence[str], locate: Locate, whole: Span | None
    ) -> list[int] | None:
        """The nodes that a `given` list names, or None if any of them cannot be a parent."""
        columns, mistakes = self._columns, self._mistakes
        parents = [columns.index.get(name, -1) for name in given]
        sound = True
        for position, first in repeats(given):
            sound = False
            mistakes.twice(
                f"{spell(given[position])} is listed twice among the parents of {spell(child)}",
                locate(position, "given") or whole,
                locate(first, "given"),
                "list each parent once",
            )
        for position, (name, parent) in enumerate(zip(given, parents, strict=True)):
            if name == child or parent not in columns.tables:
                sound = False
                self._report_parent(child, name, locate(position, "given") or whole)
        return parents if sound else None

    def _report_parent(self, child: str, name: str, span: Span | None) -> None:
        columns, add = self._columns, self._mistakes.add
        if name == child:
            add(f"{spell(child)} cannot be its own parent", span, "remove it from the list")
        elif name not in columns.index:
            if not self.is_excused(name):
                self.report_unknown(name, span)
        elif name in self.repeated:
            return
        elif columns.index.get(child) in columns.tables:
            add(*gaussian_into_discrete(name, child, span))
        else:
            add(
                f"{spell(name)} is Gaussian, and `given` lists only discrete parents",
                span,
                f"write `arc {spell(name)} -> {spell(child)} = ...` instead",
            )


def gaussian_into_discrete(
    parent: str, child: str, span: Span | None
) -> tuple[str, Span | None, str]:
    return (
        f"{spell(parent)} is Gaussian, so it cannot be a parent of the discrete node "
        f"{spell(child)}",
        span,
        f"turn the arc round with `node {spell(parent)} given {spell(child)} {{ ... }}`, "
        f"or give {spell(parent)} states",
    )
