"""A table that a model names, such as its nodes or arcs, with the place of every cell."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.core.diagnostics import Diagnostic, Span
from gbndsl.core.sources import decompress
from gbndsl.io.tables.header import match_columns
from gbndsl.io.tables.numbers import NumberReader, cell_text
from gbndsl.io.tables.reader import file_sheet
from gbndsl.io.tables.sheet import (
    SHEET_ERROR,
    BadCell,
    Coded,
    RawColumn,
    RawRows,
    Sheet,
    require_readable,
    trimmed,
    unescaped,
)
from gbndsl.io.tables.states import coded

_MOST_REPORTED = 100


class CellTable:
    """`columns` are the wanted names that the table has. Rows count from 0, empty ones aside."""

    def __init__(self, sheet: Sheet, wanted: Sequence[str]) -> None:
        self._sheet = sheet
        self._positions = match_columns(sheet, wanted)
        self.columns = tuple(self._positions)
        self.header = tuple(name for name in map(trimmed, sheet.header) if name)
        self._blocks = list(sheet.blocks(self._positions.values(), ())) if self.columns else []
        self._starts = np.cumsum([0, *(block.row_count for block in self._blocks)])
        self.row_count = int(self._starts[-1])
        self._numbers = NumberReader(sheet.separator)
        self._numbers.observe(
            block.column(position)
            for position in self._positions.values()
            for block in self._blocks
        )

    @property
    def header_span(self) -> Span | None:
        return self._sheet.header_span(min(self._positions.values(), default=0))

    def texts(self, column: str) -> list[str]:
        """Without padding, and empty where the cell is."""
        texts: list[str] = []
        for block in self._blocks:
            position = self._positions[column]
            found = _texts(block.column(position))
            errors = filter(SHEET_ERROR.fullmatch, found)
            if (text := next(errors, None)) is not None:
                cell = BadCell(
                    found.index(text), text, "is a spreadsheet's error", "mend the formula"
                )
                require_readable(self._sheet, block, [(cell, position)])
            texts += found
        return texts

    def numbers(self, column: str) -> tuple[Floats, list[Diagnostic]]:
        """NaN where a cell is empty. An unreadable cell gives a diagnostic, and the number 1."""
        position = self._positions[column]
        parts, mistakes = [np.empty(0)], []
        for block in self._blocks:
            cells = block.column(position)
            values, bad = self._numbers.read_marked(cells)
            parts.append(np.where(bad, 1.0, values))
            for row in np.flatnonzero(bad)[:_MOST_REPORTED].tolist():
                cell = self._numbers.explain(row, cell_text(cells, row), is_case=False)
                mistakes.append(cell.diagnostic(self._sheet, block, position))
        return np.concatenate(parts), mistakes

    def span(self, row: int, column: str | None = None) -> Span | None:
        """A cell, or with no column the row's first wanted cell."""
        index = int(np.searchsorted(self._starts, row, side="right")) - 1
        block: RawRows = self._blocks[index]
        position = self._positions[column] if column else min(self._positions.values())
        return block.place(row - int(self._starts[index]), position).span


def read_cells(data: bytes, path: str, wanted: Sequence[str]) -> CellTable:
    """`wanted` lists every column name that the caller accepts."""
    content = decompress(data, path)
    sheet = file_sheet(io.BufferedReader(io.BytesIO(content)), path, wanted, len(content) + 1)
    return CellTable(sheet, wanted)


def _texts(column: RawColumn) -> list[str]:
    if isinstance(column, Coded | np.ndarray):
        labels, codes, _ = coded(column)
        cleaned = [*(unescaped(trimmed(label)) for label in labels), ""]
        return [cleaned[code] for code in codes.tolist()]
    cells = column.str.strip_chars().fill_null("")
    texts: list[str] = cells.to_list()
    for row in cells.str.contains(r"^'|[^\x00-\x7f]").arg_true():
        texts[row] = unescaped(trimmed(texts[row]))
    return texts
