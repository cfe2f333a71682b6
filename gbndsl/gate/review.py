"""Loading both versions of each model, and gathering the verdicts."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gbndsl.diagnostics import Diagnostic, GbnError, distinct
from gbndsl.frontend.loader import load
from gbndsl.frontend.program import Program
from gbndsl.gate.judge import (
    judge_change,
    judge_deleted_limits,
    judge_deletion,
    judge_new,
    judge_repair,
    with_acceptance,
)
from gbndsl.gate.records import FileVerdict, Verdict
from gbndsl.gate.versions import Claims, Versions
from gbndsl.queries.check import checked
from gbndsl.sources import Folder, Source
from gbndsl.syntax.statements import Accept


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
    from gbndsl.gate.branch import Branch
    from gbndsl.sources.git import Repository

    base = Repository().merge_base(ref)
    branch = Branch(base, paths)
    jobs: list[Callable[[], FileVerdict]] = [
        partial(FileVerdict, path, "unfitted") for path in branch.unfitted
    ]
    for old, new, detached in branch.pairs():
        if old is None:
            jobs.append(partial(judge_new, new))
        else:
            jobs.append(partial(_compare, old, base, new, policy, detached))
    for old, model_remains in branch.losses():
        if model_remains:
            jobs.append(partial(judge_deleted_limits, old))
        else:
            jobs.append(partial(judge_deletion, old.path, old, _contents(old, base)))
    verdict = _gather(jobs, branch.accepts, branch.diagnostics, policy)
    baseline = f"{ref} (merge base {base.commit[:7]})"
    return verdict._replace(baseline=baseline, unaffected=branch.selection.unaffected)


def _compare(
    old: Program, old_source: Source, new: Program, policy: Policy, detached: Sequence[Program] = ()
) -> FileVerdict:
    if old.errors:
        return judge_repair(old, _contents(old, old_source), new)
    elsewhere = [Claims("base", each, Versions(each, new).after_in_old_terms) for each in detached]
    return judge_change(old, new, policy.max_kl, elsewhere)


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
        files.append(file._replace(strict=policy.strict))
        diagnostics += file.errors if file.accepted is None else ()
    files.sort(key=lambda file: (file.passed, -(file.kl or 0)))
    return Verdict(tuple(files), distinct(diagnostics), strict=policy.strict)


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
