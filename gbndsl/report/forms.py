"""One report in each form that `--format` offers. Only the form asked for is built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gbndsl.core.diagnostics import Diagnostic
from gbndsl.model.results import Outcome
from gbndsl.report.blocks import Block
from gbndsl.report.json import outcome_record, render_json
from gbndsl.report.layout import ALL_ROWS, USUAL_ROWS, outcome_blocks

if TYPE_CHECKING:
    from gbndsl.report.findings import Finding


class Renderings(NamedTuple):
    blocks: Callable[[], Iterable[Block]]
    record: Callable[[], dict[str, Any]]
    findings: Callable[[], Iterable[Finding]]
    diagnostics: Sequence[Diagnostic]

    def render(self, form: str) -> str:
        """As json, markdown, github or junit."""
        if form == "json":
            return render_json(self.record())
        if form == "markdown":
            from gbndsl.report.blocks import render_markdown

            return render_markdown(self.blocks(), self.diagnostics)
        from gbndsl.report.findings import render_github, render_junit

        return (render_github if form == "github" else render_junit)(list(self.findings()))


def outcome_forms(outcome: Outcome, show_all: bool = False) -> Renderings:
    def findings() -> Iterable[Finding]:
        from gbndsl.report.findings import outcome_findings

        return outcome_findings(outcome)

    return Renderings(
        lambda: outcome_blocks(outcome, ALL_ROWS if show_all else USUAL_ROWS),
        lambda: outcome_record(outcome),
        findings,
        outcome.diagnostics,
    )
