"""A row of totals under a spreadsheet's data, which would pass for one more case."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.data.sheet import Block, is_text
from gbndsl.data.spelling import folded
from gbndsl.diagnostics import GbnError

_LABELS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_FEWEST_SUMMED = 5


def require_no_totals(last: Block, numbers: Sequence[Floats], first_is_label: bool) -> None:
    """`numbers` are the Gaussian columns, if `last` is the table's only block; else empty."""
    if (first_is_label and _is_labelled(last)) or _adds_up(numbers):
        row, span = last.place(last.row_count - 1, 0)
        raise GbnError(
            f"row {row} looks like a summary of the rows above it, not a case",
            span,
            "remove it; if it is a case, move it up from the last row",
        )


def _is_labelled(block: Block) -> bool:
    column = block.column(0)
    if not is_text(column) or not isinstance(label := column[-1], str):
        return False
    return folded(label).rstrip(":") in _LABELS and (column == label).sum() == 1


def _adds_up(numbers: Sequence[Floats]) -> bool:
    filled = [each for each in numbers if len(each) > _FEWEST_SUMMED and abs(each[-1]) > 0]
    with np.errstate(all="ignore"):
        sums = (abs(np.nansum(each[:-1]) / each[-1] - 1) < 1e-9 for each in filled)
        return len(filled) > 1 and all(sums)
