"""A `when` event without the tests that constants or a loop decide, so that it stays pure logic."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gbndsl.compiler.expansion.binder import Binder, is_pattern
from gbndsl.compiler.expansion.iterations import Iterations
from gbndsl.compiler.expansion.scope import Scope
from gbndsl.model.formulas import Constant, leaves
from gbndsl.syntax.statements import (
    Call,
    Logic,
    Name,
    Number,
    Observation,
    Relation,
    Term,
    parts_of,
)


def without_decided_tests(
    event: Term, scope: Scope, run: Iterations, compares: Callable[[Term], bool]
) -> Term:
    """For one run. `compares` says whether a test is more than one of states.

    In `t > 1 and X@(t - 1) = up`, the rest is not read where the first test fails.
    """

    def constant(holds: bool, beside: Term) -> Term | None:
        """Logic has no word for it, but at least 0 of any events always hold."""
        if (test := next((x for x in _tests_in(beside) if not compares(x)), None)) is None:
            return None
        word, zero = Name("at_least", *test.span), Number(0.0, *test.span)
        always = Call(word, (zero, test), (), None, test.span)
        return always if holds else Logic("not", (always,), test.span)

    def reduced(term: Term) -> Term | bool:
        if isinstance(term, Logic):
            parts = []
            for part in map(reduced, term.operands):
                if not isinstance(part, bool):
                    parts.append(part)
                elif term.connective == "not":
                    return not part
                elif part == (term.connective == "or"):
                    return part
            if len(parts) == 1 and term.connective != "not":
                return parts[0]
            return term._replace(operands=tuple(parts)) if parts else term.connective == "and"
        if isinstance(term, Call) and term.function.text == "at_least":
            counted = (as_term(each, term) for each in term.arguments[1:])
            return term._replace(arguments=(*term.arguments[:1], *counted))
        if isinstance(term, Observation | Relation):
            is_single = not (isinstance(term[0], Name) and is_pattern(term[0]))
            names = list(_names_in(term))
            if is_single and (not names or any(map(run.is_variable, names))) and compares(term):
                formula = Binder(scope, run, allow_nodes=True).bind(term)
                if all(isinstance(leaf, Constant) for leaf in leaves(formula)):
                    return bool(scope.evaluate(formula, run) == 1)
        return term

    def as_term(term: Term, beside: Term) -> Term:
        found = reduced(term)
        return (constant(found, beside) or term) if isinstance(found, bool) else found

    return as_term(event, event)


def _tests_in(term: Term) -> Iterator[Term]:
    if isinstance(term, Observation | Relation):
        yield term
    else:
        for part in parts_of(term):
            yield from _tests_in(part)


def _names_in(term: Term) -> Iterator[Name]:
    if isinstance(term, Name):
        yield term
    else:
        for part in parts_of(term):
            yield from _names_in(part)
