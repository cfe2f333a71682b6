"""The gate where two lines of history meet. Git works out each merge in a temporary folder.

The target's limits are judged on what the target would become, against its tip, and plain
assertions are evaluated there. A hook judges a merge against what its parents give, so that work
which was gated before is not counted again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress

from gbndsl.analysis.gate.assertions import has_version_assertions
from gbndsl.analysis.gate.branch import Branch, Pair
from gbndsl.analysis.gate.definitions import with_limits_pooled
from gbndsl.analysis.gate.fingerprints import same_network
from gbndsl.analysis.gate.pairing import declaring_file, load_models
from gbndsl.analysis.gate.records import FileVerdict, Verdict
from gbndsl.analysis.gate.selection import ModelIndex
from gbndsl.analysis.gate.versions import Versions
from gbndsl.compiler.loader import network_files
from gbndsl.compiler.program import AcceptLine, Program
from gbndsl.compiler.restatement import dropped_assertions
from gbndsl.core.diagnostics import Diagnostic, distinct, errors_among
from gbndsl.core.git import Repository, Scratch, Unavailable
from gbndsl.core.listing import has_gbn_suffix
from gbndsl.core.trees import Merge, Revision, WorkTree, combined, prefixes
from gbndsl.model import Result


class TargetBranch:
    """The comparisons for the limits of a target that has moved on from `base`.

    Each of `pairs` comes with the function that gives its accept lines. `homes` says for each
    where on the branch such a line may go.
    """

    def __init__(self, branch: Branch, base: Revision, tip: Revision, is_scoped: bool) -> None:
        self.pairs: list[tuple[Pair, Callable[[], list[AcceptLine]]]] = []
        self.homes: dict[str, str] = {}
        self.diagnostics: list[Diagnostic] = []
        self._branch, self._base, self._tip = branch, base, tip
        self._index, self._is_scoped = ModelIndex(tip), is_scoped
        if branch.files_in_scope:
            self._require_submodules()
        holders = self._holders()
        if branch.files_in_scope:
            self._index.require_texts()
        if not holders:
            return
        merged = self._merge()
        if conflict := next(self._conflicts(merged, holders), None):
            problem = (
                f"the limits of {tip.label(conflict[0])} cannot be evaluated, since "
                f"this change conflicts with {tip.ref} in {conflict[1]}"
            )
            self.diagnostics.append(Diagnostic(problem, hint=f"merge {tip.ref} into this branch"))
        elif holders := [path for path in holders if self._is_affected(path, merged)]:
            result = Branch(tip, merged, holders)
            self.diagnostics += map(self._in_merge, errors_among(result.diagnostics))
            for pair in filter(None, map(_for_the_target, result.pairs())):
                self.pairs.append((pair, partial(result.waivers.for_model, pair.new)))
                here = filter(branch.selection.new.tree.content_id, pair.new.dependencies)
                self.homes[pair.new.path] = next(filter(has_gbn_suffix, here), "the model")

    def _require_submodules(self) -> None:
        """One that the target has added or moved may hold limits."""
        tip, selection = self._tip, self._branch.selection
        read = {
            name for path in self._branch.files_in_scope for name in prefixes(tip.identity(path))
        }
        for name, failure in tip.listing.closed.items():
            path = tip.repository.from_here(name)
            if not self._is_new(path) or (self._is_scoped and name not in read):
                continue
            if name in selection.new.tree.entries:
                raise failure
            raise Unavailable(
                f"{tip.ref} has the submodule {path}, which may hold limits and is not here",
                f"merge {tip.ref} into this branch, then run: git submodule update --init",
            )

    def _is_new(self, path: str) -> bool:
        return self._base.content_id(path) != self._tip.content_id(path)

    def _holders(self) -> list[str]:
        """The files that may have limits, and that are not as at the base with all they read."""
        index, closed = self._index, self._tip.listing.closed

        def is_hidden(path: str) -> bool:
            return not closed.keys().isdisjoint(prefixes(index.identity(path)))

        return [
            path
            for path in sorted({*index.candidates, *index.asserting_imports()})
            if any(map(self._is_new, reads := index.reads(path)))
            and (index.may_assert(path) or any(map(is_hidden, reads)))
        ]

    def _merge(self) -> Merge:
        selection, scratch = self._branch.selection, Scratch.over(self._base.repository)
        head = selection.new.tree
        if isinstance(head, WorkTree):
            paths = {each for path in selection.models for each in selection.new.reads(path)}
            paths.update(each for path in selection.former for each in selection.old.reads(path))
            tree = head.snapshot(scratch, set(map(head.identity, paths)))
        else:
            tree = scratch.write_tree(head.entries)
        merged = Merge(scratch, self._base.commit, self._tip, tree)
        merged.take_submodules(self._base, self._tip, head)
        return merged

    def _conflicts(self, merged: Merge, holders: list[str]) -> Iterator[tuple[str, str]]:
        """Each file of limits, with a conflict that may hide a change of meaning from it."""
        if not merged.conflicts:
            return
        selection, repository = self._branch.selection, merged.repository
        after = ModelIndex(merged)
        sides = selection.old, selection.new, self._index

        def conflicts_at(path: str) -> set[str]:
            spellings = repository.from_top(path), *(each.identity(path) for each in sides)
            names = {name for spelling in spellings for name in prefixes(spelling)}
            return names.intersection(merged.conflicts)

        changed: set[str] = set()
        unchanged: set[str] = set()
        for old, new, *_ in self._branch.pairs():
            is_same = old is not None and not old.errors and same_network(old, new)
            files = (*new.dependencies, *(old.dependencies if old else ()))
            (unchanged if is_same else changed).update(files)
        disputed = set(filter(conflicts_at, self._branch.files_in_scope))
        vacated, harmless = self._vacated(disputed), unchanged - changed
        for holder, program in load_models(holders, self._index).items():
            if program.errors or has_version_assertions(program) or self._asserts_anew(program):
                read = {*program.dependencies, *after.reads(holder)}
                paths = {path for path in read if self._is_in_scope(holder, path)}
                if vacated and self._has_gained_nodes(program):
                    paths |= vacated
                for name in sorted(name for p in paths - harmless for name in conflicts_at(p)):
                    yield holder, repository.from_here(name)

    def _vacated(self, paths: set[str]) -> set[str]:
        """Those that the target may have taken nodes out of, to put them under any limit."""
        selection = self._branch.selection
        readers = sorted(
            p for p in selection.former if not paths.isdisjoint(selection.old.reads(p))
        )
        now = load_models([path for path in readers if self._tip.content_id(path)], self._index)
        return {
            each
            for path, old in load_models(readers, selection.old).items()
            if old.errors or path not in now or not _declarations(old) <= _declarations(now[path])
            for each in paths.intersection(old.dependencies)
        }

    def _has_gained_nodes(self, program: Program) -> bool:
        """Whether the target may have put a node into one of the files that it reads."""
        if program.errors:
            return True
        if not any(self._is_new(self._tip.repository.from_here(n)) for n in network_files(program)):
            return False
        old = self._at_base(program.path)
        return old is None or not _declarations(program) <= _declarations(old)

    def _asserts_anew(self, program: Program) -> bool:
        """Whether it has an assertion that the base lacks, so that only the merge evaluates it."""
        old = self._at_base(program.path)
        return any(dropped_assertions(program, [old] if old and not old.errors else []))

    def _at_base(self, path: str) -> Program | None:
        paths = [path] if self._base.content_id(path) else []
        return load_models(paths, self._branch.selection.old).get(path)

    def _is_affected(self, holder: str, merged: Merge) -> bool:
        """Whether the merge changes a file that it reads, other than one that is out of scope."""
        return any(
            self._tip.content_id(path) != merged.content_id(path)
            and self._is_in_scope(holder, path)
            for path in self._index.reads(holder)
        )

    def _is_in_scope(self, holder: str, path: str) -> bool:
        selection = self._branch.selection
        return (
            not self._is_scoped
            or holder in selection.in_scope
            or path in self._branch.files_in_scope
            or self._base.content_id(path) is None  # the target may have moved it
        )

    def _in_merge(self, error: Diagnostic) -> Diagnostic:
        return error._replace(
            message=f"once this change is merged into {self._tip.ref}, {error.message}",
            hint=f"merge {self._tip.ref} into this branch",
        )


def _declarations(program: Program) -> set[tuple[str, str | None]]:
    return {(node, declaring_file(program, node)) for node in program.model.names}


def _for_the_target(pair: Pair) -> Pair | None:
    """With the tip's limits, and the plain assertions. All else was judged on the branch itself."""
    old, new, elsewhere, rivals, is_piece = pair
    plain = _with_plain_assertions(new)
    if old is None or old.errors:
        return Pair(old, plain) if old or plain.questions else None
    # A line of the merged file is in no file that the reader has.
    places = {each.text: each.span for each in old.questions}
    placed = tuple(each._replace(span=places.get(each.text, each.span)) for each in plain.questions)
    limits = tuple(
        each._replace(origin="target")
        for each in Versions(old, new, elsewhere).assertion_sets
        if each.is_old and has_version_assertions(each.program)
    )
    stated = (e._replace(program=_with_plain_assertions(e.program)) for e in elsewhere if e.is_old)
    sets = (*limits, *(each for each in stated if each.program.questions))
    old = _with_plain_assertions(old)
    if not (sets or placed or old.questions):
        return None
    return Pair(old, plain._replace(questions=placed), sets, rivals if limits else (), is_piece)


