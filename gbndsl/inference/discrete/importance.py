"""The KL of removing each arc, and the mutual information of each node with some targets."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gbndsl.core.arrays import Floats, offsets
from gbndsl.inference.discrete.derivatives import (
    difference,
    family_slopes,
    rows_of,
    slopes_by_outcome,
)
from gbndsl.inference.discrete.divergence import kl, with_tables
from gbndsl.inference.discrete.factor_graph import after_do, factor_graph_of
from gbndsl.inference.discrete.noisy_max import folded, is_wide, removal_costs
from gbndsl.inference.discrete.posterior import joints, marginals
from gbndsl.inference.discrete.refit import table_from
from gbndsl.inference.discrete.sum_product import Impossible
from gbndsl.inference.distances import aligned, kl_terms
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.discrete import DiscreteBlock, independent_parents, table_fits


def influential_nodes(
    model: DiscreteBlock, evidence: Evidence, targets: Sequence[int] | None
) -> list[int]:
    """The nodes whose tables can move the targets' posterior, in a model already under `do`."""
    if targets is None:
        mask = np.ones(len(model), dtype=np.bool_)
    else:
        mask = model.dag.ancestors([*targets, *evidence.observed, *evidence.likelihoods])
    mask[list(evidence.forced)] = False
    return np.flatnonzero(mask).tolist()


def arc_costs(declared: DiscreteBlock, evidence: Evidence, targets: Sequence[int] | None) -> Floats:
    """For each arc, the KL between the posteriors with it and with its child refitted without it.

    Pr(outcome, e) = sum(table * its derivatives), so one set of derivatives serves every refit.
    NaN marks an arc into a noisy node that cannot be refitted without it.
    """
    dag, costs = declared.dag, np.zeros(declared.dag.arc_count)
    nodes = []
    for node in influential_nodes(after_do(declared, evidence), evidence, targets):
        if _is_best_kept_compact(declared, node):
            costs[dag.arcs_into(node)] = _compact_costs(declared, node, evidence, targets)
        elif dag.starts[node] < dag.starts[node + 1]:
            nodes.append(node)
    declared = with_tables(declared, nodes)
    model = after_do(declared, evidence)
    families = [[*dag.parents_of(node).tolist(), node] for node in nodes]
    priors = joints(factor_graph_of(declared), NO_EVIDENCE, [family[:-1] for family in families])
    if targets is None:
        outcomes = [family_slopes(model, evidence, nodes)]
    else:
        outcomes = list(slopes_by_outcome(model, factor_graph_of(model), evidence, targets))
    for node, family, prior in zip(nodes, families, priors, strict=True):
        table = declared.table(node)
        slopes = np.array([rows_of(each[node]).reshape(table.shape) for each in outcomes])
        axes = () if targets is None else tuple(range(1, slopes.ndim))
        before, joint = (slopes * table).sum(axis=axes), prior[..., None] * table
        for axis in range(len(family) - 1):
            scope = family[:axis] + family[axis + 1 :]
            refitted = aligned(table_from(declared, scope, joint.sum(axis=axis)), scope, family)
            costs[dag.starts[node] + axis] = _kl(before, (slopes * refitted).sum(axis=axes))
    return costs


def _is_best_kept_compact(model: DiscreteBlock, node: int) -> bool:
    return is_wide(model, node) and (
        not table_fits(model.conditionals[node].shape)
        or bool(independent_parents(model.dag, node).all())
    )


def _compact_costs(
    declared: DiscreteBlock, node: int, evidence: Evidence, targets: Sequence[int] | None
) -> Floats:
    """`arc_costs` for the arcs into a noisy-MAX that is not written out."""
    if targets is None and evidence.is_empty:
        return removal_costs(declared, node)
    model, parents = after_do(declared, evidence), declared.dag.parents_of(node).tolist()
    before = joints(factor_graph_of(model), evidence, [targets or [node]])[0]
    costs = np.full(len(parents), math.nan)
    for at in np.flatnonzero(independent_parents(declared.dag, node)).tolist():
        others = parents[:at] + parents[at + 1 :]
        edited = model.with_families({node: (others, folded(declared, node, others))})
        try:
            if targets is None:
                costs[at] = kl(model, edited, evidence)[0]
            else:
                costs[at] = _kl(before, joints(factor_graph_of(edited), evidence, [targets])[0])
        except Impossible:
            costs[at] = math.inf
    return costs


def _kl(before: Floats, after: Floats) -> float:
    """Between two sets of masses, each scaled to sum to 1."""
    if not after.any():
        return math.inf
    return float(_terms(before / before.sum(), after / after.sum()).sum())


def _terms(p: Floats, q: Floats) -> Floats:
    """`kl_terms`, but what has no influence scores 0, and not the square of a rounding error."""
    return np.where(difference(p, q) == 0, 0.0, kl_terms(p, q))


def information(model: DiscreteBlock, evidence: Evidence, targets: Sequence[int]) -> Floats:
    """I(X; T | e) = sum_t Pr(t | e) KL(Pr(X | t, e), Pr(X | e)), for each node X; T the targets."""
    network, nodes = factor_graph_of(model), np.arange(len(model))
    chances = joints(network, evidence, [targets])[0]
    overall = marginals(network, evidence, nodes)
    terms = np.zeros(len(overall))
    for states in np.argwhere(chances).tolist():
        observed = {**evidence.observed, **dict(zip(targets, states, strict=True))}
        knowing = marginals(network, evidence._replace(observed=observed), nodes)
        terms += _terms(chances[tuple(states)] * knowing, chances[tuple(states)] * overall)
    return np.add.reduceat(terms, offsets(model.cardinalities)[:-1])
