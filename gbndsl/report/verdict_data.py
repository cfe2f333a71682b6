"""The gate's verdict for programs: JSON records and CI findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from gbndsl.diagnostics import printable
from gbndsl.gate.records import Change, FileVerdict, Verdict
from gbndsl.report.blocks import show_number
from gbndsl.report.findings import Finding, assertion_findings, diagnostic_finding
from gbndsl.report.forms import Forms
from gbndsl.report.json import diagnostic_record, place_record, result_record
from gbndsl.report.layout import ALL_ROWS, USUAL_ROWS
from gbndsl.report.verdict import (
    accept_line,
    describe,
    dropped_assertion_note,
    dropped_assertions_of,
    dropped_limit_note,
    same_changes,
    summary_of,
    verdict_blocks,
)

_MOST_ANNOTATED_CHANGES = 10


def verdict_forms(verdict: Verdict, show_all: bool = False) -> Forms:
    return Forms(
        lambda: verdict_blocks(verdict, ALL_ROWS if show_all else USUAL_ROWS),
        lambda: verdict_record(verdict),
        lambda: verdict_findings(verdict),
        verdict.diagnostics,
    )


def verdict_record(verdict: Verdict) -> dict[str, Any]:
    return {
        "passed": verdict.passed,
        "baseline": verdict.baseline,
        "files": [_file_record(file, verdict.strict) for file in verdict.files],
        "untouched": verdict.unaffected,
        "diagnostics": list(map(diagnostic_record, verdict.diagnostics)),
    }


def change_record(change: Change) -> dict[str, Any]:
    keys = ("kind", "subject", "node", "old", "new", "share")
    fields = {key: getattr(change, key) for key in keys}
    fields["own_kl"] = change.kl
    return {**fields, "description": describe(change), **place_record(change.span)}


def _file_record(file: FileVerdict, strict: bool) -> dict[str, Any]:
    waiting = file.needs_accepting and file.accepted is None and not strict
    return {
        "path": file.path,
        "old_path": file.old_path or None,
        "status": file.status,
        "passed": file.passed,
        "kl": file.kl,
        "by_node": file.by_node,
        "changes": list(map(change_record, file.changes)),
        "moved": file.moved or [],
        "results": list(map(result_record, (*file.limits, *file.assertions))),
        "limited": file.is_limited,
        "dropped_limits": file.dropped_limits,
        "dropped_assertions": list(map(result_record, file.dropped_assertions)),
        "failures": file.failures,
        "not_gated": file.not_gated,
        "notes": file.notes,
        "fingerprint": file.fingerprint or None,
        "accepted": file.accepted,
        "accept": accept_line(file) if waiting else None,
    }


def verdict_findings(verdict: Verdict) -> Iterator[Finding]:
    yield from map(diagnostic_finding, verdict.diagnostics)
    for group in same_changes(verdict.files):
        yield from _change_findings(group)
        for file in group:
            yield from _limit_findings(file, verdict.strict)
            yield from assertion_findings(file.path, file.assertions)
        yield from _dropped_findings(group, verdict.strict)


def _dropped_findings(group: Sequence[FileVerdict], strict: bool) -> Iterator[Finding]:
    """They have no span, since their lines are the old version's."""
    for result in dropped_assertions_of(group):
        path = result.span.source.path if result.span else group[0].path
        title = f"edited or removed: {result.expression}"
        message = "\n".join([dropped_assertion_note(result), *map(printable, result.notes)])
        yield Finding("fail" if strict and not result.passed else "warning", path, title, message)


def _change_findings(group: Sequence[FileVerdict]) -> Iterator[Finding]:
    file, failed = group[0], not all(each.passed for each in group)
    for change in file.changes[:_MOST_ANNOTATED_CHANGES]:
        message = describe(change)
        if change.kl is not None and file.kl is not None:
            message += f"\nIts own KL is {show_number(change.kl)}; in all, {summary_of(file)}"
        yield Finding(
            "warning" if failed else "notice", file.path, change.kind, message, change.span
        )
    for each in group:
        for note in map(dropped_limit_note, each.dropped_limits):
            yield Finding("warning", each.path, "limit edited or removed", note)
    if file.status in ("new", "changed") and not any(each.is_limited for each in group):
        yield Finding("notice", file.path, "no limit applies", summary_of(file))


def _limit_findings(file: FileVerdict, strict: bool) -> Iterator[Finding]:
    findings = [Finding("fail", file.path, each, printable(each)) for each in file.failures]
    findings += assertion_findings(file.path, file.limits)
    worst = next((change.span for change in file.changes if change.span), None)
    if not findings and not file.errors:
        yield Finding("pass", file.path, "compared", summary_of(file))
    for finding in findings:
        if finding.status != "fail":
            yield finding
        elif file.accepted is not None:
            message = f"{finding.message}\nAccepted because: {printable(file.accepted)}"
            yield finding._replace(status="skip", message=message)
        else:
            way = "" if strict else f"\nIf this change is meant, add: {accept_line(file)}"
            yield finding._replace(message=finding.message + way, span=finding.span or worst)
