"""The entries of a network: each number that it holds, by node, row and state."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from gbndsl.core.arrays import Ints
from gbndsl.core.names import spell, spell_conditions, spell_state
from gbndsl.model.nodes import Nodes


class Kind(IntEnum):
    MEAN = 0
    INTERCEPT = 1
    VARIANCE = 2
    SD = 3
    ARC = 4
    PROBABILITY = 5
    LINK = 6


class Entry(NamedTuple):
    """One number of `node`; fields that do not apply are -1.

    `row` numbers the configurations of the discrete parents, the last varying fastest. An ARC
    has a `parent`. A PROBABILITY in a table has a `row` and a `state`. A LINK of a noisy-MAX has
    a `state`, and a `parent` with its state in `row`, or neither for the leak.
    """

    kind: Kind
    node: int
    parent: int = -1
    row: int = -1
    state: int = -1

    def label(self, model: Nodes) -> str:
        """The entry as a scenario spells it after `set`."""
        name = spell(model.names[self.node])
        conditions = spell_conditions(self._conditions(model))
        if self.kind in (Kind.PROBABILITY, Kind.LINK):
            event = f"{name} = {spell_state(model.states_of(self.node)[self.state])}"
            inside = f"{event} | {conditions}" if conditions else event
            return f"P({inside})" if self.kind == Kind.PROBABILITY else f"link P({inside})"
        if self.kind == Kind.ARC:
            name = f"{spell(model.names[self.parent])} -> {name}"
        return f"{self.kind.name.lower()} {name}" + (f" [{conditions}]" if conditions else "")

    def _conditions(self, model: Nodes) -> list[tuple[str, str]]:
        if self.row < 0:
            return []
        if self.kind == Kind.LINK:
            return [(model.names[self.parent], model.states_of(self.parent)[self.row])]
        return model.row_states(self.node, self.row)


class EntryColumns(NamedTuple):
    """Many entries, as one column for each field of `Entry`."""

    kinds: Ints
    nodes: Ints
    parents: Ints
    rows: Ints
    states: Ints

    def at(self, position: int) -> Entry:
        kind, *place = (int(column[position]) for column in self)
        return Entry(Kind(kind), *place)

    def take(self, positions: Ints) -> EntryColumns:
        return EntryColumns(*(column[positions] for column in self))
