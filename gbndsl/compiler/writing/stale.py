"""Rewriting a file for an edited network, less the scenarios and questions that go stale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from gbndsl.compiler.checker import with_network
from gbndsl.compiler.editing.steps import dry_run
from gbndsl.compiler.functions import FUNCTIONS
from gbndsl.compiler.program import Program, Unbound
from gbndsl.compiler.writing.rewrite import rewrite
from gbndsl.core.diagnostics import Diagnostic, SourceText
from gbndsl.core.names import spell, spell_list
from gbndsl.model import Model
from gbndsl.syntax.parser import parse
from gbndsl.syntax.statements import (
    ArcEdit,
    Call,
    Logic,
    Name,
    Question,
    Relation,
    ScenarioBlock,
    Term,
)


def rewrite_file(
    program: Program, edited: Model, path: str, applied: str | None
) -> tuple[str, list[Diagnostic]]:
    """The file's text for the edited network, and a warning for each statement commented out.

    `applied` is the scenario that made `edited`, if one did. It goes in any case.
    """
    stale, warnings = _stale_statements(program, edited, applied)
    text = rewrite(program, edited, path, without_scenario=applied, without=stale)
    return text if applied is None else _without_under(text, applied), warnings


def _stale_statements(
    program: Program, edited: Model, applied: str | None
) -> tuple[list[ScenarioBlock | Question], list[Diagnostic]]:
    blocks = program.unbound.scenarios
    heirs = _heirs(blocks, applied)
    others = {
        name: block._replace(extends=None) if _base(block) == applied else block
        for name, block in blocks.items()
        if name != applied
    }
    stale = _stale_scenarios(
        with_network(program._replace(unbound=Unbound(scenarios=others)), edited)
    )
    for name in _sharing_rows(blocks, applied, heirs):
        why = f"it sets an entry in a row where {spell(applied or '')} fixed another"
        stale.setdefault(name, why)
    for name in _heirs(others, *stale):
        stale.setdefault(name, f"it extends {spell(_base(others[name]) or '')}, which is gone")
    dropped: list[ScenarioBlock | Question] = [blocks[name] for name in stale]
    warnings = [
        _commented_out(f"scenario {spell(name)}", why, blocks[name]) for name, why in stale.items()
    ]
    if applied is not None and "#" in blocks[applied].span.text:
        dropped.append(blocks[applied])  # so that its comments are kept
    for question in program.unbound.questions:
        if reason := _why_stale(question, applied, heirs, stale):
            dropped.append(question)
            subject = "this query" if question.keyword == "query" else "this assertion"
            warnings.append(_commented_out(subject, reason, question))
    if rebased := [name for name in others if name not in stale and name not in heirs]:
        note = f"these scenarios now start from the edited network: {spell_list(rebased)}"
        hint = "a shift or scale that is already part of it will be made a second time"
        warnings.append(Diagnostic(note, hint=hint, severity="warning"))
    return dropped, warnings


def _without_under(text: str, scenario: str) -> str:
    """Once a scenario is the declared network, `X under it` is plain `X`."""
    if "under" not in text:
        return text
    statements = parse(SourceText("", text.replace("\ufeff", " "))).statements
    calls = [
        call for each in statements if isinstance(each, Question) for call in _calls(each.term)
    ]
    names = sorted((call.under for call in calls if call.under), key=lambda name: name.start)
    pieces, position = [], 0
    for name in names:
        if name.text == scenario:
            pieces.append(text[position : text.rindex("under", 0, name.start)].rstrip(" \t"))
            position = name.end
    return "".join([*pieces, text[position:]])


def _base(block: ScenarioBlock) -> str | None:
    return block.extends.text if block.extends else None


def _heirs(blocks: Mapping[str, ScenarioBlock], *bases: str | None) -> dict[str, None]:
    """The scenarios that extend one of these, directly or not."""
    direct: dict[str | None, list[str]] = {}
    for name, block in blocks.items():
        direct.setdefault(_base(block), []).append(name)
    found: dict[str, None] = {}
    waiting = [base for base in bases if base is not None]
    while waiting:
        names = direct.pop(waiting.pop(), [])
        found.update(dict.fromkeys(names))
        waiting += names
    return found


def _stale_scenarios(program: Program) -> dict[str, str]:
    return {name: found[0].message for name, found in dry_run(program).items() if found}


def _sharing_rows(
    blocks: Mapping[str, ScenarioBlock], applied: str | None, heirs: Mapping[str, None]
) -> list[str]:
    """The text of a table cannot say which entries a scenario had set, and kept from rescaling."""

    def entries(block: ScenarioBlock) -> Iterator[tuple[object, str]]:
        for edit in block.edits:
            if not isinstance(edit, ArcEdit) and (target := edit.target).state:
                when = frozenset((node.text, state.text) for node, state in target.when)
                yield (target.kind, target.node.text, when), target.state.text

    fixed: dict[object, set[str]] = {}
    while applied is not None:
        for row, state in entries(blocks[applied]):
            fixed.setdefault(row, set()).add(state)
        applied = _base(blocks[applied])
    return [
        name
        for name in heirs
        if any(fixed.get(row, set()) - {state} for row, state in entries(blocks[name]))
    ]


def _why_stale(
    question: Question,
    applied: str | None,
    heirs: Mapping[str, None],
    stale: Mapping[str, str],
) -> str:
    for call in _calls(question.term):
        compared = _compared_scenario(call)
        under = call.under.text if call.under else None
        for name in (compared, under):
            if name in stale:
                return f"it needs scenario {spell(name or '')}"
        if applied is not None and compared == applied:
            return f"it compares with {spell(applied)}, which is now the declared network"
        if applied is not None and compared and under == applied and compared not in heirs:
            return f"{spell(compared)} no longer starts from the network that it did"
    return ""


def _compared_scenario(call: Call) -> str | None:
    takes_one = "scenario" in FUNCTIONS[call.function.text].takes
    return call.arguments[0].text if takes_one and isinstance(call.arguments[0], Name) else None


def _calls(term: Term) -> Iterator[Call]:
    if isinstance(term, Call):
        yield term
        for argument in term.arguments:
            yield from _calls(argument)
    elif isinstance(term, Relation):
        yield from _calls(term.left)
    elif isinstance(term, Logic):
        for operand in term.operands:
            yield from _calls(operand)


def _commented_out(subject: str, why: str, statement: ScenarioBlock | Question) -> Diagnostic:
    span = statement.name.span if isinstance(statement, ScenarioBlock) else statement.span
    message = f"{subject} is commented out in the new file: {why}"
    return Diagnostic(
        message, span, "restate it for the edited network, or delete it", (), "warning"
    )
