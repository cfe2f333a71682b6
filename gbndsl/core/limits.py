"""The stated limits on input. Past one, gbnc refuses before it starts the work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gbndsl.core.diagnostics import Diagnostic, GbnError

MODEL_FILE_BYTES = 256 * 2**20
DECOMPRESSED_MODEL_BYTES = 256 * 2**20
SYNTAX_MISTAKES = 10_000  # in one file, before the rest is left unread
NESTING_DEPTH = 100
IMPORT_DEPTH = 100
EXPANDED_ITEMS = 10_000_000  # statements and arcs, once the loops are written out
GRID_POINTS = 100_000
SIMULATED_DRAWS = 1_000_000_000
TABLE_CELLS = 50_000_000
TABLE_AXES = 32
MIXTURE_COMPONENTS = 1_000_000
DATA_ROW_BYTES = 64 * 2**20
DATA_COLUMNS = 1_000_000
WORKBOOK_BYTES = 2**30  # unpacked
WORKBOOK_CELLS = 20_000_000
INFERRED_STATES = 1_000
ENSEMBLE_MEMBERS = 1_000
INFERENCE_CELLS = 1e11  # table cells visited in one exact discrete inference
FACTOR_WORK = 2e11  # multiplications in one sparse Gaussian factorisation: some minutes
DEFAULT_MEMORY_BYTES = 4 * 2**30
OUT_OF_MEMORY = Diagnostic("this machine ran out of memory", hint="set a lower --memory")

_memory = ContextVar("memory", default=DEFAULT_MEMORY_BYTES)


def memory_budget() -> int:
    """The bytes that one computation may allocate."""
    return _memory.get()


@contextmanager
def memory_limit(size: int) -> Iterator[None]:
    """Set the memory budget, in bytes, for the computations inside the block."""
    token = _memory.set(size)
    try:
        yield
    finally:
        _memory.reset(token)


def require_memory(size: float, purpose: str, remedy: str = "ask about fewer nodes") -> None:
    """Refuse an allocation over the budget; `purpose` is the subject of the message."""
    if size > memory_budget():
        raise GbnError(
            f"{purpose} needs {describe_bytes(size)}, over the memory budget of "
            f"{describe_bytes(memory_budget())}",
            hint=f"{remedy}, or raise the budget with --memory",
        )


def overflow(subject: str) -> GbnError:
    return GbnError(
        f"{subject} overflows: it is too large for double precision",
        hint="look for coefficients above 1 along a long chain, or use units nearer to 1",
    )


def describe_bytes(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"
