"""One run of message passing, and what can be read from it."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Bools, Floats, offsets
from gbndsl.discrete.factors import NO_SCOPES, Factors, Scopes
from gbndsl.discrete.passing import Layout, pass_messages
from gbndsl.discrete.tree import JunctionTree

_STEPS_PER_CELL, _STEPS_PER_TABLE = 15, 150


class Schedule:
    """A tree laid out for tables of given sizes, to be run on any numbers.

    The tree must have been built for the factors' scopes followed by the probes. The last
    `batched` factors have a last axis of `lanes` rows.
    """

    def __init__(
        self,
        tree: JunctionTree,
        factors: Factors,
        probes: Scopes = NO_SCOPES,
        maximised: Bools | None = None,
        batched: int = 0,
        lanes: int = 1,
    ) -> None:
        sizes, count = factors.sizes, len(factors.scopes)
        self.scopes = factors.scopes + probes + tree.separators
        cells = self.scopes.cells(sizes)
        cells[count - batched :] *= lanes
        self.layout = Layout(
            sizes,
            self.scopes.starts,
            self.scopes.variables,
            offsets(cells),
            tree.order,
            tree.members.starts,
            tree.members.variables,
            np.zeros(len(sizes), dtype=np.bool_) if maximised is None else maximised,
            count - batched,
            count,
            count + len(probes),
            lanes,
        )
        self.steps = _STEPS_PER_CELL * tree.cells * lanes + _STEPS_PER_TABLE * len(cells)
        self._space: Floats | None = None

    def run(self, entries: Floats, logs: bool = False, logged: bool = False) -> Propagation:
        """Pass messages for factors with these entries, end to end, overwriting the last run.

        With `logs` they pass as logarithms; with `logged` too, the entries are logarithms already.
        """
        layout = self.layout
        end, first_message = layout.places[-1], layout.places[layout.first_message]
        returning = layout.first_message > layout.first_probe
        if self._space is None:
            self._space = np.zeros(2 * end - first_message if returning else end)
        else:
            self._space.fill(0.0)
        values = self._space
        peaks = np.full((len(self.scopes), layout.lanes), 0.0 if logs else 1.0)
        if logs:
            values.fill(-np.inf)
        if logs and not logged:
            np.log(entries, out=values[: len(entries)], where=entries > 0)
        else:
            values[: len(entries)] = entries
        if pass_messages.sized(self.steps)(layout, values, peaks, logs):
            return Propagation(self, values, peaks, logs)
        return self.run(entries, logs=True)


class Propagation:
    """`log_totals` has, for each lane, the log of the sum (or maximum) of the factors' product."""

    def __init__(self, schedule: Schedule, values: Floats, peaks: Floats, logs: bool) -> None:
        self.layout = layout = schedule.layout
        self.scopes = schedule.scopes
        self.values = values
        self.logs = logs
        self.log_peaks = peaks if logs else np.log(peaks)
        shared = self.log_peaks[: layout.first_batched, 0].sum()
        possible = values[layout.places[-2] : layout.places[-1]] > (-np.inf if logs else 0.0)
        totals = shared + self.log_peaks[layout.first_batched :].sum(axis=0)
        self.log_totals: Floats = np.where(possible, totals, -np.inf)

    @property
    def log_total(self) -> float:
        return float(self.log_totals[0])

    @property
    def beliefs(self) -> Floats:
        """The probes' posteriors, end to end."""
        places = self.layout.places
        found = self.values[places[self.layout.first_probe] : places[self.layout.first_message]]
        return np.exp(found) if self.logs else found

    @property
    def tables(self) -> Factors:
        """The scaled factors and the messages of a run without probes."""
        return Factors(self.layout.sizes, self.scopes, self.layout.places[:-1], self.values)
