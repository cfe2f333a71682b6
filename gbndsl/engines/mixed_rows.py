"""Many rows at once, for a conditional linear Gaussian network."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gbndsl import limits
from gbndsl.arrays import AnyArray, Floats, Ints, runs_of
from gbndsl.engines.discrete_rows import DiscreteRows
from gbndsl.engines.mixed.batches import chunks, repeated
from gbndsl.engines.mixed.numbers import numbered, states_at
from gbndsl.engines.mixed.posterior import Block, MixedPosterior, posterior_of
from gbndsl.engines.protocol import Predictions
from gbndsl.gaussian.posterior import Posterior, require_finite
from gbndsl.gaussian.sampling import sample_posterior
from gbndsl.model import Evidence
from gbndsl.model.dataset import DataSet
from gbndsl.model.mixed import MixedModel

if TYPE_CHECKING:
    from numpy.random import Generator

_BYTES_FOR_EACH_CELL = 48
_CELLS_WORTH_A_SOLVER = 500


class MixedRows:
    def __init__(self, model: MixedModel) -> None:
        self.model = model

    def sample(self, count: int, evidence: Evidence, generator: Generator) -> DataSet:
        """The discrete nodes first, then each block given them, then the rest forward."""
        model, posterior = self.model, posterior_of(self.model, evidence)
        size = (_BYTES_FOR_EACH_CELL if posterior.blocks else 8) * count * len(model)
        limits.require_memory(size, f"a sample of {count:,} rows")
        weights = posterior.weights
        drawn = DiscreteRows(weights.model).sample(count, weights.evidence, generator).columns
        states, values = dict(enumerate(drawn)), np.empty((len(model.gaussian), count))
        for block, _ in posterior.likelihoods:
            if np.isnan(posterior.constants[block.nodes]).any():
                _draw_block(posterior, block, states, generator, values)
        known = ~np.isnan(posterior.constants)
        values[known] = posterior.constants[known, None]
        order = model.gaussian.dag.order
        with np.errstate(all="ignore"):
            for node in order[(~known & (posterior.block_of < 0))[order]].tolist():
                _draw_node(model, node, states, generator, values)
            require_finite(model.gaussian, values @ np.zeros(count), "value")
        kinds = zip(model.is_discrete.tolist(), model.local.tolist(), strict=True)
        columns = tuple(drawn[at] if discrete else values[at] for discrete, at in kinds)
        return DataSet(model.names, tuple(map(model.states_of, range(len(model)))), columns)

    def predict(self, data: DataSet, targets: Ints) -> Predictions:
        from gbndsl.engines.mixed.prediction import predict

        return predict(self.model, data, targets)


def _draw_block(
    posterior: MixedPosterior,
    block: Block,
    states: dict[int, AnyArray],
    generator: Generator,
    values: Floats,
) -> None:
    """A configuration with many rows has a solver; other rows each get a copy of the block."""
    (nodes, scope), model = block, posterior.model
    configurations = numbered(model, scope, states, values.shape[1])
    findings = posterior.findings_within(nodes)

    def draw(chosen: Ints, count: int) -> Floats:
        batch = posterior.batch(nodes, states_at(model, scope, chosen), len(chosen))
        copies = Posterior(batch.side_by_side(), repeated(findings, len(nodes), len(chosen)))
        return sample_posterior(copies, count, generator)

    rare = np.bincount(configurations)[configurations] * len(nodes) < _CELLS_WORTH_A_SOLVER
    common, others = np.flatnonzero(~rare), np.flatnonzero(rare)
    for configuration, rows in runs_of(configurations[common]):
        values[nodes[:, None], common[rows]] = draw(np.array([configuration]), len(rows))
    for some in chunks(len(others), 3 * len(nodes)):
        values[nodes[:, None], others[some]] = (
            draw(configurations[others[some]], 1).reshape(-1, len(nodes)).T
        )


def _draw_node(
    model: MixedModel, node: int, states: dict[int, AnyArray], generator: Generator, values: Floats
) -> None:
    part, line = model.gaussian, values[node]
    intercepts, slopes, spreads = (
        part.intercepts[node],
        part.coefficients[part.dag.arcs_into(node)],
        part.spreads[node],
    )
    if switch := model.switches.get(node):
        rows = numbered(model, switch.parents, states, len(line))
        intercepts, spreads = switch.intercepts.take(rows), switch.spreads.take(rows)
        slopes = switch.coefficients.reshape(switch.intercepts.size, -1).T.take(rows, axis=1)
    generator.standard_normal(out=line)
    line *= spreads if part.by_sd[node] else np.sqrt(spreads)
    line += intercepts
    for parent, slope in zip(part.dag.parents_of(node).tolist(), slopes, strict=True):
        line += slope * values[parent]
