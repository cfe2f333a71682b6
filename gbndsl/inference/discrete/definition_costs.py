"""The cost of removing each arc into a `when` node from the prior, from one set of small joints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, unless_cancelled
from gbndsl.inference.discrete.divergence import kl_terms_beyond_rounding
from gbndsl.inference.discrete.factor_graph import factor_graph_of, family_of
from gbndsl.inference.discrete.posterior import joints
from gbndsl.inference.distances import aligned, conditional, ratio
from gbndsl.model import NO_EVIDENCE
from gbndsl.model.discrete import DiscreteBlock

_MOST_CELLS = 2**16  # with the hidden nodes, for the sums made here
_MOST_SEEN_CELLS = 2**20  # for any cost at all


class _Reach(NamedTuple):
    """What an edit to a definition changes."""

    hidden: list[int]  # that definition, and those that it leads to through definitions alone
    noisy: list[int]  # their other children
    seen: list[int]  # those children, and the other parents of all these nodes


def prior_costs_into(model: DiscreteBlock, nodes: Sequence[int], switching: Bools) -> Floats:
    """By arc. NaN for other arcs, and where an edit reaches many nodes or a `switching` one.

    The two joints differ by a factor f, the product of the tables of the hidden and the noisy nodes
    summed over the hidden. So the cost is `E ln(f / f_refitted)`, over the nodes that are seen.
    """
    costs = np.full(model.dag.arc_count, np.nan)
    reaches = [
        each
        for node in nodes
        if (each := _reach_of(model, node))
        and not switching[each.hidden].any()
        and _cells(model, [*each.hidden, *each.seen]) <= _MOST_CELLS
    ]
    if not reaches:
        return costs
    chances = joints(factor_graph_of(model), NO_EVIDENCE, [each.seen for each in reaches])
    for (hidden, noisy, seen), joint in zip(reaches, chances, strict=True):
        node, scope, rest = hidden[0], [*seen, *hidden], np.ones(())
        for other in [*hidden[1:], *noisy]:
            rest = rest * aligned(model.table(other), family_of(model, other), scope)
        family, summed = family_of(model, node), tuple(range(len(seen), len(scope)))
        table = aligned(model.table(node), family, scope)
        before = (rest * table).sum(axis=summed)
        others = tuple(axis for axis, each in enumerate(scope) if each not in family)
        of_family = (aligned(joint, seen, scope) * table).sum(axis=others, keepdims=True)
        for arc, parent in enumerate(family[:-1], int(model.dag.starts[node])):
            kept = of_family.sum(axis=scope.index(parent), keepdims=True)
            refitted = conditional(kept.swapaxes(len(seen), -1)).swapaxes(len(seen), -1)
            after = joint * ratio((rest * refitted).sum(axis=summed), before)
            # The terms count the mass of `after` as 1; some of it is where `joint` has none.
            outside = max(unless_cancelled(np.array(1 - after.sum()), np.ones(())).item(), 0.0)
            costs[arc] = kl_terms_beyond_rounding(joint, after).sum() + outside
    return costs


def reaches_too_far(model: DiscreteBlock, node: int) -> bool:
    """Whether the KL of refitting this definition would take a large joint table."""
    return _reach_of(model, node) is None


def _reach_of(model: DiscreteBlock, node: int) -> _Reach | None:
    hidden, noisy = [node], list[int]()
    members, met = set(family_of(model, node)), {node}
    for each in hidden:
        for child in set(model.dag.children_of(each).tolist()) - met:
            met.add(child)
            (hidden if model.definitions[child] else noisy).append(child)
            members.update(family_of(model, child))
        if _cells(model, noisy) > _MOST_SEEN_CELLS:
            return None
    seen = sorted(members.difference(hidden))
    return _Reach(hidden, noisy, seen) if _cells(model, seen) <= _MOST_SEEN_CELLS else None


def _cells(model: DiscreteBlock, nodes: list[int]) -> int:
    """A node of one state counts as two, since it still takes an axis."""
    return math.prod(max(int(model.cardinalities[node]), 2) for node in nodes)
