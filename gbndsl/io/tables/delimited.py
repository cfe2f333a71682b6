"""Delimited text, read in blocks of bounded size.

Polars reads a block that keeps to RFC 4180 with one full row on each line. It pads short rows
and misreads stray quotes without a word, so any other block goes through the csv module.
"""

from __future__ import annotations

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np
import polars as pl

from gbndsl.core import limits
from gbndsl.core.diagnostics import Diagnostic, GbnError, SourceText, Span
from gbndsl.core.sources import decode
from gbndsl.io.tables.dialect import Dialect, detect
from gbndsl.io.tables.header import NUMBER
from gbndsl.io.tables.regularity import count_lines, count_regular_rows, end_of_text
from gbndsl.io.tables.sheet import LABEL_COLUMNS, MISSING_MARKS, Excerpt, Place, RawRows, folded

BLOCK_BYTES = 4 * 2**20
_BYTES_FOR_EACH_COLUMN = 2**18
_LARGEST_BLOCK = 16 * 2**20
_LINE_END = re.compile(rb"\r\n?|\n")
_END = "\0"


class _Piece:
    """Whole lines of the file."""

    def __init__(self, path: str, data: bytes, lines_before: int, is_last: bool) -> None:
        self.path = path
        self.data = data
        self.lines_before = lines_before
        self.is_last = is_last

    @cached_property
    def source(self) -> SourceText:
        try:
            text = decode(self.data, self.path).text
        except GbnError as error:
            mistake = error.diagnostics[0]
            assert mistake.span is not None
            shown = Excerpt(self.path, mistake.span.source.text, self.lines_before)
            raise GbnError([mistake._replace(span=mistake.span._replace(source=shown))]) from None
        source = Excerpt(self.path, text, self.lines_before)
        if (at := text.find("\0")) >= 0:
            hint = "save it again as CSV, with the encoding UTF-8"
            raise GbnError("this file is not UTF-8 text", Span(source, at, at + 1), hint)
        return source

    def offset(self, line: int) -> int:
        """The byte at which a line starts, counting lines from 0."""
        if not line:
            return 0
        end = next(islice(_LINE_END.finditer(self.data), line - 1, None), None)
        return end.end() if end else len(self.data)

    def line_span(self, line: int) -> Span:
        return self.source.line_span(self.lines_before + line + 1)

    def place(self, line: int, position: int, separator: str) -> Place:
        """The cell at this position of the row that starts on this line."""
        text, start = self.source.text, self.line_span(line).start
        plain = f"[^{re.escape(separator)}\\r\\n]*"
        cells = re.compile(f' *((?:"[^"]*(?:""[^"]*)*")?{plain})({re.escape(separator)}?)')
        for index, cell in enumerate(cells.finditer(text, start)):
            if index == position or not cell[2]:
                break
        span = Span(self.source, cell.start(1), cell.start(1) + len(cell[1].rstrip()))
        return Place(self.lines_before + line + 1, span)


