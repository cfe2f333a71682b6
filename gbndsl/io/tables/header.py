"""Finding the header under any title rows, and the columns that a caller wants in it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gbndsl.core.diagnostics import Diagnostic, GbnError, Label
from gbndsl.core.names import quote, spell, spell_list
from gbndsl.io.tables.sheet import NAME_KEYS, RawRows, Sheet, is_text, unescaped
from gbndsl.model.dataset import DataSet

HEADER_ROWS = 100
NUMBER = re.compile(r"\s*[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?\s*")
_loosest = NAME_KEYS[-1]


def loose_names(wanted: Collection[str]) -> frozenset[str]:
    return frozenset(map(_loosest, wanted))


def find_header(rows: Sequence[Sequence[str]], wanted: frozenset[str]) -> tuple[int, int]:
    """The header among a table's first rows, and how many of the `loose_names` it has."""
    widest = _first_full_row(rows)
    if not wanted:
        return widest, 0
    best, most = widest, 0
    # Below the first full row only a title as wide as the table can have hidden the header.
    for index, row in sorted(enumerate(rows), key=lambda pair: pair[0] != widest):
        if len(row) > most:
            found = len(wanted.intersection(_loosest(unescaped(cell)) for cell in row))
            if found > most:
                best, most = index, found
        if most == len(wanted) or 2 * most > len(rows[widest]):
            break
    return best, most


def filled_count(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _first_full_row(rows: Sequence[Sequence[str]]) -> int:
    """A title leaves most of its row empty; a header at most the cell above the row names."""
    counts = [filled_count(row) for row in rows]
    fullest = max(counts, default=0)
    for index, (row, count) in enumerate(zip(rows, counts, strict=True)):
        if count == fullest:
            return index
        below = rows[index + 1]
        if count and counts[index + 1] and _could_name(row, below, fullest):
            return index
    return 0


def _could_name(row: Sequence[str], below: Sequence[str], fullest: int) -> bool:
    """Whether a row that is not full is the header even so, judging by the row below it."""
    count = filled_count(row)
    if count == fullest - 1 and not row[0].strip():
        return True
    if count == 1 and fullest > 2:
        return False
    return 2 * count >= fullest and any(NUMBER.fullmatch(cell) for cell in below)


def match_columns(sheet: Sheet, wanted: Sequence[str]) -> dict[str, int]:
    """The position of each wanted column that is present. A stricter match wins."""
    found: dict[str, int] = {}
    free = {position: unescaped(text) for position, text in enumerate(sheet.header)}
    for key in NAME_KEYS:
        if len(found) == len(wanted) or not free:
            break
        names, columns = defaultdict(list), defaultdict(list)
        for name in wanted:
            if name not in found:
                names[key(name)].append(name)
        for position, text in free.items():
            if (form := key(text)) in names and form:
                columns[form].append(position)
        for form, positions in columns.items():
            _require_one_to_one(sheet, names[form], positions)
            found[names[form][0]] = positions[0]
            del free[positions[0]]
    return {name: found[name] for name in wanted if name in found}


def _require_one_to_one(sheet: Sheet, names: Sequence[str], positions: Sequence[int]) -> None:
    if len(positions) > 1:
        raise duplicate_column(sheet, names[0], positions[0], positions[1])
    if len(names) > 1:
        raise GbnError(
            f"the column {quote(sheet.header[positions[0]])} could be any of {spell_list(names)}",
            sheet.header_span(positions[0]),
            "spell the header exactly as the node is spelt",
        )


def duplicate_column(sheet: Sheet, name: str, first: int, second: int) -> GbnError:
    earlier = sheet.header_span(first)
    return GbnError(
        [
            Diagnostic(
                f"columns {first + 1} and {second + 1} of {sheet.label} are both {spell(name)}",
                sheet.header_span(second),
                "remove or rename one of them",
                (Label(earlier, "the first is here"),) if earlier else (),
            )
        ]
    )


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


def header_warnings(
    sheet: Sheet, data: DataSet, block: RawRows, unnamed: Sequence[int]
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
