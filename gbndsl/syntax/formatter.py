"""The canonical layout. Only spaces, line breaks and separators change, never a word or digit.

Nothing is aligned or wrapped, so the layout of a line never depends on its neighbours.
"""

from __future__ import annotations

import re
from itertools import takewhile

from gbndsl.core.diagnostics import GbnError, SourceText
from gbndsl.core.sources import collector_paused
from gbndsl.syntax.builder import Stack, advance, expected, initial
from gbndsl.syntax.parser import parse
from gbndsl.syntax.statements import (
    ArcEdit,
    Declaration,
    DiscreteNode,
    GaussianNode,
    Loop,
    NoisyNode,
    ScenarioBlock,
    Statement,
)
from gbndsl.syntax.tokens import (
    BREAK,
    COMMENT,
    NAME,
    NUMBER,
    Token,
    awaits_operand,
    first_offset,
    scan,
    statement_tokens,
)

_INDENT = "  "
_INNER_COMMA = "INNER_COMMA"
_LAYOUT = (BREAK, COMMENT)
_WORD = r"[\w.]++"
_NUMBER = r"[-+]?[0-9.]++(?:[eE][-+]?[0-9]++)?"
_WORDS = f"{_WORD}(?>(?:, {_WORD})*)"
_NUMBERS = f"{_NUMBER}(?>(?:, {_NUMBER})*)"
# The commonest statements, already laid out: they need not be taken apart.
_TIDY = re.compile(
    rf"arc {_WORD} -> {_WORD}(?: = {_NUMBER})?"
    rf"|node {_WORD} \{{ {_WORD} = {_NUMBER}, {_WORD} = {_NUMBER} \}}"
    rf"|node {_WORD} \[{_WORDS}\] given {_WORDS} \{{(?>(?:\n  {_WORDS}: {_NUMBERS})+)\n\}}"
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
        mark = first_offset(text)
        _write_statements(document.statements, mark, len(text), page)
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
        self.tight: set[int] = set()  # where the statement has tokens with no space before them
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


def _write_statements(statements: tuple[Statement, ...], start: int, end: int, page: _Page) -> None:
    """The statements between two offsets, with the comments and blank lines around them."""
    for statement in statements:
        _, first, last = statement.span
        page.layout_between(start, first)
        if not page.indent and _TIDY.fullmatch(page.text, first, last):
            page.write(page.text[first:last])
        else:
            if not page.indent:
                _find_gaps(first, page)
            _lay_out(statement, page)
        start = last
    page.layout_between(start, end)


def _find_gaps(start: int, page: _Page) -> None:
    """Asks the grammar which signs are unary, and which parentheses belong to a call."""
    tokens = list(statement_tokens(page.text, start))
    kinds = [*(kind for kind, _, _ in tokens), "", ""]
    page.tight = set()
    stack: Stack = initial("statement")
    for number, (kind, first, _) in enumerate(tokens[:-1]):
        following = tokens[number + 1][1]
        is_infix = kind in ("@", "^") or (kind == "/" and _is_fraction(kinds, number))
        if is_infix or kind in ")],:" or (kind == "(" and NAME not in expected(stack)):
            page.tight.add(first)
        if is_infix or kind in "([" or (kind in "+-" and NUMBER in expected(stack)):
            page.tight.add(following)
        stack = advance(stack, kind) or stack


def _is_fraction(kinds: list[str], slash: int) -> bool:
    below = slash + 1 + (kinds[slash + 1] in ("+", "-"))
    is_alone = kinds[slash - 2] not in ("^", "@", "/") and kinds[below + 1] != "^"
    return kinds[slash - 1] == NUMBER == kinds[below] and is_alone


def _lay_out(statement: Statement, page: _Page) -> None:
    _, start, end = statement.span
    tokens = list(takewhile(lambda token: token[1] < end, scan(page.text, start)))
    kinds = [token[0] for token in tokens]
    if "{" not in kinds:
        _write_run(tokens, page)
        return
    brace = heading_end = kinds.index("{")
    while kinds[heading_end - 1] in _LAYOUT:
        heading_end -= 1
    _write_run(tokens[:heading_end], page)
    page.write("{", " ")
    # Comments above a brace on its own line move below it.
    above = tokens[heading_end:brace] if COMMENT in kinds[heading_end:brace] else []
    body = above + tokens[brace + 1 : -1]
    if all(token[0] == BREAK for token in body):
        page.write("}")
    elif not isinstance(statement, Loop):
        _write_block(statement, body, page)
    elif _has_rows(statement) or any(token[0] in _LAYOUT for token in body):
        _write_loop(statement, above, tokens[brace][2], page)
    else:
        _lay_out(statement.body[0], page)
        page.write("}", " ")


def _write_loop(loop: Loop, above: list[Token], start: int, page: _Page) -> None:
    page.indent += 1
    for token in above:
        page.layout(token)
    if loop.body:
        page.layout_between(start, loop.body[0].span.start)
        page.breaks, start = page.breaks or 1, loop.body[0].span.start
    _write_statements(loop.body, start, loop.span.end - 1, page)
    page.indent, page.breaks = page.indent - 1, 1
    page.write("}")


def _write_block(statement: Statement, body: list[Token], page: _Page) -> None:
    kinds = {token[0] for token in body}
    has_rows = _has_rows(statement)
    if isinstance(statement, ScenarioBlock):
        body = _with_inner_commas(statement, body)
    is_numbers = isinstance(statement, GaussianNode) or (
        isinstance(statement, DiscreteNode) and "=" not in kinds
    )
    if not has_rows and COMMENT not in kinds and (is_numbers or BREAK not in kinds):
        items = [part for part in _split(body, ",") if part[0][0] != BREAK]
        for number, item in enumerate(items):
            if number:
                page.write(",")
            _write_run(item, page)
        page.write("}", " ")
    else:
        separator = BREAK if has_rows and not _is_noisy_or(statement) else ","
        _write_lines(_split(body, separator), page)


def _with_inner_commas(scenario: ScenarioBlock, body: list[Token]) -> list[Token]:
    """The commas of `correlation A, B` end no item, so they get a kind of their own."""
    targets = (each.target for each in scenario.edits if not isinstance(each, ArcEdit))
    lists = [each.span for each in targets if each.others]
    return [
        (_INNER_COMMA, start, end)
        if kind == "," and any(span.start < start < span.end for span in lists)
        else (kind, start, end)
        for kind, start, end in body
    ]


def _write_lines(parts: list[list[Token]], page: _Page) -> None:
    page.indent += 1
    for part in parts:
        if part[0][0] in _LAYOUT:
            page.layout(part[0])
        else:
            page.breaks = page.breaks or 1
            _write_run(part, page)
    page.indent, page.breaks = page.indent - 1, 1
    page.write("}")


def _has_rows(statement: Statement) -> bool:
    if isinstance(statement, Loop):
        return any(map(_has_rows, statement.body))
    return isinstance(statement, Declaration) and bool(statement.given)


def _is_noisy_or(statement: Statement) -> bool:
    return isinstance(statement, NoisyNode) and statement.gate == "noisy_or"


def _split(body: list[Token], separator: str) -> list[list[Token]]:
    """The items of a block, without their commas. Each line break and comment stands alone."""
    parts: list[list[Token]] = [[]]
    depth, recent = 0, ("", "", "")
    for token in body:
        kind = token[0]
        depth += (kind in "([") - (kind in ")]")
        is_continued = kind in _LAYOUT and awaits_operand(*recent)
        if not (kind == COMMENT or (kind == BREAK and (depth or is_continued))):
            recent = recent[1], recent[2], kind
        if depth or is_continued or kind not in (separator, *_LAYOUT):
            parts[-1].append(token)
        else:
            parts += [[]] if kind == "," else [[token], []]
    return [part[:-1] if part[-1][0] == "," else part for part in parts if part]


def _write_run(tokens: list[Token], page: _Page) -> None:
    """Tokens with canonical spaces. Line breaks stay, indented by the brackets around them."""
    base, depth = page.indent, 0
    for number, token in enumerate(tokens):
        kind = token[0]
        depth -= kind in ")]"
        if number:
            page.indent = base + (depth or 2 * (kind not in ")]"))
        if kind in _LAYOUT:
            page.layout(token)
            page.breaks = min(page.breaks, 1)
        elif kind != "," or tokens[number + 1][0] not in ")]":
            page.write(page.text[token[1] : token[2]], "" if token[1] in page.tight else " ")
        depth += kind in "(["
    page.indent = base
