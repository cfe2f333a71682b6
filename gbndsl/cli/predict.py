"""`gbnc predict`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

import click

from gbndsl.cli.common import FILE, emit, example, format_option, warn
from gbndsl.cli.options import decimal_option, output_option, rows_progress, scenario_option
from gbndsl.cli.panics import panics_hidden


@click.command(epilog=example("gbnc predict asia.gbn cases.csv --target Cancer -o risks.csv"))
@click.argument("file", type=FILE)
@click.argument("data", type=FILE)
@click.option(
    "--target", "targets", multiple=True, metavar="NODE", help="A node to predict; may be repeated."
)
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy this column to the output.")
@scenario_option
@output_option
@decimal_option
@format_option()
def command(
    file: str,
    data: str,
    targets: tuple[str, ...],
    keep: tuple[str, ...],
    scenario: str | None,
    output: str | None,
    decimal: str | None,
    output_format: str,
) -> None:
    """Give each row's posterior for the targets, and its log-likelihood.

    FILE is a model or an ensemble. Where the data has the targets, they are hidden and then
    used to score the posteriors.
    """
    from gbndsl.api.predict import predict

    with panics_hidden(data), rows_progress("Predicting", output) as update:
        prediction = predict(
            file,
            data,
            targets,
            scenario=scenario,
            keep=keep,
            decimal=decimal,
            out=sys.stdout.buffer if output is None else output,
            progress=update,
        )
    warn(prediction.warnings)
    with redirect_stdout(sys.stderr if output is None else sys.stdout):
        emit([prediction.result], output_format)
