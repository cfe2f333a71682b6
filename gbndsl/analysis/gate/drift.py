"""How far two versions are apart, over the nodes and states that they share: in KL, and by node."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gbndsl.analysis.gate.records import Change
from gbndsl.analysis.gate.versions import Versions
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell
from gbndsl.inference import inference_for
from gbndsl.inference.protocol import Divergence
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock, Marginals, Model, Reading, Table
from gbndsl.model.alignment import all_states, snapped, with_states, without_rounding
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.network import in_order, shared_names

_WIDEST_REFITTED_FAMILY = 64
_FEW = 32
_MOST_SHOWN = 5
_NEGLIGIBLE = 1e-12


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
    first, second = _over_the_same_nodes(first, second, shared)
    first = without_rounding(first, second)
    known = _without_removed_states(_reindexed(evidence, asked_of, second), second, remaining)
    if targets is None and len(second) > len(shared):
        settled_names = {second.names[node] for node in known.settled}
        targets = [name for name in shared if name not in settled_names]
    found = _divergence(first, second, targets, known)
    return Drift(found.value, found.by_node(second.names) or {}, found.all_notes)


def moved_marginals(versions: Versions, changes: Iterable[Change]) -> Table:
    """Ranked by the change in a probability, or in a mean and sd as a part of the old sd."""
    after = versions.after
    edited = {name for change in changes for name in change.altered}
    sources = [after.index[name] for name in edited if name in after.index]
    if not sources:
        return Table({})
    chosen = np.flatnonzero(after.dag.descendants(sources)[versions.shared_nodes[1]])
    was, now = _likeliest(versions, chosen)
    ours = now.nodes
    is_discrete = after.cardinalities[ours] > 0
    ranked = _moments(was, now, ours[~is_discrete]) + _probabilities(was, now, ours[is_discrete])
    ranked.sort(key=lambda pair: -pair[0])
    rows = [row for distance, row in ranked[:_MOST_SHOWN] if distance > _NEGLIGIBLE]
    keys = dict.fromkeys(key for row in rows for key in row)
    return Table({key: [row.get(key) for row in rows] for key in keys}, "Marginals that moved most")


def _over_the_same_nodes(old: Model, new: Model, shared: list[str]) -> tuple[Model, Model]:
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
    discrete, gaussian, switches = model.discrete, model.gaussian, model.switches

    def own(names: Sequence[str]) -> list[str]:
        return [name if name in common else f"{name} ({side})" for name in names]

    def extra(names: Sequence[str]) -> list[str]:
        return [f"{name} ({far_side})" for name in names if name not in common]

    def extended(dag: Dag, count: int) -> Dag:
        return Dag(np.append(dag.starts, np.full(count, dag.arc_count)), dag.parents)

    tables, equations = extra(other.discrete.names), extra(other.gaussian.names)
    pairs = zip(other.discrete.names, other.discrete.states, strict=True)
    states = [each for name, each in pairs if name not in common]
    ones = np.ones(len(equations))
    return Model(
        own(model.names) + tables + equations,
        DiscreteBlock(
            own(discrete.names) + tables,
            extended(discrete.dag, len(tables)),
            [*discrete.states, *states],
            [*discrete.conditionals, *(np.full(len(each), 1 / len(each)) for each in states)],
        ),
        GaussianBlock(
            own(gaussian.names) + equations,
            extended(gaussian.dag, len(equations)),
            gaussian.coefficients,
            np.append(gaussian.locations, ones),
            np.append(gaussian.spreads, ones),
            np.append(gaussian.by_mean, ones == 0),
            np.append(gaussian.by_sd, ones == 0),
        ),
        switches,
    )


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


def _likeliest(versions: Versions, chosen: Ints) -> tuple[Marginals, Marginals]:
    """Of these shared nodes, the likeliest few, and any whose bound says that it may beat them."""
    before, after = inference_for(versions.before), inference_for(versions.after)
    theirs, ours = versions.shared_nodes

    def marginals(some: Ints) -> tuple[Marginals, Marginals]:
        return before.prior_marginals(theirs[some]), after.prior_marginals(ours[some])

    bounds = before.movement_bounds(theirs, versions.after, ours) if len(chosen) > _FEW else None
    if bounds is None:
        return marginals(chosen)
    chosen = chosen[np.argsort(-bounds[chosen], kind="stable")]
    found = marginals(np.sort(chosen[:_FEW]))
    least_shown = max(np.sort(_distances(*found))[-_MOST_SHOWN], _NEGLIGIBLE)
    rivals = chosen[bounds[chosen] > least_shown]
    return found if len(rivals) <= _FEW else marginals(np.sort(rivals))


@np.errstate(all="ignore")
def _distances(was: Marginals, now: Marginals) -> Floats:
    """hypot(change of mean, change of sd) / old sd. Rounding is no change."""
    old_sd = np.sqrt(was.variances)
    shifts = snapped(now.means, was.means) - was.means
    distances: Floats = np.hypot(shifts, np.sqrt(now.variances) - old_sd) / old_sd
    return np.where(np.isnan(distances), 0.0, distances)


def _moments(was: Marginals, now: Marginals, nodes: Ints) -> list[tuple[float, dict[str, Any]]]:
    old_sd, new_sd = np.sqrt(was.variances), np.sqrt(now.variances)
    distances = _distances(was, now)
    columns = {"old mean": was.means, "new mean": now.means, "old sd": old_sd, "new sd": new_sd}
    return [
        (
            float(distances[at]),
            {"node": now.model.names[nodes[at]]} | {k: float(v[at]) for k, v in columns.items()},
        )
        for at in np.argsort(-distances, kind="stable")[:_MOST_SHOWN].tolist()
    ]


def _probabilities(
    was: Marginals, now: Marginals, nodes: Ints
) -> list[tuple[float, dict[str, Any]]]:
    ranked = []
    for name in (now.model.names[node] for node in nodes.tolist()):
        old, new = was[name], now[name]
        steps = {state: abs(new.get(state, 0.0) - old.get(state, 0.0)) for state in {**new, **old}}
        largest = max(steps.values())
        state = next(state for state, step in steps.items() if step >= largest * (1 - 1e-9))
        probabilities = {"old P": old.get(state, 0.0), "new P": new.get(state, 0.0)}
        ranked.append((largest, {"node": name, "state": state, **probabilities}))
    return ranked
