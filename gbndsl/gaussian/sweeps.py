"""Sweeps along the arcs: prior variances of linear forms, and the effects of pushes."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gaussian.forms import CANCELLED, Forms
from gbndsl.kernels import kernel
from gbndsl.model import GaussianModel

_BLOCK_BITS = 4


def sweep(
    model: GaussianModel, forms: Forms, apart: Ints, most_steps: float = np.inf
) -> tuple[Floats, Floats]:
    """Each form's weight on the noise of its node in `apart`, and its variance without that.

    The variance is a sum of squares, so it is accurate at any scale. It is NaN for the forms
    that were not reached in `most_steps`.
    """
    dag = model.dag
    steps = min(3 * forms.size * dag.size, 3 * most_steps)
    return _sweep.sized(steps)(
        dag.order,
        dag.starts,
        dag.parents,
        model.coefficients,
        model.variances,
        np.array(forms.starts),
        np.array(forms.columns),
        np.array(forms.values),
        np.array(apart),
        float(most_steps),
    )


def propagate(model: GaussianModel, pushes: Floats, transposed: bool) -> Floats:
    """For each column, the nodes' response to these intercepts; or the transposed map."""
    dag, values = model.dag, np.array(pushes, order="C")
    _propagate.sized(dag.size * values.shape[1])(
        dag.order, dag.starts, dag.parents, model.coefficients, values, transposed
    )
    return values


@kernel
def _propagate(
    order: Ints, starts: Ints, parents: Ints, weights: Floats, values: Floats, transposed: bool
) -> None:
    for step in range(len(order)):
        node = order[len(order) - 1 - step if transposed else step]
        for arc in range(starts[node], starts[node + 1]):
            source, sink = (node, parents[arc]) if transposed else (parents[arc], node)
            for side in range(values.shape[1]):
                values[sink, side] += weights[arc] * values[source, side]


@kernel
def _sweep(
    order: Ints,
    starts: Ints,
    parents: Ints,
    coefficients: Floats,
    variances: Floats,
    form_starts: Ints,
    form_nodes: Ints,
    form_values: Floats,
    apart: Ints,
    most_steps: float,
) -> tuple[Floats, Floats]:
    count = len(order)
    place = np.empty(count, dtype=np.int64)
    place[order] = np.arange(count)
    weights, peaks = np.zeros(count), np.zeros(count)  # a peak is the most that a weight has been
    # Blocks of nodes, and blocks of those blocks, that hold a weight: a sweep skips the others.
    waiting = np.zeros((count >> _BLOCK_BITS) + 1, dtype=np.bool_)
    near = np.zeros((len(waiting) >> _BLOCK_BITS) + 1, dtype=np.bool_)
    own, rest = np.zeros(len(apart)), np.full(len(apart), np.nan)
    steps = 0
    for form in range(len(apart)):
        highest, lowest, total = -1, len(waiting), 0.0
        for entry in range(form_starts[form], form_starts[form + 1]):
            at = place[form_nodes[entry]]
            weights[at], waiting[at >> _BLOCK_BITS] = form_values[entry], True
            near[at >> 2 * _BLOCK_BITS], peaks[at] = True, 0.0
            highest, lowest = max(highest, at >> _BLOCK_BITS), min(lowest, at >> _BLOCK_BITS)
        block = highest
        while block >= lowest:
            group = block >> _BLOCK_BITS
            if not near[group]:
                block = group << _BLOCK_BITS
            elif waiting[block]:
                steps += 4
                top = min(count, (block + 1) << _BLOCK_BITS)
                for at in range(top - 1, (block << _BLOCK_BITS) - 1, -1):
                    weight = weights[at]
                    if weight == 0:
                        continue
                    node, weights[at] = order[at], 0.0
                    if node == apart[form]:
                        own[form] = weight
                    else:
                        total += weight * variances[node] * weight
                    steps += 1 + starts[node + 1] - starts[node]
                    for arc in range(starts[node], starts[node + 1]):
                        above = place[parents[arc]]
                        old = weights[above]
                        new = old + weight * coefficients[arc]
                        peak = peaks[above] = max(abs(old), peaks[above]) if old else 0.0
                        weights[above] = 0.0 if abs(new) < CANCELLED * peak else new
                        waiting[above >> _BLOCK_BITS] = near[above >> 2 * _BLOCK_BITS] = True
                        lowest = min(lowest, above >> _BLOCK_BITS)
                waiting[block] = False
            if block == lowest or block == group << _BLOCK_BITS:
                near[group] = False
            block -= 1
        rest[form] = total if total == total else np.inf
        if steps > most_steps:
            break
    return own, rest
