"""What the observed cells alone say of each regression, before any cell is guessed."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Bools, Floats, Ints
from gbndsl.learning.fit.floors import (
    EXACT_ROW,
    WELL_SUPPORTED,
    Sample,
    node_floors,
    recorded_sd,
    row_floors,
)
from gbndsl.learning.fit.moments import Moments
from gbndsl.learning.fit.regressions import (
    Constraints,
    degrees_of_freedom,
    too_few,
    without_collinear,
)


class Survey:
    """`whole` has the cases that show a node's whole family. It does not change during EM.

    `means` and `sds` are the columns'. The graph was `searched` for if it came from these cases.
    """

    def __init__(self, whole: Moments, means: Floats, sds: Floats, searched: bool) -> None:
        self.whole, self.sds = whole, sds
        self._means, self._searched = means, searched
        self._samples: dict[int, Sample] = {}

    def floors(self, index: int, seen: Floats, declared: Constraints, held: Constraints) -> Floats:
        """The least sd of each regression, given how many cases show its node."""
        stack, (_, freedom) = self.whole.stacks[index], degrees_of_freedom(seen, held)
        if held.shared[-1]:
            freedom = np.full(stack.size, freedom.sum())
        sds, floors = self.sds[stack.nodes], np.zeros(stack.size)
        if stack.switch and not held.shared[-1]:
            floors = row_floors(self.sample(index, declared), freedom, sds[0], self._searched)
        elif (freedom < WELL_SUPPORTED).any():
            floors = node_floors(self.sample(index, declared).sds, freedom, sds)
        return np.maximum(floors, self.constant_floors(stack.nodes))

    def constant_floors(self, nodes: Ints) -> Floats:
        floors, constant = np.zeros(len(nodes)), self.sds[nodes] == 0
        floors[constant] = list(map(recorded_sd, self._means[nodes[constant]].tolist()))
        return floors

    def exact(self, index: int, declared: Constraints) -> Bools:
        """The regressions that many cases fit exactly. EM would only ever approach those."""
        sample = self.sample(index, declared)
        needed = EXACT_ROW if self.whole.stacks[index].switch else WELL_SUPPORTED
        return np.asarray((sample.sds == 0) & (sample.freedom >= needed) & ~declared.shared.any())

    def sample(self, index: int, declared: Constraints) -> Sample:
        if index not in self._samples:
            counts = self.whole.counts[index]
            lacking = too_few(counts, declared)
            factors = self.whole.factors(index) * ~lacking[:, None, None]
            held = declared.fixing(lacking[:, None] & declared.own, 0.0)
            solved, _ = without_collinear(factors, counts * ~lacking, held)
            freedom = np.where(np.isfinite(solved.freedom), solved.freedom, 0.0)
            self._samples[index] = Sample(solved.numbers, freedom, self.whole.extremes[index])
        return self._samples[index]
