"""Array types and helpers shared by every layer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Bools: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
AnyArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

ROUNDING = 5e-15
"""Half a unit in the 15th digit, which is as many as a double is sure to hold."""


def equal_within_rounding(first: ArrayLike, second: ArrayLike, terms: ArrayLike = 0.0) -> Bools:
    """`|first - second| <= ROUNDING max(|first| + |second|, terms)`: the one rule for equality.

    `terms` is the sum of the absolute values of the numbers that the two were computed from.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.abs(np.subtract(first, second))
        own = ROUNDING * np.abs(first) + ROUNDING * np.abs(second)
        return np.asarray((gap <= np.maximum(own, np.multiply(ROUNDING, terms))) & (gap < np.inf))


def frozen(values: ArrayLike, dtype: type) -> AnyArray:
    """A contiguous, read-only view; it copies only to convert."""
    view: AnyArray = np.asarray(values, dtype=dtype, order="C").view()
    view.flags.writeable = False
    return view


def offsets(counts: ArrayLike) -> Ints:
    """Where each run starts when runs of these lengths lie end to end, then the total."""
    lengths = np.asarray(counts, dtype=np.int64)
    starts = np.zeros(len(lengths) + 1, dtype=np.int64)
    np.add.accumulate(lengths, out=starts[1:])
    return starts


def indices(nodes: Iterable[int]) -> Ints:
    return np.fromiter(nodes, dtype=np.int64)


def products_of_others(factors: Floats) -> Floats:
    """For each row, the product of all the others. Division would fail at zeros."""
    others = np.ones_like(factors)
    others[1:] = np.cumprod(factors[:-1], axis=0)
    others[:-1] *= np.cumprod(factors[:0:-1], axis=0)[::-1]
    return others


def runs(firsts: Ints, lengths: Ints) -> Ints:
    """The ranges `first : first + length`, end to end."""
    starts = offsets(lengths)
    members: Ints = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(lengths)
    return members


def runs_of(values: Ints) -> Iterator[tuple[int, Ints]]:
    """Each value, with the positions that have it."""
    if len(values):
        order = np.argsort(values.astype(np.min_scalar_type(values.max())), kind="stable")
        for cases in np.split(order, np.flatnonzero(np.diff(values[order])) + 1):
            yield int(values[cases[0]]), cases


def distinct_rows(columns: Sequence[AnyArray], sizes: Sequence[int]) -> tuple[Ints, Ints]:
    """One row of each kind, and every row's kind. Column j holds 0 up to `sizes[j]` - 1."""
    keys, span = np.zeros(len(columns[0]), dtype=np.int64), 1
    for column, size in zip(columns, sizes, strict=True):
        if span * size >= 2**62:
            keys, span = np.unique(keys, return_inverse=True)[1], len(keys)
        keys *= size
        keys += column
        span *= size
    keys = keys.astype(np.min_scalar_type(span))  # narrow keys are sorted by radix
    _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return first, kinds
