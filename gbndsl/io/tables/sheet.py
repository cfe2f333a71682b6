"""An open table: a header, then blocks of raw columns, and how their text may be spelt."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias, TypeGuard

import numpy as np

from gbndsl.core.arrays import AnyArray
from gbndsl.core.diagnostics import Diagnostic, GbnError, SourceText, Span
from gbndsl.core.names import normalise, quote, spell

if TYPE_CHECKING:
    import polars as pl

LABEL_COLUMNS = 2  # how many of the first columns may name the rows
SAMPLE_ROWS = 1000  # how many a check looks at, where all would be too slow
EXACT_INTEGERS = 2**53  # from here on, a double does not hold every whole number
_LONGEST_QUOTATION = 60
_MOST_MISTAKES = 20
MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
# #DIV/0! and its translations, such as #WERT! and #¡REF!; LibreOffice's; a column too narrow.
SHEET_ERROR = re.compile(r"#[¡¿]?[A-ZÀ-ÞА-Я][A-ZÀ-ÞА-Я/0]+[!?]|#GETTING_DATA|Err:5\d\d|#{4,}")
_FORMULA = re.compile(r"'*[\s=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?")
_WORD_BREAK = re.compile(r"[\s._-]+")
_INVISIBLE = re.compile("[\ufeff\u200b]")
Key = Callable[[str], str]


class Coded(NamedTuple):
    """Cells as indices into their distinct texts; -1 is an empty cell."""

    labels: Sequence[str]
    codes: AnyArray
    declared: bool = False  # the labels are a category's, in the order that its owner chose


RawColumn: TypeAlias = "pl.Series | Coded | AnyArray"
"""Text, coded text, or an array of numbers with NaN for an empty cell."""


def is_text(column: RawColumn) -> TypeGuard[pl.Series]:
    return not isinstance(column, Coded | np.ndarray)


class Place(NamedTuple):
    """`row` is as the user's editor or spreadsheet counts it."""

    row: int
    span: Span | None


class RawRows(NamedTuple):
    """Consecutive rows. Columns are asked for, and cells located, by position in the header."""

    row_count: int
    column: Callable[[int], RawColumn]
    place: Callable[[int, int], Place]


class Sheet(Protocol):
    label: str
    header: Sequence[str]
    separator: str  # empty unless the table is delimited text
    typed_by_hand: bool  # text or a workbook, which may have titles, totals and empty rows
    empty_rows: int  # how many have been skipped so far
    warnings: Sequence[Diagnostic]

    def header_span(self, position: int) -> Span | None: ...

    def blocks(self, used: Collection[int], numeric: Collection[int]) -> Iterator[RawRows]:
        """Every row, once. Only `used` columns are asked for; `numeric` ones should be numbers.

        A sheet that is typed by hand also gives its `LABEL_COLUMNS`. Between blocks, the caller
        may empty `numeric`, to get the cells as they are written.
        """

    def fraction_read(self) -> float: ...


class BadCell(NamedTuple):
    row: int
    text: str
    problem: str
    hint: str

    def diagnostic(self, sheet: Sheet, block: RawRows, position: int) -> Diagnostic:
        row, span = block.place(self.row, position)
        shown = quote(self.text[:_LONGEST_QUOTATION]) + "..." * (
            len(self.text) > _LONGEST_QUOTATION
        )
        column = spell(sheet.header[position].strip())
        return Diagnostic(f"row {row}, column {column}: {shown} {self.problem}", span, self.hint)


def require_readable(sheet: Sheet, block: RawRows, bad: Sequence[tuple[BadCell, int]]) -> None:
    """Report the first of a block's (unreadable cell, its column), if it has any."""
    if bad:
        first = sorted(bad, key=lambda pair: (pair[0].row, pair[1]))[:_MOST_MISTAKES]
        raise GbnError(cell.diagnostic(sheet, block, position) for cell, position in first)


class Excerpt(SourceText):
    """A part of a file too large to hold, which numbers its lines as the file does."""

    def __init__(self, path: str, text: str, lines_before: int) -> None:
        super().__init__(path, text)
        self._lines_before = lines_before

    def position(self, offset: int) -> tuple[int, int]:
        line, column = super().position(offset)
        return line + self._lines_before, column

    def line_span(self, line: int) -> Span:
        return super().line_span(line - self._lines_before)


class _GridCell(SourceText):
    def __init__(self, path: str, row: int, column: int) -> None:
        super().__init__(path, "")
        self._position = row, column

    def position(self, offset: int) -> tuple[int, int]:
        return self._position


def grid_span(path: str, row: int, column: int) -> Span:
    """A cell of a file that has no lines, shown as path:row:column."""
    return Span(_GridCell(path, row, column), 0, 0)


def escaped(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, nor trim. `unescaped` restores it."""
    if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
        return "'" + text
    return text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def trimmed(text: str) -> str:
    return (text if text.isascii() else _INVISIBLE.sub("", normalise(text))).strip()


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", trimmed(text)).casefold().split())


def _words(text: str) -> str:
    """R reads the header `blood pressure` as `blood.pressure`."""
    return _WORD_BREAK.sub(" ", folded(text)).strip() or folded(text)


STATE_KEYS: tuple[Key, ...] = (normalise, trimmed, folded)
NAME_KEYS: tuple[Key, ...] = (*STATE_KEYS, _words)
"""From the strictest comparison to the loosest. The first under which texts agree decides."""
