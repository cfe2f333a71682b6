"""The `gbnc` command: each module reads its options, calls the API and prints."""

from __future__ import annotations

import gc
import io
import os
import sys

_COLLECT_AFTER_ALLOCATIONS = 20_000


def main() -> None:
    # Imports and parsing make many objects and no garbage; collecting often only slows them.
    gc.set_threshold(_COLLECT_AFTER_ALLOCATIONS, 20, 20)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        from gbndsl.cli.group import cli

        cli(prog_name="gbnc")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        # Python's own status for this is 1, which CI would read as a limit that failed.
        if os.environ.get("GBNC_DEBUG"):
            raise
        print(f"error: gbnc itself failed: {error!r}", file=sys.stderr)
        print("  hint: this is a bug; GBNC_DEBUG=1 shows where", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # skips a last collection of everything
