"""The BIC and BGe scores of a Gaussian node, from sums of squares and products.

Such sums hold half the digits of the data. A family that they leave in doubt, such as a delay
between two timestamps, is scored again by Givens rotations.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import EPSILON, AnyArray, Floats, Floats2D, Ints
from gbndsl.core.kernels import inline_helper, kernel_helper
from gbndsl.learning.fit.floors import EXACT_ROW
from gbndsl.learning.fit.least_squares import COLLINEAR, FEWEST_DIGITS, rounding_of
from gbndsl.learning.scores.tables import TableScores, locate_cells
from gbndsl.model.dataset import DataSet

# The share of its variance that an exact function is scored as leaving: less than any rounding.
EXACT = 1e-30
_DOUBTFUL = 1e-7  # pivots under this have too few digits for the searches' tolerance
_MOST_SUMS = 2**18
_LOG_TWO_PI = math.log(2 * math.pi)


class RegressionScores(NamedTuple):
    """The Gaussian columns, standardised. A discrete column has an unused row.

    `gram` has a unit diagonal, or 0 for a constant column, and `log_scales` holds the log of
    each variance that was divided out. For BGe it includes the prior, and is in units of the
    prior's diagonal, whose logs are `log_priors`. `constants` holds the terms that depend only on
    the number of parents. Only mixed data keeps `values`, and `floors`: the least variance that a
    column's recorded precision can show. `root` times its transpose is `gram`; it is empty if no
    family can be in doubt. `rounding` is in sds.
    """

    rows: int
    degrees: float  # of freedom of the BGe posterior; 0 means BIC
    gram: Floats2D
    log_scales: Floats
    constants: Floats
    values: Floats2D
    floors: Floats
    root: Floats2D
    rounding: Floats
    log_priors: Floats = np.empty(0)
    matrix: Floats = np.empty(0)
    point: Floats = np.empty(0)

    def with_scratch(self) -> RegressionScores:
        """The same columns, with room for one thread to solve in."""
        size = len(self.gram) + 1
        return self._replace(matrix=np.empty(max(size * size, _MOST_SUMS)), point=np.empty(size))


def regressions_of(data: DataSet, mean_weight: float) -> RegressionScores:
    """`mean_weight` is BGe's imaginary sample size for the means, or 0 for BIC."""
    rows, count = data.row_count, len(data.names)
    values, log_scales, rounding = standardised(data)
    gram = values @ values.T / rows
    is_mixed = any(data.states)
    floors = np.array([_variance_floor(column) for column in values]) if is_mixed else np.empty(0)
    kept = values if is_mixed else np.empty((0, 0))
    if not mean_weight:
        penalties = (np.arange(count) + 2) * math.log(rows) + rows * (_LOG_TWO_PI + 1)
        root = _root(values) if _is_doubtful(gram) else np.empty((0, 0))
        return RegressionScores(
            rows, 0.0, gram, log_scales, -penalties / 2, kept, floors, root, rounding
        )
    # The Wishart prior has count + 2 degrees of freedom, and this diagonal matrix.
    priors = mean_weight / (mean_weight + 1) * _prior_variances(values, gram, rounding)
    totals = rows + priors
    shrink = np.sqrt(rows / totals)
    gram *= np.outer(shrink, shrink)
    np.fill_diagonal(gram, np.diagonal(gram) > 0)
    shared = (math.log(mean_weight / (rows + mean_weight)) - rows * math.log(math.pi)) / 2
    constants = [
        shared + math.lgamma((rows + k + 3) / 2) - math.lgamma((k + 3) / 2) for k in range(count)
    ]
    root = np.empty((0, 0))
    if _is_doubtful(gram):
        prior = np.diag(np.sqrt(priors / totals))
        root = np.hstack([_root(values) * shrink[:, None], prior])
    return RegressionScores(
        rows,
        rows + 2.0,
        gram,
        np.log(totals / priors),
        np.array(constants),
        kept,
        floors,
        root,
        rounding * shrink,
        np.log(priors) + log_scales,
    )


