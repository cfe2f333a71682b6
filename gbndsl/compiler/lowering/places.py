"""Where each part of a network is written, worked out when it is asked for."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.compiler.lowering.columns import Columns, Origins, by_configuration
from gbndsl.core.arrays import Bools
from gbndsl.core.diagnostics import Span
from gbndsl.model import Model
from gbndsl.model.draft import Fitting, Varying

if TYPE_CHECKING:
    from gbndsl.model.entries import Entry
    from gbndsl.model.parameters import ParameterTable


class Places:
    """The declarations of a network, by its indices. Only one without mistakes has parameters."""

    def __init__(self, model: Model, columns: Columns, origins: Origins) -> None:
        self._model = model
        self._columns = columns
        self._origins = origins

    def node(self, node: int) -> Span | None:
        return self._columns.locate_node(self._declared(node))

    def arc(self, parent: int, child: int) -> Span | None:
        """The `arc` line, or for a discrete parent its name after `given`."""
        model, name = self._model, self._model.names[parent]
        if table := self._columns.tables.get(self._declared(child)):
            if name not in table.parents:
                return None
            return table.locate(table.parents.index(name), "given") or table.span
        if model.is_discrete[parent]:
            naming = (each for each in self._varying(child) if name in each.given)
            return next((each.locate(each.given.index(name), "given") for each in naming), None)
        arc = model.gaussian.dag.arc_index(model.local[parent], model.local[child])
        return None if arc is None else self._columns.locate_arc(int(self._origins.arcs[arc]))

    def else_rows(self, node: int) -> Bools:
        """For each configuration of the discrete parents, whether an `else` row gives it."""
        parents = self._model.discrete_parents(node).tolist()
        covered = np.zeros(self._model.cardinalities[parents].tolist(), dtype=np.bool_)
        if table := self._columns.tables.get(self._declared(node)):
            if table.layout and table.layout.otherwise >= 0:
                covered |= table.layout.rows == table.layout.otherwise
        else:
            given = [self._model.names[parent] for parent in parents]
            for each in self._varying(node):
                is_else = np.arange(len(each.numbers)) == each.layout.otherwise
                covered |= by_configuration(is_else, each, given)
        return covered.reshape(-1)

    @cached_property
    def parameters(self) -> ParameterTable:
        return self._parameters_of(np.ones(len(self._model), dtype=np.bool_))

    def fixed_entries(self) -> frozenset[Entry]:
        """As the table has them. Every load asks, so only the nodes with a mark are tabulated."""
        columns, fixed = self._columns, Fitting.FIXED
        nodes = [node for node, table in columns.tables.items() if table.fixed_rows]
        nodes += [node for node, pair in columns.node_fitting.items() if fixed in pair]
        for node, pair in columns.varying_nodes.items():
            nodes += [node for each in pair if fixed in each.fitting]
        arcs = [arc for arc, fitting in columns.arc_fitting.items() if fitting == fixed]
        arcs += [arc for arc, each in columns.varying_arcs.items() if fixed in each.fitting]
        if not nodes and not arcs:
            return frozenset()
        marked = np.zeros(len(self._model), dtype=np.bool_)
        marked[nodes] = marked[columns.ends[1][arcs]] = True
        return self._parameters_of(marked).fixed_entries()

    def tied_entries(self) -> list[Entry]:
        """As the table has them. Only the nodes with discrete parents are tabulated."""
        switched = np.zeros(len(self._model), dtype=np.bool_)
        switched[self._model.gaussian_nodes[list(self._model.switches)]] = True
        return self._parameters_of(switched).tied_entries() if switched.any() else []

    def _parameters_of(self, included: Bools) -> ParameterTable:
        from gbndsl.compiler.lowering.tabulation import tabulate

        return tabulate(self._model, self._columns, self._origins.arcs, included)

    def _declared(self, node: int) -> int:
        """The two differ only after a mistake, where a name is declared twice."""
        if len(self._columns.names) == len(self._model):
            return node
        return self._columns.index[self._model.names[node]]

    def _varying(self, node: int) -> list[Varying]:
        """The numbers of a Gaussian node, and of the arcs into it, that have rows."""
        columns, model = self._columns, self._model
        arcs = self._origins.arcs[model.gaussian.dag.arcs_into(model.local[node])].tolist()
        slopes = [columns.varying_arcs[arc] for arc in arcs if arc in columns.varying_arcs]
        return [*columns.varying_nodes.get(self._declared(node), ()), *slopes]