def _with_plain_assertions(program: Program) -> Program:
    """And no other question."""
    kept = [each.keyword == "assert" and not each.compares_versions for each in program.questions]
    unbound = program.unbound._replace(questions=tuple(compress(program.unbound.questions, kept)))
    return program._replace(questions=tuple(compress(program.questions, kept)), unbound=unbound)


def _added_by_merge(known: Sequence[Result], merged: Sequence[Result]) -> tuple[Result, ...]:
    """The assertions that the branch does not make, or that come out otherwise on it."""
    stated = {(each.expression, each.passed) for each in known}
    return tuple(
        each._replace(notes=(*each.notes, "This is evaluated on the merge with the target branch."))
        for each in merged
        if (each.expression, each.passed) not in stated
    )


def joined(own: Verdict, merged: Verdict, tip: Revision, homes: Mapping[str, str]) -> Verdict:
    """The branch's verdict, with what the target's limits and assertions add to it.

    `homes` are as in `TargetBranch`.
    """
    files = list(own.files)
    places: dict[tuple[str, str | None], int] = {}
    for at, file in enumerate(files):  # a file that joins several models has a verdict for each
        places[file.path, file.fingerprint] = places[file.path, None] = at
    added: list[FileVerdict] = []
    for file in merged.files:
        at = places.get((file.path, file.fingerprint), places.get((file.path, None), -1))
        known = files[at] if at >= 0 else None
        before = known or FileVerdict(file.path, file.status)
        file = file._replace(
            assertions=_added_by_merge(before.assertions, file.assertions),
            dropped_assertions=_added_by_merge(before.dropped_assertions, file.dropped_assertions),
        )
        has_limits = bool(file.limits or file.errors)
        if not has_limits:  # a removal was judged on the branch, and needs no second accept line
            file = file._replace(failures=(), notes=(), accepted=None)
        if known and (known.fingerprint == file.fingerprint or not has_limits):
            stated = {(each.expression, each.value) for each in known.limits}
            limits = [each for each in file.limits if (each.expression, each.value) not in stated]
            files[at] = known._replace(
                limits=(*known.limits, *limits),
                assertions=known.assertions + file.assertions,
                dropped_assertions=known.dropped_assertions + file.dropped_assertions,
                notes=tuple(dict.fromkeys((*known.notes, *file.notes))),
                errors=distinct((*known.errors, *file.errors)),
                definitions=with_limits_pooled([known, file])[0].definitions or file.definitions,
                limits_all_nodes=known.limits_all_nodes or file.limits_all_nodes,
                accepted=file.accepted if known.accepted is None else known.accepted,
            )
        elif file.status != "unchanged" or not file.passed or file.dropped_assertions:
            note = f"This is the change as merged into {tip.ref}."
            if has_limits:
                note += " Its accept line may go in the model, or in a file that imports it."
            path = tip.label(file.path) if known else file.path
            old_path = "" if file.old_path == file.path else file.old_path
            notes, home = (*file.notes, note), homes[file.path]
            added.append(file._replace(path=path, old_path=old_path, notes=notes, home=home))
    ranked = sorted([*files, *added], key=lambda file: (file.passed, -(file.kl or 0)))
    diagnostics = distinct([*own.diagnostics, *merged.diagnostics])
    return own._replace(files=tuple(ranked), diagnostics=diagnostics)


