"""Matching each model that differs with its version at the merge base, moved files too."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gbndsl.analysis.gate.selection import Selection
from gbndsl.analysis.gate.versions import renaming_between
from gbndsl.compiler.loader import load, load_each
from gbndsl.compiler.program import Program
from gbndsl.core.sources import Source
from gbndsl.core.trees import Tree

_LEAST_OVERLAP = 0.5
_CANDIDATES = 12  # for each new file, so that the work grows only as the number of files does


class _Traits(NamedTuple):
    program: Program
    nodes: frozenset[str]
    lines: frozenset[str]
    steps: list[str]

    @classmethod
    def of(cls, program: Program) -> _Traits:
        lines = program.documents[0].source.text.splitlines() if program.documents else ()
        steps = program.path.split(os.sep)
        return cls(program, frozenset(program.model.names), frozenset(lines), steps)

    def keys(self) -> Iterator[Hashable]:
        """All that it may share with its other version, in an order that is the same each run."""
        yield self.lines
        yield from (tuple(self.steps[start:]) for start in range(len(self.steps)))
        yield self.nodes
        yield from self.steps
        yield from sorted(self.lines)
        yield from self.program.model.names
        yield from (line.old for line in self.program.renames)


def find_moves(gone: Mapping[str, Program], arrived: Mapping[str, Program]) -> dict[str, str]:
    """The former path of each file that moved."""
    if not gone or not arrived:
        return {}
    old, new = ({path: _Traits.of(side[path]) for path in sorted(side)} for side in (gone, arrived))
    moves: dict[str, str] = {}
    while True:
        scored = [
            (likeness, former, path)
            for former, path in _candidates(old, new)
            if (likeness := _likeness(old[former], new[path]))
        ]
        if not scored:
            return moves
        for _, former, path in sorted(scored, reverse=True):
            if former in old and path in new:
                moves[path] = former
                del old[former], new[path]


def _candidates(
    old: Mapping[str, _Traits], new: Mapping[str, _Traits]
) -> Iterator[tuple[str, str]]:
    """For each new file, the old ones that share its rarest traits."""
    holders: dict[Hashable, list[str]] = {}
    for former, traits in old.items():
        for key in dict.fromkeys(traits.keys()):
            holders.setdefault(key, []).append(former)
    turns: Counter[Hashable] = Counter()
    for path, traits in new.items():
        shared = [key for key in dict.fromkeys(traits.keys()) if key in holders]
        found: dict[str, None] = {}
        for key in sorted(shared, key=lambda key: len(holders[key])):
            # Files that nothing tells apart take turns, or all would ask for the same few.
            own, start = holders[key], turns[key]
            count = min(len(own), _CANDIDATES - len(found))
            found.update((own[(start + step) % len(own)], None) for step in range(count))
            turns[key] += 1
        yield from ((former, path) for former in found)


def _likeness(old: _Traits, new: _Traits) -> tuple[float, float] | None:
    """Most nodes must be the same; then the closest text wins, as scenario files share nodes."""
    names = old.nodes
    if new.program.renames:
        names = frozenset(map(renaming_between(old.program, new.program).name_of, names))
    nodes = _overlap(names, new.nodes)
    same_name = old.steps[-1] == new.steps[-1]
    if nodes < _LEAST_OVERLAP and not (same_name and nodes > 0):
        return None
    folders = _overlap(frozenset(old.steps), frozenset(new.steps))
    return _overlap(old.lines, new.lines) + nodes + same_name / 2, folders


def _overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / max(1, len(first), len(second))


class Pairing:
    """`current` and `origins` are keyed by today's paths, and the rest by the old ones."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.base, self.head = base, head = selection.old.tree, selection.new.tree
        wanted = [*selection.touched, *sorted(selection.rechecked)]
        arrivals = selection.arrivals if selection.departures else []
        self.loaded = load_models([*wanted, *arrivals], head)
        self.current = {path: each for path, each in self.loaded.items() if _has_content(each)}
        stayed = [path for path in wanted if path in selection.former]
        self.former = {
            path: each
            for path, each in load_models(stayed + selection.departures, base).items()
            if _has_content(each) and not is_left_to_fit(each, base)
        }
        self.gone = {path: each for path, each in self.former.items() if path not in self.current}
        arrived = {path: each for path, each in self.current.items() if path not in self.former}
        moves = find_moves(self.gone, arrived)
        self.origins = {path: moves.get(path, path) for path in self.current}
        self.successors = {self.origins[path]: each for path, each in self.current.items()}
        self.old_readers = readers(self.former.values(), base)
        self.new_readers = readers(self.current.values(), head)

    def old_path(self, path: str) -> str | None:
        """Where a file of the work tree was at the base."""
        return path_in(self.base, self.head, path, self.origins)

    def new_path(self, path: str) -> str | None:
        """Where a file of the base is in the work tree."""
        successor = self.successors.get(path)
        return path_in(self.head, self.base, successor.path if successor else path, {})


def load_models(paths: Sequence[str], source: Source) -> dict[str, Program]:
    """A fragment that is incomplete alone is left out, and counts through what imports it."""
    return {each.path: each for each in load_each(list(dict.fromkeys(paths)), source)}


def path_in(there: Tree, here: Tree, path: str, moves: Mapping[str, str]) -> str | None:
    """A file's path in another tree, to which it may have moved, or where no link leads to it."""
    paths = (moves.get(each, each) for each in spellings(path, here))
    return next((each for each in paths if there.content_id(each) is not None), None)


def spellings(path: str, tree: Tree) -> list[str]:
    """The path as it is, then with its links followed."""
    return list(dict.fromkeys((path, tree.repository.from_here(tree.identity(path)))))


def imports(program: Program, tree: Tree) -> list[str]:
    """The paths that a program reads besides its own, outermost first."""
    paths = (each for path in program.dependencies[1:] for each in spellings(path, tree))
    return [path for path in dict.fromkeys(paths) if path != program.path]


def readers(programs: Iterable[Program], tree: Tree) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for program in programs:
        for path in imports(program, tree):
            found.setdefault(path, set()).add(program.path)
    return found


def is_left_to_fit(program: Program, tree: Tree) -> bool:
    """An input to `gbnc fit`: sound but for its open numbers, and with nothing to assert."""
    if not program.errors or not program.documents or program.questions:
        return False
    return not load(program.path, tree, allow_unknown=True).errors


def _has_content(program: Program) -> bool:
    return bool(len(program.model) or program.errors)
