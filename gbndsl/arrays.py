"""Array types, and ways to make them, shared by every layer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Bools: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
AnyArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]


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
