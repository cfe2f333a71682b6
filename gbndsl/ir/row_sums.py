"""How far a row of probabilities may miss a sum of 1: by what rounding its digits explains."""

from __future__ import annotations

import sys

import numpy as np

from gbndsl.arrays import Bools, Floats, Ints

LARGEST_MISS = 0.01  # else 0.3, 0.3, 0.3 would pass for thirds

_DOUBLE = 8 * sys.float_info.epsilon
_SINGLE = 2.0**-24
_MOST_DIGITS = 13  # a number with more, such as 1/3, was not rounded
_PRINTED_DIGITS = 6  # what C's %g keeps, before it drops the zeros at the end


def rounding(state_count: int) -> float:
    """How far from 1 the sum of a normalised row can be. Such a row is left as it is."""
    return 2 * (state_count + 2) * sys.float_info.epsilon


def sums_to_one(rows: Floats) -> Bools:
    """For each row of entries that are not negative, whether it can be a rounded distribution.

    A row is rounded as a whole, to d decimals or to s significant digits: the most that any
    entry shows, without zeros at its end. An entry x = m 10^e, with 1 <= m < 10, has then moved
    by up to h = max(10^-d, 10^(e + 1 - s)) / 2, and the row passes if |sum(x) - 1| < sum(h).
    """
    misses = np.abs(rows.sum(axis=1) - 1)
    noise = rounding(rows.shape[1])
    passes: Bools = misses <= noise
    doubtful = ~passes & (misses <= LARGEST_MISS + noise)
    if doubtful.any():
        passes[doubtful] = _are_rounded(rows[doubtful])
    return passes


def _are_rounded(rows: Floats) -> Bools:
    width, excess = rows.shape[1], rows.sum(axis=1) - 1
    exponents = np.floor(np.log10(np.where(rows > 1e-290, rows, 1) * (1 + _DOUBLE)))
    mantissas = rows / 10**exponents
    digits = _digits(mantissas, _DOUBLE)
    last_place = np.where(digits > 0, 10 ** (exponents + 1 - digits), 0)
    gaps = np.abs(rows.astype(np.float32) - rows)
    is_single = (gaps <= last_place / 2 + _DOUBLE * rows + 1e-37).all(axis=1)
    # Single precision prints 0.33 as 0.330000013.
    digits[is_single] = _digits(mantissas[is_single], 1.1 * _SINGLE)

    decimals = np.where(digits > 0, digits - 1 - exponents, 0)
    row_decimals = decimals.max(axis=1, keepdims=True)
    row_digits = digits.max(axis=1, keepdims=True)
    # Nobody rounds to under three significant digits: 0.9, 0.09, 0.001 is a mistake.
    row_digits[row_digits < 3] = _PRINTED_DIGITS
    is_over = excess[:, None] > 0
    # What was rounded up to a power of ten lay in the decade below.
    decades = exponents - (is_over & (np.abs(mantissas - 1) <= _DOUBLE))
    moves = np.maximum(10**-row_decimals, (rows > 0) * 10 ** (decades + 1 - row_digits)) / 2
    moves[(digits == 0) | (is_over & (rows == 0))] = 0
    # Rows of two decimals are typed, and there 0, 0.5 or 1 means just that.
    moves[(row_decimals <= 2) & (decimals < 2)] = 0

    reach, noise = moves.sum(axis=1), rounding(width)
    reach += (is_single & (np.abs(excess) < 5e-6)) * (width + 1) * _SINGLE
    # At the very limit, every entry was a tie. That is likely for binary fractions, such as 1/16
    # and 15/16, and happens among long numbers. In 0.002, 0.999 a slip is likelier.
    halves = (rows - moves) * 2 ** (np.minimum(row_decimals, _MOST_DIGITS) + 1)
    ties_are_likely = (np.abs(halves - np.rint(halves)) < 1e-9).all(axis=1)
    ties_are_likely |= ((row_decimals >= 4) & (digits >= 2)).all(axis=1)
    return np.asarray(np.abs(excess) < reach + np.where(ties_are_likely, noise, -noise))


def _digits(mantissas: Floats, tolerance: float) -> Ints:
    """The fewest significant digits that give each number within a relative error; 0 if none."""
    digits = np.zeros(mantissas.shape, dtype=np.int64)
    for count in range(_MOST_DIGITS, 0, -1):
        scaled = mantissas * 10.0 ** (count - 1)
        digits[np.abs(scaled - np.rint(scaled)) <= tolerance * scaled] = count
    return digits
