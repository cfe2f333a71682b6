"""`gbnc fmt`."""

from __future__ import annotations

import sys

import click

from gbndsl import limits
from gbndsl.cli.common import FILE, example, say, warn
from gbndsl.diagnostics import printable


@click.command(epilog=example("gbnc fmt model.gbn", "gbnc fmt --check models/"))
@click.argument("files", nargs=-1, required=True, type=FILE)
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if a file would change.")
@click.pass_context
def command(ctx: click.Context, files: tuple[str, ...], check: bool) -> None:
    """Give .gbn files the canonical layout.

    Comments, digits and line endings are kept. A folder stands for the .gbn files under it, and
    - reads standard input and writes standard output.
    """
    from gbndsl.api.fmt import format_files
    from gbndsl.names import counted

    if files == ("-",):
        ctx.exit(_format_stream(check))
    changed, unchanged, diagnostics = format_files(files, check)
    verb = "would reformat" if check else "reformatted"
    lines = [f"{verb} {printable(path)}" for path in changed]
    if unchanged:
        lines.append(f"{counted(len(unchanged), 'file')} already formatted")
    say("\n".join(lines))
    warn(diagnostics)
    ctx.exit(2 if diagnostics else int(check and bool(changed)))


def _format_stream(check: bool) -> int:
    from gbndsl.api.fmt import format_bytes
    from gbndsl.sources.reading import require_size

    data = sys.stdin.buffer.read(limits.MODEL_FILE_BYTES + 1)
    require_size(len(data), limits.MODEL_FILE_BYTES, "standard input")
    tidy = format_bytes(data, "<stdin>")
    if not check:
        click.echo(tidy, nl=False)
    elif tidy != data:
        say("would reformat <stdin>")
    return int(check and tidy != data)
