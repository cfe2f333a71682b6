"""Checking the numbers that depend on discrete parents, and joining the two parts of a network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from gbndsl.compiler.lowering import gaussian_block
from gbndsl.compiler.lowering.columns import Columns, DeclaredNames, Origins, by_configuration
from gbndsl.compiler.lowering.mistakes import DraftMistakes
from gbndsl.compiler.lowering.rows import SMALL_TABLE, within_budget, within_limit
from gbndsl.core.arrays import Ints, frozen
from gbndsl.core.diagnostics import Span
from gbndsl.core.names import spell
from gbndsl.model import GaussianBlock
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.draft import Varying
from gbndsl.model.network import Switch


def lower_switches(
    columns: Columns,
    scope: DeclaredNames,
    discrete: DiscreteBlock,
    gaussian: GaussianBlock,
    origins: Origins,
    mistakes: DraftMistakes,
) -> tuple[GaussianBlock, dict[int, Switch]]:
    """The switches, and the Gaussian part holding the first row of each."""
    nodes, arcs = origins
    unsound = _check_varying(columns, scope, discrete, mistakes)
    switched = np.isin(nodes, list(columns.varying_nodes))
    switched[gaussian.dag.children[np.isin(arcs, list(columns.varying_arcs))]] = True
    planned: dict[int, tuple[list[str], list[Varying | float]]] = {}
    total = 0
    for local in np.flatnonzero(switched).tolist():
        node, name = int(nodes[local]), gaussian.names[local]
        if name in unsound:
            continue
        numbers = _numbers_of(columns, node, arcs[gaussian.dag.arcs_into(local)])
        lists = (each.given for each in numbers if isinstance(each, Varying))
        given = list(dict.fromkeys(chain.from_iterable(lists)))
        shape, span = (*_shape(discrete, given), len(numbers)), columns.locate_node(node, "name")
        if not within_limit(name, shape, span, mistakes):
            continue
        total += 16 * math.prod(shape) * (math.prod(shape) > SMALL_TABLE)
        if not within_budget(total, name, span, mistakes):
            planned.clear()
            break
        planned[local] = given, numbers
    switches = {local: _switch(discrete, *plan) for local, plan in planned.items()}
    mistakes.broken.update(
        gaussian.names[at] for at in np.flatnonzero(switched) if at not in planned
    )
    gaussian = _with_first_rows(gaussian, switches)
    return _check_forms(columns, nodes, gaussian, switches, mistakes), switches


def _numbers_of(columns: Columns, node: int, arcs: Ints) -> list[Varying | float]:
    """The location, the spread, then the coefficients."""
    own = columns.varying_nodes.get(node) or (columns.locations[node], columns.spreads[node])
    return [
        *own,
        *(columns.varying_arcs.get(arc) or columns.coefficients[arc] for arc in arcs.tolist()),
    ]


def _shape(discrete: DiscreteBlock, given: Sequence[str]) -> tuple[int, ...]:
    return tuple(len(discrete.states[discrete.index[name]]) for name in given)


def _check_varying(
    columns: Columns, scope: DeclaredNames, discrete: DiscreteBlock, mistakes: DraftMistakes
) -> set[str]:
    """Check the written numbers in place, and name the nodes whose rows cannot be laid out."""
    unsound = set()

    def check_layout(child: str, varying: Varying, whole: Span | None) -> None:
        rows = varying.layout.rows
        if (
            scope.discrete_parents(child, varying.given, varying.locate, whole) is None
            or rows is None
        ):
            unsound.add(child)
            return
        shape = _shape(discrete, varying.given)
        if rows.shape != shape:
            unsound.add(child)
            message = f"the numbers of {spell(child)} have the shape {rows.shape}, not {shape}"
            mistakes.add(message, whole, "they need one axis for each discrete parent, in order")

    def describe(subject: str, varying: Varying) -> gaussian_block.Describe:
        return lambda row: (subject, varying.locate(row, "number"))

    for node, (location, spread) in columns.varying_nodes.items():
        check_layout(columns.names[node], location, columns.locate_node(node))
        subject = gaussian_block.location_subject(columns, node)
        gaussian_block.check_finite(location.numbers, describe(subject, location), mistakes)
        subject, by_sd = gaussian_block.spread_subject(columns, node), columns.by_sd[node]
        gaussian_block.check_spreads(spread.numbers, by_sd, describe(subject, spread), mistakes)
    for arc, slope in columns.varying_arcs.items():
        check_layout(columns.arc_names(arc)[1], slope, columns.locate_arc(arc))
        subject = gaussian_block.coefficient_subject(columns, arc)
        gaussian_block.check_finite(slope.numbers, describe(subject, slope), mistakes)
    return unsound


def _switch(discrete: DiscreteBlock, given: list[str], numbers: list[Varying | float]) -> Switch:
    parents = tuple(discrete.index[parent] for parent in given)
    table = np.empty((*_shape(discrete, given), len(numbers)))
    for column, each in enumerate(numbers):
        table[..., column] = (
            by_configuration(each.numbers, each, given) if isinstance(each, Varying) else each
        )
    locations, coefficients, spreads = table[..., 0], table[..., 2:], table[..., 1]
    return Switch(
        parents, *(frozen(part, np.float64) for part in (locations, coefficients, spreads))
    )


def _with_first_rows(gaussian: GaussianBlock, switches: dict[int, Switch]) -> GaussianBlock:
    locations, spreads = gaussian.locations.copy(), gaussian.spreads.copy()
    coefficients = gaussian.coefficients.copy()
    for node, switch in switches.items():
        first = (0,) * len(switch.parents)
        locations[node], spreads[node] = switch.intercepts[first], switch.spreads[first]
        coefficients[gaussian.dag.arcs_into(node)] = switch.coefficients[first]
    return gaussian.replace(locations=locations, spreads=spreads, coefficients=coefficients)


def _check_forms(
    columns: Columns,
    nodes: Ints,
    gaussian: GaussianBlock,
    switches: dict[int, Switch],
    mistakes: DraftMistakes,
) -> GaussianBlock:
    """Below a discrete node, `mean` could be the mean within a row or across all of them."""
    dag = gaussian.dag
    wrong = gaussian.by_mean & dag.descendants(list(switches)) & (np.diff(dag.starts) > 0)

    def locate(node: int) -> Span | None:
        return columns.locate_node(int(nodes[node]), "location")

    for node in mistakes.each(wrong, locate):
        mistakes.add(
            f"{spell(gaussian.names[node])} cannot be declared by its mean, since it has a "
            "Gaussian parent and depends on a discrete node",
            locate(node),
            "use `intercept`: the node's expected value when its Gaussian parents are 0",
        )
    return gaussian.replace(by_mean=gaussian.by_mean & ~wrong)
