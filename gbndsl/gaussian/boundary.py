"""Where a moved mean stops: at the descendants that are declared by their mean."""

from __future__ import annotations

import numpy as np

from gbndsl import limits
from gbndsl.arrays import Bools, Floats, Ints
from gbndsl.gaussian.forms import CANCELLED, Forms
from gbndsl.kernels import kernel
from gbndsl.model import GaussianModel

_BYTES_PER_ENTRY = 64


def held_intercepts(model: GaussianModel) -> Forms:
    """Form i: how other nodes' intercepts change to hold their means, as mean i rises by 1."""
    count = len(model)
    if not model.by_mean.any():
        return Forms(np.zeros(count + 1, dtype=np.int64), np.empty(0, np.int64), np.empty(0))
    (outgoing, arcs), order = model.dag.outgoing, model.dag.order
    if model.by_mean.all():
        return Forms(outgoing.starts, outgoing.parents, -model.coefficients[arcs])
    found = _boundaries.sized(10 * model.dag.size)(
        order,
        outgoing.starts,
        outgoing.parents,
        model.coefficients[arcs],
        model.by_mean,
        limits.memory_budget() // _BYTES_PER_ENTRY,
    )
    limits.require_memory(len(found[1]) * _BYTES_PER_ENTRY, "tracing which means are held")
    return Forms(*found).take(count - 1 - np.argsort(order))


@kernel
def _boundaries(
    order: Ints, starts: Ints, children: Ints, weights: Floats, by_mean: Bools, most: int
) -> tuple[Ints, Ints, Floats]:
    """Children first: a node's form sums its held children and the other children's forms."""
    count = len(order)
    first, turn_of = np.zeros(count + 1, dtype=np.int64), np.zeros(count, dtype=np.int64)
    nodes, values = np.empty(2 * count, dtype=np.int64), np.empty(2 * count)
    slot, top = np.full(count, -1, dtype=np.int64), 0
    for turn in range(count):
        node = order[count - 1 - turn]
        if top > most:
            break
        if top + count > len(nodes):
            nodes, values = np.concatenate((nodes, nodes)), np.concatenate((values, values))
        for arc in range(starts[node], starts[node + 1]):
            child = children[arc]
            low, high = first[turn_of[child]], first[turn_of[child] + 1]
            for entry in range(low, low + 1 if by_mean[child] else high):
                held = child if by_mean[child] else nodes[entry]
                if slot[held] < first[turn]:
                    slot[held], nodes[top], values[top] = top, held, 0.0
                    top += 1
                term = weights[arc] * (-1.0 if by_mean[child] else values[entry])
                total = values[slot[held]] + term
                values[slot[held]] = 0.0 if abs(total) < CANCELLED * abs(term) else total
        turn_of[node], first[turn + 1] = turn, top
    return first, nodes[:top], values[:top]
