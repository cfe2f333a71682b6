"""The Gaussian networks that configurations select, conditioned side by side.

Nodes are indices within their own part. A scope is a sorted tuple of discrete nodes, and its
configurations are numbered with the last node varying fastest.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Bools, Floats, Ints, equal_within_rounding, offsets, runs
from gbndsl.core.dag import Dag, unconnected_copies
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.core.names import spell_list
from gbndsl.inference.gaussian.forms import CANCELLED, batches, unless_cancelled
from gbndsl.inference.gaussian.posterior import (
    Findings,
    GaussianPosterior,
    require_finite,
    unresolved,
)
from gbndsl.inference.gaussian.rounding import LAST_BITS, UNIT, intercept_terms
from gbndsl.inference.gaussian.solver import Solver
from gbndsl.inference.rankings import coarse
from gbndsl.model import GaussianBlock, Model

Scope: TypeAlias = tuple[int, ...]
NO_NODES: Ints = np.empty(0, dtype=np.int64)
_LONGEST_SCOPE = 64  # far past the limit, so a scope need not be followed further
NO_PAIRS: Ints = np.empty((2, 0), dtype=np.int64)
_COPIED_SIZE = 2**16
_BITS_OF_A_RELATION = 30
_BLURRED, _TAIL = 0.25, 8  # in sds


States: TypeAlias = Mapping[int, AnyArray | int]
"""Each discrete node's state in every configuration. A node that is left out has its first."""


