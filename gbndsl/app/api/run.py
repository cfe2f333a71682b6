"""The jobs of `run`, `check` and `query`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.app.api.loading import load
from gbndsl.app.api.spec import FilePath, Spec
from gbndsl.compiler.checker import overview_questions
from gbndsl.compiler.loader import load_many
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import Diagnostic, GbnError, distinct, whole_file
from gbndsl.core.listing import model_files
from gbndsl.model import Result
from gbndsl.model.results import FileResults, Outcome

if TYPE_CHECKING:
    from gbndsl.app.api.answers import Answers

Job = Callable[[], Result]


def run(*paths: FilePath) -> Answers:
    """Evaluate the queries and assertions of files or folders. Mistakes raise `GbnError`."""
    return answers_of(run_files(paths))


def check(*paths: FilePath) -> list[Diagnostic]:
    """Every error and warning in these files or folders."""
    return list(check_files(paths).diagnostics)


def answers_of(outcome: Outcome) -> Answers:
    from gbndsl.app.api.answers import Answers

    if outcome.exit_status == 2:
        raise GbnError(outcome.diagnostics)
    return Answers(outcome)


def check_files(paths: Iterable[FilePath]) -> Outcome:
    return _over_files(paths, lambda program: Outcome((FileResults(program.path),)))


def run_files(paths: Iterable[FilePath]) -> Outcome:
    return _over_files(paths, lambda program: run_program(Evaluator(program)))


def run_program(evaluator: Evaluator) -> Outcome:
    program = evaluator.program
    questions = list(program.questions)
    if len(program.model) and not any(each.keyword == "query" for each in questions):
        questions += overview_questions(program)
    jobs = [partial(evaluator.evaluate, each) for each in questions]
    return _collect(program.path, jobs, program.diagnostics)


def query_file(path: str, expressions: Sequence[str]) -> Outcome:
    try:
        loaded = load(path)
    except GbnError as error:
        return Outcome((), error.diagnostics)
    ask = loaded.evaluator.ask if isinstance(loaded, Spec) else loaded.result

    def answer(position: int) -> Result:
        name = f"<expression {position + 1}>" if len(expressions) > 1 else "<expression>"
        return ask(expressions[position], name)

    jobs = [partial(answer, position) for position in range(len(expressions))]
    return _collect(path, jobs, loaded.warnings if isinstance(loaded, Spec) else ())


def _collect(path: str, jobs: Iterable[Job], known: Iterable[Diagnostic]) -> Outcome:
    """A question that cannot be answered does not hide the others."""
    results: list[Result] = []
    diagnostics = list(known)
    for job in jobs:
        try:
            results.append(job())
        except GbnError as error:
            diagnostics += error.at(whole_file(path)).diagnostics
    return Outcome((FileResults(path, tuple(results)),), distinct(diagnostics))


def _over_files(paths: Iterable[FilePath], work: Callable[[Program], Outcome]) -> Outcome:
    try:
        programs = load_many(model_files(paths))
    except GbnError as error:
        return Outcome((), error.diagnostics)
    files: list[FileResults] = []
    diagnostics: list[Diagnostic] = []
    for program in programs:
        outcome = Outcome() if program.errors else work(program)
        files += outcome.files
        diagnostics += [*program.diagnostics, *outcome.diagnostics]
    return Outcome(tuple(files), distinct(diagnostics))
