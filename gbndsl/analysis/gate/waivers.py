"""Which `accept` lines count for a change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from gbndsl.analysis.gate.selection import ModelIndex, Selection
from gbndsl.analysis.gate.versions import added_lines
from gbndsl.compiler.imports import File, FileCache, is_gbn
from gbndsl.compiler.loader import accepts_in, is_about_versions, network_files
from gbndsl.compiler.program import AcceptLine, Program
from gbndsl.core.diagnostics import GbnError


class Waivers:
    """The lines that a branch adds. One that only moves from file to file is not added."""

    def __init__(self, selection: Selection, programs: Iterable[Program]) -> None:
        self._selection = selection
        self._programs = list(programs)

    def for_model(self, program: Program) -> list[AcceptLine]:
        """Those that it holds or imports, and those of the files that import it or its network.

        A file in another tool's format can hold none, so one that stands alone counts for it too.
        """
        if not self._added:
            return []
        identity = self._selection.new.identity(program.path)
        lines = [*self._placed.get(identity, ()), *self._placed.get(network_files(program), ())]
        return lines if is_gbn(program.path) else lines + self._standing_alone

    def for_deletions(self) -> list[AcceptLine]:
        """A deleted file can hold none, so any counts."""
        return [line for lines in self._added.values() for line in lines]

    @cached_property
    def _placed(self) -> dict[str | frozenset[str], list[AcceptLine]]:
        placed: dict[str | frozenset[str], list[AcceptLine]] = {}
        for program in self._programs:
            files = list(map(self._selection.new.identity, program.dependencies))
            if lines := [line for file in files for line in self._added.get(file, ())]:
                placed.setdefault(network_files(program), []).extend(lines)
                for file in files:
                    placed.setdefault(file, []).extend(lines)
        return placed

    @cached_property
    def _standing_alone(self) -> list[AcceptLine]:
        return [
            line
            for identity, lines in self._added.items()
            if is_about_versions(self._new[identity].statements)
            for line in lines
        ]

    @cached_property
    def _new(self) -> dict[str, File]:
        return dict(self._files(self._selection.new))

    @cached_property
    def _added(self) -> dict[str, list[AcceptLine]]:
        """By the identity of the file that has them."""
        old = {name: accepts_in(each) for name, each in self._files(self._selection.old)}
        new = {name: accepts_in(each) for name, each in self._new.items()}
        put_in = {name: added_lines(old.get(name, ()), lines) for name, lines in new.items()}
        taken_out = [line for name in old for line in added_lines(new.get(name, ()), old[name])]
        fresh = set(added_lines(taken_out, (line for each in put_in.values() for line in each)))
        added = {name: [line for line in each if line in fresh] for name, each in put_in.items()}
        return {name: lines for name, lines in added.items() if lines}

    def _files(self, index: ModelIndex) -> Iterator[tuple[str, File]]:
        cache = FileCache(index)
        paths = {path for model in self._selection.models for path in index.reads(model)}
        for path in sorted(paths):
            if index.mentions(path, b"accept"):
                try:
                    file = cache.open(path)
                except GbnError:
                    continue
                yield file.identity, file