class Batch(NamedTuple):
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

    @property
    def variances(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.where(self.by_sd, self.spreads**2, self.spreads)

    def take(self, lines: AnyArray | slice) -> Batch:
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


def batch_of(
    model: Model, nodes: Ints, states: States, count: int, constants: Floats | None = None
) -> Batch:
    """These sorted nodes in `count` configurations.

    Without `constants`, the nodes include their ancestors and keep their declared forms. With
    them, a parent whose constant is not NaN is replaced by it, and locations are intercepts.
    """
    whole = model.gaussian
    lengths = whole.dag.starts[nodes + 1] - whole.dag.starts[nodes]
    arcs, starts = runs(whole.dag.starts[nodes], lengths), offsets(lengths)
    declared = whole.locations if constants is None else whole.intercepts
    coefficients, locations, spreads = (
        numbers[None].repeat(count, axis=0)
        for numbers in (whole.coefficients[arcs], declared[nodes], whole.spreads[nodes])
    )
    for at, node in enumerate(nodes.tolist()):
        if switch := model.switches.get(node):
            row = tuple(states.get(parent, 0) for parent in switch.parents)
            coefficients[:, starts[at] : starts[at + 1]] = switch.coefficients[row]
            locations[:, at], spreads[:, at] = switch.intercepts[row], switch.spreads[row]
    parents, by_mean = whole.dag.parents[arcs], whole.by_mean[nodes] & (constants is None)
    terms = np.zeros_like(locations)
    if constants is not None and (known := ~np.isnan(constants[parents])).any():
        children = np.arange(len(nodes)).repeat(lengths)[known]
        locations, terms = _folded(
            locations, children, coefficients[:, known], constants[parents[known]]
        )
        starts, parents, coefficients = (
            offsets(~known)[starts],
            parents[~known],
            coefficients[:, ~known],
        )
    if constants is not None and whole.by_mean[nodes].any() and not spreads.all():
        hidden = whole.derived(intercept_terms, lambda: intercept_terms(whole) * whole.by_mean)
        terms = np.maximum(terms, hidden[nodes])
    names = tuple(whole.names[node] for node in nodes.tolist())
    dag = Dag(starts, np.searchsorted(nodes, parents))
    return Batch(names, dag, coefficients, locations, spreads, by_mean, whole.by_sd[nodes], terms)


@np.errstate(all="ignore")
def _folded(
    intercepts: Floats, children: Ints, coefficients: Floats, values: Floats
) -> tuple[Floats, Floats]:
    products, terms = coefficients * values, np.zeros_like(intercepts)
    owners, firsts = np.unique(children, return_index=True)
    terms[:, owners] = np.abs(intercepts[:, owners]) + np.add.reduceat(
        np.abs(products), firsts, axis=1
    )
    intercepts[:, owners] += np.add.reduceat(products, firsts, axis=1)
    return unless_cancelled(intercepts, terms, LAST_BITS), terms


def switches_of(model: Model, node: int) -> tuple[int, ...]:
    switch = model.switches.get(node)
    return switch.parents if switch else ()


def has_exact_rows(model: Model, nodes: Iterable[int]) -> bool:
    """Whether any of these nodes has a variance of 0 in some row."""
    switches, spreads = model.switches, model.gaussian.spreads
    return not all(np.all(switches[n].spreads if n in switches else spreads[n]) for n in nodes)


def scope_of(model: Model, nodes: Ints, settled: Collection[int] = ()) -> Scope:
    """The discrete parents of these nodes whose state is open."""
    found = {parent for node in nodes.tolist() for parent in switches_of(model, node)}
    states = model.discrete.states
    return tuple(sorted(node for node in found if node not in settled and len(states[node]) > 1))


def inherited_scopes(
    model: Model, dag: Dag, own: Mapping[int, Scope], wanted: Ints
) -> dict[int, frozenset[int]]:
    """For the wanted nodes and their ancestors, the union of `own` over all that lead to each."""
    found: dict[int, frozenset[int]] = {}
    reached = dag.ancestors(wanted) & dag.descendants(list(own))
    order = model.gaussian.dag.order
    for node in order[reached[order]].tolist():
        scope = frozenset(own.get(node, ()))
        for parent in dag.parents_of(node).tolist():
            if len(scope) <= _LONGEST_SCOPE:
                scope |= found.get(parent, frozenset())
        found[node] = scope
    return found


def shape_of(model: Model, scope: Sequence[int]) -> tuple[int, ...]:
    """Refuses a scope with too many configurations."""
    shape = tuple(len(model.discrete.states[node]) for node in scope)
    count = math.prod(shape)
    if count > limits.MIXTURE_COMPONENTS:
        size = f"{count:,}" if len(scope) <= _LONGEST_SCOPE else "more than 1e19"
        raise GbnError(
            f"this needs {size} configurations of the discrete nodes "
            f"{spell_list(model.discrete.names[node] for node in scope)}; "
            f"the limit is {limits.MIXTURE_COMPONENTS:,}",
            hint="observe some of them, or the Gaussian nodes that join their children",
        )
    return shape


def states_at(model: Model, scope: Sequence[int], configurations: Ints) -> dict[int, Ints]:
    if not scope:
        return {}
    return dict(zip(scope, np.unravel_index(configurations, shape_of(model, scope)), strict=True))


def numbered(model: Model, scope: Sequence[int], states: States, count: int) -> Ints:
    """Which configuration of this scope each of `count` wider ones agrees with."""
    numbers = np.zeros(count, dtype=np.int64)
    for node in scope:
        numbers = numbers * len(model.discrete.states[node]) + states.get(node, 0)
    return numbers


FAINTEST = -1e300
"""Stands for a log density that overflows, so that it stays apart from an impossible one."""


class Solved(NamedTuple):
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
    def blank(count: int, width: int, pairs: int, with_terms: bool) -> Solved:
        return Solved(
            np.zeros(count),
            np.zeros(count, dtype=np.int64),
            np.zeros(count, dtype=np.int64),
            np.zeros((count, width)),
            np.zeros((count, width)),
            np.zeros((count, pairs)),
            np.zeros((count, width * with_terms)),
        )

    def put(self, lines: Ints | slice, part: Solved) -> None:
        for column, values in zip(self, part, strict=True):
            column[lines] = values


def chunks(count: int, size: int) -> Iterator[slice]:
    """Runs of networks of this many nodes and arcs that are solved well together."""
    step = max(_COPIED_SIZE // max(size, 1), 1)
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def repeated(findings: Findings, size: int, count: int) -> Findings:
    """The findings of every copy, in `count` networks of `size` nodes side by side."""
    nodes = (findings.nodes + size * np.arange(count)[:, None]).ravel()
    return Findings(nodes, np.tile(findings.noise, count), np.tile(findings.values, count))


@np.errstate(all="ignore")
def solve(
    batch: Batch, findings: Findings, wanted: Ints, pairs: Ints = NO_PAIRS, with_terms: bool = False
) -> Solved:
    """For a batch whose locations are intercepts. `pairs` has two lines of nodes."""
    count = len(batch.locations)
    if not (batch.dag.arc_count or findings.noise.any()):
        return _unconnected(batch, findings, wanted, pairs, with_terms)
    if found := _together(batch, findings, wanted, pairs, with_terms):
        return found
    found = Solved.blank(count, len(wanted), pairs.shape[1], with_terms)
    found.log_density[:] = -math.inf
    if count > 1:  # some fix a finding exactly: those with the same zeros mostly do so alike
        kinds = np.unique(batch.spreads == 0, axis=0, return_inverse=True)[1].ravel()
        kinds = kinds if kinds.any() else np.arange(count)
        for lines in np.split(kinds.argsort(), np.bincount(kinds).cumsum()[:-1]):
            found.put(lines, solve(batch.take(lines), findings, wanted, pairs, with_terms))
    return found


def _unconnected(
    batch: Batch, findings: Findings, wanted: Ints, pairs: Ints, with_terms: bool
) -> Solved:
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
        agree = equal_within_rounding(
            findings.values, means[:, seen], sizes[:, seen] + np.abs(findings.values)
        )
        log_density[(exact & ~agree).any(axis=1)] = -math.inf
    means[:, seen], variances[:, seen] = findings.values, 0.0
    covariances = variances[:, pairs[0]] * (pairs[0] == pairs[1])
    means, variances = means[:, wanted], variances[:, wanted]
    sizes = sizes[:, wanted] + np.abs(means) if with_terms else sizes[:, :0]
    return Solved(
        log_density, exact.sum(axis=1), _hashed(exact), means, variances, covariances, sizes
    )


def _require_resolved(batch: Batch, seen: Ints, gaps: Floats) -> None:
    """Refuse a density where adding in the known parents has rounded away much of an sd."""
    sds, doubts = np.sqrt(batch.variances[:, seen]), UNIT * batch.terms[:, seen]
    blurred = (sds > 0) & (doubts > _BLURRED * sds) & (np.abs(gaps) < doubts + _TAIL * sds)
    if blurred.any():
        raise unresolved("the density", batch.names[seen[blurred.any(axis=0).argmax()]])


def _together(
    batch: Batch, findings: Findings, wanted: Ints, pairs: Ints, with_terms: bool
) -> Solved | None:
    """None if some copy contradicts the findings, or if one of several fixes any of them."""
    count, size = batch.locations.shape
    posterior = None
    with suppress(ImpossibleEvidence):
        posterior = GaussianPosterior(
            batch.side_by_side(), repeated(findings, size, count), batch.terms.ravel()
        )
    if posterior is None or (count > 1 and posterior.solver.redundancies):
        return None
    try:
        posterior.require_resolved()
    except GbnError:  # the copies' doubts add up, so each must be judged alone
        if count == 1:
            raise
        return None
    found, solver = Solved.blank(count, len(wanted), pairs.shape[1], with_terms), posterior.solver
    found.means[:] = posterior.means.reshape(count, size)[:, wanted]
    found.variances[:] = posterior.variances.reshape(count, size)[:, wanted]
    if pairs.size:
        found.covariances[:] = _covariances(solver, pairs[0], pairs[1], count)
    for at, node in enumerate(wanted.tolist() if with_terms else ()):
        form = np.tile(np.arange(size) == node, count)[:, None] * 1.0
        found.terms[:, at] = posterior.terms(form).reshape(count, size).sum(axis=1)
    if solver.redundancies:
        found.log_density[:], found.certain[:] = posterior.log_evidence, solver.redundancies
        found.pattern[:] = pattern_of(solver)
    elif len(findings.nodes):
        found.log_density[:] = _log_densities(posterior, count)
    return found


def pattern_of(solver: Solver) -> int:
    """A hash of the exact relations among the findings, by their reduced row echelon form.

    Densities on one flat compare alike in any coordinates. On two that cross, such as B = 10 A
    and B = 5 A at the origin, their ratio would depend on which finding's density is taken.
    """
    count = solver.redundancies
    involved = solver.dependence(np.sqrt(np.arange(2.0, count + 2))[:, None])[1].T != 0
    if involved.sum() == count:  # each finding is fixed on its own
        return int(_hashed(involved)[0])
    limits.require_memory(48 * count * len(solver.model), "the density of this redundant evidence")
    relations = solver.dependence(np.eye(count))[1].T
    for at, relation in enumerate(relations):
        pivot = (relation != 0).argmax()
        relation /= relation[pivot]
        others = np.setdiff1d(np.flatnonzero(relations[:, pivot]), at)
        terms = np.outer(relations[others, pivot], relation)
        relations[others] = unless_cancelled(
            relations[others] - terms, np.abs(terms), 100 * CANCELLED
        )
    relations = relations[(relations != 0).argmax(axis=1).argsort()]
    cells = np.flatnonzero(relations)
    return hash((*cells.tolist(), *coarse(relations.flat[cells], _BITS_OF_A_RELATION).tolist()))


def _hashed(lines: Bools) -> Ints:
    powers = np.full(lines.shape[1], 0x5851F42D4C957F2D, dtype=np.int64).cumprod()
    hashes: Ints = lines @ powers
    return hashes


def _log_densities(posterior: GaussianPosterior, count: int) -> Floats:
    model, (nodes, noise, values), solver = posterior.model, posterior.findings, posterior.solver
    if posterior.is_refined:  # a solve from the prior means would lose the digits again
        gaps = values - posterior.means[nodes] - posterior.remainders[nodes]
        multipliers, gains = posterior.multipliers, np.where(noise > 0, gaps / noise, 0.0)
    else:
        solution = solver.solve((values - model.means[nodes])[:, None], adjoint=True)
        multipliers, gains = solution.multipliers[:, 0], solution.gains[:, 0]
    own = (np.sqrt(model.variances) * multipliers).reshape(count, -1)
    read = (np.sqrt(noise) * gains).reshape(count, -1)
    misfits = (own * own).sum(axis=1) + (read * read).sum(axis=1)
    logs: Floats = solver.log_scales(count) - misfits / 2
    return np.fmax(logs, FAINTEST)


def _covariances(solver: Solver, first: Ints, second: Ints, count: int) -> Floats:
    """The copies are independent, so one right-hand side serves a node in all of them.

    Pairs that would need many right-hand sides, for few answers each, are first looked up.
    """
    variances = solver.variances.reshape(count, -1)
    size, apart = variances.shape[1], first != second
    found = np.where(apart, math.nan, variances[:, first])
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
