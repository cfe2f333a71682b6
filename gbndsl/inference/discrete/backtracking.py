"""Walking back from the root of a tree: to choose states, or to take derivatives."""

from __future__ import annotations

import math

import numpy as np

from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.kernels import kernel, kernel_helper
from gbndsl.inference.discrete.factors import Factors, Scopes
from gbndsl.inference.discrete.message_passing import CliqueLayout
from gbndsl.inference.discrete.sum_product import Propagation

BEST: Floats = np.empty((0, 0))
"""In place of uniform numbers: take each variable's best state."""


def choose_states(
    tables: Factors, order: Ints, members: Scopes, logs: bool, uniforms: Floats, states: Ints
) -> Floats:
    """Draw the variables of `order`, last first, each in proportion to its members' product.

    `states` is variables by rows, and `uniforms` rows by variables. On logarithms, it gives each
    row's log of the product of the sums drawn from: its importance weight.
    """
    log_weights = np.zeros(states.shape[1])
    scopes = tables.scopes
    _choose.sized(6 * len(scopes.variables) * states.shape[1])(
        tables.sizes,
        scopes.starts,
        scopes.variables,
        tables.places,
        tables.values,
        order,
        members.starts,
        members.variables,
        logs,
        uniforms,
        states,
        np.empty((int(tables.sizes.max(initial=1)), states.shape[1])),
        log_weights,
    )
    return log_weights


def log_derivatives(run: Propagation, cells: float) -> Floats:
    """The log of the total's derivative by each entry of the factors, from a run on logarithms."""
    layout = run.layout
    adjoints = np.full(len(run.values), -np.inf)
    adjoints[-1] = 0.0
    peaks = np.ascontiguousarray(run.log_peaks[:, 0])
    states = np.zeros(len(layout.sizes), dtype=np.int64)
    _differentiate.sized(40 * cells + 20 * len(peaks))(layout, run.values, peaks, adjoints, states)
    lengths = np.diff(layout.places[: layout.first_query + 1])
    scales = (peaks.sum() - peaks[: layout.first_query]).repeat(lengths)
    found: Floats = adjoints[: len(scales)] + scales
    return found


@kernel_helper
def _pick_best(weights: Floats, size: int, chosen: Ints) -> None:
    for row in range(len(chosen)):
        best = 0
        for state in range(size):
            best = state if weights[state, row] > weights[best, row] else best
        chosen[row] = best


@kernel_helper
def _leave_logs(weights: Floats, size: int, log_weights: Floats) -> None:
    """Turn each row's logarithms into plain weights, and add the log of their sum to its own."""
    for row in range(len(log_weights)):
        peak, total = -math.inf, 0.0
        for state in range(size):
            peak = max(peak, weights[state, row])
        for state in range(size):
            weights[state, row] = math.exp(weights[state, row] - peak) if peak > -math.inf else 1.0
            total += weights[state, row]
        log_weights[row] += peak + math.log(total)


@kernel_helper
def _pick(weights: Floats, size: int, uniforms: Floats, chosen: Ints) -> None:
    """The first state whose cumulative weight is past the uniform's share of the total."""
    for state in range(1, size):
        below, cumulative = weights[state - 1], weights[state]
        for row in range(len(chosen)):
            cumulative[row] += below[row]
    points = weights[size - 1]
    for row in range(len(chosen)):
        chosen[row], points[row] = 0, points[row] * uniforms[row]
    for state in range(size - 1):
        cumulative = weights[state]
        for row in range(len(chosen)):
            chosen[row] += cumulative[row] <= points[row]


@kernel
def _choose(
    sizes: Ints,
    starts: Ints,
    variables: Ints,
    places: Ints,
    values: Floats,
    order: Ints,
    member_starts: Ints,
    members: Ints,
    logs: bool,
    uniforms: Floats,
    states: Ints,
    weights: Floats,
    log_weights: Floats,
) -> None:
    rows = states.shape[1]
    positions = np.empty(rows, dtype=np.int64)
    for step in range(len(order) - 1, -1, -1):
        variable = order[step]
        size = sizes[variable]
        for state in range(size):
            for row in range(rows):
                weights[state, row] = 0.0 if logs else 1.0
        for table in members[member_starts[step] : member_starts[step + 1]]:
            stride, own_stride = 1, 0
            for row in range(rows):
                positions[row] = places[table]
            for entry in range(starts[table + 1] - 1, starts[table] - 1, -1):
                other = variables[entry]
                if other == variable:
                    own_stride = stride
                else:
                    for row in range(rows):
                        positions[row] += stride * states[other, row]
                stride *= sizes[other]
            for state in range(size):
                for row in range(rows):
                    value = values[np.uint64(positions[row] + state * own_stride)]
                    weight = weights[state, row]
                    weights[state, row] = weight + value if logs else weight * value
        if not len(uniforms):
            _pick_best(weights, size, states[variable])
            continue
        if logs:
            _leave_logs(weights, size, log_weights)
        _pick(weights, size, uniforms[:, variable], states[variable])


@kernel
def _differentiate(
    layout: CliqueLayout, values: Floats, peaks: Floats, adjoints: Floats, states: Ints
) -> None:
    """Give each table the product of the others. Zeros are counted, not divided by."""
    sizes, starts, variables, places = layout.sizes, layout.starts, layout.variables, layout.places
    positions = np.empty(len(places), dtype=np.int64)
    for clique in range(len(layout.order), -1, -1):
        message = layout.first_message + clique
        members = layout.members[layout.member_starts[clique] : layout.member_starts[clique + 1]]
        own = layout.order[clique] if clique < len(layout.order) else -1
        for cell in range(places[message], places[message + 1]):
            for state in range((sizes[own] if own >= 0 else 1) * (adjoints[cell] > -math.inf)):
                if own >= 0:
                    states[own] = state
                product, zeros = adjoints[cell] - peaks[message], 0
                for table in members:
                    position = 0
                    for entry in range(starts[table], starts[table + 1]):
                        position = position * sizes[variables[entry]] + states[variables[entry]]
                    positions[table] = places[table] + position
                    value = values[positions[table]]
                    zeros += value == -math.inf
                    product += value if value > -math.inf else 0.0
                for table in members:
                    value, so_far = values[positions[table]], adjoints[positions[table]]
                    if zeros == (value == -math.inf):
                        term = product if zeros else product - value
                        high, low = max(so_far, term), min(so_far, term)
                        adjoints[positions[table]] = high + math.log1p(math.exp(low - high))
            for entry in range(starts[message + 1] - 1, starts[message] - 1, -1):
                states[variables[entry]] = (states[variables[entry]] + 1) % sizes[variables[entry]]
                if states[variables[entry]]:
                    break
        if own >= 0:
            states[own] = 0
