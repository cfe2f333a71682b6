"""Arithmetic on queries, bound: formulas whose leaves are constants and the answers to calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gbndsl.compiler.binding.symbols import SymbolTable
from gbndsl.compiler.functions import FUNCTIONS
from gbndsl.compiler.program import Calculation, Request
from gbndsl.core.diagnostics import GbnError, Span, read_all
from gbndsl.core.names import counted
from gbndsl.model.formulas import Chain, Constant, Formula, Operation, Shared
from gbndsl.syntax.statements import (
    Arithmetic,
    Call,
    Logic,
    Minus,
    Name,
    Power,
    Relation,
    Term,
    parts_of,
    print_term,
)

_FOLDS = {"min": "min", "max": "max", "sum": "+"}
_ARITIES = {"exp": 1, "log": 1, "sqrt": 1, "abs": 1, "if": 3}
MATHEMATICAL = (*_ARITIES, *_FOLDS)


def is_query(term: Term) -> bool:
    """Whether it is a call that asks about the network, or is meant to."""
    return isinstance(term, Call) and term.function.text not in MATHEMATICAL


def queries_in(term: Term) -> Iterator[Call]:
    """The outermost ones."""
    if isinstance(term, Call) and is_query(term):
        yield term
    else:
        for part in parts_of(term):
            yield from queries_in(part)


def asks(term: Term | None) -> bool:
    return term is not None and any(queries_in(term))


def compares_versions(term: Term) -> bool:
    functions = (FUNCTIONS.get(call.function.text) for call in queries_in(term))
    return any(function and function.compares_versions for function in functions)


class CalculationReader:
    """Reads the sides of one question. A call that is written twice is answered once."""

    def __init__(self, symbols: SymbolTable, bind_call: Callable[[Call], Request]) -> None:
        self._symbols, self._bind_call = symbols, bind_call
        self._positions: dict[str, int] = {}
        self._requests: list[Request] = []

    def calculation(self, span: Span, value: Term, *limits: Term | None) -> Calculation:
        """`limits` are the limit and the gap of an assertion, if they rest on answers."""
        first, *others = read_all(lambda side: side and self._formula(side, None), (value, *limits))
        limit, within = others or (None, None)
        requests = tuple(self._requests)
        axes = tuple(dict.fromkeys(axis for request in requests for axis in request.axes))
        assert first is not None
        return Calculation(first, limit, within, requests, tuple(self._positions), axes, span)

    def _formula(self, term: Term, under: Name | None) -> Formula:
        if isinstance(term, Call):
            return self._answer(term, under) if is_query(term) else self._function(term, under)
        if not isinstance(term, Arithmetic | Minus | Power):
            return Constant(self._symbols.constant(term))
        operands = tuple(read_all(lambda part: self._formula(part, under), parts_of(term)))
        if isinstance(term, Arithmetic):
            return Chain(term.operators, operands, term.span)
        return Operation("^" if isinstance(term, Power) else "negate", operands, term.span)

    def _answer(self, call: Call, under: Name | None) -> Formula:
        if under:
            _require_one_scenario(call)
            call = call._replace(under=under)
        if (text := print_term(call)) not in self._positions:
            request = self._bind_call(call)
            function = request.function
            if function.yields != "number":
                kind = "a table" if function.yields == "table" else "true or false"
                hint = "arithmetic takes calls such as mean(X), P(A = yes) or kl(s)"
                raise GbnError(f"{function.name} gives {kind}, not a number", call.span, hint)
            self._positions[text] = len(self._requests)
            self._requests.append(request)
        return Shared(self._positions[text])

    def _function(self, call: Call, under: Name | None) -> Formula:
        name, count = call.function.text, len(call.arguments)
        if under:
            _require_one_scenario(call)
        under = under or call.under
        if not asks(call):
            if call.under and call.under.start < call.span.end:
                hint = "write it after the query, as in `mean(X) under softer < sqrt(2)`"
                raise GbnError("`under` has no query to apply to", call.under.span, hint)
            return Constant(self._symbols.constant(call._replace(under=None)))
        if call.given:
            hint = f"evidence goes inside each query, as in `{name}(mean(X | e))`"
            raise GbnError(f"{name} takes nothing after a bar", call.given[0].span, hint)
        if count != _ARITIES.get(name, count):
            problem = f"{name} takes {counted(_ARITIES[name], 'argument')}, but has {count}"
            raise GbnError(problem, call.span)
        tests = [self._test(call.arguments[0], under)] if name == "if" else []
        others = read_all(lambda part: self._formula(part, under), call.arguments[len(tests) :])
        if name in _FOLDS:
            return Chain((_FOLDS[name],) * (count - 1), tuple(others), call.span)
        return Operation(name, (*tests, *others), call.span)

    def _test(self, term: Term, under: Name | None) -> Formula:
        if isinstance(term, Logic):
            parts = tuple(read_all(lambda part: self._test(part, under), term.operands))
            if term.connective == "not":
                return Operation("not", parts, term.span)
            return Chain((term.connective,) * (len(parts) - 1), parts, term.span)
        if not isinstance(term, Relation) or term.within:
            hint = "write one such as `mean(X) > 0`"
            raise GbnError("a comparison of numbers is needed here", term.span, hint)
        sides = read_all(lambda side: self._formula(side, under), (term.left, term.right))
        return Operation(term.operator, tuple(sides), term.span)


def _require_one_scenario(call: Call) -> None:
    if call.under:
        hint = "name one scenario; to combine two, write one that `extends` the other"
        raise GbnError("`under` is given twice", call.under.span, hint)
