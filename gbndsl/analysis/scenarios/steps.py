"""A scenario's edits with their names resolved, and checked as far as each can be alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gbndsl.analysis.scenarios.lookup import Lookup
from gbndsl.core.diagnostics import GbnError, Mistakes, Span, already_reported, read_all
from gbndsl.core.names import spell, spell_conditions, spell_list, spell_state
from gbndsl.syntax.statements import Adjust, ArcEdit, Edit, Entries, Name, Target, Vary

if TYPE_CHECKING:
    from gbndsl.analysis.scenarios.workspace import Workspace


class Condition(NamedTuple):
    parent: int
    state: int
    span: Span


class NumberEdit(NamedTuple):
    """`set`, `shift` or `scale`. A whole row has no state, and an array for its amount."""

    verb: str
    amount: Any
    kind: str
    node: int
    parent: int
    state: int | None
    when: tuple[Condition, ...]
    target: Span
    span: Span


class ArcChange(NamedTuple):
    verb: str
    parent: int
    child: int
    coefficient: float | None
    refit: bool
    span: Span


class Axis:
    """One `vary`. Scenarios that inherit it hold the same object, and so move along it together."""

    def __init__(
        self, change: NumberEdit, label: str, first: float, last: float, count: int
    ) -> None:
        from fractions import Fraction

        self.change = change
        self.label = label
        self.count = count
        self.rises = first <= last
        self._ends = Fraction(repr(first)), Fraction(repr(last))

    def value(self, position: int) -> float:
        """Spaced in exact decimals: from 0.1 to 0.5, the third point is 0.3 as it is typed."""
        first, last = self._ends
        gaps = self.count - 1
        before = first.numerator * last.denominator * (gaps - position)
        after = last.numerator * first.denominator * position
        return (before + after) / (first.denominator * last.denominator * gaps)

    def at(self, position: int) -> NumberEdit:
        return self.change._replace(amount=self.value(position))


Step: TypeAlias = NumberEdit | ArcChange | Axis


def adjusted(verb: str, current: Any, amount: Any) -> Any:
    return amount if verb == "set" else current + amount if verb == "shift" else current * amount


def resolve_edit(lookup: Lookup, edit: Edit) -> Step:
    if isinstance(edit, ArcEdit):
        return _rewire(lookup, edit)
    change = _target(lookup, edit.target, edit.span)
    return _axis(lookup, edit, change) if isinstance(edit, Vary) else _adjust(lookup, edit, change)


def states_by_parent(
    workspace: Workspace, change: NumberEdit, parents: Sequence[int]
) -> dict[int, int]:
    """The conditions of a change, each of which must be on one of these parents."""
    lookup = workspace.lookup
    for parent, _, span in change.when:
        if parent not in parents:
            if change.node in workspace.uncertain:
                raise already_reported()
            names = spell_list(lookup.model.names[each] for each in parents)
            raise GbnError(
                f"{lookup.spelt(parent)} is not a parent of {lookup.spelt(change.node)}",
                span,
                f"its rows are chosen by {names}" if parents else "leave out the condition",
            )
    return {parent: state for parent, state, _ in change.when}


def _target(lookup: Lookup, target: Target, span: Span) -> NumberEdit:
    mistakes = Mistakes()
    ends = mistakes.each(lookup.node, filter(None, (target.parent, target.node)))
    when = mistakes.each(lambda pair: _condition(lookup, *pair), target.when)
    mistakes.raise_any()
    node, parent = ends[-1], ends[0] if target.parent else -1
    _require_kind(lookup, target, ends)
    seen: set[int] = set()
    for condition in when:
        if condition.parent in seen:
            problem = f"{lookup.spelt(condition.parent)} is named twice in these conditions"
            raise GbnError(problem, condition.span, "give each parent one state")
        seen.add(condition.parent)
    state = lookup.state(node, target.state) if target.state else None
    return NumberEdit("set", None, target.kind, node, parent, state, tuple(when), target.span, span)


def _condition(lookup: Lookup, name: Name, state: Name) -> Condition:
    parent = lookup.node(name)
    return Condition(parent, lookup.state(parent, state), name.span)


def _require_kind(lookup: Lookup, target: Target, ends: Sequence[int]) -> None:
    name = lookup.spelt(ends[-1])
    if target.kind in ("P", "link"):
        if not lookup.is_discrete(ends[-1]):
            problem = f"{name} is Gaussian, so it has no probabilities to edit"
            raise GbnError(problem, target.span, "edit its mean, intercept, variance, sd or arcs")
    elif lookup.is_discrete(ends[-1]):
        lacks = "its arcs have no coefficients" if target.parent else f"it has no {target.kind}"
        hint = f"edit its table, as in `set P({name} = STATE | PARENT = STATE) = 0.1`"
        raise GbnError(f"{name} is discrete, so {lacks}", target.span, hint)
    elif lookup.is_discrete(ends[0]):
        parent = lookup.spelt(ends[0])
        hint = (
            f"edit the rows that it chooses, as in `shift intercept {name} [{parent} = STATE] by 1`"
        )
        raise GbnError(f"{parent} is discrete, so its arcs have no coefficients", target.span, hint)


def _is_whole_row(change: NumberEdit) -> bool:
    return change.kind in ("P", "link") and change.state is None


def _needs_state(lookup: Lookup, change: NumberEdit) -> GbnError:
    states = lookup.model.states_of(change.node)
    return GbnError(
        "a whole row can only be set, to a list of probabilities",
        change.span,
        f"name one state, as in `P({lookup.spelt(change.node)} = {spell_state(states[0])} ...)`, "
        "or write `set P(...) = [0.9, 0.1]`",
    )


def _adjust(lookup: Lookup, edit: Adjust, change: NumberEdit) -> NumberEdit:
    if _is_whole_row(change):
        if edit.verb != "set" or not isinstance(edit.amount, Entries):
            raise _needs_state(lookup, change)
        return change._replace(amount=lookup.by_state(change.node, edit.amount))
    if isinstance(edit.amount, Entries):
        hint = "a list sets a whole row, as in `set P(Scan | Pregnant = yes) = [0.9, 0.1]`"
        raise GbnError("this is one number, so it cannot take a list", edit.amount.span, hint)
    return change._replace(verb=edit.verb, amount=edit.amount.value)


def _axis(lookup: Lookup, edit: Vary, change: NumberEdit) -> Axis:
    if _is_whole_row(change):
        raise _needs_state(lookup, change)
    first, last, steps = edit.first.value, edit.last.value, edit.steps.value
    if steps < 2 or not steps.is_integer():
        hint = "it counts the points, both ends among them; for one value use `set`"
        raise GbnError("steps must be a whole number, 2 or more", edit.steps.span, hint)
    return Axis(change, _label(edit.target), first, last, int(steps))


def _label(target: Target) -> str:
    name = spell(target.node.text)
    when = spell_conditions((node.text, state.text) for node, state in target.when)
    if target.state:
        inside = f"{name} = {spell_state(target.state.text)}" + f" | {when}" * bool(when)
        return "link " * (target.kind == "link") + f"P({inside})"
    if target.parent:
        name = f"{spell(target.parent.text)} -> {name}"
    return f"{target.kind} {name}" + f" [{when}]" * bool(when)


def _rewire(lookup: Lookup, edit: ArcEdit) -> ArcChange:
    parent, child = read_all(lookup.node, (edit.parent, edit.child))
    arc = f"{lookup.spelt(parent)} -> {lookup.spelt(child)}"
    if parent == child:
        raise GbnError(f"{arc} is an arc from a node to itself", edit.span, "name two nodes")
    tail, head = (child, parent) if edit.verb == "reverse" else (parent, child)
    if edit.verb != "remove" and lookup.is_discrete(head) and not lookup.is_discrete(tail):
        raise GbnError(
            f"{lookup.spelt(tail)} is Gaussian, so it cannot be a parent of the discrete node "
            f"{lookup.spelt(head)}",
            edit.span,
            "arcs may run from discrete nodes to Gaussian ones, but not back",
        )
    if not edit.refit and (lookup.is_discrete(parent) or lookup.is_discrete(child)):
        raise GbnError(
            "an arc at a discrete node has no coefficient, so editing it needs `refit`",
            edit.span,
            f"write `{edit.verb} arc {arc} refit`",
        )
    if edit.coefficient and edit.refit:
        hint = "leave out the number, or `refit`"
        raise GbnError("`refit` chooses the coefficient", edit.coefficient.span, hint)
    if edit.verb == "add" and not edit.refit and not edit.coefficient:
        hint = f"write `add arc {arc} = 0.5`, or `add arc {arc} refit`"
        raise GbnError(f"the new arc {arc} needs a coefficient", edit.span, hint)
    coefficient = edit.coefficient.value if edit.coefficient else None
    return ArcChange(edit.verb, parent, child, coefficient, edit.refit, edit.span)
