"""A program in a pickle or a copy: its model, and the bytes that it was read from.

The places of its declarations are functions over the parsed files, so the files are parsed again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gbndsl.compiler import loader
from gbndsl.compiler.checker import bound
from gbndsl.compiler.imports import FileCache, Visit, Walk
from gbndsl.compiler.program import Program
from gbndsl.core.sources import resolve

_KEPT = ("model", "diagnostics")


class _Snapshot:
    """A source that has the files of one walk as they were, whatever the disk now holds."""

    def __init__(self, walk: Walk) -> None:
        files = {file.path: file for file in walk.files}
        for step in walk.steps:
            if isinstance(step, Visit):  # a file may be named again by another path
                named = step.statement.path
                files.setdefault(resolve(named.text, named.span.source.path), step.file)
        self._files = {path: (file.identity, file.data) for path, file in files.items()}

    def read(self, path: str, named_by: str | None = None) -> bytes:
        return self._files[path][1]

    def identity(self, path: str) -> str:
        return self._files[path][0]

    def label(self, path: str) -> str:
        return path


def reduced(program: Program) -> tuple[Callable[..., Program], tuple[Any, ...]]:
    """As `__reduce__` gives it."""
    if program.walk is None:
        return Program, tuple(program)
    kept: dict[str, Any] = {field: getattr(program, field) for field in _KEPT}
    if program.places is None:  # it is bound to another network than its files declare
        kept |= {"places": None, "fixed": program.fixed}
    return _restored, (program.path, _Snapshot(program.walk), kept)


def _restored(path: str, files: _Snapshot, kept: dict[str, Any]) -> Program:
    cache = FileCache(files)
    return bound(loader.assemble(cache, cache.open(path), allow_unknown=True)._replace(**kept))
