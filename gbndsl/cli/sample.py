"""`gbnc sample`."""

from __future__ import annotations

import os
import sys

import click

from gbndsl.cli.common import FILE, example, warn
from gbndsl.cli.options import output_option, rows_progress, scenario_option


@click.command(
    epilog=example(
        "gbnc sample machine.gbn -n 10000 --seed 1 -o rows.csv",
        'gbnc sample scenario.gbn -n 5 --evidence worn --do "X4 = 3" --scenario softer',
    )
)
@click.argument("file", type=FILE)
@click.option("-n", "--rows", type=click.IntRange(0), default=1000, help="1000 unless given.")
@click.option("--seed", type=click.IntRange(0), help="Unless given, one is drawn and reported.")
@click.option("--evidence", multiple=True, help='A name, or observations such as "X1 = 2".')
@click.option("--do", "forced", multiple=True, help='An intervention, such as "X4 = 3".')
@scenario_option
@output_option
def command(
    file: str,
    rows: int,
    seed: int | None,
    evidence: tuple[str, ...],
    forced: tuple[str, ...],
    scenario: str | None,
    output: str | None,
) -> None:
    """Draw random rows from a network, exactly, under any evidence."""
    from gbndsl.api.sample import sample
    from gbndsl.api.spec import Spec, load_program

    spec = Spec(load_program(file))
    warn(spec.warnings)
    used = int.from_bytes(os.urandom(4)) if seed is None else seed
    with rows_progress("Sampling", output) as update:
        sample(
            spec,
            rows,
            seed=used,
            evidence=evidence,
            do=forced,
            scenario=scenario,
            out=sys.stdout.buffer if output is None else output,
            progress=update,
        )
    if seed is None:
        click.echo(f"To draw these rows again, give --seed {used}", err=True)
