"""Any network as a discrete part, a Gaussian part and the switches between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import indices
from gbndsl.core.dag import Dag
from gbndsl.model.discrete import DiscreteModel
from gbndsl.model.gaussian import GaussianModel
from gbndsl.model.mixed import MixedModel, Switch
from gbndsl.model.nodes import Model


class Parts(NamedTuple):
    """Either part may be empty, so that the three kinds can be treated alike."""

    discrete: DiscreteModel
    gaussian: GaussianModel
    switches: Mapping[int, Switch]

    @staticmethod
    def of(model: Model) -> Parts:
        if isinstance(model, MixedModel):
            return Parts(model.discrete, model.gaussian, model.switches)
        no_arcs, no_numbers = Dag.from_parents([]), np.empty(0)
        if isinstance(model, GaussianModel):
            return Parts(DiscreteModel((), no_arcs, (), ()), model, {})
        assert isinstance(model, DiscreteModel)
        return Parts(model, GaussianModel((), no_arcs, no_numbers, no_numbers, no_numbers), {})

    def whole(self, names: Sequence[str]) -> Model:
        """The simplest kind of network that holds them; `names` interleaves the two parts."""
        if not self.discrete.names:
            return self.gaussian
        if not self.gaussian.names:
            return self.discrete
        return MixedModel(names, self.discrete, self.gaussian, self.switches)


def in_order(model: Model, names: Sequence[str]) -> Model:
    """The network on these nodes, which include all their ancestors."""
    if tuple(names) != model.names:
        model = model.renumbered(indices(model.index[name] for name in names))
        return Parts.of(model).whole(names)
    return model


def shared_names(first: Model, second: Model) -> list[str]:
    """The nodes that both have, and of the same kind, in the second's order."""
    if first.names == second.names and first.kind == second.kind != "mixed":
        return list(second.names)
    discrete = dict(zip(first.names, (first.cardinalities > 0).tolist(), strict=True))
    kinds = zip(second.names, (second.cardinalities > 0).tolist(), strict=True)
    return [name for name, is_discrete in kinds if discrete.get(name) is is_discrete]
