"""The table that a loop runs over: its first column is the index, and the rest are cells."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from gbndsl.compiler.imports import File
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label, Span, suggest
from gbndsl.core.names import normalise, spell
from gbndsl.io.tables.reader import read_cells
from gbndsl.io.tables.summaries import ends_in_total
from gbndsl.syntax.statements import Index, IndexedName, Loop, Name

_WHOLE_WITH_POINT = re.compile(r"(-?[0-9]+)[.,]0*")


class LoopTable:
    """Only the columns that the body names are read, each as text or as numbers on demand."""

    is_table = True

    def __init__(self, file: File, label: str, loop: Loop) -> None:
        prefix = loop.variable.text + "."
        words = (word for word in _words(loop.body) if word.startswith(prefix))
        used = list(dict.fromkeys(word.removeprefix(prefix) for word in words))
        glance = read_cells(file.data, label, used)
        if not glance.header:
            raise GbnError(f"{label} has no columns", hint="its first row names them")
        self._first = glance.header[0]
        self._label = label
        self._cells = read_cells(file.data, label, list(dict.fromkeys([self._first, *used])))
        # The body may spell the first column loosely, as it may any other.
        self._aliases = {"", *(set(glance.columns) - set(self._cells.columns))}
        self._texts: dict[str, list[str]] = {}
        self._numbers: dict[str, tuple[Floats, list[Diagnostic]]] = {}
        self.count = self._cells.row_count
        self._check_rows(used, loop.variable.span)

    def _check_rows(self, used: list[str], use: Span) -> None:
        labels = self.texts("", np.arange(self.count), use)
        for column in set(used) & set(self._cells.columns) - {self._first}:
            numbers, wrong = self._read_numbers(column)
            if labels and not wrong and ends_in_total(labels[-1], numbers):
                raise GbnError(
                    "this row looks like a summary of the rows above it",
                    self._cells.span(self.count - 1),
                    "remove it; if the loop should take it, move it up from the foot of the table",
                )

    def _column(self, column: str, use: Span) -> str:
        if column in self._aliases:
            return self._first
        if column not in self._cells.columns:
            hint = suggest(column, self._cells.header, "columns")
            raise GbnError(f"{self._label} has no column {spell(column)}", use, hint)
        return column

    def _read_texts(self, column: str) -> list[str]:
        if column not in self._texts:
            self._texts[column] = [
                whole[1] if (whole := _WHOLE_WITH_POINT.fullmatch(text)) else normalise(text)
                for text in self._cells.texts(column)
            ]
        return self._texts[column]

    def _read_numbers(self, column: str) -> tuple[Floats, list[Diagnostic]]:
        """NaN where a cell is empty or holds text."""
        if column not in self._numbers:
            self._numbers[column] = self._cells.numbers(column, unreadable=np.nan)
        return self._numbers[column]

    def _empty(self, column: str, item: int, use: Span) -> GbnError:
        message = f"this row has nothing in the column {spell(column)}"
        span, related = self._cells.span(item, column), (Label(use, "it is used here"),)
        return GbnError([Diagnostic(message, span or use, "fill it in", related)])

    def texts(self, column: str, items: Ints, use: Span) -> list[str]:
        column = self._column(column, use)
        cells = self._read_texts(column)
        texts = [cells[item] for item in items.tolist()]
        if not all(texts):
            raise self._empty(column, int(items[texts.index("")]), use)
        return texts

    def numbers(self, column: str, items: Ints, use: Span) -> Floats:
        column = self._column(column, use)
        numbers, unreadable = self._read_numbers(column)
        chosen: Floats = numbers[items]
        for item in items[np.isnan(chosen)].tolist():
            if not self._read_texts(column)[item] or not unreadable:
                raise self._empty(column, item, use)
            raise GbnError(unreadable)
        return chosen

    def place(self, column: str, item: int, use: Span) -> Span:
        return self._cells.span(item, self._column(column, use)) or use

    def has_labels(self, column: str, use: Span) -> bool:
        return bool(self._read_numbers(self._column(column, use))[1])

    def number_or_nan(self, column: str, item: int, use: Span) -> float:
        return float(self._read_numbers(self._column(column, use))[0][item])


def _words(record: object) -> Iterator[str]:
    """Every word in some statements that could name a cell."""
    if isinstance(record, IndexedName):
        yield from _words(record.indices)
    elif isinstance(record, Name) or (isinstance(record, Index) and record.kind == "word"):
        yield record.text
    elif isinstance(record, tuple):
        for part in record:
            yield from _words(part)
