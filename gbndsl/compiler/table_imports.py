"""`nodes from` and `arcs from`: a table as columns of a draft, with no object for each row."""

from __future__ import annotations

from itertools import compress

import numpy as np

from gbndsl.compiler.lowering.drafting import FIELD_OF, KEYS
from gbndsl.compiler.lowering.mistakes import DraftMistakes
from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.diagnostics import Diagnostic, GbnError, Span
from gbndsl.core.names import spell_list
from gbndsl.io.tables.reader import CellTable, read_cells
from gbndsl.io.tables.summaries import ends_in_total
from gbndsl.model.draft import Arcs, Draft, GaussianNodes

_LAYOUTS = {
    "nodes": "name, mean or intercept, and variance or sd",
    "arcs": "from, to and coefficient",
}
_ARC_COLUMNS = {"parent": "from", "child": "to", "coefficient": "coefficient"}


def read_table(data: bytes, path: str, kind: str) -> tuple[Draft, tuple[Diagnostic, ...]]:
    mistakes = DraftMistakes()
    if kind == "nodes":
        cells = read_cells(data, path, ["name", *FIELD_OF])
        _require_columns(cells, kind, [("name",)], list(KEYS.values()))
        return Draft([_nodes(cells, mistakes)]), tuple(mistakes.found)
    cells = read_cells(data, path, list(_ARC_COLUMNS.values()))
    _require_columns(cells, kind, [("from",), ("to",)], [("coefficient",)])
    return Draft([_arcs(cells, mistakes)]), tuple(mistakes.found)


def _require_columns(
    cells: CellTable, kind: str, names: list[tuple[str, ...]], numbers: list[tuple[str, ...]]
) -> None:
    """Each group needs one of its columns. A table of names alone is a structure to be fitted."""
    groups = names if sum(map(bool, cells.header)) == len(names) else names + numbers
    missing = [group for group in groups if not set(group) & set(cells.columns)]
    if missing:
        wanted = ", and none for ".join(
            " or ".join(f"`{each}`" for each in group) for group in missing
        )
        raise GbnError(
            f"this table has no column for {wanted}",
            cells.header_span,
            f"a table of {kind} has the columns {_LAYOUTS[kind]}; "
            f"this one has {spell_list(cells.header)}",
        )


def _nodes(cells: CellTable, mistakes: DraftMistakes) -> GaussianNodes:
    (names,), rows = _names(cells, ["name"], mistakes)
    locations, by_intercept = _either(cells, *KEYS["location"], mistakes)
    spreads, by_sd = _either(cells, *KEYS["spread"], mistakes)
    # A node may be the total of others, but then its own spread is not the sum of theirs.
    if names and ends_in_total(names[-1], spreads[rows]):
        message = "this row looks like a summary of the rows above it, not a node"
        hint = "remove it; if it is a node, move it up from the foot of the table"
        mistakes.add(message, cells.span(int(rows[-1])), hint)
    forms = {"location": by_intercept, "spread": by_sd}

    def locate(position: int, field: str) -> Span | None:
        row = int(rows[position])
        column = KEYS[field][int(forms[field][row])] if field in KEYS else field
        return cells.span(row, column if column in cells.columns else None)

    return GaussianNodes(
        names, locations[rows], spreads[rows], ~by_intercept[rows], by_sd[rows], locate
    )


def _arcs(cells: CellTable, mistakes: DraftMistakes) -> Arcs:
    (parents, children), rows = _names(cells, ["from", "to"], mistakes)

    def locate(position: int, field: str) -> Span | None:
        column = _ARC_COLUMNS.get(field)
        return cells.span(int(rows[position]), column if column in cells.columns else None)

    return Arcs(parents, children, _numbers(cells, "coefficient", mistakes)[rows], locate)


def _names(
    cells: CellTable, columns: list[str], mistakes: DraftMistakes
) -> tuple[list[list[str]], Ints]:
    """The names in the rows that have them all, and those rows."""
    texts = [cells.texts(column) for column in columns]
    named = np.ones(cells.row_count, dtype=np.bool_)
    for column, names in zip(columns, texts, strict=True):
        if not all(names):
            empty = np.array([not name for name in names])
            for row in mistakes.each(empty, cells.span):
                message = f"this row has no node in the column `{column}`"
                mistakes.add(message, cells.span(row, column), "fill it in, or remove the row")
            named &= ~empty
    if not named.all():
        texts = [list(compress(names, named.tolist())) for names in texts]
    return texts, np.flatnonzero(named)


def _numbers(cells: CellTable, column: str, mistakes: DraftMistakes) -> Floats:
    if column not in cells.columns:
        return np.full(cells.row_count, np.nan)
    numbers, diagnostics = cells.numbers(column)
    mistakes.found += diagnostics
    return numbers


def _either(
    cells: CellTable, one: str, other: str, mistakes: DraftMistakes
) -> tuple[Floats, Bools]:
    """Each row's number from whichever of two columns it fills, and whether that is the second."""
    if one not in cells.columns or other not in cells.columns:
        only = next((each for each in (one, other) if each in cells.columns), None)
        only = only or (other if other == "intercept" else one)  # as in a bare `node X`
        return _numbers(cells, only, mistakes), np.full(cells.row_count, only == other)
    first, second = _numbers(cells, one, mistakes), _numbers(cells, other, mistakes)
    in_first, in_second = ~np.isnan(first), ~np.isnan(second)
    for row in mistakes.each(in_first & in_second, cells.span):
        message = f"this row gives both `{one}` and `{other}`"
        mistakes.add(message, cells.span(row, other), "leave one of the two cells empty")
    if not (in_first | in_second).all():
        in_second |= np.array([text == "?" for text in cells.texts(other)]) & ~in_first
    return np.where(in_second, second, first), in_second
