"""The marginals that moved most between two versions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gbndsl.analysis.gate.records import Change
from gbndsl.analysis.gate.versions import Versions
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.dag import Dag
from gbndsl.inference import inference_for
from gbndsl.model import NO_EVIDENCE, GaussianBlock, Marginals, Model, Table
from gbndsl.model.alignment import snapped

FEW = 32
_LARGE = 1000
_BLOCK = 64
_MOST_STEPS = 20_000_000
# The root mean square of 32 normal draws is under half their sd, or over twice it, with
# probability 5e-6.
_DRAWS, _MARGIN = 32, 2.0
MOST_SHOWN = 5
_NEGLIGIBLE = 1e-12


def is_large(model: Model) -> bool:
    return not model.discrete and len(model) > _LARGE


def marginals_of(model: Model, nodes: Ints) -> Marginals:
    """A pass over the arcs for each node, where that is less work than a factorisation."""
    is_few = len(nodes) <= max(FEW, _MOST_STEPS // model.dag.size)
    if is_large(model) and is_few:
        return few_marginals(model.gaussian, nodes)
    return inference_for(model).marginals(nodes, NO_EVIDENCE)


@np.errstate(all="ignore")
def few_marginals(model: GaussianBlock, nodes: Ints) -> Marginals:
    """Var x_j = sum_i v_i T[i, j]^2 with T = (I - B)^-1."""
    effects = np.zeros((len(model), len(nodes)))
    effects[nodes, np.arange(len(nodes))] = 1.0
    _pass_up(model.dag, model.coefficients, model.dag.order, effects)
    variances = model.variances @ np.square(effects, out=effects)
    return Marginals(model, nodes, model.means[nodes], variances)


@np.errstate(all="ignore")
def movement_bounds(old: GaussianBlock, theirs: Ints, new: GaussianBlock, ours: Ints) -> Floats:
    """For each pair of nodes, an upper bound on hypot(change of mean, change of sd) / old sd.

    If x and y are driven by the same noises, |sd y - sd x| <= sd(y - x). That sd and the old one
    are estimated from a few draws, with a margin.
    """
    generator = np.random.default_rng(0)
    first, second = (generator.standard_normal((len(each), _DRAWS)) for each in (old, new))
    second[ours] = first[theirs]
    for model, draws in ((old, first), (new, second)):
        draws *= np.sqrt(model.variances)[:, None]
        turned, origin = model.dag.outgoing
        _pass_up(turned, model.coefficients[origin], model.dag.order[::-1], draws)
    widening = _MARGIN * np.sqrt(np.square(second[ours] - first[theirs]).mean(axis=1))
    least = np.maximum(np.square(first[theirs]).mean(axis=1) / _MARGIN**2, old.variances[theirs])
    steps = np.hypot(new.means[ours] - old.means[theirs], widening)
    return np.where(steps == 0, 0.0, np.nan_to_num(steps / np.sqrt(least), nan=np.inf))


def _pass_up(dag: Dag, coefficients: Floats, order: Ints, values: Floats) -> None:
    """Replace `values` by (I - B)^-1 values, solved in dense blocks from the end of the order."""
    dag, origin = dag.renumbered(order)
    coefficients = coefficients[origin]
    for start in reversed(range(0, len(order), _BLOCK)):
        nodes = order[start : start + _BLOCK]
        if not values[nodes].any():
            continue
        arcs = slice(dag.starts[start], dag.starts[start + len(nodes)])
        parents, columns = dag.parents[arcs], dag.children[arcs] - start
        sources, rows = np.unique(parents, return_inverse=True)
        weights = np.zeros((len(sources), len(nodes)))
        weights[rows, columns] = coefficients[arcs]
        inside = sources >= start
        block = np.eye(len(nodes))
        block[sources[inside] - start] -= weights[inside]
        values[nodes] = solved = np.linalg.solve(block, values[nodes])
        values[order[sources[~inside]]] += weights[~inside] @ solved


def moved_marginals(versions: Versions, changes: Iterable[Change]) -> Table:
    """Ranked by the change in a probability, or in a mean and sd as a part of the old sd."""
    before, after = versions.before, versions.after
    edited = {name for change in changes for name in change.altered}
    sources = [after.index[name] for name in edited if name in after.index]
    if not sources:
        return Table({})
    theirs, ours = versions.shared_nodes
    chosen = np.flatnonzero(after.dag.descendants(sources)[ours])
    if is_large(before) and is_large(after) and len(chosen) > FEW:
        was, now = _screened(versions, chosen)
    else:
        was, now = marginals_of(before, theirs[chosen]), marginals_of(after, ours[chosen])
    ours = now.nodes
    is_discrete = after.cardinalities[ours] > 0
    ranked = _moments(was, now, ours[~is_discrete]) + _probabilities(was, now, ours[is_discrete])
    ranked.sort(key=lambda pair: -pair[0])
    rows = [row for distance, row in ranked[:MOST_SHOWN] if distance > _NEGLIGIBLE]
    keys = dict.fromkeys(key for row in rows for key in row)
    return Table({key: [row.get(key) for row in rows] for key in keys}, "Marginals that moved most")


def _screened(versions: Versions, chosen: Ints) -> tuple[Marginals, Marginals]:
    """Of these shared nodes, the likeliest few, and any whose bound says that it may beat them."""
    before, after = versions.before, versions.after
    theirs, ours = versions.shared_nodes

    def marginals(some: Ints) -> tuple[Marginals, Marginals]:
        return marginals_of(before, theirs[some]), marginals_of(after, ours[some])

    bounds = movement_bounds(before.gaussian, theirs, after.gaussian, ours)
    chosen = chosen[np.argsort(-bounds[chosen], kind="stable")]
    found = marginals(np.sort(chosen[:FEW]))
    least_shown = max(np.sort(_distances(*found))[-MOST_SHOWN], _NEGLIGIBLE)
    rivals = chosen[bounds[chosen] > least_shown]
    return found if len(rivals) <= FEW else marginals(np.sort(rivals))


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
        for at in np.argsort(-distances, kind="stable")[:MOST_SHOWN].tolist()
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
