"""`gbnc diff`."""

from __future__ import annotations

import click

from gbndsl.cli.common import (
    CI_FORMATS,
    FILE,
    all_option,
    example,
    format_option,
    print_forms,
    warn,
)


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
def command(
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
    from gbndsl.api.diff import review
    from gbndsl.report.verdict_data import verdict_forms

    verdict = review(list(paths), against, max_kl, strict, in_hook)
    if output_format == "html":
        from gbndsl.report.pictures.diff_page import render_diff_page

        click.echo(render_diff_page(verdict, show_all).encode("utf-8"), nl=False)
    else:
        print_forms(verdict_forms(verdict, show_all), output_format)
    warn(verdict.diagnostics)
    click.get_current_context().exit(verdict.exit_status)
