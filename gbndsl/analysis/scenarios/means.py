"""The marginal means of a Gaussian network while it is being edited."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.model import GaussianBlock
from gbndsl.model.families import Equation
from gbndsl.model.gaussian import propagate_means


class RunningMeans:
    """Means are right for the first `_fresh` nodes of the order, and caught up on demand.

    So an edit costs the stretch of the order between it and the next mean that is needed.
    """

    def __init__(self, model: GaussianBlock) -> None:
        self._dag = model.dag
        self._by_mean = model.by_mean
        self._coefficients = model.coefficients.copy()
        self._locations = model.locations.copy()
        self._means = model.means.copy()
        self._position = np.empty(len(model), dtype=np.int64)
        self._position[model.dag.order] = np.arange(len(model))
        self._fresh = len(model)

    def follow(self, node: int, equation: Equation) -> bool:
        """Take in an edited node. False if it has a new parent, which may upset the order."""
        parents = self._dag.parents_of(node).tolist()
        if not equation.by_mean and not equation.arcs.keys() <= set(parents):
            return False
        coefficients = [equation.arcs.get(parent, 0.0) for parent in parents]
        self._coefficients[self._dag.arcs_into(node)] = coefficients
        self._locations[node] = equation.location
        self._fresh = min(self._fresh, int(self._position[node]))
        return True

    def of(self, nodes: list[int]) -> Floats:
        dag, needed = self._dag, int(self._position[nodes].max()) + 1
        if needed > self._fresh:
            stale = dag.order[self._fresh : needed]
            propagate_means.sized(len(stale) * dag.size / dag.node_count)(
                stale,
                dag.starts,
                dag.parents,
                self._coefficients,
                self._locations,
                self._by_mean,
                self._means,
            )
            self._fresh = needed
        return self._means[nodes]


def part_deciding(model: GaussianBlock, nodes: list[int]) -> GaussianBlock:
    """The network with only the arcs that these nodes' means depend on."""
    stated = model.with_arcs({node: {} for node in np.flatnonzero(model.by_mean).tolist()})
    unrelated = np.flatnonzero(~stated.dag.ancestors(nodes))
    return stated.with_arcs({node: {} for node in unrelated.tolist()})
