"""`gbnc lsp`."""

from __future__ import annotations

import click

from gbndsl.cli.common import example
from gbndsl.diagnostics import GbnError


@click.command(epilog=example("gbnc lsp"))
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some editors add it
def command() -> None:
    """Serve an editor by the Language Server Protocol.

    The editor starts this command, and talks to it over standard input and output.
    """
    try:
        from gbndsl.lsp.server import create_server
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("pygls", "lsprotocol"):
            raise
        raise GbnError(
            "the language server needs the package pygls",
            hint="install gbndsl with its `lsp` extra, or run: pip install pygls",
        ) from None
    create_server().start_io()
