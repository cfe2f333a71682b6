"""`gbnc convert`."""

from __future__ import annotations

import click

from gbndsl.cli.common import FILE, example, warn


@click.command(epilog=example("gbnc convert ecoli70.rds ecoli70.gbn", "gbnc convert a.gbn a.bif"))
@click.argument("source", metavar="IN", type=FILE)
@click.argument("output", metavar="OUT", type=FILE)
def command(source: str, output: str) -> None:
    """Write a network in another format, chosen by OUT's extension.

    Reads and writes .gbn, .json (pgmpy), .bif, .xml (XMLBIF), .net (Hugin), .xdsl (GeNIe) and
    .uai. Also reads bnlearn's .rda and .rds, and writes .dot.
    """
    from gbndsl.api.convert import convert

    warn(convert(source, output))
