"""The verdict on one model's change."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gbndsl.analysis.gate.assertions import (
    dropped_limits,
    former_assertions,
    plain_assertions,
    version_assertions,
)
from gbndsl.analysis.gate.costs import worst_first
from gbndsl.analysis.gate.drift import drift
from gbndsl.analysis.gate.marginals import moved_marginals
from gbndsl.analysis.gate.numbers import equation_changes
from gbndsl.analysis.gate.records import Change, FileVerdict
from gbndsl.analysis.gate.structure import arc_changes, node_changes, rename_hints, state_changes
from gbndsl.analysis.gate.tables import table_changes
from gbndsl.analysis.gate.versions import Claims, Versions
from gbndsl.analysis.gate.waivers import fingerprint
from gbndsl.compiler.program import AcceptLine, Program
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.names import spell_number
from gbndsl.model import Result


def judge_change(
    old: Program, new: Program, max_kl: float | None, elsewhere: Sequence[Claims] = ()
) -> FileVerdict:
    """Both versions compile. Raises if one of the new version's own assertions cannot be run."""
    versions = Versions(old, new, elsewhere)
    changes = changes_between(versions)
    limits, errors = version_assertions(versions)
    former = [each.program for each in versions.claims if each.origin == "base"]
    verdict = FileVerdict(
        new.path,
        "changed" if changes else "unchanged",
        old_path=old.path,
        changes=tuple(changes),
        limits=tuple(limits),
        assertions=tuple(plain_assertions(new)),
        failures=tuple(f"{each.kind}: {each.subject}" for each in changes if each.is_removal),
        errors=tuple(errors),
        not_gated=tuple(each.node for each in changes if each.kind == "node added"),
        dropped_limits=tuple(each for was in former for each in dropped_limits(was, new)),
        dropped_assertions=tuple(former_assertions(versions)),
        fingerprint=fingerprint(old.model, new.model),
        models=(versions.before, versions.after),
    )
    try:
        verdict = _measured(verdict, versions, max_kl)
    except GbnError as error:
        return verdict._replace(errors=(*errors, *error.diagnostics))
    verdict = verdict._replace(notes=(*verdict.notes, *rename_hints(versions)))
    return _with_movement(verdict, versions)


def changes_between(versions: Versions) -> list[Change]:
    finders = (node_changes, state_changes, arc_changes, equation_changes, table_changes)
    return [change for find in finders for change in find(versions)]


def judge_new(new: Program) -> FileVerdict:
    return FileVerdict(new.path, "new", assertions=tuple(plain_assertions(new)))


def judge_deletion(path: str, old: Program, contents: Sequence[bytes]) -> FileVerdict:
    return FileVerdict(
        path,
        "deleted",
        failures=("the model is deleted",),
        fingerprint=fingerprint(contents if old.errors else old.model, None),
    )


def judge_deleted_limits(old: Program) -> FileVerdict:
    """Its fingerprint is not the model's, so accepting this does not let the model go too."""
    return FileVerdict(
        old.path,
        "deleted",
        failures=("the file's limits are deleted with it",),
        fingerprint=fingerprint([b"limits"], old.model),
    )


def judge_repair(old: Program, contents: Sequence[bytes], new: Program) -> FileVerdict:
    problem = Diagnostic(
        f"the old version of {new.path} does not compile, so nothing can be compared",
        hint="to let its repair merge, add the accept line that the report prints",
    )
    return judge_new(new)._replace(
        status="repaired",
        old_path=old.path,
        errors=(*old.errors, problem),
        fingerprint=fingerprint(contents, new.model),
    )


def with_acceptance(verdict: FileVerdict, accepts: Iterable[AcceptLine]) -> FileVerdict:
    if verdict.needs_accepting:
        for accept in accepts:
            if accept.fingerprint == verdict.fingerprint:
                return verdict._replace(accepted=accept.reason)
    return verdict


def _measured(verdict: FileVerdict, versions: Versions, max_kl: float | None) -> FileVerdict:
    kl, by_node, notes = drift(versions.before, versions.after)
    limits = verdict.limits
    if max_kl is not None:
        expression = f"--max-kl {spell_number(max_kl)}"
        limit = Result(expression, "drift", kl, "nats", passed=kl <= max_kl, limit=max_kl)
        limits = (limit, *limits)
    changes = worst_first(versions, verdict.changes, kl, by_node)
    return verdict._replace(kl=kl, by_node=by_node, notes=notes, limits=limits, changes=changes)


def _with_movement(verdict: FileVerdict, versions: Versions) -> FileVerdict:
    try:
        return verdict._replace(moved=moved_marginals(versions, verdict.changes))
    except GbnError as error:  # they explain the verdict, and do not decide it
        note = f"Marginals are not shown: {error.reason}."
        return verdict._replace(notes=(*verdict.notes, note))
