"""Sparse linear forms, and a network's equations as such forms."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from gbndsl.core.arrays import BATCH_CELLS, Floats, Ints, Ragged, offsets, runs
from gbndsl.core.dag import Dag
from gbndsl.model import GaussianBlock

Value = TypeVar("Value")
_TERMS_PER_SUM = 4
_REMEMBERED = 4
_by_graph: WeakKeyDictionary[Dag, dict[Hashable, Any]] = WeakKeyDictionary()


class Forms(Ragged):
    """Form r is the sum of `values[k] * x[columns[k]]` over k in `starts[r]:starts[r + 1]`."""

    __slots__ = ("columns", "values")

    def __init__(self, starts: Ints, columns: Ints, values: Floats) -> None:
        self.starts, self.columns, self.values = starts, columns, values

    @property
    def fields(self) -> tuple[Ints, Floats]:
        return self.columns, self.values

    @staticmethod
    def units(columns: Ints) -> Forms:
        return Forms(np.arange(len(columns) + 1), columns, np.ones(len(columns)))

    @staticmethod
    def from_entries(size: int, owners: Ints, columns: Ints, values: Floats) -> Forms:
        """`size` forms. Entries in one place add up, and those that come to 0 are left out."""
        width = int(columns.max(initial=0)) + 1
        places, place_of = np.unique(owners * width + columns, return_inverse=True)
        totals = np.bincount(place_of, values, len(places)).astype(np.float64)
        kept = np.flatnonzero(totals)
        owners, columns = np.divmod(places[kept], width)
        return Forms(offsets(np.bincount(owners, minlength=size)), columns, totals[kept])

    def with_columns(self, columns: Ints) -> Forms:
        return Forms(self.starts, columns, self.values)

    def with_values(self, values: Floats) -> Forms:
        return Forms(self.starts, self.columns, values)

    def within(self, kept: Ints) -> Forms:
        """Renumbered for a network pruned to these sorted nodes."""
        return self.with_columns(kept.searchsorted(self.columns))

    def absolute(self) -> Forms:
        return self.with_values(np.abs(self.values))

    def at(self, point: Floats) -> Floats:
        """Each form's value at one point, or at each column of a matrix."""
        return _gather(len(self), self.owners, self.columns, self.values, point)

    def combined(self, weights: Floats, width: int) -> Floats:
        """The coefficients of a weighted sum of the forms; one sum for each column of weights."""
        return _gather(width, self.columns, self.owners, self.values, weights)

    def as_columns(self, width: int) -> Floats:
        matrix = np.zeros((width, len(self)))
        matrix[self.columns, self.owners] = self.values
        return matrix


def _gather(size: int, outputs: Ints, inputs: Ints, values: Floats, operand: Floats) -> Floats:
    if operand.ndim == 1:
        return np.bincount(outputs, values * operand[inputs], size).astype(np.float64, copy=False)
    width = operand.shape[1]
    if width == 1:
        return _gather(size, outputs, inputs, values, operand[:, 0])[:, None]
    if len(values) * width > BATCH_CELLS // 4:
        from scipy.sparse import coo_array

        return np.asarray(coo_array((values, (outputs, inputs)), (size, len(operand))) @ operand)
    cells = (outputs[:, None] * width + np.arange(width)).ravel()
    sums = np.bincount(cells, (values[:, None] * operand[inputs]).ravel(), size * width)
    return sums.astype(np.float64, copy=False).reshape(size, width)


WIDE = 32
"""Past this many terms, pairs of a form's terms are too many to visit."""


def remembered(memory: dict[Hashable, Value], key: Hashable, build: Callable[[], Value]) -> Value:
    """Build a value, or take it from the last few that were used."""
    value = memory.pop(key) if key in memory else build()
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]
    return value


def shared_by_graph(dag: Dag, key: Hashable, build: Callable[[], Value]) -> Value:
    """Work that depends on no number, done once for all networks on this graph."""
    value: Value = remembered(_by_graph.setdefault(dag, {}), key, build)
    return value


def parent_terms(model: GaussianBlock) -> Forms:
    return Forms(model.dag.starts, model.dag.parents, model.coefficients)


def equations(model: GaussianBlock) -> Forms:
    """Form i is node i less its parents' terms: its intercept plus its noise."""

    def build() -> Forms:
        dag, nodes = model.dag, np.arange(len(model) + 1)
        starts = dag.starts + nodes
        columns, values = np.empty(starts[-1], dtype=np.int64), np.ones(starts[-1])
        places = np.arange(1, dag.arc_count + 1) + dag.children
        columns[starts[:-1]] = nodes[:-1]
        columns[places], values[places] = dag.parents, -model.coefficients
        return Forms(starts, columns, values)

    return model.derived(equations, build)


def ancestral(model: GaussianBlock, nodes: Ints) -> tuple[GaussianBlock, Ints]:
    """The network on these nodes and their ancestors, and each of its nodes' old index."""

    def prune() -> tuple[Ints, Dag | None, Ints]:
        kept = np.flatnonzero(model.dag.ancestors(nodes))
        return (kept, None, kept) if len(kept) == len(model) else (kept, *graph.renumbered(kept))

    graph = model.dag
    if len(nodes) >= len(model) and np.bincount(nodes, minlength=len(model)).all():
        return model, np.arange(len(model))
    kept, dag, arcs = shared_by_graph(graph, nodes.tobytes(), prune)
    if dag is None:
        return model, kept
    names = [model.names[node] for node in kept.tolist()]
    columns = model.locations[kept], model.spreads[kept], model.by_mean[kept], model.by_sd[kept]
    return GaussianBlock(names, dag, model.coefficients[arcs], *columns), kept


def with_partial_sums(rows: Forms, count: int) -> Forms:
    """The rows, then one exact row for each new variable, numbered from `count`.

    A row of 10,000 terms would link them all to each other; partial sums link a few at a time.
    Where many wide rows share their variables the graph is dense anyway, and they are left.
    """
    lengths = rows.lengths
    if lengths.max(initial=0) <= WIDE:
        return rows
    owners = rows.owners
    in_wide = lengths[owners] > WIDE
    sharing = np.bincount(rows.columns[in_wide], minlength=count)[rows.columns]
    wide = np.flatnonzero(
        (lengths > WIDE) & (lengths**2 > 8 * np.bincount(owners, sharing, len(rows)))
    )
    sums = (lengths[wide] - 1) // _TERMS_PER_SUM
    first_sum = offsets(sums)
    entries = runs(rows.starts[wide], lengths[wide])
    which = np.repeat(np.arange(len(wide)), lengths[wide])
    entries = entries[np.lexsort((rows.columns[entries], which))]
    chunk = runs(np.zeros_like(wide), lengths[wide]) // _TERMS_PER_SUM
    owners[entries] = np.where(
        chunk < sums[which], len(rows) + first_sum[which] + chunk, wide[which]
    )
    new = np.arange(first_sum[-1])
    user = len(rows) + new + 1
    user[first_sum[1:] - 1] = wide
    return Forms.from_entries(
        len(rows) + len(new),
        np.concatenate([owners, len(rows) + new, user]),
        np.concatenate([rows.columns, count + new, count + new]),
        np.concatenate([rows.values, -np.ones(len(new)), np.ones(len(new))]),
    )


def inherited_sizes(model: GaussianBlock, sizes: Floats) -> Floats:
    """`sum |b| size(parent)` for each node."""
    terms = np.abs(model.coefficients) * sizes[model.dag.parents]
    return np.bincount(model.dag.children, terms, len(sizes)).astype(np.float64, copy=False)
