"""Rows of data, as typed columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import AnyArray, Bools

MISSING_STATE = -1


class DataSet(NamedTuple):
    """A Gaussian column has no states and holds float64, NaN where missing.

    A discrete column holds int32 indices into its states, `MISSING_STATE` where missing. Data
    read for a network has exactly its nodes and states, in its order.
    """

    names: tuple[str, ...]
    states: tuple[tuple[str, ...], ...]
    columns: tuple[AnyArray, ...]

    @property
    def row_count(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def take(self, rows: AnyArray | slice) -> DataSet:
        return self._replace(columns=tuple(column[rows] for column in self.columns))


def absent(column: AnyArray) -> Bools:
    """Which cells of a column are missing."""
    return np.isnan(column) if column.dtype.kind == "f" else column < 0