def bases_of_commit(repository: Repository) -> Iterator[Revision]:
    """What the next commit starts from. It has to pass against one of these."""
    head = Revision(repository, repository.resolve("HEAD"), "HEAD")
    if other := repository.find("MERGE_HEAD"):
        yield from _merges(repository, [head.commit], [other], "HEAD+MERGE_HEAD")
    else:
        yield head


def bases_of_push(pushed: Revision, ref: str, remote: str) -> Iterator[Revision]:
    """What the remote has of the pushed commits: at `ref`, and on its default branch."""
    repository = pushed.repository
    own = repository.merge_bases(ref, pushed.commit)
    default = repository.default_branch(remote)
    shared = repository.common_ancestors(default, pushed.commit) if default else []
    if shared := [each for each in shared if repository.common_ancestors(each, *own) != [each]]:
        yield from _merges(repository, own, shared, f"{ref}+{remote}/HEAD")
    else:
        yield combined(repository, own, ref)


def _merges(
    repository: Repository, first: Sequence[str], second: Sequence[str], ref: str
) -> Iterator[Revision]:
    """The merge of all these commits, each conflict settled for the first, then for the second."""
    yield (merge := combined(repository, [*first, *second], ref))
    if isinstance(merge, Merge) and merge.conflicts:
        yield combined(repository, [*second, *first], ref)