def _prior_variances(values: Floats, gram: Floats, rounding: Floats) -> Floats:
    """The scale of BGe's prior for each standardised column: `s^2 min(1, n (1 - R^2))`.

    s^2 is the sample variance, and R^2 the share of it that the other columns explain. Without
    the cap, the prior of two timestamps would outweigh all the data on the delay between them.
    `1 / (1 - R^2)` is the diagonal of the inverse correlations; exact relations are left out of it.
    """
    rows, inflation = values.shape[1], np.ones(len(values))
    if _is_doubtful(gram, 1 / rows):
        vectors, lengths, _ = np.linalg.svd(_root(values), full_matrices=False)
        real = lengths > COLLINEAR * rounding @ np.abs(vectors) + FEWEST_DIGITS
        inflation = ((vectors[:, real] / lengths[real]) ** 2).sum(axis=1)
    return np.asarray(rows / max(rows - 1, 1) / np.maximum(inflation / rows, 1))


def _is_doubtful(gram: Floats, least: float = 10 * _DOUBTFUL) -> bool:
    """Whether an eigenvalue, which bounds every family's pivots, is under `least`."""
    try:
        np.linalg.cholesky(gram + np.diag((np.diagonal(gram) == 0) - least))
    except np.linalg.LinAlgError:
        return True
    return False


def _root(values: Floats) -> Floats:
    factor = np.asarray(np.linalg.qr(values.T, mode="r"))
    return np.ascontiguousarray(factor.T / math.sqrt(values.shape[1]))


def standardised(data: DataSet) -> tuple[Floats, Floats, Floats]:
    """Columns with mean 0 and variance 1, or all 0; each log variance; and rounding, in sds."""
    gaussian = [node for node, states in enumerate(data.states) if not states]
    values = np.zeros((len(data.names), data.row_count))
    log_scales, offsets = np.zeros((2, len(data.names)))
    for node in gaussian:
        column, scaled = data.columns[node], values[node]
        low, high = float(column.min()), float(column.max())
        if low < high:
            exponent = math.frexp(max(-low, high))[1]  # so that no square overflows
            np.multiply(column, 2.0 ** -max(exponent, -1000), out=scaled)
            scaled -= (mean := scaled.mean())
            scaled -= scaled.mean()  # the first mean is rounded at the size of the offset
            variance = float(np.einsum("i,i", scaled, scaled)) / len(scaled)
            scaled *= 1 / math.sqrt(variance)
            log_scales[node] = math.log(variance) + 2 * max(exponent, -1000) * math.log(2)
            offsets[node] = mean / math.sqrt(variance)
    return values, log_scales, rounding_of(np.hypot(offsets, 1), np.ones(len(offsets)))


def _variance_floor(column: Floats) -> float:
    """Rounding to steps of d hides a variance of d^2 / 12, so ties in a group prove nothing.

    The least gap is such a step only if the values fill their grid.
    """
    steps = np.diff(np.unique(column))
    is_grid = len(steps) and np.median(steps) < 2.5 * steps.min()
    return max(float(steps.min()) ** 2 / 12, EXACT) if is_grid else EXACT


