"""Exact draws from a Gaussian network, laid out as nodes by rows."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.gaussian.posterior import Posterior, require_finite
from gbndsl.model import GaussianModel

if TYPE_CHECKING:
    from numpy.random import Generator

_FEW_PARENTS = 4
_STREAMS = 8
_WORTH_THREADS = 2**18


def sample_prior(model: GaussianModel, count: int, generator: Generator) -> Floats:
    """Deviations are passed down and the means added last, so large means cost no digits."""
    means = require_finite(model, model.means, "mean")
    draws, term = _noises(model, count, generator), np.empty(count)
    dag, coefficients = model.dag, model.coefficients
    starts, parents = dag.starts.tolist(), dag.parents.tolist()
    with np.errstate(all="ignore"):
        for node in dag.order.tolist():
            line, first, last = draws[node], starts[node], starts[node + 1]
            if last - first > _FEW_PARENTS:
                line += coefficients[first:last] @ draws[parents[first:last]]
                continue
            for arc in range(first, last):
                line += np.multiply(draws[parents[arc]], coefficients[arc], out=term)
        draws += means[:, None]
        require_finite(model, draws @ np.zeros(count), "value")  # NaN just where one is infinite
    return draws


def sample_posterior(posterior: Posterior, count: int, generator: Generator) -> Floats:
    """Draw every noise from its prior, and solve for the nodes as if that were the truth."""
    model, (nodes, noise, values) = posterior.model, posterior.findings
    shifts = _noises(model, count, generator)
    offsets, read = np.zeros((len(nodes), count)), noise > 0
    offsets[read] = np.sqrt(noise[read, None]) * generator.standard_normal((read.sum(), count))
    draws = posterior.solver.solve(offsets, shifts).values
    draws[posterior.variances == 0] = 0.0
    draws += posterior.means[:, None]
    draws[nodes[~read]] = values[~read, None]
    return draws


def _noises(model: GaussianModel, count: int, generator: Generator) -> Floats:
    """A large draw is shared out among a fixed number of streams, whatever the number of cores."""
    noises, sds = np.empty((len(model), count)), np.sqrt(model.variances)[:, None]

    def fill(stream: Generator, part: Floats, scales: Floats) -> None:
        stream.standard_normal(out=part)
        part *= scales

    if noises.size < _WORTH_THREADS:
        fill(generator, noises, sds)
        return noises
    from concurrent.futures import ThreadPoolExecutor

    parts = np.array_split(noises, _STREAMS), np.array_split(sds, _STREAMS)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _STREAMS)) as pool:
        list(pool.map(fill, generator.spawn(_STREAMS), *parts))
    return noises
