"""Whether a new version still makes an old version's assertion."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import NamedTuple

from gbndsl.compiler.program import Program, Question
from gbndsl.core.diagnostics import Span
from gbndsl.core.names import spell
from gbndsl.syntax import statements
from gbndsl.syntax.statements import Name, Number


class Dropped(NamedTuple):
    """`cause` is empty if no assertion is written like this one any more."""

    question: Question
    cause: str = ""


def dropped_assertions(
    old: Program, successors: Iterable[Program], renamed: Collection[str] = ()
) -> Iterator[Dropped]:
    """Those that no successor makes, of the same nodes and with the same evidence and scenarios.

    `renamed` are the old names that now stand for another node, or for other units.
    """
    stated: dict[Hashable, list[dict[str, Hashable]]] = {}
    for program in successors:
        for _, question in _assertions(program):
            stated.setdefault(_meaning(question), []).append(_blocks_used(program, question))
    for bound, question in _assertions(old):
        if (alike := stated.get(_meaning(question))) is None:
            yield Dropped(bound)
        elif (used := _blocks_used(old, question)) not in alike:
            edited = [name for name in used if used[name] != alike[0].get(name)]
            yield Dropped(bound, f"it uses the edited {' and '.join(edited or alike[0])}")
        elif moved := [name for name in _names_used(old, question) if name in renamed]:
            yield Dropped(bound, f"{spell(moved[0])} is renamed or in other units")


def _assertions(program: Program) -> Iterator[tuple[Question, statements.QuestionStatement]]:
    """Each as it is bound and as it is written."""
    pairs = zip(program.questions, program.unbound.questions, strict=False)
    return (pair for pair in pairs if pair[0].keyword == "assert")


def _blocks_used(program: Program, question: statements.QuestionStatement) -> dict[str, Hashable]:
    """The order of findings means nothing; that of a scenario's edits does."""
    used: dict[str, Hashable] = {}
    for name in _names_used(program, question):
        if name in program.unbound.evidence:
            used[f"evidence {spell(name)}"] = frozenset(
                map(_meaning, program.unbound.evidence[name].items)
            )
        if name in program.unbound.scenarios:
            used[f"scenario {spell(name)}"] = _meaning(program.unbound.scenarios[name])
    return used


def _names_used(program: Program, question: statements.QuestionStatement) -> list[str]:
    """In the question, and in the evidence and scenarios that it leads to."""
    names = list(dict.fromkeys(_names_in(question)))
    for name in names:  # the list grows while it is walked
        blocks = program.unbound.evidence.get(name), program.unbound.scenarios.get(name)
        names += [each for each in dict.fromkeys(_names_in(blocks)) if each not in names]
    return names


def _names_in(part: object) -> Iterator[str]:
    if isinstance(part, Name):
        yield part.text
    elif isinstance(part, tuple) and not isinstance(part, Number | Span):
        for each in part:
            yield from _names_in(each)


def _meaning(part: Hashable) -> Hashable:
    """A statement or a part of one, without its places and its spelling."""
    if isinstance(part, Name | Number):
        return part[0]
    if isinstance(part, tuple):
        return type(part), *(_meaning(each) for each in part if not isinstance(each, Span))
    return part
