"""Pairing each model that a branch touches with its version at the merge base."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gbndsl.frontend.loader import load, load_many
from gbndsl.frontend.program import Program
from gbndsl.gate.assertions import dropped_limits, has_version_assertions
from gbndsl.gate.selection import find_moves, is_model_name, select_models
from gbndsl.queries.check import checked
from gbndsl.sources import Folder, Source
from gbndsl.sources.git import Revision


class Pair(NamedTuple):
    """`detached` are old files that set limits on the model, and no longer import it."""

    old: Program | None
    new: Program
    detached: Sequence[Program] = ()


class Branch:
    """`current` is keyed by today's paths; `former`, `gone` and `successors` by the old ones."""

    def __init__(self, base: Revision, paths: Sequence[str]) -> None:
        self.base = base
        self.selection = touched, arrivals, departures, in_scope, _ = select_models(base, paths)
        loaded = _load(list(dict.fromkeys(touched + arrivals)), Folder())
        self.accepts = [accept for program in loaded.values() for accept in program.accepts]
        self.current = {path: each for path, each in loaded.items() if _has_content(each)}
        stayed = [path for path in touched if base.identity(path) in base.entries]
        self.former = {
            path: each
            for path, each in _load(stayed + departures, base).items()
            if _has_content(each) and not _is_left_to_fit(each, base)
        }
        self.gone = {path: each for path, each in self.former.items() if path not in self.current}
        arrived = {path: each for path, each in self.current.items() if path not in self.former}
        moves = find_moves(self.gone, arrived)
        self.successors = {moves.get(path, path): each for path, each in self.current.items()}
        pairs = [
            Pair(self.former.get(origin), new)
            for origin, new in self.successors.items()
            if {origin, new.path} & in_scope
        ]
        self.unfitted = [
            new.path for old, new, _ in pairs if old is None and _is_left_to_fit(new, Folder())
        ]
        self.gated = [
            pair._replace(detached=self._detached_limits(pair))
            for pair in pairs
            if pair.new.path not in self.unfitted
        ]
        self.diagnostics = [each for pair in self.gated for each in pair.new.diagnostics]

    def pairs(self) -> Iterator[Pair]:
        """The models to judge. One that does not compile is in `diagnostics` instead."""
        for pair in self.gated:
            wholes = [each for each in self.gated if _reads(each.new, pair.new.path)]
            if not pair.new.errors and not _is_only_a_part(pair, wholes):
                yield _with_renames(pair, wholes)

    def losses(self) -> Iterator[tuple[Program, bool]]:
        """Each deleted file that needs accepting, and whether its network is still there.

        A deletion is free if no limit goes with it, and the network is gated elsewhere.
        """
        restated = {
            each.path
            for _, new, detached in self.gated
            for each in detached
            if not dropped_limits(each, new)
        }
        for path, old in self.gone.items():
            if path not in self.selection.in_scope or path in self.successors or path in restated:
                continue
            home = _home_of_network(old, self.base)
            is_covered = home or any(was and _reads(was, path) for was, _, _ in self.gated)
            if has_version_assertions(old) or not is_covered:
                yield old, home is not None and (home in self.successors or os.path.exists(home))

    def _detached_limits(self, pair: Pair) -> list[Program]:
        old, new, _ = pair
        if old is None:
            return []
        return [
            each
            for path, each in self.former.items()
            if _reads(each, old.path)
            and not (path in self.successors and _reads(self.successors[path], new.path))
            and not each.errors
            and _size(each) == _size(old)
            and any(question.keyword == "assert" for question in each.questions)
        ]


def _load(paths: Sequence[str], source: Source) -> dict[str, Program]:
    """A fragment that is incomplete alone is left out, and counts through what imports it."""
    return {program.path: checked(program) for program in load_many(paths, source)}


def _has_content(program: Program) -> bool:
    return bool(len(program.model) or program.errors)


def _reads(program: Program, path: str) -> bool:
    return path in program.dependencies[1:]


def _size(program: Program | None) -> int | None:
    return None if program is None else program.model.dag.size


def _is_left_to_fit(program: Program, source: Source) -> bool:
    """An input to `gbnc fit`: sound but for its open numbers, and with nothing to assert."""
    if not program.errors or not program.documents or program.questions:
        return False
    return not checked(load(program.path, source, allow_unknown=True)).errors


def _is_only_a_part(pair: Pair, wholes: Sequence[Pair]) -> bool:
    """Some nodes in a file of their own are not a model: moving one to the next is no change."""
    old, new, detached = pair
    if new.questions or detached or (old and has_version_assertions(old)):
        return False
    return any(
        (_size(was), _size(now)) != (_size(old), _size(new))
        for was, now, _ in wholes
        # To a file that has only now begun to import it, its nodes are new, and not gated.
        if old is None or (was and _reads(was, old.path))
    )


def _with_renames(pair: Pair, wholes: Sequence[Pair]) -> Pair:
    """A rename written in a file that imports this one holds for this one too."""
    old, new, detached = pair
    if old is None:
        return pair
    was, now, _ = max([pair, *wholes], key=lambda each: len(each.new.renames))
    old = old._replace(renames=(was or old).renames)
    return Pair(old, new._replace(renames=now.renames), detached)


def _home_of_network(program: Program, source: Source) -> str | None:
    """The imported file that holds the whole network, if the gate finds that file by itself."""
    if program.errors:
        return None
    for path in filter(is_model_name, reversed(program.dependencies[1:])):
        imported = load(path, source)
        if not imported.errors and _size(imported) == _size(program):
            return path
    return None
