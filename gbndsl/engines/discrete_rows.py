"""Many rows at once, for a network of probability tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from gbndsl import limits
from gbndsl.arrays import AnyArray, Floats, Ints, offsets
from gbndsl.discrete import sampling
from gbndsl.discrete.batches import blocks
from gbndsl.discrete.conflicts import given
from gbndsl.discrete.distances import ratio
from gbndsl.discrete.factors import NO_SCOPES, Scopes
from gbndsl.discrete.network import by_parameter, network_of
from gbndsl.engines.protocol import Predictions
from gbndsl.model import Evidence, Marginals
from gbndsl.model.dataset import MISSING_STATE, DataSet
from gbndsl.model.discrete import Conditional, DiscreteModel, NoisyMax

if TYPE_CHECKING:
    from numpy.random import Generator

_SMALLEST_TRUSTED = 1e-250


class DiscreteRows:
    def __init__(self, model: DiscreteModel) -> None:
        self.model = model

    def sample(self, count: int, evidence: Evidence, generator: Generator) -> DataSet:
        limits.require_memory(4 * count * len(self.model), f"a sample of {count:,} rows")
        states = np.empty((len(self.model), count), dtype=np.int32)
        with given(evidence, self.model) as model:
            sampling.sample(network_of(model), evidence, generator, states)
        return DataSet(self.model.names, self.model.states, tuple(states))

    def weighted_marginals(
        self, nodes: Ints, evidence: Evidence, draws: int, generator: Generator
    ) -> tuple[Marginals, Floats, float]:
        """Estimates by likelihood weighting, their standard errors, and the effective draws."""
        with given(evidence, self.model) as model:
            found, errors, effective = sampling.weighted_marginals(
                network_of(model), evidence, nodes, draws, generator
            )
        return Marginals(self.model, nodes, probabilities=found), errors, effective

    def predict(self, data: DataSet, targets: Ints) -> Predictions:
        hidden = set(targets.tolist())
        seen = {node: column for node, column in enumerate(data.columns) if node not in hidden}
        starts = offsets(self.model.cardinalities[targets]).tolist()
        beliefs, log_likelihood = self._solve(seen, data.row_count, Scopes.singles(targets))
        posteriors = []
        for piece in np.split(beliefs, starts[1:])[:-1]:
            with np.errstate(invalid="ignore"):  # an impossible row has no posterior
                posteriors.append(np.ascontiguousarray((piece / piece.sum(axis=0)).T))
        self._include_targets(data, targets, posteriors, log_likelihood)
        return Predictions(tuple(posteriors), log_likelihood)

    def _include_targets(
        self, data: DataSet, targets: Ints, posteriors: list[Floats], log_likelihood: Floats
    ) -> None:
        """One target's cell adds its log posterior; several need the rows to be solved again."""
        again = np.zeros(data.row_count, dtype=np.bool_)
        for target in targets.tolist():
            again |= data.columns[target] != MISSING_STATE
        rows = np.flatnonzero(again & (log_likelihood > -np.inf))
        if len(targets) == 1:
            chances = posteriors[0][rows, data.columns[targets[0]][rows]]
            trusted = chances > _SMALLEST_TRUSTED
            log_likelihood[rows[trusted]] += np.log(chances[trusted])
            rows = rows[~trusted]
        if len(rows):
            columns = dict(enumerate(data.take(rows).columns))
            log_likelihood[rows] = self._solve(columns, len(rows), NO_SCOPES)[1]

    def _solve(
        self, columns: Mapping[int, AnyArray], count: int, probes: Scopes
    ) -> tuple[Floats, Floats]:
        network = network_of(self.model)
        cells = int(probes.cells(network.sizes).sum())
        limits.require_memory(16 * cells * count, f"predicting {count:,} rows at once")
        beliefs, log_likelihood = np.empty((cells, count)), np.empty(count)
        for block in blocks(network, columns, count, probes):
            beliefs[:, block.rows] = block.beliefs
            log_likelihood[block.rows] = block.log_likelihoods
        return beliefs, log_likelihood

    def expected_counts(
        self, data: DataSet, weights: Floats | None = None
    ) -> tuple[list[Conditional], float]:
        """How often each entry is expected to have been used, and the data's log-likelihood.

        A noisy-MAX gets a `NoisyMax` that holds the counts of its links and leak. An impossible
        row counts for nothing, and makes the log-likelihood -inf unless its weight is 0.
        """
        network, count = network_of(self.model), data.row_count
        weights = np.ones(count) if weights is None else weights
        values = network.factors.values
        counts, log_likelihood = np.zeros(len(values)), 0.0
        for block in blocks(network, dict(enumerate(data.columns)), count, network.factors.scopes):
            share = weights[block.rows]
            log_likelihood += float(share[share > 0] @ block.log_likelihoods[share > 0])
            if block.positions.shape[1] == 1:
                counts[block.positions[:, 0]] += block.beliefs @ share
            else:
                np.add.at(counts, block.positions.ravel(), (block.beliefs * share).ravel())
        slopes = by_parameter(self.model, ratio(counts, values))
        tables = by_parameter(self.model, counts)
        for node, noisy in enumerate(self.model.conditionals):
            if isinstance(noisy, NoisyMax) and isinstance(slope := slopes[node], NoisyMax):
                links = tuple(map(np.multiply, noisy.links, slope.links))
                tables[node] = NoisyMax(links, noisy.leak * slope.leak, noisy.ranking)
        return tables, log_likelihood
