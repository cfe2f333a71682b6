"""The KL of each edit to a Gaussian node's numbers, made alone to the old network.

An edit that adds d x to a node's equation, where x is a parent or the constant 1, costs
d^2 E(x^2) / 2v, averaged over the rows that it is made in. In a node that holds its mean, a
parent counts from its own mean. If the node's mean moves by s, the nodes below that hold their
means give up s^2 h / 2 more: see `_held_precisions`. A variance that goes from v to w costs
[v / w - 1 + ln(w / v)] / 2.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.arrays import Bools, Floats, Ints, indices
from gbndsl.engines import rows_for
from gbndsl.gate.numbers import numbers_by_row
from gbndsl.gate.records import Change
from gbndsl.gate.rows import Layout
from gbndsl.gate.screening import marginals_of
from gbndsl.gate.versions import Versions
from gbndsl.gaussian.kl import excess_over_log
from gbndsl.graph import Dag
from gbndsl.model import GaussianModel, Model
from gbndsl.model.dataset import MISSING_STATE, DataSet
from gbndsl.model.parameters import Kind
from gbndsl.model.parts import Parts

SPREADS = ("variance", "sd")


def in_new_forms(versions: Versions) -> GaussianModel:
    """The old Gaussian part, each node holding its mean or its intercept as it now does."""
    _, old, switches = Parts.of(versions.before)
    new = Parts.of(versions.after).gaussian
    by_mean = new.by_mean
    if old.names != new.names:
        now = indices(new.index.get(name, -1) for name in old.names)
        by_mean = np.append(by_mean, False)[now]
    if switches:
        by_mean = by_mean & ~old.dag.descendants(list(switches))
    if np.array_equal(by_mean, old.by_mean):
        return old
    return old.replace(locations=np.where(by_mean, old.means, old.intercepts), by_mean=by_mean)


@np.errstate(all="ignore")
def plain_costs(versions: Versions, changes: Sequence[Change]) -> Floats:
    """For edits to nodes without discrete parents, all at once."""
    old, before = in_new_forms(versions), versions.before
    nodes = indices(old.index[each.node] for each in changes)
    parents = indices(-1 if each.parent is None else before.index[each.parent] for each in changes)
    was, becomes = np.array([(each.old or 0.0, each.new or 0.0) for each in changes]).T
    means, variances = np.ones(len(changes)), np.zeros(len(changes))
    if (is_arc := parents >= 0).any():
        sources, places = np.unique(parents[is_arc], return_inverse=True)
        found = marginals_of(before, sources)
        means[is_arc], variances[is_arc] = found.means[places], found.variances[places]
    is_spread = np.array([each.kind in SPREADS for each in changes])
    shifts = np.where(is_spread | (is_arc & old.by_mean[nodes]), 0.0, (becomes - was) * means)
    costs = _residual_costs(shifts**2 + (becomes - was) ** 2 * variances, old.variances[nodes])
    if (moves := shifts != 0).any():
        costs[moves] += shifts[moves] ** 2 * _held_precisions(old, nodes[moves]) / 2
    by_sd = np.array([each.kind == "sd" for each in changes])
    return np.where(is_spread, _spread_costs(was, becomes, by_sd), costs)


@np.errstate(all="ignore")
def switched_costs(versions: Versions, changes: Sequence[Change]) -> Floats:
    """For edits to one node, which has the same discrete parents in both versions."""
    before, after, name = versions.before, versions.after, changes[0].node
    layout = Layout.between(versions, after.index[name])
    assert layout is not None
    earlier, later = (numbers_by_row(model, name, by_sd=False) for model in (before, after))
    noises = layout.old_rows(earlier[Kind.VARIANCE, ""])
    parents = list(dict.fromkeys(each.parent for each in changes if each.parent is not None))
    weights, squares = _row_moments(before, name, parents)
    weights, costs = weights[layout.old_positions], np.empty(len(changes))
    for at, change in enumerate(changes):
        rows = slice(None) if change.row < 0 else np.searchsorted(layout.rows, [change.row])
        was, becomes = np.array([[change.old or 0.0], [change.new or 0.0]])
        if change.kind == "arc added":
            becomes = later[Kind.ARC, change.parent or ""].reshape(-1)[layout.rows]
        elif change.kind == "arc removed":
            was = layout.old_rows(earlier[Kind.ARC, change.parent or ""])
        if change.kind in SPREADS:
            terms = _spread_costs(was, becomes, np.array(change.kind == "sd"))
        else:
            size = (
                1 if change.parent is None else squares[change.parent][layout.old_positions[rows]]
            )
            terms = _residual_costs((becomes - was) ** 2 * size, noises[rows])
        costs[at] = np.where(weights[rows] > 0, weights[rows] * terms, 0.0).sum()
    return costs


def _residual_costs(squares: Floats, variances: Floats) -> Floats:
    return np.where(squares == 0, 0.0, squares / variances / 2)


def _spread_costs(was: Floats, becomes: Floats, by_sd: Bools) -> Floats:
    step, ratio = (was - becomes) / becomes, was / becomes
    costs = excess_over_log(np.where(by_sd, step * (1 + ratio), step), ratio ** (1 + by_sd)) / 2
    return np.where((was == 0) | (becomes == 0), np.inf, costs)


def _held_precisions(model: GaussianModel, nodes: Ints) -> Floats:
    """h_j = sum_k T[j, k]^2 / v_k, over the nodes k that hold their means.

    T is the effect through nodes that do not. So h_j is the variance of j in the network with
    its arcs turned round, where each held k sends up noise of variance 1 / v_k and nothing else.
    """
    dag, count = model.dag, len(model)
    is_held = model.by_mean[dag.children]
    if not is_held.any():
        return np.zeros(len(nodes))
    asked, places = np.unique(nodes, return_inverse=True)
    kept = np.flatnonzero(dag.ancestors(np.flatnonzero(model.by_mean))[dag.children])
    sources = (dag.children + count * is_held)[kept]
    turned, origin = Dag.from_arcs(2 * count, sources, dag.parents[kept])

    def variances(noises: Floats) -> Floats:
        spreads, zeros = np.append(np.zeros(count), noises), np.zeros(2 * count)
        coefficients, by_mean = model.coefficients[kept][origin], zeros == 0
        network = GaussianModel(model.names * 2, turned, coefficients, zeros, spreads, by_mean)
        return marginals_of(network, asked).variances[places]

    is_exact = model.variances == 0
    found = variances(np.where(is_exact, 0.0, 1 / model.variances))
    if (is_exact & model.by_mean).any():
        found[variances(is_exact.astype(np.float64)) > 0] = np.inf
    return found


def _row_moments(model: Model, name: str, parents: list[str]) -> tuple[Floats, dict[str, Floats]]:
    """The probability of each of a node's rows, and the mean square of each parent given it."""
    switches = model.discrete_parents(model.index[name])
    shape = model.cardinalities[switches].tolist()
    rows = np.indices(shape, dtype=np.int32).reshape(len(shape), -1)
    states = tuple(map(model.states_of, range(len(model))))
    unknown = np.full(rows.shape[1], np.nan), np.full(rows.shape[1], MISSING_STATE, np.int32)
    known = dict(zip(switches.tolist(), rows, strict=True))
    columns = tuple(known.get(node, unknown[bool(each)]) for node, each in enumerate(states))
    targets = indices(model.index[each] for each in parents)
    found = rows_for(model).predict(DataSet(model.names, states, columns), targets)
    squares = (moments[:, 0] ** 2 + moments[:, 1] for moments in found.posteriors)
    return np.exp(found.log_likelihood), dict(zip(parents, squares, strict=True))
