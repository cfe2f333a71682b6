"""Opening a table. Its first bytes, not its name, say which format it has."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeAlias

from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.sources import confine, unreadable
from gbndsl.io.tables.frames import ParquetSheet, frame_sheet
from gbndsl.io.tables.header import loose_names
from gbndsl.io.tables.sheet import Sheet

TableSource: TypeAlias = Any
"""A path, a pandas or polars data frame, or a mapping from names to columns."""

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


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
