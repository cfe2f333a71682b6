"""The events that questions ask about, such as `X > 10` or `at_least(2, Pump@* = failed)`."""

from __future__ import annotations

from typing import cast

from gbndsl.compiler.binding.symbols import SymbolTable
from gbndsl.compiler.lowering.logic import counted_events, one_event
from gbndsl.core.diagnostics import GbnError, Span, read_all
from gbndsl.model.evidence import Compound, Event, Inequality, InState, Threshold
from gbndsl.syntax.statements import Call, Logic, Name, Observation, Relation, Term

_EXAMPLE = "write one such as `X > 10` or `A = yes or B = no`; evidence goes after a bar"


def bind_event(symbols: SymbolTable, term: Term, named: list[int]) -> Event:
    """Each node that it names is added to `named`."""

    def event(term: Term) -> Event:
        return one_event(events(term), term.span)

    def events(term: Term) -> list[Event]:
        """One for each node that a name with `@*` matches."""
        match term:
            case Logic(connective, operands) if any(isinstance(each, Name) for each in operands):
                hint = "give each node a state or a limit, as in A = yes and B = yes"
                raise GbnError(f"`{connective}` joins events, not names", term.span, hint)
            case Relation(left, _, Name() as name) if (
                name.text in symbols.model.index and not isinstance(left, Name)
            ):
                hint = f"turn it round, as in `{name.span.text} > 1`"
                raise GbnError("an event starts with its node", term.span, hint)
            case Logic("not", (operand,)):
                return [Compound("not", (each,)) for each in events(operand)]
            case Logic(connective, operands):
                return [Compound(connective, tuple(read_all(event, operands)))]
            case Call(given=(), under=None) if term.function.text == "at_least":
                return [counted_events(term, events, symbols.constant)]
            case Observation(name, value, forced=False, noise=None):
                operator = "=="
            case Relation(Name() as name, operator, value, within=None):
                pass
            case _:
                raise GbnError("an event is needed here", term.span, _EXAMPLE)
        nodes = list(map(symbols.node, symbols.names(name)))
        named.extend(nodes)
        return [_test(symbols, node, operator, value, term.span) for node in nodes]

    return event(term)


def _test(symbols: SymbolTable, node: int, operator: str, value: Term, span: Span) -> Event:
    spelt = symbols.spelt(node)
    if operator not in ("==", "!="):
        if symbols.is_discrete(node):
            hint = f"list the states, as in `{spelt} = a or {spelt} = b`"
            raise GbnError(f"the states of {spelt} have no order", span, hint)
        return Threshold(node, cast(Inequality, operator), symbols.number(node, value))
    if not symbols.is_discrete(node):
        hint = f"use <, <=, > or >=; for a density, ask for `log_evidence({spelt} = ...)`"
        raise GbnError(f"{spelt} is Gaussian, so one value of it is not an event", span, hint)
    event = InState(node, symbols.state(node, value))
    return event if operator == "==" else Compound("not", (event,))
