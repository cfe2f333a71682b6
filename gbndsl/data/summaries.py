"""Tables of statistics given in place of cases: a covariance matrix, or each column's summary."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from gbndsl.arrays import AnyArray, Floats
from gbndsl.data.header import NUMBER, loose_names
from gbndsl.data.sheet import LABEL_COLUMNS, Block, Sheet, is_text
from gbndsl.data.spelling import NAME_KEYS, folded
from gbndsl.diagnostics import GbnError
from gbndsl.names import spell_list

_STATISTIC = re.compile(
    r"count|n|mean|average|avg|median|min(imum)?|max(imum)?|sum|total|var(iance)?|s\.?d"
    r"|std?\.? ?(dev(iation)?)?|standard deviation|25%|50%|75%|(1st|3rd) qu"
)
_CENTRE = re.compile("mean|average|avg|median")
_LAST_ROWS = 1000
_MOST_STATISTICS = 20  # rows of them, beside those of a matrix
_MATRIX = "a covariance or correlation matrix"
_HINT = "give the data itself, with one row for each case"


def require_no_labelled_matrix(sheet: Sheet, block: Block) -> None:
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


def require_no_statistics(sheet: Sheet, block: Block, columns: Mapping[int, AnyArray]) -> None:
    """`columns` are the values in a table's only block, by their position in the header."""
    numbers = {at: column for at, column in columns.items() if column.dtype.kind == "f"}
    if _is_covariance(sheet, block.row_count, numbers):
        raise _not_cases(sheet, f"{_MATRIX}: it is square, and symmetric or triangular")
    if numbers and all(map(_is_description, numbers.values())):
        raise _not_cases(sheet, "a summary: each column's count, mean, sd and quartiles")


def require_no_labelled_statistics(sheet: Sheet, last: Block) -> None:
    """Refuse rows with labels such as mean and sd, where the first column is no node's."""
    labels = _labels(last, 0) if sheet.typed_by_hand else []
    counts = Counter(labels)
    named = [label for label in counts if _STATISTIC.fullmatch(folded(label).rstrip(".:"))]
    if len(named) < 2 or any(counts[label] > 1 for label in named):
        return
    # Max and Min may be people, and N and SD places.
    if any(map(_CENTRE.match, map(folded, named))) or named[-2:] == labels[-2:]:
        raise GbnError(
            f"the rows {spell_list(named)} of {sheet.label} look like a summary, not cases",
            sheet.header_span(0),
            _HINT + ", and nothing else",
        )


def _labels(block: Block, position: int) -> list[str]:
    column = block.column(position)
    if not is_text(column) or column.dtype.is_numeric():
        return []
    labels: list[str] = column.drop_nulls().tail(_LAST_ROWS).to_list()
    return labels


def _is_covariance(sheet: Sheet, row_count: int, numbers: Mapping[int, Floats]) -> bool:
    """Whether c_ii > 0 and c_ij^2 <= c_ii c_jj, in a matrix that is symmetric or one triangle."""
    if len(numbers) < 2:
        return False
    end = max(at for at, name in enumerate(sheet.header) if name.strip()) + 1
    first = end - row_count  # labels, means and sds may stand before the matrix
    inside = sorted(at for at in numbers if first <= at)
    if not 0 <= first <= 3 or len(inside) < 2:
        return False
    matrix = np.array([numbers[at][np.array(inside) - first] for at in inside])
    upper = np.triu_indices(len(inside), 1)
    above, below, diagonal = matrix[upper], matrix.T[upper], matrix.diagonal()
    if not (diagonal > 0).all():
        return False
    limits = np.sqrt(diagonal[upper[0]]) * np.sqrt(diagonal[upper[1]])
    with np.errstate(all="ignore"):
        sizes = np.minimum(limits, np.ptp(matrix))  # timestamps are all alike in nine digits
        is_symmetric = (np.abs(above - below) < 1e-9 * sizes).all()
    for half, other in (above, below), (below, above):
        is_triangle = np.isnan(other).all() or (len(inside) > 2 and not other.any())
        if (is_symmetric or is_triangle) and (np.abs(half) < limits * (1 + 1e-9)).all():
            # Two rows of whole numbers are often like this by chance.
            return len(inside) > 2 or not half[0].is_integer()
    return False


def _is_description(column: Floats) -> bool:
    """Whether these are the rows of a frame's `describe`: eight in pandas, nine in polars."""
    if len(column) not in (8, 9):
        return False
    count, (mean, sd, *quantiles) = float(column[0]), column[-7:].tolist()
    low, high = quantiles[0], quantiles[-1]
    is_count = count > 1 and count.is_integer()
    return is_count and quantiles == sorted(quantiles) and low < mean < high and 0 < sd < high - low


def _not_cases(sheet: Sheet, what: str) -> GbnError:
    return GbnError(
        f"{sheet.label} is not a table of cases, but {what}", sheet.header_span(0), _HINT
    )
