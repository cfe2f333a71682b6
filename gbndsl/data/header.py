"""Finding the header under any title rows, and the columns that a caller wants in it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from gbndsl.data.sheet import Sheet
from gbndsl.data.spelling import NAME_KEYS, unescaped
from gbndsl.diagnostics import Diagnostic, GbnError, Label
from gbndsl.names import quote, spell, spell_list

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
