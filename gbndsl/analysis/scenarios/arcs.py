"""`add`, `remove` and `reverse`, with and without `refit`."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from gbndsl.analysis.scenarios.steps import ArcChange
from gbndsl.analysis.scenarios.workspace import Workspace
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label, Span, already_reported
from gbndsl.core.names import spell_list
from gbndsl.inference import inference_for
from gbndsl.model.families import Equation, Family, Probabilities, family_of


def rewire(workspace: Workspace, step: ArcChange) -> None:
    verb, parent, child, _, refit, span = step
    new_arc = {"add": (parent, child), "reverse": (child, parent)}.get(verb)
    if verb != "add" and not workspace.family(child).has_parent(parent):
        raise missing_arc(workspace, parent, child, span)
    if new_arc and workspace.family(new_arc[1]).has_parent(new_arc[0]):
        raise _existing_arc(workspace, *new_arc, span)
    if refit:
        families = {child: [each for each in workspace.family(child).parents if each != parent]}
        if new_arc:
            families[new_arc[1]] = [*workspace.family(new_arc[1]).parents, new_arc[0]]
        _refit(workspace, families, span)
    else:
        _move_coefficient(workspace, step)
    if verb != "add":
        workspace.added.pop((parent, child), None)
        workspace.removed[parent, child] = span
    if new_arc:
        workspace.added[new_arc] = span


def missing_arc(workspace: Workspace, parent: int, child: int, span: Span) -> GbnError:
    lookup = workspace.lookup
    if child in workspace.uncertain or lookup.is_incomplete:
        return already_reported()
    tail, head = lookup.spelt(parent), lookup.spelt(child)
    parents = [lookup.model.names[each] for each in workspace.family(child).parents]
    hint = (
        f"the parents of {head} are {spell_list(parents)}" if parents else f"{head} has no parents"
    )
    if workspace.family(parent).has_parent(child):
        hint = f"did you mean {head} -> {tail}?"
    earlier = workspace.removed.get((parent, child))
    related = (Label(earlier, "this earlier edit took it away"),) if earlier else ()
    return GbnError([Diagnostic(f"there is no arc {tail} -> {head}", span, hint, related)])


def _existing_arc(workspace: Workspace, parent: int, child: int, span: Span) -> GbnError:
    lookup, places = workspace.lookup, workspace.lookup.program.places
    if child in workspace.uncertain:
        return already_reported()
    arc = f"{lookup.spelt(parent)} -> {lookup.spelt(child)}"
    earlier = workspace.added.get((parent, child)) or (places and places.arc(parent, child))
    related = (Label(earlier, "it comes from here"),) if earlier else ()
    hint = "drop this edit" if lookup.is_discrete(parent) else f"write `set arc {arc} = ...`"
    return GbnError([Diagnostic(f"there is already an arc {arc}", span, hint, related)])


def _move_coefficient(workspace: Workspace, step: ArcChange) -> None:
    arcs = workspace.equation(step.child).arcs
    if step.verb == "add":
        arcs[step.parent] = step.coefficient
        return
    if step.verb == "reverse":
        values = np.ravel(arcs[step.parent])
        if values.min() < values.max():
            raise GbnError(
                "this arc's coefficient depends on discrete parents, so it cannot be carried over",
                step.span,
                "add `refit`, or remove the arc and add the opposite one",
            )
        workspace.equation(step.parent).arcs[step.child] = float(values[0])
    del arcs[step.parent]


def _refit(workspace: Workspace, families: Mapping[int, list[int]], span: Span) -> None:
    if workspace.rehearsal:
        if workspace.pending:
            workspace.valid_for("`refit`", span)
        for node, parents in families.items():
            workspace.replace(node, _unknown_family(workspace, node, parents))
        return
    refitted = inference_for(workspace.valid_for("`refit`", span)).refit(families)
    for node in families:
        workspace.replace(node, family_of(refitted, node))


def _unknown_family(workspace: Workspace, node: int, parents: list[int]) -> Family:
    """The shape that a refitted node will have."""
    from gbndsl.model.discrete import require_table_size

    model = workspace.lookup.model
    if model.states_of(node) and (noisy := _still_noisy(workspace, node, parents)):
        return noisy
    switching = tuple(parent for parent in parents if model.states_of(parent))
    shape = [len(model.states_of(parent)) for parent in switching]
    require_table_size(model.names[node], [*shape, len(model.states_of(node)) or 1])
    if model.states_of(node):
        return Probabilities(parents, np.full([*shape, len(model.states_of(node))], math.nan))
    unknown = np.full(shape, math.nan) if switching else math.nan
    arcs = {parent: unknown for parent in parents if parent not in switching}
    before = workspace.equation(node)
    by_mean = before.by_mean and model.kind == "gaussian"
    return Equation(unknown, unknown, arcs, by_mean, before.by_sd, switching)


def _still_noisy(workspace: Workspace, node: int, parents: list[int]) -> Probabilities | None:
    from gbndsl.inference.discrete.noisy_max import is_large, stays_noisy

    family = workspace.probabilities(node)
    noisy = family.conditional
    if isinstance(noisy, np.ndarray) or not is_large(noisy):
        return None
    if not stays_noisy(workspace.snapshot().dag, node, noisy, parents):
        return None
    links = tuple(noisy.links[family.parents.index(parent)] for parent in parents)
    return Probabilities(parents, noisy._replace(links=links, leak=noisy.leak * math.nan))
