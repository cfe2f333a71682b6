"""Cells as numbers, under either decimal mark."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.core.arrays import EPSILON, AnyArray, Bools, Floats
from gbndsl.core.diagnostics import GbnError
from gbndsl.io.tables.sheet import (
    EXACT_INTEGERS,
    MISSING_MARKS,
    SAMPLE_ROWS,
    BadCell,
    Coded,
    RawColumn,
    RawRows,
    Sheet,
    require_readable,
)

if TYPE_CHECKING:
    import polars as pl

MOST_REPORTED = 5

INTEGER = re.compile(r"\s*[+-]?[0-9]+\s*")
_LONG_INTEGERS = 2**44  # from here, a few last bits of a double are a hundredth of 1
_FEWEST_STEPS = 100
_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_OTHER = {".": ",", ",": "."}
_NO_NUMBER = [*MISSING_MARKS, "none"]
_LEAD = "^[+\\-−]?[1-9][0-9]{0,2}"
_SPACED = _LEAD + "(?:[ '’\u00a0\u2009\u202f][0-9]{3})+(?:[.,][0-9]+)?$"


def _either_way(mark: str) -> str:
    """Such as 1,234: a decimal in some countries and a whole number in others."""
    return f"{_LEAD}[{mark}][0-9]{{3}}$"


def _decimal(mark: str) -> str:
    return f"^[+\\-−]?[0-9]*[{mark}][0-9]+(?:[eE][+\\-]?[0-9]+)?$"


def _grouped(mark: str) -> str:
    """Thousands set apart by the other mark, as in 1.234,5 and 1.234.567."""
    return f"{_LEAD}(?:[{_OTHER[mark]}][0-9]{{3}})+(?:[{mark}][0-9]+)?$"


class NumberReader:
    """Reads one table's numbers. What the table shows of its decimal mark settles 1,234."""

    def __init__(self, separator: str, decimal: str | None = None) -> None:
        if decimal is not None and decimal not in _MARKS:
            raise GbnError(f"{decimal!r} is no decimal mark", hint="give 'point' or 'comma'")
        self._declared = _MARKS.get(decimal or "")
        self._point_is_usual = separator != ";"
        self._seen: set[str] = set()

    @property
    def mark(self) -> str | None:
        """The decimal mark, unless the table has left it in doubt so far."""
        if self._declared:
            return self._declared
        if self._seen:
            return "." if "." in self._seen else ","
        return "." if self._point_is_usual else None

    def observe(self, columns: Iterable[RawColumn]) -> None:
        """Look for cells that only one decimal mark explains."""
        if self._declared or self._seen:
            return
        texts = [text for column in columns if (text := _text(column)) is not None]
        if not texts:
            return
        import polars as pl

        cells = pl.concat(texts, rechunk=False)
        for mark in ",.":
            if mark == "." and self._point_is_usual and not self._seen:
                return
            if _shows(cells, mark):
                self._seen.add(mark)

    def read(self, column: RawColumn) -> tuple[Floats, list[BadCell]]:
        """NaN where a cell is empty or unreadable, and the first few that are unreadable."""
        values, bad = self.read_marked(column)
        rows = np.flatnonzero(bad)[:MOST_REPORTED].tolist()
        return values, [self.explain(row, cell_text(column, row)) for row in rows]

    def read_marked(self, column: RawColumn) -> tuple[Floats, Bools]:
        """The numbers, and a mask of the unreadable cells."""
        text = _text(column)
        if text is None:
            values = np.asarray(column, dtype=np.float64)
            return values, np.isinf(values)
        values, bad = self._read_text(text)
        if isinstance(column, Coded):
            return np.append(values, np.nan)[column.codes], np.append(bad, False)[column.codes]
        return values, bad

    def _read_text(self, text: pl.Series) -> tuple[Floats, Bools]:
        plain = self._read_plain(text)
        values = plain.to_numpy()
        if plain.null_count() == text.null_count():
            return values, np.isinf(values)
        rest = plain.is_null() & text.is_not_null()
        rows, cells = rest.arg_true().to_numpy(), text.filter(rest).str.strip_chars()
        values, bad = values.copy(), np.zeros(len(values), np.bool_)
        present = ~cells.str.to_lowercase().is_in(_NO_NUMBER)
        if present.any():
            rows = rows[present.to_numpy()]
            values[rows] = self._read_spelt(cells.filter(present)).to_numpy()
            bad[rows] = np.isnan(values[rows])
        return values, bad | np.isinf(values)

    def _read_plain(self, text: pl.Series) -> pl.Series:
        """The cells that need no care; null for the others."""
        mark = self.mark
        if mark == ".":
            return _cast(text)
        if (dotted := text.str.contains(".", literal=True)).any():
            text = text.set(dotted.fill_null(False), None)
        return _cast(text.str.replace(",", ".", literal=True) if mark else text)

    def _read_spelt(self, cells: pl.Series) -> pl.Series:
        cells = cells.str.replace("−", "-", literal=True)
        cells = cells.str.replace_all("[^0-9.,+\\-]", "").zip_with(
            cells.str.contains(_SPACED), cells
        )
        plain = cells.str.replace(",", ".", literal=True)
        for mark, other in _OTHER.items():
            grouped, doubtful = (
                cells.str.contains(p) for p in (_grouped(mark), _either_way(other))
            )
            ungrouped = cells.str.replace_all(other, "", literal=True).str.replace(",", ".")
            if self._declared == mark:
                plain = ungrouped.zip_with(grouped, plain)
                continue
            plain = ungrouped.zip_with(grouped & ~doubtful, plain)
            if self.mark != other:
                plain = plain.set(doubtful, None)
        return _cast(plain)

    def explain(self, row: int, text: str, is_case: bool = True) -> BadCell:
        """In a table of cases a cell may be empty; in a model's table, that is a number unknown."""
        cell = text.strip()
        if re.match(_either_way(".,"), cell):
            whole, decimal = re.sub("[.,]", "", cell), cell.replace(",", ".")
            hint = "write it without a thousands mark, or give --decimal point or --decimal comma"
            if not is_case:
                hint = f"write {whole}; or if those are decimals, add one more: {cell}0"
            return BadCell(row, cell, f"could be {whole} or {decimal}", hint)
        if re.fullmatch(r"[+-]?(inf(inity)?|[0-9]+([.,][0-9]*)?(e[+]?[0-9]+)?)", cell.lower()):
            hint = "leave the cell empty if it is unknown" if is_case else "write a finite number"
            return BadCell(row, cell, "is not finite", hint)
        hint = "write a plain number such as -1.5 or 2e-3" + ", or leave the cell empty" * is_case
        return BadCell(row, cell, "is not a number", hint)


