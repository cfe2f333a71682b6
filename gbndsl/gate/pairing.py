"""Loading the models that differ, and matching each with its version at the merge base."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gbndsl.frontend.loader import load, load_each
from gbndsl.frontend.program import Program
from gbndsl.gate.moves import find_moves
from gbndsl.gate.selection import Selection
from gbndsl.queries.check import checked
from gbndsl.sources import Source
from gbndsl.sources.trees import Tree


class Pairing:
    """`current` and `origins` are keyed by today's paths, and the rest by the old ones."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.base, self.head = base, head = selection.old.tree, selection.new.tree
        wanted = [*selection.touched, *sorted(selection.bystanders)]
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
    return {each.path: checked(each) for each in load_each(list(dict.fromkeys(paths)), source)}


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
    return not checked(load(program.path, tree, allow_unknown=True)).errors


def _has_content(program: Program) -> bool:
    return bool(len(program.model) or program.errors)
