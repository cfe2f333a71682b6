"""Rows of totals, means or notes in a table of cases, which would pass for cases."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property, partial

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats
from gbndsl.core.diagnostics import GbnError
from gbndsl.io.tables.frames import FrameSheet
from gbndsl.io.tables.sheet import (
    SAMPLE_ROWS,
    RawRows,
    Sheet,
    folded,
    is_text,
)
from gbndsl.io.tables.summaries import names_statistic
from gbndsl.model.dataset import MISSING_STATE

_LABELS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_SUBTOTAL = r"(?i)\b(?:sub)?totals?\b"
_FEWEST_SUMMED = 5
_FOOT_ROWS = 8
_ROUNDING = 1e-4  # a sheet saves its cells as it shows them
_BY_CHANCE = 1e-4  # at most this share of real cases may be taken for a row of means
_LABELLED_STATISTICS: tuple[Callable[[Floats], float], ...] = (
    *(partial(spread, ddof=lost) for spread in (np.std, np.var) for lost in (1, 0)),
    *(partial(np.percentile, q=percent) for percent in (0, 25, 50, 75, 100)),
)


class _FollowedColumn:
    """What the search for totals needs of a column that arrives in blocks.

    Numbers of all but the last two blocks are summed and let go. Those that lie `in_memory`
    anyway are summed only on demand, since the first column usually settles the matter.
    """

    def __init__(self, first: AnyArray, in_memory: bool) -> None:
        self.is_numeric = first.dtype.kind == "f"
        self.top = first[0]
        self._in_memory = in_memory
        self._parts: list[AnyArray] = []
        self._sum, self._count = 0.0, 0

    def add(self, part: AnyArray) -> None:
        self._parts.append(part if self.is_numeric else part[-_FOOT_ROWS:].copy())
        if len(self._parts) > 2 and not (self._in_memory and not part.flags.owndata):
            self._take(self._parts.pop(0))

    def _take(self, part: AnyArray) -> None:
        if self.is_numeric:
            total, count = _sum_and_count(part)
            self._sum, self._count = self._sum + total, self._count + count

    def last(self, count: int) -> AnyArray:
        """At most `count` cells, from the last two blocks."""
        return np.concatenate([part[-count:] for part in self._parts[-2:]])[-count:]

    @cached_property
    def foot(self) -> AnyArray:
        return self.last(_FOOT_ROWS)

    @cached_property
    def recent(self) -> Floats:
        return np.concatenate(self._parts[-2:])

    @cached_property
    def _above_foot(self) -> tuple[float, int]:
        left_out = len(self.foot)
        for part in reversed(self._parts):
            self._take(part[: max(len(part) - left_out, 0)])
            left_out = max(left_out - len(part), 0)
        return self._sum, self._count

    def sum_above(self, back: int) -> tuple[float, int]:
        """The sum and count of all but the last `back` cells."""
        total, count = self._above_foot
        rest = [cell for cell in self.foot[: -back or None].tolist() if not math.isnan(cell)]
        return total + sum(rest), count + len(rest)

    def mean_above(self, back: int) -> float:
        total, count = self.sum_above(back)
        return total / count

    def numbers_above(self, back: int) -> Floats:
        """Those of the last two blocks."""
        above = self.recent[:-back]
        return above[~np.isnan(above)] if np.isnan(above.sum()) else above

    def adds_up_to(self, written: float, back: int) -> bool:
        """Whether this is the sum of all but the last `back` cells, three or more of them not 0."""
        return _is_close(written, self.sum_above(back)[0]) and (
            _nonzero_count(self.recent[: -back or None]) >= 3
        )


class Totals:
    """Follows a table block by block, in bounded memory, to refuse rows of sums or means.

    Rows that are only to be predicted may be made up, so a mean among them can be meant: unless
    the table `is_sample`, only totals under a typed table are refused.
    """

    def __init__(self, sheet: Sheet, *, is_sample: bool, first_is_label: bool) -> None:
        self._is_typed = sheet.typed_by_hand
        self._in_memory = isinstance(sheet, FrameSheet)
        self._is_sample = is_sample
        self._has_labels = sheet.typed_by_hand and first_is_label
        self._blocks: list[RawRows] = []  # the last two
        self._row_count = 0

    def add(self, block: RawRows, columns: Sequence[AnyArray]) -> None:
        if not (self._is_typed or self._is_sample):
            return
        if not self._blocks:
            self._first = block
            self._columns = [_FollowedColumn(each, self._in_memory) for each in columns]
        self._blocks = [*self._blocks[-1:], block]
        self._row_count += block.row_count
        for followed, column in zip(self._columns, columns, strict=True):
            followed.add(column)
        if self._is_sample and self._has_labels:
            _require_no_subtotal(block, columns)

    def require_none(self) -> None:
        """Notes may follow the totals, so the foot reaches up to the last row with every cell."""
        if not self._blocks:
            return
        reach, foot = min(_FOOT_ROWS, sum(block.row_count for block in self._blocks)), 1
        while foot < reach and any(_is_empty(column.foot[-foot]) for column in self._columns):
            foot += 1
        for back in range(reach if self._is_sample else foot, 0, -1):
            block, row = self._blocks[-1], self._blocks[-1].row_count - back
            if row < 0:
                block, row = self._blocks[0], self._blocks[0].row_count + row
            at_foot = back <= foot
            if (
                (at_foot and self._has_labels and _is_labelled(block, row, _names_total))
                or self._adds_up(back, at_foot and self._is_typed)
                or (
                    self._is_sample
                    and self._is_statistic(back, at_foot, _FollowedColumn.mean_above)
                )
                or (self._is_sample and self._is_other_summary(block, row, back, at_foot))
            ):
                raise _summary(block, row, "above it", "move it up from the foot of the table")
        if self._is_sample and self._top_adds_up():
            raise _summary(self._first, 0, "below it", "move it down from the first row")

    def _adds_up(self, back: int, is_likely: bool) -> bool:
        """A sum in one column may be chance, so it must be alone in its row."""
        if self._row_count - back < _FEWEST_SUMMED:
            return False
        filled = [each for each in self._columns if not _is_empty(each.foot[-back])]
        numbers = [each for each in filled if each.is_numeric and each.foot[-back]]
        is_alone = len(numbers) == len(filled) == 1 and len(self._columns) > 1
        different = {each.foot[-back] for each in numbers}  # copies of a column count once
        if len(different) < 2 and not (is_likely and (is_alone or len(numbers) > 1)):
            return False
        for column in numbers:
            if not column.adds_up_to(total := float(column.foot[-back]), back):
                return False
            # Small whole numbers of either sign often add up to one of themselves.
            may_be_chance = is_alone or (not is_likely and total.is_integer())
            if may_be_chance and (column.recent[:-back] < 0).any():
                return False
        return True

    def _top_adds_up(self) -> bool:
        """A first row that is the sum of the others is half the sum of all."""
        numbers = [each for each in self._columns if each.is_numeric and each.top > 0]
        different = {each.top for each in numbers}
        return (len(different) > 1 and self._row_count > _FEWEST_SUMMED) and all(
            each.adds_up_to(2 * float(each.top), 0) and not (each.recent < 0).any()
            for each in numbers
        )

    def _is_other_summary(self, block: RawRows, row: int, back: int, at_foot: bool) -> bool:
        """A row of counts or spreads; under a statistic's label, also of medians or extremes."""
        is_named = self._has_labels and _is_labelled(block, row, names_statistic)
        if not (at_foot or is_named):
            return False
        numbers = [c for c in self._columns if c.is_numeric and not np.isnan(c.foot[-back])]
        if not numbers or self._row_count - back < 2:
            return False
        if all(each.foot[-back] == each.sum_above(back)[1] for each in numbers):
            # A column of whole numbers may just number the rows.
            return is_named or sum(bool((c.numbers_above(back) % 1).any()) for c in numbers) > 1
        is_whole = self._row_count == sum(each.row_count for each in self._blocks)
        if not is_named:
            # One small number among large ones may be an outlier, or a mark for a missing value.
            spreads = {each.foot[-back] for each in numbers} - {0}
            return is_whole and len(spreads) > 1 and self._is_statistic(back, at_foot, _sd_above)
        slack = 0 if is_whole else 0.1  # only the last blocks are at hand
        return any(
            all(
                _is_rounded(c.foot[-back], statistic, c.numbers_above(back), slack) for c in numbers
            )
            for statistic in _LABELLED_STATISTICS
        )

    def _is_statistic(
        self, back: int, at_foot: bool, statistic: Callable[[_FollowedColumn, int], float]
    ) -> bool:
        """Whether each number is its column's statistic, to its last digit, and hardly by chance.

        A case lies within h of it with a probability of about h / sd in each column, where
        sd is what the earlier columns leave unexplained.
        """
        reaches, deviations = [], []
        for column in self._columns:
            if not column.is_numeric or np.isnan(value := column.foot[-back]):
                continue
            if column.sum_above(back)[1] < _FEWEST_SUMMED - 2:
                return False
            sample = column.last(SAMPLE_ROWS + back)
            reach = _half_last_place(value) + 1e-14 * np.fmax.reduce(np.abs(sample))
            if not abs(statistic(column, back) - value) <= reach:
                return False
            # A value that is also above may be a mean that was filled in for a missing one.
            if not (column.recent[:-back] == value).any():
                reaches.append(reach)
                deviations.append(np.nan_to_num(sample[:-back] - value))
        if not reaches:
            return False
        with np.errstate(all="ignore"):
            triangle = np.asarray(np.linalg.qr(np.array(deviations).T, mode="r"))
            sds = np.abs(triangle.diagonal()) / np.sqrt(len(deviations[0]))
            chance = np.minimum(1, reaches[: len(sds)] / sds).prod()
        return bool(chance < _BY_CHANCE / (1 if at_foot else _FOOT_ROWS))


