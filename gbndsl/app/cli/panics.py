"""Keeping the Parquet library's own report of a damaged file off the terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from gbndsl.core.diagnostics import GbnError


@contextmanager
def panics_hidden(data: str) -> Iterator[None]:
    """Hold back what native code writes to standard error, and drop it if we report an error.

    polars prints a Rust panic there before it raises. Python's own output is not held back.
    """
    encoding = sys.stderr.encoding
    if not data.lower().endswith((".parquet", ".pq")) or sys.stderr is not sys.__stderr__:
        yield
        return
    import tempfile

    with (
        tempfile.TemporaryFile() as held,
        open(os.dup(2), "w", 1, encoding, "backslashreplace") as real,
        redirect_stderr(real),
    ):
        os.dup2(held.fileno(), 2)
        try:
            yield
        except GbnError:
            held.truncate(0)
            raise
        finally:
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.write(held.read().decode(errors="replace"))
