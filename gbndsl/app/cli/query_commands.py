"""`gbnc run`, `query`, `check`, `diff` and `lsp`, which read models and write none."""

from __future__ import annotations

import click

from gbndsl.app.cli.common import (
    CI_FORMATS,
    FILE,
    all_option,
    example,
    finish,
    format_option,
    print_report,
    warn,
)
from gbndsl.core.diagnostics import GbnError


@click.command(epilog=example("gbnc run scenario.gbn", "gbnc run models/ --format junit"))
@click.argument("files", nargs=-1, required=True, type=FILE)
@format_option(*CI_FORMATS)
@all_option
def run_command(files: tuple[str, ...], output_format: str, show_all: bool) -> None:
    """Evaluate queries and assertions.

    A file with no query also gets an overview: its marginals, each evidence's posterior and
    each scenario's KL. A folder stands for the .gbn files under it.
    """
    from gbndsl.app.api.run import run_files

    finish(run_files(files), output_format, show_all)


@click.command(
    epilog=example(
        "gbnc query machine.gbn 'posterior(X7 | X1 = 2)' 'rank_arcs()'",
        "gbnc query alarm.bif 'P(HYPOVOLEMIA = TRUE | BP = LOW) < 0.5'",
    )
)
@click.argument("file", type=FILE)
@click.argument("expressions", nargs=-1, required=True)
@format_option(*CI_FORMATS)
@all_option
def query_command(
    file: str, expressions: tuple[str, ...], output_format: str, show_all: bool
) -> None:
    """Evaluate expressions on a model in any readable format.

    An expression that compares with a number is an assertion.
    """
    from gbndsl.app.api.run import query_file

    finish(query_file(file, expressions), output_format, show_all)


@click.command(epilog=example("gbnc check scenario.gbn", "gbnc check models/ --format github"))
@click.argument("files", nargs=-1, required=True, type=FILE)
@format_option(*CI_FORMATS)
def check_command(files: tuple[str, ...], output_format: str) -> None:
    """Report every mistake, and compute nothing.

    A fragment that is incomplete alone is checked through the given files that import it.
    """
    from gbndsl.app.api.run import check_files

    finish(check_files(files), output_format)


@click.command(
    epilog=example(
        "gbnc diff old.gbn new.gbn",
        "gbnc diff v1.0:model.gbn model.gbn --max-kl 2",
        "gbnc diff --against origin/main --max-kl 0.5 --format github",
        "gbnc diff old.gbn new.gbn --format html > changes.html",
    )
)
@click.argument("paths", nargs=-1, type=FILE, metavar="OLD NEW | --against REF [PATH...]")
@click.option(
    "--against", metavar="REF", help="Compare the work tree with its merge base with REF."
)
@click.option(
    "--pre-commit",
    "in_hook",
    is_flag=True,
    help="Gate what pre-commit is checking: its range of commits, or tracked files against HEAD.",
)
@click.option("--max-kl", type=float, metavar="NATS", help="Fail if KL(old ‖ new) is above this.")
@click.option(
    "--strict",
    is_flag=True,
    help="Ignore accept lines, and fail if a removed or edited assertion would not hold.",
)
@format_option(*CI_FORMATS, "html")
@all_option
def diff_command(
    paths: tuple[str, ...],
    against: str | None,
    in_hook: bool,
    max_kl: float | None,
    strict: bool,
    output_format: str,
    show_all: bool,
) -> None:
    """Show what changed and what it costs, and fail past a limit.

    OLD and NEW are files in any readable format, or REF:path. With --against, every model in the
    repository, or under the paths given, is gated if its text, imports or tables changed.
    """
    from gbndsl.app.api.diff import review
    from gbndsl.report.json import render_json
    from gbndsl.report.layout import row_limits
    from gbndsl.report.verdict import verdict_blocks, verdict_findings, verdict_record

    verdict = review(list(paths), against, max_kl, strict, in_hook)
    if output_format == "html":
        from gbndsl.report.pictures.pages import render_diff_page

        click.echo(render_diff_page(verdict, show_all).encode("utf-8"), nl=False)
    elif output_format == "json":
        click.echo(render_json(verdict_record(verdict)))
    else:
        blocks = verdict_blocks(verdict, row_limits(show_all))
        print_report(output_format, blocks, verdict_findings(verdict), verdict.diagnostics)
    warn(verdict.diagnostics)
    click.get_current_context().exit(verdict.exit_status)


@click.command(epilog=example("gbnc lsp"))
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some editors add it
def lsp_command() -> None:
    """Serve an editor by the Language Server Protocol.

    The editor starts this command, and talks to it over standard input and output.
    """
    try:
        from gbndsl.app.lsp.server import create_server
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("pygls", "lsprotocol"):
            raise
        raise GbnError(
            "the language server needs the package pygls",
            hint="install gbndsl with its `lsp` extra, or run: pip install pygls",
        ) from None
    create_server().start_io()
