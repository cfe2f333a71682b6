"""Every mistake in a program's evidence, scenarios and questions, without computing anything."""

from __future__ import annotations

from gbndsl.analysis.queries.assertions import read_question
from gbndsl.analysis.queries.requests import Binder
from gbndsl.compiler.lowering.mistakes import in_reading_order
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import Diagnostic, GbnError, Mistakes
from gbndsl.model import Model
from gbndsl.syntax.statements import Renamed


def check(program: Program) -> list[Diagnostic]:
    binder, mistakes = Binder(program), Mistakes()
    for block in program.evidence.values():
        with mistakes:
            binder.evidence.read([block.name])
    binder.scenarios.rehearse(mistakes)
    for question in program.questions:
        with mistakes:
            read_question(binder, question)
    for renamed in program.renames:
        with mistakes:
            _check_units(program.model, renamed)
    # One mistake can show at both ends of a grid, with different numbers in its message.
    by_cause: dict[object, Diagnostic] = {}
    for each in mistakes.found:
        by_cause.setdefault((each.span, each.hint, each.message.split(" at ")[0]), each)
    return list(by_cause.values())


def checked(program: Program) -> Program:
    """The program with the mistakes of its evidence, scenarios and questions added, in order."""
    found = in_reading_order([*program.diagnostics, *check(program)])
    return program._replace(diagnostics=tuple(found))


def _check_units(model: Model, renamed: Renamed) -> None:
    """Its names are not looked up, since a `renamed` that no longer applies is inert."""
    numbers = [number for number in (renamed.scale, renamed.offset) if number]
    node = model.index.get(renamed.new.text)
    if numbers and (renamed.node or (node is not None and model.states_of(node))):
        problem = "`scale` and `offset` change the units of a Gaussian node, and states have none"
        raise GbnError(problem, numbers[0].span, "leave them out")
    if renamed.scale and renamed.scale.value == 0:
        hint = "the new value is the old one times the scale, plus the offset"
        raise GbnError("a scale of 0 is not a change of units", renamed.scale.span, hint)
