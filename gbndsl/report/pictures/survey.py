"""The questions that a report answers: the file's own, and those that it asks for the reader."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gbndsl.analysis.queries.assertions import Claim, claim_of
from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.core.diagnostics import Diagnostic, SourceText, distinct
from gbndsl.core.names import spell
from gbndsl.model import Result
from gbndsl.model.results import FileResults, Outcome
from gbndsl.report.pictures.scene import READABLE_NODES
from gbndsl.report.pictures.views import Attempts, Viewer
from gbndsl.syntax.parser import parse_question
from gbndsl.syntax.printer import print_term
from gbndsl.syntax.statements import Name, Question, Term

_ANALYSES = ("sensitivity", "tolerance")
_BUDGET = 0.05


class Reply(NamedTuple):
    """Without a `result`, `failure` says why there is none."""

    expression: str
    claim: Claim
    result: Result | None
    failure: str = ""


class Survey:
    """`questions` and `given` are the queries and evidence wanted beyond the file's."""

    def __init__(
        self, evaluator: Evaluator, questions: Sequence[Question], given: Sequence[Term]
    ) -> None:
        self.program, self.given = evaluator.program, given
        self.viewer = Viewer(evaluator, thorough=True)
        self._evaluator = evaluator
        self._errors: list[Diagnostic] = []
        self.asked = [self._ask(each) for each in (*self.program.questions, *questions)]
        self._known = {each.expression: each for each in self.asked}
        overview = evaluator.overview_questions()[1 + len(self.program.evidence) :]
        self.scenarios = dict(zip(self.program.scenarios, map(self._offer, overview), strict=True))
        self.analyses = [self._offer(each) for each in self._analyses()]

    @property
    def outcome(self) -> Outcome:
        """The failure of a question that was asked is an error."""
        results = tuple(each.result for each in self.asked if each.result)
        found = [*self._errors, *self.program.diagnostics, *self.viewer.attempts.failures]
        return Outcome((FileResults(self.program.path, results),), distinct(found))

    def _ask(self, question: Question) -> Reply:
        attempts = Attempts()
        reply = self._reply(question, attempts)
        self._errors += attempts.causes
        return reply

    def _offer(self, question: Question) -> Reply:
        known = self._known.get(print_term(question.term))
        return known or self._reply(question, self.viewer.attempts)

    def _reply(self, question: Question, attempts: Attempts) -> Reply:
        expression, claim = print_term(question.term), claim_of(question)
        known = len(attempts.causes)
        result = attempts.make(expression, lambda: self._evaluator.evaluate(question))
        return Reply(expression, claim, result, "" if result else attempts.causes[known].message)

    def _analyses(self) -> Iterator[Question]:
        """For a small network whose file asks for neither, given the first evidence."""
        if len(self.program.model) > READABLE_NODES:
            return
        if any(each.claim.call.function.text in _ANALYSES for each in self.asked):
            return
        terms = self.given or [each.name for each in self.program.evidence.values()][:1]
        target = self._main_node(self._evaluator.evidence(terms).settled)
        if target is not None:
            inside = spell(target) + " | " * bool(terms) + ", ".join(map(print_term, terms))
            # A mixed network has tolerances only for its joint.
            within = "" if self.program.model.kind == "mixed" else f", {inside}"
            for text in (f"sensitivity({inside})", f"tolerance({_BUDGET}{within})"):
                yield parse_question(SourceText("<report>", text))

    def _main_node(self, settled: list[int]) -> str | None:
        """The one that the questions name most, and of those the one with the most ancestors."""
        model = self.program.model
        named = [name for each in self.asked for name in _names(each.claim.call.arguments)]
        best = max(
            (node for node in range(len(model)) if node not in settled),
            key=lambda node: (named.count(model.names[node]), model.dag.ancestors([node]).sum()),
            default=None,
        )
        return None if best is None else model.names[best]


def _names(term: object) -> Iterator[str]:
    """Every name in a term, at any depth."""
    if isinstance(term, Name):
        yield term.text
    elif isinstance(term, tuple):
        for part in term:
            yield from _names(part)
