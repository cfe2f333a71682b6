"""Whole tables of statistics, such as covariance matrices, which would pass for cases."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.io.tables.header import NUMBER, loose_names
from gbndsl.io.tables.sheet import (
    LABEL_COLUMNS,
    NAME_KEYS,
    SAMPLE_ROWS,
    RawRows,
    Sheet,
    folded,
    is_text,
)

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


def names_statistic(text: str) -> bool:
    return bool(_STATISTIC.fullmatch(folded(text).rstrip(".:")))


def require_no_labelled_matrix(sheet: Sheet, block: RawRows) -> None:
    """Refuse a first block whose rows are named as the columns are."""
    most_rows = 3 * len(sheet.header) + _MOST_STATISTICS  # each may have rows for p and n
    if not sheet.typed_by_hand or block.row_count > most_rows:
        return
    for position in range(min(LABEL_COLUMNS, len(sheet.header))):
        others = [name for at, name in enumerate(sheet.header) if at != position and name.strip()]
        names = loose_names([name for name in others if not NUMBER.fullmatch(name)])
        counts = Counter(map(NAME_KEYS[-1], _labels(block, position)))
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
        named = list(filter(names_statistic, counts))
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
        matrices = np.array([numbers[at][np.add.outer(starts, rows)] for at in inside]).swapaxes(
            0, 1
        )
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
