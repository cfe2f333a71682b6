"""`add`, `remove` and `reverse`, with and without `refit`."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from gbndsl.compiler.editing.network import EditedNetwork
from gbndsl.compiler.program import ArcChange
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label, Span, already_reported
from gbndsl.core.names import spell_list
from gbndsl.model.discrete import is_large, require_table_size, stays_noisy
from gbndsl.model.families import Equation, Family, Probabilities, family_of


def rewire(network: EditedNetwork, step: ArcChange) -> None:
    verb, parent, child, _, refit, span = step
    new_arc = {"add": (parent, child), "reverse": (child, parent)}.get(verb)
    if verb != "add" and not network.family(child).has_parent(parent):
        raise missing_arc(network, parent, child, span)
    if new_arc and network.family(new_arc[1]).has_parent(new_arc[0]):
        raise _existing_arc(network, *new_arc, span)
    if refit:
        families = {child: [each for each in network.family(child).parents if each != parent]}
        if new_arc:
            families[new_arc[1]] = [*network.family(new_arc[1]).parents, new_arc[0]]
        _refit(network, families, span)
    else:
        _move_coefficient(network, step)
    if verb != "add":
        network.added.pop((parent, child), None)
        network.removed[parent, child] = span
    if new_arc:
        network.added[new_arc] = span


def missing_arc(network: EditedNetwork, parent: int, child: int, span: Span) -> GbnError:
    symbols = network.symbols
    if child in network.uncertain or symbols.is_incomplete:
        return already_reported()
    tail, head = symbols.spelt(parent), symbols.spelt(child)
    parents = [symbols.model.names[each] for each in network.family(child).parents]
    hint = (
        f"the parents of {head} are {spell_list(parents)}" if parents else f"{head} has no parents"
    )
    if network.family(parent).has_parent(child):
        hint = f"did you mean {head} -> {tail}?"
    earlier = network.removed.get((parent, child))
    related = (Label(earlier, "this earlier edit took it away"),) if earlier else ()
    return GbnError([Diagnostic(f"there is no arc {tail} -> {head}", span, hint, related)])


def _existing_arc(network: EditedNetwork, parent: int, child: int, span: Span) -> GbnError:
    symbols, places = network.symbols, network.symbols.program.places
    if child in network.uncertain:
        return already_reported()
    arc = f"{symbols.spelt(parent)} -> {symbols.spelt(child)}"
    earlier = network.added.get((parent, child)) or (places and places.arc(parent, child))
    related = (Label(earlier, "it comes from here"),) if earlier else ()
    hint = "drop this edit" if symbols.is_discrete(parent) else f"write `set arc {arc} = ...`"
    return GbnError([Diagnostic(f"there is already an arc {arc}", span, hint, related)])


def _move_coefficient(network: EditedNetwork, step: ArcChange) -> None:
    arcs = network.equation(step.child).arcs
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
        network.equation(step.parent).arcs[step.child] = float(values[0])
    del arcs[step.parent]


def _refit(network: EditedNetwork, families: Mapping[int, list[int]], span: Span) -> None:
    if network.inference is None:
        if network.pending:
            network.valid_for("`refit`", span)
        for node, parents in families.items():
            network.replace(node, _unknown_family(network, node, parents))
        return
    refitted = network.inference.refit(network.valid_for("`refit`", span), families)
    for node in families:
        network.replace(node, family_of(refitted, node))


def _unknown_family(network: EditedNetwork, node: int, parents: list[int]) -> Family:
    """The shape that a refitted node will have."""
    model = network.symbols.model
    if model.states_of(node) and (noisy := _still_noisy(network, node, parents)):
        return noisy
    switching = tuple(parent for parent in parents if model.states_of(parent))
    shape = [len(model.states_of(parent)) for parent in switching]
    require_table_size(model.names[node], [*shape, len(model.states_of(node)) or 1])
    if model.states_of(node):
        return Probabilities(parents, np.full([*shape, len(model.states_of(node))], math.nan))
    unknown = np.full(shape, math.nan) if switching else math.nan
    arcs = {parent: unknown for parent in parents if parent not in switching}
    before = network.equation(node)
    by_mean = before.by_mean and model.kind == "gaussian"
    return Equation(unknown, unknown, arcs, by_mean, before.by_sd, switching)


def _still_noisy(network: EditedNetwork, node: int, parents: list[int]) -> Probabilities | None:

    family = network.probabilities(node)
    noisy = family.conditional
    if isinstance(noisy, np.ndarray) or not is_large(noisy):
        return None
    if not stays_noisy(network.snapshot().dag, node, noisy, parents):
        return None
    links = tuple(noisy.links[family.parents.index(parent)] for parent in parents)
    return Probabilities(parents, noisy._replace(links=links, leak=noisy.leak * math.nan))
