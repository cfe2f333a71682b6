"""Greedy triangulation: eliminate the variable whose neighbours lack the fewest edges.

Every variable's count of missing edges is kept up to date as edges come and go, so a step costs
only what it changes, however many neighbours a hub has.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.kernels import kernel, kernel_helper
from gbndsl.inference.discrete.factors import Scopes

# Columns of the integers kept for each variable, and of its weighted sums.
_HEAD, _DEGREE, _GONE, _TOUCHED = 0, 1, 2, 3
_FILL, _AROUND, _BITS, _WEIGHT, _OWN_BITS, _BIAS, _RANK = 0, 1, 2, 3, 4, 5, 6
# Running totals.
_EDGES, _CHANGED = 0, 1
_OUT_OF_ROOM = -1.0
_SWEEP = 2  # the attempt that follows the declared order, which suits grids and time slices


class Elimination(NamedTuple):
    """Variables in order, each with its neighbours at that time. Cut short if over the ceiling."""

    order: Ints
    separators: Scopes
    cells: float
    steps: float


def eliminate(
    sizes: Ints, scopes: Scopes, late: Bools, attempt: int, ceiling: float
) -> Elimination:
    """One greedy order, in which `late` variables come last. Each attempt scores differently."""
    count = len(sizes)
    sums = np.zeros((count, 7))
    sums[:, _OWN_BITS] = sums[:, _BITS] = np.log2(sizes)
    sums[:, _WEIGHT] = 1.0 if attempt % 2 else sizes
    if attempt == _SWEEP:
        sums[:, _RANK] = np.arange(1, count + 1)
    else:
        sums[:, _BIAS] = 1.0 if attempt < _SWEEP else _scatter(count, attempt)
    room = 1 << (8 * len(scopes.variables) + 64).bit_length()
    steps = 10 * room
    while True:
        order, starts = np.empty(count, dtype=np.int64), np.zeros(count + 1, dtype=np.int64)
        neighbours = np.empty(room, dtype=np.int64)
        graph = _Graph(
            np.zeros((count, 4), dtype=np.int64),
            sums.copy(),
            np.empty((room, 2), dtype=np.int64),
            np.zeros(2 * room, dtype=np.int64),
            np.empty(count, dtype=np.int64),
            np.zeros(2, dtype=np.int64),
        )
        placed, cells = _eliminate.sized(steps)(
            graph, scopes.starts, scopes.variables, late, ceiling, order, starts, neighbours
        )
        if cells != _OUT_OF_ROOM:
            separators = Scopes(starts[: placed + 1], neighbours[: starts[placed]].copy())
            return Elimination(
                order[:placed], separators, cells, float(graph.totals[_EDGES] + count)
            )
        room, steps = 4 * room, 16 * steps  # a denser graph also costs more for each edge


def _scatter(count: int, attempt: int) -> Floats:
    """Factors from 1 to 2 that look random, and are the same on every run."""
    mixed = (np.arange(count) + 7919 * attempt) * 48271 % 2147483647
    return 1.0 + mixed * mixed % 2147483647 / 2147483647


class _Graph(NamedTuple):
    links: Ints  # for each variable
    sums: Floats  # for each variable
    edges: Ints  # linked lists of (neighbour, next), from 1
    keys: Ints  # a hash set of the edges
    changed: Ints  # the variables whose score is out of date
    totals: Ints


@kernel_helper
def _slot(keys: Ints, one: int, other: int) -> int:
    """Where this edge is in the hash set, or the empty slot where it would go."""
    low, high = min(one, other), max(one, other)
    key, mask = (high << 31) + low, len(keys) - 1
    mixed = (low * 1103515245 + high * 1597334677) & 0x7FFFFFFF
    slot = (((mixed ^ (mixed >> 15)) * 2654435761) >> 24) & mask
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & mask
    return slot


@kernel_helper
def _complete(graph: _Graph, members: Ints) -> None:
    """Join every pair of these variables, and note whose score that changes."""
    links, sums, edges, keys, changed, totals = graph
    for position in range(len(members)):
        for earlier in range(position):
            one, other = members[position], members[earlier]
            slot = _slot(keys, one, other)
            if keys[slot] != 0:
                continue
            if links[one, _DEGREE] > links[other, _DEGREE]:
                one, other = other, one
            shared, edge, before = 0.0, links[one, _HEAD], 0
            while edge:
                third, following = edges[edge, 0], edges[edge, 1]
                if links[third, _GONE] and before:
                    edges[before, 1], edge = following, following
                    continue
                if not links[third, _GONE] and keys[_slot(keys, third, other)] != 0:
                    shared += sums[third, _WEIGHT]
                    sums[third, _FILL] -= sums[one, _WEIGHT] * sums[other, _WEIGHT]
                    if not links[third, _TOUCHED]:
                        links[third, _TOUCHED], changed[totals[_CHANGED]] = 1, third
                        totals[_CHANGED] += 1
                before, edge = edge, following
            keys[slot] = (max(one, other) << 31) + min(one, other)
            for _ in range(2):
                sums[one, _FILL] += sums[other, _WEIGHT] * (sums[one, _AROUND] - shared)
                sums[one, _AROUND] += sums[other, _WEIGHT]
                sums[one, _BITS] += sums[other, _OWN_BITS]
                totals[_EDGES] += 1
                edges[totals[_EDGES], 0], edges[totals[_EDGES], 1] = other, links[one, _HEAD]
                links[one, _HEAD] = totals[_EDGES]
                links[one, _DEGREE] += 1
                one, other = other, one


@kernel_helper
def _rescore(scores: Floats, winners: Ints, sums: Floats, variable: int, eligible: bool) -> None:
    """Replay a variable's matches in the tournament whose winner has the least score."""
    score = sums[variable, _FILL] * sums[variable, _BIAS] + 1e-3 * sums[variable, _BITS]
    score += sums[variable, _RANK] if sums[variable, _FILL] > 0 else 0.0
    score -= 1e-6 * variable / len(scores)  # a tie goes to a helper variable, numbered last
    scores[variable] = score if eligible else math.inf
    leaf = len(winners) // 2 + variable
    winners[leaf], match = variable, leaf >> 1
    while match:
        left, right = winners[2 * match], winners[2 * match + 1]
        winner = left if scores[left] <= scores[right] else right
        if winner == winners[match] and winner != variable:
            break
        winners[match] = winner
        match >>= 1


