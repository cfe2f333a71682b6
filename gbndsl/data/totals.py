"""Totals and notes under a spreadsheet's data, which would pass for more cases."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.arrays import AnyArray, Floats
from gbndsl.data.sheet import Block, is_text
from gbndsl.data.spelling import folded
from gbndsl.diagnostics import GbnError
from gbndsl.model.dataset import MISSING_STATE

_LABELS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_FEWEST_SUMMED = 5
_FOOT_ROWS = 8
_ROUNDING = 1e-4  # a sheet saves its cells as it shows them


def require_no_totals(
    last: Block, columns: Sequence[AnyArray], *, whole: bool, first_is_label: bool
) -> None:
    """`columns` end with the `last` block's rows, and hold all the others too if `whole`.

    Notes may follow the totals, so the foot reaches up to the last row that has every cell.
    """
    foot = 1
    while foot < min(_FOOT_ROWS, last.row_count) and any(_is_empty(c[-foot]) for c in columns):
        foot += 1
    for back in range(foot, 0, -1):
        if (first_is_label and _is_labelled(last, back)) or (whole and _adds_up(columns, back)):
            row, span = last.place(last.row_count - back, 0)
            raise GbnError(
                f"row {row} looks like a summary of the rows above it, not a case",
                span,
                "remove it; if it is a case, move it up from the foot of the table",
            )


def require_no_note(last: Block, columns: Sequence[AnyArray]) -> None:
    """A last row with only a first cell, whose text would become a state of its own."""
    first, *others = columns
    if len(others) < 2 or first.dtype.kind == "f" or not all(_is_empty(c[-1]) for c in others):
        return
    is_new = first[-1] != MISSING_STATE and np.count_nonzero(first == first[-1]) == 1
    if is_new and 2 * first.max() < len(first):  # in a column of identifiers, every text is new
        row, span = last.place(last.row_count - 1, 0)
        raise GbnError(
            f"row {row} looks like a note under the table, not a case",
            span,
            "remove it; if it is a case, move it up from the last row",
        )


def _is_empty(value: np.number) -> bool:
    return bool(np.isnan(value) if value.dtype.kind == "f" else value == MISSING_STATE)


def _is_labelled(block: Block, back: int) -> bool:
    column = block.column(0)
    if not is_text(column) or not isinstance(label := column[-back], str):
        return False
    return folded(label).rstrip(":") in _LABELS and (column == label).sum() == 1


def _adds_up(columns: Sequence[AnyArray], back: int) -> bool:
    """A sum in one column may be chance, so it must be alone in its row, with no negative term."""
    if len(columns[0]) - back < _FEWEST_SUMMED:
        return False
    filled = [each for each in columns if not _is_empty(each[-back])]
    numbers = [each for each in filled if each.dtype.kind == "f" and each[-back] != 0]
    if len(numbers) > 1:
        return all(_is_sum(each[:-back], each[-back]) for each in numbers)
    if len(numbers) != 1 or len(filled) > 1 or len(columns) < 2:
        return False
    above = numbers[0][:-back]
    return not (above < 0).any() and _is_sum(above, numbers[0][-back])


def _is_sum(above: Floats, total: float) -> bool:
    with np.errstate(all="ignore"):
        close = abs(np.nansum(above) / total - 1) < _ROUNDING
    return bool(close and np.count_nonzero(np.abs(above) > 0) > 2)
