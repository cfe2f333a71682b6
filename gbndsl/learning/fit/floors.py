"""The least sd of a regression that has few rows, so that chance ties make no point mass."""

from __future__ import annotations

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats

WELL_SUPPORTED = 10
"""From this many degrees of freedom, a node's variance is its own estimate, even if that is 0."""

EXACT_ROW = 30
"""One row of a switched node needs this many to be exact: among many rows, some tie by chance."""

_PLAUSIBLE_RATIO = 1000.0
_RECORDED_DIGITS = 6


class Sample(NamedTuple):
    """Least squares on the cases that have a node's whole family, for each of its regressions."""

    numbers: Floats  # the intercept, each coefficient and the sd
    freedom: Floats
    extremes: Floats  # the least and the greatest value of a switched node, in each row

    @property
    def sds(self) -> Floats:
        return self.numbers[:, -1]


def node_floors(sds: Floats, freedom: Floats, column_sds: Floats) -> Floats:
    """An exact fit with few degrees of freedom f takes one imagined case of its column's spread.

    Its variance is then var(column) / (f + 1).
    """
    return _untied(sds == 0, freedom, column_sds, WELL_SUPPORTED)


def row_floors(sample: Sample, freedom: Floats, column_sd: float, searched: bool) -> Floats:
    """For the rows of a switched node; `freedom` also counts cases with other cells missing.

    With p the variance pooled over the rows that have any, and w = 1 - f / 10, a row's variance v
    is raised to (f v + w p) / (f + w). A row that really is far tighter than the others is
    protected by the cap 1000^(2 / f) v, under which its own cases are at most 1000 times less
    likely. An exact row takes p / (f + 1), unless the node is exact throughout.

    Where a column piles up at a bound, such as 0, a search will find parents that leave some row
    with nothing else. So if the graph was `searched` for, no number of such ties makes it exact.
    """
    sds, own = sample.sds, np.maximum(sample.freedom, 0)
    noisy = (sds > 0) & (own > 0)
    if not noisy.any():
        if np.count_nonzero(own >= EXACT_ROW) >= min(2, len(own)):
            return np.zeros(len(sds))
        return _untied(~noisy, freedom, column_sd, EXACT_ROW)
    pooled = np.hypot.reduce(sds[noisy] * np.sqrt(own[noisy] / own[noisy].sum()))
    left = np.maximum(freedom, 1)
    weight = np.maximum(1 - left / WELL_SUPPORTED, 0)
    shrunk = np.hypot(np.sqrt(left) * sds, np.sqrt(weight) * pooled) / np.sqrt(left + weight)
    raised = np.minimum(shrunk, sds * _PLAUSIBLE_RATIO ** (1 / left)) * (pooled > sds)
    sparse = raised * _short_of(WELL_SUPPORTED, freedom)
    least, greatest = sample.extremes
    piled = searched & (least == greatest) & np.isin(least, sample.extremes[:, noisy])
    untied = _untied(~noisy, freedom, pooled, np.where(piled, np.inf, EXACT_ROW))
    return np.where(noisy, sparse, untied)


def recorded_sd(value: float) -> float:
    """What a constant column's digits can hide: d / sqrt(12), for a last digit d of at most 1."""
    exponent = Decimal(f"{value:.{_RECORDED_DIGITS}g}").normalize().as_tuple().exponent
    return float(10.0 ** min(int(exponent), 0) / 12**0.5)


def _untied(exact: Bools, freedom: Floats, sds: Floats | float, needed: Floats | int) -> Floats:
    floors = sds / np.sqrt(np.maximum(freedom, 0) + 1) * _short_of(needed, freedom)
    return np.where(exact, floors, 0.0)


def _short_of(needed: Floats | int, freedom: Floats) -> Floats:
    """1 or 0 for whole counts. EM's counts are fractions, and a jump could make it cycle."""
    return np.clip(needed - freedom, 0, 1)
