"""`gbnc report`."""

from __future__ import annotations

import click

from gbndsl.cli.common import FILE, example, say, warn
from gbndsl.cli.options import evidence_option
from gbndsl.diagnostics import printable


@click.command(
    epilog=example(
        "gbnc report model.gbn -o model.html",
        "gbnc report alarm.bif --evidence 'BP = LOW' --query 'information(HR)' -o alarm.html",
    )
)
@click.argument("path", metavar="FILE", type=FILE)
@click.option("-o", "--output", metavar="OUT.html", type=FILE, required=True, help="The page.")
@click.option("--query", "queries", metavar="EXPR", multiple=True, help="Answer this as well.")
@evidence_option
def command(path: str, output: str, queries: tuple[str, ...], evidence: tuple[str, ...]) -> None:
    """Write one offline page with the network, its assertions, scenarios and queries.

    The page is written whenever the model compiles, even if an assertion fails.
    """
    from gbndsl.api.report import write_report
    from gbndsl.report.layout import assertion_summary

    outcome = write_report(path, output, queries=queries, evidence=evidence).outcome
    summary = assertion_summary(outcome.results)
    say(printable(f"Wrote {output}." + f" {summary}." * bool(summary)))
    warn(outcome.diagnostics)
    click.get_current_context().exit(outcome.exit_status)
