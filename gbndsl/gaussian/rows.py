"""Gaussian posteriors for many rows, each with its own cells missing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.arrays import AnyArray, Ints


def distinct_rows(columns: Sequence[AnyArray], sizes: Sequence[int]) -> tuple[Ints, Ints]:
    """One row of each kind, and every row's kind. Column j holds 0 up to `sizes[j]` - 1."""
    keys, span = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column, size in zip(columns, sizes, strict=True):
        if span * size >= 2**62:
            keys, span = np.unique(keys, return_inverse=True)[1], len(keys)
        keys *= size
        keys += column
        span *= size
    _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return first, kinds
