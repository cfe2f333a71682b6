"""The cost of removing each arc of a network that has definitions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gbndsl.core.arrays import Ints, indices
from gbndsl.inference.arc_edits import kl_without_arc
from gbndsl.inference.protocol import ArcCosts
from gbndsl.inference.questions import Inference
from gbndsl.model import Evidence, Model
from gbndsl.model.discrete import is_wide_definition
from gbndsl.model.evidence import evidence_within, nodes_in


def arc_costs_over_others(
    model: Model,
    targets: Ints | None,
    evidence: Evidence,
    by_engine: Callable[[Model, Ints | None, Evidence], ArcCosts],
) -> ArcCosts:
    """An arc into a definition costs what its removal does to the targets, or the other nodes.

    `by_engine` counts every node, which is right for all other arcs. An arc into a wide `when` node
    has no cost, since the refit would be a large table.
    """
    free = model.definitions.copy()
    free[evidence.settled] = False
    free &= targets is None
    inside = model.dag.ancestors(np.append(np.flatnonzero(~free), indices(nodes_in(evidence))))
    costs, nodes = np.zeros((2, model.dag.arc_count)), np.flatnonzero(inside)
    if not len(nodes):
        return ArcCosts(*costs)
    part = model if inside.all() else model.renumbered(nodes)
    evidence = evidence_within(evidence, inside, inside.cumsum() - 1)
    found, dag, engine = np.array(by_engine(part, targets, evidence)), part.dag, Inference(part)
    redone = free[nodes] | part.definitions & part.is_discrete
    tables = part.discrete.conditionals
    redone[part.discrete_nodes] &= ~np.fromiter(map(is_wide_definition, tables), np.bool_)
    for arc in np.flatnonzero(redone[dag.children]).tolist():
        found[1, arc] = kl_without_arc(engine, part, arc, True, targets, evidence).value
        found[0, arc] = found[1, arc]
        if not part.is_discrete[dag.parents[arc]]:
            found[0, arc] = kl_without_arc(engine, part, arc, False, targets, evidence).value
    costs[:, inside[model.dag.children]] = found
    return ArcCosts(*costs)