def _sd_above(column: _FollowedColumn, back: int) -> float:
    with np.errstate(all="ignore"):
        return float(column.numbers_above(back).std(ddof=1))


def _half_last_place(value: float) -> float:
    return 10.0 ** min(int(Decimal(f"{value:.15g}").as_tuple().exponent), 0) / 2


def _is_rounded(
    value: float, statistic: Callable[[Floats], float], numbers: Floats, slack: float
) -> bool:
    """Whether a value is this statistic of the numbers, to its last digit or a relative slack."""
    reach = _half_last_place(value) + (slack + 1e-12) * abs(value)
    with np.errstate(all="ignore"):
        return len(numbers) > 1 and bool(abs(statistic(numbers) - value) <= reach)


def require_no_note(last: RawRows, columns: Sequence[AnyArray]) -> None:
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
    return _names_total(label) and _ends_in_sum(column)


def _require_no_subtotal(block: RawRows, columns: Sequence[AnyArray]) -> None:
    """The first row that calls itself a total, if it is the sum of the rows above it."""
    labels = block.column(0)
    if not is_text(labels) or labels.dtype.is_numeric():
        return
    for row in labels.head(SAMPLE_ROWS).str.contains(_SUBTOTAL).arg_true()[:1]:
        numbers = [c for c in columns if c.dtype.kind == "f" and not np.isnan(c[row])]
        if numbers and all(_ends_in_sum(column[: row + 1]) for column in numbers):
            raise _summary(block, row, "above it", "give it another label")


