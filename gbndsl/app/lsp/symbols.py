"""Which node, state, evidence, scenario or function each name in a statement stands for."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from gbndsl.compiler.functions import FUNCTIONS
from gbndsl.syntax import statements as s
from gbndsl.syntax.statements import Document, Name, Number, Statement, Term

Kind: TypeAlias = Literal["node", "state", "evidence", "scenario", "function"]
Mentions: TypeAlias = Iterator["Mention"]

_KIND_OF_ARGUMENT: dict[str, Kind] = {
    "scenario": "scenario",
    "finding": "evidence",
    "constraint": "function",
    "measured": "function",
}


class Symbol(NamedTuple):
    kind: Kind
    name: str
    node: str = ""  # of a state


class Mention(NamedTuple):
    symbol: Symbol
    place: Name | Number
    declares: bool = False


def statement_at(document: Document, offset: int) -> Statement | None:
    after = bisect_right(document.statements, offset, key=lambda each: each.span.start)
    statement = document.statements[after - 1] if after else None
    return statement if statement and offset <= statement.span.end else None


def mention_at(document: Document, offset: int) -> Mention | None:
    """The name that the cursor is in, or just after."""
    statement = statement_at(document, offset)
    found = mentions(statement) if statement else ()
    return next((each for each in found if each.place.start <= offset <= each.place.end), None)


def mentions(statement: Statement) -> Mentions:
    match statement:
        case s.GaussianNode():
            yield _mention("node", statement.name, declares=True)
            yield from _rows(statement.given, statement.rows)
        case s.DiscreteNode() | s.NoisyNode():
            yield from _discrete_node(statement)
        case s.Arc():
            yield from _nodes(statement.parent, statement.child)
            yield from _rows(statement.given, statement.rows)
        case s.EvidenceBlock():
            yield _mention("evidence", statement.name, declares=True)
            for item in statement.items:
                yield from _term(item, "node")
        case s.ScenarioBlock():
            yield _mention("scenario", statement.name, declares=True)
            if statement.extends:
                yield _mention("scenario", statement.extends)
            for edit in statement.edits:
                yield from _edit(edit)
        case s.Question():
            yield from _term(statement.term, "function")
        case s.Renamed():  # the old name belongs to another version
            yield from _nodes(statement.node or statement.new)
            if statement.node:
                yield from _states(statement.node, [statement.new])


def _mention(kind: Kind, name: Name, declares: bool = False) -> Mention:
    return Mention(Symbol(kind, name.text), name, declares)


def _nodes(*names: Name | None) -> Mentions:
    return (_mention("node", name) for name in names if name)


def _states(
    node: Name, states: Iterable[Name | Number | None] | None, declares: bool = False
) -> Mentions:
    """A number is counted in, since it may be a state: `S = 1`."""
    for state in filter(None, states or ()):
        yield Mention(Symbol("state", state.text, node.text), state, declares)


def _rows(given: tuple[Name, ...], rows: Iterable[s.Row | s.AttributeRow]) -> Mentions:
    yield from _nodes(*given)
    for row in rows:
        for parent, label in zip(given, row.labels or (), strict=False):
            yield from _states(parent, [label])


def _discrete_node(node: s.DiscreteNode | s.NoisyNode) -> Mentions:
    yield _mention("node", node.name, declares=True)
    yield from _states(node.name, node.states, declares=True)
    lines: Iterable[s.Row | s.Link]
    if isinstance(node, s.DiscreteNode):
        lines = node.rows or ()
        yield from _rows(node.given, node.rows or ())
    else:
        lines = node.links
        yield from _nodes(*node.given)
        yield from _states(node.name, node.levels)
        yield from _conditions((link.parent, link.state) for link in node.links if link.parent)
    for line in lines:
        yield from _states(node.name, line.entries.labels)


def _conditions(pairs: Iterable[tuple[Name, Name | Number | None]]) -> Mentions:
    for node, state in pairs:
        yield from _nodes(node)
        yield from _states(node, [state])


def _edit(edit: s.Edit) -> Mentions:
    if isinstance(edit, s.ArcEdit):
        yield from _nodes(edit.parent, edit.child)
        return
    target = edit.target
    yield from _nodes(target.parent)
    yield from _conditions([(target.node, target.state), *target.when])
    if isinstance(edit, s.Adjust) and isinstance(edit.amount, s.Entries):
        yield from _states(target.node, edit.amount.labels)


def _term(term: Term, kind: Kind) -> Mentions:
    """`kind` is what a bare name stands for here."""
    match term:
        case Name():
            yield _mention(kind, term)
        case s.NameList():
            yield from _nodes(*term.names)
        case s.Observation():
            yield from _conditions([(term.node, term.value)])
        case s.Likelihood():
            yield from _nodes(term.node)
            yield from _states(term.node, term.weights.labels)
        case s.Relation(Name() as node):
            yield from _conditions([(node, term.right)])
        case s.Relation():
            yield from _term(term.left, kind)
        case s.Logic():
            for operand in term.operands:
                yield from _term(operand, kind)
        case s.Call():
            yield from _call(term)


def _call(call: s.Call) -> Mentions:
    yield _mention("function", call.function)
    function = FUNCTIONS.get(call.function.text)
    takes = [each.rstrip("*+") for each in function.takes.split()] if function else []
    for position, argument in enumerate(call.arguments):
        taken = takes[min(position, len(takes) - 1)] if takes else ""
        yield from _term(argument, _KIND_OF_ARGUMENT.get(taken, "node"))
    for term in call.given:
        yield from _term(term, "node" if function and function.after_bar == "nodes" else "evidence")
    if call.under:
        yield _mention("scenario", call.under)
