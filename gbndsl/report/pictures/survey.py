"""The questions that a report answers: the file's own, and those that it asks for the reader."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.compiler.checker import compile_question, overview_questions
from gbndsl.compiler.program import Question, Request, StatedEvidence
from gbndsl.core.diagnostics import Diagnostic, distinct
from gbndsl.core.names import spell
from gbndsl.model import Result
from gbndsl.model.results import FileResults, Outcome
from gbndsl.report.pictures.scene import READABLE_NODES
from gbndsl.report.pictures.views import Attempts, Viewer

_ANALYSES = ("sensitivity", "tolerance")
_BUDGET = 0.05


class Reply(NamedTuple):
    """Without a `result`, `failure` says why there is none."""

    question: Question
    result: Result | None
    failure: str = ""


class Survey:
    """`questions` and `given` are the queries and evidence wanted beyond the file's."""

    def __init__(
        self, evaluator: Evaluator, questions: Sequence[Question], given: StatedEvidence
    ) -> None:
        self.program, self.given = evaluator.program, given
        self.viewer = Viewer(evaluator, thorough=True)
        self._evaluator = evaluator
        self._errors: list[Diagnostic] = []
        self.asked = [self._ask(each) for each in (*self.program.questions, *questions)]
        self._known = {each.question.text: each for each in self.asked}
        overview = overview_questions(self.program)[1 + len(self.program.evidence) :]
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
        known = self._known.get(question.text)
        return known or self._reply(question, self.viewer.attempts)

    def _reply(self, question: Question, attempts: Attempts) -> Reply:
        known = len(attempts.causes)
        result = attempts.make(question.text, lambda: self._evaluator.evaluate(question))
        return Reply(question, result, "" if result else attempts.causes[known].message)

    def _analyses(self) -> Iterator[Question]:
        """For a small network whose file asks for neither, given the first evidence."""
        program = self.program
        if len(program.model) > READABLE_NODES:
            return
        if any(each.question.function in _ANALYSES for each in self.asked):
            return
        first = next((each.stated for each in program.evidence.values()), self.given)
        evidence, terms, _ = self.given if self.given.terms else first
        target = self._main_node(evidence.settled)
        if target is not None:
            inside = spell(target) + " | " * bool(terms) + ", ".join(terms)
            # A mixed network has tolerances only for its joint.
            within = "" if program.model.kind == "mixed" else f", {inside}"
            for text in (f"sensitivity({inside})", f"tolerance({_BUDGET}{within})"):
                yield compile_question(program, text, "<report>")

    def _main_node(self, settled: list[int]) -> str | None:
        """The one that the questions name most, and of those the one with the most ancestors."""
        model, bound = self.program.model, (each.question.bound for each in self.asked)
        named = Counter(node for each in bound if isinstance(each, Request) for node in each.nodes)
        best = max(
            (node for node in range(len(model)) if node not in settled),
            key=lambda node: (named[node], model.dag.ancestors([node]).sum()),
            default=None,
        )
        return None if best is None else model.names[best]
