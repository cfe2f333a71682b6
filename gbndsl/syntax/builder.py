"""Runs the LALR tables over tokens, and makes a record of `statements` for each rule with a value.

A method gets the offsets of the text that its rule matched, then the values of the rule's parts.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias, TypeVar

from gbndsl.core import limits
from gbndsl.core.diagnostics import Diagnostic, GbnError, SourceText, Span
from gbndsl.core.names import normalise
from gbndsl.syntax import statements as s
from gbndsl.syntax import tokens as literals
from gbndsl.syntax.statements import Name, Number, Term
from gbndsl.syntax.tokens import END, Token, tables

Names = tuple[Name, ...]
Condition = tuple[Name, Name]
Entry = tuple[Name | None, Number]
Value = TypeVar("Value")
TOO_DEEP_MESSAGE = f"this is nested more than {limits.NESTING_DEPTH} levels deep"
TOO_DEEP_HINT = "a run of `and` or of `or` needs no parentheses; or split the question in two"
DECIMAL_COMMA_HINT = "write decimals with a point, as in 0.5, and no separator between thousands"
Stack: TypeAlias = tuple[int, ...]


class Builder:
    """Mistakes that the grammar cannot see, such as 1/0, gather in `problems`."""

    def __init__(self, source: SourceText) -> None:
        self.source = source
        self.problems: list[Diagnostic] = []
        self._text = source.text

    def _span(self, start: int, end: int) -> Span:
        return Span(self.source, start, end)

    def _read(self, reader: Callable[[str], Value], start: int, end: int, instead: Value) -> Value:
        try:
            return reader(self._text[start:end])
        except GbnError as error:
            self.problems += error.at(self._span(start, end)).diagnostics
            return instead

    def _opening(self, start: int, *keywords: str) -> Any:
        return next(word for word in keywords if self._text.startswith(word, start))

    def _tuple(self, start: int, end: int, *parts: Value) -> tuple[Value, ...]:
        return parts

    def _optional(self, start: int, end: int, part: Value | None = None) -> Value | None:
        return part

    def _present(self, start: int, end: int) -> bool:
        return end > start

    states = parents = no_parents = row_labels = table = _tuple
    condition = conditions = arguments = _tuple
    base = outcome = within = under = else_label = _optional
    is_fixed = not_fixed = refit = _present

    # Names and numbers

    def word(self, start: int, end: int) -> Name:
        return Name(normalise(self._text[start:end]), self.source, start, end)

    noise_key = word

    def string(self, start: int, end: int) -> Name:
        return Name(self._read(literals.read_string, start, end, ""), self.source, start, end)

    def integer(self, start: int, end: int) -> Name:
        text = self._read(literals.read_integer_state, start, end, "")
        return Name(text, self.source, start, end)

    def number(self, start: int, end: int) -> Number:
        return Number(self._read(literals.read_number, start, end, 0.0), self.source, start, end)

    def fraction(self, start: int, end: int) -> Number:
        return Number(self._read(literals.read_fraction, start, end, 0.0), self.source, start, end)

    def unknown(self, start: int, end: int) -> Number:
        return Number(math.nan, self.source, start, end)

    def entry(self, start: int, end: int, number: Number) -> Entry:
        return None, number

    def labelled_entry(self, start: int, end: int, label: Name, number: Number) -> Entry:
        return label, number

    strength = entry

    def _entries(self, parts: Sequence[Any]) -> tuple[s.Entries, bool]:
        """The entries among `parts`, and whether they are marked `fixed`."""
        entries: list[Entry] = [part for part in parts if not isinstance(part, bool)]
        labels = tuple(label for label, _ in entries if label is not None)
        span = self._span((entries[0][0] or entries[0][1]).start, entries[-1][1].end)
        if 0 < len(labels) < len(entries):
            hint = "give a state for every number, as in yes = 0.9, no = 0.1, or for none"
            self.problems.append(Diagnostic("only some of these numbers have a label", span, hint))
        values = tuple(number.value for _, number in entries)
        return s.Entries(values, labels or None, span), True in parts

    # Nodes and arcs

    def network(self, start: int, end: int, name: Name) -> s.NetworkName:
        return s.NetworkName(name, self._span(start, end))

    def import_file(self, start: int, end: int, path: Name) -> s.Import:
        kind = self._opening(start, "import", "nodes", "arcs")
        return s.Import(kind, path, self._span(start, end))

    def attribute(self, start: int, end: int, key: Name, value: Number, fixed: bool) -> s.Attribute:
        return s.Attribute(key, value, fixed)

    def attribute_row(
        self, start: int, end: int, labels: Names | None, *attributes: s.Attribute
    ) -> s.AttributeRow:
        return s.AttributeRow(labels, attributes, self._span(start, end))

    def gaussian_node(
        self, start: int, end: int, name: Name, given: Names, *body: s.Attribute | s.AttributeRow
    ) -> s.GaussianNode:
        attributes = tuple(part for part in body if isinstance(part, s.Attribute))
        rows = tuple(part for part in body if isinstance(part, s.AttributeRow))
        return s.GaussianNode(name, attributes, self._span(start, end), given, rows)

    def prior(self, start: int, end: int, *parts: Entry | bool) -> tuple[s.Row, ...]:
        if not parts:
            return ()
        entries, fixed = self._entries(parts)
        if True in parts[:-1] and False in parts:
            hint = "`fixed` keeps a whole row: write it once, after the last number"
            message = "only some of these numbers are fixed"
            self.problems.append(Diagnostic(message, entries.span, hint))
        return (s.Row((), entries, fixed, entries.span),)

    def row(self, start: int, end: int, labels: Names | None, *parts: Entry | bool) -> s.Row:
        return s.Row(labels, *self._entries(parts), self._span(start, end))

    def discrete_node(
        self,
        start: int,
        end: int,
        name: Name,
        states: Names,
        given: Names,
        rows: tuple[s.Row, ...] | None = None,
    ) -> s.DiscreteNode:
        for values, _, span in (row.entries for row in rows or ()):
            # 0,9, 0,1 reads as four whole numbers.
            if len(values) > len(states) and re.search(r"(?<![\d.])0,(0\d|[1-9])", span.text):
                message = "these numbers seem to have decimal commas"
                if "." not in span.text and ", " in span.text:
                    self.problems.append(Diagnostic(message, span, DECIMAL_COMMA_HINT))
        return s.DiscreteNode(name, states, given, rows, self._span(start, end))

    def or_gate(self, start: int, end: int, *levels: Name) -> tuple[str, Names]:
        return self._opening(start, "noisy_or", "noisy_max"), levels

    def leak(self, start: int, end: int) -> tuple[None, None]:
        return None, None

    def or_link(self, start: int, end: int, cause: Condition, *parts: Entry | bool) -> s.Link:
        return s.Link(*cause, *self._entries(parts), self._span(start, end))

    max_gate, max_link = or_gate, or_link

    def noisy_node(
        self,
        start: int,
        end: int,
        name: Name,
        states: Names,
        given: Names,
        gate: tuple[Any, Names],
        *links: s.Link,
    ) -> s.NoisyNode:
        return s.NoisyNode(name, states, given, *gate, links, self._span(start, end))

    def arc(
        self,
        start: int,
        end: int,
        parent: Name,
        child: Name,
        coefficient: Number | None = None,
        fixed: bool = False,
    ) -> s.Arc:
        return s.Arc(parent, child, coefficient, self._span(start, end), fixed)

    def switched_arc(
        self,
        start: int,
        end: int,
        parent: Name,
        child: Name,
        given: Names,
        rows: tuple[s.Row, ...] = (),
    ) -> s.Arc:
        return s.Arc(parent, child, None, self._span(start, end), False, given, rows)

    # Evidence

    def evidence(
        self, start: int, end: int, name: Name, *items: s.Observation | s.Likelihood
    ) -> s.EvidenceBlock:
        return s.EvidenceBlock(name, items, self._span(start, end))

    def observation(
        self,
        start: int,
        end: int,
        node: Name,
        value: Name | Number,
        noise: s.Attribute | None = None,
    ) -> s.Observation:
        return s.Observation(node, value, self._span(start, end), noise=noise)

    def noise(self, start: int, end: int, key: Name, value: Number) -> s.Attribute:
        return s.Attribute(key, value)

    def intervention(self, start: int, end: int, node: Name, value: Name | Number) -> s.Observation:
        return s.Observation(node, value, self._span(start, end), forced=True)

    def likelihood(self, start: int, end: int, node: Name, weights: s.Entries) -> s.Likelihood:
        return s.Likelihood(node, weights, self._span(start, end))

    def likelihood_of_keyword(self, start: int, end: int, weights: s.Entries) -> s.Likelihood:
        node = self.word(start, start + len(self._opening(start, "do", "not")))
        return self.likelihood(start, end, node, weights)

    def weights(self, start: int, end: int, *entries: Entry) -> s.Entries:
        return self._entries(entries)[0]

    # Scenarios

    def scenario(
        self, start: int, end: int, name: Name, base: Name | None, *edits: s.Edit
    ) -> s.ScenarioBlock:
        return s.ScenarioBlock(name, base, edits, self._span(start, end))

    def adjust(
        self, start: int, end: int, target: s.Target, amount: Number | s.Entries
    ) -> s.Adjust:
        verb = self._opening(start, "set", "shift", "scale")
        return s.Adjust(verb, target, amount, self._span(start, end))

    def vary(
        self, start: int, end: int, target: s.Target, first: Number, last: Number, steps: Number
    ) -> s.Vary:
        return s.Vary(target, first, last, steps, self._span(start, end))

    def arc_edit(
        self, start: int, end: int, parent: Name, child: Name, *rest: Number | bool
    ) -> s.ArcEdit:
        verb = self._opening(start, "add", "remove", "reverse")
        coefficient = next((part for part in rest if isinstance(part, Number)), None)
        return s.ArcEdit(verb, parent, child, coefficient, True in rest, self._span(start, end))

    def node_target(
        self, start: int, end: int, node: Name, when: tuple[Condition, ...]
    ) -> s.Target:
        kind = self._opening(start, "mean", "intercept", "variance", "sd")
        return s.Target(kind, node, self._span(start, end), when=when)

    def arc_target(
        self, start: int, end: int, parent: Name, child: Name, when: tuple[Condition, ...]
    ) -> s.Target:
        return s.Target("arc", child, self._span(start, end), parent, when=when)

    def table_target(
        self, start: int, end: int, node: Name, state: Name | None, when: tuple[Condition, ...]
    ) -> s.Target:
        kind = self._opening(start, "P", "link")
        return s.Target(kind, node, self._span(start, end), state=state, when=when)

    # Queries and assertions

    def question(self, start: int, end: int, term: Term) -> s.Question:
        return s.Question(self._opening(start, "query", "assert"), term, self._span(start, end))

    def disjunction(self, start: int, end: int, *operands: Term) -> s.Logic:
        return s.Logic("or", operands, self._span(start, end))

    def conjunction(self, start: int, end: int, *operands: Term) -> s.Logic:
        return s.Logic("and", operands, self._span(start, end))

    def negation(self, start: int, end: int, operand: Term) -> s.Logic:
        return s.Logic("not", (operand,), self._span(start, end))

    def operator(self, start: int, end: int) -> str:
        return self._text[start:end]

    def comparison(
        self, start: int, end: int, left: Name, operator: Any, right: Name | Number
    ) -> s.Relation:
        return s.Relation(left, operator, right, self._span(start, end))

    def limit(
        self,
        start: int,
        end: int,
        call: s.Call,
        operator: Any,
        right: Number,
        within: Number | None,
        under: Name | None,
    ) -> s.Relation:
        if under is not None and call.under is not None:
            hint = "name one scenario; to combine two, write one that `extends` the other"
            self.problems.append(Diagnostic("`under` is given twice", under.span, hint))
        call = call._replace(under=under or call.under)
        return s.Relation(call, operator, right, self._span(start, end), within)

    def call(
        self,
        start: int,
        end: int,
        function: Name,
        arguments: tuple[Term, ...],
        given: tuple[Term, ...],
        under: Name | None,
    ) -> s.Call:
        return s.Call(function, arguments, given, under, self._span(start, end))

    def name_list(self, start: int, end: int, *names: Name) -> s.NameList:
        return s.NameList(names, self._span(start, end))

    # Versions

    def unit(self, start: int, end: int, number: Number) -> tuple[str, Number]:
        return self._opening(start, "scale", "offset"), number

    def renamed(
        self, start: int, end: int, old: Name, new: Name, *units: tuple[str, Number]
    ) -> s.Renamed:
        by_key = dict(units)
        return s.Renamed(
            old, new, self._span(start, end), by_key.get("scale"), by_key.get("offset")
        )

    def renamed_state(self, start: int, end: int, node: Name, old: Name, new: Name) -> s.Renamed:
        return s.Renamed(old, new, self._span(start, end), node=node)

    def accept(self, start: int, end: int, fingerprint: Name, reason: Name) -> s.Accept:
        return s.Accept(fingerprint, reason, self._span(start, end))


@cache
def _reductions() -> list[tuple[str, int, Callable[..., Any] | None]]:
    return [(symbol, size, getattr(Builder, name, None)) for symbol, size, name in tables().rules]


def build(rule: str, tokens: Iterable[Token], builder: Builder) -> tuple[Any, int]:
    """The record that the tokens make (None if they break the grammar), and where it stops."""
    moves, reductions = tables().moves, _reductions()
    state, final = tables().entries[rule]
    values: list[Any] = []
    stack = [(state, 0, 0)]  # for each symbol: the state after it, its offset, its first value
    reached = 0
    for kind, start, end in tokens:
        while (move := moves[state].get(kind)) is not None and move < 0:
            symbol, size, action = reductions[~move]
            if size:
                _, first, height = stack[-size]
                del stack[-size:]
            else:
                first, height = reached, len(values)
            if action is not None:
                values[height:] = (action(builder, first, reached, *values[height:]),)
            state = moves[stack[-1][0]][symbol]
            stack.append((state, first, height))
            if state == final and kind == END:
                return values[0], start
        if move is None:
            break
        state, reached = move, end
        stack.append((state, start, len(values)))
    return None, reached


def initial(rule: str) -> Stack:
    return (tables().entries[rule][0],)


@lru_cache(maxsize=4096)
def advance(stack: Stack, kind: str) -> Stack | None:
    """The states after one more token, building nothing; None if it cannot come here."""
    moves, rules = tables().moves, tables().rules
    while (move := moves[stack[-1]].get(kind)) is not None and move < 0:
        symbol, size, _ = rules[~move]
        stack = stack[: len(stack) - size]
        stack += (moves[stack[-1]][symbol],)
        if kind == END and list(stack) in tables().entries.values():
            return stack
    return None if move is None else (*stack, move)


@lru_cache(maxsize=1024)
def expected(stack: Stack) -> frozenset[str]:
    """The kinds of token that can come next."""
    candidates = (kind for kind in tables().moves[stack[-1]] if kind[0] != "<" or kind[-1] != ">")
    return frozenset(kind for kind in candidates if advance(stack, kind) is not None)
