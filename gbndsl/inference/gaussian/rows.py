"""Many rows at once in a Gaussian network: posteriors with any cells missing, and exact draws."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Bools, Floats, Ints, distinct_rows, runs_of
from gbndsl.core.dag import unconnected_copies
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference.gaussian.conditioning import condition
from gbndsl.inference.gaussian.engine import GaussianInference
from gbndsl.inference.gaussian.equations import WIDE
from gbndsl.inference.gaussian.posterior import (
    Findings,
    GaussianPosterior,
    conflicts,
    find_means,
    require_finite,
)
from gbndsl.inference.gaussian.solver import Measured, Solver
from gbndsl.inference.gaussian.sparse import SparseSolver
from gbndsl.inference.protocol import Completions, Expectation, Predictions
from gbndsl.model import Evidence, GaussianBlock
from gbndsl.model.dataset import DataSet

if TYPE_CHECKING:
    from numpy.random import Generator

_SOLVER_CALL = 1500  # the nodes and arcs that can be factored in the time of one call
_MANY_CALLS = 200
_COPIED_SIZE = 2**18
_FEW_PARENTS = 4
_STREAMS = 8
_WORTH_THREADS = 2**18
_BYTES_FOR_EACH_CELL = 48
_CHUNK_CELLS = 2**22
_NO_PAIRS = np.empty((0, 2), dtype=np.int64)


class Variants(NamedTuple):
    """Other numbers on the same graph, a line for each variant, and the variant of each row."""

    of_row: Ints
    coefficients: Floats
    intercepts: Floats
    variances: Floats


class Conditioned(NamedTuple):
    """Rows of one kind lack the same cells and have the same variant, so share covariances.

    An impossible row has the log density -inf, and NaN for its means.
    """

    means: Floats  # nodes by rows; a cell that is present keeps its value
    log_density: Floats
    kinds: Ints
    covariances: Floats  # kinds by pairs


def condition_rows(
    model: GaussianBlock, values: Floats, pairs: Ints, variants: Variants | None = None
) -> Conditioned:
    """`values` is nodes by rows, NaN where missing. Each of `pairs` lies within a family."""
    seen = ~np.isnan(values)
    keys: list[AnyArray] = list(np.packbits(seen, axis=0))
    sizes = [256] * len(keys)
    if variants is not None:
        keys, sizes = [*keys, variants.of_row], [*sizes, len(variants.intercepts)]
    first, kinds = distinct_rows(keys, sizes)
    found = Conditioned(
        values.copy(), np.empty(len(kinds)), kinds, np.zeros((len(first), len(pairs)))
    )
    rare = _rare_kinds(model, variants, np.bincount(kinds))
    with np.errstate(all="ignore"):
        common = np.flatnonzero(~rare[kinds])
        for _, cases in runs_of(kinds[common]):
            rows = common[cases]
            numbers = model if variants is None else _copies(model, variants, rows[:1])
            _solve_alike(numbers, rows, np.flatnonzero(seen[:, rows[0]]), pairs, found)
        rows, step = np.flatnonzero(rare[kinds]), max(_COPIED_SIZE // model.dag.size, 1)
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            _solve_side_by_side(_copies(model, variants, chunk), chunk, pairs, found)
    return found


def _rare_kinds(model: GaussianBlock, variants: Variants | None, counts: Ints) -> Bools:
    """The kinds with too few rows to repay a solver each, if there are many of them."""
    rare: Bools = (counts - 1) * model.dag.size < _SOLVER_CALL
    variances = model.variances if variants is None else variants.variances
    is_plain = variances.all() and np.diff(model.dag.starts).max() < WIDE
    return rare & bool(is_plain and rare.sum() >= _MANY_CALLS)


def _solve_alike(
    model: GaussianBlock, rows: Ints, seen: Ints, pairs: Ints, found: Conditioned
) -> None:
    """One factor, with a right-hand side for each row."""
    prior = require_finite(model, model.means, "mean")
    solver = condition(model, Measured.exactly(seen))
    require_finite(model, solver.variances, "variance")
    solved, log_scale = find_means(solver, found.means[np.ix_(seen, rows)]), solver.log_scale
    if solver.redundancies:  # a cell that the others determine adds nothing to the density
        log_scale = GaussianPosterior(
            model, Findings(seen, np.zeros(len(seen)), prior[seen])
        ).log_scale
    means = solved.values
    log_density = _finite(log_scale - solved.misfit / 2, means)
    if solver.redundancies:
        impossible = conflicts(solver, solved).any(axis=0)
        means[:, impossible], log_density[impossible] = np.nan, -np.inf
    found.means[:, rows], found.log_density[rows] = means, log_density
    found.covariances[found.kinds[rows[0]]] = _covariances(solver, pairs)


def _covariances(solver: Solver, pairs: Ints) -> Floats:
    first, second = pairs.T
    covariances: Floats = solver.variances[first]
    apart = np.flatnonzero(first != second)
    if len(apart):
        covariances[apart] = solver.covariances(first[apart], second[apart])
    if (wide := np.isnan(covariances)).any():
        nodes, places = np.unique(pairs[wide], return_inverse=True)
        covariances[wide] = solver.covariance_matrix(nodes)[tuple(places.reshape(-1, 2).T)]
    return covariances


class _SideBySide(SparseSolver):
    def log_spreads(self) -> Floats:
        """By node: the logs of the pivots' variances, which sum to the posterior's determinant."""
        logs = np.zeros(len(self.model))
        logs[self._free] = np.log(2 * math.pi * self._factor.noise[self._factor.pattern.position])
        return logs


def _solve_side_by_side(copies: GaussianBlock, rows: Ints, pairs: Ints, found: Conditioned) -> None:
    """One factor of a network with a copy for each row.

    A row's density is the joint density at its posterior mean, over the posterior's there.
    """
    count, cells = len(found.means), found.means[:, rows].T.ravel()
    seen = np.flatnonzero(~np.isnan(cells))
    solver = _SideBySide(copies, Measured.exactly(seen))
    solution = solver.solve(cells[seen, None], copies.intercepts[:, None], adjoint=True)
    variances = copies.variances
    misfits = solution.multipliers[:, 0] * variances * solution.multipliers[:, 0]
    terms = solver.log_spreads() - np.log(2 * math.pi * variances) - misfits
    means = solution.values.reshape(len(rows), count).T
    found.log_density[rows] = _finite(terms.reshape(len(rows), count).sum(axis=1) / 2, means)
    found.means[:, rows] = means
    unknown = np.isnan(cells).reshape(len(rows), count)
    copy, pair = np.nonzero(unknown[:, pairs[:, 0]] & unknown[:, pairs[:, 1]])
    found.covariances[found.kinds[rows[copy]], pair] = solver.covariances(
        *(pairs[pair].T + count * copy)
    )


def _copies(model: GaussianBlock, variants: Variants | None, rows: Ints) -> GaussianBlock:
    """A network of unconnected copies, each with the numbers of one of the rows."""
    if variants is None:
        plain = model.coefficients, model.intercepts, model.variances
        numbers = [np.tile(each, len(rows)) for each in plain]
    else:
        numbers = [each[variants.of_row[rows]].ravel() for each in variants[1:]]
    dag = unconnected_copies(model.dag, len(rows))
    coefficients, intercepts, variances = numbers
    return GaussianBlock(model.names * len(rows), dag, coefficients, intercepts, variances)


def _finite(log_density: Floats, means: Floats) -> Floats:
    if not (np.isfinite(log_density).all() and np.isfinite(means).all()):
        raise GbnError(
            "a row is so far from what the network expects that its density overflows",
            hint="check the units of the data, and look for a code that stands for a missing cell",
        )
    return log_density


def row_chunks(cells: Floats) -> list[Ints]:
    """Runs of rows that can be completed together, given the cells that each takes."""
    limits.require_memory(32 * cells.max(), "completing one row")
    chunk = (cells.cumsum() - cells) // min(_CHUNK_CELLS, limits.memory_budget() // 32)
    return np.split(np.arange(len(cells)), np.flatnonzero(np.diff(chunk)) + 1)


def completions_of(
    model: GaussianBlock,
    variants: Variants | None,
    values: Floats,
    found: Conditioned,
    states: Sequence[AnyArray],
    weights: Floats,
) -> Completions:
    roots = partial(_covariance_roots, model, variants, values, found.kinds)
    means, present = np.nan_to_num(found.means), ~np.isnan(values)
    return Completions(states, weights, present, means, found.kinds, found.covariances, roots)


def _covariance_roots(
    model: GaussianBlock, variants: Variants | None, values: Floats, kinds: Ints, weights: Floats
) -> Iterator[tuple[Ints, Floats]]:
    """Columns whose products sum to the rows' weighted posterior covariances, each with its row.

    Each is the move of the posterior mean when one equation is shifted by the sd of its noise.
    """
    mass, live = np.bincount(kinds, weights), np.flatnonzero(weights)
    cases, roots, cells = [], [], 0
    firsts = live[np.unique(kinds[live], return_index=True)[1]].tolist()
    for row in firsts:
        numbers, absent = model, np.isnan(values[:, row])
        if variants is not None:
            lines = (each[variants.of_row[row]] for each in variants[1:])
            numbers = GaussianBlock(model.names, model.dag, *lines)
        sources = np.union1d(np.flatnonzero(absent), model.dag.children[absent[model.dag.parents]])
        limits.require_memory(32 * len(model) * len(sources), "completing one row")
        shifts = np.zeros((len(model), len(sources)))
        shifts[sources, np.arange(len(sources))] = np.sqrt(numbers.variances[sources])
        moves = condition(numbers, Measured.exactly(np.flatnonzero(~absent))).solve(shifts=shifts)
        roots.append(moves.values * absent[:, None] * np.sqrt(mass[kinds[row]]))
        cases.append(np.full(len(sources), row))
        cells += shifts.size
        if cells > _CHUNK_CELLS or row == firsts[-1]:
            yield np.concatenate(cases), np.concatenate(roots, axis=1)
            cases, roots, cells = [], [], 0


def sample_prior(model: GaussianBlock, count: int, generator: Generator) -> Floats:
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


def sample_posterior(posterior: GaussianPosterior, count: int, generator: Generator) -> Floats:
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


def _noises(model: GaussianBlock, count: int, generator: Generator) -> Floats:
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


class GaussianRows:
    def __init__(self, model: GaussianBlock) -> None:
        self.model = model

    def sample(self, count: int, evidence: Evidence, generator: Generator) -> DataSet:
        model = self.model
        if evidence.observed or evidence.readings:
            self._require_room(count)
            inference = GaussianInference(model)
            posterior, _ = inference.posterior(np.arange(len(model)), evidence)
            draws = sample_posterior(posterior, count, generator)
        else:
            limits.require_memory(8 * count * len(model), f"a sample of {count:,} rows")
            draws = sample_prior(model.intervened(evidence.forced), count, generator)
        return DataSet(model.names, ((),) * len(model), tuple(draws))

    def predict(self, data: DataSet, targets: Ints) -> Predictions:
        self._require_room(data.row_count)
        values = np.array(data.columns)
        truth = values[targets]
        values[targets] = np.nan
        found = condition_rows(self.model, values, np.column_stack([targets, targets]))
        means, log_likelihood = found.means[targets], found.log_density
        variances = np.where(np.isnan(means), np.nan, found.covariances[found.kinds].T)
        rows = np.flatnonzero(~np.isnan(truth).all(axis=0) & (log_likelihood > -np.inf))
        if len(targets) == 1:  # its own density completes the row's, with no second solve
            with np.errstate(all="ignore"):
                misfit = (truth[0, rows] - means[0, rows]) ** 2 / variances[0, rows]
                added = -(misfit + np.log(2 * math.pi * variances[0, rows])) / 2
            plain = np.isfinite(added)
            log_likelihood[rows[plain]] += added[plain]
            rows = rows[~plain]
        if len(rows):
            values[targets] = truth
            log_likelihood[rows] = condition_rows(
                self.model, values[:, rows], _NO_PAIRS
            ).log_density
        return Predictions(tuple(np.stack([means, variances], axis=2)), log_likelihood)

    def expectations(self, data: DataSet, pairs: Ints) -> Iterator[Expectation]:
        for rows in row_chunks(np.full(data.row_count, float(len(pairs) + self.model.dag.size))):
            values = np.array(data.take(rows).columns)
            found = condition_rows(self.model, values, pairs)
            completions = completions_of(self.model, None, values, found, (), np.ones(len(rows)))
            yield Expectation(float(found.log_density.sum()), (), completions)

    def _require_room(self, count: int) -> None:
        size = _BYTES_FOR_EACH_CELL * count * len(self.model)
        limits.require_memory(size, f"solving {count:,} rows at once")
