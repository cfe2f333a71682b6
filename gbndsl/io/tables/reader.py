"""Opening a user's table, and reading it: as cases, or as the nodes or arcs that a model names."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Bools, Floats
from gbndsl.core.diagnostics import Diagnostic, GbnError, Span, nearest_name
from gbndsl.core.names import counted, spell, spell_list
from gbndsl.core.sources import confine, decompress, unreadable
from gbndsl.io.tables.column_types import infer_dataset
from gbndsl.io.tables.frames import ParquetSheet, frame_sheet, with_index
from gbndsl.io.tables.numbers import NumberReader, cell_text, require_enough_digits
from gbndsl.io.tables.sheet import (
    SHEET_ERROR,
    BadCell,
    Coded,
    RawColumn,
    RawRows,
    Sheet,
    is_text,
    loose_names,
    match_columns,
    require_readable,
    trimmed,
    unescaped,
)
from gbndsl.io.tables.states import StateReader, coded, coded_texts
from gbndsl.io.tables.summaries import (
    Totals,
    require_no_labelled_matrix,
    require_no_labelled_statistics,
    require_no_statistics,
)
from gbndsl.model import Model
from gbndsl.model.dataset import MISSING_STATE, DataSet

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_MOST_REPORTED = 100


TableSource: TypeAlias = Any
"""A path, a pandas or polars data frame, or a mapping from names to columns."""


@contextmanager
def open_table(source: TableSource, wanted: Collection[str]) -> Iterator[Sheet]:
    """`wanted` are the names that tell the header from any title above it."""
    if not isinstance(source, str | os.PathLike):
        yield frame_sheet(source)
        return
    path = os.fsdecode(source)
    try:
        if os.path.realpath(path) != os.path.abspath(path):  # a link chooses what is read
            confine(path)
        file = open(path, "rb")  # noqa: SIM115  # errors inside the caller's block are not ours
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    with file:
        yield file_sheet(file, path, wanted)


def file_sheet(
    file: io.BufferedReader[Any],
    label: str,
    wanted: Collection[str],
    block_bytes: int | None = None,
) -> Sheet:
    start, names = file.peek(4)[:4], loose_names(wanted)
    if start == _OLD_WORKBOOK:
        raise GbnError(
            f"{label} is an old .xls workbook, or has a password", hint="save it as .xlsx or as CSV"
        )
    if start == b"PK\x03\x04":
        from gbndsl.io.tables.workbook import WorkbookSheet

        return WorkbookSheet(file.read(limits.WORKBOOK_BYTES), label, names)
    if start == b"PAR1" and _ends_as_parquet(file, label):
        return ParquetSheet(file, label)
    from gbndsl.io.tables.delimited import DelimitedSheet

    read = _reader(file, label, compressed=start.startswith(b"\x1f\x8b"))
    return DelimitedSheet(read, label, names, _fraction_read(file), block_bytes)


def _ends_as_parquet(file: BinaryIO, label: str) -> bool:
    """Text may start with a column called PAR1."""
    if label.lower().endswith(".parquet") or not file.seekable():
        return file.seekable()
    file.seek(-4, os.SEEK_END)
    end = file.read()
    file.seek(0)
    return end == b"PAR1"


def _reader(file: BinaryIO, label: str, compressed: bool) -> Callable[[int], bytes]:
    import gzip
    import zlib

    stream = gzip.GzipFile(fileobj=file) if compressed else file

    def read(size: int) -> bytes:
        try:
            return stream.read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise GbnError(
                f"cannot decompress {label}", hint="the file is damaged or cut short; copy it again"
            ) from None
        except OSError as error:
            raise unreadable(label, error) from None

    return read


def _fraction_read(file: BinaryIO) -> Callable[[], float]:
    if not file.seekable():
        return lambda: 0.0
    size = max(file.seek(0, os.SEEK_END), 1)
    file.seek(0)
    return lambda: file.tell() / size


class Batches:
    """A table's rows as data sets over a network's nodes. It can be gone through once.

    A node without a column is missing in every row. `kept` holds the latest batch's cells, as
    text, of the further columns that the caller asked for.
    """

    def __init__(self, sheet: Sheet, model: Model, keep: Sequence[str], decimal: str | None):
        self.sheet = sheet
        self._model = model
        self._is_sample = False
        self._positions = match_columns(sheet, model.names)
        self._kept_positions = match_columns(sheet, keep)
        self.absent = [name for name in model.names if name not in self._positions]
        self.kept: dict[str, Coded] = {}
        self._numbers = NumberReader(sheet.separator, decimal)
        self._states = tuple(map(model.states_of, range(len(model))))
        self._readers = [
            StateReader(name, states, bool(sheet.separator)) if states else self._numbers
            for name, states in zip(model.names, self._states, strict=True)
        ]
        if not self._positions:
            raise self._no_column(model.names, "check that this is the network's data")
        if lacking := [name for name in keep if name not in self._kept_positions]:
            raise self._no_column(lacking, "name a column of the data")

    @property
    def unused(self) -> list[str]:
        """The named columns that are no node's."""
        used = {*self._positions.values(), *self._kept_positions.values()}
        names = (name.strip() for at, name in enumerate(self.sheet.header) if at not in used)
        return [name for name in names if name]

    @property
    def warnings(self) -> list[Diagnostic]:
        """Doubts about the rows read so far."""
        found = list(self.sheet.warnings)
        for reader in self._readers:
            if isinstance(reader, StateReader) and not self.sheet.typed_by_hand:
                found += reader.warnings()
        return found

    def require_every_node(self) -> None:
        """For estimating, which also needs the rows to be a sample, with no statistic in them."""
        self._is_sample = True
        if self.absent:
            raise self._no_column(self.absent, "add the column; its cells may be empty in places")

    def __iter__(self) -> Iterator[DataSet]:
        index, sizes = self._model.index, self._model.cardinalities
        numeric = {at for name, at in self._positions.items() if not sizes[index[name]]}
        kept = set(self._kept_positions.values())
        totals = Totals(
            self.sheet, is_sample=self._is_sample, first_is_label=0 not in self._positions.values()
        )
        count = 0
        # A sheet may convert 1.234 for us only while the point is known to be the decimal mark.
        plain = numeric - kept if self._numbers.mark == "." else set()
        for block in self.sheet.blocks({*self._positions.values(), *kept}, plain):
            if not count:
                require_no_labelled_matrix(self.sheet, block)
            self._numbers.observe(map(block.column, numeric))
            if self._numbers.mark != ".":
                plain.clear()
            self.kept = {name: coded(block.column(at)) for name, at in self._kept_positions.items()}
            self._block, count = block, count + 1
            data = self._convert(block)
            columns = {at: data.columns[index[name]] for name, at in self._positions.items()}
            if self._is_sample and count == 1:
                require_enough_digits(self.sheet, block, columns)
            totals.add(block, list(columns.values()))
            yield data
        if self._is_sample and count:
            if 0 not in columns:
                require_no_labelled_statistics(self.sheet, self._block)
            if count == 1:
                require_no_statistics(self.sheet, self._block, columns)
        totals.require_none()

    def row_number(self, row: int) -> int:
        """The number that the file gives to a row of the latest batch."""
        return self._block.place(row, 0).row

    def whole(self) -> DataSet:
        """Every row at once."""
        parts, size = [], 0
        for batch in self:
            parts.append(batch.columns)
            size += sum(column.nbytes for column in batch.columns)
            limits.require_memory(size, f"holding {self.sheet.label}")
        empty = [_all_missing(states, 0) for states in self._states]
        columns = map(np.concatenate, zip(empty, *parts, strict=True))
        return DataSet(self._model.names, self._states, tuple(columns))

    def _convert(self, block: RawRows) -> DataSet:
        index, readers = self._model.index, self._readers
        raw = {index[name]: block.column(at) for name, at in self._positions.items()}
        texts = {
            node: (cells, reader.spellings)
            for node, cells in raw.items()
            if isinstance(reader := readers[node], StateReader) and is_text(cells)
        }
        if texts:
            raw.update(zip(texts, coded_texts(*zip(*texts.values(), strict=True)), strict=True))
        columns: list[AnyArray] = []
        mistakes = []
        for node, name in enumerate(self._model.names):
            if node not in raw:
                columns.append(_all_missing(self._states[node], block.row_count))
                continue
            values, bad = readers[node].read(raw[node])
            columns.append(values)
            mistakes += [(cell, self._positions[name]) for cell in bad]
        require_readable(self.sheet, block, mistakes)
        return DataSet(self._model.names, self._states, tuple(columns))

    def _no_column(self, names: Sequence[str], hint: str) -> GbnError:
        if self.unused:
            if (near := nearest_name(names[0], self.unused)) is not None:
                hint += f"; is {spell(near)} meant for {spell(names[0])}?"
            else:
                hint += f"; the other columns are {spell_list(self.unused)}"
        message = f"{self.sheet.label} has no column for {spell_list(names)}"
        return GbnError([Diagnostic(message, self.sheet.header_span(0), hint)])


