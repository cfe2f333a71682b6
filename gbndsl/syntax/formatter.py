"""The canonical layout. Only spaces, line breaks and separators change, never a word or digit.

Nothing is aligned or wrapped, so the layout of a line never depends on its neighbours.
"""

from __future__ import annotations

import re
from itertools import takewhile

from gbndsl.core.diagnostics import GbnError, SourceText
from gbndsl.core.sources import collector_paused
from gbndsl.syntax.parser import parse
from gbndsl.syntax.statements import Declaration, DiscreteNode, GaussianNode, NoisyNode, Statement
from gbndsl.syntax.tokens import BREAK, COMMENT, Token, first_offset, is_name, scan

_INDENT = "  "
_LAYOUT = (BREAK, COMMENT)
_WORD = r"[\w.]++"
_NUMBER = r"[-+\w.]++"
_WORDS = f"{_WORD}(?:, {_WORD})*+"
_NUMBERS = f"{_NUMBER}(?:, {_NUMBER})*+"
# The commonest statements, already laid out: they need not be taken apart.
_TIDY = re.compile(
    rf"arc {_WORD} -> {_WORD}(?: = {_NUMBER})?"
    rf"|node {_WORD} \{{ {_WORD} = {_NUMBER}, {_WORD} = {_NUMBER} \}}"
    rf"|node {_WORD} \[{_WORDS}\] given {_WORDS} \{{(?:\n  {_WORDS}: {_NUMBERS})++\n\}}"
)


def format_text(source: SourceText) -> str:
    """The text in canonical layout, with its own line ending. Raises on a syntax mistake."""
    text = source.text.replace("\r\n", "\n").replace("\r", "\n")
    with collector_paused():
        document = parse(SourceText(source.path, text))
        if document.diagnostics:
            raise GbnError(
                parse(source).diagnostics if "\r" in source.text else document.diagnostics
            )
        page = _Page(text)
        position = mark = first_offset(text)
        for statement in document.statements:
            _, start, end = statement.span
            page.layout_between(position, start)
            if _TIDY.fullmatch(text, start, end):
                page.write(text[start:end])
            else:
                _lay_out(statement, page)
            position = end
        page.layout_between(position, len(text))
    return text[:mark] + page.finish().replace("\n", line_ending(source.text))


def line_ending(text: str) -> str:
    """The ending that most lines have."""
    pairs = text.count("\r\n")
    counts = {"\n": text.count("\n") - pairs, "\r\n": pairs, "\r": text.count("\r") - pairs}
    return max(counts, key=counts.__getitem__)


class _Page:
    """The lines written so far. Line breaks are held back until something follows them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.indent = 0
        self.breaks = 0
        self._lines: list[list[str]] = []
        self._may_space = False

    def write(self, word: str, gap: str = "") -> None:
        if self.breaks or not self._lines:
            if self.breaks > 1 and self._may_space and word not in ("}", ")", "]"):
                self._lines.append([])
            self._lines.append([_INDENT * self.indent, word])
            self.breaks = 0
            self._may_space = True
        else:
            self._lines[-1] += gap, word
        if word in ("{", "(", "["):
            self._may_space = False
        elif word[0] != "#":
            self._may_space = True

    def layout(self, token: Token) -> None:
        if token[0] == BREAK:
            self.breaks += 1
        else:
            self.write(self.text[token[1] : token[2]].rstrip(), "  ")

    def layout_between(self, start: int, end: int) -> None:
        if end == start + 1 and self.text[start] == "\n":
            self.breaks += 1
            return
        for token in takewhile(lambda token: token[0] in _LAYOUT, scan(self.text, start)):
            self.layout(token)

    def finish(self) -> str:
        return "".join("".join(line) + "\n" for line in self._lines)


def _lay_out(statement: Statement, page: _Page) -> None:
    _, start, end = statement.span
    tokens = list(takewhile(lambda token: token[1] < end, scan(page.text, start)))
    kinds = [token[0] for token in tokens]
    if "{" not in kinds:
        _write_run(tokens, page, continuation=2)
        return
    brace = heading_end = kinds.index("{")
    while kinds[heading_end - 1] in _LAYOUT:
        heading_end -= 1
    _write_run(tokens[:heading_end], page, continuation=2)
    page.write("{", " ")
    above = tokens[heading_end:brace]  # comments above a brace on its own line move below it
    body = (above if COMMENT in kinds[heading_end:brace] else []) + tokens[brace + 1 : -1]
    _write_block(statement, body, page)


def _write_block(statement: Statement, body: list[Token], page: _Page) -> None:
    kinds = {token[0] for token in body}
    has_rows = _has_rows(statement)
    is_numbers = isinstance(statement, GaussianNode) or (
        isinstance(statement, DiscreteNode) and "=" not in kinds
    )
    if kinds <= {BREAK}:
        page.write("}")
    elif not has_rows and COMMENT not in kinds and (is_numbers or BREAK not in kinds):
        items = [part for part in _split(body, ",") if part[0][0] != BREAK]
        for number, item in enumerate(items):
            if number:
                page.write(",")
            _write_run(item, page, first_gap=" ")
        page.write("}", " ")
    else:
        _write_lines(_split(body, BREAK if has_rows and not _is_noisy_or(statement) else ","), page)


def _write_lines(parts: list[list[Token]], page: _Page) -> None:
    page.indent = 1
    for part in parts:
        if part[0][0] in _LAYOUT:
            page.layout(part[0])
        else:
            page.breaks = page.breaks or 1
            _write_run(part, page)
    page.indent, page.breaks = 0, 1
    page.write("}")


def _has_rows(statement: Statement) -> bool:
    return isinstance(statement, Declaration) and bool(statement.given)


def _is_noisy_or(statement: Statement) -> bool:
    return isinstance(statement, NoisyNode) and statement.gate == "noisy_or"


def _split(body: list[Token], separator: str) -> list[list[Token]]:
    """The items of a block, without their commas. Each line break and comment stands alone."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in body:
        kind = token[0]
        depth += (kind in "([") - (kind in ")]")
        if depth or kind not in (separator, *_LAYOUT):
            parts[-1].append(token)
        else:
            parts += [[]] if kind == "," else [[token], []]
    return [part[:-1] if part[-1][0] == "," else part for part in parts if part]


def _write_run(
    tokens: list[Token], page: _Page, first_gap: str = "", continuation: int = 0
) -> None:
    """Tokens with canonical spaces. Line breaks stay, indented by the brackets around them."""
    base, depth, previous = page.indent, 0, ""
    for number, token in enumerate(tokens):
        kind = token[0]
        depth -= kind in ")]"
        if number:
            page.indent = base + (depth or continuation * (kind not in ")]"))
        if kind in _LAYOUT:
            page.layout(token)
            page.breaks = min(page.breaks, 1)
        elif kind != "," or tokens[number + 1][0] not in ")]":
            gap = _gap(previous, kind, number == 1) if number else first_gap
            page.write(page.text[token[1] : token[2]], gap)
            previous = kind
        depth += kind in "(["
    page.indent = base


def _gap(previous: str, kind: str, is_second: bool) -> str:
    if previous in "([/@" or kind in ")],:/@":
        return ""
    is_call = kind == "(" and not is_second and previous not in ("not", "and", "or")
    return "" if is_call and is_name(previous) else " "
