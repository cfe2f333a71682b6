"""Statistics that would pass for cases: whole tables of them, and rows of totals or notes."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, partial

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.io.tables.frames import FrameSheet
from gbndsl.io.tables.sheet import (
    LABEL_COLUMNS,
    NUMBER,
    SAMPLE_ROWS,
    RawRows,
    Sheet,
    folded,
    is_text,
    loose_name,
    loose_names,
)
from gbndsl.model.dataset import MISSING_STATE

_STATISTIC = re.compile(
    r"count|n|mean|average|avg|median|min(imum)?|max(imum)?|sum|total|var(iance)?|s\.?d"
    r"|std?\.? ?(dev(iation)?)?|standard deviation|25%|50%|75%|(1st|3rd) qu"
)
_CENTRE = re.compile("mean|average|avg|median")
_SPREAD = re.compile(r"count|var|s\.?d|st")
_GROUPS_CHECKED = 20
_MOST_STATISTICS = 20  # rows of them, beside those of a matrix
_MATRIX = "a covariance or correlation matrix"
_HINT = "give the data itself, with one row for each case"
_TOTAL_LABELS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_SUBTOTAL = r"(?i)\b(?:sub)?totals?\b"
_FEWEST_SUMMED = 5
_FOOT_ROWS = 8
_ROUNDING = 1e-4  # a sheet saves its cells as it shows them
_BY_CHANCE = 1e-4  # at most this share of real cases may be taken for a row of means
_LABELLED_STATISTICS: tuple[Callable[[Floats], float], ...] = (
    *(partial(spread, ddof=lost) for spread in (np.std, np.var) for lost in (1, 0)),
    *(partial(np.percentile, q=percent) for percent in (0, 25, 50, 75, 100)),
)


def require_no_labelled_matrix(sheet: Sheet, block: RawRows) -> None:
    """Refuse a first block whose rows are named as the columns are."""
    most_rows = 3 * len(sheet.header) + _MOST_STATISTICS  # each may have rows for p and n
    if not sheet.typed_by_hand or block.row_count > most_rows:
        return
    for position in range(min(LABEL_COLUMNS, len(sheet.header))):
        others = [name for at, name in enumerate(sheet.header) if at != position and name.strip()]
        names = loose_names([name for name in others if not NUMBER.fullmatch(name)])
        counts = Counter(map(loose_name, _labels(block, position)))
        found = [counts[name] for name in names if name in counts]
        if len(found) >= max(2, len(names) / 2) and max(found) == 1:
            raise _not_cases(sheet, f"{_MATRIX}: its rows are named as its columns")


def require_no_statistics(sheet: Sheet, block: RawRows, columns: Mapping[int, AnyArray]) -> None:
    """`columns` are the values in a table's only block, by their position in the header."""
    numbers = {at: column for at, column in columns.items() if column.dtype.kind == "f"}
    if _holds_covariances(sheet, block.row_count, numbers):
        raise _not_cases(sheet, f"{_MATRIX}: it is square, and symmetric or triangular")
    if numbers and all(map(_holds_descriptions, numbers.values())):
        raise _not_cases(sheet, "a summary: each column's count, mean, sd and quartiles")


def require_no_labelled_statistics(sheet: Sheet, last: RawRows) -> None:
    """Refuse rows with labels such as mean and sd, where the first column is no node's."""
    for position in range(min(LABEL_COLUMNS, len(sheet.header)) if sheet.typed_by_hand else 0):
        labels = _labels(last, position) if any(map(str.strip, sheet.header[position:])) else []
        counts = Counter(labels)
        named = list(filter(_names_statistic, counts))
        words = list(map(folded, named))
        has_centre = any(map(_CENTRE.match, words))
        if len(named) == len(counts) and has_centre and any(map(_SPREAD.match, words)):
            is_summary = True  # perhaps of each of several groups
        else:
            # Max and Min may be people, and N and SD places.
            are_once = not position and len(named) > 1 and all(counts[n] == 1 for n in named)
            is_summary = are_once and (has_centre or named[-2:] == labels[-2:])
        if is_summary:
            raise GbnError(
                f"the rows {spell_list(named)} of {sheet.label} look like a summary, not cases",
                sheet.header_span(0),
                _HINT + ", and nothing else",
            )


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


