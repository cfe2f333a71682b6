"""The cost of removing each arc into a definition from a linear Gaussian prior, all at once.

Moving a definition d by 1 moves the equation of each noisy node k by w_kd, the sum over the paths
from d to k that pass only definitions. So d acts as a node of precision `P_d = sum_k w_kd^2 / v_k`.
"""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Bools, Floats
from gbndsl.core.dag import Dag
from gbndsl.inference.gaussian.adjoints import JointAdjoints
from gbndsl.inference.gaussian.analysis import AncestralPart, rank_two_arc_costs
from gbndsl.inference.gaussian.conditioning import condition
from gbndsl.inference.gaussian.regression import parent_residuals
from gbndsl.inference.gaussian.total_effects import held_intercepts
from gbndsl.model import Evidence, GaussianBlock

_SLIGHT = 1e-6  # of a precision: what is left when the evidence's share is taken off is rounding


@np.errstate(all="ignore")
def costs_into_definitions(model: GaussianBlock, evidence: Evidence) -> Floats:
    """A row of plain costs and one of refitted, of which only the arcs into definitions count.

    NaN marks those that only making the edit can tell.
    """
    if evidence.is_empty:
        return _prior_costs(model)
    part = AncestralPart(model, None, evidence)
    costs = rank_two_arc_costs(part, _DefinitionAdjoints(part, evidence))
    costs[0, (held_intercepts(model).lengths > 0)[model.dag.children]] = np.nan
    return costs


class _DefinitionAdjoints(JointAdjoints):
    """Each definition as a node of precision P, to which a reading of it adds its own."""

    def __init__(self, part: AncestralPart, evidence: Evidence) -> None:
        super().__init__(part.model, part.posterior, part.forced)
        acted, read = part.posterior.model, np.zeros(len(part.model))
        free = acted.definitions.copy()
        free[evidence.settled] = False
        for reading in evidence.readings:
            read[reading.node] += np.divide(1.0, reading.variance) * free[reading.node]
        found = _precisions(acted.replace(definitions=free), np.zeros_like(free), read)
        self._precisions = np.where(free & np.isfinite(found), found, np.nan)
        self._exact = np.zeros(len(free))
        effects = self._precisions - self._terms.information
        self._squared_own_effects = np.maximum(effects, 0.0)
        self._precisions[effects < _SLIGHT * self._precisions] = np.nan


def _prior_costs(model: GaussianBlock) -> Floats:
    """For an arc j -> d of coefficient b.

    Plain, it is `b^2 (Var(x_j) P_d + E(x_j)^2 M_d) / 2`, where M is P with the intercepts moved
    of the nodes that hold their means. Refitted, d gets noise and is marginalised out, which gives
    `ln(1 + b^2 Var(x_j | the other parents) P_d) / 2`.
    """
    parents, children, weights = model.dag.parents, model.dag.children, model.coefficients
    prior, held = condition(model), model.by_mean & (np.diff(model.dag.starts) > 0)
    precisions = of_means = _precisions(model, np.zeros_like(held))[children]
    if held.any():
        of_means = _precisions(model, held)[children]
    lost = np.empty(len(weights))
    for arcs, variances, _ in parent_residuals(model, prior, with_forms=False):
        lost[arcs] = weights[arcs] * variances * weights[arcs]
    plain = _times(weights * prior.variances[parents] * weights, precisions)
    plain += _times((weights * model.means[parents]) ** 2, of_means)
    return np.array([plain / 2, np.log1p(_times(lost, precisions)) / 2])


@np.errstate(all="ignore")
def rescaled_costs(model: GaussianBlock, switched: Bools, unit_costs: Floats) -> Floats:
    """The costs in a mixed prior, from those of the same arcs into a leaf of variance 1.

    Both depend only on second moments, so P multiplies the plain cost k, and makes a refitted one
    `ln(1 + (exp(2 k) - 1) P) / 2`. NaN where P depends on a switch, or a held mean would move.
    """
    dag, count = model.dag, len(model)
    passing = model.definitions[dag.parents]
    onward = Dag.from_arcs(count, dag.parents[passing], dag.children[passing])[0]
    unswitched = model.replace(
        coefficients=np.where(switched[dag.children], 0.0, model.coefficients),
        spreads=np.where(switched, 1.0, model.spreads),
    )
    precisions = _precisions(unswitched, np.zeros(count, dtype=np.bool_))
    precisions[onward.ancestors(np.flatnonzero(switched))] = np.nan
    plain, lost = (
        _times(each, precisions[dag.children])
        for each in (unit_costs[0], np.expm1(2 * unit_costs[1]))
    )
    plain[dag.ancestors(np.flatnonzero(model.by_mean))[dag.children]] = np.nan
    return np.array([plain, np.log1p(lost) / 2])


def _times(squares: Floats, precisions: Floats) -> Floats:
    return np.where((squares == 0) | (precisions == 0), 0.0, squares * precisions)


def _precisions(model: GaussianBlock, held: Bools, read: Floats | float = 0.0) -> Floats:
    """Infinite for a definition that moves the equation of an exact node."""
    is_exact = (model.variances == 0) & ~model.definitions
    weights = np.where(model.variances > 0, 1 / model.variances, read)
    found = _weighted_squares(model, held, weights)
    if is_exact.any():
        found = np.where(_weighted_squares(model, held, is_exact * 1.0) > 0, np.inf, found)
    return found


def _weighted_squares(model: GaussianBlock, held: Bools, weights: Floats) -> Floats:
    """`sum_k weights_k r_kd^2` for each definition d, where r_kd is how far it moves k's equation.

    That is the variance of y_d in a network with the arcs reversed, which takes one factorisation
    however long the chains of definitions are. A definition's y is the sum of its children's, each
    times its coefficient, and another node's is noise of variance `weights_k`.

    A `held` node cancels what reaches it through definitions, so its y is 0, but its intercept also
    moves against what comes through noisy nodes. A second layer z carries that back: noise at a
    held node, elsewhere the sum over the children, and a term in the y of a node that is not held.
    """
    count, dag, defined = len(model), model.dag, model.definitions
    into_y = defined[dag.parents]
    arcs = [(dag.children[into_y], dag.parents[into_y], model.coefficients[into_y])]
    variances = np.where(held, 0.0, weights)
    if held.any():
        into_z, joined = ~held[dag.parents], np.flatnonzero(~defined & ~held)
        ends = count + dag.children[into_z], count + dag.parents[into_z]
        arcs.append((*ends, model.coefficients[into_z]))
        arcs.append((count + joined, joined, np.ones(len(joined))))
        variances = np.append(variances, np.where(held, weights, 0.0))
    sources, sinks, coefficients = map(np.concatenate, zip(*arcs, strict=True))
    backward, order = Dag.from_arcs(len(variances), sources, sinks)
    names = [*model.names] * (len(variances) // count)
    block = GaussianBlock(names, backward, coefficients[order], np.zeros(len(names)), variances)
    return condition(block).variances[:count]
