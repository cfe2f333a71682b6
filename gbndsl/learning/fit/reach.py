"""Which written rows of a table no data reaches, and so keep their numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.core.arrays import AnyArray, Bools, Floats, distinct_rows


class PartialCases:
    """What the cases with missing cells can say of each configuration of a node's parents.

    A case without the node's own cell says nothing. One without a parent's cell is spread by EM
    over many configurations, and a sliver of a case must not displace a written row.
    """

    def __init__(self, parents: Sequence[AnyArray], sizes: Sequence[int], child: AnyArray) -> None:
        columns = [column + 1 for column in parents] + [child >= 0]
        first, kinds = distinct_rows(columns, [*(size + 1 for size in sizes), 2])
        # By whether a case has all the parents, and whether it has the node.
        counts = np.zeros((2, 2, *sizes))
        for case, count in zip(first.tolist(), np.bincount(kinds).tolist(), strict=True):
            states = [int(column[case]) for column in parents]
            rows = (slice(None) if state < 0 else state for state in states)
            counts[(int(min(states, default=0) >= 0), int(child[case] >= 0), *rows)] += count
        vague, sure = counts.reshape(2, 2, -1)
        self.shown: Bools = sure[1] > 0
        self._sure: Floats = sure.sum(axis=0)
        self._share: Floats = vague[1] / np.maximum(vague.sum(axis=0), 1)

    def reach(self, expected: Floats) -> Bools:
        """Given each row's expected count: those with at least one case that has the node."""
        return (expected - self._sure) * self._share >= 1
