"""Totals, means and notes among a table's rows, which would pass for more cases."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from gbndsl.arrays import AnyArray, Floats
from gbndsl.data.sheet import Block, Sheet, is_text
from gbndsl.data.spelling import folded
from gbndsl.diagnostics import GbnError
from gbndsl.model.dataset import MISSING_STATE

_LABELS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_SUBTOTAL = r"(?i)\b(?:sub)?totals?\b"
_FEWEST_SUMMED = 5
_FOOT_ROWS = 8
_ROUNDING = 1e-4  # a sheet saves its cells as it shows them
_BY_CHANCE = 1e-4  # at most this share of real cases may be taken for a row of means
_SAMPLE_ROWS = 1000


class Totals:
    """Follows a table block by block, holding only its last two blocks and sums of the rest.

    Rows that are only to be predicted may be made up, so a mean among them can be meant: unless
    the table `is_sample`, only totals under a typed table are refused.
    """

    def __init__(self, sheet: Sheet, *, is_sample: bool, first_is_label: bool) -> None:
        self._is_typed = sheet.typed_by_hand
        self._is_sample = is_sample
        self._has_labels = sheet.typed_by_hand and first_is_label
        self._held: list[tuple[Block, Sequence[AnyArray]]] = []

    def add(self, block: Block, columns: Sequence[AnyArray]) -> None:
        if not self._held:
            self._first = block
            self._top = [column[:1].copy() for column in columns]
            self._sums, self._counts = np.zeros((2, len(columns)))
        elif len(self._held) == 2:
            for at, column in enumerate(self._held.pop(0)[1]):
                if column.dtype.kind == "f":
                    total, count = _sum_and_count(column)
                    self._sums[at] += total
                    self._counts[at] += count
        self._held.append((block, columns))
        if self._is_sample and self._has_labels:
            _require_no_subtotal(block, columns)

    def require_none(self) -> None:
        """Notes may follow the totals, so the foot reaches up to the last row with every cell."""
        if not self._held or not (self._is_typed or self._is_sample):
            return
        parts = zip(*(columns for _, columns in self._held), strict=True)
        columns = [np.concatenate(each) if len(each) > 1 else each[0] for each in parts]
        reach, foot = min(_FOOT_ROWS, len(columns[0])), 1
        while foot < reach and any(_is_empty(column[-foot]) for column in columns):
            foot += 1
        for back in range(reach if self._is_sample else foot, 0, -1):
            block, row = self._held[-1][0], self._held[-1][0].row_count - back
            if row < 0:
                block, row = self._held[0][0], self._held[0][0].row_count + row
            at_foot = back <= foot
            if (
                (at_foot and self._has_labels and _is_labelled(block, row))
                or self._adds_up(columns, back, at_foot and self._is_typed)
                or (self._is_sample and self._is_means(columns, back, at_foot))
            ):
                raise _summary(block, row, "above it", "move it up from the foot of the table")
        if self._is_sample and self._top_adds_up(columns):
            raise _summary(self._first, 0, "below it", "move it down from the first row")

    def _adds_up(self, columns: Sequence[AnyArray], back: int, is_likely: bool) -> bool:
        """A sum in one column may be chance, so it must be alone in its row."""
        if len(columns[0]) - back < _FEWEST_SUMMED:
            return False
        filled = [at for at, each in enumerate(columns) if not _is_empty(each[-back])]
        numbers = [at for at in filled if columns[at].dtype.kind == "f" and columns[at][-back]]
        is_alone = len(numbers) == len(filled) == 1 and len(columns) > 1
        different = {columns[at][-back] for at in numbers}  # copies of a column count once
        if len(different) < 2 and not (is_likely and (is_alone or len(numbers) > 1)):
            return False
        for at in numbers:
            above, total = columns[at][:-back], columns[at][-back]
            if not _is_sum(above, total, self._sums[at]):
                return False
            # Small whole numbers of either sign often add up to one of themselves.
            if (is_alone or (not is_likely and total.is_integer())) and (above < 0).any():
                return False
        return True

    def _top_adds_up(self, columns: Sequence[AnyArray]) -> bool:
        """A first row that is the sum of the others is half the sum of all."""
        numbers = [at for at, top in enumerate(self._top) if top.dtype.kind == "f" and top[0] > 0]
        different = {self._top[at][0] for at in numbers}
        return (len(different) > 1 and len(columns[0]) > _FEWEST_SUMMED) and all(
            _is_sum(columns[at], 2 * self._top[at][0], self._sums[at])
            and not (columns[at] < 0).any()
            for at in numbers
        )

    def _is_means(self, columns: Sequence[AnyArray], back: int, at_foot: bool) -> bool:
        """Whether each number is its column's mean, to its last digit, and hardly by chance.

        A case lies within h of the mean with a probability of about h / sd in each column, where
        sd is what the earlier columns leave unexplained.
        """
        reaches, deviations = [], []
        for at, column in enumerate(columns):
            if column.dtype.kind != "f" or np.isnan(value := column[-back]):
                continue
            above = column[:-back]
            total, count = _sum_and_count(above)
            if (count := count + self._counts[at]) < _FEWEST_SUMMED - 2:
                return False
            last_place = Decimal(f"{value:.15g}").as_tuple().exponent
            reach = 10.0 ** min(int(last_place), 0) / 2 + 1e-14 * np.nanmax(np.abs(column))
            if not abs((total + self._sums[at]) / count - value) <= reach:
                return False
            # A value that is also above may be a mean that was filled in for a missing one.
            if not (above == value).any():
                reaches.append(reach)
                deviations.append(np.nan_to_num(above[-_SAMPLE_ROWS:] - value))
        if not reaches:
            return False
        with np.errstate(all="ignore"):
            triangle = np.asarray(np.linalg.qr(np.array(deviations).T, mode="r"))
            sds = np.abs(triangle.diagonal()) / np.sqrt(len(deviations[0]))
            chance = np.minimum(1, reaches[: len(sds)] / sds).prod()
        return bool(chance < _BY_CHANCE / (1 if at_foot else _FOOT_ROWS))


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


def ends_in_total(label: str, column: Floats) -> bool:
    """Whether a last row with this label is called a total, and is one in this column."""
    return _is_label(label) and _is_sum(column[:-1], column[-1], 0, fewest=2)


def _require_no_subtotal(block: Block, columns: Sequence[AnyArray]) -> None:
    """The first row that calls itself a total, if it is the sum of the rows above it."""
    labels = block.column(0)
    if not is_text(labels) or labels.dtype.is_numeric():
        return
    for row in labels.head(_SAMPLE_ROWS).str.contains(_SUBTOTAL).arg_true()[:1]:
        numbers = [c for c in columns if c.dtype.kind == "f" and not np.isnan(c[row])]
        if numbers and all(_is_sum(column[:row], column[row], 0, fewest=2) for column in numbers):
            raise _summary(block, row, "above it", "give it another label")


def _summary(block: Block, row: int, side: str, otherwise: str) -> GbnError:
    number, span = block.place(row, 0)
    return GbnError(
        f"row {number} looks like a summary of the rows {side}, not a case",
        span,
        f"remove it; if it is a case, {otherwise}",
    )


def _is_empty(value: np.number) -> bool:
    return bool(np.isnan(value) if value.dtype.kind == "f" else value == MISSING_STATE)


def _is_labelled(block: Block, row: int) -> bool:
    column = block.column(0)
    if not is_text(column) or not isinstance(label := column[row], str):
        return False
    return _is_label(label) and (column == label).sum() == 1


def _is_label(text: str) -> bool:
    return folded(text).rstrip(":") in _LABELS


def _sum_and_count(values: Floats) -> tuple[float, int]:
    with np.errstate(all="ignore"):
        if not np.isnan(total := values.sum()):
            return float(total), len(values)
        return float(np.nansum(values)), int(np.count_nonzero(~np.isnan(values)))


def _is_sum(terms: Floats, total: float, earlier: float, fewest: int = 3) -> bool:
    with np.errstate(all="ignore"):
        close = abs((earlier + np.nansum(terms)) / total - 1) < _ROUNDING
    return bool(close and np.count_nonzero(np.abs(terms) > 0) >= fewest)
