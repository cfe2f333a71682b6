"""Atomic writes: a file holds all of its old content or all of its new."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from gbndsl.diagnostics import GbnError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or pipe is not replaced
            with open(path, "wb") as stream:
                yield stream
        else:
            with _beside(os.path.realpath(path)) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GbnError(
            f"cannot write {os.fspath(path)}: {(error.strerror or str(error)).lower()}",
            hint="nothing was changed; check that the folder exists, is writable and has room",
        ) from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8"))


@contextmanager
def _beside(target: str) -> Iterator[BinaryIO]:
    temporary = os.path.join(os.path.dirname(target), f".gbnc-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, os.stat(target).st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
