"""`gbnc query`."""

from __future__ import annotations

import click

from gbndsl.cli.common import CI_FORMATS, FILE, all_option, example, finish, format_option


@click.command(
    epilog=example(
        "gbnc query machine.gbn 'posterior(X7 | X1 = 2)' 'rank_arcs()'",
        "gbnc query alarm.bif 'P(HYPOVOLEMIA = TRUE | BP = LOW) < 0.5'",
    )
)
@click.argument("file", type=FILE)
@click.argument("expressions", nargs=-1, required=True)
@format_option(*CI_FORMATS)
@all_option
def command(file: str, expressions: tuple[str, ...], output_format: str, show_all: bool) -> None:
    """Evaluate expressions on a model in any readable format.

    An expression that compares with a number is an assertion.
    """
    from gbndsl.api.run import query_file

    finish(query_file(file, expressions), output_format, show_all)
