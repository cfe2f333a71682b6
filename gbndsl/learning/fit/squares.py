"""Least squares on triangular factors, for many regressions at once.

A factor R of the columns [1, parents, child] has R'R equal to their cross-products, so it can
stand in for any number of rows. Its first row holds the means, and the rest is free of them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.arrays import AnyArray, Bools, Floats

COLLINEAR = 1e-7

_ROUNDING = 16 * np.finfo(np.float64).eps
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


def solve(factors: Floats) -> Solution:
    """Regress each factor's last column on the others."""
    square, lengths = factors[:, :-1, :-1].copy(), norms(factors)
    variation = norms(factors[:, 1:])
    floor = np.maximum(COLLINEAR * variation, _ROUNDING * lengths)[:, :-1]
    dependent = np.abs(np.diagonal(square, axis1=1, axis2=2)) <= floor
    square[dependent.any(axis=1)] = np.eye(square.shape[1])
    # LAPACK exchanges no rows of a triangular matrix, so this is back-substitution.
    identity = np.broadcast_to(np.eye(square.shape[1]), square.shape)
    solved = np.linalg.solve(square, np.concatenate([factors[:, :-1, -1:], identity], axis=2))
    coefficients, residual = solved[:, :, 0], np.abs(factors[:, -1, -1])
    rounding = _ROUNDING * (lengths[:, -1] + (np.abs(coefficients) * lengths[:, :-1]).sum(axis=1))
    exact = residual <= rounding  # as far as doubles can tell
    residual[exact] = 0.0
    # In an exact equation, a coefficient of pure rounding would let the child pin its parent.
    idle = np.abs(coefficients) * lengths[:, :-1] <= 50 * rounding[:, None]
    idle[:, 0] = False
    coefficients[exact[:, None] & idle] = 0.0
    return Solution(coefficients, norms(solved[:, :, 1:].mT), residual, dependent)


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
