"""Values for many nodes, as a mapping that engines can read as arrays."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from functools import cached_property

import numpy as np

from gbndsl.core.arrays import Floats, Ints, frozen


class NodeValues(Mapping[int, float]):
    """The nodes are distinct. A long series is solved about as fast as a dict of it is made."""

    def __init__(self, nodes: Ints, numbers: Floats) -> None:
        self.nodes: Ints = frozen(nodes, np.int64)
        self.numbers: Floats = frozen(numbers, np.float64)

    @cached_property
    def _dict(self) -> dict[int, float]:
        return dict(zip(self.nodes.tolist(), self.numbers.tolist(), strict=True))

    def __getitem__(self, node: int) -> float:
        return self._dict[node]

    def __contains__(self, node: object) -> bool:
        return node in self._dict

    def __iter__(self) -> Iterator[int]:
        return iter(self._dict)

    def __len__(self) -> int:
        return len(self.nodes)

    def items(self) -> ItemsView[int, float]:
        return self._dict.items()

    def values(self) -> ValuesView[float]:
        return self._dict.values()


def as_arrays(values: Mapping[int, float]) -> tuple[Ints, Floats]:
    """The nodes, and their values."""
    if isinstance(values, NodeValues):
        return values.nodes, values.numbers
    count = len(values)
    return np.fromiter(values, np.int64, count), np.fromiter(values.values(), np.float64, count)
