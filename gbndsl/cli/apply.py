"""`gbnc apply`."""

from __future__ import annotations

import click

from gbndsl.cli.common import FILE, all_option, emit, example, format_option, warn


@click.command(epilog=example("gbnc apply scenario.gbn softer -o softer.gbn"))
@click.argument("file", type=FILE)
@click.argument("scenario")
@click.option("-o", "--output", metavar="OUT", type=FILE, required=True, help="The file to write.")
@format_option()
@all_option
def command(file: str, scenario: str, output: str, output_format: str, show_all: bool) -> None:
    """Write a scenario into the text, and show its KL.

    Only what the scenario changes is rewritten. Scenarios and questions that no longer make
    sense are commented out, each with a warning. OUT may be FILE.
    """
    from gbndsl.api.apply import apply

    edit = apply(file, scenario, output)
    emit([edit.result], output_format, show_all)
    warn(edit.warnings)
