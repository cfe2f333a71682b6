"""`gbnc compile`."""

from __future__ import annotations

import click

from gbndsl.cli.common import FILE, all_option, emit, example, format_option, warn


@click.command(epilog=example("gbnc compile machine.gbn --sigma -o machine.npz"))
@click.argument("file", type=FILE)
@click.option("-o", "--output", type=FILE, metavar="OUT.npz", help="Save the arrays for numpy.")
@click.option("--sigma", is_flag=True, help="Include the covariance matrix, which is dense.")
@format_option()
@all_option
def command(file: str, output: str | None, sigma: bool, output_format: str, show_all: bool) -> None:
    """Show or save a Gaussian network's matrix form: order, mu, B and D."""
    from gbndsl.api.matrix import matrix_form
    from gbndsl.api.spec import load_program

    program = load_program(file)
    warn(program.diagnostics)
    form = matrix_form(program.model, sigma)
    if output is None:
        emit([form.as_result()], output_format, show_all)
    else:
        form.save(output)
