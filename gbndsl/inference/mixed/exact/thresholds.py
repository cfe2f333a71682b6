"""A `when` node on continuous parents, as its event, or as a table over discrete nodes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import cast

import numpy as np

from gbndsl.core.arrays import Ints
from gbndsl.inference.mixed.exact.polynomials import Inapplicable
from gbndsl.inference.mixed.exact.reduction import cut_at, replaced
from gbndsl.model import Evidence, Model, formulas
from gbndsl.model.distributions import THRESHOLD
from gbndsl.model.evidence import (
    Compound,
    Event,
    Inequality,
    InState,
    Threshold,
    nodes_in,
    with_states_of,
)
from gbndsl.model.families import Probabilities
from gbndsl.model.formulas import Chain, Formula, NodeValue, Operation, evaluate, leaves

_MOST_ROWS = 64
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def is_threshold(model: Model, node: int) -> bool:
    return node in model.general and model.general[node].distribution.family == THRESHOLD


def spelt_out(model: Model, event: Event, evidence: Evidence) -> Event:
    """The event with each threshold node replaced by its own event, where that has this form."""

    def replace(test: InState) -> Event:
        if is_threshold(model, test.node) and test.node not in evidence.settled:
            with suppress(Inapplicable):
                own = spelt_out(model, _event_of(model, test.node), evidence)
                return Compound("not", (own,)) if test.state else own
        return test

    return with_states_of(event, replace)


def _event_of(model: Model, node: int) -> Event:
    general = model.general[node]

    def number(part: Formula) -> float:
        if any(isinstance(leaf, NodeValue | formulas.Indicator) for leaf in leaves(part)):
            raise Inapplicable
        return float(evaluate(part, general.shared))

    def visit(part: Formula) -> Event:
        if isinstance(part, formulas.Indicator):
            return InState(model.index[part.node], part.state)
        if not isinstance(part, Operation | Chain):
            raise Inapplicable
        operator, *others = {part.operator} if isinstance(part, Operation) else set(part.operators)
        if not others and operator in ("and", "or", "not"):
            return Compound(operator, tuple(map(visit, part.operands)))  # type: ignore[arg-type]
        if not others and operator in _MIRRORED:
            left, right = part.operands
            if isinstance(right, NodeValue):
                left, right, operator = right, left, _MIRRORED[operator]
            if isinstance(left, NodeValue):
                side = cast(Inequality, operator)
                return Threshold(model.index[left.names[0]], side, number(right))
        raise Inapplicable

    return visit(general.arguments[0])


def with_a_table(
    model: Model,
    targets: Ints | None,
    evidence: Evidence,
    probability: Callable[[Model, Event, Evidence], float],
) -> Model | None:
    """The network with a table for a threshold, if one has continuous ancestors all to itself.

    Its parents are then the discrete nodes that those depend on.
    """
    tests = [node for node in model.general if is_threshold(model, node)]
    if not tests:
        return None
    known = {**evidence.observed, **evidence.forced}
    needed = [*nodes_in(evidence), *([] if targets is None else targets.tolist())]
    dag = cut_at(model.dag, evidence.settled)
    within, is_relevant = cut_at(dag, model.discrete_nodes.tolist()), dag.ancestors(needed)
    correlated = [node for group in model.correlations for node in group.nodes]
    for node in sorted(tests, key=model.names.__getitem__):
        family = within.ancestors([node])
        hidden = family & ~model.is_discrete
        is_shared = hidden[dag.parents] & is_relevant[dag.children] & ~family[dag.children]
        parents = np.unique(dag.parents[family[dag.children] & model.is_discrete[dag.parents]])
        shape = model.cardinalities[parents].tolist()
        if (
            is_shared.any()
            or hidden[needed + correlated].any()
            or np.prod(shape, dtype=float) > _MOST_ROWS
        ):
            continue
        with suppress(Inapplicable):
            event, table = _event_of(model, node), np.empty((*shape, 2))
            for row in np.ndindex(*shape):
                given = Evidence(forced=known | dict(zip(parents.tolist(), row, strict=True)))
                table[row] = [
                    probability(model, x, given) for x in (event, Compound("not", (event,)))
                ]
            table /= table.sum(axis=-1, keepdims=True)
            return replaced(model, {node: Probabilities(parents.tolist(), table)})
    return None
