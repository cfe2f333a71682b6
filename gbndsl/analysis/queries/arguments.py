"""The kinds of argument that functions take, each read from a term of the text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from gbndsl.analysis.scenarios.library import Scenario
from gbndsl.core import limits
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label, Span, read_all
from gbndsl.core.names import spell
from gbndsl.model.evidence import (
    Compound,
    Constraint,
    Event,
    Inequality,
    InState,
    Moment,
    Quantity,
    Threshold,
)
from gbndsl.syntax.statements import (
    Call,
    Logic,
    Name,
    NameList,
    Number,
    Observation,
    Relation,
    Term,
)

if TYPE_CHECKING:
    from gbndsl.analysis.queries.requests import Binder


class Arguments:
    """Reads the arguments of one call. An inner call adds its evidence and scenario to it."""

    def __init__(self, binder: Binder, call: Call) -> None:
        self._binder = binder
        self._lookup = binder.lookup
        self._function = call.function.text
        self._named: dict[str, Span] = {}
        self.given = list(call.given)
        self.under = call.under
        self.findings: list[Term] = []

    def node(self, term: Term) -> int:
        if isinstance(term, Name):
            return self._lookup.node(term)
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
        if self._lookup.is_discrete(node):
            name = self._lookup.spelt(node)
            problem = f"{name} is discrete, but {self._function} needs a Gaussian node"
            raise GbnError(
                problem, term.span, f"ask for `posterior({name})` or `P({name} = STATE)`"
            )
        return node

    def discrete(self, term: Term) -> int:
        node = self.node(term)
        if not self._lookup.is_discrete(node):
            name = self._lookup.spelt(node)
            problem = f"{name} is Gaussian, but {self._function} needs a discrete node"
            raise GbnError(problem, term.span, f"ask for `posterior({name})`")
        return node

    def group(self, term: Term) -> list[int]:
        if isinstance(term, NameList) and not term.names:
            raise GbnError("this list is empty", term.span, "name at least one node")
        return self.group_of([term])

    def group_of(self, terms: Iterable[Term]) -> list[int]:
        names = [
            name
            for term in terms
            for name in (term.names if isinstance(term, NameList) else [term])
        ]
        nodes = read_all(self._member, names)
        self.require_distinct(names)
        return nodes

    def _member(self, term: Term) -> int:
        evidence, nodes = self._lookup.program.evidence, self._lookup.model.index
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
        return self._binder.scenarios.get(term)

    def finding(self, term: Term) -> None:
        self._binder.evidence.read([term])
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
        lookup = self._lookup
        node = lookup.node(name)
        spelt = lookup.spelt(node)
        if operator not in ("==", "!="):
            if lookup.is_discrete(node):
                hint = f"list the states, as in `{spelt} = a or {spelt} = b`"
                raise GbnError(f"the states of {spelt} have no order", span, hint)
            return Threshold(node, cast(Inequality, operator), lookup.number(node, value))
        if not lookup.is_discrete(node):
            hint = f"use <, <=, > or >=; for a density, ask for `log_evidence({spelt} = ...)`"
            raise GbnError(f"{spelt} is Gaussian, so one value of it is not an event", span, hint)
        event = InState(node, lookup.state(node, value))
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
        name, arguments = call.function.text, self._binder.bind(call).arguments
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

    def measured(self, term: Term) -> Call:
        hint = f"write one such as `{self._function}(mean(X | e))`"
        request = self._binder.bind(term) if isinstance(term, Call) else None
        if not request or request.function.yields != "number" or request.function.compares_versions:
            problem = f"{self._function} needs a call that gives one number in each version"
            raise GbnError(problem, term.span, hint)
        if request.axes:
            problem = f"{self._function} needs one number, but this is a grid of them"
            raise GbnError(problem, term.span, "use a scenario without `vary`")
        assert isinstance(term, Call)
        return term


def all_of(events: tuple[Event, ...]) -> Event:
    """`P(A = a, B = b)` is the probability of both."""
    return events[0] if len(events) == 1 else Compound("and", events)
