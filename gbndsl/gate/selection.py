"""Which models a branch touches, and what each one was called before."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from gbndsl.diagnostics import GbnError
from gbndsl.frontend.loader import dependencies
from gbndsl.frontend.program import Program
from gbndsl.gate.renaming import renaming_between
from gbndsl.sources import Folder
from gbndsl.sources.git import Revision

# .json, .xml, .net and R files are as often something else, so they count only when named.
_MODEL_SUFFIXES = (".gbn", ".bif", ".bif.gz", ".bifxml", ".xmlbif", ".xdsl", ".uai")
_TABLE_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
_LEAST_OVERLAP = 0.5


class Selection(NamedTuple):
    """Paths are from the current folder. `arrivals` and `departures` include those outside the
    paths asked for, since a model may have moved across their edge.
    """

    touched: list[str]
    arrivals: list[str]
    departures: list[str]
    in_scope: set[str]
    unaffected: int


def is_model_name(name: str) -> bool:
    return name.lower().endswith(_MODEL_SUFFIXES)


def select_models(base: Revision, paths: Sequence[str]) -> Selection:
    repository = base.repository
    scope = [repository.from_top(_with_real_folder(path)) for path in paths] or ["."]
    changed = repository.changed_since(base)
    named = [name for name in scope if not name.lower().endswith(_TABLE_SUFFIXES)]

    def is_model(name: str) -> bool:
        return is_model_name(name) or name in named

    def is_present(name: str) -> bool:
        path = os.path.join(repository.top, name)
        return os.path.lexists(path) and not os.path.isdir(path)

    @cache
    def names_of(path: str) -> set[str]:
        """A symbolic link changes when it does, and when its target does."""
        return {repository.from_top(path), repository.from_top(os.path.realpath(path))}

    present = [
        n for n in sorted({*repository.listed_files(), *named}) if is_model(n) and is_present(n)
    ]
    gone = [name for name in sorted(changed) if is_model(name) and not is_present(name)]
    gone = [name for name in gone if name in base.entries]
    reads = {name: {name} for name in gone}
    for name in present:
        read = dependencies(os.path.join(repository.top, name), Folder())
        reads[name] = {name}.union(*map(names_of, read))
    for name in changed.intersection(reads, base.entries) if paths else ():
        # An edit must not take a file's limits out of scope by dropping its import.
        reads[name].update(map(repository.from_top, dependencies(repository.from_here(name), base)))
    in_scope = _in_scope(reads, scope, paths or [repository.top])

    def differs(name: str) -> bool:
        return name in changed or name not in base.entries

    touched = [name for name in present if name in in_scope and any(map(differs, reads[name]))]
    arrivals = [name for name in present if name not in base.entries]
    return Selection(
        list(map(repository.from_here, touched)),
        list(map(repository.from_here, arrivals if gone else ())),
        list(map(repository.from_here, gone)),
        set(map(repository.from_here, in_scope.intersection([*touched, *gone]))),
        len(in_scope.difference(touched, gone)),
    )


def find_moves(gone: Mapping[str, Program], arrived: Mapping[str, Program]) -> dict[str, str]:
    """The former path of each new file that is a deleted one, moved and perhaps edited."""
    moves: dict[str, str] = {}
    for _, former, path in sorted(_likenesses(gone, arrived), reverse=True):
        if path not in moves and former not in moves.values():
            moves[path] = former
    return moves


def _likenesses(
    gone: Mapping[str, Program], arrived: Mapping[str, Program]
) -> Iterator[tuple[tuple[float, ...], str, str]]:
    """Most nodes must be the same; then the closest text wins, as scenario files share nodes."""
    lines = {id(each): _lines(each) for each in (*gone.values(), *arrived.values())}
    for former, old in gone.items():
        for path, new in arrived.items():
            names = set(old.model.names)
            if new.renames:
                names = set(map(renaming_between(old, new).name_of, names))
            nodes = _overlap(names, set(new.model.names))
            same_name = os.path.basename(former) == os.path.basename(path)
            if nodes >= _LEAST_OVERLAP or (same_name and nodes > 0):
                text = _overlap(lines[id(old)], lines[id(new)])
                folders = _overlap(set(former.split(os.sep)), set(path.split(os.sep)))
                yield (text + nodes + same_name / 2, folders), former, path


def _lines(program: Program) -> set[str]:
    return set(program.documents[0].source.text.splitlines()) if program.documents else set()


def _overlap(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(1, len(first), len(second))


def _in_scope(
    reads: Mapping[str, set[str]], scope: Sequence[str], given: Sequence[str]
) -> set[str]:
    """A path selects the models under it, and those that read a file under it."""
    readers: dict[str, set[str]] = {}
    for model, names in reads.items():
        for name in names:
            steps = name.split("/")
            for prefix in (".", *("/".join(steps[: end + 1]) for end in range(len(steps)))):
                readers.setdefault(prefix, set()).add(model)
    for name, path in zip(scope, given, strict=True):
        if name not in readers:
            raise GbnError(
                f"{path} matches no model, now or at the merge base",
                hint="name a model, a table that one reads, or a folder of .gbn files "
                "in this repository",
            )
    return set().union(*(readers[name] for name in scope))


def _with_real_folder(path: str) -> str:
    if os.path.isdir(path):
        return os.path.realpath(path)
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)
