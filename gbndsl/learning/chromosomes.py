"""Graphs as an order and a triangular bit matrix, and the operators that breed them.

Bit (i, j), j < i, links two nodes, and the arc points from the one that is earlier in the
order, so every chromosome is acyclic. `by_position` makes i and j positions in the order;
otherwise they are the nodes themselves, and a link outlives a change of order.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gbndsl.arrays import Bools, Floats, Ints
from gbndsl.kernels import kernel, lean_helper
from gbndsl.learning.problem import Constraints


class Population(NamedTuple):
    """One individual to a row. `genes` holds the triangle's rows end to end."""

    orders: Ints
    genes: Bools

    def take(self, rows: Ints) -> Population:
        return Population(self.orders[rows], self.genes[rows])


def random_population(generator: Generator, count: int, size: int) -> Population:
    """About one arc to a node: with half of all bits set, most tables would be empty of data."""
    orders = generator.permuted(np.tile(np.arange(size), (count, 1)), axis=1)
    density = min(2 / max(size - 1, 1), 0.5)
    genes = [generator.random(size * (size - 1) // 2) < density for _ in range(count)]
    return Population(orders, np.array(genes))


def encode(order: Ints, arcs: Bools, by_position: bool) -> Bools:
    """The genes of a graph that follows the order."""
    links = arcs[np.ix_(order, order)] if by_position else arcs | arcs.T
    genes: Bools = links[np.tri(len(order), k=-1, dtype=np.bool_)]
    return genes


def decode(population: Population, constraints: Constraints, by_position: bool) -> Bools:
    """Each individual's graph. The orders must follow the required arcs.

    Required arcs are always there. A bit is silent if its arc is forbidden, or if its child
    already has all the parents that it may.
    """
    count, size = population.orders.shape
    required, allowed, most = constraints
    graphs = np.repeat(required[None], count, axis=0)
    room = np.repeat(most - required.sum(axis=1)[None], count, axis=0)
    ranks = np.empty(size, dtype=np.int64)
    _decode.sized(population.genes.size)(population, allowed, by_position, ranks, room, graphs)
    return graphs


def select(fitness: Floats, survivors: float, count: int, generator: Generator) -> Ints:
    """Draws from the best share, with probability (size - rank + 1) / (size (size + 1) / 2)."""
    size = max(round(survivors * len(fitness)), 1)
    ranked = np.argsort(-fitness, kind="stable")[:size]
    bounds = np.cumsum(np.arange(size, 0, -1))
    draws = generator.random(count) * bounds[-1]
    return np.asarray(ranked[np.searchsorted(bounds, draws, side="right")])


def breed(parents: Population, crossover: float, mutation: float, generator: Generator) -> None:
    """Turn parents into their children in place; each crosses with its neighbour.

    `mutation` is the chance of a flip in each row of the matrix, and of a displacement.
    """
    count, size = parents.orders.shape
    draws = generator.random((count, size + 6))
    spare = np.empty((2, size), dtype=np.int64)
    _breed.sized(4 * count * size + parents.genes.size // 4)(
        parents, crossover, mutation, draws, spare
    )


@kernel
def _decode(
    population: Population, allowed: Bools, by_position: bool, ranks: Ints, room: Ints, out: Bools
) -> None:
    for each in range(len(population.orders)):
        order, genes = population.orders[each], population.genes[each]
        for position in range(len(order)):
            ranks[order[position]] = position
        for row in range(1, len(order)):
            start = row * (row - 1) // 2
            for column in range(row):
                if not genes[start + column]:
                    continue
                if by_position:
                    child, parent = order[row], order[column]
                else:
                    child, parent = (row, column) if ranks[row] > ranks[column] else (column, row)
                if allowed[child, parent] and room[each, child] and not out[each, child, parent]:
                    out[each, child, parent] = True
                    room[each, child] -= 1


@kernel
def _breed(
    population: Population, crossover: float, mutation: float, draws: Floats, spare: Ints
) -> None:
    orders, genes = population
    size = orders.shape[1]
    for each in range(0, len(orders) - 1, 2):
        if draws[each, 0] < crossover:
            cross_at_point(genes[each], genes[each + 1], int(draws[each, 1] * genes.shape[1]))
        if draws[each + 1, 0] < crossover:
            cross_cycles(orders[each], orders[each + 1], spare[0])
    for each in range(len(orders)):
        for row in range(1, size):
            if draws[each, 6 + row] < mutation:  # given that, the draw is uniform below it
                row_start = row * (row - 1) // 2
                bit = row_start + min(int(draws[each, 6 + row] / mutation * row), row - 1)
                genes[each, bit] = not genes[each, bit]
        if draws[each, 2] < mutation:
            first, second = int(draws[each, 3] * size), int(draws[each, 4] * size)
            start, length = min(first, second), abs(first - second) + 1
            target = int(draws[each, 5] * (size - length + 1))
            displace(orders[each], start, length, target, spare[1])


@lean_helper()
def cross_at_point(first: Bools, second: Bools, point: int) -> None:
    for bit in range(point, len(first)):
        first[bit], second[bit] = second[bit], first[bit]


@lean_helper()
def cross_cycles(first: Ints, second: Ints, places: Ints) -> None:
    """Exchange every other cycle, so that each node stands where one of the parents had it."""
    for position in range(len(first)):
        places[first[position]] = position
    exchange = False
    for start in range(len(first)):
        if places[first[start]] < 0 or first[start] == second[start]:
            continue
        position = places[first[start]]
        places[first[start]] = -1
        while position >= 0:
            node = second[position]
            if exchange:
                first[position], second[position] = node, first[position]
            position = places[node]
            places[node] = -1
        exchange = not exchange


@lean_helper()
def displace(order: Ints, start: int, length: int, target: int, spare: Ints) -> None:
    """Cut out a run, and put it back so that it begins at `target`."""
    for position in range(len(order)):
        spare[position] = order[position]
    for position in range(len(order)):
        if target <= position < target + length:
            order[position] = spare[start + position - target]
        else:
            among_rest = position if position < target else position - length
            order[position] = spare[among_rest if among_rest < start else among_rest + length]
