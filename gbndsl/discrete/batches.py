"""The same question for many rows of evidence, side by side on one tree.

A column with no missing cell leaves the tree: each row reads its own slice of the tables. A
column with gaps becomes one more factor, which is 1 for every state where the cell is missing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gbndsl import limits
from gbndsl.arrays import AnyArray, Floats, Ints, offsets, runs
from gbndsl.discrete.factors import Factors, Scopes
from gbndsl.discrete.network import Network
from gbndsl.discrete.posterior import solved
from gbndsl.discrete.problem import Impossible
from gbndsl.discrete.propagation import Schedule
from gbndsl.discrete.restriction import Restriction
from gbndsl.discrete.tree import TooLarge, junction_tree
from gbndsl.model import Evidence
from gbndsl.model.dataset import MISSING_STATE

_CACHED_CELLS = 2**18
_FEWEST_LANES, _MOST_LANES = 16, 512
# What one row costs alone, in cells of a batch.
_CELLS_PER_LONE_ROW, _CELLS_PER_LONE_NODE = 2e5, 2e3


class Block(NamedTuple):
    """Some rows' results. An impossible row has beliefs of 0 and a log-likelihood of -inf."""

    rows: slice
    log_likelihoods: Floats
    beliefs: Floats  # cells by rows
    positions: Ints  # of those cells among the probes' full tables; by rows, or one column


def blocks(
    network: Network, columns: Mapping[int, AnyArray], count: int, probes: Scopes
) -> Iterator[Block]:
    """The probes' posteriors given each of `count` rows of these nodes' columns."""
    batch = None
    with suppress(TooLarge):
        batch = _Batch(network, columns, count, probes)
    if batch is None or not batch.lanes:
        return _one_by_one(network, columns, count, probes)
    return map(batch.block, range(0, count, batch.lanes))


def _one_by_one(
    network: Network, columns: Mapping[int, AnyArray], count: int, probes: Scopes
) -> Iterator[Block]:
    """For a large tree, which each row's own observations cut down far more than a batch gains."""
    positions = np.arange(int(probes.cells(network.sizes).sum()))[:, None]
    for row in range(count):
        cells = ((node, int(column[row])) for node, column in columns.items())
        evidence = Evidence({node: state for node, state in cells if state != MISSING_STATE})
        try:
            beliefs, log_total = solved(network, evidence, probes)
        except Impossible:
            beliefs, log_total = np.zeros(len(positions)), -math.inf
        yield Block(slice(row, row + 1), np.array([log_total]), beliefs[:, None], positions)


class _Slices:
    """Where the cells of some tables lie, once a row has fixed the complete columns."""

    def __init__(self, case: Restriction, scopes: Scopes, places: Ints, row_of: Ints) -> None:
        starts, self.first_positions = case.positions(scopes, places)
        self.tables = np.arange(len(scopes)).repeat(np.diff(starts))
        entries = np.flatnonzero(row_of[scopes.variables] >= 0)
        owners = scopes.owners[entries]
        remaining = scopes.starts[owners + 1] - entries - 1
        later = Scopes(offsets(remaining), runs(entries + 1, remaining))
        strides = later.cells(np.diff(case.state_starts)[scopes.variables]).astype(np.int64)
        rows = row_of[scopes.variables[entries]]
        # In layers that each name a table once, so that a plain indexed sum is right.
        depths = np.arange(len(entries)) - np.searchsorted(owners, owners)
        layers = (depths == depth for depth in range(depths.max(initial=-1) + 1))
        self.layers = [(owners[each], rows[each], strides[each, None]) for each in layers]
        self.count = len(scopes)

    def positions(self, complete: AnyArray) -> Ints:
        if not self.layers:
            return self.first_positions[:, None]
        shifts = np.zeros((self.count, complete.shape[1]), dtype=np.int64)
        for tables, rows, strides in self.layers:
            shifts[tables] += strides * complete[rows]
        found: Ints = shifts[self.tables]
        found += self.first_positions[:, None]
        return found


class _Batch:
    """`lanes` is how many rows go at once; 0 if they had better go one by one."""

    def __init__(
        self, network: Network, columns: Mapping[int, AnyArray], count: int, probes: Scopes
    ) -> None:
        complete = [node for node, cells in columns.items() if cells.min(initial=0) >= 0]
        gappy = [node for node, cells in columns.items() if cells.min(initial=0) < 0 <= cells.max()]
        self.cells = np.array([columns[node] for node in complete + gappy], dtype=np.int32)
        self.cells = self.cells.reshape(len(complete) + len(gappy), count)
        asked = np.concatenate((np.array(gappy, dtype=np.int64), probes.variables))
        factors, allowed = network.problem(Evidence(dict.fromkeys(complete, 0)), asked)
        case = Restriction(network.sizes, allowed)
        row_of = np.full(len(network.sizes), -1)
        row_of[complete] = np.arange(len(complete))
        touches = row_of[factors.scopes.variables] >= 0
        varies = np.bincount(factors.scopes.owners, touches, len(factors.scopes)) > 0
        shared, sliced = (
            case.cut(factors.take(np.flatnonzero(~varies))),
            factors.take(np.flatnonzero(varies)),
        )
        self.shared_values, self.values = shared.values, factors.values
        self.sliced = _Slices(case, sliced.scopes, sliced.places, row_of)
        self.probed = _Slices(case, probes, offsets(probes.cells(network.sizes)), row_of)
        self.flag_rows = np.arange(len(complete), len(self.cells)).repeat(network.sizes[gappy])
        states = runs(np.zeros(len(gappy), dtype=np.int64), network.sizes[gappy])
        self.flag_states = states.astype(np.int32)[:, None]
        batched = sliced.scopes + Scopes.singles(gappy)
        scopes = shared.scopes + batched
        tree = junction_tree(case.sizes, scopes + probes)
        if len(probes) == 1:  # at the root, a probe needs no pass back down
            late = np.isin(np.arange(len(case.sizes)), probes.variables)
            rooted = junction_tree(case.sizes, scopes + probes, late)
            tree = rooted if rooted.cells < 1.5 * tree.cells else tree
        per_row = tree.memory(case.sizes) + 24 * (batched + probes).cells(case.sizes).sum() + 1
        wanted = min(max(8 * _CACHED_CELLS // per_row, _FEWEST_LANES), _MOST_LANES)
        self.lanes = int(min(wanted, count, limits.memory_budget() // per_row))
        if tree.cells > _CELLS_PER_LONE_ROW + _CELLS_PER_LONE_NODE * len(network.sizes):
            self.lanes = 0
        if self.lanes:
            layout = Factors(case.sizes, scopes, shared.places, shared.values)
            self.schedule = Schedule(tree, layout, probes, None, len(batched), self.lanes)
            self.schedule.steps *= count / self.lanes  # all the work ahead decides on compiling

    def block(self, first: int) -> Block:
        cells = self.cells[:, first : first + self.lanes]
        used = cells.shape[1]
        if used < self.lanes:
            cells = np.pad(cells, ((0, 0), (0, self.lanes - used)), mode="edge")
        seen = cells[self.flag_rows]
        flags = (seen == self.flag_states) | (seen == MISSING_STATE)
        slices = self.values.take(self.sliced.positions(cells))
        run = self.schedule.run(np.concatenate((self.shared_values, slices, flags), axis=None))
        beliefs = run.beliefs.reshape(-1, self.lanes)[:, :used].copy()
        positions = self.probed.positions(cells[:, :used])
        return Block(slice(first, first + used), run.log_totals[:used], beliefs, positions)
