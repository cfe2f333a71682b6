"""An `accept` line counts only if this change adds it, and only for the model that it is put on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from gbndsl.diagnostics import GbnError
from gbndsl.frontend.assembly import network_files
from gbndsl.frontend.files import Library, is_gbn
from gbndsl.frontend.program import Program
from gbndsl.gate.selection import Selection, Survey
from gbndsl.syntax.statements import Accept, Document, Renamed


def added_lines(old: Iterable[Accept], new: Iterable[Accept]) -> list[Accept]:
    """Those of `new` that remain when each of `old` has struck out one with the same words."""
    known = Counter(map(_words, old))
    added = []
    for line in new:
        known[_words(line)] -= 1
        if known[_words(line)] < 0:
            added.append(line)
    return added


class Waivers:
    """The lines that a branch adds. One that only moves from file to file is not added."""

    def __init__(self, selection: Selection, programs: Iterable[Program]) -> None:
        self._selection = selection
        self._programs = list(programs)

    def for_model(self, program: Program) -> list[Accept]:
        """Those that it holds or imports, and those of the files that import it or its network.

        A file in another tool's format can hold none, so one that stands alone counts for it too.
        """
        if not self._added:
            return []
        identity = self._selection.new.identity(program.path)
        lines = [*self._placed.get(identity, ()), *self._placed.get(network_files(program), ())]
        return lines if is_gbn(program.path) else lines + self._standing_alone

    def for_deletions(self) -> list[Accept]:
        """A deleted file can hold none, so any counts."""
        return [line for lines in self._added.values() for line in lines]

    @cached_property
    def _placed(self) -> dict[str | frozenset[str], list[Accept]]:
        placed: dict[str | frozenset[str], list[Accept]] = {}
        for program in self._programs:
            files = list(map(self._selection.new.identity, program.dependencies))
            if lines := [line for file in files for line in self._added.get(file, ())]:
                placed.setdefault(network_files(program), []).extend(lines)
                for file in files:
                    placed.setdefault(file, []).extend(lines)
        return placed

    @cached_property
    def _standing_alone(self) -> list[Accept]:
        return [
            line
            for identity, lines in self._added.items()
            if all(isinstance(each, Accept | Renamed) for each in self._new[identity].statements)
            for line in lines
        ]

    @cached_property
    def _new(self) -> dict[str, Document]:
        return dict(self._documents(self._selection.new))

    @cached_property
    def _added(self) -> dict[str, list[Accept]]:
        """By the identity of the file that has them."""
        old = {name: _lines(each) for name, each in self._documents(self._selection.old)}
        new = {name: _lines(each) for name, each in self._new.items()}
        put_in = {name: added_lines(old.get(name, ()), lines) for name, lines in new.items()}
        taken_out = [line for name in old for line in added_lines(new.get(name, ()), old[name])]
        fresh = set(added_lines(taken_out, (line for each in put_in.values() for line in each)))
        added = {name: [line for line in each if line in fresh] for name, each in put_in.items()}
        return {name: lines for name, lines in added.items() if lines}

    def _documents(self, survey: Survey) -> Iterator[tuple[str, Document]]:
        library = Library(survey)
        paths = {path for model in self._selection.models for path in survey.reads(model)}
        for path in sorted(paths):
            if survey.mentions(path, b"accept"):
                try:
                    file = library.open(path)
                except GbnError:
                    continue
                if isinstance(file.content, Document):
                    yield file.identity, file.content


def _lines(document: Document) -> list[Accept]:
    return [each for each in document.statements if isinstance(each, Accept)]


def _words(line: Accept) -> tuple[str, str]:
    return line.fingerprint.text.lower(), line.reason.text
