"""Queries and assertions with their arguments bound and checked. Nothing here computes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, cast

from gbndsl.compiler.binding.evidence import bind_evidence
from gbndsl.compiler.binding.scenarios import grid_too_large
from gbndsl.compiler.binding.symbols import SymbolTable
from gbndsl.compiler.functions import FUNCTIONS, Function
from gbndsl.compiler.program import (
    NOTHING_STATED,
    Assertion,
    Question,
    Request,
    Scenario,
    StatedEvidence,
)
from gbndsl.core import limits
from gbndsl.core.diagnostics import (
    Diagnostic,
    ErrorCollector,
    GbnError,
    Label,
    Span,
    read_all,
    suggest,
)
from gbndsl.core.names import counted, spell
from gbndsl.model.evidence import (
    Compound,
    Constraint,
    Event,
    Inequality,
    InState,
    Moment,
    Quantity,
    Threshold,
    all_of,
    nodes_in,
)
from gbndsl.model.kinds import kind_of
from gbndsl.syntax import statements
from gbndsl.syntax.statements import (
    Call,
    Logic,
    Name,
    NameList,
    Number,
    Observation,
    Relation,
    Term,
    print_term,
)


def bind_question(symbols: SymbolTable, question: statements.QuestionStatement) -> Question:
    """It holds every mistake in the question, if there are any."""
    mistakes, function, assertion = ErrorCollector(), "", None
    requests: list[Request] = []
    with mistakes:
        call, assertion = _shape(question)
        function = call.function.text
        with mistakes:
            requests.append(_bind_call(symbols, call))
        if assertion:
            with mistakes:
                _require_fit(question, assertion, _function_of(call))
            if isinstance(question.term, Relation):
                _require_limit(question.term)
    bound = GbnError(mistakes.found) if mistakes.failed else requests[0]
    text = partial(print_term, question.term)
    return Question(question.keyword, text, function, assertion, bound, question.span)


def _shape(question: statements.QuestionStatement) -> tuple[Call, Assertion | None]:
    """The call in a question, and what is asserted of it."""
    term, expected = question.term, True
    while isinstance(term, Logic) and term.connective == "not":
        term, expected = term.operands[0], not expected
    is_plain = term is question.term
    if isinstance(term, Call):
        is_query = is_plain and question.keyword == "query"
        return term, None if is_query else Assertion(expected=expected)
    if isinstance(term, Relation) and isinstance(term.left, Call):
        if not is_plain:
            hint = "turn the comparison round instead"
            raise GbnError("`not` cannot be applied to a comparison", question.term.span, hint)
        within = term.within.value if term.within else 0.0
        return term.left, Assertion(term.operator, cast(Number, term.right).value, within)
    if isinstance(term, Logic):
        problem = f"`{term.connective}` joins events inside P(...), not whole questions"
        raise GbnError(problem, term.span, "write each question on a line of its own")
    hint = "write a call, such as `mean(X)` or `P(X > 10)`"
    if isinstance(term, Name):
        hint = f"for a node's distribution, write `posterior({term.span.text})`"
    raise GbnError("this does not ask anything", term.span, hint)


def _require_fit(
    question: statements.QuestionStatement, assertion: Assertion, function: Function
) -> None:
    name, span = function.name, question.term.span
    if question.keyword == "query":
        problem = "a query shows a result, and does not pass or fail"
        raise GbnError(problem, span, "write `assert` in place of `query`")
    if function.yields == "table":
        hint = "show it with `query`, or assert on a number such as mean(X), P(A = yes) or kl(s)"
        raise GbnError(f"{name} gives a table, which cannot pass or fail", span, hint)
    if function.yields == "truth" and assertion.limit is not None:
        hint = f"write `assert {name}(...)` or `assert not {name}(...)`"
        raise GbnError(f"{name} is true or false, not a number", span, hint)
    if function.yields == "number" and assertion.limit is None:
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


def _bind_call(symbols: SymbolTable, call: Call) -> Request:
    """Raises one `GbnError` with every mistake in the call."""
    function, mistakes, reader = _function_of(call), ErrorCollector(), Arguments(symbols, call)
    arguments = _read_arguments(reader, function, call, mistakes)
    nodes, kind = tuple(reader.nodes), kind_of(symbols.model)
    if kind not in function.networks and not symbols.program.broken_names:
        mistakes.add(_wrong_network(function, kind, call))
    given, under = NOTHING_STATED, None
    with mistakes:
        if function.after_bar == "evidence":
            given = bind_evidence(symbols, reader.given)
            if reader.findings and not mistakes.failed:
                both = bind_evidence(symbols, [*reader.given, *reader.findings])
                terms = [*map(print_term, reader.findings), *given.terms]
                arguments = [both.evidence]
                given = StatedEvidence(given.evidence, terms, both.blocks)
        elif function.after_bar == "nodes":
            arguments.append(reader.group_of(call.given))
        elif call.given:
            problem = f"{function.name} takes nothing after a bar"
            raise GbnError(problem, call.given[0].span, _usage(function))
    with mistakes:
        if reader.under:
            under = symbols.scenario(reader.under)
            if function.compares_versions:
                raise _under_versions(function, reader.under)
    mistakes.raise_any()
    scenarios = [each for each in (under, *arguments) if isinstance(each, Scenario)]
    axes = tuple(dict.fromkeys(axis for scenario in scenarios for axis in scenario.axes))
    if axes and (error := grid_too_large(axes, call.span)):
        raise error
    return Request(function, tuple(arguments), given, under, axes, nodes, call.span)


def _function_of(call: Call) -> Function:
    name = call.function
    if name.text not in FUNCTIONS:
        hint = suggest(name.text, FUNCTIONS, "functions")
        raise GbnError(f"there is no function {spell(name.text)}", name.span, hint)
    return FUNCTIONS[name.text]


def _read_arguments(
    reader: Arguments, function: Function, call: Call, mistakes: ErrorCollector
) -> list[Any]:
    slots = function.takes.split()
    repeats = function.takes.endswith(("*", "+"))
    terms = _flattened(call.arguments, len(slots) - 1) if repeats else call.arguments
    least = sum(not slot.endswith("*") for slot in slots)
    if len(terms) < least or (len(terms) > least and not repeats):
        wanted = ("at least " if repeats else "") + counted(least, "argument")
        where = " before the bar" * bool(call.given)
        problem = f"{function.name} takes {wanted}{where}, but has {len(terms)}"
        mistakes.add(GbnError(problem, call.span, _usage(function)))
        terms = terms[:least]
    arguments = []
    for position, term in enumerate(terms):
        slot = slots[min(position, len(slots) - 1)]
        with mistakes:
            arguments.append(getattr(reader, slot.rstrip("*+"))(term))
            if slot in ("node*", "node+", "gaussian+", "discrete*", "discrete+"):
                reader.require_distinct([term])
    return arguments


def _flattened(terms: Sequence[Term], start: int = 0) -> Sequence[Term]:
    """Where any number of nodes may stand, a [list] is its names."""
    rest = (each.names if isinstance(each, NameList) else (each,) for each in terms[start:])
    return [*terms[:start], *(term for group in rest for term in group)]


def _usage(function: Function) -> str:
    return f"write {function.signature}"


def _wrong_network(function: Function, kind: str, call: Call) -> GbnError:
    wanted = " and ".join(function.networks)
    problem = f"{function.name} is for {wanted} networks, and this one is {kind}"
    instead = "kl, jeffreys or hellinger" if "scenario" in function.takes else "posterior"
    return GbnError(problem.replace("gaussian", "Gaussian"), call.function.span, f"use {instead}")


def _under_versions(function: Function, scenario: Name) -> GbnError:
    return GbnError(
        f"{function.name} compares the two declared versions, so it takes no scenario",
        scenario.span,
        f"`under` goes inside, as in `change(mean(X) under {spell(scenario.text)})`",
    )


class Arguments:
    """Reads the arguments of one call. An inner call adds its evidence and scenario to it."""

    def __init__(self, symbols: SymbolTable, call: Call) -> None:
        self._symbols = symbols
        self._function = call.function.text
        self._named: dict[str, Span] = {}
        self.given = list(call.given)
        self.under = call.under
        self.findings: list[Term] = []
        self.nodes: list[int] = []

    def node(self, term: Term) -> int:
        if isinstance(term, Name):
            self.nodes.append(self._symbols.node(term))
            return self.nodes[-1]
        hint = "write its name alone"
        if isinstance(term, Observation):
            hint += "; evidence goes after a bar, as in `posterior(Y | X = 2)`"
            if self._function == "independent":
                hint = "d-separation does not depend on values, so write the name alone"
        elif isinstance(term, Number):
            hint = f'a name that looks like a number is quoted: "{term.text}"'
        raise GbnError("a node is needed here", term.span, hint)

    def gaussian(self, term: Term) -> int:
        node = self.node(term)
        if self._symbols.is_discrete(node):
            name = self._symbols.spelt(node)
            problem = f"{name} is discrete, but {self._function} needs a Gaussian node"
            raise GbnError(
                problem, term.span, f"ask for `posterior({name})` or `P({name} = STATE)`"
            )
        return node

    def discrete(self, term: Term) -> int:
        node = self.node(term)
        if not self._symbols.is_discrete(node):
            name = self._symbols.spelt(node)
            problem = f"{name} is Gaussian, but {self._function} needs a discrete node"
            raise GbnError(problem, term.span, f"ask for `posterior({name})`")
        return node

    def group(self, term: Term) -> list[int]:
        if isinstance(term, NameList) and not term.names:
            raise GbnError("this list is empty", term.span, "name at least one node")
        return self.group_of([term])

    def group_of(self, terms: Sequence[Term]) -> list[int]:
        names = _flattened(terms)
        nodes = read_all(self._member, names)
        self.require_distinct(names)
        return nodes

    def _member(self, term: Term) -> int:
        evidence, nodes = self._symbols.program.evidence, self._symbols.model.index
        if isinstance(term, Name) and term.text in evidence and term.text not in nodes:
            problem = f"{spell(term.text)} is evidence, but a node is needed here"
            hint = "d-separation does not depend on values, so list the nodes that it observes"
            raise GbnError(problem, term.span, hint)
        return self.node(term)

    def require_distinct(self, terms: Iterable[Term]) -> None:
        for name in terms:
            if isinstance(name, Name):
                first = self._named.setdefault(name.text, name.span)
                if first != name.span:
                    problem = f"{spell(name.text)} is named twice"
                    related = (Label(first, "it is first named here"),)
                    raise GbnError([Diagnostic(problem, name.span, "name it once", related)])

    def scenario(self, term: Term) -> Scenario:
        if not isinstance(term, Name):
            hint = f"write its name first, as in `{self._function}(softer)`"
            raise GbnError("a scenario is needed here", term.span, hint)
        return self._symbols.scenario(term)

    def finding(self, term: Term) -> None:
        stated = bind_evidence(self._symbols, [term])
        self.nodes += () if stated.blocks else nodes_in(stated.evidence)
        self.findings.append(term)

    def budget(self, term: Term) -> float:
        if not isinstance(term, Number) or term.value <= 0:
            hint = f"it is a KL in nats, as in `{self._function}(0.1)`"
            raise GbnError("a budget above 0 is needed here", term.span, hint)
        return term.value

    def draws(self, term: Term) -> int:
        if not isinstance(term, Number) or term.value < 2 or not term.value.is_integer():
            hint = f"it is a whole number, 2 or more, as in `{self._function}(100000)`"
            raise GbnError("a number of draws is needed here", term.span, hint)
        if term.value > limits.SIMULATED_DRAWS:
            problem = f"the limit is {limits.SIMULATED_DRAWS:,} draws"
            raise GbnError(problem, term.span, "ask for fewer")
        return int(term.value)

    def event(self, term: Term) -> Event:
        if isinstance(term, Logic):
            return Compound(term.connective, tuple(read_all(self.event, term.operands)))
        if isinstance(term, Observation) and not term.forced and not term.noise:
            return self._relation(term.node, "==", term.value, term.span)
        if isinstance(term, Relation) and isinstance(term.left, Name) and not term.within:
            return self._relation(term.left, term.operator, term.right, term.span)
        hint = "write one such as `X > 10` or `A = yes or B = no`; evidence goes after a bar"
        raise GbnError("an event is needed here", term.span, hint)

    def _relation(self, name: Name, operator: str, value: Name | Number, span: Span) -> Event:
        symbols = self._symbols
        node = self.node(name)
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

    def target(self, term: Term) -> int | Quantity:
        if isinstance(term, Name):
            return self.node(term)
        return self._quantity(term) if isinstance(term, Call) else self.event(term)

    def constraint(self, term: Term) -> Constraint:
        hint = "write one such as `P(A = yes | e) <= 0.05` or `mean(X) >= 3`"
        if not isinstance(term, Relation) or not isinstance(term.left, Call):
            raise GbnError("a constraint is needed here", term.span, hint)
        quantity = self._quantity(term.left)
        if term.operator == "==" or term.operator == "!=" or term.within:
            raise GbnError("a constraint takes <, <=, > or >=", term.span, hint)
        bound = cast(Number, term.right).value
        if not isinstance(quantity, Moment) and not 0 <= bound <= 1:
            hint = "write 5% as 0.05"
            raise GbnError("a probability lies between 0 and 1", term.right.span, hint)
        return Constraint(quantity, term.operator, bound)

    def _quantity(self, call: Call) -> Quantity:
        name, arguments = call.function.text, self._inner(call).arguments
        if call.under and self.under:
            raise GbnError("this names a second scenario", call.under.span, "keep one `under`")
        self.given += call.given
        self.under = self.under or call.under
        if name in ("mean", "variance", "sd"):
            return Moment(cast(Any, name), arguments[0])
        if name == "P":
            return all_of(arguments)
        problem = f"{self._function} cannot work on {name}"
        raise GbnError(problem, call.function.span, "it takes P, mean, variance or sd")

    def measured(self, term: Term) -> Request:
        hint = f"write one such as `{self._function}(mean(X | e))`"
        request = self._inner(term) if isinstance(term, Call) else None
        if not request or request.function.yields != "number" or request.function.compares_versions:
            problem = f"{self._function} needs a call that gives one number in each version"
            raise GbnError(problem, term.span, hint)
        if request.axes:
            problem = f"{self._function} needs one number, but this is a grid of them"
            raise GbnError(problem, term.span, "use a scenario without `vary`")
        return request

    def _inner(self, call: Call) -> Request:
        request = _bind_call(self._symbols, call)
        self.nodes += request.nodes
        return request
