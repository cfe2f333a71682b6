"""Least squares on triangular factors, for many regressions at once.

A factor R of the columns [1, parents, child] has R'R equal to their cross-products, so it can
stand in for any number of rows. Its first row holds the means, and the rest is free of them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.arrays import AnyArray, Bools, Floats

_EPSILON = float(np.finfo(np.float64).eps)
_ROUNDING = 16 * _EPSILON
COLLINEAR = 4  # times the rounding; a coefficient would be rounding and nothing else
FEWEST_DIGITS = 1e-12  # of a parent's spread, that must be its own
_RESOLVED = 1e-4
_SAFE_PIVOT = 1e-4
_FEW_ROWS = 512


def triangular(rows: Floats) -> Floats:
    """The square factor of each matrix in a stack."""
    factors = np.asarray(np.linalg.qr(rows, mode="r"))
    lacking = rows.shape[-1] - factors.shape[-2]
    return np.pad(factors, ((0, 0), (0, lacking), (0, 0))) if lacking else factors


def factor_columns(columns: Floats) -> Floats:
    """Factors of a stack laid out as (regression, column, row).

    Cross-products are much the quicker, but square the condition number. They are kept only
    where that loses under four digits; the others get Householder's reflections.
    """
    if columns.shape[-1] <= _FEW_ROWS:
        return triangular(columns.mT)
    with np.errstate(all="ignore"):
        if columns.shape[1] <= 8:
            products = np.vecdot(columns[:, :, None], columns[:, None])
        else:
            products = columns @ columns.mT
        factors, safe = _cholesky(products)
    if not safe.all():
        factors[~safe] = triangular(columns[~safe].mT)
    return factors


def _cholesky(products: Floats) -> tuple[Floats, Bools]:
    squares = np.diagonal(products, axis1=1, axis2=2)
    try:
        factors: AnyArray = np.linalg.cholesky(products, upper=True)
    except np.linalg.LinAlgError:
        return np.zeros_like(products), np.zeros(len(products), dtype=np.bool_)
    pivots = np.diagonal(factors, axis1=1, axis2=2) ** 2
    return factors, np.all((pivots > _SAFE_PIVOT * squares) & (squares > 1e-280), axis=1)


def merged(*factors: Floats) -> Floats:
    return triangular(np.concatenate(factors, axis=1))


def covariance_rows(covariances: Floats) -> Floats:
    """Rows that add these sums of covariances to a factor, and nothing to its means."""
    scales = np.sqrt(np.maximum(np.diagonal(covariances, axis1=1, axis2=2), 0))
    units = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(covariances / units[:, None] / units[:, :, None])
    values[values < _ROUNDING * values.shape[1]] = 0
    roots = np.sqrt(values)[:, :, None] * vectors.mT * scales[:, None]
    return np.pad(roots, ((0, 0), (0, 0), (1, 0)))


def unresolved(covariances: Floats, factors: Floats) -> Bools:
    """The factors with a pivot so small that rounding in the covariances added to them shows."""
    scales = np.sqrt(np.abs(np.diagonal(covariances, axis1=1, axis2=2)))
    pivots = np.abs(np.diagonal(factors, axis1=1, axis2=2)[:, 1:])
    return np.asarray((pivots < _RESOLVED * scales).any(axis=1))


def rounding_of(lengths: Floats, variation: Floats) -> Floats:
    """The rounding in columns of these lengths, about 0 and about their means.

    An offset costs only the last bit of each value. Arithmetic is on centred values.
    """
    return _EPSILON * lengths + _ROUNDING * variation


def column_rounding(factors: Floats) -> Floats:
    return rounding_of(norms(factors), norms(factors[:, 1:]))


def norms(factors: Floats) -> Floats:
    """The length of each column, without overflow."""
    lengths: Floats = np.hypot.reduce(factors, axis=1, initial=0.0)
    return lengths


class Solution(NamedTuple):
    """`errors` are standard errors for a residual sd of 1. `dependent` marks collinear columns."""

    coefficients: Floats
    errors: Floats
    residual: Floats  # the root of the sum of squares
    dependent: Bools
    rounding: Floats  # a residual up to this is 0, as far as doubles can tell


def solve(factors: Floats, rounding: Floats | None = None) -> Solution:
    """Regress each factor's last column on the others, given the rounding in each column.

    Column j of the inverse factor combines the columns up to j into a unit vector. It is
    collinear if the rounding in that combination is about as long.
    """
    rounding = column_rounding(factors) if rounding is None else rounding
    square = factors[:, :-1, :-1].copy()
    floor = COLLINEAR * rounding[:, :-1] + FEWEST_DIGITS * norms(factors[:, 1:, :-1])
    dependent = np.abs(np.diagonal(square, axis1=1, axis2=2)) <= floor
    square[dependent.any(axis=1)] = np.eye(square.shape[1])
    # LAPACK exchanges no rows of a triangular matrix, so this is back-substitution.
    identity = np.broadcast_to(np.eye(square.shape[1]), square.shape)
    solved = np.linalg.solve(square, np.concatenate([factors[:, :-1, -1:], identity], axis=2))
    coefficients, inverse = solved[:, :, 0], solved[:, :, 1:]
    clear = ~dependent.any(axis=1, keepdims=True)
    dependent |= clear & (np.vecdot(np.abs(inverse.mT), floor[:, None]) >= 1)
    limit = rounding[:, -1] + np.vecdot(np.abs(coefficients), rounding[:, :-1])
    residual = np.abs(factors[:, -1, -1])
    residual[residual <= limit] = 0.0
    return Solution(coefficients, norms(inverse.mT), residual, dependent, limit)


def pinned(factors: Floats, held: Bools, known: Floats, square: bool = True) -> Floats:
    """Move the `held` columns' `known` part to the child's side, and pin their coefficients at 0.

    A held column keeps its place, as a unit vector in a row of its own.
    """
    count, width = held.shape
    rows = np.zeros((count, 2 * width + 1, width + 1))
    rows[:, : width + 1, :-1] = factors[:, :, :-1] * ~held[:, None]
    rows[:, : width + 1, -1] = factors[:, :, -1] - np.vecdot(factors[:, :, :-1], known[:, None])
    rows[:, width + 1 :, :-1] = np.eye(width) * held[:, None]
    return triangular(rows) if square else rows


def residuals_of(rows: Floats) -> Floats:
    """What least squares on the other rows leaves of the last. All are centred."""
    residuals: Floats = rows[-1] - np.linalg.lstsq(rows[:-1].T, rows[-1])[0] @ rows[:-1]
    return residuals
