"""`gbnc check`."""

from __future__ import annotations

import click

from gbndsl.cli.common import CI_FORMATS, FILE, example, finish, format_option


@click.command(epilog=example("gbnc check scenario.gbn", "gbnc check models/ --format github"))
@click.argument("files", nargs=-1, required=True, type=FILE)
@format_option(*CI_FORMATS)
def command(files: tuple[str, ...], output_format: str) -> None:
    """Report every mistake, and compute nothing.

    A fragment that is incomplete alone is checked through the given files that import it.
    """
    from gbndsl.api.run import check_files

    finish(check_files(files), output_format)
