"""The events that questions ask about, such as `X > 10` or `at_least(2, Pump@* = failed)`."""

from __future__ import annotations

from typing import cast

from gbndsl.compiler.binding.symbols import SymbolTable
from gbndsl.compiler.lowering.logic import counted_events, one_event
from gbndsl.core.diagnostics import GbnError, Span, read_all
from gbndsl.model import Model
from gbndsl.model.distributions import COUNTS
from gbndsl.model.evidence import Compound, Event, Inequality, InState, Threshold
from gbndsl.syntax.statements import Call, Logic, Name, Observation, Relation, Term

_EXAMPLE = "write one such as `X > 10` or `A = yes or B = no`; evidence goes after a bar"


def bind_event(symbols: SymbolTable, term: Term, named: list[int]) -> Event:
    """Each node that it names is added to `named`."""
    return one_event(bind_events(symbols, term, named), term.span)


def bind_events(symbols: SymbolTable, term: Term, named: list[int]) -> list[Event]:
    """As `bind_event`, with one for each node that a name with `@*` matches."""

    def event(term: Term) -> Event:
        return one_event(events(term), term.span)

    def events(term: Term) -> list[Event]:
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

    return events(term)


def _test(symbols: SymbolTable, node: int, operator: str, value: Term, span: Span) -> Event:
    spelt = symbols.spelt(node)
    if operator not in ("==", "!="):
        if symbols.is_discrete(node):
            hint = f"list the states, as in `{spelt} = a or {spelt} = b`"
            raise GbnError(f"the states of {spelt} have no order", span, hint)
        return Threshold(node, cast(Inequality, operator), symbols.number(node, value))
    event: Event
    if symbols.is_discrete(node):
        event = InState(node, symbols.state(node, value))
    elif _may_have_atoms(symbols.model, node):
        number = symbols.number(node, value)
        event = Compound("and", (Threshold(node, ">=", number), Threshold(node, "<=", number)))
    else:
        hint = f"use <, <=, > or >=; for a density, ask for `log_evidence({spelt} = ...)`"
        raise GbnError(f"{spelt} is Gaussian, so one value of it is not an event", span, hint)
    return event if operator == "==" else Compound("not", (event,))


def _may_have_atoms(model: Model, node: int) -> bool:
    """A count, or a definition that rests on a general node, as max(0, X) does."""
    if node in model.general and model.general[node].distribution.family in COUNTS:
        return True
    return bool(model.definitions[node] and model.dag.ancestors([node])[list(model.general)].any())