class Totals:
    """Follows a table block by block, in bounded memory, to refuse rows of sums or means.

    Rows that are only to be predicted may be made up, so a mean among them can be meant: unless
    the table `is_sample`, only totals under a typed table are refused.
    """

    def __init__(self, sheet: Sheet, *, is_sample: bool, first_is_label: bool) -> None:
        self._is_typed = sheet.typed_by_hand
        self._in_memory = isinstance(sheet, FrameSheet)
        self.is_sample = is_sample
        self.has_labels = sheet.typed_by_hand and first_is_label
        self._blocks: list[RawRows] = []  # the last two
        self._row_count = 0

    def add(self, block: RawRows, columns: Sequence[AnyArray]) -> None:
        if not (self._is_typed or self.is_sample):
            return
        if self._is_typed:  # the other columns would hold the block's text in memory
            block = block._replace(column={0: block.column(0)}.__getitem__)
        if not self._blocks:
            self._first = block if self.is_sample else None
            self._columns = [_FollowedColumn(each, self._in_memory) for each in columns]
        self._blocks = [*self._blocks[-1:], block]
        self._row_count += block.row_count
        for followed, column in zip(self._columns, columns, strict=True):
            followed.add(column)
        if self.is_sample and self.has_labels:
            _require_no_subtotal(block, columns)

    def require_none(self) -> None:
        """Notes may follow the totals, so the foot reaches up to the last row with every cell."""
        if not self._blocks:
            return
        reach, foot = min(_FOOT_ROWS, sum(block.row_count for block in self._blocks)), 1
        while foot < reach and any(_is_empty(column.foot[-foot]) for column in self._columns):
            foot += 1
        for back in range(reach if self.is_sample else foot, 0, -1):
            block, row = self._blocks[-1], self._blocks[-1].row_count - back
            if row < 0:
                block, row = self._blocks[0], self._blocks[0].row_count + row
            at_foot = back <= foot
            if (
                (at_foot and self.has_labels and _is_labelled(block, row, _names_total))
                or self._adds_up(back, at_foot and self._is_typed)
                or (self.is_sample and self._is_statistic(back, at_foot, _mean_above))
                or (self.is_sample and self._is_other_summary(block, row, back, at_foot))
            ):
                raise _summary(block, row, "above it", "move it up from the foot of the table")
        if self._first is not None and self._top_adds_up():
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
        is_named = self.has_labels and _is_labelled(block, row, _names_statistic)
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
            # A value that is also above may be a mean that was filled in for a missing one,
            # and a 0 may be the centre point of a symmetric design.
            if value and not (column.recent[:-back] == value).any():
                reaches.append(reach)
                deviations.append(np.nan_to_num(sample[:-back] - value))
        if not reaches:
            return False
        with np.errstate(all="ignore"):
            triangle = np.asarray(np.linalg.qr(np.array(deviations).T, mode="r"))
            sds = np.abs(triangle.diagonal()) / np.sqrt(len(deviations[0]))
            chance = np.minimum(1, reaches[: len(sds)] / sds).prod()
        return bool(chance < _BY_CHANCE / (1 if at_foot else _FOOT_ROWS))


def _labels(block: RawRows, position: int) -> list[str]:
    column = block.column(position)
    if not is_text(column) or column.dtype.is_numeric():
        return []
    labels: list[str] = column.drop_nulls().tail(SAMPLE_ROWS).to_list()
    return labels


