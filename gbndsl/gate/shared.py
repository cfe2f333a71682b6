"""The divergence of two versions over the nodes and states that they share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.engines import inference_for
from gbndsl.engines.protocol import Divergence
from gbndsl.gate.marginalising import over_the_same_nodes
from gbndsl.gate.rounding import settled
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianModel, Model, Reading
from gbndsl.model.parts import shared_names
from gbndsl.model.states import all_states, with_states
from gbndsl.names import spell


class Drift(NamedTuple):
    value: float
    by_node: dict[str, float]
    notes: tuple[str, ...]


def drift(
    old: Model,
    new: Model,
    targets: Sequence[str] | None = None,
    evidence: Evidence = NO_EVIDENCE,
    evidence_of: Model | None = None,
) -> Drift:
    """KL(old ‖ new), both in one version's terms. The evidence is indexed as `evidence_of`.

    Nodes that one version lacks are marginalised out, and the old version is taken given that
    none of its removed states occurs.
    """
    shared = shared_names(old, new)
    if not shared:
        return Drift(math.inf, {}, ("The versions have no node in common.",))
    asked_of = evidence_of or new
    states = all_states(old, new)
    remaining = {name: set(new.states_of(new.index[name])) for name in states}
    for name, kept in remaining.items():
        if kept.isdisjoint(old.states_of(old.index[name])):
            return Drift(math.inf, {}, (f"The versions have no state of {spell(name)} in common.",))
    # An intervention cuts arcs, so it must come before any node is marginalised out.
    first, second = (
        model.intervened(_reindexed(evidence, asked_of, model).forced)
        for model in (with_states(old, states), with_states(new, states))
    )
    first, second = over_the_same_nodes(first, second, shared)
    if isinstance(first, GaussianModel) and isinstance(second, GaussianModel):
        first = settled(first, second)
    known = _without_removed_states(_reindexed(evidence, asked_of, second), second, remaining)
    if targets is None and len(second) > len(shared):
        settled_names = {second.names[node] for node in known.settled}
        targets = [name for name in shared if name not in settled_names]
    found = _divergence(first, second, targets, known)
    return Drift(found.value, found.by_node(second.names) or {}, found.all_notes)


def _divergence(
    first: Model, second: Model, targets: Sequence[str] | None, evidence: Evidence
) -> Divergence:
    if targets is None and evidence.is_empty:
        return inference_for(first).kl(second)
    nodes = None if targets is None else np.array([second.index[name] for name in targets])
    return inference_for(first).divergence("kl", second, nodes, evidence)


def _reindexed(evidence: Evidence, source: Model, target: Model) -> Evidence:
    """The target has every state that the source has."""

    def node_of(node: int) -> int:
        return target.index[source.names[node]]

    def value_of(node: int, value: float) -> float:
        states = source.states_of(node)
        return target.state(node_of(node), states[int(value)]) if states else value

    likelihoods = {}
    for node, weights in evidence.likelihoods.items():
        by_state = dict(zip(source.states_of(node), weights.tolist(), strict=True))
        states = target.states_of(node_of(node))
        likelihoods[node_of(node)] = np.array([by_state.get(state, 0.0) for state in states])
    return Evidence(
        {node_of(node): value_of(node, value) for node, value in evidence.observed.items()},
        {node_of(node): value_of(node, value) for node, value in evidence.forced.items()},
        tuple(Reading(node_of(node), value, noise) for node, value, noise in evidence.readings),
        likelihoods,
    )


def _without_removed_states(
    evidence: Evidence, model: Model, remaining: dict[str, set[str]]
) -> Evidence:
    likelihoods = dict(evidence.likelihoods)
    for name, kept in remaining.items():
        node = model.index[name]
        mask = np.array([float(state in kept) for state in model.states_of(node)])
        if not mask.all() and node not in evidence.settled:
            likelihoods[node] = likelihoods.get(node, 1.0) * mask
    return evidence._replace(likelihoods=likelihoods)
