"""One network put in another's order of nodes and states, so that the two can be compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.diagnostics import GbnError
from gbndsl.model import Model
from gbndsl.names import spell, spell_list
from gbndsl.queries.context import indices

if TYPE_CHECKING:
    from gbndsl.model.discrete import Conditional, DiscreteModel
    from gbndsl.model.mixed import MixedModel

Orders = Mapping[int, list[int]]
"""For some nodes, the old index of each state in its new order."""


def aligned(model: Model, like: Model) -> Model:
    """Raises `GbnError` unless the two have the same nodes with the same states."""
    if model.names is not like.names and model.names != like.names:
        _require_same_nodes(like, model)
        model = model.renumbered(indices(model.index[name] for name in like.names))
    if model.kind == like.kind == "gaussian":
        return model
    orders = {}
    for node, name in enumerate(like.names):
        wanted, states = like.states_of(node), model.states_of(node)
        if wanted == states:
            continue
        if set(wanted) != set(states):
            raise GbnError(
                f"{spell(name)} {_kind(wanted)} in the first network, "
                f"but {_kind(states)} in the second",
                hint="a divergence needs the same nodes with the same states",
            )
        orders[node] = [states.index(state) for state in wanted]
    if not orders:
        return model
    if model.kind == "discrete":
        return _reordered(cast("DiscreteModel", model), orders)
    return _reordered_mixed(cast("MixedModel", model), orders)


def _kind(states: Sequence[str]) -> str:
    return f"has the states {spell_list(states)}" if states else "is Gaussian"


def _require_same_nodes(first: Model, second: Model) -> None:
    differences = [
        f"only the {which} has {spell_list(extra)}"
        for which, one, other in (("first", first, second), ("second", second, first))
        if (extra := [name for name in one.names if name not in other.index])
    ]
    if differences:
        raise GbnError(
            f"the two networks have different nodes: {'; '.join(differences)}",
            hint="`gbnc diff` compares versions whose nodes were added, removed or renamed",
        )


def _permuted(array: Floats, axes: Sequence[int], orders: Orders) -> Floats:
    for axis, node in enumerate(axes):
        if node in orders:
            array = np.take(array, orders[node], axis)
    return array


def _reordered(model: DiscreteModel, orders: Orders) -> DiscreteModel:
    def conditional(node: int) -> Conditional:
        old, parents = model.conditionals[node], model.dag.parents_of(node).tolist()
        if isinstance(old, np.ndarray):
            return _permuted(old, [*parents, node], orders)
        pairs = zip(old.links, parents, strict=True)
        own = orders.get(node, range(len(old.leak)))
        return old._replace(
            links=tuple(_permuted(link, [parent, node], orders) for link, parent in pairs),
            leak=_permuted(old.leak, [node], orders),
            ranking=tuple(own.index(state) for state in old.ranking),
        )

    states = [
        tuple(each[state] for state in orders[node]) if node in orders else each
        for node, each in enumerate(model.states)
    ]
    return type(model)(model.names, model.dag, states, [*map(conditional, range(len(model)))])


def _reordered_mixed(model: MixedModel, orders: Orders) -> MixedModel:
    local = {int(model.local[node]): order for node, order in orders.items()}
    switches = {
        node: type(switch)(
            switch.parents, *(_permuted(numbers, switch.parents, local) for numbers in switch[1:])
        )
        for node, switch in model.switches.items()
    }
    return type(model)(model.names, _reordered(model.discrete, local), model.gaussian, switches)
