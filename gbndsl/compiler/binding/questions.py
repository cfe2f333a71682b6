"""Queries and assertions, bound and checked. Nothing here computes."""

from __future__ import annotations

import math
from functools import partial

from gbndsl.compiler.binding.calculations import asks, compares_versions, is_query
from gbndsl.compiler.binding.calls import bind_calculation, bind_call, function_of
from gbndsl.compiler.binding.symbols import SymbolTable
from gbndsl.compiler.program import Assertion, Calculation, Question, Request
from gbndsl.core.diagnostics import ErrorCollector, GbnError
from gbndsl.model.formulas import evaluate, first_fault
from gbndsl.syntax import statements
from gbndsl.syntax.printing import print_term
from gbndsl.syntax.statements import (
    Arithmetic,
    Call,
    Logic,
    Minus,
    Name,
    Number,
    Power,
    Relation,
    Term,
)


def bind_question(symbols: SymbolTable, question: statements.QuestionStatement) -> Question:
    """It holds every mistake in the question, if there are any."""
    mistakes, function, assertion = ErrorCollector(), "", None
    requests: list[Request | Calculation] = []
    with mistakes:
        value, assertion = _shape(symbols, question)
        comparison = question.term if isinstance(question.term, Relation) else None
        call = value if isinstance(value, Call) and is_query(value) else None
        limits = (comparison.right, comparison.within) if comparison else ()
        moves = any(map(asks, limits))
        function = call.function.text if call and not moves else ""
        with mistakes:
            if call and not moves:
                requests.append(bind_call(symbols, call))
            else:
                span = question.term.span
                requests.append(bind_calculation(symbols, span, value, *limits * moves))
        if assertion:
            with mistakes:
                _require_fit(question, assertion, call if function else None)
            if comparison:
                assertion = _with_limit(symbols, assertion._replace(moves=moves), comparison)
    bound = GbnError(mistakes.found) if mistakes.failed else requests[0]
    text, is_versions = partial(print_term, question.term), compares_versions(question.term)
    return Question(question.keyword, text, function, assertion, bound, question.span, is_versions)


def _shape(
    symbols: SymbolTable, question: statements.QuestionStatement
) -> tuple[Term, Assertion | None]:
    """What a question asks for, and what is asserted of that. A limit is NaN until it is bound."""
    term, expected = question.term, True
    while isinstance(term, Logic) and term.connective == "not":
        term, expected = term.operands[0], not expected
    is_plain = term is question.term
    if _is_quantity(symbols, term):
        is_shown = is_plain and question.keyword == "query"
        return term, None if is_shown else Assertion(expected=expected)
    if isinstance(term, Relation) and (asks(term) or _is_quantity(symbols, term.left)):
        if not is_plain:
            hint = "turn the comparison round instead"
            raise GbnError("`not` cannot be applied to a comparison", question.term.span, hint)
        return term.left, Assertion(term.operator, math.nan)
    if isinstance(term, Logic):
        problem = f"`{term.connective}` joins events inside P(...), not whole questions"
        raise GbnError(problem, term.span, "write each question on a line of its own")
    hint = "write a call, such as `mean(X)` or `P(X > 10)`"
    if isinstance(term, Name):
        hint = f"for a node's distribution, write `posterior({term.span.text})`"
    raise GbnError("this does not ask anything", term.span, hint)


def _is_quantity(symbols: SymbolTable, term: Term) -> bool:
    if isinstance(term, Name):
        return symbols.is_named_number(term)
    return isinstance(term, Call | Arithmetic | Minus | Power)


def _require_fit(
    question: statements.QuestionStatement, assertion: Assertion, call: Call | None
) -> None:
    """There is no `call` in arithmetic, which gives a number."""
    span = question.term.span
    name, yields = (call.function.text, function_of(call).yields) if call else ("this", "number")
    if question.keyword == "query":
        problem = "a query shows a result, and does not pass or fail"
        raise GbnError(problem, span, "write `assert` in place of `query`")
    if yields == "table":
        hint = "show it with `query`, or assert on a number such as mean(X), P(A = yes) or kl(s)"
        raise GbnError(f"{name} gives a table, which cannot pass or fail", span, hint)
    if yields == "truth" and assertion.limit is not None:
        hint = f"write `assert {name}(...)` or `assert not {name}(...)`"
        raise GbnError(f"{name} is true or false, not a number", span, hint)
    if yields == "number" and assertion.limit is None:
        hint = f"compare it with a limit, as in `assert {f'{name}(...)' if call else '...'} < 1`"
        raise GbnError(f"{name} gives a number, which is neither true nor false", span, hint)


def _with_limit(symbols: SymbolTable, assertion: Assertion, comparison: Relation) -> Assertion:
    right, within = comparison.right, comparison.within
    if comparison.operator == "!=":
        hint = "use <, <=, >, >= or `== NUMBER within NUMBER`"
        raise GbnError("an assertion cannot use !=", comparison.span, hint)
    if comparison.operator == "==" and within is None:
        hint = f"say how close is close enough: `== {print_term(right)} within 1e-9`"
        raise GbnError("== needs `within`", comparison.span, hint)
    if within and comparison.operator != "==":
        raise GbnError("`within` goes only with ==", within.span, "leave it out, or write ==")
    gap = _constant(symbols, within) if within and not asks(within) else 0.0
    if within and gap < 0:
        raise GbnError("`within` cannot be negative", within.span, "it is a distance")
    if assertion.moves:
        return assertion._replace(is_literal=False)
    limit = _constant(symbols, right)
    return assertion._replace(limit=limit, within=gap, is_literal=isinstance(right, Number))


def _constant(symbols: SymbolTable, term: Term) -> float:
    """A trailing `under` also lands on calls such as `sqrt(2)`, which a calculation allows for."""
    if isinstance(term, Number | Name):
        return symbols.constant(term)
    formula = bind_calculation(symbols, term.span, term).value
    if fault := first_fault(formula):
        raise GbnError(fault.problem, fault.span or term.span)
    return float(evaluate(formula))
