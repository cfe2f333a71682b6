"""Dense operations for kernels, on the first w lines and columns of a matrix.

Inner loops run along a line and sum nothing across it, so that they vectorise.
"""

from __future__ import annotations

from gbndsl.core.arrays import Floats, Floats2D
from gbndsl.core.kernels import inline_helper
from gbndsl.inference.gaussian.schedule import Slots

_SETTLED = 2e-15**2
AT_ONCE = 4  # findings that update the front in one pass over it
_SIDE_BY_SIDE = 14  # questions, from which tiles repay their setting up
_Four = tuple[float, float, float, float]


@inline_helper
def dot(lines: Floats2D, at: int, vector: Floats, w: int) -> float:
    """In four sums, since one would wait for each addition in turn."""
    a = b = c = d = 0.0
    for quarter in range(w >> 2):
        j = 4 * quarter
        a, b = a + lines[at, j] * vector[j], b + lines[at, j + 1] * vector[j + 1]
        c, d = c + lines[at, j + 2] * vector[j + 2], d + lines[at, j + 3] * vector[j + 3]
    for j in range(w & ~3, w):
        a += lines[at, j] * vector[j]
    return (a + b) + (c + d)


@inline_helper
def combine(
    into: Floats2D,
    at: int,
    matrix: Floats2D,
    slots: Slots,
    values: Floats,
    low: int,
    high: int,
    w: int,
) -> None:
    """`into[at] = sum values[k] matrix[slots[k]]` over the first w columns."""
    if (high - low) & 1:
        one, a = slots[low], values[low]
        for j in range(w):
            into[at, j] = a * matrix[one, j]
    else:
        for j in range(w):
            into[at, j] = 0.0
    for pair in range((high - low) >> 1):
        entry = high - 2 - 2 * pair
        one, other, a, b = slots[entry], slots[entry + 1], values[entry], values[entry + 1]
        for j in range(w):
            into[at, j] += a * matrix[one, j] + b * matrix[other, j]


@inline_helper
def add_line(into: Floats2D, at: int, weight: float, lines: Floats2D, line: int, w: int) -> None:
    for j in range(w):
        into[at, j] += weight * lines[line, j]


@inline_helper
def add_lines(
    into: Floats2D, at: int, weights: Floats, matrix: Floats2D, count: int, w: int
) -> None:
    """Add `sum weights[i] matrix[i]`, over the first `count` lines, to `into[at]`."""
    for quarter in range(count >> 2):
        i = 4 * quarter
        a, b, c, d = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for j in range(w):
            first = a * matrix[i, j] + b * matrix[i + 1, j]
            into[at, j] += first + (c * matrix[i + 2, j] + d * matrix[i + 3, j])
    for i in range(count & ~3, count):
        add_line(into, at, weights[i], matrix, i, w)


@inline_helper
def multiply(matrix: Floats2D, record: Floats2D, at: int, product: Floats2D, w: int) -> float:
    """`product[0] = N p` for a symmetric N and `p = record[at]`. Returns `p' N p`."""
    for j in range(w):
        product[0, j] = 0.0
    add_lines(product, 0, record[at], matrix, w, w)
    return dot(record, at, product[0], w)


@inline_helper
def _four(matrix: Floats2D, i: int, j: int) -> _Four:
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]


@inline_helper
def _inner(a: _Four, b: _Four) -> float:
    return (a[0] * b[0] + a[1] * b[1]) + (a[2] * b[2] + a[3] * b[3])


@inline_helper
def explain(
    matrix: Floats2D, record: Floats2D, at: int, count: int, w: int, work: Floats2D, sums: Floats2D
) -> None:
    """For `count` lines p from `record[at]` on: `p' N p` in `sums[0]`, `sum p^2 N_jj` in `sums[1]`.

    Several lines go side by side, through each 4 by 4 tile of N's lower half, which is 0 past w.
    """
    if count < _SIDE_BY_SIDE:
        for k in range(count):
            sums[0, k] = multiply(matrix, record, at + k, work, w)
            size = 0.0
            for j in range(w):
                size += record[at + k, j] * matrix[j, j] * record[at + k, j]
            sums[1, k] = size
        return
    padded = (count + 7) & ~7
    for k in range(padded):
        sums[0, k] = sums[1, k] = 0.0
    for k in range(count):
        for j in range(w):
            work[j, k] = record[at + k, j]
    for j in range(w):
        diagonal = matrix[j, j]
        for k in range(padded):
            sums[1, k] += work[j, k] * diagonal * work[j, k]
    for down in range((w + 3) >> 2):
        for across in range(down + 1):
            i, j, weight = 4 * down, 4 * across, 1.0 if across == down else 2.0
            a, b = _four(matrix, i, j), _four(matrix, i + 1, j)
            c, d = _four(matrix, i + 2, j), _four(matrix, i + 3, j)
            for k in range(padded):
                p = work[i, k], work[i + 1, k], work[i + 2, k], work[i + 3, k]
                q = work[j, k], work[j + 1, k], work[j + 2, k], work[j + 3, k]
                products = _inner(a, q), _inner(b, q), _inner(c, q), _inner(d, q)
                sums[0, k] += weight * _inner(p, products)


@inline_helper
def add_symmetric(
    matrix: Floats2D, slot: int, weight: float, rows: Floats2D, at: int, w: int
) -> None:
    """Add `weight * rows[at]` to a row and to its column. The two stay equal to the last bit."""
    for j in range(w):
        matrix[slot, j] = matrix[j, slot] = matrix[slot, j] + weight * rows[at, j]
    matrix[slot, slot] += weight * rows[at, slot]


@inline_helper
def subtract_squares(matrix: Floats2D, lines: Floats2D, count: int, w: int) -> None:
    """Take `q q'` from the matrix, for each of the first `count` lines q."""
    if count == AT_ONCE:
        for i in range(w):
            a, b, c, d = lines[0, i], lines[1, i], lines[2, i], lines[3, i]
            for j in range(w):
                first = a * lines[0, j] + b * lines[1, j]
                matrix[i, j] -= first + (c * lines[2, j] + d * lines[3, j])
        return
    for k in range(count):
        for i in range(w):
            a = lines[k, i]
            for j in range(w):
                matrix[i, j] -= a * lines[k, j]


@inline_helper
def has_settled(matrix: Floats2D, earlier: Floats2D, w: int) -> bool:
    """Whether the two differ only by the rounding of one stage."""
    for i in range(w):
        for j in range(i, -1, -1):
            change = matrix[i, j] - earlier[i, j]
            if change * change > _SETTLED * matrix[i, i] * matrix[j, j]:
                return False
    return True


@inline_helper
def copy(matrix: Floats2D, into: Floats2D, w: int) -> None:
    for i in range(w):
        for j in range(w):
            into[i, j] = matrix[i, j]
