"""One version's network in the other's names and units."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.gate.renaming import Renaming
from gbndsl.model import GaussianModel, Model
from gbndsl.model.discrete import DiscreteModel
from gbndsl.model.mixed import Switch
from gbndsl.model.parts import Parts


def translated(model: Model, renaming: Renaming) -> Model:
    """The same distribution, under the other names and in the other units."""
    if not renaming.nodes and not renaming.states:
        return model
    discrete, gaussian, switches = Parts.of(model)
    rename = _unique_names(model.names, renaming)
    states = [
        tuple(renames[state].name if state in renames else state for state in own)
        for own, renames in zip(
            discrete.states, (renaming.states.get(name, {}) for name in discrete.names), strict=True
        )
    ]
    scales, offsets = np.ones(len(gaussian)), np.zeros(len(gaussian))
    for name in renaming.nodes.keys() & gaussian.index.keys():
        _, scales[gaussian.index[name]], offsets[gaussian.index[name]], _ = renaming.nodes[name]
    with np.errstate(all="ignore"):  # the engines report overflow, with the node
        converted = _converted(gaussian, scales, offsets)
        switches = {
            node: _converted_switch(switch, gaussian, node, scales, offsets)
            for node, switch in switches.items()
        }
    discrete_names = [rename[name] for name in discrete.names]
    return Parts(
        DiscreteModel(discrete_names, discrete.dag, states, discrete.conditionals),
        converted.replace(names=[rename[name] for name in gaussian.names]),
        switches,
    ).whole([rename[name] for name in model.names])


def _unique_names(names: Sequence[str], renaming: Renaming) -> dict[str, str]:
    """A node of this version alone steps aside when a renamed node takes its name."""
    taken = {rename.name for rename in renaming.nodes.values()}
    return {
        name: f"{name}\0"
        if name in taken and name not in renaming.nodes
        else renaming.name_of(name)
        for name in names
    }


def _converted(model: GaussianModel, scales: Floats, offsets: Floats) -> GaussianModel:
    dag = model.dag
    coefficients = model.coefficients * scales[dag.children] / scales[dag.parents]
    inherited = np.bincount(dag.children, coefficients * offsets[dag.parents], len(model))
    return model.replace(
        coefficients=coefficients,
        locations=scales * model.locations + offsets - np.where(model.by_mean, 0.0, inherited),
        spreads=model.spreads * np.where(model.by_sd, np.abs(scales), scales**2),
    )


def _converted_switch(
    switch: Switch, model: GaussianModel, node: int, scales: Floats, offsets: Floats
) -> Switch:
    parents, scale = model.dag.parents_of(node), scales[node]
    coefficients = switch.coefficients * scale / scales[parents]
    return switch._replace(
        intercepts=scale * switch.intercepts + offsets[node] - coefficients @ offsets[parents],
        coefficients=coefficients,
        spreads=switch.spreads * (abs(scale) if model.by_sd[node] else scale**2),
    )