def loses_digits(text: str) -> bool:
    """Whether this is a whole number that no double holds."""
    return bool(INTEGER.fullmatch(text)) and Decimal(text) != Decimal(float(text))


def require_enough_digits(sheet: Sheet, block: RawRows, columns: Mapping[int, AnyArray]) -> None:
    """Refuse whole numbers, such as nanosecond timestamps, whose rounding could move a fit.

    Rounding to steps of u adds u^2 / 12 to a variance. That is under 1e-5 of it if the sd is
    100 u or more, given all other columns. Whole numbers that a double does hold are refused if
    that sd is above the rounding of arithmetic, yet so near their last bit that a fit would take
    it for 0. `columns` are the block's, by position in the header.
    """
    for position, column in columns.items():
        values = column[:SAMPLE_ROWS]
        if values.dtype.kind != "f" or not (large := np.abs(values) >= _LONG_INTEGERS).any():
            continue
        cells, size = block.column(position), np.abs(values[large]).max()
        others = [other[:SAMPLE_ROWS] for at, other in columns.items() if at != position]
        rows = np.flatnonzero(large).tolist()
        if size >= EXACT_INTEGERS:
            row = next((row for row in rows if loses_digits(cell_text(cells, row))), None)
            if row is None or _residual_sd(values, others) >= _FEWEST_STEPS * np.spacing(size):
                continue
            problem = "has more digits than a double holds, and the last ones matter here"
        else:
            row, least = rows[0], 16 * EPSILON * (np.nanmax(values) - np.nanmin(values))
            is_whole = not (values[large] % 1).any()
            if not is_whole or not least < _residual_sd(values, others) < 3 * EPSILON * size:
                continue
            problem = "is so large that its column's noise cannot be told from rounding"
        hint = "subtract a common origin, such as the earliest time, from such columns"
        cell = BadCell(row, cell_text(cells, row), problem, hint)
        require_readable(sheet, block, [(cell, position)])


def _residual_sd(values: Floats, others: Iterable[AnyArray]) -> float:
    """Of a least-squares fit to other columns. Each state, and each gap, has an indicator."""
    rows = ~np.isnan(values)
    terms: list[AnyArray] = [np.ones(rows.sum())]
    for other in (each[rows] for each in others):
        if other.dtype.kind != "f":
            states, counts = np.unique(other, return_counts=True)
            terms += [other == state for state in states[counts > 1]]
        elif not (gaps := np.isnan(other)).all():
            shifted = np.nan_to_num(other - other[~gaps][0])
            terms += [shifted / (np.abs(shifted).max() or 1), gaps]
    design, target = np.column_stack(terms), values[rows] - values[rows][0]
    residuals = target - design @ np.linalg.lstsq(design, target)[0]
    return float(np.median(np.abs(residuals))) / 0.6745  # rows with gaps must not swell it


def cell_text(column: RawColumn, row: int) -> str:
    if isinstance(column, Coded):
        return column.labels[int(column.codes[row])]
    return str(column[row])


def _text(column: RawColumn) -> pl.Series | None:
    """The cells, or a coded column's labels; None if they are numbers already."""
    if isinstance(column, np.ndarray):
        return None
    import polars as pl

    if isinstance(column, Coded):
        return pl.Series(column.labels, dtype=pl.String)
    return column if column.dtype == pl.String else None


def _shows(text: pl.Series, mark: str) -> bool:
    if not text.str.contains(mark, literal=True).any():
        return False
    cells = text.str.strip_chars()
    decimal = cells.str.contains(_decimal(mark)) & ~cells.str.contains(_either_way(mark))
    grouped = cells.str.contains(_grouped(mark)) & cells.str.contains(mark, literal=True)
    return (decimal | grouped).any()


def _cast(text: pl.Series) -> pl.Series:
    return text.cast(float, strict=False)
