"""What a network and each of its blocks have: names, a graph, and states for its discrete nodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from gbndsl.core.arrays import Ints, frozen
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import GbnError, Span, Suggester, suggest
from gbndsl.core.names import normalise, spell, spell_state
from gbndsl.core.pickling import ReadOnly

Derived = TypeVar("Derived")


class Nodes(ReadOnly, ABC):
    """Named nodes in a graph. Each is an index, in the order declared."""

    def __init__(self, names: Sequence[str], dag: Dag) -> None:
        self.names = tuple(names)
        self.dag = dag
        self._derived: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.names)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": {}}

    @abstractmethod
    def states_of(self, node: int) -> tuple[str, ...]:
        """Empty for a Gaussian node."""

    @abstractmethod
    def intervened(self, forced: Mapping[int, float]) -> Self:
        """The network under `do`: these nodes lose their parents and take these values."""

    @abstractmethod
    def renumbered(self, nodes: Ints) -> Self:
        """The network on these nodes, in this order. They must include all their ancestors."""

    @cached_property
    def cardinalities(self) -> Ints:
        """The number of states of each node; 0 for a Gaussian one."""
        return frozen([len(self.states_of(node)) for node in range(len(self))], np.int64)

    @cached_property
    def index(self) -> Mapping[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def node(self, name: str, span: Span | None = None) -> int:
        found = self.index.get(normalise(name))
        if found is None:
            suggester = self.derived(Suggester, lambda: Suggester(self.names, "nodes"))
            raise GbnError(f"there is no node {spell(name)}", span, suggester.hint(name))
        return found

    def state(self, node: int, state: str, span: Span | None = None) -> int:
        states, name = self.states_of(node), spell(self.names[node])
        if normalise(state) in states:
            return states.index(normalise(state))
        hint = suggest(state, states, "states") if states else "it is Gaussian, and takes a number"
        raise GbnError(f"{name} has no state {spell_state(state)}", span, hint)

    def discrete_parents(self, node: int) -> Ints:
        """The parents that select a node's rows. The last one varies fastest."""
        parents = self.dag.parents_of(node)
        return parents[self.cardinalities[parents] > 0]

    def row_states(self, node: int, row: int) -> list[tuple[str, str]]:
        """The (parent, state) names that select one of a node's rows."""
        pairs = []
        for parent in self.discrete_parents(node)[::-1].tolist():
            row, state = divmod(row, len(self.states_of(parent)))
            pairs.append((self.names[parent], self.states_of(parent)[state]))
        return pairs[::-1]

    def derived(self, key: Hashable, build: Callable[[], Derived]) -> Derived:
        """Something computed from this network, such as its engine, kept for as long as it is."""
        if key not in self._derived:
            self._derived[key] = build()
        value: Derived = self._derived[key]
        return value