@contextmanager
def read_batches(
    source: TableSource, model: Model, *, keep: Sequence[str] = (), decimal: str | None = None
) -> Iterator[Batches]:
    """The table's rows for a network, in batches whose size does not grow with the table."""
    with open_table(with_index(source), [*model.names, *keep]) as sheet:
        yield Batches(sheet, model, keep, decimal)


def read_dataset(
    source: TableSource,
    model: Model | None = None,
    types: Mapping[str, str] | None = None,
    *,
    missing: Collection[str] = (),
    decimal: str | None = None,
    warn: Callable[[Diagnostic], object] = lambda warning: None,
) -> DataSet:
    """A whole table. For a network, it must have a column for every node.

    Without one, `types` makes columns "discrete", "gaussian" or "ignore"d, the rest are
    inferred, and `missing` lists the texts that stand for an empty cell.
    """
    if model is None:
        with open_table(source, ()) as sheet:
            numbers = NumberReader(sheet.separator, decimal)
            data, warnings = infer_dataset(sheet, types or {}, missing, numbers)
    else:
        with read_batches(source, model, decimal=decimal) as batches:
            batches.require_every_node()
            data, warnings = batches.whole(), batches.warnings
    for warning in warnings:
        warn(warning)
    return data


def _all_missing(states: Sequence[str], row_count: int) -> AnyArray:
    empty = np.int32(MISSING_STATE) if states else np.float64(np.nan)
    return np.full(row_count, empty)


