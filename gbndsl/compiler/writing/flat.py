"""A program as one flat file: no `let`, loop or import, and the same answers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from gbndsl.compiler.program import (
    ArcChange,
    Axis,
    NamedEvidence,
    NumberEdit,
    Program,
    RenameLine,
    Scenario,
    Step,
)
from gbndsl.compiler.writing.text import braced, spell_numbers, write_model
from gbndsl.core.arrays import Floats
from gbndsl.core.names import quote, spell, spell_conditions, spell_number, spell_state
from gbndsl.model import Model
from gbndsl.syntax.statements import print_term

Record = TypeVar("Record")


def flat_text(program: Program) -> str:
    """Raises `GbnError` if some line has no flat form that means the same."""
    model = program.model
    sections = [
        write_model(model, program.name, fixed=program.fixed).rstrip("\n"),
        *(_evidence(model, block) for block in program.evidence.values()),
        *(_scenario(program, scenario) for scenario in program.scenarios.values()),
        "\n".join(_questions(program)),
        "\n".join(map(_rename, program.renames)),
        "\n".join(
            f"accept {quote(line.fingerprint)} because {quote(line.reason)}"
            for line in program.accepts
        ),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _block(head: str, lines: Iterable[str]) -> str:
    listed = list(lines)
    return braced(head, listed) if listed else f"{head} {{}}"


def _listed(numbers: Floats) -> str:
    return f"[{', '.join(spell_numbers(numbers))}]"


def _evidence(model: Model, block: NamedEvidence) -> str:
    def finding(node: int, value: float) -> str:
        states = model.states_of(node)
        spelt = spell_state(states[int(value)]) if states else spell_number(value)
        return f"{spell(model.names[node])} = {spelt}"

    observed, forced, readings, likelihoods = block.evidence
    lines = [
        *(finding(*each) for each in observed.items()),
        *(f"do {finding(*each)}" for each in forced.items()),
        *(f"{finding(node, x)} variance {spell_number(noise)}" for node, x, noise in readings),
        *(
            f"{spell(model.names[node])} likelihood {_listed(weights)}"
            for node, weights in likelihoods.items()
        ),
    ]
    return _block(f"evidence {spell(block.name)}", lines)


def _scenario(program: Program, scenario: Scenario) -> str:
    base = f" extends {spell(scenario.extends)}" if scenario.extends else ""
    lines = (_step(program.model, step) for step in scenario.steps)
    return _block(f"scenario {spell(scenario.name)}{base}", lines)


def _step(model: Model, step: Step) -> str:
    if isinstance(step, ArcChange):
        arc = " -> ".join(spell(model.names[node]) for node in (step.parent, step.child))
        number = "" if step.coefficient is None else f" = {spell_number(step.coefficient)}"
        return f"{step.verb} arc {arc}{number}{' refit' * step.refit}"
    if isinstance(step, Axis):
        first, last = (spell_number(step.value(at)) for at in (0, step.count - 1))
        return f"vary {step.label} from {first} to {last} steps {step.count}"
    assert isinstance(step, NumberEdit)
    is_row = isinstance(step.amount, np.ndarray)
    amount = _listed(step.amount) if is_row else spell_number(step.amount)
    return f"{step.verb} {_target(model, step)} {'=' if step.verb == 'set' else 'by'} {amount}"


def _target(model: Model, edit: NumberEdit) -> str:
    name = spell(model.names[edit.node])
    when = spell_conditions(
        (model.names[parent], model.states_of(parent)[state]) for parent, state, _ in edit.when
    )
    if edit.kind in ("P", "link"):
        if edit.state is not None:
            name += f" = {spell_state(model.states_of(edit.node)[edit.state])}"
        return "link " * (edit.kind == "link") + f"P({name}{f' | {when}' * bool(when)})"
    if edit.kind == "arc":
        name = f"{spell(model.names[edit.parent])} -> {name}"
    return f"{edit.kind} {name}" + f" [{when}]" * bool(when)


def _questions(program: Program) -> Iterator[str]:
    for statement in program.unbound.questions:
        yield f"{statement.keyword} {print_term(statement.term)}"


def _rename(line: RenameLine) -> str:
    if line.node is not None:
        return f"renamed {spell(line.node)} = {spell_state(line.old)} -> {spell_state(line.new)}"
    scale = f" scale {spell_number(line.scale)}" * (line.scale != 1)
    offset = f" offset {spell_number(line.offset)}" * (line.offset != 0)
    return f"renamed {spell(line.old)} -> {spell(line.new)}{scale}{offset}"
