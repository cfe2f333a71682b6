"""Edits of a distribution's arguments and of correlations, and what general nodes rule out."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from gbndsl.compiler.editing.network import EditedNetwork
from gbndsl.compiler.editing.numbers import OTHER_VALUE
from gbndsl.compiler.program import NumberEdit
from gbndsl.core.diagnostics import Diagnostic, GbnError, Span
from gbndsl.model import Model
from gbndsl.model.families import Equation, Family, family_of
from gbndsl.model.formulas import Chain, Constant, Formula, Shared
from gbndsl.model.general import Pair, correlated_groups, pairs_of
from gbndsl.model.laws import Normal

NewValue = Callable[[float], float]


def change_argument(network: EditedNetwork, change: NumberEdit, new_value: NewValue) -> None:
    """One that depends on parents is still a formula after `shift` or `scale`."""
    model = network.snapshot()
    if change.node not in model.general:
        return _change_percentile(network, change, new_value)
    node = model.general[change.node]
    at = node.distribution.keys.index(change.key)
    formula = node.arguments[at]
    if _moved_its_literal(network, change, formula, new_value):
        return None
    if (current := node.constant(at)) is not None:
        formula = Constant(new_value(current))
    elif change.verb == "set":
        formula = Constant(change.amount)
    else:
        formula = Chain(
            ("+" if change.verb == "shift" else "*",), (formula, Constant(change.amount))
        )
    arguments = (*node.arguments[:at], formula, *node.arguments[at + 1 :])
    edited = model.with_general({change.node: node._replace(arguments=arguments)})
    return network.set_general(edited, change.span)


def _moved_its_literal(
    network: EditedNetwork, change: NumberEdit, formula: Formula, new_value: NewValue
) -> bool:
    """A literal that serves nothing else is moved itself, so that it is still a parameter."""
    program = network.symbols.program
    if not (isinstance(formula, Shared) and network.shared and program.places):
        return False
    number = int(formula.position)
    if program.numbers[number].label != change.label(program.model):
        return False
    network.set_number(number, new_value(float(network.shared.current.values[number])), change.span)
    return True


def _change_percentile(network: EditedNetwork, change: NumberEdit, new_value: NewValue) -> None:
    """Of a linear normal node, which keeps the other percentile that it is declared by."""
    declared = network.symbols.program.percentiles[network.symbols.model.names[change.node]]
    at = declared.distribution.keys.index(change.key)
    follows = network.shared is not None and network.shared.follows(change.node)
    if follows and _moved_its_literal(network, change, declared.arguments[at], new_value):
        return
    equation = network.equation(change.node)
    values = declared.through(Normal(equation.location, equation.spread))
    values[at] = new_value(values[at])
    law = declared.distribution.law(*values)
    assert isinstance(law, Normal)
    network.detach(change.node)
    equation.location, equation.spread = float(law.location), float(law.scale)
    problem = None
    if invalid := declared.distribution.invalid(values, allow_unknown=True):
        message = f"after this edit, in {network.symbols.spelt(change.node)}, {invalid.problem}"
        problem = Diagnostic(message, change.span, OTHER_VALUE)
    network.flag((change.node,), problem)


def change_correlation(network: EditedNetwork, change: NumberEdit, new_value: NewValue) -> None:
    """A pair that is not listed has 0."""
    model, pair = network.snapshot(), (change.parent, change.node)
    pairs = pairs_of(model.correlations)
    value, number = pairs.get(pair, Pair(0.0, -1))
    is_alone = number >= 0 and sum(each.number == number for each in pairs.values()) == 1
    program = network.symbols.program
    if is_alone and program.places and not program.numbers[number].name_span:
        network.set_number(number, new_value(value), change.span)
    else:
        fixed = frozenset[int]().union(*(group.fixed for group in model.correlations))
        groups = correlated_groups({**pairs, pair: Pair(new_value(value), -1)}, fixed)
        network.set_general(model.with_general({}, groups), change.span)


def plain_part(model: Model, nodes: list[int], purpose: str, span: Span) -> tuple[Model, list[int]]:
    """These nodes with their ancestors, which must be plain, and the nodes of that part."""
    kept = np.flatnonzero(model.dag.ancestors(nodes))
    part = model.renumbered(kept)
    try:
        part.require_plain(purpose, "edit the numbers as they are declared")
    except GbnError as error:
        raise error.at(span) from None
    return part, kept.tolist()


def refitted_beside_general(
    network: EditedNetwork, families: Mapping[int, list[int]], span: Span
) -> dict[int, Family]:
    """A refit in the part of the network that it rests on. A dry run only checks that part."""
    named = [node for child, parents in families.items() for node in (child, *parents)]
    part, nodes = plain_part(network.valid_for("`refit`", span), named, "`refit`", span)
    if network.inference is None:
        return {}
    local = {node: at for at, node in enumerate(nodes)}
    wanted = {local[child]: [local[each] for each in own] for child, own in families.items()}
    refitted = network.inference.refit(part, wanted)
    found = {child: family_of(refitted, local[child]) for child in families}
    for family in found.values():
        if isinstance(family, Equation):
            family.arcs = {nodes[parent]: each for parent, each in family.arcs.items()}
            family.switching = tuple(nodes[parent] for parent in family.switching)
        else:
            family.parents = [nodes[parent] for parent in family.parents]
    return found
