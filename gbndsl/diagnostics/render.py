"""Diagnostics as plain text, and the one exception that carries them."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable

from gbndsl.diagnostics.records import Diagnostic, Span

Paint = Callable[[str, str], str]

_EXCERPT_REACH = 80


class GbnError(Exception):
    """Input that cannot be evaluated. Holds every mistake found, in `diagnostics`."""

    def __init__(
        self, problem: str | Iterable[Diagnostic], span: Span | None = None, hint: str = ""
    ) -> None:
        found = (Diagnostic(problem, span, hint),) if isinstance(problem, str) else tuple(problem)
        super().__init__(found)
        self.diagnostics: tuple[Diagnostic, ...] = found

    def __str__(self) -> str:
        return "\n\n".join(map(render_diagnostic, self.diagnostics))

    @property
    def reason(self) -> str:
        """The first mistake's message, for a sentence that quotes it."""
        return self.diagnostics[0].message

    def reworded(self, before: str = "", after: str = "") -> GbnError:
        """The same mistakes, with this text around each message."""
        return type(self)(
            each._replace(message=before + each.message + after) for each in self.diagnostics
        )

    def at(self, span: Span | None) -> GbnError:
        """The same mistakes, placed here unless they already have a place."""
        return type(self)(each._replace(span=each.span or span) for each in self.diagnostics)


class ImpossibleEvidence(GbnError):
    """The network gives the evidence no probability."""


def printable(text: str) -> str:
    """Users' text with control characters escaped, so that it cannot drive a terminal or log."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def display_width(text: str) -> int:
    """The columns that text takes on a terminal."""
    if text.isascii():
        return len(text)
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def unpainted(text: str, role: str) -> str:
    return text


def render_diagnostic(diagnostic: Diagnostic, paint: Paint = unpainted) -> str:
    """`paint(text, role)` colours the parts; roles are error, warning, note and strong."""
    severity = diagnostic.severity
    lines = _located(diagnostic.span, severity, diagnostic.message, paint)
    for label in diagnostic.related:
        lines += _located(label.span, "note", label.message, paint)
    if diagnostic.hint:
        lines.append(f"  {paint('hint:', 'note')} {printable(diagnostic.hint)}")
    return "\n".join(lines)


def _located(span: Span | None, role: str, message: str, paint: Paint) -> list[str]:
    heading = f"{paint(role + ':', role)} {printable(message)}"
    if span is None:
        return [heading]
    heading = f"{paint(printable(span.place) + ':', 'strong')} {heading}"
    if not span.source.text:
        return [heading]
    before, marked, after = _excerpt(span)
    number = f"{span.line:>5}"
    carets = paint("^" * max(1, display_width(marked)), role)
    return [
        heading,
        f"{number} | {before}{marked}{after}".rstrip(),
        f"{' ' * len(number)} | {' ' * display_width(before)}{carets}",
    ]


def _excerpt(span: Span) -> tuple[str, str, str]:
    """The text before, in and after the span on its first line, with long lines cut."""
    source, line_start, line_end = span.source.line_span(span.line)
    start = min(span.start, line_end)
    end = max(start, min(span.end, line_end, start + _EXCERPT_REACH))
    left, right = max(line_start, start - _EXCERPT_REACH), min(line_end, end + _EXCERPT_REACH)
    before, marked, after = (
        printable(source.text[low:high].replace("\t", "    "))
        for low, high in ((left, start), (start, end), (end, right))
    )
    return "..." * (left > line_start) + before, marked, after + "..." * (right < line_end)
