"""The `gbnc` command: its entry point. Each command reads its options, calls the API and prints."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from contextlib import suppress

from gbndsl.core.writing import OUTPUT_HINT, discard_output

_BUG_HINT = "this is a bug; GBNC_DEBUG=1 shows where"
_COLLECT_AFTER_ALLOCATIONS = 200_000


def main() -> None:
    # Imports and parsing make many objects and no garbage; collecting often only slows them.
    gc.set_threshold(_COLLECT_AFTER_ALLOCATIONS, 20, 20)
    _prepare_streams()
    statuses: list[int] = []
    atexit.register(_leave, statuses)  # before any library's handler, so that it runs after them
    try:
        _run()
    except SystemExit as end:
        if isinstance(end.code, int):
            statuses.append(end.code)
        raise


def _leave(statuses: list[int]) -> None:
    """Threads have ended by now. Freeing every object would add 6% to a small command."""
    if statuses:
        with suppress(OSError, ValueError):  # Python's own exit reports a failure to flush
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(statuses[0])


def _run() -> None:
    try:
        from gbndsl.app.cli.group import cli

        cli(prog_name="gbnc")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        # Python's own status for this is 1, which CI would read as a limit that failed.
        if os.environ.get("GBNC_DEBUG"):
            raise
        if isinstance(error, OSError):  # from printing the help, or another error
            message = f"cannot use the output: {error.strerror}\n  hint: {OUTPUT_HINT}"
        else:
            message = f"gbnc itself failed: {error!r}\n  hint: {_BUG_HINT}"
        with suppress(OSError):
            print(f"error: {message}", file=sys.stderr, flush=True)
        discard_output(sys.stdout, sys.stderr)
        sys.exit(2)


def _prepare_streams() -> None:
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # closed by whoever started the command
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file or pipe would get the locale's encoding, which on Windows is not UTF-8.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
