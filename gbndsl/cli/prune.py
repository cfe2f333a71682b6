"""`gbnc prune`."""

from __future__ import annotations

import click

from gbndsl.cli.common import FILE, all_option, emit, example, format_option, warn


@click.command(epilog=example("gbnc prune machine.gbn --max-kl 1 --keep-connected -o simple.gbn"))
@click.argument("file", type=FILE)
@click.option("--max-kl", metavar="X", type=float, required=True, help="The budget, in nats.")
@click.option("-o", "--output", metavar="OUT", type=FILE, help="The file to write; else none is.")
@click.option("--refit", is_flag=True, help="Refit each child. Tables are always refitted.")
@click.option("--keep-connected", is_flag=True, help="Do not split the graph into more pieces.")
@format_option()
@all_option
def command(
    file: str,
    max_kl: float,
    output: str | None,
    refit: bool,
    keep_connected: bool,
    output_format: str,
    show_all: bool,
) -> None:
    """Remove as many arcs as a KL budget allows.

    Shows the arcs and the true KL(declared ‖ pruned) of removing them all, which is never above
    the budget.
    """
    from gbndsl.api.prune import prune

    edit = prune(file, max_kl, output, refit=refit, keep_connected=keep_connected)
    emit([edit.result], output_format, show_all)
    warn(edit.warnings)
