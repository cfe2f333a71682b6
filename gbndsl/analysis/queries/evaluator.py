"""Questions to results."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import cast

from gbndsl.analysis.queries.assertions import Claim, limit_of, read_question
from gbndsl.analysis.queries.context import Context, Edited
from gbndsl.analysis.queries.requests import Binder, Request
from gbndsl.analysis.scenarios.library import Point, Scenario
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence, Label, SourceText
from gbndsl.core.limits import overflow
from gbndsl.core.names import normalise, spell
from gbndsl.model import Evidence, Model, Result
from gbndsl.syntax.printer import print_term
from gbndsl.syntax.statements import Call, Name, Question, Term


class Evaluator:
    """Answers questions on one program. Evidence and scenarios are worked out once."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._binder = Binder(program)

    def evaluate(self, question: Question) -> Result:
        claim, request = read_question(self._binder, question)
        if request.function.compares_versions:
            result = Result(skipped=True)
        else:
            try:
                result = self._answer(claim, request)
            except GbnError as error:
                raise error.at(claim.call.span) from None
            if claim.is_assertion:
                result = result._replace(passed=claim.holds(cast(float, result.value)))
        return result._replace(
            expression=print_term(question.term),
            function=request.function.name,
            limit=limit_of(claim.comparison) if claim.comparison else None,
            span=question.span,
        )

    def overview_questions(self) -> list[Question]:
        """The marginals, the posterior under each evidence, and the KL of each scenario."""

        def ask(function: str, place: Name, arguments: tuple[Name, ...], *given: Name) -> Question:
            call = Call(place._replace(text=function), arguments, given, None, place.span)
            return Question("query", call, call.span)

        program = self.program
        return [
            ask("posterior", _unplaced("", program.path), ()),
            *(ask("posterior", each.name, (), each.name) for each in program.evidence.values()),
            *(ask("kl", each.name, (each.name,)) for each in program.scenarios.values()),
        ]

    def scenario(self, name: str) -> Model:
        """The edited network. A grid is refused, since it is many."""
        try:
            scenario = self._binder.scenarios.get(_unplaced(normalise(name), self.program.path))
        except GbnError as error:
            raise GbnError(
                each if each.span and each.span.source.text else each._replace(span=None)
                for each in error.diagnostics
            ) from None
        if scenario.axes:
            raise GbnError(
                f"{spell(name)} is a grid of networks, but one network is needed here",
                scenario.axes[0].change.span,
                "write a scenario that has `set` in place of each `vary`",
            )
        return scenario.at({})

    def evidence(self, terms: Iterable[Term]) -> Evidence:
        return self._binder.evidence.read(terms)

    def bind(self, call: Call) -> Request:
        """The call's arguments and evidence, by this program's indices."""
        return self._binder.bind(call)

    def number(self, call: Call) -> float:
        """The value of a call that gives one number, as inside `change` and `ratio`."""
        request = self.bind(call)
        if request.axes or request.function.yields != "number" or not request.function.home:
            raise GbnError(f"{print_term(call)} does not give one number", call.span)
        try:
            return cast(float, self._at(request, {}, brief=True).value)
        except GbnError as error:
            raise error.at(call.span) from None

    def _answer(self, claim: Claim, request: Request) -> Result:
        if not request.axes:
            return self._at(request, {}, brief=False)
        from gbndsl.analysis.queries.grids import Grid

        grid = Grid(request.axes, lambda point: self._at(request, point, brief=True))
        return grid.tables() if request.function.yields == "table" else grid.numbers(claim)

    def _at(self, request: Request, point: Point, brief: bool) -> Result:
        context = Context(self.program.model, request.evidence, brief=brief)
        if under := request.under:
            context = context._replace(model=under.at(point), name=spell(under.name))
        if fixed := self.program.fixed:
            from gbndsl.model.parameters import carried

            declared = self.program.model
            fixed = carried(fixed, declared, context.model) if under else fixed
            context = context._replace(fixed=fixed)
        arguments = [
            Edited(each.at(point), spell(each.name)) if isinstance(each, Scenario) else each
            for each in request.arguments
        ]
        try:
            result: Result = request.function.load()(context, *arguments)
        except ImpossibleEvidence as error:
            raise self._naming_evidence(error, request.evidence_terms, context, arguments) from None
        # A divergence can be infinite in earnest; any other number only by overflow.
        value = result.value or 0
        if math.isnan(value) or (math.isinf(value) and result.unit != "nats"):
            raise overflow("the result")
        return result

    def _naming_evidence(
        self, error: GbnError, terms: tuple[Term, ...], context: Context, arguments: list[object]
    ) -> GbnError:
        """Engines know nodes, but neither evidence blocks nor which scenario they are given."""
        culprit = Edited(context.model, context.name)
        for edited in arguments:
            if isinstance(edited, Edited) and _is_possible(context):
                culprit = edited
        shown = ", ".join([*map(print_term, terms[:8]), *["..."] * (len(terms) > 8)])
        where = "" if culprit.model is self.program.model else f" under {culprit.name}"
        places = [self.program.evidence[each.text].name for each in terms if isinstance(each, Name)]
        related = tuple(
            Label(name.span, "the evidence is declared here") for name in places if name != terms[0]
        )
        return ImpossibleEvidence(
            each._replace(message=f"evidence {shown}{where}: {each.message}", related=related)
            for each in error.diagnostics
        )


def _is_possible(context: Context) -> bool:
    try:
        context.inference.log_evidence(context.evidence)
    except GbnError as error:
        return not isinstance(error, ImpossibleEvidence)
    return True


def _unplaced(text: str, path: str) -> Name:
    return Name(text, SourceText(path, ""), 0, 0)
