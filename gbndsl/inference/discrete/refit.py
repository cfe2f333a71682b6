"""Tables for new parents: Pr(node | new parents), which is the nearest table in KL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.inference.discrete.factor_graph import factor_graph_of
from gbndsl.inference.discrete.noisy_max import folded
from gbndsl.inference.discrete.posterior import joints
from gbndsl.inference.distances import aligned, conditional
from gbndsl.model import NO_EVIDENCE
from gbndsl.model.discrete import (
    Conditional,
    DiscreteBlock,
    NoisyMax,
    require_table_size,
    stays_noisy,
)


def refitted(model: DiscreteBlock, families: Mapping[int, Sequence[int]]) -> DiscreteBlock:
    """Each node's distribution given its new parents, under this network."""
    found: dict[int, tuple[Sequence[int], Conditional]] = {}
    scopes = []
    for node, wanted in families.items():
        parents = list(map(int, wanted))
        if parents == model.dag.parents_of(node).tolist():
            continue
        if stays_noisy(model.dag, node, model.conditionals[node], parents):
            found[node] = parents, folded(model, node, parents)
        else:
            scopes.append([*parents, node])
            require_table_size(model.names[node], model.cardinalities[scopes[-1]].tolist())
    for scope, joint in zip(
        scopes, joints(factor_graph_of(model), NO_EVIDENCE, scopes), strict=True
    ):
        found[scope[-1]] = scope[:-1], table_from(model, scope, joint)
    return model.with_families(found)


def table_from(model: DiscreteBlock, scope: list[int], joint: Floats) -> Floats:
    """The last node of the scope given the others, from their joint.

    A row that never occurs takes the mean of the old rows that agree with it.
    """
    occurs = joint.any(axis=-1, keepdims=True)
    if occurs.all():
        return conditional(joint)
    node = scope[-1]
    family, old = [*model.dag.parents_of(node).tolist(), node], model.conditionals[node]
    kept = [variable for variable in family if variable in scope]
    dropped = tuple(axis for axis, variable in enumerate(family) if variable not in scope)
    if isinstance(old, NoisyMax):
        leak = old.leak
        for axis in dropped:
            leak = NoisyMax((old.links[axis],), leak, old.ranking).expanded().mean(axis=0)
        staying = tuple(link for axis, link in enumerate(old.links) if axis not in dropped)
        mean = NoisyMax(staying, leak, old.ranking).expanded()
    else:
        mean = old.mean(axis=dropped)
    return np.where(occurs, conditional(joint), aligned(mean, kept, scope))
