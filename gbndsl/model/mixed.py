"""A conditional linear Gaussian network: a discrete network that switches a Gaussian one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gbndsl.core.arrays import Floats, Ints, frozen
from gbndsl.core.dag import Dag
from gbndsl.model.discrete import DiscreteModel
from gbndsl.model.gaussian import GaussianModel
from gbndsl.model.nodes import Model


class Switch(NamedTuple):
    """The numbers of a Gaussian node for each configuration of its discrete parents.

    `parents` index the discrete part. Arrays have one axis for each; `coefficients` has a last
    axis more, for the node's arcs in the Gaussian part. `spreads` follow that part's `by_sd`.
    """

    parents: tuple[int, ...]
    intercepts: Floats
    coefficients: Floats
    spreads: Floats


class MixedModel(Model):
    """Two networks, each numbered on its own in the order that `names` has them.

    `switches` is keyed by index in the Gaussian part, and overrides that part's numbers. A node
    with a discrete ancestor is declared by intercept, unless it has no Gaussian parent, when its
    mean is its intercept. In `dag`, discrete parents come first.
    """

    kind = "mixed"

    def __init__(
        self,
        names: Sequence[str],
        discrete: DiscreteModel,
        gaussian: GaussianModel,
        switches: Mapping[int, Switch],
    ) -> None:
        self.discrete = discrete
        self.gaussian = gaussian
        self.switches = dict(switches)
        self.is_discrete = frozen([name in discrete.index for name in names], np.bool_)
        self.discrete_nodes: Ints = frozen(np.flatnonzero(self.is_discrete), np.int64)
        self.gaussian_nodes: Ints = frozen(np.flatnonzero(~self.is_discrete), np.int64)
        super().__init__(names, self._whole_graph())

    @cached_property
    def local(self) -> Ints:
        """Each node's index in its own part."""
        discrete_before = np.cumsum(self.is_discrete)
        gaussian_before = np.cumsum(~self.is_discrete)
        return frozen(np.where(self.is_discrete, discrete_before, gaussian_before) - 1, np.int64)

    def states_of(self, node: int) -> tuple[str, ...]:
        return self.discrete.states[self.local[node]] if self.is_discrete[node] else ()

    def intervened(self, forced: Mapping[int, float]) -> Self:
        if not forced:
            return self
        states = {int(self.local[n]): x for n, x in forced.items() if self.is_discrete[n]}
        values = {int(self.local[n]): x for n, x in forced.items() if not self.is_discrete[n]}
        return type(self)(
            self.names,
            self.discrete.intervened(states),
            self.gaussian.intervened(values),
            {node: switch for node, switch in self.switches.items() if node not in values},
        )

    def renumbered(self, nodes: Ints) -> Self:
        discrete = self.local[nodes[self.is_discrete[nodes]]]
        gaussian = self.local[nodes[~self.is_discrete[nodes]]]
        position = {old: new for new, old in enumerate(discrete.tolist())}
        switches = {
            new: switch._replace(parents=tuple(position[parent] for parent in switch.parents))
            for new, old in enumerate(gaussian.tolist())
            if (switch := self.switches.get(old))
        }
        return type(self)(
            [self.names[node] for node in nodes.tolist()],
            self.discrete.renumbered(discrete),
            self.gaussian.renumbered(gaussian),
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
        count = len(self.is_discrete)
        return Dag.from_arcs(count, np.concatenate(parents), np.concatenate(children))[0]
