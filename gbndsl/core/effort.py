"""How many draws a sampled answer takes, and who is told of its progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError

USUAL_DRAWS = 2**16
FEWEST_DRAWS = 1000
GROWN_DRAWS = 2**24  # an undecided assertion stops here
GROWTH = 4

Progress: TypeAlias = Callable[[str], AbstractContextManager[Callable[[float, float | None], None]]]
"""Given a description, a block that yields `update(done, total)`."""


class Effort(NamedTuple):
    """`asked` is `--draws`, which also lets a network of tables and linear nodes be sampled.

    Each of `sources` gets a coordinate of the draws whether or not the question needs it, so that
    networks with different nodes can share draws.
    """

    asked: int | None = None
    growth: int = 1
    sources: frozenset[str] = frozenset()
    seed: int = 0
    progress: Progress = lambda description: nullcontext(lambda done, total: None)

    @property
    def draws(self) -> int:
        return (self.asked or USUAL_DRAWS) * self.growth


_effort: ContextVar[Effort | None] = ContextVar("effort", default=None)


def current_effort() -> Effort:
    return _effort.get() or Effort()


@contextmanager
def effort(**changed: Any) -> Iterator[None]:
    """Change some fields of the `Effort` for the computations inside the block."""
    token = _effort.set(current_effort()._replace(**changed))
    try:
        yield
    finally:
        _effort.reset(token)


def draws(count: int) -> AbstractContextManager[None]:
    """Inside the block, sample with this many draws whatever cannot be answered exactly."""
    if not isinstance(count, Integral) or not FEWEST_DRAWS <= count <= limits.SIMULATED_DRAWS:
        raise GbnError(
            f"the number of draws must be a whole number from {FEWEST_DRAWS:,} to "
            f"{limits.SIMULATED_DRAWS:,}, not {count!r}"
        )
    return effort(asked=int(count))


def growing() -> Iterator[AbstractContextManager[None]]:
    """Blocks with ever more draws, from the present number up to the limit."""
    now = current_effort()
    yield nullcontext()
    while now.draws * GROWTH <= GROWN_DRAWS:
        now = now._replace(growth=now.growth * GROWTH)
        yield effort(growth=now.growth)