@kernel
def _eliminate(
    graph: _Graph,
    starts: Ints,
    variables: Ints,
    late: Bools,
    ceiling: float,
    order: Ints,
    separator_starts: Ints,
    neighbours: Ints,
) -> tuple[int, float]:
    """The number of variables placed, and the cells of their cliques."""
    links, sums, edges, _, changed, totals = graph
    count = len(links)
    for table in range(len(starts) - 1):
        width = 0
        for entry in range(starts[table], starts[table + 1]):
            neighbours[width] = variables[entry]
            width += 1 if sums[variables[entry], _OWN_BITS] > 0 else 0
        if totals[_EDGES] + width * width >= len(edges):
            return 0, _OUT_OF_ROOM
        _complete(graph, neighbours[:width])
    scores, winners = np.empty(count + 1, dtype=np.float64), np.empty(2 * count, dtype=np.int64)
    scores[count] = math.inf  # the score of an empty place in the tournament
    for variable in range(count):
        winners[variable] = winners[count + variable] = count
        links[variable, _GONE] = sums[variable, _OWN_BITS] == 0
    placed, cells = 0, 0.0
    for phase in range(2):
        for variable in range(count):
            if not links[variable, _GONE] and (phase > 0 or not late[variable]):
                _rescore(scores, winners, sums, variable, True)
        while count and scores[winners[1]] < math.inf:
            chosen = winners[1]
            cells += 2.0 ** min(sums[chosen, _BITS], 1000.0)
            if cells > ceiling:
                return placed, cells
            first = last = separator_starts[placed]
            edge = links[chosen, _HEAD]
            while edge:
                neighbours[last] = edges[edge, 0]
                last += 1 - links[edges[edge, 0], _GONE]
                edge = edges[edge, 1]
            if totals[_EDGES] + (last - first) * (last - first) >= len(edges):
                return 0, _OUT_OF_ROOM
            order[placed], separator_starts[placed + 1] = chosen, last
            placed += 1
            _complete(graph, neighbours[first:last])
            links[chosen, _GONE] = 1
            for other in neighbours[first:last]:
                sums[other, _AROUND] -= sums[chosen, _WEIGHT]
                apart = sums[other, _AROUND] - sums[chosen, _AROUND] + sums[other, _WEIGHT]
                sums[other, _FILL] -= sums[chosen, _WEIGHT] * apart
                sums[other, _BITS] -= sums[chosen, _OWN_BITS]
                links[other, _DEGREE] -= 1
                _rescore(scores, winners, sums, other, phase > 0 or not late[other])
            _rescore(scores, winners, sums, chosen, False)
            for other in changed[: totals[_CHANGED]]:
                links[other, _TOUCHED] = 0
                eligible = not links[other, _GONE] and (phase > 0 or not late[other])
                _rescore(scores, winners, sums, other, eligible)
            totals[_CHANGED] = 0
    return placed, cells
