"""Message passing on a junction tree.

No clique is ever stored. Its cells are visited by nested loops, ordered so that a zero in a table
skips all the cells below it; the innermost variables, or a batch of rows, form one flat block.
Every message is scaled to a largest entry of 1. Where a product could still underflow, the same
loops run on logarithms.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import AnyArray, Bools, Floats, Floats2D, Ints
from gbndsl.core.kernels import kernel, kernel_helper

_SMALLEST_SAFE_PRODUCT = 1e-290
_SPARSE = 0.7
_SMALL_BLOCK, _LARGE_BLOCK = 12, 256


class CliqueLayout(NamedTuple):
    """Tables in one array: factors, then queries, then messages, then the messages sent back.

    A query is an empty table that receives the posterior of its scope. Tables from
    `first_batched` on have a last axis of `batch_size` rows.
    """

    sizes: Ints
    starts: Ints
    variables: Ints
    places: Ints
    order: Ints
    member_starts: Ints
    members: Ints
    maximised: Bools
    first_batched: int
    first_query: int
    first_message: int
    batch_size: int


class _Loops(NamedTuple):
    """How one clique is visited. Its tables are numbered as slots, the inputs first."""

    extents: Ints  # of the outer loops
    strides: Ints  # outer loops by slots
    levels: Ints  # the outer loops that each slot needs; -1 if it varies within the block
    block: AnyArray  # slots by cells of the block: the distance from the slot's position


@kernel_helper
def _times(one: float, other: float, logs: bool) -> float:
    return one + other if logs else one * other


@kernel_helper
def _over(top: float, bottom: float, logs: bool) -> float:
    return top - bottom if logs else top / bottom


@kernel_helper
def _plus(one: float, other: float, logs: bool, maximise: bool) -> float:
    if maximise:
        return max(one, other)
    if not logs:
        return one + other
    high, low = max(one, other), min(one, other)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


@kernel_helper
def _rescale(table: Floats, peaks: Floats, logs: bool) -> tuple[float, float]:
    """Divide by the largest entry. Gives the least entry that is not 0, and the share of such."""
    if len(peaks) > 1:
        return _rescale_rows(table, peaks, logs)
    zero, one = (-math.inf, 0.0) if logs else (0.0, 1.0)
    peak, low, positive = zero, math.inf, 0
    for cell in range(len(table)):
        peak = table[cell] if table[cell] > peak else peak
        value = table[cell] if table[cell] > zero else math.inf
        low = value if value < low else low
        positive += value < math.inf
    peaks[0] = peak = peak if peak > zero else one
    for cell in range(len(table) if peak != one else 0):
        table[cell] = _over(table[cell], peak, logs)
    return 1.0 if logs else min(low / peak, 1.0), positive / len(table)


@kernel_helper
def _rescale_rows(table: Floats, peaks: Floats, logs: bool) -> tuple[float, float]:
    """The same for each row of a batch, whose zeros are too scattered to skip."""
    zero, one = (-math.inf, 0.0) if logs else (0.0, 1.0)
    rows, least = len(peaks), 1.0
    lows = np.empty(rows, dtype=np.float64)
    for row in range(rows):
        peaks[row], lows[row] = zero, 1.0
    for start in range(0, len(table), rows):
        cell = table[start : start + rows]
        for row in range(rows):
            peaks[row] = cell[row] if cell[row] > peaks[row] else peaks[row]
    for row in range(rows):
        peaks[row] = peaks[row] if peaks[row] > zero else one
    for start in range(0, len(table), rows):
        cell = table[start : start + rows]
        for row in range(rows):
            cell[row] = value = _over(cell[row], peaks[row], logs)
            lows[row] = value if (value > 0) & (value < lows[row]) else lows[row]
    for row in range(rows):
        least = min(least, lows[row])
    return least, 1.0


@kernel_helper
def _nest(layout: CliqueLayout, inputs: Ints, density: Floats, nested: Ints, depths: Ints) -> int:
    """Give the outermost depths to the tables that leave the fewest cells to visit."""
    sizes, starts, variables = layout.sizes, layout.starts, layout.variables
    placed = 0
    while True:
        best, fewest = -1, math.inf
        for table in inputs:
            cells = 1.0
            for entry in range(starts[table], starts[table + 1]):
                cells *= sizes[variables[entry]] if depths[variables[entry]] < 0 else 1
            if cells > 1 and density[table] < _SPARSE and cells * density[table] < fewest:
                best, fewest = table, cells * density[table]
        if best < 0:
            return placed
        for entry in range(starts[best], starts[best + 1]):
            if depths[variables[entry]] < 0 and sizes[variables[entry]] > 1:
                nested[placed], depths[variables[entry]] = variables[entry], placed
                placed += 1


@kernel_helper
def _plan(
    layout: CliqueLayout, clique: int, slots: Ints, inputs: int, density: Floats, depths: Ints
) -> _Loops:
    sizes, starts, variables = layout.sizes, layout.starts, layout.variables
    message = layout.first_message + clique
    nested = np.empty(starts[message + 1] - starts[message] + 1, dtype=np.int64)
    large = layout.places[message + 1] - layout.places[message] > 4 * _SMALL_BLOCK
    depth = pruning = _nest(layout, slots[: inputs if large else 0], density, nested, depths)
    for entry in range(starts[message], starts[message + 1] + (clique < len(layout.order))):
        variable = variables[entry] if entry < starts[message + 1] else layout.order[clique]
        if depths[variable] < 0 and sizes[variable] > 1:
            nested[depth], depths[variable] = variable, depth
            depth += 1
    outer, width = depth, 1
    while outer and layout.batch_size == 1:
        wider = width * sizes[nested[outer - 1]]
        if width >= _SMALL_BLOCK and (wider > _LARGE_BLOCK or outer <= pruning):
            break
        outer, width = outer - 1, wider
    strides = np.empty((depth, len(slots)), dtype=np.int64)
    levels = np.empty(len(slots), dtype=np.int64)
    block = np.empty((len(slots), width), dtype=np.uint64)
    for slot in range(len(slots)):
        table, level = slots[slot], 0
        stride = layout.batch_size if table >= layout.first_batched else 1
        for axis in range(depth):
            strides[axis, slot] = 0
        in_block = stride > 1
        for entry in range(starts[table + 1] - 1, starts[table] - 1, -1):
            if sizes[variables[entry]] > 1:
                strides[depths[variables[entry]], slot] = stride
                stride *= sizes[variables[entry]]
                level = max(level, depths[variables[entry]] + 1)
        levels[slot] = -1 if in_block or level > outer else level
        block[slot, 0], filled = 0, 1
        for axis in range(depth - 1, outer - 1, -1):
            step = np.uint64(strides[axis, slot])
            for cell in range(filled * (sizes[nested[axis]] - 1)):
                block[slot, filled + cell] = block[slot, cell] + step
            filled *= sizes[nested[axis]]
    for axis in range(depth):
        depths[nested[axis]], nested[axis] = -1, sizes[nested[axis]]
    return _Loops(nested[:outer], strides, levels, block)


@kernel_helper
def _visit_block(
    values: Floats,
    positions: Ints,
    inputs: int,
    levels: Ints,
    block: AnyArray,
    weight: float,
    products: Floats,
    live: AnyArray,
    logs: bool,
    maximise: bool,
) -> None:
    """Multiply the inputs into a shrinking list of cells that are not zero; add to the outputs."""
    zero = -math.inf if logs else 0.0
    count = block.shape[1]
    for cell in range(count):
        live[cell], products[cell] = cell, weight
    for slot in range(inputs):
        if levels[slot] < 0:
            start, kept = np.uint64(positions[slot]), np.uint64(0)
            for index in range(count):
                cell = live[index]
                value = values[start + block[slot, cell]]
                live[kept], products[kept] = cell, _times(products[index], value, logs)
                kept += np.uint64(value > zero)
            count = np.int64(kept)
    for slot in range(inputs, len(positions)):
        start = np.uint64(positions[slot])
        if levels[slot] < 0:
            for index in range(count):
                at = start + block[slot, live[index]]
                values[at] = _plus(values[at], products[index], logs, maximise)
        else:
            total = values[start]
            for index in range(count):
                total = _plus(total, products[index], logs, maximise)
            values[start] = total


@kernel_helper
def _visit_rows(
    values: Floats,
    positions: Ints,
    inputs: int,
    levels: Ints,
    weight: float,
    products: Floats,
    logs: bool,
) -> None:
    """One cell of a clique, for a batch of rows side by side."""
    for row in range(len(products)):
        products[row] = weight
    for slot in range(len(positions)):
        if levels[slot] < 0:
            cell = values[positions[slot] : positions[slot] + len(products)]
            if slot < inputs:
                for row in range(len(products)):
                    products[row] = _times(products[row], cell[row], logs)
            elif logs:
                for row in range(len(products)):
                    cell[row] = _plus(cell[row], products[row], logs, not logs)
            else:
                for row in range(len(products)):
                    cell[row] += products[row]


@kernel_helper
def _visit(
    values: Floats,
    positions: Ints,
    inputs: int,
    loops: _Loops,
    rows: int,
    logs: bool,
    maximise: bool,
) -> None:
    """Add the product of the input tables into each output table, over all cells of a clique."""
    extents, strides, levels, block = loops
    zero, one = (-math.inf, 0.0) if logs else (0.0, 1.0)
    products = np.empty(max(block.shape[1], rows), dtype=np.float64)
    live = np.empty((1, block.shape[1]), dtype=np.uint64)[0]
    states = np.empty(len(extents) + 1, dtype=np.int64)
    weights = np.empty(len(extents) + 1, dtype=np.float64)
    depth, weights[0] = 0, one
    while True:
        weight = weights[depth]
        for slot in range(inputs):
            if levels[slot] == depth:
                weight = _times(weight, values[positions[slot]], logs)
        if weight > zero and depth < len(extents):
            depth += 1
            states[depth], weights[depth] = 0, weight
            continue
        if weight > zero and rows > 1:
            _visit_rows(values, positions, inputs, levels, weight, products, logs)
        elif weight > zero:
            _visit_block(
                values, positions, inputs, levels, block, weight, products, live, logs, maximise
            )
        while depth and states[depth] == extents[depth - 1] - 1:
            for slot in range(len(positions)):
                positions[slot] -= states[depth] * strides[depth - 1, slot]
            depth -= 1
        if not depth:
            return
        states[depth] += 1
        for slot in range(len(positions)):
            positions[slot] += strides[depth - 1, slot]


@kernel_helper
def _assign_slots(
    layout: CliqueLayout,
    clique: int,
    returning: bool,
    wanted: Ints,
    density: Floats,
    slots: Ints,
    positions: Ints,
) -> tuple[int, int]:
    """List a clique's inputs, the sparsest first, then its outputs. Count the inputs, and all."""
    places, message = layout.places, layout.first_message + clique
    members = layout.members[layout.member_starts[clique] : layout.member_starts[clique + 1]]
    slots[0], count = message, 1 if returning else 0
    for table in members:
        if table < layout.first_query or table >= layout.first_message:
            slots[count] = table
            if density[table] < density[slots[0]]:
                slots[0], slots[count] = table, slots[0]
            count += 1
    inputs = count
    for table in members:
        wanted[message] |= wanted[table]
        if returning and wanted[table]:
            slots[count] = table
            count += 1
    if not returning:
        slots[count] = message
        count += 1
    for slot in range(count):
        sent_back = returning and slot >= inputs and slots[slot] >= layout.first_message
        shift = places[-1] - places[layout.first_message] if sent_back else 0
        positions[slot] = places[slots[slot]] + shift
    return inputs, count


