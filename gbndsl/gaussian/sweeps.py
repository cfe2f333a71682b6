"""Prior variances of linear forms, by one sweep through each form's ancestors."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gaussian.forms import CANCELLED, Forms
from gbndsl.kernels import kernel
from gbndsl.model import GaussianModel

_BLOCK_BITS = 6


def sweep(
    model: GaussianModel, forms: Forms, apart: Ints, most_steps: float = np.inf
) -> tuple[Floats, Floats]:
    """Each form's weight on the noise of its node in `apart`, and its variance without that.

    The variance is a sum of squares, so it is accurate at any scale. It is NaN for the forms
    that were not reached in `most_steps`.
    """
    dag = model.dag
    steps = min(2 * forms.size * dag.size, most_steps)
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
    weights = np.zeros(count)
    waiting = np.zeros((count >> _BLOCK_BITS) + 1, dtype=np.bool_)  # lets a sweep skip far
    own, rest = np.zeros(len(apart)), np.full(len(apart), np.nan)
    steps = 0
    for form in range(len(apart)):
        highest, lowest, total = -1, len(waiting), 0.0
        for entry in range(form_starts[form], form_starts[form + 1]):
            at = place[form_nodes[entry]]
            weights[at], waiting[at >> _BLOCK_BITS] = form_values[entry], True
            highest, lowest = max(highest, at >> _BLOCK_BITS), min(lowest, at >> _BLOCK_BITS)
        block = highest
        while block >= lowest:
            if waiting[block]:
                steps += 16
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
                        weights[above] = 0.0 if abs(new) < CANCELLED * abs(old) else new
                        waiting[above >> _BLOCK_BITS] = True
                        lowest = min(lowest, above >> _BLOCK_BITS)
                waiting[block] = False
            block -= 1
        rest[form] = total if total == total else np.inf
        if steps > most_steps:
            break
    return own, rest
