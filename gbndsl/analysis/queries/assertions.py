"""The shape of a query or assertion, and whether a value meets its limit."""

from __future__ import annotations

import math
from typing import NamedTuple, cast

from gbndsl.analysis.queries.registry import Function
from gbndsl.analysis.queries.requests import Binder, Request, function_of
from gbndsl.core.diagnostics import GbnError, Mistakes
from gbndsl.model.evidence import INEQUALITIES
from gbndsl.syntax.statements import Call, Logic, Name, Number, Question, Relation


class Claim(NamedTuple):
    """The call in a question, and what is asserted of it: a comparison, a truth, or nothing."""

    call: Call
    comparison: Relation | None = None
    expected: bool | None = None

    @property
    def is_assertion(self) -> bool:
        return self.comparison is not None or self.expected is not None

    def holds(self, value: float) -> bool:
        return judge(value, self.comparison) if self.comparison else value == self.expected

    def badness(self, value: float) -> float:
        """Over a grid, the point where this is greatest is the worst."""
        if self.comparison is None:
            return value != self.expected
        if self.comparison.operator == "==":
            return abs(value - limit_of(self.comparison))
        return value if self.comparison.operator in ("<", "<=") else -value


def limit_of(comparison: Relation) -> float:
    return cast(Number, comparison.right).value


def judge(value: float, comparison: Relation) -> bool:
    """Whether the value meets a checked assertion. NaN never does."""
    limit = limit_of(comparison)
    if comparison.within is None:
        return bool(INEQUALITIES[comparison.operator](value, limit))
    within = comparison.within.value
    # 1.1 is within 0.1 of 1 as written, although in binary the gap is a little over 0.1.
    slack = math.ulp(abs(limit) + within) if within else 0.0
    return bool(abs(value - limit) <= within + min(slack, 1e-9 * within))


def read_question(binder: Binder, question: Question) -> tuple[Claim, Request]:
    """Raises one `GbnError` with every mistake in the question."""
    claim = claim_of(question)
    mistakes = Mistakes()
    requests = mistakes.each(binder.bind, [claim.call])
    with mistakes:
        _require_fit(question, claim, function_of(claim.call))
    with mistakes:
        if claim.comparison:
            _require_limit(claim.comparison)
    mistakes.raise_any()
    return claim, requests[0]


def claim_of(question: Question) -> Claim:
    term, expected = question.term, True
    while isinstance(term, Logic) and term.connective == "not":
        term, expected = term.operands[0], not expected
    is_plain = term is question.term
    if isinstance(term, Call):
        return Claim(term, None, None if is_plain and question.keyword == "query" else expected)
    if isinstance(term, Relation) and isinstance(term.left, Call):
        if not is_plain:
            hint = "turn the comparison round instead"
            raise GbnError("`not` cannot be applied to a comparison", question.term.span, hint)
        return Claim(term.left, term)
    if isinstance(term, Logic):
        problem = f"`{term.connective}` joins events inside P(...), not whole questions"
        raise GbnError(problem, term.span, "write each question on a line of its own")
    hint = "write a call, such as `mean(X)` or `P(X > 10)`"
    if isinstance(term, Name):
        hint = f"for a node's distribution, write `posterior({term.span.text})`"
    raise GbnError("this does not ask anything", term.span, hint)


def _require_fit(question: Question, claim: Claim, function: Function) -> None:
    name, span = function.name, question.term.span
    if not claim.is_assertion:
        return
    if question.keyword == "query":
        problem = "a query shows a result, and does not pass or fail"
        raise GbnError(problem, span, "write `assert` in place of `query`")
    if function.yields == "table":
        hint = "show it with `query`, or assert on a number such as mean(X), P(A = yes) or kl(s)"
        raise GbnError(f"{name} gives a table, which cannot pass or fail", span, hint)
    if function.yields == "truth" and claim.comparison:
        hint = f"write `assert {name}(...)` or `assert not {name}(...)`"
        raise GbnError(f"{name} is true or false, not a number", span, hint)
    if function.yields == "number" and not claim.comparison:
        hint = f"compare it with a limit, as in `assert {name}(...) < 1`"
        raise GbnError(f"{name} gives a number, which is neither true nor false", span, hint)


def _require_limit(comparison: Relation) -> None:
    right, within = comparison.right, comparison.within
    if comparison.operator == "!=":
        hint = "use <, <=, >, >= or `== NUMBER within NUMBER`"
        raise GbnError("an assertion cannot use !=", comparison.span, hint)
    if comparison.operator == "==" and within is None:
        hint = f"say how close is close enough: `== {right.text} within 1e-9`"
        raise GbnError("== needs `within`", comparison.span, hint)
    if within and comparison.operator != "==":
        raise GbnError("`within` goes only with ==", within.span, "leave it out, or write ==")
    if within and within.value < 0:
        raise GbnError("`within` cannot be negative", within.span, "it is a distance")
