"""Options of the commands that draw, or that read or write rows."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click

from gbndsl.cli.common import FILE, progress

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


def rows_progress(description: str, output: str | None) -> AbstractContextManager[Any]:
    """No bar is drawn among rows that go to the same terminal."""
    if output is None and sys.stdout.isatty():
        return nullcontext(lambda done, total: None)
    return progress(description)