@kernel_helper
def regression_score(regressions: RegressionScores, family: Ints, size: int) -> float:
    """The score of `family[size - 1]` given the nodes before it; -inf if they are collinear.

    With n rows and k parents, BIC is `-n (ln(2 pi RSS / n) + 1) / 2 - (k + 2) ln(n) / 2`. BGe is
    `c_k - (n + k + 3) ln|T_family| / 2 + (n + k + 2) ln|T_parents| / 2`, where T is the centred
    cross-products plus the prior's diagonal D, in units of D; then `n ln(D_child) / 2` comes off.
    """
    child, rows, matrix = family[size - 1], regressions.rows, regressions.matrix
    if regressions.gram[child, child] == 0:
        return 0.0 if size == 1 else -math.inf
    for row in range(size):
        for column in range(row + 1):
            matrix[row * size + column] = regressions.gram[family[row], family[column]]
    if not _eliminate(matrix, 0, size) and len(regressions.root):
        _clear(matrix, 0, size)
        for record in range(regressions.root.shape[1]):
            for place in range(size):
                regressions.point[place] = regressions.root[family[place], record]
            _rotate(matrix, 0, size, regressions.point)
        _judge_pivots(regressions, 0, size, family, 0)
    residual = matrix[size * size - 1]
    if residual < 0 or size >= rows:
        return -math.inf
    log_variance = math.log(max(residual, EXACT)) + regressions.log_scales[child]
    if not regressions.degrees:
        return float(regressions.constants[size - 1] - rows * log_variance / 2)
    log_volume = 0.0
    for row in range(size - 1):
        log_volume += math.log(matrix[row * size + row]) + regressions.log_scales[family[row]]
    fit = (regressions.degrees + size) * log_variance + log_volume
    fit += rows * regressions.log_priors[child]
    return float(regressions.constants[size - 1] - fit / 2)


@kernel_helper
def switched_score(
    regressions: RegressionScores, tables: TableScores, family: Ints, size: int
) -> float:
    """BIC with one regression for each configuration of the discrete parents.

    With k Gaussian parents, and n_j of the n rows in configuration j, it is
    `sum_j [-n_j (ln(2 pi RSS_j / n_j) + 1) / 2 - (k + 2) ln(n) / 2]`.

    It is -inf if a configuration occurs in too few rows to leave its regression a residual. One
    that few rows fit exactly is scored with the variance that fitting will give it.
    """
    width, configurations = 1, 1
    for place in range(size):
        states = tables.sizes[family[place]]
        width += states == 0
        configurations *= max(states, 1)
        if configurations * width * width > _MOST_SUMS:
            return -math.inf
    child, sums = family[size - 1], regressions.matrix
    if regressions.gram[child, child] == 0:
        return -math.inf
    for entry in range(configurations * width * width):
        sums[entry] = 0.0
    locate_cells(tables, family, size)
    gaussian = 0
    for place in range(size):
        if tables.sizes[family[place]] == 0:
            family[gaussian] = family[place]
            gaussian += 1
    _accumulate(regressions, tables.cells, family, width)
    if not _factor_configurations(regressions, tables.cells, family, width, configurations):
        return -math.inf
    total = -configurations * width * math.log(regressions.rows) / 2
    squares = freedom = tied = 0.0
    for start in range(0, configurations * width * width, width * width):
        seen, residual = sums[start], sums[start + width * width - 1]
        if residual < 0:
            return -math.inf
        if seen:
            left, variance = seen - width + 1, max(residual / seen, regressions.floors[child])
            if residual:
                squares, freedom = squares + residual, freedom + left
            elif left < EXACT_ROW:
                tied, variance = tied + seen, 1 / (left + 1)
            total -= (
                seen * (_LOG_TWO_PI + math.log(variance) + regressions.log_scales[child] + 1) / 2
            )
    if tied and freedom:
        total -= tied * math.log(max(squares / freedom, regressions.floors[child])) / 2
    return total


@kernel_helper
def _factor_configurations(
    regressions: RegressionScores, cells: AnyArray, nodes: Ints, width: int, configurations: int
) -> bool:
    """Leave each one's count and pivots on its diagonal; False if one has too few rows.

    A doubtful one is done again, and meanwhile has its count in the unused upper triangle.
    """
    sums, point, area, any_doubt = regressions.matrix, regressions.point, width * width, False
    for start in range(0, configurations * area, area):
        seen = sums[start]
        if 0 < seen < width:
            return False
        if seen and not _eliminate(sums, start, width):
            _clear(sums, start, width)
            sums[start + 1], any_doubt = seen, True
    if any_doubt:
        for record in range(len(cells)):
            start = int(cells[record]) * area
            if sums[start + 1]:
                point[0] = 1.0
                for place in range(1, width):
                    point[place] = regressions.values[nodes[place - 1], record]
                _rotate(sums, start, width, point)
        for start in range(0, configurations * area, area):
            if sums[start + 1]:
                _judge_pivots(regressions, start, width, nodes, 1)
                sums[start] = sums[start + 1]
    return True


