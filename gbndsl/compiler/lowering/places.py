"""Where each part of a network is written, and its parameter table, worked out on demand."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbndsl.compiler.lowering.columns import Columns, Origins, by_configuration
from gbndsl.core.arrays import Bools, Floats, Ints, indices, offsets, runs_of
from gbndsl.core.diagnostics import Span
from gbndsl.model import Model
from gbndsl.model.discrete import NoisyMax, rows_of
from gbndsl.model.draft import Computed, Draft, Fitting, TableNode, Varying
from gbndsl.model.entries import Entry, EntryNumbering, Kind
from gbndsl.model.formulas import Shared, evaluate, numbers_in
from gbndsl.model.parameters import Jacobian, ParameterTable

if TYPE_CHECKING:
    from gbndsl.model.shared import SharedNumbers


class Places:
    """The declarations of a network, by its indices. Only one without mistakes has parameters."""

    def __init__(
        self, model: Model, columns: Columns, origins: Origins, draft: Draft, is_sound: bool
    ) -> None:
        self.numbers = draft.shared
        self.computed = draft.computed if is_sound else ()
        self.correlations = draft.correlations
        self._model = model
        self._columns = columns
        self._origins = origins

    def node(self, node: int) -> Span | None:
        return self._columns.locate_node(self._declared(node))

    def arc(self, parent: int, child: int) -> Span | None:
        """The `arc` line, or for a discrete parent its name after `given`."""
        model, name = self._model, self._model.names[parent]
        if child in model.general:
            return model.general[child].mention(name)
        if table := self._columns.tables.get(self._declared(child)):
            if name not in table.parents:
                return None
            return table.locate(table.parents.index(name), "given") or table.span
        if model.is_discrete[parent]:
            naming = (each for each in self._varying(child) if name in each.given)
            return next((each.locate(each.given.index(name), "given") for each in naming), None)
        arc = model.gaussian.dag.arc_index(model.local[parent], model.local[child])
        return None if arc is None else self._columns.locate_arc(int(self._origins.arcs[arc]))

    def rows(self, node: int, rows: Iterable[int]) -> list[Span | None]:
        """Where these rows of a discrete node's table are written; for a noisy node, the node."""
        table = self._columns.tables[self._declared(node)]
        if self.computed:  # a number may then stand elsewhere, as in a table's cell
            entries = (Entry(Kind.PROBABILITY, node, row=row) for row in rows)
            return [self.parameters.place(entry) or table.span for entry in entries]
        if not (table.locate_row and isinstance(table.conditional, np.ndarray)):
            return [table.span for _ in rows]
        if table.layout and table.layout.rows is not None:
            rows = map(table.layout.rows.item, rows)
        return [table.locate_row(row) or table.span for row in rows]

    def tables_with_else(self) -> set[int]:
        """The discrete nodes that have an `else` row."""
        tables = self._columns.tables.values()
        names = [each.name for each in tables if each.layout and each.layout.otherwise >= 0]
        return {self._model.index[name] for name in names}

    def else_rows(self, node: int) -> Bools:
        """For each configuration of the discrete parents, whether an `else` row gives it."""
        if node in self._model.general:
            return np.zeros(0, dtype=np.bool_)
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
        return self.parameters_of(np.ones(len(self._model), dtype=np.bool_))

    @cached_property
    def shared(self) -> SharedNumbers:
        """The `let`s and the literals of loops. After a mistake they feed nothing."""
        from gbndsl.model.shared import SharedNumbers, Use

        fed = [at for at, each in enumerate(self.computed) if numbers_in(each.formula)]
        if not fed:
            return SharedNumbers(self.numbers, self._model)
        included = np.zeros(len(self._model), dtype=np.bool_)
        for at in fed:
            included[self.nodes_of(self.computed[at])] = True
        table = self.parameters_of(included)
        places = np.zeros(len(table.values), dtype=np.bool_)
        places[table.firsts[np.isin(table.formulas, fed)]] = True
        kept = places[table.firsts[table.jacobian.parameters]]
        entries, parameters, signs = table.jacobian
        entries, parameters, signs = entries[kept], parameters[kept], signs[kept]
        values, formulas = table.values[parameters], table.formulas[parameters]
        targets = dict(runs_of(formulas + 1))
        uses = [
            Use(self.computed[at].formula, table.items[parameters[some]], some, signs[some])
            for at in fed
            if (some := targets.get(at + 1)) is not None
        ]
        written, rows = np.where(signs > 0, values, 1 - values), self._literal_rows(table)
        repeated = [
            self.nodes_of(each)
            for each in self.computed
            if len(each.owners) > 1 and each.field in ("location", "coefficient")
            if not numbers_in(each.formula) and not np.ndim(evaluate(each.formula))
        ]
        nodes = np.concatenate([indices(()), *repeated])
        return SharedNumbers(self.numbers, self._model, entries, written, uses, rows, nodes)

    def nodes_of(self, computed: Computed) -> Ints:
        """The node that each of its numbers belongs to."""
        is_arc = computed.field == "coefficient"
        return self._columns.ends[1][computed.owners] if is_arc else computed.owners

    def _literal_rows(self, table: ParameterTable) -> list[list[int]]:
        """The shared numbers of each row of probabilities that has only literals of a loop."""
        literals = np.full(len(self.computed) + 1, -1)
        for at, (field, _, _, formula, _) in enumerate(self.computed):
            is_number = isinstance(formula, Shared) and not np.ndim(formula.position)
            if field == "probability" and is_number:
                assert isinstance(formula, Shared)
                number = int(formula.position)
                literals[at] = -1 if self.numbers[number].name_span else number
        numbers = literals[table.formulas]
        firsts = np.unique(table.firsts[numbers >= 0])
        ends = table.firsts.searchsorted(firsts, side="right")
        rows = {tuple(numbers[a:b].tolist()) for a, b in zip(firsts, ends, strict=True)}
        return [list(row) for row in sorted(rows) if len(row) > 1 and min(row) >= 0]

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
        return self.parameters_of(marked).fixed_entries()

    def tied_entries(self) -> list[Entry]:
        """As the table has them. Only the nodes with discrete parents are tabulated."""
        switched = np.zeros(len(self._model), dtype=np.bool_)
        switched[self._model.gaussian_nodes[list(self._model.switches)]] = True
        return self.parameters_of(switched).tied_entries() if switched.any() else []

    def parameters_of(self, included: Bools) -> ParameterTable:
        """Those of these nodes. What other nodes share with them is in `shared`."""
        # Without mistakes, a node's index is its declaration's.
        model, columns, arcs = self._model, self._columns, self._origins.arcs
        included = included.copy()
        included[list(model.general)] = False
        table = _Tabulation(model, len(columns.coefficients))
        for node, declared in columns.tables.items():
            if included[node]:
                table.add_rows(node, declared)
        nodes = model.gaussian_nodes[included[model.gaussian_nodes]]
        for column, field in enumerate(("location", "spread")):
            table.add_column(
                field,
                nodes,
                nodes,
                np.full(len(nodes), column),
                (columns.locations, columns.spreads)[column],
                {node: pair[column] for node, pair in columns.varying_nodes.items()},
                {node: pair[column] for node, pair in columns.node_fitting.items()},
                partial(columns.locate_node, field=field),
            )
        dag = model.gaussian.dag
        kept = np.flatnonzero(included[model.gaussian_nodes[dag.children]])
        table.add_column(
            "coefficient",
            arcs[kept],
            model.gaussian_nodes[dag.children[kept]],
            2 + kept - dag.starts[dag.children[kept]],
            columns.coefficients,
            columns.varying_arcs,
            columns.arc_fitting,
            partial(columns.locate_arc, field="coefficient"),
        )
        return table.result(self.computed)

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


