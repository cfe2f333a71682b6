"""Bringing two versions onto the same nodes, by summing out those that one of them lacks."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from gbndsl.diagnostics import GbnError
from gbndsl.engines import inference_for
from gbndsl.graph import Dag
from gbndsl.model import GaussianModel, Model
from gbndsl.model.discrete import DiscreteModel
from gbndsl.model.parts import Parts, in_order

_WIDEST_REFITTED_FAMILY = 64


def over_the_same_nodes(old: Model, new: Model, shared: list[str]) -> tuple[Model, Model]:
    """Networks on the shared nodes where they exist; else each with the other's extra nodes."""
    old, new = _marginal(old, shared), _marginal(new, shared)
    if len(old) > len(shared) or len(new) > len(shared):
        old, new = _padded(old, new, shared, "old"), _padded(new, old, shared, "new")
    return in_order(old, new.names), new


def _marginal(model: Model, kept: Collection[str]) -> Model:
    """Without the other nodes, or at least without those that no kept node descends from."""
    if len(kept) == len(model):
        return model
    needed = model.dag.ancestors([model.index[name] for name in kept])
    model = in_order(model, [model.names[node] for node in np.flatnonzero(needed).tolist()])
    hidden = set(range(len(model))) - {model.index[name] for name in kept}
    families = _families_without(model, hidden) if hidden else None
    if families is not None:
        with suppress(GbnError):  # a table past the limit: the padded route needs none
            return in_order(inference_for(model).refit(families), list(kept))
    return model


def _families_without(model: Model, hidden: set[int]) -> dict[int, list[int]] | None:
    """The parents that kept nodes need once these are gone, by reversing the arcs out of them.

    None if a family grows too wide, or if the result would be a mixture and not a network.
    """
    dag, is_discrete = model.dag, model.cardinalities > 0
    position = np.argsort(dag.order).tolist()
    families: dict[int, dict[int, None]] = {}
    children = {node: set(dag.children_of(node).tolist()) - hidden for node in hidden}
    for node in sorted(hidden, key=position.__getitem__, reverse=True):
        carried = dict.fromkeys(dag.parents_of(node).tolist())
        for child in sorted(children[node], key=position.__getitem__):
            carried |= families.get(child) or dict.fromkeys(dag.parents_of(child).tolist())
            carried.pop(node, None)
            if len(carried) > _WIDEST_REFITTED_FAMILY or is_discrete[node] != is_discrete[child]:
                return None
            families[child] = dict(carried)
            for parent in hidden.intersection(carried):
                children[parent].add(child)
            carried[child] = None
    return {child: list(parents) for child, parents in families.items()}


def _padded(model: Model, other: Model, shared: list[str], side: str) -> Model:
    """With a free-standing copy of each node that the other version alone has.

    Unshared nodes are named by their side, since one name may be of two kinds.
    """
    common, far_side = set(shared), "new" if side == "old" else "old"
    discrete, gaussian, switches = Parts.of(model)
    theirs = Parts.of(other)

    def own(names: Sequence[str]) -> list[str]:
        return [name if name in common else f"{name} ({side})" for name in names]

    def extra(names: Sequence[str]) -> list[str]:
        return [f"{name} ({far_side})" for name in names if name not in common]

    def extended(dag: Dag, count: int) -> Dag:
        return Dag(np.append(dag.starts, np.full(count, dag.arc_count)), dag.parents)

    tables, equations = extra(theirs.discrete.names), extra(theirs.gaussian.names)
    pairs = zip(theirs.discrete.names, theirs.discrete.states, strict=True)
    states = [each for name, each in pairs if name not in common]
    ones = np.ones(len(equations))
    return Parts(
        DiscreteModel(
            own(discrete.names) + tables,
            extended(discrete.dag, len(tables)),
            [*discrete.states, *states],
            [*discrete.conditionals, *(np.full(len(each), 1 / len(each)) for each in states)],
        ),
        GaussianModel(
            own(gaussian.names) + equations,
            extended(gaussian.dag, len(equations)),
            gaussian.coefficients,
            np.append(gaussian.locations, ones),
            np.append(gaussian.spreads, ones),
            np.append(gaussian.by_mean, ones == 0),
            np.append(gaussian.by_sd, ones == 0),
        ),
        switches,
    ).whole(own(model.names) + tables + equations)
