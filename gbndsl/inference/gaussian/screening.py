"""The prior of a large network for a few nodes, and bounds that say which few to look at.

Both are triangular solves with some tens of columns. Done in dense blocks, those take less time
than loading the compiled sweeps of `total_effects`, which a single comparison would not repay.
"""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.dag import Dag
from gbndsl.model import GaussianBlock, Marginals

_BLOCK = 64
_FEW, _MOST_STEPS = 32, 20_000_000
# The root mean square of 32 normal draws is under half their sd, or over twice it, with
# probability 5e-6.
_DRAWS, _MARGIN = 32, 2.0


def are_few(model: GaussianBlock, nodes: Ints) -> bool:
    """Whether a pass over the arcs for each node is less work than a factorisation."""
    return len(nodes) <= max(_FEW, _MOST_STEPS // model.dag.size)


@np.errstate(all="ignore")
def few_marginals(model: GaussianBlock, nodes: Ints) -> Marginals:
    """Var x_j = sum_i v_i T[i, j]^2 with T = (I - B)^-1."""
    effects = np.zeros((len(model), len(nodes)))
    effects[nodes, np.arange(len(nodes))] = 1.0
    _back_substitute(model.dag, model.coefficients, model.dag.order, effects)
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
        _back_substitute(turned, model.coefficients[origin], model.dag.order[::-1], draws)
    widening = _MARGIN * np.sqrt(np.square(second[ours] - first[theirs]).mean(axis=1))
    least = np.maximum(np.square(first[theirs]).mean(axis=1) / _MARGIN**2, old.variances[theirs])
    steps = np.hypot(new.means[ours] - old.means[theirs], widening)
    return np.where(steps == 0, 0.0, np.nan_to_num(steps / np.sqrt(least), nan=np.inf))


def _back_substitute(dag: Dag, coefficients: Floats, order: Ints, values: Floats) -> None:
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
