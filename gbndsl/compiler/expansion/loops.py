"""Loops within loops: how often each body runs, and where each statement stands, written out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gbndsl.compiler.expansion.iterations import (
    NEVER,
    OUTSIDE_LOOPS,
    Iterations,
    Listed,
    LoopVariable,
)
from gbndsl.compiler.expansion.scope import Scope
from gbndsl.core.arrays import Ints, offsets
from gbndsl.core.diagnostics import GbnError, Label, already_reported, read_all
from gbndsl.core.names import spell, spell_number
from gbndsl.syntax.statements import Loop, Name, Range, Statement, Term, ValueList


class Nest:
    """One loop. Its runs are worked out on demand, since its bounds may use any `let`."""

    def __init__(self, loop: Loop, outer: Nest | None = None) -> None:
        self.loop = loop
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.body: list[Statement | Nest] = [
            Nest(each, self) if isinstance(each, Loop) else each for each in loop.body
        ]
        self.has_failed = False
        self._runs: Iterations | None = None
        self._is_counting = False
        self._counts: Ints = np.zeros(0, dtype=np.int64)  # for each run of the outer body

    def nests(self) -> Iterator[Nest]:
        """This loop, then those within it."""
        yield self
        for each in self.body:
            if isinstance(each, Nest):
                yield from each.nests()

    def runs(self, scope: Scope) -> Iterations:
        """After a mistake, which is reported, there are none."""
        if self._runs is not None:
            return self._runs
        if self._is_counting:
            hint = "declare that `let` outside the loop"
            raise GbnError("this loop's values use a `let` within it", self.loop.over.span, hint)
        outer = self.outer.runs(scope) if self.outer else OUTSIDE_LOOPS
        self._is_counting, runs = True, NEVER
        self._counts = np.zeros(outer.count, dtype=np.int64)
        self.has_failed = bool(self.outer and self.outer.has_failed)
        try:
            if outer.count:
                runs = self._repeat(outer, scope)
        except GbnError as error:
            scope.report(error.at(self.loop.over.span))
            self.has_failed = True
        self._runs = runs
        return runs

    def _repeat(self, outer: Iterations, scope: Scope) -> Iterations:
        name, over = self.loop.variable, self.loop.over
        self._require_new(name, scope)
        values = None
        if isinstance(over, Range):
            firsts, lasts = read_all(
                lambda end: outer.whole(scope.shaping(end, outer), end.span, "a loop's bound"),
                (over.first, over.last),
            )
            counts = np.maximum(lasts - firsts + 1, 0)
        elif isinstance(over, ValueList):
            counts = np.full(outer.count, len(over.items))
            firsts = np.arange(outer.count) * len(over.items)
        else:
            values = scope.table(self.loop)
            counts, firsts = np.full(outer.count, values.count), np.zeros(outer.count, np.int64)
        total = sum(counts.tolist())
        scope.spend(total * max(1, len(self.body)), over.span)
        if not total:
            return NEVER
        owners = np.repeat(np.arange(outer.count), counts)
        items = np.arange(total) + (firsts - offsets(counts)[:-1])[owners]
        listed = _listed(over.items, outer, scope) if isinstance(over, ValueList) else values
        self._counts = counts
        variables = {**outer.select(owners).variables, name.text: LoopVariable(items, listed)}
        return Iterations(variables, np.arange(total))

    def _require_new(self, name: Name, scope: Scope) -> None:
        outer = self.outer
        while outer and outer.loop.variable.text != name.text:
            outer = outer.outer
        if other := (outer.loop.variable.span if outer else scope.let_place(name.text)):
            kind = "an outer loop's variable" if outer else "a `let`"
            message = f"{spell(name.text)} is already {kind}"
            hint = "give this loop's variable another name"
            scope.mistakes.add(message, name.span, hint, Label(other, "it is declared here"))
            raise already_reported()

    def sizes(self) -> Ints:
        """For each run of the outer body, how many statements this loop is when written out."""
        ends: Ints = offsets(self._body_sizes())[offsets(self._counts)]
        return np.diff(ends)

    def _body_sizes(self) -> Ints:
        sizes = np.zeros(self._counts.sum(), dtype=np.int64)
        for each in self.body:
            sizes += each.sizes() if isinstance(each, Nest) else 1
        return sizes

    def ranked(self, starts: Ints) -> Iterator[tuple[Statement, Nest, Ints]]:
        """Each statement, with its rank in each run. The loop begins at `starts`."""
        before = offsets(self._body_sizes())
        ranks = before[:-1] + np.repeat(starts - before[offsets(self._counts)[:-1]], self._counts)
        for each in self.body:
            if isinstance(each, Nest):
                yield from each.ranked(ranks)
                ranks = ranks + each.sizes()
            else:
                yield each, self, ranks
                ranks = ranks + 1


def _listed(items: Sequence[Term], outer: Iterations, scope: Scope) -> Listed:
    """The items for each run of the outer body, end to end. A word is a label."""

    def read(item: Term) -> list[tuple[str, float]]:
        if isinstance(item, Name):
            numbers = [np.nan] * outer.count
            if outer.is_variable(item):
                runs = map(outer.one, range(outer.count))
                numbers = [run.number_or_nan(item.text, item.span) for run in runs]
            return list(zip(scope.names(item, outer), numbers, strict=True))
        numbers = (np.broadcast_to(scope.shaping(item, outer), outer.count) + 0.0).tolist()
        return [(spell_number(number), number) for number in numbers]

    pairs = [pair for run in zip(*read_all(read, items), strict=True) for pair in run]
    return Listed([label for label, _ in pairs], np.array([number for _, number in pairs]))
