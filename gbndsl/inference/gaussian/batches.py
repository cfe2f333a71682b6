"""Many Gaussian networks on one graph, conditioned side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import (
    AnyArray,
    Bools,
    Floats,
    Ints,
    batches,
    coarse,
    equal_within_rounding,
)
from gbndsl.core.dag import Dag, unconnected_copies
from gbndsl.core.diagnostics import ImpossibleEvidence
from gbndsl.inference.gaussian.equations import Solver
from gbndsl.inference.gaussian.posterior import Findings, GaussianPosterior
from gbndsl.inference.gaussian.rounding import (
    TAIL_SDS,
    UNIT,
    UNRESOLVED_SDS,
    require_finite,
    unresolved,
)
from gbndsl.model import GaussianBlock

NO_PAIRS: Ints = np.empty((2, 0), dtype=np.int64)
_COPIED_SIZE = 2**16
_BITS_OF_A_RELATION = 30


class GaussianBatch(NamedTuple):
    """Networks on one graph: the numbers have a line for each.

    `terms` is `|c| + sum |b x|` for each intercept that has known parents x added in, else 0.
    """

    names: tuple[str, ...]
    dag: Dag
    coefficients: Floats
    locations: Floats
    spreads: Floats
    by_mean: Bools
    by_sd: Bools
    terms: Floats

    @staticmethod
    def of(model: GaussianBlock) -> GaussianBatch:
        """A batch of one network."""
        lines = model.coefficients[None], model.locations[None], model.spreads[None]
        terms = np.zeros((1, len(model)))
        return GaussianBatch(model.names, model.dag, *lines, model.by_mean, model.by_sd, terms)

    @property
    def variances(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.where(self.by_sd, self.spreads**2, self.spreads)

    def take(self, lines: AnyArray | slice) -> GaussianBatch:
        return self._replace(
            coefficients=self.coefficients[lines],
            locations=self.locations[lines],
            spreads=self.spreads[lines],
            terms=self.terms[lines],
        )

    def side_by_side(self) -> GaussianBlock:
        """One network, with an unconnected copy of the graph for each line."""
        count = len(self.locations)
        return GaussianBlock(
            self.names * count,
            unconnected_copies(self.dag, count),
            self.coefficients.ravel(),
            self.locations.ravel(),
            self.spreads.ravel(),
            np.tile(self.by_mean, count),
            np.tile(self.by_sd, count),
        )


FAINTEST = -1e300
"""Stands for a log density that overflows, so that it stays apart from an impossible one."""


class ConditionedBatch(NamedTuple):
    """A line for each network. Where the findings are impossible, the log density is -inf.

    `certain` counts the findings that a network fixes exactly, and `pattern` tells apart the
    exact relations among them. `covariances` are of the pairs of nodes that were asked for.
    `terms`, if asked for, is the size of the terms behind each mean, which bounds its rounding.
    """

    log_density: Floats
    certain: Ints
    pattern: Ints
    means: Floats
    variances: Floats
    covariances: Floats
    terms: Floats

    @staticmethod
    def blank(count: int, width: int, pairs: int, with_terms: bool) -> ConditionedBatch:
        return ConditionedBatch(
            np.zeros(count),
            np.zeros(count, dtype=np.int64),
            np.zeros(count, dtype=np.int64),
            np.zeros((count, width)),
            np.zeros((count, width)),
            np.zeros((count, pairs)),
            np.zeros((count, width * with_terms)),
        )

    def put(self, lines: Ints | slice, part: ConditionedBatch) -> None:
        for column, values in zip(self, part, strict=True):
            column[lines] = values


def chunks(count: int, size: int) -> Iterator[slice]:
    """Runs of networks of this many nodes and arcs that are solved well together."""
    return batches(count, size, _COPIED_SIZE)


def repeated(findings: Findings, size: int, count: int) -> Findings:
    """The findings of every copy, in `count` networks of `size` nodes side by side."""
    nodes = (findings.nodes + size * np.arange(count)[:, None]).ravel()
    return Findings(nodes, np.tile(findings.noise, count), np.tile(findings.values, count))


@np.errstate(all="ignore")
def condition_batch(
    batch: GaussianBatch,
    findings: Findings,
    wanted: Ints,
    pairs: Ints = NO_PAIRS,
    with_terms: bool = False,
) -> ConditionedBatch:
    """Each network's posterior of the `wanted` nodes, given the same findings.

    The batch's locations are intercepts. `pairs` has two lines of nodes.
    """
    count = len(batch.locations)
    if not (batch.dag.arc_count or findings.noise.any()):
        return _unconnected(batch, findings, wanted, pairs, with_terms)
    if found := _together(batch, findings, wanted, pairs, with_terms):
        return found
    found = ConditionedBatch.blank(count, len(wanted), pairs.shape[1], with_terms)
    found.log_density[:] = -math.inf
    if count > 1:  # some fix a finding exactly: those with the same zeros mostly do so alike
        kinds = np.unique(batch.spreads == 0, axis=0, return_inverse=True)[1].ravel()
        kinds = kinds if kinds.any() else np.arange(count)
        for lines in np.split(kinds.argsort(), np.bincount(kinds).cumsum()[:-1]):
            part = condition_batch(batch.take(lines), findings, wanted, pairs, with_terms)
            found.put(lines, part)
    return found


def _unconnected(
    batch: GaussianBatch, findings: Findings, wanted: Ints, pairs: Ints, with_terms: bool
) -> ConditionedBatch:
    """With no arcs, each finding adds `-((x - c)^2 / v + ln(2 pi v)) / 2` to the log density."""
    means, variances, seen = batch.locations.copy(), batch.variances, findings.nodes
    if not (np.isfinite(means).all() and np.isfinite(variances).all()):
        copies = batch.side_by_side()
        require_finite(copies, means.ravel(), "mean")
        require_finite(copies, variances.ravel(), "variance")
    gaps, spreads = findings.values - means[:, seen], variances[:, seen]
    exact = spreads == 0
    terms = -((gaps / np.sqrt(spreads)) ** 2 + np.log(spreads) + math.log(2 * math.pi)) / 2
    log_density = np.maximum(np.where(exact, 0.0, terms).sum(axis=1), FAINTEST)
    _require_resolved(batch, seen, gaps)
    sizes = np.maximum(batch.terms, np.abs(means))
    if exact.any():
        both = sizes[:, seen] + np.abs(findings.values)
        agree = equal_within_rounding(findings.values, means[:, seen], both)
        log_density[(exact & ~agree).any(axis=1)] = -math.inf
    means[:, seen], variances[:, seen] = findings.values, 0.0
    covariances = variances[:, pairs[0]] * (pairs[0] == pairs[1])
    means, variances = means[:, wanted], variances[:, wanted]
    sizes = sizes[:, wanted] + np.abs(means) if with_terms else sizes[:, :0]
    return ConditionedBatch(
        log_density, exact.sum(axis=1), _hashed(exact), means, variances, covariances, sizes
    )


def _require_resolved(batch: GaussianBatch, seen: Ints, gaps: Floats) -> None:
    """Refuse a density where adding in the known parents has rounded away much of an sd."""
    sds, errors = np.sqrt(batch.variances[:, seen]), UNIT * batch.terms[:, seen]
    beyond = (sds > 0) & (errors > UNRESOLVED_SDS * sds) & (np.abs(gaps) < errors + TAIL_SDS * sds)
    if beyond.any():
        raise unresolved("the density", batch.names[seen[beyond.any(axis=0).argmax()]])


def _together(
    batch: GaussianBatch, findings: Findings, wanted: Ints, pairs: Ints, with_terms: bool
) -> ConditionedBatch | None:
    """None if some copy contradicts the findings, or if one of several fixes any of them."""
    count, size = batch.locations.shape
    copies = batch.side_by_side(), repeated(findings, size, count), batch.terms.ravel()
    try:
        posterior = GaussianPosterior(*copies, adjoint=True)
    except ImpossibleEvidence:
        return None
    solver = posterior.solver
    if count > 1 and solver.redundancies:
        return None
    found = ConditionedBatch.blank(count, len(wanted), pairs.shape[1], with_terms)
    if solver.redundancies:
        posterior.require_resolved()
        found.log_density[:], found.certain[:] = posterior.log_evidence, solver.redundancies
        found.pattern[:] = pattern_of(solver)
    elif len(findings.nodes):
        densities = posterior.log_densities(count)
        densities.require_resolved(batch.names)
        found.log_density[:] = np.fmax(densities.values, FAINTEST)
    found.means[:] = posterior.means.reshape(count, size)[:, wanted]
    found.variances[:] = posterior.variances.reshape(count, size)[:, wanted]
    if pairs.size:
        found.covariances[:] = pair_covariances(solver, pairs[0], pairs[1], count)
    for at, node in enumerate(wanted.tolist() if with_terms else ()):
        form = np.tile(np.arange(size) == node, count)[:, None] * 1.0
        found.terms[:, at] = posterior.terms(form).reshape(count, size).sum(axis=1)
    return found


def pattern_of(solver: Solver) -> int:
    """A hash of the exact relations among the findings, by their reduced row echelon form.

    Densities on one flat compare alike in any coordinates. On two that cross, such as B = 10 A
    and B = 5 A at the origin, their ratio would depend on which finding's density is taken.
    """
    involved = solver.all_dependence()[1].T != 0
    if involved.sum() == solver.redundancies:  # each finding is fixed on its own
        return int(_hashed(involved)[0])
    relations = solver.exact_relations()
    cells = np.flatnonzero(relations)
    return hash((*cells.tolist(), *coarse(relations.flat[cells], _BITS_OF_A_RELATION).tolist()))


def _hashed(lines: Bools) -> Ints:
    """A polynomial hash of each line of flags."""
    powers = np.full(lines.shape[1], 0x5851F42D4C957F2D, dtype=np.int64).cumprod()
    hashes: Ints = lines @ powers
    return hashes


def pair_covariances(solver: Solver, first: Ints, second: Ints, count: int) -> Floats:
    """Copies by pairs: the covariances of these nodes in each of `count` unconnected copies.

    One right-hand side serves a node in all copies. Pairs that would need many right-hand sides,
    for few answers each, are first looked up.
    """
    variances = solver.variances.reshape(count, -1)
    size, apart = variances.shape[1], first != second
    found = np.where(apart, math.nan, variances[:, first])
    if not apart.any():
        return found
    if np.count_nonzero(np.bincount(first)) ** 2 > len(first):
        copies = size * np.arange(count)[:, None]
        ends = ((each[apart] + copies).ravel() for each in (first, second))
        found[:, apart] = solver.covariances(*ends).reshape(count, -1)
    missing = np.flatnonzero(np.isnan(found).any(axis=0))
    nodes, columns = np.unique(first[missing], return_inverse=True)
    for batch in batches(len(nodes), count * size):
        width = batch.stop - batch.start
        forms = np.zeros((count, size, width))
        forms[:, nodes[batch], np.arange(width)] = 1.0
        solved = solver.solve(forms=forms.reshape(-1, width)).values.reshape(forms.shape)
        now = (columns >= batch.start) & (columns < batch.stop)
        found[:, missing[now]] = solved[:, second[missing[now]], columns[now] - batch.start]
    bound = np.sqrt(variances[:, first]) * np.sqrt(variances[:, second])
    return np.where(apart, np.clip(found, -bound, bound), found)
