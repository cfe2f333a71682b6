"""`gbnc fit`."""

from __future__ import annotations

import click

from gbndsl.cli.common import FILE, all_option, emit, example, format_option, progress, warn
from gbndsl.cli.options import decimal_option
from gbndsl.cli.panics import panics_hidden


@click.command(epilog=example("gbnc fit structure.gbn survey.csv -o fitted.gbn"))
@click.argument("file", type=FILE)
@click.argument("data", type=FILE)
@click.option("-o", "--output", type=FILE, metavar="OUT.gbn", help="Save the fitted model.")
@click.option(
    "--prior",
    type=float,
    default=1.0,
    metavar="ROWS",
    help="Imagined rows spread evenly over each table: 1 unless given, 0 for maximum likelihood.",
)
@decimal_option
@format_option()
@all_option
def command(
    file: str,
    data: str,
    output: str | None,
    prior: float,
    decimal: str | None,
    output_format: str,
    show_all: bool,
) -> None:
    """Estimate a model's numbers from a table, and change nothing else in its text."""
    from gbndsl.api.fit import fit

    with panics_hidden(data), progress("Fitting") as update:
        fitted = fit(file, data, prior=prior, decimal=decimal, out=output, progress=update)
    warn(fitted.warnings)
    emit([fitted.result], output_format, show_all)
