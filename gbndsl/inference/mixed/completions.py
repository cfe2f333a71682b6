"""Rows with missing cells, completed in every way that their missing switches allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Floats, Ints, distinct_rows, offsets
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.rows import DiscreteRows
from gbndsl.inference.gaussian.batches import GaussianBatch
from gbndsl.inference.gaussian.rows import (
    completions_of,
    condition_rows,
    outweighed,
    row_chunks,
)
from gbndsl.inference.mixed.configurations import NO_NODES, batch_of, scope_of
from gbndsl.inference.protocol import RowExpectations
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


def expectations(model: Model, data: DataSet, pairs: Ints) -> Iterator[RowExpectations]:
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
        batch, lines = selected_networks(model, np.arange(len(model.gaussian)), chosen, len(owners))
        found = condition_rows(batch, values, pairs, lines)
        logs = found.log_density + chances
        if scope and not batch.spreads.all():
            contested = np.where(np.bincount(owners)[owners] > 1, logs, -np.inf)
            logs[outweighed(batch, lines, values, contested, found.kinds, owners)[0]] = -np.inf
        weights, totals = completion_weights(logs, counts)
        weights = np.nan_to_num(weights)
        yield RowExpectations(
            float(totals.sum()),
            tables.expected_counts(completed, weights)[0],
            completions_of(batch, lines, values, found, states, weights),
        )


def selected_networks(
    model: Model, nodes: Ints, states: dict[int, AnyArray], count: int
) -> tuple[GaussianBatch, Ints]:
    """The networks on these nodes that `count` completions select, and each completion's line."""
    sizes = model.discrete.cardinalities[list(states)].tolist()
    firsts, lines = distinct_rows([np.zeros(count, np.int64), *states.values()], [1, *sizes])
    chosen = {node: column[firsts] for node, column in states.items()}
    constants = np.full(len(model.gaussian), np.nan) if states else None
    return batch_of(model, nodes, chosen, len(firsts), constants), lines


def _require_few(model: Model, data: DataSet, scope: Sequence[int], counts: Floats) -> None:
    if counts.max() > limits.MIXTURE_COMPONENTS:
        nodes, row = model.discrete_nodes[list(scope)].tolist(), counts.argmax()
        lacking = [model.names[node] for node in nodes if data.columns[node][row] < 0]
        raise GbnError(
            f"a row lacks {spell_list(lacking)}, which leaves {counts.max():,.0f} "
            f"configurations; the limit is {limits.MIXTURE_COMPONENTS:,}",
            hint="fill in some of those cells, or remove the rows that lack so many",
        )
