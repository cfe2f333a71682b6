"""Exact draws from a Gaussian network, laid out as nodes by rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gbndsl.arrays import Floats, Ints, frozen
from gbndsl.gaussian.posterior import Posterior, require_finite
from gbndsl.kernels import kernel
from gbndsl.model import GaussianModel

if TYPE_CHECKING:
    from numpy.random import Generator

_CACHED_ROWS = 4096
_CELLS_IN_A_STEP = 8  # interpreted, the kernel still works on whole arrays


def sample_prior(model: GaussianModel, count: int, generator: Generator) -> Floats:
    """Deviations are passed down and the means added last, so large means cost no digits."""
    means = require_finite(model, model.means, "mean")
    draws = _draw(model, count, generator, inherit=True)
    with np.errstate(all="ignore"):
        draws += means[:, None]
        require_finite(model, np.vecdot(draws, np.zeros(count)), "value")
    return draws


def sample_posterior(posterior: Posterior, count: int, generator: Generator) -> Floats:
    """Draw every noise from its prior, and solve for the nodes as if that were the truth."""
    model, (nodes, noise, values) = posterior.model, posterior.findings
    shifts = _draw(model, count, generator, inherit=False)
    offsets, read = np.zeros((len(nodes), count)), noise > 0
    offsets[read] = np.sqrt(noise[read, None]) * generator.standard_normal((read.sum(), count))
    draws = posterior.solver.solve(offsets, shifts).values
    draws[posterior.variances == 0] = 0.0
    draws += posterior.means[:, None]
    draws[nodes[~read]] = values[~read, None]
    return draws


def _draw(model: GaussianModel, count: int, generator: Generator, inherit: bool) -> Floats:
    """Each node's noise, with what it takes from its parents if it is to `inherit`."""
    dag, draws = model.dag, np.empty((len(model), count))
    starts = dag.starts if inherit else frozen(np.zeros_like(dag.starts), np.int64)
    _deviations.sized(2 * dag.size + draws.size / _CELLS_IN_A_STEP)(
        dag.order,
        starts,
        dag.parents,
        model.coefficients,
        np.sqrt(model.variances),
        generator,
        draws,
    )
    return draws


@kernel
def _deviations(
    order: Ints,
    starts: Ints,
    parents: Ints,
    coefficients: Floats,
    sds: Floats,
    generator: Generator,
    draws: Floats,
) -> None:
    for first in range(0, draws.shape[1], _CACHED_ROWS):
        last = min(first + _CACHED_ROWS, draws.shape[1])
        for node in order:
            line = generator.standard_normal(last - first)
            line *= sds[node]
            for arc in range(starts[node], starts[node + 1]):
                line += coefficients[arc] * draws[parents[arc], first:last]
            draws[node, first:last] = line
