"""Matching a node's rows between versions, by the names of parents and states."""

from __future__ import annotations

import numpy as np

from gbndsl.analysis.gate.versions import Versions
from gbndsl.core.arrays import Floats, Ints
from gbndsl.model.discrete import require_table_size


class RowMatching:
    """`rows` are the new version's rows that the old one has too, as its `old_positions`."""

    def __init__(self, rows: Ints, old_positions: Ints, old_axes: int) -> None:
        self.rows = rows
        self.old_positions = old_positions
        self._old_axes = old_axes

    @staticmethod
    def between(versions: Versions, node: int) -> RowMatching | None:
        """None if the node lost a discrete parent. A new parent's states share one old row."""
        before, after = versions.before, versions.after
        name = after.names[node]
        earlier = before.discrete_parents(before.index[name]).tolist()
        later = after.discrete_parents(node).tolist()
        if not set(versions.now[earlier].tolist()) <= set(later):
            return None
        shape = after.cardinalities[later].tolist()
        require_table_size(name, [*shape, 1])
        positions, known = np.zeros(shape, dtype=np.int64), np.ones(shape, dtype=np.bool_)
        for parent in earlier:
            axis, states = later.index(versions.now[parent]), before.states_of(parent)
            picks = state_positions(after.states_of(later[axis]), states)
            along = picks.reshape([-1 if each == axis else 1 for each in range(len(later))])
            positions, known = positions * len(states) + along, known & (along >= 0)
        rows = np.flatnonzero(known)
        return RowMatching(rows, positions.reshape(-1)[rows], len(earlier))

    def old_rows(self, table: Floats) -> Floats:
        """An old array with an axis for each discrete parent, as one row for each of `rows`."""
        return table.reshape(-1, *table.shape[self._old_axes :])[self.old_positions]


def state_positions(states: tuple[str, ...], among: tuple[str, ...]) -> Ints:
    """-1 for a state that is not there."""
    position = {state: index for index, state in enumerate(among)}
    return np.array([position.get(state, -1) for state in states], dtype=np.int64)
