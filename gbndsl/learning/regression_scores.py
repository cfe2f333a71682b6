"""The BIC and BGe scores of a Gaussian node, from sums of squares and products."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import AnyArray, Floats, Ints
from gbndsl.kernels import lean_helper
from gbndsl.learning.table_scores import Tables, locate_cells
from gbndsl.model.dataset import DataSet

# A residual below this share of a column's variance is rounding: the column is an exact function.
EXACT = 1e-12
_MOST_SUMS = 2**18
_LOG_TWO_PI = math.log(2 * math.pi)


class Regressions(NamedTuple):
    """The Gaussian columns, standardised. A discrete column has an unused row.

    `gram` has a unit diagonal, or 0 for a constant column, and `log_scales` holds the log of
    each variance that was divided out. For BGe it includes the prior. `constants` holds the
    terms that depend only on the number of parents. Only mixed data keeps `values`, and
    `floors`: the least variance that a column's recorded precision can show.
    """

    rows: int
    degrees: float  # of freedom of the BGe posterior; 0 means BIC
    gram: Floats
    log_scales: Floats
    constants: Floats
    values: Floats
    floors: Floats
    matrix: Floats = np.empty(0)
    point: Floats = np.empty(0)

    def with_scratch(self) -> Regressions:
        """The same columns, with room for one thread to solve in."""
        size = len(self.gram) + 1
        return self._replace(matrix=np.empty(max(size * size, _MOST_SUMS)), point=np.empty(size))


def regressions_of(data: DataSet, mean_weight: float) -> Regressions:
    """`mean_weight` is BGe's imaginary sample size for the means, or 0 for BIC."""
    rows, count = data.row_count, len(data.names)
    values, log_scales = standardised(data)
    gram = values @ values.T / rows
    is_mixed = any(data.states)
    floors = np.array([_floor(column) for column in values]) if is_mixed else np.empty(0)
    kept = values if is_mixed else np.empty((0, 0))
    if not mean_weight:
        penalties = (np.arange(count) + 2) * math.log(rows) + rows * (_LOG_TWO_PI + 1)
        return Regressions(rows, 0.0, gram, log_scales, -penalties / 2, kept, floors)
    # The Wishart prior has count + 2 degrees of freedom, and this multiple of I as its matrix.
    log_prior = math.log(mean_weight / (mean_weight + 1))
    log_totals = np.logaddexp(log_scales + math.log(rows), log_prior)
    shrink = np.exp((log_scales + math.log(rows) - log_totals) / 2)
    gram *= np.outer(shrink, shrink)
    np.fill_diagonal(gram, np.diagonal(gram) > 0)
    shared = (math.log(mean_weight / (rows + mean_weight)) - rows * math.log(math.pi)) / 2
    constants = [
        shared + math.lgamma((rows + k + 3) / 2) - math.lgamma((k + 3) / 2) + (k + 1.5) * log_prior
        for k in range(count)
    ]
    return Regressions(rows, rows + 2.0, gram, log_totals, np.array(constants), kept, floors)


def standardised(data: DataSet) -> tuple[Floats, Floats]:
    """Columns by rows with mean 0 and variance 1, or all 0; and the log of each variance."""
    gaussian = [node for node, states in enumerate(data.states) if not states]
    values = np.zeros((len(data.names), data.row_count))
    log_scales = np.zeros(len(data.names))
    for node in gaussian:
        column, scaled = data.columns[node], values[node]
        low, high = float(column.min()), float(column.max())
        if low < high:
            exponent = math.frexp(max(-low, high))[1]  # so that no square overflows
            np.multiply(column, 2.0 ** -max(exponent, -1000), out=scaled)
            scaled -= scaled.mean()
            variance = float(np.einsum("i,i", scaled, scaled)) / len(scaled)
            scaled *= 1 / math.sqrt(variance)
            log_scales[node] = math.log(variance) + 2 * max(exponent, -1000) * math.log(2)
    return values, log_scales


def _floor(column: Floats) -> float:
    """Rounding to steps of d hides a variance of d^2 / 12, so ties in a group prove nothing."""
    steps = np.diff(np.unique(column))
    return max(float(steps.min()) ** 2 / 12, EXACT) if len(steps) else EXACT


@lean_helper()
def regression_score(regressions: Regressions, family: Ints, size: int) -> float:
    """The score of `family[size - 1]` given the nodes before it; -inf if they are collinear."""
    child, rows, matrix = family[size - 1], regressions.rows, regressions.matrix
    if regressions.gram[child, child] == 0:
        return 0.0 if size == 1 else -math.inf
    for row in range(size):
        for column in range(row + 1):
            matrix[row * size + column] = regressions.gram[family[row], family[column]]
    residual = _eliminate(matrix, 0, size, EXACT)
    if residual < 0 or size >= rows:
        return -math.inf
    log_variance = math.log(max(residual, EXACT)) + regressions.log_scales[child]
    if not regressions.degrees:
        return float(regressions.constants[size - 1] - rows * log_variance / 2)
    log_volume = 0.0
    for row in range(size - 1):
        log_volume += math.log(matrix[row * size + row]) + regressions.log_scales[family[row]]
    fit = (regressions.degrees + size) * log_variance + log_volume
    return float(regressions.constants[size - 1] - fit / 2)


@lean_helper()
def switched_score(regressions: Regressions, tables: Tables, family: Ints, size: int) -> float:
    """BIC with one regression for each configuration of the discrete parents.

    It is -inf if a configuration occurs in too few rows to leave its regression a residual.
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
    total = -configurations * width * math.log(regressions.rows) / 2
    for start in range(0, configurations * width * width, width * width):
        seen = sums[start]
        if seen:
            residual = _eliminate(sums, start, width, seen * EXACT) / seen
            if seen < width or residual < 0:
                return -math.inf
            log_variance = math.log(max(residual, regressions.floors[child]))
            total -= seen * (_LOG_TWO_PI + log_variance + regressions.log_scales[child] + 1) / 2
    return total


@lean_helper()
def _accumulate(regressions: Regressions, cells: AnyArray, nodes: Ints, width: int) -> None:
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


@lean_helper()
def _eliminate(matrix: Floats, start: int, size: int, least: float) -> float:
    """L D L' in place on a lower triangle: the last pivot, or -1 if an earlier one is `least`."""
    for step in range(size - 1):
        pivot = matrix[start + step * size + step]
        if pivot <= least:
            return -1.0
        for row in range(step + 1, size):
            factor = matrix[start + row * size + step] / pivot
            for column in range(step + 1, row + 1):
                matrix[start + row * size + column] -= factor * matrix[start + column * size + step]
    return max(float(matrix[start + size * size - 1]), 0.0)
