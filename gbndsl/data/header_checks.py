"""Whether a table's first row is really its header, where no network gives the names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gbndsl.data.header import NUMBER
from gbndsl.data.sheet import Block, Sheet, is_text
from gbndsl.diagnostics import Diagnostic, GbnError
from gbndsl.model.dataset import DataSet


def unnamed_columns(sheet: Sheet) -> list[int]:
    """Not the first, which holds row names, nor those that a row of text may leave out."""
    named = [at for at, name in enumerate(sheet.header) if name.strip()]
    end = max(named, default=0) if sheet.separator else len(sheet.header)
    return [at for at in range(1, end) if not sheet.header[at].strip()]


def require_names(sheet: Sheet, data: DataSet) -> None:
    """Refuse a header that is mostly made of its own columns' values."""
    pairs = list(zip(data.names, data.states, strict=True))
    words = sum(name in states and len(states) > 1 for name, states in pairs if not name.isdigit())
    numbers = sum(bool(NUMBER.fullmatch(name)) for name in data.names)
    if words and words + numbers > max(1, 2 * len(pairs) // 3):
        raise GbnError(
            f"{sheet.label} has no header, or has it again among the rows",
            sheet.header_span(0),
            "put one row of column names above the data, and remove any copy of it",
        )


def header_doubts(
    sheet: Sheet, data: DataSet, block: Block, unnamed: Sequence[int]
) -> Iterator[Diagnostic]:
    for position in unnamed:
        cells = block.column(position)
        if is_text(cells) and 2 * (cells.str.strip_chars() != "").sum() > block.row_count:
            message = f"column {position + 1} of {sheet.label} has no name, so it is left out"
            hint = "to keep it, name it in the header"
            yield Diagnostic(message, sheet.header_span(position), hint, severity="warning")
    # Years and positions, the usual numbers in a header, rise.
    rising = sorted(data.names, key=lambda name: (len(name), name))
    if all(map(str.isdecimal, data.names)) and list(data.names) != rising:
        message = f"the first row of {sheet.label} is all numbers, but is taken as the header"
        hint = "if it is a case, put a row of column names above it"
        yield Diagnostic(message, sheet.header_span(0), hint, severity="warning")
