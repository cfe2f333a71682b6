"""Finds the mistakes in a loop by reading its statements one at a time."""

from __future__ import annotations

import re
from functools import lru_cache

from gbndsl.core import limits
from gbndsl.core.diagnostics import Diagnostic, SourceText, Span
from gbndsl.syntax.builder import Builder, build
from gbndsl.syntax.hints import unclosed
from gbndsl.syntax.recovery import Examination, FaultyStatement
from gbndsl.syntax.terms import TOO_DEEP_MESSAGE
from gbndsl.syntax.tokens import Token, next_statement, scan, statement_tokens

# How other languages end a loop that has no opening brace.
_FOREIGN_END = re.compile(r"\}|(?:end(?: ?for)?|done|next)\b")


def examine_statement(source: SourceText, start: int, depth: int = 0) -> FaultyStatement:
    """The mistakes of any statement, which stands inside `depth` loops."""
    examination = Examination(source, start, in_loop=depth > 0)
    if examination.keyword != "for":
        found = examination.run()
        if depth:  # the builder sees mistakes that the grammar does not
            builder = Builder(source)
            tokens = statement_tokens(source.text, start, in_loop=True)
            if build("statement", tokens, builder)[0] is not None:
                return found._replace(diagnostics=builder.problems)
        return found
    brace = examination.read_loop_heading()
    found = FaultyStatement(examination.builder.problems, [], examination.end)
    closer = _closers(source.text).get(brace[1]) if brace else None
    if depth >= limits.NESTING_DEPTH:
        hint = "write fewer loops inside one another"
        found.diagnostics.append(Diagnostic(TOO_DEEP_MESSAGE, Span(source, start, start + 3), hint))
        return found._replace(end=closer or found.end)
    end = _read_body(source, start, found, closer is not None, depth + 1)
    following = next_statement(source.text, end)
    if source.text.startswith("}", following) and brace:
        if closer or _column(source, following) >= _indent(source, start):
            end = examination.read_after_loop(("}", following, following + 1))
            return found._replace(end=end)
    elif not brace and (last := _FOREIGN_END.match(source.text, following)):
        end = last.end() if _column(source, following) == _indent(source, start) else end
    # After another mistake, it may be that a broken statement took the brace for its own.
    if brace and not found.diagnostics:
        found.diagnostics.append(unclosed(source, brace))
    return found._replace(end=end)


def _read_body(
    source: SourceText, loop: int, found: FaultyStatement, is_closed: bool, depth: int
) -> int:
    """Adds to `found`, and returns where the body ends: without a brace, where its indent does."""
    text, end, indent = source.text, found.end, _indent(source, loop)
    while (start := next_statement(text, end)) < len(text) and text[start] != "}":
        is_outside = not is_closed and _column(source, start) <= indent
        if is_outside or len(found.diagnostics) >= limits.SYNTAX_MISTAKES:
            break
        inner = examine_statement(source, start, depth)
        found.diagnostics.extend(inner.diagnostics)
        found.declared.extend(inner.declared)
        end = inner.end
    return end


def _column(source: SourceText, offset: int) -> int:
    return source.position(offset)[1] - 1


def _indent(source: SourceText, offset: int) -> int:
    """That of the line which holds the offset."""
    line = source.line_starts[source.position(offset)[0] - 1]
    return _column(source, next_statement(source.text, line))


@lru_cache(maxsize=1)
def _closers(text: str) -> dict[int, int]:
    """For each opening brace that has a partner, where the partner ends."""
    openers: list[Token] = []
    closers = {}
    for token in scan(text):
        if token[0] == "{":
            openers.append(token)
        elif token[0] == "}" and openers:
            closers[openers.pop()[1]] = token[2]
    return closers