@kernel_helper
def _accumulate(regressions: RegressionScores, cells: AnyArray, nodes: Ints, width: int) -> None:
    """Add each row's products of (1, nodes) to the lower triangle of its configuration."""
    sums, point = regressions.matrix, regressions.point
    point[0] = 1.0
    for record in range(len(cells)):
        for place in range(1, width):
            point[place] = regressions.values[nodes[place - 1], record]
        for row in range(width):
            line, factor = sums[(int(cells[record]) * width + row) * width :], point[row]
            for column in range(row + 1):
                line[column] += factor * point[column]


@inline_helper
def _eliminate(matrix: Floats, start: int, size: int) -> bool:
    """L D L' in place on a lower triangle, and whether the last pivot can be trusted.

    Its error is about the rounding of the largest sum, over the least share of an earlier pivot.
    """
    largest, last = 0.0, start + size * size - 1
    for step in range(size):
        largest = max(largest, matrix[start + step * size + step])
    least = largest
    for step in range(size - 1):
        pivot = matrix[start + step * size + step]
        if pivot <= _DOUBTFUL * largest:
            matrix[last] = -1.0
            return False
        least = min(least, pivot)
        for row in range(step + 1, size):
            factor = matrix[start + row * size + step] / pivot
            for column in range(step + 1, row + 1):
                matrix[start + row * size + column] -= factor * matrix[start + column * size + step]
    return bool(matrix[last] * least > _DOUBTFUL * largest * largest)


@kernel_helper
def _clear(matrix: Floats, start: int, size: int) -> None:
    for entry in range(start, start + size * size):
        matrix[entry] = 0.0


@kernel_helper
def _rotate(matrix: Floats, start: int, size: int, point: Floats) -> None:
    """Givens rotations of a lower triangle L, so that L L' gains the products of `point`."""
    for step in range(size):
        pivot = matrix[start + step * size + step]
        length = math.sqrt(pivot * pivot + point[step] * point[step])
        if length > 0:
            cosine, sine = pivot / length, point[step] / length
            matrix[start + step * size + step] = length
            for row in range(step + 1, size):
                entry = matrix[start + row * size + step]
                matrix[start + row * size + step] = cosine * entry + sine * point[row]
                point[row] = cosine * point[row] - sine * entry


@inline_helper
def _judge_pivots(
    regressions: RegressionScores, start: int, size: int, nodes: Ints, first: int
) -> None:
    """Square the diagonal of a rotated triangle, whose `nodes` begin at `first`.

    As in fitting, a pivot is compared with the rounding in its column and in the columns that
    explain it. The last becomes 0 if it is within that, and -1 if an earlier one is.
    """
    matrix, slopes, last = regressions.matrix, regressions.point, start + size * size - 1
    unit = matrix[start] if first else 1.0  # the length of a standardised column
    drift = EPSILON * unit * first  # rotations gather rounding as the root of their number
    for step in range(first, size):
        limit = regressions.rounding[nodes[step - first]] + drift
        for column in range(step - 1, first - 1, -1):
            part = matrix[start + step * size + column]
            for later in range(column + 1, step):
                part -= slopes[later] * matrix[start + later * size + column]
            slopes[column] = part / matrix[start + column * size + column]
            limit += abs(slopes[column]) * (regressions.rounding[nodes[column - first]] + drift)
        pivot = matrix[start + step * size + step] / unit
        if step < size - 1 and pivot <= COLLINEAR * limit + FEWEST_DIGITS:
            matrix[last] = -1.0
            return
        if pivot <= limit:
            matrix[last] = 0.0
    for step in range(size):
        matrix[start + step * size + step] *= matrix[start + step * size + step]