class _Run(NamedTuple):
    """Some parameters, `width` to a place. The functions count in places, from the run's start."""

    values: Floats
    fitting: Ints | Sequence[Fitting]
    locate: Callable[[int], Span | None]
    width: int = 1
    locate_numbers: Callable[[int], Sequence[Span | None]] | None = None


class _Tabulation:
    """A parameter table, gathered run by run."""

    def __init__(self, model: Model, arc_count: int) -> None:
        self._model = model
        # For each field of a `Computed`, the first parameter of each owner that is tabulated.
        self._owners = {"coefficient": np.full(arc_count, -1)} | {
            field: np.full(len(model), -1) for field in ("location", "spread", "probability")
        }
        self._numbering = EntryNumbering(model)
        self._starts = [0]
        self._runs: list[_Run] = []
        self._triples: list[tuple[Ints, Ints, Floats]] = []

    def result(self, computed: Sequence[Computed]) -> ParameterTable:
        starts, runs = self._starts, self._runs

        def find(parameter: int) -> tuple[_Run, int]:
            at = bisect_right(starts, parameter) - 1
            return runs[at], (parameter - starts[at]) // runs[at].width

        def locate(parameter: int) -> Span | None:
            run, place = find(parameter)
            return run.locate(place)

        def locate_numbers(parameter: int) -> Sequence[Span | None]:
            run, place = find(parameter)
            return run.locate_numbers(place) if run.locate_numbers else [run.locate(place)]

        values, fitting, _, widths, _ = zip(*runs, strict=True)
        counts, firsts = np.diff(starts), np.arange(starts[-1])
        firsts -= (firsts - np.repeat(starts[:-1], counts)) % np.repeat(widths, counts)
        entries, parameters, derivatives = map(np.concatenate, zip(*self._triples, strict=True))
        order = np.argsort(entries, kind="stable")
        jacobian = Jacobian(entries[order], parameters[order], derivatives[order])
        columns = np.concatenate(values), np.concatenate(fitting), firsts
        formulas, items = np.full(starts[-1], -1), np.zeros(starts[-1], dtype=np.int64)
        for at, each in enumerate(computed):
            own = self._owners[each.field][each.owners]
            if len(some := np.flatnonzero(own >= 0)):
                given = own[some] + each.numbers[some]
                formulas[given], items[given] = at, some
        return ParameterTable(
            self._numbering, *columns, locate, locate_numbers, jacobian, formulas, items
        )

    def _add(
        self, run: _Run, entries: Ints, parameters: Ints, derivatives: Floats | None = None
    ) -> None:
        """`parameters` count from the start of this run. The derivatives are 1 unless given."""
        derivatives = np.ones(len(entries)) if derivatives is None else derivatives
        self._triples.append((entries, self._starts[-1] + parameters, derivatives))
        self._starts.append(self._starts[-1] + len(run.values))
        self._runs.append(run)

    def add_rows(self, node: int, table: TableNode) -> None:
        """The probabilities of a discrete node."""
        written, entries = table.conditional, self._numbering.of_node(node).ravel()
        width, derivatives = len(table.states), None
        values = rows_of(written)
        rows = np.arange(len(values))
        if table.layout and table.layout.rows is not None:
            rows = table.layout.rows.ravel()
        parameters = (rows[:, None] * width + np.arange(width)).ravel()
        if table.is_noisy_or and isinstance(written, NoisyMax):
            signs = np.where(np.arange(2) == written.ranking[0], -1.0, 1.0)
            width, parameters, derivatives = 1, parameters // 2, np.tile(signs, len(values))
            values = values[:, [written.ranking[1]]]
        fitting = np.full(values.shape, Fitting.BY_ROW.value)
        if table.fixed_rows:
            fitting[list(table.fixed_rows)] = Fitting.FIXED

        def locate(row: int) -> Span | None:
            return (table.locate_row and table.locate_row(row)) or table.span

        self._owners["probability"][node] = self._starts[-1]
        run = _Run(values.ravel(), fitting.ravel(), locate, width, table.locate_numbers)
        self._add(run, entries, parameters, derivatives)

    def add_column(
        self,
        field: str,
        declarations: Ints,
        nodes: Ints,
        columns: Ints,
        values: Floats,
        varying: Mapping[int, Varying],
        fitting: Mapping[int, Fitting],
        locate: Callable[[int], Span | None],
    ) -> None:
        """Each declaration gives one number, at a column of every row of a Gaussian node."""
        has_rows = np.isin(declarations, indices(varying))
        for at in np.flatnonzero(has_rows).tolist():
            self._owners[field][declarations[at]] = self._starts[-1]
            self._add_varying(varying[declarations[at]], int(nodes[at]), int(columns[at]))
        plain, nodes, columns = (each[~has_rows] for each in (declarations, nodes, columns))
        self._owners[field][plain] = self._starts[-1] + np.arange(len(plain))
        own = np.full(len(plain), Fitting.ONCE)
        stated = np.isin(plain, indices(fitting))
        own[stated] = [fitting[each] for each in plain[stated].tolist()]
        numbering = self._numbering
        counts = numbering.row_counts[nodes]
        parameters = np.repeat(np.arange(len(plain)), counts)
        rows = np.arange(len(parameters)) - offsets(counts)[parameters]
        firsts, widths = numbering.starts[nodes] + columns, numbering.widths[nodes]
        entries = firsts[parameters] + rows * widths[parameters]
        self._add(_Run(values[plain], own, lambda at: locate(int(plain[at]))), entries, parameters)

    def _add_varying(self, varying: Varying, node: int, column: int) -> None:
        model, numbering = self._model, self._numbering
        parents = model.discrete_parents(node)
        given = [model.names[parent] for parent in parents.tolist()]
        chosen = by_configuration(np.arange(len(varying.numbers)), varying, given)
        parameters = np.broadcast_to(chosen, model.cardinalities[parents].tolist()).ravel()
        entries = numbering.of_column(node, column)
        run = _Run(varying.numbers, varying.fitting, lambda at: varying.locate(at, "number"))
        self._add(run, entries, parameters)
