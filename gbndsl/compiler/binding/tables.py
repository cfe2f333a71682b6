"""`evidence NAME from "FILE"`: a table's cells as findings, with no record for each."""

from __future__ import annotations

from typing import Any

from gbndsl.compiler.binding.symbols import SymbolTable
from gbndsl.compiler.program import NamedEvidence, TableFindings
from gbndsl.core.diagnostics import GbnError, Span, already_reported
from gbndsl.core.names import spell, spell_number, spell_state
from gbndsl.io.tables.indexed import IndexedCase, read_indexed
from gbndsl.io.tables.reader import sheet_of
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.indexing import series_of
from gbndsl.model.results import LazyColumn
from gbndsl.syntax.statements import EvidenceTable


def bind_table(symbols: SymbolTable, table: EvidenceTable) -> NamedEvidence:
    model, name = symbols.model, table.name
    blank = NamedEvidence(name.text, NO_EVIDENCE, (), (), name.span, table.span, None)
    try:
        nodes, values, cell, warnings = _read(symbols, table)
    except GbnError as error:
        return blank._replace(error=error.at(table.path.span))
    is_discrete = model.is_discrete[nodes]
    observed: dict[int, Any] = dict(zip(nodes.tolist(), values.tolist(), strict=True))
    states = values[is_discrete].astype(int)
    observed.update(zip(nodes[is_discrete].tolist(), states.tolist(), strict=True))

    def span(node: int) -> Span:
        return cell(node) or table.path.span

    def line(position: int) -> str:
        node, value = int(nodes[position]), values[position]
        states = model.states_of(node)
        shown = spell_state(states[int(value)]) if states else spell_number(value)
        return f"{spell(model.names[node])} = {shown}"

    return blank._replace(
        evidence=Evidence(observed, {}, (), {}),
        findings=(TableFindings(observed, span),),
        lines=LazyColumn(len(nodes), line),
        warnings=tuple(each._replace(span=each.span or table.path.span) for each in warnings),
    )


def _read(symbols: SymbolTable, table: EvidenceTable) -> IndexedCase:
    model, program = symbols.model, symbols.program
    # While a declaration has a mistake, its nodes may be missing, and would be blamed on the table.
    walk = program.walk
    if program.broken_names or walk is None or (file := walk.table(table.path)) is None:
        raise already_reported()
    label = walk.labels[walk.paths.index(file.path)]
    return read_indexed(sheet_of(file.data, label, series_of(model)), model)
