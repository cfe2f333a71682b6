"""Each node's distribution, held as columns and labelled on demand."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.model.base import Model
from gbndsl.names import normalise
from gbndsl.pickling import Uncached

_NOTHING: Floats = np.empty(0)


class Distribution(dict[Any, float]):
    """The probability of each of a node's states, unless it is a Gaussian node's `Moments`."""

    @property
    def mean(self) -> float:
        return self._moment("mean")

    @property
    def variance(self) -> float:
        return self._moment("variance")

    @property
    def sd(self) -> float:
        return math.sqrt(self._moment("variance"))

    def _moment(self, key: str) -> float:
        raise AttributeError(f"a discrete node has no {key}; look up one of its states")


class Moments(Distribution):
    """A Gaussian node's `mean` and `variance`, by key or by attribute."""

    def _moment(self, key: str) -> float:
        return self[key]


class Marginals(Uncached, Mapping[str, Distribution]):
    """Maps a node's name to its `Moments`, or to the probability of each of its states.

    `means` and `variances` follow the Gaussian ones among `nodes`; `probabilities` holds the
    discrete ones' distributions end to end.
    """

    def __init__(
        self,
        model: Model,
        nodes: Ints,
        means: Floats = _NOTHING,
        variances: Floats = _NOTHING,
        probabilities: Floats = _NOTHING,
    ) -> None:
        self.model = model
        self.nodes = nodes
        self.means = means
        self.variances = variances
        self.probabilities = probabilities

    @cached_property
    def _starts(self) -> dict[str, tuple[int, int]]:
        """Each node's index, and where its numbers are in `means` or in `probabilities`."""
        places, names, moments, entries = {}, self.model.names, 0, 0
        sizes = self.model.cardinalities[self.nodes].tolist()
        for node, size in zip(self.nodes.tolist(), sizes, strict=True):
            places[names[node]] = node, entries if size else moments
            moments, entries = moments + (not size), entries + size
        return places

    @cached_property
    def _listed(self) -> list[float]:
        return list(self.probabilities.tolist())

    def __getitem__(self, name: str) -> Distribution:
        node, start = self._starts.get(name) or self._starts[normalise(name)]
        states = self.model.states_of(node)
        if not states:
            return Moments(mean=float(self.means[start]), variance=float(self.variances[start]))
        return Distribution(zip(states, self._listed[start : start + len(states)], strict=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self.nodes)