def _summary(block: RawRows, row: int, side: str, otherwise: str) -> GbnError:
    number, span = block.place(row, 0)
    return GbnError(
        f"row {number} looks like a summary of the rows {side}, not a case",
        span,
        f"remove it; if it is a case, {otherwise}",
    )


def _is_empty(value: np.number) -> bool:
    return bool(math.isnan(value) if value.dtype.kind == "f" else value == MISSING_STATE)


def _is_labelled(block: RawRows, row: int, is_meant: Callable[[str], bool]) -> bool:
    column = block.column(0)
    if not is_text(column) or not isinstance(label := column[row], str):
        return False
    return is_meant(label) and (column == label).sum() == 1


def _names_total(text: str) -> bool:
    return folded(text).rstrip(":") in _LABELS


def _sum_and_count(values: Floats) -> tuple[float, int]:
    with np.errstate(all="ignore"):
        if not np.isnan(total := values.sum()):
            return float(total), len(values)
        return float(np.nansum(values)), int(np.count_nonzero(~np.isnan(values)))


def _is_close(written: float, actual: float) -> bool:
    return abs(actual - written) < _ROUNDING * abs(written)


def _nonzero_count(values: Floats) -> int:
    return int(np.count_nonzero(np.abs(values) > 0))


def _ends_in_sum(column: Floats) -> bool:
    terms = column[:-1]
    return _is_close(float(column[-1]), _sum_and_count(terms)[0]) and _nonzero_count(terms) >= 2