class DelimitedSheet:
    typed_by_hand = True
    warnings: Sequence[Diagnostic] = ()

    def __init__(
        self,
        read: Callable[[int], bytes],
        label: str,
        wanted: frozenset[str],
        fraction_read: Callable[[], float],
        block_bytes: int | None = None,
    ) -> None:
        self.label = label
        self.fraction_read = fraction_read
        self.empty_rows = 0
        self._read = read
        self._block_bytes = block_bytes or BLOCK_BYTES
        self._rest = read(len(BOM_UTF8)).removeprefix(BOM_UTF8)
        self._first = self._next_piece(b"", 0)
        dialect = detect(self._first.source.text, label, wanted)
        if dialect is None:
            raise GbnError(f"{label} is empty", hint="a table starts with a row of column names")
        self._dialect: Dialect = dialect
        self.header: Sequence[str] = dialect.header
        self.separator = dialect.separator
        wide = min(len(self.header) * _BYTES_FOR_EACH_COLUMN, _LARGEST_BLOCK)
        self._block_bytes = max(self._block_bytes, wide if block_bytes is None else 0)

    def header_span(self, position: int) -> Span | None:
        at = max(0, position - self._dialect.row_names)
        return self._first.place(self._dialect.header_line, at, self.separator).span

    def blocks(self, used: Collection[int], numeric: Collection[int]) -> Iterator[RawRows]:
        piece, start = self._first, self._dialect.first_data_line
        while True:
            if not piece.data.isascii() or b"\0" in piece.data:
                piece.source  # noqa: B018  # reports what is not text
            frame, lines, end = self._regular(piece, start, numeric) or self._irregular(
                piece, start, used
            )
            if len(lines):
                yield self._block(piece, frame, lines)
            if piece.is_last:
                return
            unfinished = b"" if end is None else piece.data[piece.offset(end) :]
            line_count = count_lines(piece.data) if end is None else end
            piece, start = self._next_piece(unfinished, piece.lines_before + line_count), 0

    def _next_piece(self, unfinished: bytes, lines_before: int) -> _Piece:
        parts = [unfinished, self._rest]
        while sum(map(len, parts)) <= limits.DATA_ROW_BYTES:
            more = self._read(self._block_bytes)
            if len(more) < self._block_bytes:
                return _Piece(self.label, b"".join([*parts, more]), lines_before, is_last=True)
            if cut := (more.rfind(b"\n") + 1) or (more.rfind(b"\r", 0, -1) + 1):
                data, self._rest = b"".join([*parts, memoryview(more)[:cut]]), more[cut:]
                return _Piece(self.label, data, lines_before, is_last=False)
            parts.append(more)
        raise GbnError(
            f"row {lines_before + 1} of {self.label} is over the limit of "
            f"{limits.describe_bytes(limits.DATA_ROW_BYTES)}",
            hint="check that the file is a table, with a line for each row",
        )

    def _block(self, piece: _Piece, frame: pl.DataFrame, lines: Sequence[int]) -> RawRows:
        return RawRows(
            len(lines),
            lambda position: frame.get_column(str(position)),
            lambda row, position: piece.place(lines[row], position, self.separator),
        )

    def _regular(
        self, piece: _Piece, start: int, numeric: Collection[int]
    ) -> tuple[pl.DataFrame, Sequence[int], None] | None:
        body = slice(piece.offset(start), end_of_text(piece.data))
        row_count = count_regular_rows(piece.data, body, self.separator, len(self.header))
        if not row_count:
            return None
        names = list(map(str, range(len(self.header))))
        # A header of our own also keeps polars from taking the first bytes for compression.
        data = b"".join(
            (self.separator.join(names).encode(), b"\n", memoryview(piece.data)[body], b"\n")
        )
        frame = None
        if numeric and self.separator != ";" and (self.separator == "," or b"," not in data):
            frame = self._parse(data, names, numeric)
        if frame is None:
            frame = self._parse(data, names, ())
        if frame is None or frame.height != row_count:
            return None
        unnamed = frame[:, self._dialect.named_width :]
        if any(column.null_count() < row_count for column in unnamed):
            return None
        lines = np.arange(start, start + row_count)
        if (empty := empty_rows(frame)) is not None:
            frame, lines = frame.filter(~empty), lines[~empty.to_numpy()]
            self.empty_rows += row_count - len(lines)
            return frame, lines.tolist(), None
        return frame, range(start, start + row_count), None

    def _parse(
        self, data: bytes, names: list[str], numeric: Collection[int]
    ) -> pl.DataFrame | None:
        schema = {name: pl.Float64 if at in numeric else pl.String for at, name in enumerate(names)}
        try:
            return pl.read_csv(data, separator=self.separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None

    def _irregular(
        self, piece: _Piece, start: int, used: Collection[int]
    ) -> tuple[pl.DataFrame, Sequence[int], int | None]:
        """The rows, the line of each, and the line of a last row that the piece cuts short."""
        text = list(io.StringIO(piece.source.text, newline=""))
        reader = csv.reader(
            chain(text[start:], [_END]), delimiter=self.separator, skipinitialspace=True
        )
        rows, lines, line, unfinished = [], [], start, None
        width = self._dialect.named_width
        try:
            for row in reader:
                end = start + reader.line_num
                if end > len(text):
                    unfinished = line if row != [_END] else None
                    break
                if end > line + 1:
                    next(csv.reader(text[line:end], reader.dialect, strict=True))
                    self._require_one_row(piece, line, text[line:end])
                if not "".join(row).strip():
                    self.empty_rows += 1
                elif len(row) < width or "".join(row[width:]).strip():
                    raise self._ragged(piece, line, row)
                else:
                    rows.append(row)
                    lines.append(line)
                line = end
        except csv.Error:
            raise _unclosed(piece, line) from None
        if unfinished is not None and piece.is_last:
            raise _unclosed(piece, unfinished)
        asked = {*used, *range(min(LABEL_COLUMNS, width))}
        columns = (pl.Series(str(at), [row[at] for row in rows], pl.String) for at in asked)
        return pl.DataFrame(list(columns)), lines, unfinished

    def _require_one_row(self, piece: _Piece, line: int, text: Sequence[str]) -> None:
        """Two stray quotes, such as ditto marks, make one cell of all the rows between them."""
        first, last = (each.split(self.separator) for each in (text[0], text[-1]))
        if len(first) == len(last) >= max(self._dialect.named_width, 3) and _alike(first, last):
            row = piece.lines_before + line + 1
            raise GbnError(
                f"a quote in row {row} is closed only in row {row + len(text) - 1}, "
                "which would make one row of them",
                piece.line_span(line),
                'remove both quotes, or write a cell that holds one as "a ""quote"""',
            )

    def _ragged(self, piece: _Piece, line: int, row: list[str]) -> GbnError:
        width = self._dialect.named_width
        count = max(at + 1 for at, cell in enumerate(row) if cell.strip() or at < width)
        if count > width:
            _, span = piece.place(line, width, self.separator)
            hint = f"name every column, and put a cell that holds {self.separator!r} in quotes"
        else:
            span = piece.line_span(line)
            hint = "write a missing value as an empty cell, and remove notes from the table"
        return GbnError(
            f"row {piece.lines_before + line + 1} has {count} cell{'s' * (count != 1)}, "
            f"but the header has {width}",
            span,
            hint,
        )


def empty_rows(frame: pl.DataFrame) -> pl.Series | None:
    """A mask of the rows with nothing in any cell, or None if there are none."""
    empty = None
    for column in frame.iter_columns():
        blank = column.is_null()
        if column.dtype == pl.String:
            blank |= column.str.strip_chars() == ""
        empty = blank if empty is None else empty & blank
        if not empty.any():
            return None
    return empty


def _alike(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two lines have their numbers in the same cells, going by those without quotes."""
    pairs = [pair for pair in zip(one, other, strict=True) if '"' not in "".join(pair)]
    return len(pairs) > 1 and all(
        bool(NUMBER.fullmatch(first)) == bool(NUMBER.fullmatch(second))
        for first, second in pairs
        if MISSING_MARKS.isdisjoint((folded(first), folded(second)))
    )


def _unclosed(piece: _Piece, line: int) -> GbnError:
    return GbnError(
        f"row {piece.lines_before + line + 1} has a quote that is not closed, or a cell of over "
        f"{csv.field_size_limit():,} characters",
        piece.line_span(line),
        'close the quote; inside quotes, write a quote as ""',
    )
