"""Which new files are deleted ones, moved and perhaps edited."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from gbndsl.frontend.program import Program
from gbndsl.gate.renaming import renaming_between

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
        yield from (line.old.text for line in self.program.renames)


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
