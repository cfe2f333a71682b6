"""`gbnc run`."""

from __future__ import annotations

import click

from gbndsl.cli.common import CI_FORMATS, FILE, all_option, example, finish, format_option


@click.command(epilog=example("gbnc run scenario.gbn", "gbnc run models/ --format junit"))
@click.argument("files", nargs=-1, required=True, type=FILE)
@format_option(*CI_FORMATS)
@all_option
def command(files: tuple[str, ...], output_format: str, show_all: bool) -> None:
    """Evaluate queries and assertions.

    A file with no query also gets an overview: its marginals, each evidence's posterior and
    each scenario's KL. A folder stands for the .gbn files under it.
    """
    from gbndsl.api.run import run_files

    finish(run_files(files), output_format, show_all)
