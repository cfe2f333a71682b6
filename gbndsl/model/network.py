"""A network: a block of discrete nodes, a block of Gaussian nodes, and the switches between."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, frozen, indices
from gbndsl.core.dag import Dag
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.gaussian import GaussianBlock
from gbndsl.model.nodes import Nodes

_NO_ARCS = Dag(np.zeros(1, dtype=np.int64), np.empty(0, dtype=np.int64))
NO_DISCRETE_NODES = DiscreteBlock((), _NO_ARCS, (), ())
NO_GAUSSIAN_NODES = GaussianBlock((), _NO_ARCS, np.empty(0), np.empty(0), np.empty(0))


class Switch(NamedTuple):
    """The numbers of a Gaussian node for each configuration of its discrete parents.

    `parents` index the discrete block. Arrays have one axis for each; `coefficients` has a last
    axis more, for the node's arcs in the Gaussian block. `spreads` follow that block's `by_sd`.
    """

    parents: tuple[int, ...]
    intercepts: Floats
    coefficients: Floats
    spreads: Floats


class Model(Nodes):
    """An immutable, valid network. Either block may be empty.

    Each block numbers its nodes on its own, in the order that `names` has them. `switches` is
    keyed by index in the Gaussian block, and overrides that block's numbers. A node with a
    discrete ancestor is declared by intercept, unless it has no Gaussian parent, when its mean is
    its intercept. In `dag`, discrete parents come first.
    """

    def __init__(
        self,
        names: Sequence[str],
        discrete: DiscreteBlock = NO_DISCRETE_NODES,
        gaussian: GaussianBlock = NO_GAUSSIAN_NODES,
        switches: Mapping[int, Switch] = MappingProxyType({}),
    ) -> None:
        self.discrete = discrete
        self.gaussian = gaussian
        self.switches = dict(switches)
        # A block that holds every node lends its graph and its index, with all they have cached.
        self._only_block = gaussian if not discrete else discrete if not gaussian else None
        if self._only_block is None:
            self.names = tuple(names)
            super().__init__(self.names, self._whole_graph())
        else:
            super().__init__(self._only_block.names, self._only_block.dag)

    @staticmethod
    def of(block: DiscreteBlock | GaussianBlock) -> Model:
        """The network that is just this block."""
        if isinstance(block, GaussianBlock):
            return Model(block.names, gaussian=block)
        return Model(block.names, discrete=block)

    def with_blocks(
        self,
        discrete: DiscreteBlock | None = None,
        gaussian: GaussianBlock | None = None,
        switches: Mapping[int, Switch] | None = None,
    ) -> Self:
        """The same nodes with other numbers or arcs. What is not given is shared."""
        return type(self)(
            self.names,
            self.discrete if discrete is None else discrete,
            self.gaussian if gaussian is None else gaussian,
            self.switches if switches is None else switches,
        )

    def reuse_graph(self, equal: Dag) -> None:
        """Swap in a graph with the same arcs, for the sake of what it has cached."""
        self.dag = equal
        if self._only_block is not None:
            self._only_block.dag = equal

    @cached_property
    def is_discrete(self) -> Bools:
        if self._only_block is not None:
            return frozen(np.full(len(self), bool(self.discrete)), np.bool_)
        return frozen([name in self.discrete.index for name in self.names], np.bool_)

    @cached_property
    def discrete_nodes(self) -> Ints:
        return frozen(np.flatnonzero(self.is_discrete), np.int64)

    @cached_property
    def gaussian_nodes(self) -> Ints:
        return frozen(np.flatnonzero(~self.is_discrete), np.int64)

    @cached_property
    def local(self) -> Ints:
        """Each node's index in its own block."""
        local = np.empty(len(self), dtype=np.int64)
        local[self.discrete_nodes] = np.arange(len(self.discrete))
        local[self.gaussian_nodes] = np.arange(len(self.gaussian))
        return frozen(local, np.int64)

    @cached_property
    def cardinalities(self) -> Ints:
        if self._only_block is not None:
            return self._only_block.cardinalities
        counts = np.zeros(len(self), dtype=np.int64)
        counts[self.discrete_nodes] = self.discrete.cardinalities
        return frozen(counts, np.int64)

    @cached_property
    def definitions(self) -> Bools:
        """The `=` and `when` nodes. One that is forced, or is given noise, ceases to be one."""
        if not self.discrete:
            return self.gaussian.definitions
        mask = np.empty(len(self), dtype=np.bool_)
        mask[self.discrete_nodes] = self.discrete.definitions
        mask[self.gaussian_nodes] = self.gaussian.definitions
        return frozen(mask, np.bool_)

    @cached_property
    def index(self) -> Mapping[str, int]:
        return super().index if self._only_block is None else self._only_block.index

    def states_of(self, node: int) -> tuple[str, ...]:
        if self._only_block is not None:
            return self._only_block.states_of(node)
        return self.discrete.states[self.local[node]] if self.is_discrete[node] else ()

    def numbers_of(self, local: int) -> Switch:
        """A Gaussian node's switch; or its location and other numbers, as one with no parents."""
        if switch := self.switches.get(local):
            return switch
        block = self.gaussian
        coefficients = block.coefficients[block.dag.arcs_into(local)]
        return Switch((), block.locations[local, ...], coefficients, block.spreads[local, ...])

    def intervened(self, forced: Mapping[int, float]) -> Self:
        if not forced:
            return self
        states = {int(self.local[n]): x for n, x in forced.items() if self.is_discrete[n]}
        values = {int(self.local[n]): x for n, x in forced.items() if not self.is_discrete[n]}
        return self.with_blocks(
            self.discrete.intervened(states),
            self.gaussian.intervened(values),
            {node: switch for node, switch in self.switches.items() if node not in values},
        )

    def renumbered(self, nodes: Ints) -> Self:
        discrete = self.local[nodes[self.is_discrete[nodes]]]
        gaussian = self.local[nodes[~self.is_discrete[nodes]]]
        switches = {}
        if self.switches:
            position = {old: new for new, old in enumerate(discrete.tolist())}
            switches = {
                new: switch._replace(parents=tuple(position[parent] for parent in switch.parents))
                for new, old in enumerate(gaussian.tolist())
                if (switch := self.switches.get(old))
            }
        return type(self)(
            [self.names[node] for node in nodes.tolist()],
            self.discrete.renumbered(discrete) if len(discrete) else NO_DISCRETE_NODES,
            self.gaussian.renumbered(gaussian) if len(gaussian) else NO_GAUSSIAN_NODES,
            switches,
        )

    def _whole_graph(self) -> Dag:
        pairs = [(parent, node) for node, each in self.switches.items() for parent in each.parents]
        switching = np.array(pairs, dtype=np.int64).reshape(-1, 2)
        discrete, gaussian = self.discrete_nodes, self.gaussian_nodes
        tables, equations = self.discrete.dag, self.gaussian.dag
        parents = discrete[tables.parents], discrete[switching[:, 0]], gaussian[equations.parents]
        children = (
            discrete[tables.children],
            gaussian[switching[:, 1]],
            gaussian[equations.children],
        )
        return Dag.from_arcs(len(self), np.concatenate(parents), np.concatenate(children))[0]


def in_order(model: Model, names: Sequence[str]) -> Model:
    """The network on these nodes, which include all their ancestors."""
    if tuple(names) == model.names:
        return model
    return model.renumbered(indices(model.index[name] for name in names))


def shared_names(first: Model, second: Model) -> list[str]:
    """The nodes that both have in the same block, in the second's order."""
    if first.names == second.names and first.discrete.names == second.discrete.names:
        return list(second.names)
    discrete = dict(zip(first.names, first.is_discrete.tolist(), strict=True))
    kinds = zip(second.names, second.is_discrete.tolist(), strict=True)
    return [name for name, is_discrete in kinds if discrete.get(name) is is_discrete]
