"""Rows with missing cells, completed in every way that their missing switches allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Floats, Ints, distinct_rows, offsets
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.rows import DiscreteRows
from gbndsl.inference.gaussian.batches import outweighed
from gbndsl.inference.gaussian.rows import (
    Conditioned,
    Variants,
    completions_of,
    condition_rows,
    row_chunks,
)
from gbndsl.inference.mixed.configurations import NO_NODES, batch_of, scope_of
from gbndsl.inference.protocol import Expectation
from gbndsl.model import Model
from gbndsl.model.dataset import MISSING_STATE, DataSet


def completion_counts(model: Model, data: DataSet, scope: Sequence[int]) -> Floats:
    """For each row, the product of the sizes of the discrete nodes in `scope` that it lacks."""
    counts = np.ones(data.row_count)
    for node in model.discrete_nodes[list(scope)].tolist():
        counts[data.columns[node] == MISSING_STATE] *= model.cardinalities[node]
    return counts


def completed_states(
    model: Model, data: DataSet, scope: Sequence[int], rows: Ints, counts: Ints
) -> tuple[Ints, list[AnyArray]]:
    """Each completion's position in `rows`, and its discrete columns."""
    owners = np.arange(len(rows)).repeat(counts)
    digits = np.arange(len(owners)) - offsets(counts)[owners]
    states = [data.columns[node][rows].repeat(counts) for node in model.discrete_nodes]
    for node in scope:
        gaps = np.flatnonzero(states[node] == MISSING_STATE)
        digits[gaps], states[node][gaps] = np.divmod(digits[gaps], len(model.discrete.states[node]))
    return owners, states


@np.errstate(all="ignore")
def completion_weights(logs: Floats, counts: Ints) -> tuple[Floats, Floats]:
    """`exp(l_k) / t` for each completion, and `ln t` for each row, where `t = sum_k exp(l_k)`."""
    starts = offsets(counts)[:-1]
    peaks = np.maximum.reduceat(logs, starts)
    weights = np.exp(logs - peaks.repeat(counts))
    totals = np.add.reduceat(weights, starts)
    return weights / totals.repeat(counts), np.where(peaks > -np.inf, peaks + np.log(totals), peaks)


def expectations(model: Model, data: DataSet, pairs: Ints) -> Iterator[Expectation]:
    scope, tables = scope_of(model, np.arange(len(model.gaussian))), DiscreteRows(model.discrete)
    all_counts = completion_counts(model, data, scope)
    _require_few(model, data, scope, all_counts)
    for rows in row_chunks(all_counts * (len(pairs) + model.dag.size)):
        counts = all_counts[rows].astype(np.int64)
        owners, states = completed_states(model, data, scope, rows, counts)
        completed = DataSet(model.discrete.names, model.discrete.states, tuple(states))
        values = np.array([data.columns[node][rows[owners]] for node in model.gaussian_nodes])
        chances = tables.predict(completed, NO_NODES).log_likelihood
        chosen = {node: states[node] for node in scope}
        found, logs, variants = _conditioned(model, values, pairs, chosen, chances, owners)
        weights, totals = completion_weights(logs, counts)
        weights = np.nan_to_num(weights)
        yield Expectation(
            float(totals.sum()),
            tables.expected_counts(completed, weights)[0],
            completions_of(model.gaussian, variants, values, found, states, weights),
        )


def _conditioned(
    model: Model,
    values: Floats,
    pairs: Ints,
    states: dict[int, AnyArray],
    chances: Floats,
    owners: Ints,
) -> tuple[Conditioned, Floats, Variants | None]:
    """The Gaussian nodes given each completion, and the log of its probability times density."""
    if not states:
        found = condition_rows(model.gaussian, values, pairs)
        return found, found.log_density + chances, None
    sizes, nodes = model.discrete.cardinalities[list(states)], np.arange(len(model.gaussian))
    firsts, lines = distinct_rows(list(states.values()), sizes.tolist())
    chosen = {node: column[firsts] for node, column in states.items()}
    batch = batch_of(model, nodes, chosen, len(firsts), np.full(len(nodes), np.nan))
    variants = Variants(lines, batch.coefficients, batch.locations, batch.variances)
    found = condition_rows(model.gaussian, values, pairs, variants)
    logs = found.log_density + chances
    if not batch.spreads.all():
        contested = np.where(np.bincount(owners)[owners] > 1, logs, -np.inf)
        rivals = found._replace(log_density=contested)
        logs[outweighed(batch, lines, values, rivals, owners)[0]] = -np.inf
    return found, logs, variants


def _require_few(model: Model, data: DataSet, scope: Sequence[int], counts: Floats) -> None:
    if counts.max() > limits.MIXTURE_COMPONENTS:
        nodes, row = model.discrete_nodes[list(scope)].tolist(), counts.argmax()
        lacking = [model.names[node] for node in nodes if data.columns[node][row] < 0]
        raise GbnError(
            f"a row lacks {spell_list(lacking)}, which leaves {counts.max():,.0f} "
            f"configurations; the limit is {limits.MIXTURE_COMPONENTS:,}",
            hint="fill in some of those cells, or remove the rows that lack so many",
        )
