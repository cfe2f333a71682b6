"""The KL between two mixed networks, with a share for each node.

KL = KL(p(d), q(d)) + sum_d p(d) KL(p(x | d), q(x | d)), for the discrete nodes d and the Gaussian
ones x. A Gaussian node's share is summed over only the discrete nodes that it depends on.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import CANCELLED, Floats, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.engine import DiscreteInference
from gbndsl.inference.distances import aligned
from gbndsl.inference.gaussian.batches import chunks
from gbndsl.inference.gaussian.engine import GaussianInference
from gbndsl.inference.gaussian.kl import compare, kl_shares
from gbndsl.inference.mixed.configurations import (
    Scope,
    States,
    batch_of,
    has_exact_rows,
    inherited_scopes,
    shape_of,
    states_at,
    switch_of,
    switches_of,
)
from gbndsl.inference.mixed.posterior import MixedPosterior, posterior_of
from gbndsl.inference.protocol import Divergence
from gbndsl.model import NO_EVIDENCE, Model

MOST_ONE_BY_ONE = 10_000


class NodeRows(NamedTuple):
    """A Gaussian node's numbers, to be broadcast over a scope; slopes are by parent."""

    intercepts: Floats
    variances: Floats
    slopes: dict[int, Floats]


def rows_of(model: Model, node: int, scope: Scope) -> NodeRows:
    part = model.gaussian
    parents = part.dag.parents_of(node).tolist()
    switching, intercepts, slopes, spreads = switch_of(model, node)

    def broadcast(numbers: Floats) -> Floats:
        return aligned(np.asarray(numbers), switching, scope)

    by_parent = {parent: broadcast(slopes[..., at]) for at, parent in enumerate(parents)}
    variances = spreads**2 if part.by_sd[node] else spreads
    return NodeRows(broadcast(intercepts), broadcast(variances), by_parent)


def changed_nodes(first: Model, second: Model) -> dict[int, list[int]]:
    """The Gaussian nodes whose equations differ, each with the parents whose slopes do."""
    change = compare(first.gaussian, second.gaussian)
    starts, columns = change.forms.starts.tolist(), change.forms.columns.tolist()
    found = {
        node: columns[starts[at] : starts[at + 1]] for at, node in enumerate(change.nodes.tolist())
    }
    same_graph = first.gaussian.dag is second.gaussian.dag
    for node in first.switches.keys() | second.switches.keys():
        untouched = found.pop(node, None) is None and same_graph
        if untouched and first.switches.get(node) is second.switches.get(node):
            continue
        scope = tuple(sorted({*switches_of(first, node), *switches_of(second, node)}))
        shape_of(first, scope)
        old, new = rows_of(first, node, scope), rows_of(second, node, scope)
        moved = [
            parent
            for parent in {**old.slopes, **new.slopes}
            if np.any(old.slopes.get(parent, 0.0) != new.slopes.get(parent, 0.0))
        ]
        if (
            moved
            or (old.intercepts != new.intercepts).any()
            or (old.variances != new.variances).any()
        ):
            found[node] = moved
    return found


def require_few(count: int, names: list[str]) -> None:
    """Refuses to compare too many configurations one by one."""
    if count > MOST_ONE_BY_ONE:
        raise GbnError(
            f"a variance of 0 near {spell_list(names)} means comparing {count:,} configurations "
            f"one by one; the limit is {MOST_ONE_BY_ONE:,}",
            hint="observe some of the discrete nodes above them",
        )


def joint_kl(first: Model, second: Model) -> Divergence:
    tables = DiscreteInference(first.discrete).kl(Model.of(second.discrete))
    equations = expected_kl(posterior_of(first, NO_EVIDENCE), second)
    shares = np.empty(len(first))
    shares[first.discrete_nodes], shares[first.gaussian_nodes] = tables.shares, equations.shares
    notes = (*equations.notes, *tables.notes)
    return Divergence(tables.value + equations.value, shares, notes, tables.error)


@np.errstate(all="ignore")
def expected_kl(posterior: MixedPosterior, second: Model) -> Divergence:
    """sum_d Pr(d | e) KL(p(x | d), q(x | d)), for a posterior with no Gaussian findings."""
    first, shares = posterior.model, np.zeros(len(second.gaussian))
    changed = changed_nodes(first, second)
    if not changed:
        return Divergence(0.0, shares)
    both = first.gaussian.dag.union(second.gaussian.dag)
    groups = _by_scope(posterior, second, changed)
    exact = [
        node for node in changed if has_exact_rows(first, [node]) or has_exact_rows(second, [node])
    ]
    one_by_one = bool(exact) and both.find_cycle() is not None
    if one_by_one:  # exact nodes that change places have only a total
        groups = {tuple(sorted({node for scope in groups for node in scope})): list(changed)}
    for scope in groups:
        shape_of(first, scope)
    for (scope, members), table in zip(groups.items(), posterior.tables(list(groups)), strict=True):
        if one_by_one:
            require_few(
                int(np.count_nonzero(table)), [first.gaussian.names[node] for node in exact]
            )
        nodes = np.flatnonzero(both.ancestors(members))
        for weights, found in _shares(
            posterior, second, nodes, members, scope, table.ravel(), one_by_one
        ):
            shares[nodes] += weights @ found.reshape(len(weights), -1)
    total = float(shares.sum())
    if math.isinf(total):
        names = spell_list(first.gaussian.names[node] for node in np.flatnonzero(np.isinf(shares)))
        note = (
            f"KL is infinite: in some row, one network fixes {names} exactly and the other differs."
        )
        return Divergence(total, shares, (note,))
    return Divergence(total if total > CANCELLED * np.abs(shares).sum() else 0.0, shares)


def _by_scope(
    posterior: MixedPosterior, second: Model, changed: dict[int, list[int]]
) -> dict[Scope, list[int]]:
    """The changed nodes by their shares' scope: their switches, and those above a moved slope."""
    first = posterior.model
    own = {node: posterior.scope(np.array([node])) for node in first.switches}
    moved = np.array([parent for parents in changed.values() for parent in parents], np.int64)
    inherited = inherited_scopes(first, first.gaussian.dag, own, moved)
    groups: dict[Scope, list[int]] = {}
    for node, parents in changed.items():
        scope = {*own.get(node, ()), *switches_of(second, node)} - posterior.settled.keys()
        scope = scope.union(*(inherited.get(parent, ()) for parent in parents))
        groups.setdefault(tuple(sorted(scope)), []).append(node)
    return groups


def _shares(
    posterior: MixedPosterior,
    second: Model,
    nodes: Ints,
    members: list[int],
    scope: Scope,
    table: Floats,
    one_by_one: bool,
) -> Iterator[tuple[Floats, Floats]]:
    """Some configurations' weights at a time, with the members' shares in each of them."""
    first, live = posterior.model, np.flatnonzero(table)
    size = len(nodes) + int(np.diff(first.gaussian.dag.starts)[nodes].sum())
    singles = (slice(at, at + 1) for at in range(len(live)))
    for some in singles if one_by_one else chunks(len(live), size):
        states: States = {**states_at(first, scope, live[some]), **posterior.settled}
        count = len(live[some])
        old, new = (batch_of(each, nodes, states, count).side_by_side() for each in (first, second))
        if one_by_one:
            yield table[live[some]], np.asarray(GaussianInference(old).kl(Model.of(new)).shares)
            continue
        change = compare(old, new)
        change = change.take(np.flatnonzero(np.isin(nodes, members)[change.nodes % len(nodes)]))
        shares = np.zeros(len(old))
        shares[change.nodes] = kl_shares(old, new, change).values
        yield table[live[some]], shares
