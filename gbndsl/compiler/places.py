"""Where each part of a network is written, worked out when it is asked for."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.compiler.lowering.columns import Columns
from gbndsl.core.arrays import Bools, Ints
from gbndsl.core.diagnostics import Span
from gbndsl.model import Model
from gbndsl.model.draft import Draft, Layout, TableNode, Varying

if TYPE_CHECKING:
    from gbndsl.model.entries import Entry


class DraftPlaces:
    def __init__(self, draft: Draft, model: Model) -> None:
        self._draft = draft
        self._model = model

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self._draft.parts)

    @cached_property
    def _arc_keys(self) -> tuple[Ints, Ints]:
        """Each arc's key in ascending order, and its position."""
        parents, children = self._columns.ends
        keys = np.where(parents < 0, -1, children * len(self._columns.names) + parents)
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    def _declared(self, node: int) -> int:
        if len(self._columns.names) == len(self._model):
            return node
        return self._columns.index[self._model.names[node]]

    def _declared_arc(self, parent: int, child: int) -> int | None:
        keys, order = self._arc_keys
        key = self._declared(child) * len(self._columns.names) + self._declared(parent)
        at = int(keys.searchsorted(key))
        return int(order[at]) if at < len(keys) and keys[at] == key else None

    def node(self, node: int) -> Span | None:
        return self._columns.locate_node(self._declared(node))

    def arc(self, parent: int, child: int) -> Span | None:
        columns, declared, name = self._columns, self._declared(child), self._model.names[parent]
        if table := columns.tables.get(declared):
            if name not in table.parents:
                return None
            return table.locate(table.parents.index(name), "given") or table.span
        if (arc := self._declared_arc(parent, child)) is not None:
            return columns.locate_arc(arc)
        naming = (each for each in self._varying(child) if name in each.given)
        return next((each.locate(each.given.index(name), "given") for each in naming), None)

    def parameter(self, parameter: Entry) -> Span | None:
        from gbndsl.model.entries import Kind

        columns, node = self._columns, self._declared(parameter.node)
        if table := columns.tables.get(node):
            is_link = parameter.kind == Kind.LINK
            row = self._link_row(parameter) if is_link else _table_row(table, parameter.row)
            return (table.locate_row(row) if table.locate_row and row >= 0 else None) or table.span
        if parameter.kind == Kind.ARC:
            arc = self._declared_arc(parameter.parent, parameter.node)
            if arc is None:
                return None
            varying, plain = columns.varying_arcs.get(arc), columns.locate_arc(arc, "coefficient")
        else:
            is_spread = parameter.kind in (Kind.VARIANCE, Kind.SD)
            varying = columns.varying_nodes.get(node, (None, None))[is_spread]
            plain = columns.locate_node(node, "spread" if is_spread else "location")
        row = self._written_row(varying, parameter.node, parameter.row) if varying else -1
        return varying.locate(row, "number") if varying and row >= 0 else plain

    def else_rows(self, node: int) -> Bools:
        model = self._model
        parents = model.discrete_parents(node).tolist()
        covered = np.zeros(model.cardinalities[parents].tolist(), dtype=np.bool_)
        names = [model.names[parent] for parent in parents]
        table = self._columns.tables.get(self._declared(node))
        written = (
            [(table.layout, names)]
            if table
            else [(each.layout, list(each.given)) for each in self._varying(node)]
        )
        for layout, given in written:
            if layout is None or layout.rows is None or layout.otherwise < 0:
                continue
            axes = [names.index(name) for name in given]
            view = np.moveaxis(covered, axes, range(-len(axes), 0))
            view |= layout.rows == layout.otherwise
        return covered.reshape(-1)

    def _varying(self, node: int) -> list[Varying]:
        """The numbers of a Gaussian node, and of the arcs into it, that have rows."""
        columns = self._columns
        parents = self._model.dag.parents_of(node).tolist()
        arcs = [self._declared_arc(parent, node) for parent in parents]
        slopes = [columns.varying_arcs[arc] for arc in arcs if arc in columns.varying_arcs]
        return [*columns.varying_nodes.get(self._declared(node), ()), *slopes]

    def _written_row(self, varying: Varying, node: int, row: int) -> int:
        model = self._model
        states = dict(model.row_states(node, row))
        if row < 0 or varying.layout.rows is None or not states.keys() >= set(varying.given):
            return -1
        chosen = [model.state(model.index[parent], states[parent]) for parent in varying.given]
        return int(varying.layout.rows[tuple(chosen)])

    def _link_row(self, parameter: Entry) -> int:
        parents = self._model.dag.parents_of(parameter.node)
        counts = self._model.cardinalities[parents]
        if parameter.parent < 0:
            return int(counts.sum())
        return int(counts[: parents.tolist().index(parameter.parent)].sum()) + parameter.row


def _table_row(table: TableNode, row: int) -> int:
    """The written row that holds for a configuration; -1 if none does, as in a noisy-MAX."""
    layout: Layout | None = table.layout
    if layout is None:
        return row if isinstance(table.conditional, np.ndarray) else -1
    return -1 if layout.rows is None or row < 0 else int(layout.rows.flat[row])
