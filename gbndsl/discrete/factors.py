"""Many small tables held in a few flat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Floats, Ints, offsets, runs


class Scopes:
    """Lists of variables, end to end. A table over a scope varies its last variable fastest."""

    __slots__ = ("starts", "variables")

    def __init__(self, starts: Ints, variables: Ints) -> None:
        self.starts = starts
        self.variables = variables

    @staticmethod
    def of(scopes: Sequence[Sequence[int]]) -> Scopes:
        variables = np.fromiter(chain.from_iterable(scopes), dtype=np.int64)
        return Scopes(offsets([len(scope) for scope in scopes]), variables)

    @staticmethod
    def singles(variables: Ints | Sequence[int]) -> Scopes:
        return Scopes(np.arange(len(variables) + 1), np.array(variables, dtype=np.int64))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, scope: int) -> Ints:
        return self.variables[self.starts[scope] : self.starts[scope + 1]]

    def __add__(self, other: Scopes) -> Scopes:
        return Scopes(
            np.concatenate((self.starts, other.starts[1:] + self.starts[-1])),
            np.concatenate((self.variables, other.variables)),
        )

    @property
    def lengths(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Ints:
        """The scope that each entry of `variables` belongs to."""
        return np.arange(len(self)).repeat(self.lengths)

    def take(self, chosen: Ints) -> Scopes:
        lengths = self.lengths[chosen]
        starts, positions = offsets(lengths), runs(self.starts[chosen], lengths)
        return Scopes(starts, self.variables[positions])

    def cells(self, sizes: Ints) -> Floats:
        """The size of a table over each scope; floats, since it may be astronomical."""
        extents = np.ones(len(self.variables) + 1)
        extents[:-1] = sizes[self.variables]
        with np.errstate(over="ignore"):
            products = np.multiply.reduceat(extents, self.starts)[:-1]
        products[self.starts[1:] == self.starts[:-1]] = 1.0
        return products


NO_SCOPES = Scopes(np.zeros(1, dtype=np.int64), np.zeros(0, dtype=np.int64))


class Factors(NamedTuple):
    """Non-negative tables over variables with `sizes` states; table t begins at `places[t]`."""

    sizes: Ints
    scopes: Scopes
    places: Ints
    values: Floats

    @staticmethod
    def of(sizes: Ints, scopes: Scopes, tables: Sequence[Floats]) -> Factors:
        places = offsets([table.size for table in tables])[:-1]
        return Factors(sizes, scopes, places, np.concatenate([np.empty(0), *tables], axis=None))

    def take(self, chosen: Ints) -> Factors:
        return Factors(self.sizes, self.scopes.take(chosen), self.places[chosen], self.values)

    def joined(self, other: Factors) -> Factors:
        """Both sets of tables. The other may bring further variables."""
        return Factors(
            other.sizes,
            self.scopes + other.scopes,
            np.concatenate((self.places, other.places + len(self.values))),
            np.concatenate((self.values, other.values)),
        )


def grouped(keys: Ints, count: int) -> tuple[Ints, Ints]:
    """The positions of `keys` sorted by key, and where each of `count` keys starts among them."""
    return offsets(np.bincount(keys, minlength=count)), keys.argsort(kind="stable")
