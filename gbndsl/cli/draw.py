"""`gbnc draw`."""

from __future__ import annotations

import click

from gbndsl.cli.common import FILE, example, warn
from gbndsl.cli.options import evidence_option


@click.command(
    epilog=example(
        "gbnc draw model.gbn -o model.svg",
        "gbnc draw alarm.bif --focus HR --depth 2 --evidence 'BP = LOW' -o heart.svg",
        "gbnc draw scenario.gbn --scenario weaker --format mermaid",
    )
)
@click.argument("path", metavar="FILE", type=FILE)
@click.option("-o", "--output", metavar="OUT", type=FILE, help="An .svg, .dot or .mmd file.")
@click.option(
    "--format",
    "form",
    type=click.Choice(("svg", "dot", "mermaid"), case_sensitive=False),
    help="Print the drawing, in this form, instead.",
)
@click.option("--focus", metavar="NODE", multiple=True, help="Draw only what is near this node.")
@click.option("--depth", metavar="ARCS", default=1, help="How near, with --focus; 1 unless given.")
@click.option("--scenario", metavar="NAME", help="Show this scenario's edits.")
@evidence_option
@click.option("--max-nodes", metavar="N", type=int, help="Draw up to this many nodes.")
def command(
    path: str,
    output: str | None,
    form: str | None,
    focus: tuple[str, ...],
    depth: int,
    scenario: str | None,
    evidence: tuple[str, ...],
    max_nodes: int | None,
) -> None:
    """Draw a network as SVG, DOT or Mermaid.

    An arc is wider the more it costs to remove, blue if positive and orange if negative. A network
    of over 120 nodes is drawn around its edits, its evidence or its costliest arcs.
    """
    if (output is None) == (form is None):
        raise click.UsageError("give either -o and a file to write, or --format to print")
    from gbndsl.api.draw import draw

    drawing = draw(
        path,
        output,
        focus=focus,
        depth=depth,
        scenario=scenario,
        evidence=evidence,
        max_nodes=max_nodes,
    )
    if form:
        click.echo(getattr(drawing, form).encode("utf-8"), nl=False)
    warn(drawing.warnings)
