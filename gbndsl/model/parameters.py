"""The parameter table: the numbers as a file writes them, and the entries that each one feeds.

An entry is a number that the network holds. A parameter is a number that is written. They are not
one to one: an `else` row feeds every row that it covers, and a noisy-OR's strength p feeds both
p and 1 - p.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.diagnostics import Span
from gbndsl.model.draft import Fitting
from gbndsl.model.entries import Entry, EntryColumns, EntryNumbering, Kind
from gbndsl.model.network import Model

_SAME_NUMBER = {Kind.MEAN: Kind.INTERCEPT, Kind.SD: Kind.VARIANCE}


class Jacobian(NamedTuple):
    """A sparse matrix as triples, in order of entry: d entries[k] / d parameters[k]."""

    entries: Ints
    parameters: Ints
    derivatives: Floats


class ParameterTable(NamedTuple):
    """A parameter is a position in `fitting`, and an entry a position in `numbering`.

    A number that the file leaves out, as in `arc A -> B`, counts as written at its declaration.
    A probability is placed at its row, and its derivative ignores the division by the row's sum.
    """

    numbering: EntryNumbering
    fitting: Ints  # the `Fitting` of each parameter
    locate: Callable[[int], Span | None]
    jacobian: Jacobian

    def place(self, entry: Entry) -> Span | None:
        """Where the first parameter that feeds this entry is written."""
        entries, parameters, _ = self.jacobian
        return self.locate(int(parameters[entries.searchsorted(self.numbering.position(entry))]))

    def fixed_entries(self) -> frozenset[Entry]:
        """What the `fixed` parameters feed. A row of probabilities is one entry, with state -1."""
        entries, parameters, _ = self.jacobian
        found = self.numbering.at(entries[self.fitting[parameters] == Fitting.FIXED])
        found = found.take(np.flatnonzero(found.states <= 0))
        return frozenset(found._replace(states=np.full_like(found.states, -1)).each())

    def tied_entries(self) -> list[Entry]:
        """The numbers that are written once for all the rows of a node, each with row -1."""
        entries, parameters, _ = self.jacobian
        is_one = self.fitting[parameters] == Fitting.ONCE
        found, parameters = self.numbering.at(entries[is_one]), parameters[is_one]
        feeds_all = np.bincount(parameters)[parameters] == self.numbering.row_counts[found.nodes]
        found = found.take(np.flatnonzero(feeds_all & (found.rows == 0)))
        return [entry._replace(row=-1) for entry in found.each()]


def carried(fixed: frozenset[Entry], declared: Model, edited: Model) -> frozenset[Entry]:
    """The fixed entries that are still there after an edit: new discrete parents make new rows."""
    rewired = {
        node
        for node in {each.node for each in fixed}
        if not np.array_equal(declared.discrete_parents(node), edited.discrete_parents(node))
    }
    return frozenset(each for each in fixed if each.kind == Kind.LINK or each.node not in rewired)


def are_fixed(entries: EntryColumns, fixed: Collection[Entry]) -> Bools:
    """A mark covers a whole row or link, and a location or spread in either of its forms."""

    def as_marked(entry: Entry) -> Entry:
        return entry._replace(kind=_SAME_NUMBER.get(entry.kind, entry.kind), state=-1)

    marks = set(map(as_marked, fixed))
    found = np.isin(entries.nodes, [each.node for each in marks])
    found[found] = [as_marked(each) in marks for each in entries.take(found.nonzero()[0]).each()]
    return found
