"""Atomic writes: a file holds all of its old content or all of its new."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TextIO

from gbndsl.core.diagnostics import GbnError

OUTPUT_HINT = "check that the place it goes to is writable and has room"


@contextmanager
def replacing(path: str | os.PathLike[str], as_read: bytes | None = None) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error.

    A file that is being rewritten must still hold the bytes `as_read`, up to the last moment.
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or pipe is not replaced
            with open(path, "wb") as stream:
                yield stream
        else:
            with _beside(os.fspath(path), as_read) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GbnError(
            f"cannot write {os.fspath(path)}: {(error.strerror or str(error)).lower()}",
            hint="nothing was changed; check that the folder exists, is writable and has room",
        ) from None


def require_apart(out: object, *inputs: object) -> None:
    """Writing over an input would lose it for good."""
    paths = [each for each in (out, *inputs) if isinstance(each, str | os.PathLike)]
    if not isinstance(out, str | os.PathLike) or not os.path.isfile(out):
        return
    for path in paths[1:]:
        if os.path.exists(path) and os.path.samefile(out, path):
            raise GbnError(
                f"the output would replace {os.fspath(path)}, which is an input",
                hint="give the output another name",
            )


def holds(path: str, data: bytes) -> bool:
    """Whether a regular file has exactly these bytes."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(data) + 1) == data


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode("utf-8"))


@contextmanager
def _beside(path: str, as_read: bytes | None) -> Iterator[BinaryIO]:
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    temporary = os.path.join(folder, f".gbnc-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, os.stat(target).st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if as_read is not None and not holds(target, as_read):
            raise GbnError(
                f"{path} has changed since it was read, so it was not replaced",
                hint="run this again, to start from the file as it is now",
            )
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def discard_output(*streams: TextIO) -> None:
    """Python flushes at exit, and would report the same failure again."""
    for stream in streams:
        with suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
