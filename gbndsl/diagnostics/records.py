"""The records that the terminal, CI formats and the editor all render."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple

from gbndsl.pickling import Uncached

LINE_BREAK = re.compile(r"\r\n?|\n")


class SourceText(Uncached):
    """The text of one file, with its own line endings. `path` is as users should see it."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text

    def __repr__(self) -> str:
        return f"SourceText({self.path!r})"

    @cached_property
    def line_starts(self) -> list[int]:
        lines = self.text.replace("\r\n", " \n").replace("\r", "\n").split("\n")
        return list(accumulate([len(line) + 1 for line in lines[:-1]], initial=0))

    def position(self, offset: int) -> tuple[int, int]:
        """The line and column of an offset, both from 1."""
        line = bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1] + 1

    def line_span(self, line: int) -> Span:
        """A whole line, counted from 1, without its ending."""
        starts = self.line_starts
        start = starts[min(line, len(starts)) - 1]
        end = starts[line] if line < len(starts) else len(self.text)
        while end > start and self.text[end - 1] in "\r\n":
            end -= 1
        return Span(self, start, end)


class Span(NamedTuple):
    """Characters `start` up to `end` of a file. Use an empty text where a file has no lines."""

    source: SourceText
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.position(self.start)[0]

    @property
    def column(self) -> int:
        return self.source.position(self.start)[1]

    @property
    def place(self) -> str:
        return f"{self.source.path}:{self.line}:{self.column}"


class Label(NamedTuple):
    """A second place that explains a mistake."""

    span: Span
    message: str


class Diagnostic(NamedTuple):
    """One mistake: what is wrong, where, and what to do about it."""

    message: str
    span: Span | None = None
    hint: str = ""
    related: tuple[Label, ...] = ()
    severity: Literal["error", "warning"] = "error"


def distinct(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Each mistake once, however many files import the one that holds it."""
    by_key = {(each.message, each.span and each.span.place): each for each in diagnostics}
    return tuple(by_key.values())


def errors_among(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [each for each in diagnostics if each.severity == "error"]


def whole_file(path: str) -> Span:
    """The place of a mistake that has no line."""
    return Span(SourceText(path, ""), 0, 0)
