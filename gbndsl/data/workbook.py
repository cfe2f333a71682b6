"""A sheet of an Excel workbook."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence

import fastexcel
import numpy as np
import polars as pl

from gbndsl import limits
from gbndsl.data.delimited import empty_rows
from gbndsl.data.header import HEADER_ROWS, find_header
from gbndsl.data.sheet import Block, Place, grid_span
from gbndsl.diagnostics import GbnError, Span

_DIMENSION = re.compile(rb'dimension ref="(?:[A-Z]+\d+:)?([A-Z]{1,3})(\d{1,7})"')
_DAMAGE = (
    fastexcel.FastExcelError,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    OSError,
)


class WorkbookSheet:
    """The first visible sheet among those whose header has most of the wanted names."""

    separator = ""
    typed_by_hand = True

    def __init__(self, data: bytes, label: str, wanted: frozenset[str]) -> None:
        self.label = label
        self.empty_rows = 0
        try:
            _require_bounded(data, label)
            self._load(fastexcel.read_excel(data), wanted)
        except _DAMAGE:
            raise GbnError(
                f"cannot read {label} as an Excel workbook",
                hint="save it again as .xlsx or as CSV, without a password",
            ) from None
        top = self._cells.row(self._header_row)
        self.header: Sequence[str] = [cell or "" for cell in top]

    def _load(self, workbook: fastexcel.ExcelReader, wanted: frozenset[str]) -> None:
        best, most = None, -1
        for name in workbook.sheet_names:
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible != "visible" or not sheet.width:
                continue
            cells = sheet.to_polars()
            rows = [[cell or "" for cell in row] for row in cells.head(HEADER_ROWS).iter_rows()]
            header_row, found = find_header(rows, wanted)
            if found > most:
                best, most = sheet, found
                self._cells, self._header_row = cells, header_row
            if found == len(wanted):
                break
        if best is None:
            raise GbnError(f"{self.label} is empty", hint="a table starts with a row of names")
        self._first_column = best.selected_columns[0].absolute_index
        numbers = workbook.load_sheet(best.name, header_row=None, skip_rows=0, dtypes="float")
        self._numbers = numbers.to_polars()

    def header_span(self, position: int) -> Span | None:
        return self._place(self._header_row, position).span

    def blocks(self, used: Collection[int], numeric: Collection[int]) -> Iterator[Block]:
        rows = np.arange(self._header_row + 1, self._cells.height)
        if (empty := empty_rows(self._cells[self._header_row + 1 :])) is not None:
            self.empty_rows = int(empty.sum())
            rows = rows[~empty.to_numpy()]
        if len(rows):
            yield Block(
                len(rows),
                lambda position: self._exact_text(position).gather(rows),
                lambda row, position: self._place(int(rows[row]), position),
            )

    def fraction_read(self) -> float:
        return 1.0

    def _exact_text(self, position: int) -> pl.Series:
        """Read as text, a number keeps only nine decimals; read as a number, text is lost."""
        text, number = self._cells.to_series(position), self._numbers.to_series(position)
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        return number.cast(pl.String).zip_with(rounded, text)

    def _place(self, row: int, position: int) -> Place:
        return Place(row + 1, grid_span(self.label, row + 1, self._first_column + position + 1))


def _require_bounded(data: bytes, label: str) -> None:
    """A sheet is loaded whole, as a rectangle that reaches its farthest cell."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size, cells = sum(member.file_size for member in archive.infolist()), 0
        for name in archive.namelist():
            with archive.open(name) as member:
                if corner := _DIMENSION.search(member.read(2**12)):
                    columns = sum((code - 64) * 26**at for at, code in enumerate(corner[1][::-1]))
                    cells = max(cells, columns * int(corner[2]))
    if size > limits.WORKBOOK_BYTES or cells > limits.WORKBOOK_CELLS:
        raise GbnError(
            f"{label} is over the limits for a workbook: {limits.WORKBOOK_CELLS:,} cells up to a "
            f"sheet's farthest one, and {limits.describe_bytes(limits.WORKBOOK_BYTES)} unpacked",
            hint="clear any cells far from the table, or save it as CSV or Parquet",
        )
