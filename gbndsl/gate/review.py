"""Loading both versions of each model, and gathering the verdicts."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gbndsl.diagnostics import Diagnostic, GbnError, distinct
from gbndsl.frontend.loader import load, load_many
from gbndsl.frontend.program import Program
from gbndsl.gate.assertions import has_version_assertions
from gbndsl.gate.judge import judge_change, judge_deletion, judge_new, judge_repair, with_acceptance
from gbndsl.gate.records import FileVerdict, Verdict
from gbndsl.queries.check import checked
from gbndsl.sources import Folder, Source
from gbndsl.syntax.statements import Accept, Declaration, Import


class Policy(NamedTuple):
    max_kl: float | None = None
    strict: bool = False


def review_files(old_name: str, new_name: str, policy: Policy) -> Verdict:
    """Each name is a file, or `REF:path`."""
    (old_source, old_path), (new_source, new_path) = _locate(old_name), _locate(new_name)
    old, new = checked(load(old_path, old_source)), checked(load(new_path, new_source))
    if new.errors:
        return Verdict(diagnostics=new.diagnostics)
    job = partial(_compare, old, old_source, new._replace(path=new_name), policy)
    verdict = _gather([job], new.accepts, new.diagnostics, policy)
    files = tuple(file._replace(old_path="") for file in verdict.files)
    return verdict._replace(files=files, baseline=old_name)


def review_branch(ref: str, paths: Sequence[str], policy: Policy) -> Verdict:
    from gbndsl.gate.selection import find_moves, select_models
    from gbndsl.sources.git import Repository

    base = Repository().merge_base(ref)
    selection = select_models(base, paths)
    loaded = _load(list(dict.fromkeys(selection.touched + selection.arrivals)), Folder())
    accepts = [accept for program in loaded.values() for accept in program.accepts]
    current = {path: each for path, each in loaded.items() if len(each.model) or each.errors}
    stayed = [path for path in selection.touched if base.identity(path) in base.entries]
    former = _load(stayed + selection.departures, base)
    former = {path: each for path, each in former.items() if len(each.model) or each.errors}
    gone = {path: each for path, each in former.items() if path not in current}
    moves = find_moves(gone, {path: each for path, each in current.items() if path not in former})
    origins = {path: moves.get(path, path) for path in current}
    gated = [path for path in current if {path, origins[path]} & selection.in_scope]

    jobs: list[Callable[[], FileVerdict]] = []
    for path in gated:
        new, old = current[path], former.get(origins[path])
        readers = [each for each in gated if each != path and _reads(current[each], path)]
        wholes = [(former.get(origins[each]), current[each]) for each in readers]
        if new.errors or _is_only_a_part(old, new, wholes):
            continue
        if old is None:
            jobs.append(partial(judge_new, new))
        else:
            jobs.append(partial(_compare, *_with_renames(old, base, new, wholes), policy))
    survivors = [former[origins[path]] for path in gated if origins[path] in former]
    for path, old in gone.items():
        if path in selection.in_scope and path not in moves.values() and _is_a_loss(old, survivors):
            jobs.append(partial(judge_deletion, path, old, _contents(old, base)))
    diagnostics = [each for path in gated for each in current[path].diagnostics]
    verdict = _gather(jobs, accepts, diagnostics, policy)
    baseline = f"{ref} (merge base {base.commit[:7]})"
    return verdict._replace(baseline=baseline, unaffected=selection.unaffected)


def _compare(old: Program, old_source: Source, new: Program, policy: Policy) -> FileVerdict:
    if old.errors:
        return judge_repair(old, _contents(old, old_source), new)
    return judge_change(old, new, policy.max_kl)


def _gather(
    jobs: Iterable[Callable[[], FileVerdict]],
    accepts: Sequence[Accept],
    known: Iterable[Diagnostic],
    policy: Policy,
) -> Verdict:
    files, diagnostics = [], list(known)
    for job in jobs:
        try:
            file = with_acceptance(job(), () if policy.strict else accepts)
        except GbnError as error:
            diagnostics += error.diagnostics
            continue
        files.append(file)
        diagnostics += file.errors if file.accepted is None else ()
    files.sort(key=lambda file: (file.passed, -(file.kl or 0)))
    return Verdict(tuple(files), distinct(diagnostics), strict=policy.strict)


def _load(paths: Sequence[str], source: Source) -> dict[str, Program]:
    """A fragment that is incomplete alone is left out, and counts through what imports it."""
    return {program.path: checked(program) for program in load_many(paths, source)}


def _reads(program: Program, path: str) -> bool:
    return path in program.dependencies[1:]


def _is_only_a_part(
    old: Program | None, new: Program, wholes: Sequence[tuple[Program | None, Program]]
) -> bool:
    """Some nodes in a file of their own are not a model: moving one to the next is no change."""

    def size(program: Program | None) -> int | None:
        return None if program is None else program.model.dag.size

    if new.questions or (old and has_version_assertions(old)):
        return False
    # To a file that has only now begun to import it, its nodes are new, and not gated.
    covering = [(was, now) for was, now in wholes if old is None or (was and _reads(was, old.path))]
    return any((size(was), size(now)) != (size(old), size(new)) for was, now in covering)


def _with_renames(
    old: Program, source: Source, new: Program, wholes: Sequence[tuple[Program | None, Program]]
) -> tuple[Program, Source, Program]:
    """A rename written in a file that imports this one holds for this one too."""
    was, now = max([(old, new), *wholes], key=lambda pair: len(pair[1].renames))
    return old._replace(renames=(was or old).renames), source, new._replace(renames=now.renames)


def _is_a_loss(old: Program, survivors: Sequence[Program]) -> bool:
    """Deleting a file is free if it sets no limit, and what it declares is gated elsewhere."""
    if has_version_assertions(old):
        return True
    if any(_reads(each, old.path) for each in survivors):
        return False
    own = old.documents[0].statements if old.documents else None
    return (
        own is None
        or bool(old.errors)
        or any(isinstance(each, Declaration) or _is_table(each) for each in own)
    )


def _is_table(statement: object) -> bool:
    return isinstance(statement, Import) and not statement.path.text.lower().endswith(".gbn")


def _contents(program: Program, source: Source) -> list[bytes]:
    def read() -> Iterator[bytes]:
        for position, path in enumerate(program.dependencies):
            with suppress(GbnError):  # a missing file may be the very mistake
                yield source.read(path, program.path if position else None)

    return list(read())


def _locate(name: str) -> tuple[Source, str]:
    """As in git, the path in `REF:path` is from the top; failing that, from the current folder."""
    ref, colon, path = name.partition(":")
    if not colon or os.path.lexists(name) or os.path.splitdrive(name)[0]:
        return Folder(), name
    from gbndsl.sources.git import Repository

    revision = Repository().revision(ref)
    from_top = revision.repository.from_here(path)
    is_local = path.startswith(("./", "../")) or revision.identity(from_top) not in revision.entries
    return revision, os.path.normpath(path) if is_local else from_top
