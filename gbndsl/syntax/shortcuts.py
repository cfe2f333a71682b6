"""Two quicker ways than the grammar to read the plain declarations that fill large files.

`Shortcuts` matches each with one regular expression, about ten times faster than going token by
token. `Reuse` copies those that a small edit did not touch. Neither adds to the language: the rest
is left to the grammar, and the tests hold all three routes to the same records.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cache
from typing import Any

from gbndsl.core.diagnostics import GbnError, SourceText, Span
from gbndsl.core.names import is_bare, normalise
from gbndsl.syntax.statements import (
    Arc,
    Attribute,
    DiscreteNode,
    Document,
    Entries,
    GaussianNode,
    IndexedName,
    Name,
    Number,
    Row,
    Statement,
)
from gbndsl.syntax.tokens import read_string, tables

_new: Callable[[Any, tuple[Any, ...]], Any] = tuple.__new__  # skips NamedTuple's Python frame
_GAP = r"(?:\s++|#[^\r\n]*+)*+"
_LINE_END = r"[ \t]*+(?![^\r\n#])"
_STATEMENT_END = rf"{_LINE_END}{_GAP}(?!\{{|given)"
# So few digits and so small an exponent that the value cannot leave the range of a float.
_NUMBER = r"-?[0-9]{1,20}+(?:\.[0-9]{1,24}+)?+(?:[eE](?:-[12][0-9]{2}|[+-]?[0-9]{1,2}))?"
_COMMA = r"[ \t]*+,[ \t]*+"


class _NotPlainError(Exception):
    """The grammar must judge this statement."""


class _Spellings(dict[str, str]):
    """The name that each token spells. Equal names share one string."""

    def __missing__(self, token: str) -> str:
        if token[0] == '"':
            try:
                name = read_string(token)
            except GbnError:
                raise _NotPlainError from None
        elif token.isascii() or is_bare(token):
            name = normalise(token)
        else:
            raise _NotPlainError
        self[token] = name
        return name


@cache
def _pattern(form: str) -> re.Pattern[str]:
    """Compiled on first use, since a file seldom has every form."""
    name = f"(?:{tables().patterns['NAME']}|{tables().patterns['STRING']})"
    state = rf"(?:[0-9]++|(?!else(?![\w.])){name})"
    states = f"{state}(?:{_COMMA}{state})*+"
    numbers = f"{_NUMBER}(?:{_COMMA}{_NUMBER})*+"
    attribute = rf"(mean|intercept|variance|sd)[ \t]*+=[ \t]*+({_NUMBER})"
    forms = {
        "arc": rf"arc[ \t]++({name})[ \t]*+->[ \t]*+({name})(?:[ \t]*+=[ \t]*+({_NUMBER}))?"
        + _STATEMENT_END,
        "gaussian": rf"node[ \t]++({name})[ \t]*+\{{\s*+{attribute}[ \t]*+[,\r\n]\s*+{attribute}"
        rf"[ \t]*+,?\s*+(\}}){_STATEMENT_END}",
        "heading": rf"node[ \t]++({name})[ \t]*+\[({states})\][ \t]*+"
        rf"(?:given[ \t]++({name}(?:{_COMMA}{name})*+)[ \t]*+)?\{{{_GAP}",
        "prior": rf"({numbers})\s*+(?=\}})",
        "row": rf"(?:({states})|else):[ \t]*+({numbers})(?:{_LINE_END}{_GAP}|[ \t]*+(?=\}}))",
        "closing": rf"\}}{_STATEMENT_END}",
        "label": f"[0-9]++|{name}",
    }
    return re.compile(forms[form])


class Shortcuts:
    def __init__(self, source: SourceText, statements: list[Statement]) -> None:
        self._source = source
        self._add = statements.append
        self._spellings = _Spellings()
        self._layouts: dict[str, list[tuple[str, int, int]]] = {}

    def read(self, position: int) -> int:
        """Add the run of plain statements that starts here; returns where it stops."""
        text = self._source.text
        while True:
            start = position
            if text.startswith("arc", position):
                position = self._arcs(position)
            elif text.startswith("node", position):
                position = self._discrete_nodes(self._gaussian_nodes(position))
            if position == start:
                return position

    def _arcs(self, position: int) -> int:
        source, spellings, add = self._source, self._spellings, self._add
        text, match = source.text, _pattern("arc").match
        while found := match(text, position):
            parent, child, number = found.groups()
            (_, following), (a, b), (c, end), (e, f) = found.regs
            try:
                parent = _new(Name, (spellings[parent], source, a, b))
                child = _new(Name, (spellings[child], source, c, end))
            except _NotPlainError:
                break
            if number:
                number, end = _new(Number, (float(number), source, e, f)), f
            span = _new(Span, (source, position, end))
            add(_new(Arc, (parent, child, number, span, False, (), ())))
            position = following
        return position

    def _gaussian_nodes(self, position: int) -> int:
        source, spellings, add = self._source, self._spellings, self._add
        text, match = source.text, _pattern("gaussian").match
        while found := match(text, position):
            name, key, number, second_key, second_number, _ = found.groups()
            (_, following), (a, b), (c, d), (e, f), (g, h), (i, j), (_, end) = found.regs
            try:
                name = _new(Name, (spellings[name], source, a, b))
            except _NotPlainError:
                break
            key = _new(Name, (spellings[key], source, c, d))
            number = _new(Number, (float(number), source, e, f))
            second_key = _new(Name, (spellings[second_key], source, g, h))
            second_number = _new(Number, (float(second_number), source, i, j))
            attributes = (
                _new(Attribute, (key, number, False)),
                _new(Attribute, (second_key, second_number, False)),
            )
            add(_new(GaussianNode, (name, attributes, _new(Span, (source, position, end)), (), ())))
            position = following
        return position

    def _discrete_nodes(self, position: int) -> int:
        while heading := _pattern("heading").match(self._source.text, position):
            try:
                position = self._discrete_node(heading)
            except _NotPlainError:
                break
        return position

    def _discrete_node(self, heading: re.Match[str]) -> int:
        (name,), states = self._names(heading, 1), self._names(heading, 2)
        given = self._names(heading, 3) if heading[3] else ()
        rows, end = (self._rows if given else self._prior)(heading.end())
        closing = _pattern("closing").match(self._source.text, end)
        if not closing or any(len(row[1][0]) > len(states) for row in rows):
            raise _NotPlainError
        span = Span(self._source, heading.start(), end + 1)
        self._add(DiscreteNode(name, states, given, tuple(rows), span))
        return closing.end()

    def _prior(self, position: int) -> tuple[list[Row], int]:
        found = _pattern("prior").match(self._source.text, position)
        if not found:
            raise _NotPlainError
        span = Span(self._source, *found.span(1))
        entries = Entries(tuple(map(float, found[1].split(","))), None, span)
        return [Row((), entries, False, span)], found.end()

    def _rows(self, position: int) -> tuple[list[Row], int]:
        source, match = self._source, _pattern("row").match
        rows = []
        while found := match(source.text, position):
            start, end = found.span(2)
            values = tuple(map(float, found[2].split(",")))
            entries = _new(Entries, (values, None, _new(Span, (source, start, end)), None))
            labels = self._names(found, 1) if found[1] else None
            rows.append(_new(Row, (labels, entries, False, _new(Span, (source, position, end)))))
            position = found.end()
        return rows, position

    def _names(self, found: re.Match[str], group: int) -> tuple[Name, ...]:
        """The names in a list. The same lists recur all through a file, so each is split once."""
        listed, source, at = found[group], self._source, found.start(group)
        layout = self._layouts.get(listed)
        if layout is None:
            layout = self._layouts[listed] = [
                (self._spellings[each[0]], *each.span())
                for each in _pattern("label").finditer(listed)
            ]
        return tuple([_new(Name, (name, source, at + a, at + b)) for name, a, b in layout])


class Reuse:
    """`changed` is the length of the new text between the start and the end that both share."""

    def __init__(self, earlier: Document, source: SourceText, statements: list[Statement]) -> None:
        old, new = earlier.source.text, source.text
        self._earlier, self._source, self._add = earlier.statements, source, statements.append
        self._mistakes = sorted(each.span.start for each in earlier.diagnostics if each.span)
        self._head = _shared_length(old, new)
        tail = _shared_length(old[self._head :][::-1], new[self._head :][::-1])
        self.changed = len(new) - self._head - tail
        self._growth = len(new) - len(old)

    def read(self, position: int) -> int:
        """Add the run of unchanged declarations that starts here; returns where it stops."""
        in_tail = position >= self._head + self.changed
        shift = self._growth * in_tail
        run = self._run(position - shift, in_tail)
        source, add = self._source, self._add
        for statement in map(self._earlier.__getitem__, run):
            mover = _MOVERS.get(type(statement))
            moved = mover and mover(statement, source, shift)
            if not moved:
                break
            add(moved)
            position = moved.span.end
        return position

    def _run(self, start: int, in_tail: bool) -> range:
        """The earlier statements from `start` up to the edit, or up to an earlier mistake."""
        earlier = self._earlier
        first = bisect_left(earlier, start, key=lambda each: each.span.start)
        if first == len(earlier) or earlier[first].span.start != start:
            return range(0)
        stop = len(earlier)
        if not in_tail:  # where a statement ends depends on how the next one starts
            stop = bisect_right(earlier, self._head, key=lambda each: each.span.end) - 1
        if (next_mistake := bisect_left(self._mistakes, start)) < len(self._mistakes):
            limit = self._mistakes[next_mistake]
            stop = min(stop, bisect_right(earlier, limit, key=lambda each: each.span.end))
        return range(first, stop)


def _shared_length(one: str, other: str) -> int:
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def _arc(arc: Arc, source: SourceText, by: int) -> Any:
    (parent, _, a, b), (child, _, c, d), number, (_, start, end), fixed, given, _ = arc
    if given or not type(arc[0]) is type(arc[1]) is Name or (number and type(number) is not Number):
        return None
    ends = _new(Name, (parent, source, a + by, b + by)), _new(Name, (child, source, c + by, d + by))
    if number:
        number = _new(Number, (number[0], source, number[2] + by, number[3] + by))
    span = _new(Span, (source, start + by, end + by))
    return _new(Arc, (ends[0], ends[1], number, span, fixed, (), ()))


def _gaussian_node(node: GaussianNode, source: SourceText, by: int) -> Any:
    (text, _, first, last), stated, (_, start, end), given, _ = node
    if given or type(node[0]) is not Name:
        return None
    attributes = []
    for (word, _, a, b), number, fixed in stated:
        if type(number) is not Number:
            return None
        value, _, c, d = number
        key = _new(Name, (word, source, a + by, b + by))
        attributes.append(
            _new(Attribute, (key, _new(Number, (value, source, c + by, d + by)), fixed))
        )
    name = _new(Name, (text, source, first + by, last + by))
    span = _new(Span, (source, start + by, end + by))
    return _new(GaussianNode, (name, tuple(attributes), span, (), ()))


def _discrete_node(node: DiscreteNode, source: SourceText, by: int) -> Any:
    def moved(names: tuple[Name, ...] | None) -> Any:
        return names and tuple(
            [_new(Name, (text, source, a + by, b + by)) for text, _, a, b in names]
        )

    if IndexedName in map(type, (node.name, *node.given)):
        return None
    rows = []
    for labels, (values, named, (_, a, b), formulas), fixed, (_, start, end) in node.rows or ():
        if formulas:
            return None
        entries = _new(
            Entries, (values, named and moved(named), _new(Span, (source, a + by, b + by)), None)
        )
        span = _new(Span, (source, start + by, end + by))
        if labels:  # as `moved`, without its two calls for each row
            shifted = []
            for text, _, a, b in labels:
                shifted.append(_new(Name, (text, source, a + by, b + by)))
            labels = tuple(shifted)
        rows.append(_new(Row, (labels, entries, fixed, span)))
    (name,), span = moved((node.name,)), Span(source, node.span.start + by, node.span.end + by)
    return DiscreteNode(
        name, moved(node.states), moved(node.given), node.rows and tuple(rows), span
    )


_MOVERS: dict[type, Callable[[Any, SourceText, int], Any]] = {
    Arc: _arc,
    GaussianNode: _gaussian_node,
    DiscreteNode: _discrete_node,
}
