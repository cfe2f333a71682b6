"""Collecting the mistakes of one network, and wording those that several checks share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from gbndsl.arrays import Bools
from gbndsl.diagnostics import Diagnostic, Label, Span

MOST_OF_A_KIND = 1000
_MOST_UNKNOWNS = 5
_FIT_HINT = "`gbnc fit FILE DATA -o OUT` estimates it from data"


class Mistakes:
    """`broken` holds the nodes whose stand-in differs in shape from what was meant."""

    def __init__(self, allow_unknown: bool = False) -> None:
        self.allow_unknown = allow_unknown
        self.found: list[Diagnostic] = []
        self.broken: set[str] = set()
        self._unknowns: list[Diagnostic] = []
        self._unknown_count = 0

    def add(self, message: str, span: Span | None, hint: str, *related: Label) -> None:
        self.found.append(Diagnostic(message, span, hint, related))

    def fixed_but_unknown(self, span: Span) -> None:
        self.add("`?` cannot be `fixed`", span, "write the number, or remove `fixed` to fit it")

    def twice(self, message: str, span: Span | None, first: Span | None, hint: str) -> None:
        related = (Label(first, "the first is here"),) if first else ()
        self.found.append(Diagnostic(message, span, hint, related))

    def each(self, wrong: Bools, locate: Callable[[int], Span | None]) -> Iterator[int]:
        """The positions to report. A table that is wrong throughout is cut short with a count."""
        positions = np.flatnonzero(wrong)
        yield from positions[:MOST_OF_A_KIND].tolist()
        if len(positions) > MOST_OF_A_KIND:
            self.add(
                f"{len(positions) - MOST_OF_A_KIND:,} more mistakes of the kind above start here",
                locate(int(positions[MOST_OF_A_KIND])),
                "correct the earlier ones, then check again",
            )

    def unknown(self, gaps: Bools, describe: Callable[[int], tuple[str, Span | None]]) -> None:
        """Numbers left for `fit`. `describe` gives the subject and place of a position."""
        if self.allow_unknown:
            return
        positions = np.flatnonzero(gaps)
        self._unknown_count += len(positions)
        for position in positions[: _MOST_UNKNOWNS - len(self._unknowns)].tolist():
            subject, span = describe(position)
            if span is None:
                self._unknowns.append(Diagnostic(f"{subject} is NaN", hint="give a finite number"))
            else:
                hint = f"write it in, or keep it open: {_FIT_HINT}"
                self._unknowns.append(Diagnostic(f"{subject} is not given", span, hint))

    def diagnostics(self) -> list[Diagnostic]:
        """A structure that awaits fitting is one mistake, not one for each of its numbers."""
        if self._unknown_count <= _MOST_UNKNOWNS:
            return self.found + self._unknowns
        first = self._unknowns[0]
        message = f"{first.message}, and {self._unknown_count - 1:,} more numbers are missing"
        return [*self.found, first._replace(message=message)]


def repeats(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The position of each text that came before, with that of its first appearance."""
    if len(set(texts)) < len(texts):
        seen: dict[str, int] = {}
        for position, text in enumerate(texts):
            if (first := seen.setdefault(text, position)) != position:
                yield position, first


def in_reading_order(
    diagnostics: Iterable[Diagnostic], paths: Sequence[str] = ()
) -> list[Diagnostic]:
    """By file, then by position; each once."""
    rank = {path: position for position, path in enumerate(paths)}

    def place(diagnostic: Diagnostic) -> tuple[int, str, int]:
        span = diagnostic.span
        if span is None:
            return len(rank), "", 0
        return rank.get(span.source.path, len(rank)), span.source.path, span.start

    return sorted(dict.fromkeys(diagnostics), key=place)
