"""Drawing states: exactly from the posterior, or forward with weights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats, Ints, offsets
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference.discrete.backtracking import choose_states
from gbndsl.inference.discrete.factor_graph import FactorGraph
from gbndsl.inference.discrete.factors import Restriction, Scopes
from gbndsl.inference.discrete.junction_tree import buckets
from gbndsl.inference.discrete.sum_product import Impossible, TreePlan
from gbndsl.model import Evidence

if TYPE_CHECKING:
    from numpy.random import Generator

_CELLS_AT_ONCE = 2**15


class WeightedEstimate(NamedTuple):
    probabilities: Floats
    standard_errors: Floats
    effective_draws: float


def sample(network: FactorGraph, evidence: Evidence, generator: Generator, out: AnyArray) -> None:
    """Fill nodes by rows: the evidence's ancestors from the tree, then the rest forward."""
    plan = TreePlan(network.problem(evidence).narrowed())
    upstream = network.dag.ancestors([*evidence.settled, *evidence.likelihoods])
    backward = network.dag.order[::-1]
    downstream = backward[~upstream[backward]]
    own_tables, tree = Scopes.singles(downstream), plan.tree
    for case, rows in _rows_by_case(plan, out.shape[1], generator):
        run = plan.run(case)
        if run.log_total == -math.inf:
            raise Impossible
        for first, uniforms, states in _blocks(len(network.sizes), len(rows), generator):
            if not evidence.is_empty:
                choose_states(run.tables, tree.order, tree.members, run.logs, uniforms, states)
                states = case.original_states(states)
            choose_states(network.factors, downstream, own_tables, False, uniforms, states)
            last = first + len(uniforms)
            place = slice(first, last) if len(rows) == out.shape[1] else rows[first:last]
            out[:, place] = states[: len(out)]
        del run


def _rows_by_case(
    plan: TreePlan, count: int, generator: Generator
) -> Iterator[tuple[Restriction, Ints]]:
    """Shares the rows out among the cases of a cutset, by their probabilities."""
    if plan.fits:
        yield plan.restriction, np.arange(count)
        return
    log_totals = plan.log_totals()
    weights = np.exp(log_totals - log_totals.max())
    drawn = generator.choice(len(weights), count, p=weights / weights.sum())
    for number, case in enumerate(plan.cases()):
        if len(rows := np.flatnonzero(drawn == number)):
            yield case, rows


def _blocks(variables: int, count: int, generator: Generator) -> Iterator[tuple[int, Floats, Ints]]:
    """Each block's first row, its uniform numbers, and an array for its states."""
    step = min(max(_CELLS_AT_ONCE // max(variables, 1), 64), 1024)
    for first in range(0, count, step):
        rows = min(step, count - first)
        yield first, generator.random((rows, variables)), np.zeros((variables, rows), np.int64)


def weighted_marginals(
    network: FactorGraph, evidence: Evidence, nodes: Ints, draws: int, generator: Generator
) -> WeightedEstimate:
    """Likelihood weighting. An observed table weighs in as soon as its last parent is drawn.

    With weights w, p = sum w [x] / sum w, and its variance is sum w^2 ([x] - p)^2 / (sum w)^2.
    The effective number of draws is (sum w)^2 / sum w^2.
    """
    problem = network.problem(evidence, nodes).narrowed()
    case = Restriction(network.sizes, problem.allowed)
    factors = case.cut(problem.factors)
    with np.errstate(divide="ignore"):
        factors = factors._replace(values=np.log(factors.values))
    backward = network.dag.order[::-1]
    order = backward[case.sizes[backward] > 1]
    members = buckets(len(case.sizes), factors.scopes, order)
    starts = offsets(network.sizes[nodes])
    mass, squares, unit = np.zeros(starts[-1]), np.zeros(starts[-1]), -math.inf
    total = total_squares = 0.0
    for _, uniforms, states in _blocks(len(case.sizes), draws, generator):
        log_weights = choose_states(factors, order, members, True, uniforms, states)
        heaviest = max(unit, float(log_weights.max()))
        if heaviest == -math.inf:
            continue
        shrink, weights, unit = math.exp(unit - heaviest), np.exp(log_weights - heaviest), heaviest
        cells = (case.original_states(states)[nodes] + starts[:-1, None]).ravel()
        spread = np.tile(weights, len(nodes))
        mass = mass * shrink + np.bincount(cells, spread, len(mass))
        squares = squares * shrink**2 + np.bincount(cells, spread**2, len(mass))
        total, total_squares = (
            total * shrink + weights.sum(),
            total_squares * shrink**2 + weights @ weights,
        )
    if not total:
        raise GbnError(
            f"none of the {draws:,} draws agrees with the evidence, which may be impossible",
            hint="ask for more draws, or for the exact answer",
        )
    found = np.minimum(mass / total, 1.0)
    variances = squares * (1 - found) ** 2 + np.maximum(total_squares - squares, 0) * found**2
    return WeightedEstimate(found, np.sqrt(variances) / total, float(total**2 / total_squares))
