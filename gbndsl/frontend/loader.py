"""From paths to programs. Mistakes are data: they are in `Program.diagnostics`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gbndsl.diagnostics import GbnError, SourceText
from gbndsl.frontend.assembly import assemble
from gbndsl.frontend.files import Library, is_gbn
from gbndsl.frontend.program import Program
from gbndsl.ir.draft import Draft
from gbndsl.ir.lower import lower
from gbndsl.sources import Folder, Overlay, Source, resolve
from gbndsl.syntax.parser import parse
from gbndsl.syntax.statements import Import


def load(path: str, source: Source | None = None, *, allow_unknown: bool = False) -> Program:
    """A file in any readable format. It raises only if that file itself cannot be read."""
    library = Library(source or Folder())
    return assemble(library, library.open(path), allow_unknown)


def load_text(text: str, path: str = "<text>", *, allow_unknown: bool = False) -> Program:
    """Text as if it were saved at `path`, which is what its imports are relative to."""
    return load(path, Overlay({path: text}), allow_unknown=allow_unknown)


def load_many(paths: Sequence[str], source: Source | None = None) -> list[Program]:
    """The programs of several files, less the fragments that are checked through the others.

    A file that cannot be read gives a program that holds just that mistake.
    """
    source = source or Folder()
    by_identity: dict[str, str] = {}
    for path in paths:
        by_identity.setdefault(source.identity(path), path)
    return load_each(list(by_identity.values()), source)


def load_each(paths: Sequence[str], source: Source) -> list[Program]:
    """As `load_many`, but two paths to one file give two programs."""
    library = Library(source)
    programs = {path: _load_or_report(library, path) for path in paths}
    if len(programs) == 1:
        return list(programs.values())
    from gbndsl.frontend.fragments import without_fragments

    return without_fragments(programs, source.identity)


def _load_or_report(library: Library, path: str) -> Program:
    try:
        return assemble(library, library.open(path), allow_unknown=False)
    except GbnError as error:
        return Program(
            path, lower(Draft(())).model, dependencies=(path,), diagnostics=error.diagnostics
        )


def dependencies(path: str, source: Source | None = None) -> list[str]:
    """This file, then all that it names directly or not, missing ones too. Nothing is checked."""
    source = source or Folder()
    found: dict[str, str] = {}
    pending: list[tuple[str, str | None, bool]] = [(path, None, True)]
    while pending:
        current, named_by, is_model = pending.pop()
        if (identity := source.identity(current)) in found:
            continue
        found[identity] = current
        if is_model and is_gbn(current):
            try:
                named = list(_imports(source.read(current, named_by=named_by)))
            except GbnError:
                continue
            pending += [
                (resolve(each.path.text, current), current, each.kind == "import")
                for each in reversed(named)
            ]
    return list(found.values())


def _imports(data: bytes) -> Iterator[Import]:
    """An import is a line of its own with a quoted path, so only such lines are parsed."""
    if b'"' not in data:
        return
    data = data.replace(b"\r", b"\n") + b"\n"
    starts = set()
    for keyword in (b"import", b"from"):
        position = 0
        while (found := data.find(keyword, position)) >= 0:
            position = data.index(b"\n", found)
            if b'"' in data[found:position]:
                starts.add((data.rfind(b"\n", 0, found) + 1, position))
    for start, end in sorted(starts):
        line = SourceText("", data[start:end].decode("utf-8-sig", "replace"))
        yield from (each for each in parse(line).statements if isinstance(each, Import))
