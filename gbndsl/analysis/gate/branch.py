"""What the gate judges on a branch.

The rule: every model whose meaning differs from the merge base is found, and every limit on it
binds, whether that limit stands at the base, at the target's tip or in the work tree.
`selection` finds the models, `pairing` matches their versions, and `outside_limits` finds the
limits that stand in other files.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gbndsl.analysis.gate.assertions import dropped_limits, has_version_assertions
from gbndsl.analysis.gate.outside_limits import (
    TargetBranch,
    former_importers_assertions,
    newly_imported_network,
)
from gbndsl.analysis.gate.pairing import Pairing, is_left_to_fit
from gbndsl.analysis.gate.selection import Selection, is_model_name
from gbndsl.analysis.gate.versions import AssertionSet, Versions
from gbndsl.analysis.gate.waivers import Waivers
from gbndsl.compiler.loader import load_network, network_files
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import Diagnostic
from gbndsl.core.trees import Tree


class Pair(NamedTuple):
    old: Program | None
    new: Program
    elsewhere: tuple[AssertionSet, ...] = ()


class Branch:
    """`tip` is the target's, if that has moved on from `base`."""

    def __init__(self, base: Tree, head: Tree, tip: Tree | None, paths: Sequence[str]) -> None:
        self.selection = selection = Selection(base, head, paths)
        self._pairing = pairing = Pairing(selection)
        self.waivers = Waivers(selection, pairing.loaded.values())
        self.diagnostics = list(selection.warnings)
        self.unfitted: list[str] = []
        self._gated: dict[str, Pair] = {}
        self._comparable: dict[str, tuple[Program, Program]] = {}
        self._found = dict(self._in_scope())
        for pair in self._found.values():
            self._admit(pair)
        if tip is not None:
            self._add_assertions_of(TargetBranch(pairing, tip, self._comparable))

    def pairs(self) -> Iterator[Pair]:
        """The models to judge. One that does not compile is in `diagnostics` instead."""
        return (pair for pair in self._gated.values() if not self._is_only_a_part(pair))

    def losses(self) -> Iterator[tuple[Program, bool]]:
        """Each deleted file that needs accepting, and whether its network is still there.

        A deletion is free if no limit goes with it, and the network is gated elsewhere.
        """
        pairing = self._pairing
        restated = {
            stated.program.path
            for old, new, elsewhere in self._gated.values()
            for stated in elsewhere
            if old
            and stated.origin == "base"
            and network_files(stated.program) == network_files(old)
            and has_version_assertions(stated.program)
            and not dropped_limits(stated.program, new)
        }
        compared = {old.path for old, _, _ in self._found.values() if old}
        for path, old in pairing.gone.items():
            if (
                path not in self.selection.in_scope
                or path in pairing.successors
                or path in restated
            ):
                continue
            home = _home_of_network(old, pairing.base)
            is_covered = home or not compared.isdisjoint(pairing.old_readers.get(path, ()))
            if has_version_assertions(old) or not is_covered:
                yield old, home is not None and pairing.new_path(home) is not None

    def _in_scope(self) -> Iterator[tuple[str, Pair]]:
        """A model stays in scope wherever it moves, and so do the files that import it there."""
        pairing, selection = self._pairing, self.selection
        wanted = {
            path
            for path, origin in pairing.origins.items()
            if path in selection.in_scope or origin in selection.in_scope
        }
        moved = (path for path in wanted if path not in selection.in_scope)
        wanted = wanted.union(selection.rechecked, *(pairing.new_readers.get(p, ()) for p in moved))
        for path, new in pairing.current.items():
            if path in wanted:
                yield path, Pair(pairing.former.get(pairing.origins[path]), new)

    def _admit(self, pair: Pair) -> None:
        """An unchanged file matters only if its assertions cannot run, or others on it are lost."""
        old, new, _ = pair
        is_changed = new.path not in self.selection.rechecked
        if old is None and is_left_to_fit(new, self._pairing.head):
            self.unfitted += [new.path] * is_changed
            return
        unversioned = list(self._unversioned(pair))
        if is_changed or new.questions:
            self.diagnostics += [*new.diagnostics, *unversioned]
        if not new.errors and not unversioned:
            pair = self._with_outside_assertions(self._with_renames(pair))
            if is_changed or pair.elsewhere:
                self._gated[new.path] = pair

    def _with_outside_assertions(self, pair: Pair) -> Pair:
        old, new, _ = pair
        before = newly_imported_network(self._pairing, old, new)
        if old is None or old.errors:
            return Pair(old or before, new)
        self._comparable[old.path] = old, new
        elsewhere = list(former_importers_assertions(self._pairing, old, new))
        if before is not None:
            elsewhere.append(AssertionSet("work tree", new, Versions(before, new).before))
        return Pair(old, new, tuple(elsewhere))

    def _add_assertions_of(self, target: TargetBranch) -> None:
        for origin, stated in target.assertion_sets():
            path = self._pairing.successors[origin].path
            old, new, elsewhere = self._gated[path]
            self._gated[path] = Pair(old, new, (*elsewhere, stated))
        self.diagnostics += target.warnings

    def _wholes(self, pair: Pair) -> list[Pair]:
        paths = sorted(self._pairing.new_readers.get(pair.new.path, ()))
        return [self._found[path] for path in paths if path in self._found]

    def _is_only_a_part(self, pair: Pair) -> bool:
        """Some nodes in a file of their own are not a model: moving one elsewhere is no change."""
        old, new, elsewhere = pair
        if new.questions or elsewhere or (old and old.questions):
            return False
        readers = self._pairing.old_readers.get(old.path, ()) if old else ()
        return any(
            (_size(was), _size(now)) != (_size(old), _size(new))
            for was, now, _ in self._wholes(pair)
            # To a file that has only now begun to import it, its nodes are new, and not gated.
            if old is None or (was and was.path in readers)
        )

    def _with_renames(self, pair: Pair) -> Pair:
        """A rename written in a file that imports this one holds for this one too."""
        old, new, _ = pair
        if old is None:
            return pair
        was, now, _ = max([pair, *self._wholes(pair)], key=lambda each: len(each.new.renames))
        return Pair(old._replace(renames=(was or old).renames), new._replace(renames=now.renames))

    def _unversioned(self, pair: Pair) -> Iterator[Diagnostic]:
        """The old version lacks such a file too, but there is nothing to repair."""
        old, new, _ = pair
        for path in old.dependencies if old and old.errors else ():
            is_missing = self._pairing.base.content_id(path) is None
            if is_missing and path in new.dependencies and self.selection.is_unversioned(path):
                yield Diagnostic(
                    f"{new.path} reads {path}, which git does not keep, so it has no old version",
                    hint="commit that file in this repository, or name the paths to gate",
                )


def _size(program: Program | None) -> int | None:
    return None if program is None else program.model.dag.size


def _home_of_network(program: Program, tree: Tree) -> str | None:
    """The imported file that holds the whole network, if the gate finds that file by itself."""
    if program.errors:
        return None
    for path in filter(is_model_name, reversed(program.dependencies[1:])):
        imported = load_network(path, tree)
        if not imported.errors and network_files(imported) == network_files(program):
            return path
    return None
