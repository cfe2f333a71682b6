"""What is known or forced, by node index."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from gbndsl.arrays import Floats


class Reading(NamedTuple):
    """A Gaussian node seen through noise of this positive variance."""

    node: int
    value: float
    variance: float


class Evidence(NamedTuple):
    """Values are numbers for Gaussian nodes and state indices for discrete ones.

    No node is both `observed` and `forced`. A node may have several readings.
    """

    observed: Mapping[int, float] = MappingProxyType({})
    forced: Mapping[int, float] = MappingProxyType({})
    readings: tuple[Reading, ...] = ()
    likelihoods: Mapping[int, Floats] = MappingProxyType({})

    @property
    def is_empty(self) -> bool:
        return not any(self)

    @property
    def settled(self) -> list[int]:
        """The nodes whose value is known exactly."""
        return [*self.observed, *self.forced]


NO_EVIDENCE = Evidence()
