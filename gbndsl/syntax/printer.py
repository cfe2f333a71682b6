"""Terms as a .gbn file writes them."""

from __future__ import annotations

from collections.abc import Iterable

from gbndsl.core.names import spell, spell_number, spell_state
from gbndsl.syntax.statements import (
    Call,
    Entries,
    Likelihood,
    Logic,
    Name,
    NameList,
    Number,
    Observation,
    Relation,
    Term,
)

_BINDING = {"or": 0, "and": 1, "not": 2}


def print_term(term: Term) -> str:
    """The term on one line, in canonical spacing, with its numbers as they were typed."""
    match term:
        case Name():
            return spell(term.text)
        case Number():
            return _number(term)
        case NameList():
            return f"[{_listed(term.names)}]"
        case Observation(node, value, _, forced, noise):
            reading = f" {noise.key.text} {_number(noise.value)}" if noise else ""
            return f"{'do ' * forced}{spell(node.text)} = {_value(value)}{reading}"
        case Likelihood():
            return f"{spell(term.node.text)} likelihood [{_entries(term.weights)}]"
        case Relation(left, operator, right, _, within):
            margin = f" within {_number(within)}" if within else ""
            return f"{print_term(left)} {operator} {_value(right)}{margin}"
        case Logic():
            return _logic(term)
        case Call(function, arguments, given, under):
            inside = f"{_listed(arguments)} | {_listed(given)}" if given else _listed(arguments)
            scenario = f" under {spell(under.text)}" if under else ""
            return f"{function.text}({inside.lstrip()}){scenario}"


def _listed(terms: Iterable[Term]) -> str:
    return ", ".join(map(print_term, terms))


def _number(number: Number) -> str:
    typed = number.text
    return "".join(typed.split()) if typed and "#" not in typed else spell_number(number.value)


def _value(value: Name | Number) -> str:
    if isinstance(value, Number):
        return _number(value)
    # Bare digits after `=` would read back as a number, which a Gaussian node accepts.
    return spell(value.text) if value.text.isdigit() else spell_state(value.text)


def _entries(entries: Entries) -> str:
    numbers = map(spell_number, entries.values)
    if entries.labels is None:
        return ", ".join(numbers)
    pairs = zip(entries.labels, numbers, strict=True)
    return ", ".join(f"{spell_state(label.text)} = {number}" for label, number in pairs)


def _logic(term: Logic) -> str:
    parts = []
    for operand in term.operands:
        is_loose = (
            isinstance(operand, Logic)
            and operand.connective != "not"
            and _BINDING[operand.connective] <= _BINDING[term.connective]
        )
        parts.append(f"({print_term(operand)})" if is_loose else print_term(operand))
    return f"not {parts[0]}" if term.connective == "not" else f" {term.connective} ".join(parts)
