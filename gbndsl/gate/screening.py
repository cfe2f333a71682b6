"""In a large Gaussian network: the few marginals worth showing, without factoring it twice."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.graph import Dag
from gbndsl.model import GaussianModel, Marginals

NEAREST, SHIFTED = 24, 8
_BLOCK = 64


def candidates(dag: Dag, edited: Sequence[int], shifts: Floats) -> list[int]:
    """The nodes nearest below the first edits, and those with the largest shift."""
    found = list(dict.fromkeys(edited))[: NEAREST // 2]
    for node in found:  # breadth first: the list grows while it is walked
        children = [each for each in dag.children_of(node)[:NEAREST].tolist() if each not in found]
        found += children[: NEAREST - len(found)]
    largest = np.argsort(-shifts, kind="stable")[:SHIFTED]
    return list(dict.fromkeys([*found, *largest[shifts[largest] > 0].tolist()]))


@np.errstate(all="ignore")
def few_marginals(model: GaussianModel, nodes: Ints) -> Marginals:
    """Var x_j = sum_i v_i T[i, j]^2 with T = (I - B)^-1, solved in dense blocks from the end."""
    order = model.dag.order
    dag, origin = model.dag.renumbered(order)
    coefficients, places = model.coefficients[origin], np.argsort(order)[nodes]
    count = int(places.max(initial=0)) + 1
    effects = np.zeros((count, len(nodes)))
    effects[places, np.arange(len(nodes))] = 1.0
    for start in range((count - 1) // _BLOCK * _BLOCK, -1, -_BLOCK):
        end = min(start + _BLOCK, count)
        arcs = slice(dag.starts[start], dag.starts[end])
        parents, children, values = dag.parents[arcs], dag.children[arcs], coefficients[arcs]
        inside = parents >= start
        block = np.eye(end - start)
        block[parents[inside] - start, children[inside] - start] = -values[inside]
        effects[start:end] = np.linalg.solve(block, effects[start:end])
        np.add.at(effects, parents[~inside], values[~inside, None] * effects[children[~inside]])
    variances = model.variances[order[:count]] @ np.square(effects, out=effects)
    return Marginals(model, nodes, model.means[nodes], variances)
