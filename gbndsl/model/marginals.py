"""Each node's distribution, held as columns and labelled on demand."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from gbndsl.arrays import Floats, Ints, offsets
from gbndsl.model.base import Model
from gbndsl.names import normalise

_NOTHING: Floats = np.empty(0)


class Moments(dict[str, float]):
    """A Gaussian node's `mean` and `variance`, by key or by attribute."""

    @property
    def mean(self) -> float:
        return self["mean"]

    @property
    def variance(self) -> float:
        return self["variance"]

    @property
    def sd(self) -> float:
        return math.sqrt(self["variance"])


class Marginals(Mapping[str, dict[str, float]]):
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
    def _starts(self) -> dict[str, int]:
        """Where each node's numbers are, in `means` or in `probabilities`."""
        sizes = self.model.cardinalities[self.nodes]
        starts = np.where(sizes > 0, offsets(sizes)[:-1], np.cumsum(sizes == 0) - 1)
        names = self.model.names
        return dict(
            zip((names[node] for node in self.nodes.tolist()), starts.tolist(), strict=True)
        )

    def __getitem__(self, name: str) -> dict[str, float]:
        name = normalise(name)
        start = self._starts[name]
        states = self.model.states_of(self.model.index[name])
        if not states:
            return Moments(mean=float(self.means[start]), variance=float(self.variances[start]))
        distribution = self.probabilities[start : start + len(states)]
        return dict(zip(states, distribution.tolist(), strict=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)
