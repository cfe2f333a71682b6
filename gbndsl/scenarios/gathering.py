"""Gathering the mistakes of several steps, instead of stopping at the first."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from gbndsl.diagnostics import Diagnostic, GbnError

Item = TypeVar("Item")
Found = TypeVar("Found")


def already_reported() -> GbnError:
    """Stops the work on something that rests on an earlier mistake, and adds no message."""
    return GbnError(())


class Mistakes:
    """Each `with` block runs up to its first mistake. One that is found twice is kept once."""

    def __init__(self) -> None:
        self.found: dict[Diagnostic, None] = {}
        self.failed = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, GbnError):
            self.add(error)
        return isinstance(error, GbnError)

    def add(self, error: GbnError) -> None:
        self.failed = True
        self.found.update(dict.fromkeys(error.diagnostics))

    def each(self, read: Callable[[Item], Found], items: Iterable[Item]) -> list[Found]:
        """What could be read of the items."""
        results = []
        for item in items:
            with self:
                results.append(read(item))
        return results

    def raise_any(self) -> None:
        if self.failed:
            raise GbnError(self.found)


def read_all(read: Callable[[Item], Found], items: Iterable[Item]) -> list[Found]:
    """Every item, or one error that holds the mistakes of all."""
    mistakes = Mistakes()
    results = mistakes.each(read, items)
    mistakes.raise_any()
    return results
