"""Edits to a text that leave the rest of it, line endings included, as it was."""

from __future__ import annotations

import re

from gbndsl.core.diagnostics import LINE_BREAK, SourceText, Span
from gbndsl.syntax.tokens import COMMENT, scan

_REST_OF_LINE = re.compile(r"[^\S\r\n]*+,?[^\S\r\n]*+(#[^\r\n]*+)?(\r\n?|\n|\Z)")
_BLANK_LINE = re.compile(r"[^\S\r\n]*+(?:\r\n?|\n)")


class Splice:
    """Edits are placed by the original offsets, and must not overlap. New lines end in \\n."""

    def __init__(self, source: SourceText) -> None:
        self.text = source.text
        first_break = LINE_BREAK.search(self.text)
        self._ending = first_break[0] if first_break else "\n"
        self._edits: list[tuple[int, int, str]] = []

    def result(self) -> str:
        pieces, position = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self.text[position:start], LINE_BREAK.sub(self._ending, text)]
            position = max(position, end)
        return "".join([*pieces, self.text[position:]])

    def replace(self, start: int, end: int, text: str) -> None:
        self._edits.append((start, end, text))

    def insert_before(self, span: Span, lines: str) -> None:
        indent = self._indent(span)
        text = f"{lines}\n".replace("\n", "\n" + ("  " if indent is None else indent))
        self.replace(span.start, span.start, text)

    def insert_after(self, span: Span, lines: str) -> None:
        """On the lines below, after any comment."""
        indent, rest = self._indent(span), _REST_OF_LINE.match(self.text, span.end)
        indent = "  " if indent is None else indent
        text = "\n".join(line and indent + line for line in LINE_BREAK.split(lines))
        if rest and rest[2]:
            self.replace(rest.end(), rest.end(), f"{text}\n")
        else:
            position = rest.end() if rest else span.end
            self.replace(position, position, f"\n{text}")

    def remove(self, span: Span) -> None:
        """With its lines if it has them to itself, and with an empty line if two would meet."""
        indent, rest = self._indent(span), _REST_OF_LINE.match(self.text, span.end)
        if indent is None or rest is None:
            self.replace(span.start, span.end, "")
            return
        start, end = span.start - len(indent), rest.end()
        self.replace(start, end, "")
        blank_above = re.search(
            r"(?:\n|\r(?!\n))(\r\n?|\n)\Z", self.text[max(0, start - 4) : start]
        )
        if (blank_below := _BLANK_LINE.match(self.text, end)) and (blank_above or not start):
            self.replace(end, blank_below.end(), "")
        elif blank_above and end == len(self.text):
            self.replace(start - len(blank_above[1]), start, "")

    def comment_out(self, span: Span) -> None:
        lines = LINE_BREAK.split(span.text)
        self.replace(span.start, span.end, "\n".join(f"# {line}".rstrip() for line in lines))

    def comment_after(self, span: Span) -> str:
        rest = _REST_OF_LINE.match(self.text, span.end)
        return (rest[1] or "").rstrip() if rest else ""

    def replace_body(self, statement: Span, start: int, body: str) -> None:
        """Replace a statement from `start` on. The comments that were inside move above it."""
        old = self.text[start : statement.end]
        if "#" in old:
            for kind, first, last in scan(old):
                if kind == COMMENT:
                    self.insert_before(statement, old[first:last])
        self.replace(start, statement.end, body)

    def _indent(self, span: Span) -> str | None:
        """None if something stands before it on its line."""
        start = span.start
        while start and self.text[start - 1] not in "\r\n" and self.text[start - 1].isspace():
            start -= 1
        is_first = not start or self.text[start - 1] in "\r\n"
        return self.text[start : span.start] if is_first else None
