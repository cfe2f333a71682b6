"""The assertions that bind a model although their own file's two versions do not show its change.

Their file stands at the base and no longer imports the model, or stands in the work tree and has
only now begun to, or stands at the target's tip. So it may be in only one of the trees, and gets
its two networks by reading its imports from each.

Their file stands at the base and has let go of the model, or stands in the work tree and has only
now taken it up, or stands at the target's tip.

A file of limits may stand in only one of the trees. This gives it both versions to compare.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TypeAlias

from gbndsl.analysis.gate.assertions import has_version_assertions
from gbndsl.analysis.gate.pairing import (
    Pairing,
    find_moves,
    imports,
    load_models,
    path_in,
    spellings,
)
from gbndsl.analysis.gate.selection import ModelIndex
from gbndsl.analysis.gate.versions import AssertionSet, Versions, renaming_between, translated
from gbndsl.analysis.gate.waivers import fingerprint
from gbndsl.compiler.checker import with_network
from gbndsl.compiler.imports import File, FileCache
from gbndsl.compiler.loader import assemble, load_network, network_files
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import Diagnostic
from gbndsl.core.listing import has_gbn_suffix
from gbndsl.core.sources import Source
from gbndsl.core.trees import Tree, prefixes

Counterpart: TypeAlias = Callable[[str], str | None]


def former_importers_assertions(
    pairing: Pairing, old: Program, new: Program
) -> Iterator[AssertionSet]:
    """Of the files that imported this model at the base, and are gone or no longer do."""
    for path in sorted(pairing.old_readers.get(old.path, ())):
        holder, successor = pairing.former[path], pairing.successors.get(path)
        if successor and successor.path in pairing.new_readers.get(new.path, ()):
            continue
        if holder.errors or not any(each.keyword == "assert" for each in holder.questions):
            continue
        now = new
        if network_files(holder) != network_files(old):
            whole = with_imports_from(path, pairing.base, pairing.head, pairing.new_path)
            if whole is None and successor:  # the parts were rearranged, and it still has them
                continue
            now = whole._replace(renames=new.renames) if whole else new
        yield AssertionSet("base", holder, Versions(holder, now).after_in_old_terms)


def newly_imported_network(pairing: Pairing, old: Program | None, new: Program) -> Program | None:
    """The old network of a file with limits, if it has begun to import a file that changed."""
    if not has_version_assertions(new):
        return None
    known = {old.path, *imports(old, pairing.base)} if old else set()
    changed = [
        former
        for path in new.dependencies[1:]
        if (former := pairing.old_path(path))
        and known.isdisjoint(spellings(former, pairing.base))
        and pairing.selection.differs(path)
    ]
    if not changed:
        return None
    if whole := with_imports_from(new.path, pairing.head, pairing.base, pairing.old_path):
        return whole
    parts = (load_network(path, pairing.base) for path in changed)
    part = next((each for each in parts if len(each.model) and not each.errors), None)
    return part and part._replace(path=new.path)


class TargetBranch:
    """The limits at the target's tip that the base lacks. They bind the branch's own change."""

    def __init__(self, pairing: Pairing, tip: Tree, pairs: Mapping[str, tuple[Program, Program]]):
        """`pairs` are both versions of each model, by its old path."""
        self.warnings: list[Diagnostic] = []
        self._pairing, self._tip, self._index = pairing, tip, ModelIndex(tip)
        self._pairs = {
            path: (old, new)
            for path, (old, new) in pairs.items()
            if fingerprint(old.model, None) != fingerprint(new.model, None)
        }
        # Each changed file, with a model that it is or that it is a part of.
        self._models = {
            part: path
            for path, (old, _) in self._pairs.items()
            for part in imports(old, pairing.base)
            if pairing.selection.differs(part)
        } | {path: path for path in self._pairs}

    def assertion_sets(self) -> Iterator[tuple[str, AssertionSet]]:
        """Each with the old path of the model that it is reported on."""
        if not self._pairs:
            return
        above = {n for p in self._models for n in prefixes(self._pairing.base.identity(p))}
        for name in above & self._tip.listing.closed.keys():
            raise self._tip.listing.closed[name]
        for holder in load_models(self._holders(), self._tip).values():
            if holder.errors:
                problem = f"{self._tip.label(holder.path)} does not compile, so it may lack limits"
                self.warnings.append(
                    Diagnostic(problem, hint="repair it there", severity="warning")
                )
            if has_version_assertions(holder) and not self._is_as_at_base(holder):
                yield from self._assertions_of(holder)

    def _holders(self) -> list[str]:
        index, base = self._index, self._pairing.base
        return [
            path
            for path in sorted(filter(has_gbn_suffix, index.candidates))
            if any(map(self._model_of, reads := index.reads(path)))
            and index.may_assert(path)
            and any(base.content_id(each) != self._tip.content_id(each) for each in reads)
        ]

    def _assertions_of(self, holder: Program) -> Iterator[tuple[str, AssertionSet]]:
        """On the file's own two versions, and on those of what it imports at the tip."""
        pairing, tip = self._pairing, self._tip
        own = self._model_of(holder.path)
        imported = next(filter(None, map(self._model_of, holder.dependencies[1:])), None)
        if own:
            old, new = self._pairs[own]
            is_redirected = self._imports_more(holder, old)
            if not is_redirected or tip.identity(holder.path) in network_files(holder):
                yield own, _assertions_at_tip(holder, old, new)
            if not is_redirected and old.dependencies == new.dependencies:
                return
        if imported:
            old, new = self._pairs[imported]
            before = with_imports_from(holder.path, tip, pairing.base, self._old_path)
            after = with_imports_from(holder.path, tip, pairing.head, self._new_path)
            if before and after:
                old, new = before._replace(renames=old.renames), after._replace(renames=new.renames)
            yield imported, _assertions_at_tip(holder, old, new)

    def _imports_more(self, holder: Program, old: Program) -> bool:
        """Whether the target has made the file import something else that the base has."""
        known = {None, *imports(old, self._pairing.base)}
        return not known.issuperset(map(self._old_path, holder.dependencies[1:]))

    def _is_as_at_base(self, holder: Program) -> bool:
        former = self._pairing.former.get(holder.path)
        return former is not None and _wording(former) == _wording(holder)

    def _model_of(self, path: str) -> str | None:
        paths = (self._moves.get(each, each) for each in spellings(path, self._tip))
        return next((self._models[each] for each in paths if each in self._models), None)

    def _old_path(self, path: str) -> str | None:
        return path_in(self._pairing.base, self._tip, path, self._moves)

    def _new_path(self, path: str) -> str | None:
        former = self._old_path(path)
        return former and self._pairing.new_path(former)

    @cached_property
    def _moves(self) -> dict[str, str]:
        """The old path of each model that the target has moved."""
        pairing, tip = self._pairing, self._tip
        gone = {path: each for path, each in pairing.former.items() if not tip.content_id(path)}
        if not gone:
            return {}
        arrived = sorted(self._index.candidates - pairing.selection.old.candidates)
        return find_moves(gone, load_models(arrived, self._index))


def _assertions_at_tip(holder: Program, old: Program, new: Program) -> AssertionSet:
    renaming = renaming_between(old, holder)
    program = with_network(holder, translated(old.model, renaming))
    return AssertionSet(
        "target", program, translated(Versions(old, new).after_in_old_terms, renaming)
    )


def _wording(program: Program) -> list[str]:
    spans = [each.span for each in program.questions]
    spans += [each.span for each in program.evidence.values()]
    spans += [each.span for each in program.scenarios.values()]
    return [*(span.text for span in spans), *program.dependencies]


def with_imports_from(
    path: str, own: Source, other: Source, counterpart: Counterpart
) -> Program | None:
    """The network that a file would have with its imports as in `other`; None if they do not fit.

    `counterpart` gives a file's path in `other`, if it has one.
    """
    cache = _Substituting(_Both(own, other, counterpart))
    program = assemble(cache, FileCache(own).open(path))
    if program.errors or not len(program.model):
        return None
    # The file's own `renamed` lines describe its own version.
    files = program.walk.files if program.walk else ()
    theirs = {file.text for file in files if file.path in cache.both.substituted}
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
