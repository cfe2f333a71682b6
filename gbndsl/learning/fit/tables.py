"""Probability tables from counts."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Bools, Floats, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell
from gbndsl.learning.fit.estimates import (
    Estimates,
    SamplingNoise,
    chi_square_noise,
    table_noise,
    table_step,
)
from gbndsl.learning.fit.missing import PartialCases
from gbndsl.learning.fit.noisy import NoisyFamily
from gbndsl.learning.fit.statistics import flat_index
from gbndsl.model.discrete import Conditional, DiscreteBlock, NoisyMax, require_table_size
from gbndsl.model.entries import Entry, Kind

_GROUP_CELLS = 2**13
_COPIES_OF_EACH_TABLE = 4


class TableFitter:
    """The discrete nodes of a network. `nodes` gives their indices in the whole of it.

    The prior spreads `prior` imagined rows evenly over each table (BDeu). A written row that no
    data reaches is kept.
    """

    def __init__(
        self, declared: DiscreteBlock, nodes: Ints, fixed: Collection[Entry], prior: float
    ) -> None:
        self._declared = declared
        self._nodes = nodes.tolist()
        self._prior = prior
        self._sizes: list[int] = declared.cardinalities.tolist()
        dag = declared.dag
        self._families = [(*dag.parents_of(node).tolist(), node) for node in range(len(declared))]
        self._noisy = {
            node: NoisyFamily(
                self._nodes[node], nodes[dag.parents_of(node)].tolist(), each, fixed, prior
            )
            for node, each in enumerate(declared.conditionals)
            if isinstance(each, NoisyMax)
        }
        plain = [node for node in range(len(declared)) if node not in self._noisy]
        self._require_room(plain)
        self._complete = {node: np.zeros(self._shape(self._families[node])) for node in plain}
        self._counts = self._complete
        self._tables: dict[int, Floats] = {}
        self.step = math.inf  # of the latest EM step, in standard errors
        self._groups = self._grouped(plain)
        local = dict(zip(self._nodes, range(len(declared)), strict=True))
        self._kept: dict[int, Bools] = {}
        self._partial: dict[int, PartialCases] = {}
        self._fixed_rows: dict[int, list[int]] = {}
        for each in fixed:
            if each.kind == Kind.PROBABILITY:
                self._fixed_rows.setdefault(local[each.node], []).append(each.row)

    def add(self, columns: Sequence[AnyArray]) -> None:
        """Count rows that have every cell."""
        narrowed: dict[int, AnyArray] = {}
        for scope, members in self._groups:
            shape = self._shape(scope)
            if math.prod(shape) < 2**16:  # the narrowest type is by far the quickest
                narrowed |= {n: columns[n].astype(np.uint16) for n in scope if n not in narrowed}
                cells = flat_index([narrowed[node] for node in scope], shape, np.uint16)
            else:
                cells = flat_index([columns[node] for node in scope], shape)
            joint = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
            for node in members:
                axes = list(map(scope.index, self._families[node]))
                self._complete[node] += np.einsum(joint, range(len(scope)), axes)
        for node, noisy in self._noisy.items():
            noisy.add([columns[member] for member in self._families[node]])

    def start(self, columns: Sequence[AnyArray]) -> DiscreteBlock:
        """Where EM begins: the counts of each family's complete cases, with no zero."""
        for node, complete in self._complete.items():
            family = [columns[member] for member in self._families[node]]
            seen = np.logical_and.reduce([column >= 0 for column in family])
            cells = flat_index([column[seen] for column in family], complete.shape)
            counts = complete + np.bincount(cells, minlength=complete.size).reshape(complete.shape)
            if self._keep_unreached(node, counts):
                self._partial[node] = PartialCases(family[:-1], counts.shape[:-1], family[-1])
            self._tables[node] = self._table(node, counts, 0.5)
        for node, noisy in self._noisy.items():
            noisy.start([columns[member] for member in self._families[node]])
        return self._model()

    def release_reached(self) -> bool:
        """Once EM has settled: free the kept rows that cases with missing cells do reach."""
        released = sum(noisy.release_reached() for noisy in self._noisy.values())
        for node, partial in self._partial.items():
            reached = self._kept[node] & partial.reach(self._by_row(self._counts[node]).sum(axis=1))
            self._kept[node] &= ~reached
            released += bool(reached.any())
        return released > 0

    def _keep_unreached(self, node: int, counts: Floats) -> bool:
        kept: Bools = self._by_row(counts).sum(axis=1) == 0
        if kept.any():
            kept &= ~np.isnan(self._by_row(self._declared.table(node))).any(axis=1)
            kept[self._fixed_rows.get(node, [])] = False
        self._kept[node] = kept
        return bool(kept.any())

    def maximise(self, expected: Sequence[Conditional] | None = None) -> DiscreteBlock:
        """The estimate from the complete rows, and from the counts expected of the others."""
        if expected is not None:
            self._counts = {
                node: seen + np.asarray(expected[node]) for node, seen in self._complete.items()
            }
        else:
            for node, counts in self._counts.items():
                self._keep_unreached(node, counts)
        for node, noisy in self._noisy.items():
            noisy.maximise(None if expected is None else expected[node])
            if count := noisy.impossible_cases():
                raise GbnError(
                    f"the links of {spell(self._declared.names[node])} cannot explain "
                    f"{count:,.0f} of the rows, whatever their numbers",
                    hint="give the node a leak, or a link from the state that caused them",
                )
        steps = [noisy.step for noisy in self._noisy.values()]
        for node, counts in self._counts.items():
            table = self._table(node, counts, self._prior / counts.size)
            if expected is not None:
                steps.append(table_step(self._tables[node], table, counts.sum(-1, keepdims=True)))
            self._tables[node] = table
        self.step = max(steps, default=0.0)
        return self._model()

    def estimates(self, informative: Floats) -> Iterator[Estimates]:
        """`informative` is, for each node, the share of rows that have its whole family."""
        for noisy in self._noisy.values():
            yield noisy.estimates()
        for node in self._counts:
            yield self._entries(node, informative[node])

    def noise(self, informative: Floats, row_count: int) -> Iterator[SamplingNoise]:
        all_cells = sum(counts.size for counts in self._counts.values())
        for node, noisy in self._noisy.items():
            yield chi_square_noise(len(noisy.estimates().values), row_count * informative[node])
        for node, counts in self._counts.items():
            seen = self._by_row(counts)[self._free_rows(node)] * informative[node]
            rows = row_count * informative[node]
            yield table_noise(seen, self._prior / counts.size, rows, all_cells)

    def notes(self) -> Iterator[str]:
        unseen = contradicted = 0
        for node, counts in self._counts.items():
            unseen += int((~self._by_row(counts)[self._free_rows(node)].any(axis=1)).sum())
            if node in self._fixed_rows:
                contradicted += int(self._complete[node][self._tables[node] == 0].sum())
        kept = sum(int(rows.sum()) for rows in self._kept.values())
        if kept := kept + sum(noisy.kept_count for noisy in self._noisy.values()):
            yield f"Table rows and links that no data reaches keep their numbers: {kept:,} of them."
        if unseen:
            yield f"Table rows with no numbers and no data are uniform: {unseen:,} of them."
        if contradicted:
            yield f"Fixed table rows give probability 0 to {contradicted:,} cases in the data."

    def _entries(self, node: int, informative: float) -> Estimates:
        """The standard error is `sqrt(p (1 - p) / n)`, with n the row's real and imagined cases."""
        rows, states = self._free_rows(node), self._sizes[node]
        values = self._by_row(self._tables[node])[rows]
        totals = self._by_row(self._counts[node])[rows].sum(axis=1, keepdims=True) * informative
        imagined = self._prior * states / self._counts[node].size
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = np.where(
                totals > 0, np.sqrt(values * (1 - values) / (totals + imagined)), np.nan
            )

        def parameter(at: int) -> Entry:
            row = int(rows[at // states])
            return Entry(Kind.PROBABILITY, self._nodes[node], row=row, state=at % states)

        return Estimates(values.ravel(), errors.ravel(), parameter, self._nodes[node])

    def _table(self, node: int, counts: Floats, pseudo_count: float) -> Floats:
        """`(n_jk + a) / sum_k (n_jk + a)`; uniform where that is 0 / 0."""
        table = self._by_row(counts) + pseudo_count
        table[~table.any(axis=1)] = 1.0
        table /= table.sum(axis=1, keepdims=True)
        if len(rows := self._held_rows(node)):
            table[rows] = self._by_row(self._declared.table(node))[rows]
        return table.reshape(counts.shape)

    def _model(self) -> DiscreteBlock:
        declared, tables = self._declared, self._tables
        conditionals = [
            tables[node] if node in tables else self._noisy[node].conditional
            for node in range(len(declared))
        ]
        return DiscreteBlock(declared.names, declared.dag, declared.states, conditionals)

    def _held_rows(self, node: int) -> Ints:
        fixed = np.array(self._fixed_rows.get(node, []), dtype=np.int64)
        return np.concatenate([fixed, np.flatnonzero(self._kept[node])])

    def _free_rows(self, node: int) -> Ints:
        return np.delete(np.arange(len(self._kept[node])), self._held_rows(node))

    def _grouped(self, nodes: Sequence[int]) -> list[tuple[list[int], list[int]]]:
        """(scope, nodes whose families lie in it): one count over a scope serves them all."""
        groups: list[tuple[list[int], list[int]]] = []
        for node in sorted(nodes, key=self._families.__getitem__):
            family = self._families[node]
            for scope, members in groups[-8:]:
                more = [member for member in family if member not in scope]
                shape = self._shape([*scope, *more])
                if math.prod(shape) <= _GROUP_CELLS and len(shape) <= 16:
                    scope += more
                    members.append(node)
                    break
            else:
                groups.append((list(family), [node]))
        return groups

    def _require_room(self, nodes: Sequence[int]) -> None:
        shapes = [self._shape(self._families[node]) for node in nodes]
        for node, shape in zip(nodes, shapes, strict=True):
            require_table_size(self._declared.names[node], shape)
        cells = sum(map(math.prod, shapes))
        limits.require_memory(8 * _COPIES_OF_EACH_TABLE * cells, "fitting the tables")

    def _shape(self, scope: Sequence[int]) -> list[int]:
        return [self._sizes[node] for node in scope]

    @staticmethod
    def _by_row(table: Floats) -> Floats:
        return table.reshape(-1, table.shape[-1])
