"""A network with correlated normal noises, as one with the same nodes and joint but more arcs.

A linear node's noise is r_i = x_i - c_i - b_i x. Take a group's nodes parents first, and factor
the covariance of their noises as L D L', with L unit lower triangular. Then the (L^-1 r)_i are
independent with variances D_i, so node i gains the earlier nodes, and their parents, as parents.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Floats
from gbndsl.inference.mixed.configurations import rows_of, switches_of
from gbndsl.inference.mixed.exact.polynomials import Algebra, Inapplicable
from gbndsl.model import Model
from gbndsl.model.families import Equation, with_families
from gbndsl.model.general import Correlated

_SINGULAR = 2e-15  # for each node of a group: a share of a variance that is only rounding


def uncorrelated(model: Model) -> Model:
    """Any `do` must come first. A group stays if it has a general node, or very many switches."""
    if not model.correlations:
        return model
    return model.derived(uncorrelated, lambda: _uncorrelated(model))


def by_intercepts(model: Model) -> Model:
    """The same network, in which any node may gain a switch."""
    block = model.gaussian
    if not block.by_mean.any():
        return model
    return model.with_blocks(gaussian=block.replace(locations=block.intercepts, by_mean=None))


def _uncorrelated(model: Model) -> Model:
    dag = model.dag
    is_above = dag.ancestors([node for group in model.correlations for node in group.nodes])
    depths = np.zeros(len(model), dtype=np.int64)
    for node in dag.order[is_above[dag.order]].tolist():
        depths[node] = depths[dag.parents_of(node)].max(initial=0) + 1
    if model.discrete or model.general:
        model = by_intercepts(model)
    equations: dict[int, Equation] = {}
    left = []
    for group in model.correlations:
        if model.general.keys().isdisjoint(group.nodes):
            with suppress(Inapplicable):
                order = sorted(group.nodes, key=lambda node: (depths[node], model.names[node]))
                equations |= _equations(model, group, order)
                continue
        left.append(group)
    rewired = with_families(model, equations)
    return Model(
        model.names, rewired.discrete, rewired.gaussian, rewired.switches, model.general, left
    )


def _equations(model: Model, group: Correlated, order: Sequence[int]) -> dict[int, Equation]:
    block, nodes, algebra = model.gaussian, model.local[list(order)].tolist(), Algebra(model, {})
    place = {node: at for at, node in enumerate(group.nodes)}
    matrix = group.matrix[np.ix_(*[[place[node] for node in order]] * 2)]
    scope = algebra.union(switches_of(model, node) for node in nodes)
    rows = [rows_of(model, node, scope) for node in nodes]
    inputs = list(dict.fromkeys([*(parent for row in rows for parent in row.slopes), *nodes]))
    column, shape = {node: at for at, node in enumerate(inputs)}, algebra.shape(scope)
    cells = np.prod(shape) * len(nodes) * len(inputs)
    limits.require_memory(40.0 * cells, f"a group of {len(nodes):,} correlated nodes")
    own = np.zeros((*shape, len(nodes), len(inputs) + 1))  # coefficients, and then the intercept
    sds = np.empty((*shape, len(nodes)))
    for at, row in enumerate(rows):
        own[..., at, -1], sds[..., at] = row.intercepts, np.sqrt(row.variances)
        for parent, slopes in row.slopes.items():
            own[..., at, column[parent]] = slopes
    noises = -own
    noises[..., range(len(nodes)), [column[node] for node in nodes]] += 1
    scores = noises / np.where(sds > 0, sds, np.inf)[..., None]
    for pattern in np.unique((sds > 0).reshape(-1, len(nodes)), axis=0):
        slopes, shares = _regressions(matrix * np.outer(pattern, pattern))
        chosen = ((sds > 0) == pattern).all(axis=-1)
        own[chosen] += sds[chosen][..., None] * (slopes @ scores[chosen])
        sds[chosen] *= np.sqrt(shares)
    found = {}
    for at, (node, row) in enumerate(zip(nodes, rows, strict=True)):
        numbers = np.concatenate([own[..., at, :], sds[..., at, None]], axis=-1)
        varies = [
            switch in switches_of(model, node) or bool(np.ptp(numbers, axis=axis).any())
            for axis, switch in enumerate(scope)
        ]
        numbers = np.moveaxis(numbers[tuple(slice(None) if x else 0 for x in varies)], -1, 0)
        is_parent = numbers[:-2].reshape(len(inputs), -1).any(axis=1)
        parents = dict.fromkeys([*row.slopes, *(inputs[k] for k in np.flatnonzero(is_parent))])
        found[order[at]] = Equation(
            block.locations[node] if block.by_mean[node] else numbers[-2],
            numbers[-1] if block.by_sd[node] else numbers[-1] ** 2,
            {int(model.gaussian_nodes[parent]): numbers[column[parent]] for parent in parents},
            bool(block.by_mean[node]),
            bool(block.by_sd[node]),
            tuple(int(model.discrete_nodes[s]) for s, x in zip(scope, varies, strict=True) if x),
        )
    return found


def _regressions(matrix: Floats) -> tuple[Floats, Floats]:
    """I - L^-1 and D: each score's slopes on the earlier ones, and the variance that they leave."""
    count = len(matrix)
    inverse, left = np.eye(count), np.zeros(count)
    for at in range(count):
        shared = inverse[:at, :at] @ matrix[:at, at]
        slopes = shared / np.where(left[:at] > 0, left[:at], np.inf)
        inverse[at, :at] = -slopes @ inverse[:at, :at]
        rest = matrix[at, at] - slopes @ shared
        left[at] = rest if rest > _SINGULAR * count else 0.0
    return np.eye(count) - inverse, left