def _holds_covariances(sheet: Sheet, row_count: int, numbers: Mapping[int, Floats]) -> bool:
    """Whether the table is one covariance matrix, or one under another for several groups."""
    end = max(at for at, name in enumerate(sheet.header) if name.strip()) + 1
    for first in range(min(4, end - 1)):  # labels, means and sds may stand before the matrix
        size, inside = end - first, sorted(at for at in numbers if first <= at)
        if row_count % size or len(inside) < 2:
            continue
        rows = np.array(inside) - first
        starts = range(0, min(row_count, size * _GROUPS_CHECKED), size)
        matrices = np.stack([numbers[at][np.add.outer(starts, rows)] for at in inside], axis=1)
        if row_count == size:
            return _is_covariance(matrices[0])
        known = [each for each in matrices if not np.isnan(each.diagonal()).any()]
        # The indicators of a balanced design stack up as unit matrices.
        if len(known) > 1 and all(
            _is_covariance(each) and (np.tril(each, -1) % 1).any() for each in known
        ):
            return True
    return False


def _is_covariance(matrix: Floats) -> bool:
    """Whether c_ii > 0 and c_ij^2 <= c_ii c_jj, in a matrix that is symmetric or one triangle."""
    upper = np.triu_indices(len(matrix), 1)
    above, below, diagonal = matrix[upper], matrix.T[upper], matrix.diagonal()
    if not (diagonal > 0).all():
        return False
    limits = np.sqrt(diagonal[upper[0]]) * np.sqrt(diagonal[upper[1]])
    with np.errstate(all="ignore"):
        sizes = np.minimum(limits, np.ptp(matrix))  # timestamps are all alike in nine digits
        is_symmetric = (np.abs(above - below) < 1e-9 * sizes).all()
    for half, other in (above, below), (below, above):
        is_triangle = np.isnan(other).all() or (len(matrix) > 2 and not other.any())
        if (is_symmetric or is_triangle) and (np.abs(half) < limits * (1 + 1e-9)).all():
            # Two rows of whole numbers are often like this by chance.
            return len(matrix) > 2 or not half[0].is_integer()
    return False


def _holds_descriptions(column: Floats) -> bool:
    """Whether the column is the output of `describe`, for the whole or for most of its groups."""
    if len(column) % 8:
        return len(column) == 9 and _is_description(column)
    groups = column[: 8 * _GROUPS_CHECKED].reshape(-1, 8)
    return 2 * sum(map(_is_description, groups)) > len(groups)


def _is_description(column: Floats) -> bool:
    """Whether these are the rows of a frame's `describe`: eight in pandas, nine in polars."""
    count, (mean, sd, *quantiles) = float(column[0]), column[-7:].tolist()
    low, high = quantiles[0], quantiles[-1]
    is_count = count > 1 and count.is_integer()
    return is_count and quantiles == sorted(quantiles) and low < mean < high and 0 < sd < high - low


def _not_cases(sheet: Sheet, what: str) -> GbnError:
    return GbnError(
        f"{sheet.label} is not a table of cases, but {what}", sheet.header_span(0), _HINT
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

    def numbers_above(self, back: int) -> Floats:
        """Those of the last two blocks."""
        above = self.recent[:-back]
        return above[~np.isnan(above)] if np.isnan(above.sum()) else above

    def adds_up_to(self, written: float, back: int) -> bool:
        """Whether this is the sum of all but the last `back` cells, three or more of them not 0."""
        return _is_close(written, self.sum_above(back)[0]) and (
            _nonzero_count(self.recent[: -back or None]) >= 3
        )


def _mean_above(column: _FollowedColumn, back: int) -> float:
    total, count = column.sum_above(back)
    return total / count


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


def _names_statistic(text: str) -> bool:
    return bool(_STATISTIC.fullmatch(folded(text).rstrip(".:")))


def _names_total(text: str) -> bool:
    return folded(text).rstrip(":") in _TOTAL_LABELS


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