class _TolerantReader(StateReader):
    """`unknown` marks the latest column's cells that are no state, and `bad` has the first few."""

    unknown: Bools
    bad: Sequence[BadCell] = ()

    def read(self, column: RawColumn) -> tuple[AnyArray, list[BadCell]]:
        codes, self.bad = super().read(column)
        if not self.bad:
            return codes, []
        self.unknown = codes < MISSING_STATE
        return np.maximum(codes, MISSING_STATE), []


class TolerantBatches(Batches):
    """A cell that is no state is missing. `unknown` marks the latest batch's rows with one."""

    unknown: Bools

    def __init__(self, sheet: Sheet, model: Model, keep: Sequence[str], decimal: str | None):
        super().__init__(sheet, model, keep, decimal)
        self._tolerant: dict[int, _TolerantReader] = {}
        self._firsts: dict[int, Diagnostic] = {}
        self._counts: dict[int, int] = {}
        for name, position in self._positions.items():
            if states := model.states_of(node := model.index[name]):
                reader = _TolerantReader(name, states, bool(sheet.separator))
                self._readers[node] = self._tolerant[position] = reader

    def __iter__(self) -> Iterator[DataSet]:
        for data in super().__iter__():
            self.unknown = np.zeros(data.row_count, dtype=np.bool_)
            for position, reader in self._tolerant.items():
                if reader.bad:
                    self.unknown |= reader.unknown
                    if position not in self._firsts:
                        first = reader.bad[0].diagnostic(self.sheet, self._block, position)
                        self._firsts[position], self._counts[position] = first, 0
                    self._counts[position] += int(reader.unknown.sum())
            yield data
        first_column = self._tolerant.get(0) if self.sheet.typed_by_hand else None
        if first_column and first_column.bad and first_column.unknown[-1]:  # it may say "Total"
            totals = Totals(self.sheet, is_sample=False, first_is_label=True)
            totals.add(self._block, [data.columns[self._model.index[n]] for n in self._positions])
            totals.require_none()

    @property
    def warnings(self) -> list[Diagnostic]:
        found = super().warnings
        for position, first in sorted(self._firsts.items()):
            others = self._counts[position] - 1
            cells = f"it and {counted(others, 'more such cell')} are" if others else "it is"
            message = f"{first.message}, so {cells} taken as missing"
            found.append(first._replace(message=message, severity="warning"))
        return found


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
