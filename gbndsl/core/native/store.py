"""Where kernels' object files are kept, under names that change with their source."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import source_hash
from types import CodeType, FunctionType, ModuleType
from typing import Any, get_origin

import numpy as np

from gbndsl.core.diagnostics import GbnError
from gbndsl.core.native.loading import PLATFORM
from gbndsl.core.writing import replacing

_HERE = os.path.dirname(__file__)
BUILT = os.path.join(_HERE, "built")
"""Filled when the package is built."""

_COMPILER_FILES = ("compiling.py", "entry.py", "loading.py", "signatures.py")
_CHECKSUM_BYTES = 8
_CACHED_SECONDS = 30 * 24 * 3600


def file_checksum(path: str) -> bytes:
    with open(path, "rb") as file:
        return source_hash(file.read())


@cache
def _compiler_checksum() -> bytes:
    return b"".join(file_checksum(os.path.join(_HERE, name)) for name in _COMPILER_FILES)


def stem_of(function: Callable[..., Any], checksums: dict[Any, bytes]) -> str:
    """`checksums` has, for each kernel and helper, that of its file when it was imported."""
    parts = sorted(set(_sources(function, checksums, set())))
    version = source_hash(b"\0".join([PLATFORM.encode(), _compiler_checksum(), *parts]))
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}.{version.hex()}"


def _sources(definition: Any, checksums: dict[Any, bytes], seen: set[Any]) -> Iterator[bytes]:
    """All that decides a function's or a record's code: files, types and constants."""
    seen.add(definition)
    annotations = repr(definition.__annotations__)
    names = set(re.findall(r"\w+", annotations))
    if isinstance(definition, type):
        yield f"{definition.__name__} {annotations}".encode()
    else:
        yield checksums[definition]
        names.update(_names(definition.__code__))
    for label, value in _values(sys.modules[definition.__module__], names):
        if isinstance(value, np.ndarray):
            yield f"{label} = {value.dtype} {value.tolist()}".encode()
        elif isinstance(value, int | float | tuple | np.generic) or get_origin(value):
            yield f"{label} = {value!r}".encode()
        elif isinstance(value, FunctionType | type) and value not in seen:  # noqa: SIM102
            if value in checksums or hasattr(value, "_fields"):
                yield from _sources(value, checksums, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _values(module: ModuleType, names: set[str]) -> Iterator[tuple[str, Any]]:
    """What the names stand for in a module, and in those of our modules that they name."""
    package = module.__name__.partition(".")[0] + "."
    for name in names & vars(module).keys():
        value = vars(module)[name]
        if isinstance(value, ModuleType) and value.__name__.startswith(package):
            yield from _values(value, names - {name})
        else:
            yield f"{module.__name__}.{name}", value


def cache_folder() -> str:
    """For kernels that were edited after the package was built."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
    return os.path.join(home, "gbndsl")


def read(folder: str, name: str) -> bytes | None:
    """None if the file is missing or damaged, or was written under another name."""
    with suppress(OSError), open(os.path.join(folder, name), "rb") as file:
        checksum, code = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == source_hash(name.encode() + code):
            return code
    return None


def write(folder: str, stem: str, codes: dict[str, bytes]) -> None:
    os.makedirs(folder, exist_ok=True)
    for instructions, code in codes.items():
        name = f"{stem}.{instructions}"
        with replacing(os.path.join(folder, name)) as file:
            file.write(source_hash(name.encode() + code) + code)


def remember(stem: str, codes: dict[str, bytes]) -> None:
    """A cache that cannot be written costs only the time to compile again."""
    with suppress(OSError, GbnError):
        write(cache_folder(), stem, codes)
        for file in list(os.scandir(cache_folder())):
            if file.stat().st_mtime < time.time() - _CACHED_SECONDS:
                os.unlink(file)
