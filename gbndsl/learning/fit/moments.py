"""What the Gaussian nodes need of the data: a triangular factor for each regression."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl import limits
from gbndsl.arrays import AnyArray, Bools, Floats, Ints, runs_of
from gbndsl.diagnostics import GbnError
from gbndsl.graph import Dag
from gbndsl.learning.fit.squares import covariance_rows, factor_columns, merged
from gbndsl.learning.fit.tables import flat_index
from gbndsl.model.mixed import Switch

_CHUNK_ROWS = 2**13
_CACHED_CELLS = 2**17


class Stack(NamedTuple):
    """Regressions of one width: one for each of several nodes, or each row of a switched one.

    `families` has a line for each node: its Gaussian parents, then itself.
    """

    families: Ints
    switch: Switch | None = None

    @property
    def nodes(self) -> Ints:
        return self.families[:, -1]

    @property
    def size(self) -> int:
        return math.prod(self.switch.intercepts.shape) if self.switch else len(self.families)

    def rows_of(self, states: Sequence[AnyArray]) -> Ints:
        """The row of a switched node that each case selects."""
        assert self.switch is not None
        columns = [states[parent] for parent in self.switch.parents]
        return flat_index(columns, self.switch.intercepts.shape)


def stacks_of(dag: Dag, switches: Mapping[int, Switch], alone: Collection[int]) -> list[Stack]:
    """Switched nodes, and those that must be solved `alone`, get a stack each."""
    apart = sorted({*switches, *alone})
    degrees = np.diff(dag.starts)
    degrees[apart] = -1
    stacks = []
    for degree in np.unique(degrees[degrees >= 0]).tolist():
        nodes = np.flatnonzero(degrees == degree)
        parents = dag.parents[dag.starts[nodes, None] + np.arange(degree)]
        stacks.append(Stack(np.column_stack([parents, nodes])))
    stacks += [Stack(np.append(dag.parents_of(n), n)[None], switches.get(n)) for n in apart]
    cells = sum(stack.size * (stack.families.shape[1] + 1) ** 2 for stack in stacks)
    limits.require_memory(8 * 8 * cells, "fitting the regressions")
    return stacks


class Moments:
    """Factors of the columns less `shifts`, which keeps a large offset from costing digits.

    `counts` weighs the rows in each regression, and `seen` those whose child is not missing.
    `extremes` are two such children in each row of a switched node, equal only if all are.
    """

    def __init__(self, stacks: Sequence[Stack], shifts: Floats) -> None:
        self.stacks = stacks
        self.shifts = shifts
        widths = [stack.families.shape[1] + 1 for stack in stacks]
        self._factors: list[Floats] = [
            np.zeros((s.size, w, w)) for s, w in zip(stacks, widths, strict=True)
        ]
        self.counts: list[Floats] = [np.zeros(stack.size) for stack in stacks]
        self.seen: list[Floats] = [np.zeros(stack.size) for stack in stacks]
        self.extremes: list[Floats] = [np.full((2, stack.size), np.nan) for stack in stacks]

    def copy(self) -> Moments:
        other = Moments(self.stacks, self.shifts)
        other._factors, other.counts, other.seen, other.extremes = (
            [each.copy() for each in arrays]
            for arrays in (self._factors, self.counts, self.seen, self.extremes)
        )
        return other

    def factors(self, index: int) -> Floats:
        """A stack's factors in the data's own units. A shift moves only the row of means."""
        factors = self._factors[index].copy()
        factors[:, 0, 1:] += factors[:, 0, :1] * self.shifts[self.stacks[index].families]
        return factors

    def marginals(self, values: Floats) -> tuple[Floats, Floats]:
        """A rough mean and variance of each node, from these rows and the cells of `values`."""
        offsets = np.nan_to_num(values - self.shifts[:, None])
        counts, sums = (~np.isnan(values)).sum(axis=1).astype(np.float64), offsets.sum(axis=1)
        squares = np.vecdot(offsets, offsets)
        for stack, factors in zip(self.stacks, self._factors, strict=True):
            nodes, ones, child = (
                np.resize(stack.nodes, stack.size),
                factors[:, 0, 0],
                factors[..., -1],
            )
            np.add.at(counts, nodes, ones**2)
            np.add.at(sums, nodes, ones * child[:, 0])
            np.add.at(squares, nodes, np.vecdot(child, child))
        variances = squares / counts - (sums / counts) ** 2
        lost = (variances <= 0) & offsets.any(axis=1)  # the squares have underflowed
        return self.shifts + sums / counts, np.where(
            lost & (squares == 0), np.nan, variances.clip(0)
        )

    def with_parents_present(self, index: int, values: Floats) -> Floats:
        """A plain stack's factors, with those rows of `values` that have all of a node's parents.

        Only the parents' columns are of use.
        """
        families, factors = self.stacks[index].families, self._factors[index].copy()
        columns = self._shifted(values, slice(None))
        for at, family in enumerate(families):
            chosen = columns[[-1, *family[:-1], -1]]
            present = chosen[:, ~np.isnan(chosen).any(axis=0)]
            if present.size:
                factors[at] = merged(factors[at : at + 1], factor_columns(present[None]))[0]
        return factors

    def add(
        self,
        values: Sequence[Floats] | Floats,
        states: Sequence[AnyArray],
        weights: Floats | None = None,
        present: Bools | None = None,
    ) -> None:
        """Add rows, given as a column for each Gaussian node and one for each discrete node."""
        for start in range(0, len(values[0]), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            columns = self._shifted(values, rows)
            if weights is not None:
                columns *= np.sqrt(weights[rows])
            for index, stack in enumerate(self.stacks):
                if stack.switch:
                    selected = stack.rows_of([column[rows] for column in states])
                    self._add_switched(index, columns, selected)
                else:
                    self._add_plain(index, columns)
        self._count(values, states, weights, present)

    def add_covariances(self, index: int, covariances: Floats) -> None:
        """Add the posterior covariances of a stack's families, summed over the rows."""
        if not np.isfinite(covariances).all():
            raise GbnError(
                "the spread of the missing cells is beyond the range of double precision",
                hint="change the units of the largest columns",
            )
        self._factors[index] = merged(self._factors[index], covariance_rows(covariances))

    def _shifted(self, values: Sequence[Floats] | Floats, rows: slice) -> Floats:
        """The constant comes last, where the index -1 finds it."""
        columns = np.empty((len(self.shifts) + 1, len(values[0][rows])))
        columns[-1] = 1.0
        with np.errstate(over="ignore"):
            for column, shift, shifted in zip(values, self.shifts, columns, strict=False):
                np.subtract(column[rows], shift, out=shifted)
        return columns

    def _add_plain(self, index: int, columns: Floats) -> None:
        families = np.insert(self.stacks[index].families, 0, -1, axis=1)
        step = max(_CACHED_CELLS // (families.shape[1] * columns.shape[1]), 1)
        parts = [
            factor_columns(columns[families[start : start + step]])
            for start in range(0, len(families), step)
        ]
        self._factors[index] = merged(self._factors[index], np.concatenate(parts))

    def _add_switched(self, index: int, columns: Floats, selected: Ints) -> None:
        family = columns[np.insert(self.stacks[index].families[0], 0, -1)]
        rows, parts = [], []
        for row, cases in runs_of(selected):
            rows.append(row)
            parts.append(factor_columns(family[None, :, cases]))
        self._factors[index][rows] = merged(self._factors[index][rows], np.concatenate(parts))

    def _count(
        self,
        values: Sequence[Floats] | Floats,
        states: Sequence[AnyArray],
        weights: Floats | None,
        present: Bools | None,
    ) -> None:
        weights = np.ones(len(values[0])) if weights is None else weights
        tallies = zip(self.stacks, self.counts, self.seen, self.extremes, strict=True)
        for stack, counts, seen, (least, greatest) in tallies:
            if stack.switch:
                selected = stack.rows_of(states)
                shown = weights if present is None else weights * present[stack.nodes[0]]
                counts += np.bincount(selected, weights, stack.size)
                seen += np.bincount(selected, shown, stack.size)
                if not (least < greatest).all():
                    child = np.where(shown > 0, values[stack.nodes[0]], np.nan)
                    np.fmin.at(least, selected, child)
                    np.fmax.at(greatest, selected, child)
            else:
                counts += weights.sum()
                seen += weights.sum() if present is None else present[stack.nodes] @ weights
