"""Options and printing that the commands share."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click

from gbndsl.core import limits
from gbndsl.core.diagnostics import Diagnostic, errors_among, render_diagnostic

if TYPE_CHECKING:
    from gbndsl.model import Result
    from gbndsl.model.results import Outcome
    from gbndsl.report.blocks import Block
    from gbndsl.report.findings import Finding

CI_FORMATS = ("text", "json", "github", "markdown", "junit")
MOST_DIAGNOSTICS = 1000
# Existence is checked by the reader, whose message suggests a similar file.
FILE = click.Path(readable=False)
_STYLES: dict[str, dict[str, Any]] = {
    "error": {"fg": "red", "bold": True},
    "warning": {"fg": "yellow", "bold": True},
    "good": {"fg": "green", "bold": True},
    "note": {"fg": "cyan"},
    "strong": {"bold": True},
    "faint": {"dim": True},
}
all_option = click.option("--all", "show_all", is_flag=True, help="Show every row of long tables.")
evidence_option = click.option(
    "--evidence",
    metavar="TEXT",
    multiple=True,
    help="Names of evidence and observations, as after a query's bar; may be repeated.",
)
decimal_option = click.option(
    "--decimal",
    type=click.Choice(["point", "comma"]),
    help="The data's decimal mark, where a cell such as 1,234 leaves it in doubt.",
)
output_option = click.option(
    "-o",
    "--output",
    type=FILE,
    metavar="OUT.csv",
    help="A .csv, .tsv, .csv.gz, .tsv.gz or .parquet file; standard output unless given.",
)
scenario_option = click.option("--scenario", metavar="NAME", help="Make this scenario's edits.")


def example(*commands: str) -> str:
    """The `epilog` of a command's help."""
    title = "Examples:" if len(commands) > 1 else "Example:"
    return "\n  ".join([f"\b\n{title}", *commands])


def format_option(*formats: str) -> Callable[[Any], Any]:
    """Adds the parameter `output_format`; text and JSON unless others are given."""
    choice = click.Choice(formats or CI_FORMATS[:2], case_sensitive=False)
    return click.option(
        "--format", "output_format", type=choice, default="text", help="How to print the results."
    )


def _set_memory(ctx: click.Context, _: click.Parameter, text: str | None) -> None:
    if text is None:
        return
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *([KMGT]?)I?B?", text.strip().upper())
    if not match:
        raise click.BadParameter("give a size such as 500M or 8G")
    size = float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")
    ctx.with_resource(limits.memory_limit(int(size)))


memory_option = click.option(
    "--memory",
    metavar="SIZE",
    envvar="GBNC_MEMORY",
    callback=_set_memory,
    expose_value=False,
    help="The memory that one computation may take; 4G unless given.",
)


def paint(text: str, role: str) -> str:
    """click drops the colour again unless it writes to a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, **_STYLES[role])


def warn(diagnostics: Iterable[Diagnostic]) -> None:
    """Print errors and warnings on standard error."""
    found = list(diagnostics)
    parts = [render_diagnostic(each, paint) for each in found[:MOST_DIAGNOSTICS]]
    if len(found) > MOST_DIAGNOSTICS:
        parts.append(f"... and {len(found) - MOST_DIAGNOSTICS:,} more; --format json lists all")
    errors = len(errors_among(found))
    if errors > 1:
        parts.append(f"{errors:,} errors")
    if parts:
        click.echo(inert("\n\n".join(parts)), err=True)


def say(text: str) -> None:
    """Print a report for people on standard output."""
    if text:
        click.echo(inert(text))


def inert(text: str) -> str:
    """CI runners obey `::command` at the start of a line and `##[command]` anywhere in it."""
    text = text.replace("##[", "## [").replace("##vso[", "## vso[")
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1: :", text) if "::" in text else text


def emit(results: Iterable[Result], output_format: str = "text", show_all: bool = False) -> None:
    """Print the results of a command that has no assertions."""
    from gbndsl.model.results import FileResults, Outcome

    _print(Outcome((FileResults("", tuple(results)),)), output_format, show_all)


def finish(outcome: Outcome, output_format: str, show_all: bool = False) -> None:
    """Print results and diagnostics, and end with the status that they call for."""
    _print(outcome, output_format, show_all)
    warn(outcome.diagnostics)
    click.get_current_context().exit(outcome.exit_status)


def _print(outcome: Outcome, output_format: str, show_all: bool) -> None:
    from gbndsl.report.layout import outcome_blocks, row_limits

    if output_format == "json":
        from gbndsl.report.json import outcome_record, render_json

        click.echo(render_json(outcome_record(outcome)))
        return
    findings: Iterable[Finding] = ()
    if output_format in ("github", "junit"):
        from gbndsl.report.findings import outcome_findings

        findings = outcome_findings(outcome)
    blocks = outcome_blocks(outcome, row_limits(show_all))
    print_report(output_format, blocks, findings, outcome.diagnostics)


def print_report(
    output_format: str,
    blocks: Iterable[Block],
    findings: Iterable[Finding],
    diagnostics: Iterable[Diagnostic],
) -> None:
    """As text, markdown, github or junit. Only what that format shows is read."""
    from gbndsl.report.blocks import render_markdown, render_text

    if output_format in ("text", "github"):  # the log keeps the whole report beside annotations
        say(render_text(blocks, paint))
    text = render_markdown(blocks, diagnostics) if output_format == "markdown" else ""
    if output_format in ("github", "junit"):
        from gbndsl.report.findings import render_github, render_junit

        text = (render_github if output_format == "github" else render_junit)(list(findings))
    if text:
        click.echo(text)


@contextmanager
def progress(description: str) -> Iterator[Callable[[float, float | None], None]]:
    """Yields `update(done, total)`, which draws a bar on a terminal and nothing elsewhere."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def rows_progress(description: str, output: str | None) -> AbstractContextManager[Any]:
    """No bar is drawn among rows that go to the same terminal."""
    if output is None and sys.stdout.isatty():
        return nullcontext(lambda done, total: None)
    return progress(description)