@kernel_helper
def _divide_back(message: Floats, belief: Floats, peaks: Floats, logs: bool) -> float:
    """Turn a message into what the rest of the tree adds to it; give the share that is not 0."""
    zero, positive = -math.inf if logs else 0.0, 0
    for start in range(0, len(message) if len(peaks) > 1 else 0, len(peaks)):
        cell = message[start : start + len(peaks)]
        for row in range(len(peaks)):
            cell[row] = _times(cell[row], peaks[row], logs)
    peak = peaks[0] if len(peaks) == 1 else 0.0 if logs else 1.0
    for at in range(len(message)):
        ratio = _over(belief[at], _times(message[at], peak, logs), logs)
        message[at] = ratio if belief[at] > zero else zero
        positive += belief[at] > zero
    return positive / len(message) if len(peaks) == 1 else 1.0


@kernel
def pass_messages(layout: CliqueLayout, values: Floats, peaks: Floats2D, logs: bool) -> bool:
    """Collect to the root, then distribute towards the queries. False if a product may underflow.

    `peaks`, tables by rows, receives what each table was divided by.
    """
    places, tables = layout.places, len(layout.places) - 1
    cliques, shift = len(layout.order) + 1, places[-1] - places[layout.first_message]
    least, density = np.empty(tables, dtype=np.float64), np.empty(tables, dtype=np.float64)
    wanted, depths = np.empty(tables, dtype=np.int64), np.empty(len(layout.sizes), dtype=np.int64)
    slots, positions = np.empty(2 * tables, dtype=np.int64), np.empty(2 * tables, dtype=np.int64)
    for variable in range(len(depths)):
        depths[variable] = -1
    for table in range(tables):
        wanted[table] = layout.first_query <= table < layout.first_message
        if table < layout.first_query:
            rows = layout.batch_size if table >= layout.first_batched else 1
            entries = values[places[table] : places[table + 1]]
            least[table], density[table] = _rescale(entries, peaks[table][:rows], logs)
    for step in range(2 * cliques):
        returning = step >= cliques
        clique = 2 * cliques - 1 - step if returning else step
        message = layout.first_message + clique
        entries = values[places[message] : places[message + 1]]
        if returning:
            if not wanted[message]:
                continue
            back = shift if step > cliques else 0  # the root believes its own message
            belief = values[places[message] + back : places[message + 1] + back]
            density[message] = _divide_back(entries, belief, peaks[message], logs)
        inputs, count = _assign_slots(layout, clique, returning, wanted, density, slots, positions)
        if not returning:
            bound = 1.0
            for slot in range(inputs):
                bound *= least[slots[slot]]
            if bound < _SMALLEST_SAFE_PRODUCT:
                return False
        loops = _plan(layout, clique, slots[:count], inputs, density, depths)
        maximise = clique < cliques - 1 and layout.maximised[layout.order[clique]]
        _visit(values, positions[:count], inputs, loops, layout.batch_size, logs, maximise)
        if not returning:
            least[message], density[message] = _rescale(entries, peaks[message], logs)
    return True
