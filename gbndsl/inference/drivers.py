"""Each source's exact share of a node's variance, Var(E[X | source]) / Var(X), on linear nodes."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Floats, Ints, indices
from gbndsl.core.diagnostics import Intractable
from gbndsl.inference.questions import Inference
from gbndsl.model import Evidence, Model
from gbndsl.model.evidence import nodes_in


def linear_drivers(model: Model, target: int, evidence: Evidence) -> tuple[Ints, Floats] | None:
    """For a Gaussian network, Cov(X, e)^2 / (Var(e) Var(X)) for each node's noise e.

    With no evidence that is (total effect)^2 Var(e) / Var(X). None if X has no variance.
    """
    block = model.gaussian.intervened(evidence.forced)
    dag, above = block.dag, block.dag.ancestors([target])
    if evidence._replace(forced={}).is_empty:
        effects = np.zeros(len(block))
        effects[target] = 1.0
        with np.errstate(all="ignore"):
            for node in dag.order[above[dag.order]][::-1].tolist():
                arcs = dag.arcs_into(node)
                effects[dag.parents[arcs]] += effects[node] * block.coefficients[arcs]
            nodes = np.flatnonzero(above & (block.variances > 0))
            parts = effects[nodes] ** 2 * block.variances[nodes]
            return (nodes, parts / parts.sum()) if parts.any() else None
    seen = [*evidence.observed, *(each.node for each in evidence.readings)]
    kept = np.flatnonzero(above | dag.ancestors(seen))
    covariance = Inference(model, with_means=False).joint(kept, evidence).covariance
    assert covariance is not None
    own, nodes = kept.searchsorted(target), kept[block.variances[kept] > 0]
    if not covariance[own, own]:
        return None
    shares = np.zeros(len(nodes))
    for at, node in enumerate(nodes.tolist()):
        family = kept.searchsorted(np.append(dag.parents_of(node), node))
        form = np.append(-block.coefficients[dag.arcs_into(node)], 1.0)
        cells = covariance[np.ix_(family, family)]
        if (variance := form @ cells @ form) > 1e-13 * (abs(form) @ abs(cells) @ abs(form)):
            shares[at] = (form @ covariance[family, own]) ** 2 / variance / covariance[own, own]
    return nodes, np.minimum(shares, 1.0)


def mixture_drivers(model: Model, target: int, evidence: Evidence) -> tuple[Ints, Floats] | None:
    """As `linear_drivers` for a mixed network, whose evidence must be on discrete nodes.

    X is linear in each noise's score z, so E[X | z] = b z, where b is what the mean gains when
    that node's intercepts rise by its sds. A discrete node gives the variance of E[X | state].
    """
    if not model.is_discrete[nodes_in(evidence._replace(forced={}))].all():
        raise Intractable("the drivers of a mixture have no closed form given this evidence")
    model, evidence = model.intervened(evidence.forced), evidence._replace(forced={})
    asked, exact = indices([target]), Inference(model)
    whole = exact.marginals(asked, evidence)
    if not whole.variances[0]:
        return None

    def gain(other: Model, given: Evidence) -> float:
        return float(Inference(other).marginals(asked, given).means[0] - whole.means[0])

    parts: dict[int, float] = {}
    block = model.gaussian.replace(locations=model.gaussian.intercepts, by_mean=None)
    for node in np.flatnonzero(model.dag.ancestors(asked) & ~model.definitions).tolist():
        local = int(model.local[node])
        if model.is_discrete[node]:
            chances = exact.marginals(indices([node]), evidence).probabilities
            if len(states := np.flatnonzero(chances).tolist()) > 1:
                cases = (evidence._replace(observed={**evidence.observed, node: x}) for x in states)
                gains = [gain(model, case) for case in cases]
                parts[node] = float(chances[states] @ np.square(gains))
        elif (own := model.numbers_of(local)).spreads.any():
            sds = own.spreads if block.by_sd[local] else np.sqrt(own.spreads)
            if own.parents:
                raised = {**model.switches, local: own._replace(intercepts=own.intercepts + sds)}
                moved = model.with_blocks(switches=raised)
            else:
                locations = block.locations + sds * (np.arange(len(block)) == local)
                moved = model.with_blocks(gaussian=block.replace(locations=locations))
            parts[node] = gain(moved, evidence) ** 2
    return indices(parts), np.minimum(np.array(list(parts.values())) / whole.variances[0], 1.0)
