"""Telling the files that stand alone from the fragments that only their importers complete."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from gbndsl.frontend.program import Program
from gbndsl.syntax.statements import ArcEdit, Edit, Name, Question


def without_fragments(
    programs: Mapping[str, Program], identity: Callable[[str], str]
) -> list[Program]:
    """Every file left out is part of a program that is kept."""
    covered: set[str] = set()
    asked: set[Question] = set()
    kept = set()
    # An importer has more files than anything that it imports, unless the two form a cycle.
    for key in sorted(programs, key=lambda key: -len(programs[key].dependencies)):
        program = programs[key]
        is_covered = identity(program.path) in covered and asked.issuperset(program.questions)
        if not is_covered or _is_complete(program):
            kept.add(key)
            asked.update(program.questions)
            covered.update(map(identity, program.dependencies))
    return [program for key, program in programs.items() if key in kept]


def _is_complete(program: Program) -> bool:
    """Whether the file has no mistake, and declares all that its blocks mention."""
    model, scenarios = program.model, program.scenarios
    if program.errors or not len(model):
        return False
    edits = [edit for scenario in scenarios.values() for edit in scenario.edits]
    nodes = [item.node for block in program.evidence.values() for item in block.items]
    nodes += [node for edit in edits for node in _nodes(edit)]
    if any(node.text not in model.index for node in nodes):
        return False
    if any(each.extends and each.extends.text not in scenarios for each in scenarios.values()):
        return False
    made = {_ends(edit) for edit in edits if isinstance(edit, ArcEdit) and edit.verb == "add"}
    made |= {
        _ends(edit)[::-1] for edit in edits if isinstance(edit, ArcEdit) and edit.verb == "reverse"
    }
    return all(
        model.dag.arc_index(*(model.index[name] for name in ends)) is not None
        for ends in map(_ends, edits)
        if ends and ends not in made
    )


def _nodes(edit: Edit) -> Iterator[Name]:
    if isinstance(edit, ArcEdit):
        yield from (edit.parent, edit.child)
    else:
        target = edit.target
        yield from filter(None, (target.node, target.parent, *(node for node, _ in target.when)))


def _ends(edit: Edit) -> tuple[str, ...]:
    """The arc that an edit names, if any."""
    if isinstance(edit, ArcEdit):
        return edit.parent.text, edit.child.text
    return (edit.target.parent.text, edit.target.node.text) if edit.target.parent else ()
