"""The network that a file would have if its imports were as they are in another tree.

A file of limits may stand in only one of the trees. This gives it both versions to compare.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from gbndsl.compiler.imports import File, FileCache
from gbndsl.compiler.loader import assemble
from gbndsl.compiler.program import Program
from gbndsl.core.sources import Source

Counterpart: TypeAlias = Callable[[str], str | None]


def with_imports_from(
    path: str, own: Source, other: Source, counterpart: Counterpart
) -> Program | None:
    """`counterpart` gives a file's path in `other`, if it has one. None if the parts do not fit."""
    library = _Substituting(_Both(own, other, counterpart))
    program = assemble(library, FileCache(own).open(path))
    if program.errors or not len(program.model):
        return None
    # The file's own `renamed` lines describe its own version.
    files = program.walk.files if program.walk else ()
    theirs = {file.text for file in files if file.path in library.both.substituted}
    renames = tuple(line for line in program.renames if line.span.source in theirs)
    return program._replace(renames=renames)


class _Both:
    """A `Source` in which the paths in `substituted` are read from the other tree."""

    def __init__(self, own: Source, other: Source, counterpart: Counterpart) -> None:
        self.own, self.other, self.counterpart = own, other, counterpart
        self.substituted: set[str] = set()

    def read(self, path: str, named_by: str | None = None) -> bytes:
        return self._source(path).read(path, named_by)

    def identity(self, path: str) -> str:
        return self.other.identity(self.counterpart(path) or path)

    def label(self, path: str) -> str:
        return self._source(path).label(path)

    def _source(self, path: str) -> Source:
        return self.other if path in self.substituted else self.own


class _Substituting(FileCache):
    def __init__(self, both: _Both) -> None:
        super().__init__(both)
        self.both = both

    def open(self, path: str, kind: str = "import", named_by: str | None = None) -> File:
        """All that a substituted file names is the other tree's too, and relative to it there."""
        both = self.both
        if there := path if named_by in both.substituted else both.counterpart(path):
            both.substituted.add(there)
        return super().open(there or path, kind, named_by)
