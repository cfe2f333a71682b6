"""Batches of columns out to a file, one batch in memory at a time."""

from __future__ import annotations

import contextvars
import gzip
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import IO, Any, TypeAlias

import numpy as np
import polars as pl

from gbndsl.core.arrays import AnyArray
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.writing import replacing
from gbndsl.io.tables.sheet import Coded, escaped

Columns: TypeAlias = Mapping[str, Coded | AnyArray]
"""Text, or numbers with NaN for an empty cell."""

Destination: TypeAlias = str | os.PathLike[str] | IO[bytes]

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_PARQUET_GROUP_CELLS = 2**21


def write_batches(batches: Iterable[Columns], destination: Destination) -> None:
    """A path's extension names the format; a stream gets CSV. There is at least one batch."""
    if not isinstance(destination, str | os.PathLike):
        _write_text(batches, destination, ",")
        return
    name = os.fspath(destination).lower()
    suffix = os.path.splitext(name.removesuffix(".gz"))[1]
    if suffix not in _SEPARATORS and not name.endswith(".parquet"):
        raise GbnError(
            f"cannot write a table to {os.fspath(destination)}",
            hint="end the name with .csv, .tsv, .csv.gz, .tsv.gz or .parquet",
        )
    with replacing(destination) as file:
        if suffix == ".parquet":
            _write_parquet(map(typed_frame, batches), file)
            return
        # No name and no time in the header, so that the same rows give the same bytes.
        packed = gzip.GzipFile("", "wb", 3, file, mtime=0) if name.endswith(".gz") else None
        with packed or nullcontext(file) as stream:
            _write_text(batches, stream, _SEPARATORS[suffix])


def _write_text(batches: Iterable[Columns], stream: Any, separator: str) -> None:
    for index, columns in enumerate(batches):
        frame = pl.DataFrame([_text_series(*pair) for pair in columns.items()])
        stream.write(_csv_bytes(frame, separator, header=not index))
    stream.flush()


def _csv_bytes(frame: pl.DataFrame, separator: str, header: bool) -> memoryview:
    """Through memory, since polars would hide the kind of a stream's error."""
    buffer = io.BytesIO()
    frame.write_csv(buffer, separator=separator, include_header=header)
    return buffer.getbuffer()


def _text_series(name: str, column: Coded | AnyArray) -> pl.Series:
    if isinstance(column, Coded):
        return _labels(escaped(name), list(map(escaped, column.labels)), column.codes, pl.String())
    if np.isfinite(column).all():
        return pl.Series(escaped(name), column)
    # A spreadsheet takes -inf for a formula.
    return pl.Series(escaped(name), np.where(np.isfinite(column), column, np.nan), nan_to_null=True)


def typed_frame(columns: Columns) -> pl.DataFrame:
    return pl.DataFrame([_typed_series(name, column) for name, column in columns.items()])


def _typed_series(name: str, column: Coded | AnyArray) -> pl.Series:
    if not isinstance(column, Coded):
        return pl.Series(name, column, nan_to_null=bool(np.isnan(column.min(initial=0))))
    dtype = pl.Enum(column.labels) if column.declared else pl.String()
    return _labels(name, list(column.labels), column.codes, dtype)


def _labels(name: str, labels: list[str], codes: AnyArray, dtype: pl.DataType) -> pl.Series:
    """The code -1 finds the null at the end."""
    return pl.Series(name, [*labels, None], dtype).gather(codes)


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes]) -> None:
    """Polars pulls the frames from a thread of its own, and would wrap an error raised there."""
    from polars.io.plugins import register_io_source

    first, context = next(frames), contextvars.copy_context()
    failures: list[BaseException] = []

    def pulled(*_: object) -> Iterator[pl.DataFrame]:
        yield first
        try:
            while (frame := context.run(next, frames, None)) is not None:
                yield frame
        except Exception as error:
            failures.append(error)

    rows = max(_PARQUET_GROUP_CELLS // first.width, 1024)
    try:
        register_io_source(pulled, schema=first.schema).sink_parquet(file, row_group_size=rows)
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error)) from None
    if failures:
        raise failures[0]
