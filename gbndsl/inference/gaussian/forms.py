"""Sparse linear forms, and the rule for sums that cancel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, offsets, runs

CANCELLED = 1e-13
"""A sum this small beside its terms is their rounding error: the sum is 0."""

_BATCH_CELLS = 2**22


def unless_cancelled(total: Floats, terms: Floats, level: float = CANCELLED) -> Floats:
    """`total`, with 0 where it is no more than rounding in terms of this size."""
    return np.where(np.abs(total) < level * terms, 0.0, total)


def batches(count: int, cells_each: int) -> Iterator[slice]:
    """Slices of `count` items, few enough at a time that their arrays stay small."""
    step = max(1, _BATCH_CELLS // max(cells_each, 1))
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


class Forms(NamedTuple):
    """Form r is the sum of `values[k] * x[columns[k]]` over k in `starts[r]:starts[r + 1]`."""

    starts: Ints
    columns: Ints
    values: Floats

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

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Ints:
        """The form that each entry belongs to."""
        return np.repeat(np.arange(self.size), self.lengths)

    def take(self, chosen: Ints) -> Forms:
        firsts = self.starts[chosen]
        lengths = self.starts[chosen + 1] - firsts
        entries = runs(firsts, lengths)
        return Forms(offsets(lengths), self.columns[entries], self.values[entries])

    def keep(self, mask: Bools) -> Forms:
        """The same forms with only some of their entries."""
        return Forms(offsets(mask)[self.starts], self.columns[mask], self.values[mask])

    def followed_by(self, other: Forms) -> Forms:
        return Forms(
            np.concatenate([self.starts, other.starts[1:] + self.starts[-1]]),
            np.concatenate([self.columns, other.columns]),
            np.concatenate([self.values, other.values]),
        )

    def absolute(self) -> Forms:
        return self._replace(values=np.abs(self.values))

    def at(self, point: Floats) -> Floats:
        """Each form's value at one point, or at each column of a matrix."""
        return _gather(self.size, self.owners, self.columns, self.values, point)

    def combined(self, weights: Floats, width: int) -> Floats:
        """The coefficients of a weighted sum of the forms; one sum for each column of weights."""
        return _gather(width, self.columns, self.owners, self.values, weights)

    def as_columns(self, width: int) -> Floats:
        matrix = np.zeros((width, self.size))
        matrix[self.columns, self.owners] = self.values
        return matrix


def _gather(size: int, outputs: Ints, inputs: Ints, values: Floats, operand: Floats) -> Floats:
    if operand.ndim == 1:
        return np.bincount(outputs, values * operand[inputs], size).astype(np.float64, copy=False)
    width = operand.shape[1]
    if width == 1:
        return _gather(size, outputs, inputs, values, operand[:, 0])[:, None]
    if len(values) * width > _BATCH_CELLS // 4:
        from scipy.sparse import coo_array

        return np.asarray(coo_array((values, (outputs, inputs)), (size, len(operand))) @ operand)
    cells = (outputs[:, None] * width + np.arange(width)).ravel()
    sums = np.bincount(cells, (values[:, None] * operand[inputs]).ravel(), size * width)
    return sums.astype(np.float64, copy=False).reshape(size, width)
