"""Sparse linear forms."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import BATCH_CELLS, Floats, Ints, Ragged, offsets


class Forms(Ragged):
    """Form r is the sum of `values[k] * x[columns[k]]` over k in `starts[r]:starts[r + 1]`."""

    __slots__ = ("columns", "values")

    def __init__(self, starts: Ints, columns: Ints, values: Floats) -> None:
        self.starts, self.columns, self.values = starts, columns, values

    @property
    def fields(self) -> tuple[Ints, Floats]:
        return self.columns, self.values

    @staticmethod
    def units(columns: Ints) -> Forms:
        return Forms(np.arange(len(columns) + 1), columns, np.ones(len(columns)))

    @staticmethod
    def from_entries(size: int, owners: Ints, columns: Ints, values: Floats) -> Forms:
        """`size` forms. Entries in one place add up, and those that come to 0 are left out."""
        width = int(columns.max(initial=0)) + 1
        places, place_of = np.unique(owners * width + columns, return_inverse=True)
        totals = np.bincount(place_of, values, len(places)).astype(np.float64)
        kept = np.flatnonzero(totals)
        owners, columns = np.divmod(places[kept], width)
        return Forms(offsets(np.bincount(owners, minlength=size)), columns, totals[kept])

    def with_columns(self, columns: Ints) -> Forms:
        return Forms(self.starts, columns, self.values)

    def with_values(self, values: Floats) -> Forms:
        return Forms(self.starts, self.columns, values)

    def within(self, kept: Ints) -> Forms:
        """Renumbered for a network pruned to these sorted nodes."""
        return self.with_columns(kept.searchsorted(self.columns))

    def absolute(self) -> Forms:
        return self.with_values(np.abs(self.values))

    def at(self, point: Floats) -> Floats:
        """Each form's value at one point, or at each column of a matrix."""
        return _gather(len(self), self.owners, self.columns, self.values, point)

    def combined(self, weights: Floats, width: int) -> Floats:
        """The coefficients of a weighted sum of the forms; one sum for each column of weights."""
        return _gather(width, self.columns, self.owners, self.values, weights)

    def as_columns(self, width: int) -> Floats:
        matrix = np.zeros((width, len(self)))
        matrix[self.columns, self.owners] = self.values
        return matrix


def _gather(size: int, outputs: Ints, inputs: Ints, values: Floats, operand: Floats) -> Floats:
    if operand.ndim == 1:
        return np.bincount(outputs, values * operand[inputs], size).astype(np.float64, copy=False)
    width = operand.shape[1]
    if width == 1:
        return _gather(size, outputs, inputs, values, operand[:, 0])[:, None]
    if len(values) * width > BATCH_CELLS // 4:
        from scipy.sparse import coo_array

        return np.asarray(coo_array((values, (outputs, inputs)), (size, len(operand))) @ operand)
    cells = (outputs[:, None] * width + np.arange(width)).ravel()
    sums = np.bincount(cells, (values[:, None] * operand[inputs]).ravel(), size * width)
    return sums.astype(np.float64, copy=False).reshape(size, width)
