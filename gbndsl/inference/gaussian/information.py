"""Each node's mutual information with some targets: half the log of its variance's fall."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, batches
from gbndsl.core.dag import Dag
from gbndsl.inference.gaussian.adjoints import linked_equations
from gbndsl.inference.gaussian.conditioning import condition
from gbndsl.inference.gaussian.forms import Forms
from gbndsl.inference.gaussian.posterior import GaussianPosterior
from gbndsl.inference.gaussian.solver import Measured


def information(posterior: GaussianPosterior, targets: Ints) -> Floats:
    model, before = posterior.model, posterior.variances
    targets = np.unique(targets[before[targets] > 0])
    nodes, noise = posterior.solver.measured
    solver = condition(
        model, Measured(np.append(nodes, targets), np.append(noise, np.zeros(len(targets))))
    )
    # The part explained is a sum over targets of covariance times regression coefficient,
    # which keeps its digits where the two variances are nearly equal.
    explained = np.zeros(len(model))
    for batch in batches(len(targets), len(model)):
        forms = Forms.units(targets[batch]).as_columns(len(model))
        offsets = Forms.units(len(nodes) + np.arange(len(targets))[batch])
        slopes = solver.solve(offsets.as_columns(len(nodes) + len(targets))).values
        explained += np.einsum("ij,ij->i", posterior.solver.solve(forms=forms).values, slopes)
    slight = solver.variances > 0.99 * before
    nats = np.where(slight, -np.log1p(-explained / before), np.log(before / solver.variances)) / 2
    return np.where((before > 0) & _connected(posterior, targets), np.maximum(nats, 0.0), 0.0)


def _connected(posterior: GaussianPosterior, targets: Ints) -> Bools:
    """The nodes that are not d-separated from the targets."""
    dag, free = posterior.model.dag, np.ones(len(posterior.model), dtype=np.bool_)
    free[posterior.findings.observed] = False
    passing = free[dag.parents]
    onward = Dag.from_arcs(len(free), dag.children[passing], dag.parents[passing])[0]
    return onward.ancestors(np.flatnonzero(linked_equations(posterior, targets)))
