"""A network's discrete nodes, with their probability tables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Bools, Floats, Ints, frozen
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell, spell_count
from gbndsl.model.nodes import Nodes

_SMALL_TABLE_CELLS = 4096


class NoisyMax(NamedTuple):
    """Each parent, and the leak, draws a state on its own; the node takes the strongest.

    `links[p][s]` is the distribution that parent p draws from in its state s. Distributions
    are in the node's declared order; `ranking` lists its states from absent to strongest.
    Noisy-OR is the case of two states.
    """

    links: tuple[Floats, ...]
    leak: Floats
    ranking: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(link) for link in self.links), len(self.leak))

    def rows(self) -> Floats:
        """The links end to end, then the leak."""
        return np.concatenate([*self.links, self.leak[None]])

    def expanded(self) -> Floats:
        ranking = list(self.ranking)
        exactly = self.leak[ranking]
        for link in self.links:
            # Sums of products, since differences of cumulative sums would lose small entries.
            drawn, so_far = link[:, ranking], exactly[..., None, :]
            weaker = np.zeros_like(so_far)
            weaker[..., 1:] = np.cumsum(so_far[..., :-1], axis=-1)
            exactly = so_far * np.cumsum(drawn, axis=-1) + weaker * drawn
        return np.ascontiguousarray(exactly[..., np.argsort(ranking)])


Conditional: TypeAlias = Floats | NoisyMax


class DiscreteBlock(Nodes):
    """A plain conditional has one axis for each parent, in `dag`'s order, then one for the node."""

    def __init__(
        self,
        names: Sequence[str],
        dag: Dag,
        states: Sequence[tuple[str, ...]],
        conditionals: Sequence[Conditional],
    ) -> None:
        super().__init__(names, dag)
        self.states = tuple(states)
        self.conditionals = tuple(map(_read_only, conditionals))

    def states_of(self, node: int) -> tuple[str, ...]:
        return self.states[node]

    def table(self, node: int) -> Floats:
        """The node's full table; a noisy-MAX is expanded if it is within the limit."""
        conditional = self.conditionals[node]
        if not isinstance(conditional, NoisyMax):
            return conditional
        require_table_size(self.names[node], conditional.shape)
        return conditional.expanded()

    def with_families(self, families: Mapping[int, tuple[Sequence[int], Conditional]]) -> Self:
        """Replace some nodes' (parents, conditional). The rest are shared with this network."""
        conditionals = list(self.conditionals)
        rewired = {}
        for node, (parents, conditional) in families.items():
            conditionals[node] = conditional
            if list(parents) != self.dag.parents_of(node).tolist():
                rewired[node] = parents
        dag = self.dag.with_parents(rewired)[0] if rewired else self.dag
        return type(self)(self.names, dag, self.states, conditionals)

    def intervened(self, forced: Mapping[int, float]) -> Self:
        if not forced:
            return self
        return self.with_families(
            {
                node: ((), (np.arange(len(self.states[node])) == state).astype(np.float64))
                for node, state in forced.items()
            }
        )

    def renumbered(self, nodes: Ints) -> Self:
        kept = nodes.tolist()
        return type(self)(
            [self.names[node] for node in kept],
            self.dag.renumbered(nodes)[0],
            [self.states[node] for node in kept],
            [self.conditionals[node] for node in kept],
        )


def table_fits(shape: Sequence[int]) -> bool:
    return math.prod(map(int, shape)) <= limits.TABLE_CELLS and len(shape) <= limits.TABLE_AXES


def require_table_size(name: str, shape: Sequence[int]) -> None:
    """Refuse a node's table before it is allocated, if it is over the stated limit."""
    if not table_fits(shape):
        size = spell_count(math.prod(map(int, shape)))
        raise GbnError(
            f"the table of {spell(name)} would have {size} entries over {len(shape) - 1} parents; "
            f"the limits are {limits.TABLE_CELLS:,} entries and {limits.TABLE_AXES - 1} parents",
            hint="give the node fewer parents, or keep it as a noisy-OR or noisy-MAX",
        )


def _read_only(conditional: Conditional) -> Conditional:
    """Tables that are already frozen keep their identity, which marks them as unedited."""
    if isinstance(conditional, NoisyMax):
        return conditional
    flags = conditional.flags
    if flags.c_contiguous and not flags.writeable and conditional.dtype == np.float64:
        return conditional
    return frozen(conditional, np.float64)


def is_large(conditional: Conditional) -> bool:
    """Whether it is a noisy node that a refit should not write out as a table."""
    return isinstance(conditional, NoisyMax) and math.prod(conditional.shape) > _SMALL_TABLE_CELLS


def independent_parents(dag: Dag, node: int) -> Bools:
    """For each parent, whether it shares no ancestry with the others."""
    lines = [np.flatnonzero(dag.ancestors([parent])) for parent in dag.parents_of(node).tolist()]
    reached = np.bincount(np.concatenate(lines))
    return np.array([reached[line].max() == 1 for line in lines])


def stays_noisy(dag: Dag, node: int, conditional: Conditional, parents: Sequence[int]) -> bool:
    """Whether a refit on these parents keeps the compact form."""
    if not is_large(conditional):
        return False
    former = dag.parents_of(node)
    kept = np.isin(former, parents)
    return bool(
        parents and kept.sum() == len(parents) and (kept | independent_parents(dag, node)).all()
    )
