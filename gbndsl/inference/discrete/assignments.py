"""A state for every variable, chosen from the root of a tree down: the best, or a random one.

For the most probable states, summing must come before maximising, which can make the tree huge: for
many MAP variables, or the parents of a wide noisy-MAX. Any other order gives an upper bound, for
branch and bound. Random states are drawn exactly from the posterior, or forward with weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Bools, Floats, Floats2D, Ints, Ints2D
from gbndsl.core.kernels import kernel, kernel_helper
from gbndsl.inference.discrete.factor_graph import FactorGraph
from gbndsl.inference.discrete.factors import Factors, Restriction, Scopes
from gbndsl.inference.discrete.junction_tree import TooLarge, cutset
from gbndsl.inference.discrete.sum_product import Impossible, SumProduct, TreePlan
from gbndsl.model import Evidence

if TYPE_CHECKING:
    from numpy.random import Generator

_CELLS_WITHOUT_SEARCH = 3e5
_MOST_SEARCH_CELLS = 2e9
_CELLS_PER_BRANCH, _CELLS_PER_TABLE = 3e4, 100
_TIE = 1e-12
_CELLS_AT_ONCE = 2**15
_BEST: Floats = np.empty((0, 0))  # in place of uniform numbers: take each variable's best state


class Assignment(NamedTuple):
    log_value: float
    states: Ints  # of every variable; meaningful for the chosen ones


def most_probable(problem: SumProduct, chosen: Bools) -> Assignment:
    """For a narrowed problem. Raises `Impossible` if every assignment has probability 0."""
    sizes = Restriction(problem.factors.sizes, problem.allowed).sizes
    if chosen[sizes > 1].all():
        best = _by_elimination(TreePlan(problem), chosen)
    else:
        best = _with_sums(problem, chosen)
    if best.log_value == -math.inf:
        raise Impossible
    return best


def _with_sums(problem: SumProduct, chosen: Bools) -> Assignment:
    """Marginal MAP: by elimination or by branch and bound if that ends sooner."""
    try:
        exact = TreePlan(problem, late=chosen)
        cutset(exact.tree, exact.sizes, chosen)
    except TooLarge:
        if found := branch_and_bound(problem, chosen, _MOST_SEARCH_CELLS, insist=True):
            return found
        raise
    if exact.tree.cells <= _CELLS_WITHOUT_SEARCH:
        return _by_elimination(exact, chosen)
    return branch_and_bound(problem, chosen, exact.tree.cells) or _by_elimination(exact, chosen)


def _by_elimination(plan: TreePlan, chosen: Bools) -> Assignment:
    found = (_decoded(plan, case, chosen) for case in plan.cases())
    return max(found, key=lambda best: best.log_value, default=_nothing(chosen))


def _nothing(chosen: Bools) -> Assignment:
    return Assignment(-math.inf, np.zeros(len(chosen), dtype=np.int64))


def _decoded(plan: TreePlan, case: Restriction, chosen: Bools) -> Assignment:
    """Max-product on one case, then the best states from the root down."""
    run, tree = plan.run(case, chosen), plan.tree
    states = np.zeros((len(chosen), 1), dtype=np.int64)
    _choose_states(run.tables, tree.order, tree.members, run.logs, _BEST, states)
    return Assignment(run.log_total, case.original_states(states)[:, 0])


def branch_and_bound(
    problem: SumProduct, chosen: Bools, budget: float, insist: bool = False
) -> Assignment | None:
    """Branch and bound, depth first, the best bound first. None if the budget of cells runs out.

    The bound is max sum <= sum max: elimination in the cheapest order. With `insist`, there is no
    budget for a search whose worst case is within the limit on work.
    """
    relaxed = TreePlan(problem)
    tree, in_memory = relaxed.tree, relaxed.fits
    doubtful = chosen[tree.order]
    if in_memory:  # a maximum is exact unless a summed variable is still to come in its clique
        summed = ~chosen[tree.separators.variables]
        doubtful &= np.bincount(tree.separators.owners, summed, len(tree.separators))[:-1] > 0
    branching = tree.order[doubtful][::-1]
    cost = tree.cells + _CELLS_PER_BRANCH + _CELLS_PER_TABLE * len(problem.factors.scopes)
    log_branches = np.log(relaxed.sizes[branching]).sum()
    if insist and log_branches < math.log(limits.INFERENCE_CELLS / (2 * cost)):
        budget = math.inf
    if cost * len(branching) > budget:
        return None

    def bounded(part: SumProduct) -> Assignment:
        case = Restriction(part.factors.sizes, part.allowed)
        if in_memory:
            return _decoded(relaxed, case, chosen)
        first = np.zeros((len(chosen), 1), dtype=np.int64)
        return Assignment(part.log_total(), case.original_states(first)[:, 0])

    best, stack = _nothing(chosen), [(root := bounded(problem), problem)]
    # The bound's own choice is often the best, and prunes from the start.
    with suppress(Impossible):
        best = bounded(problem.fixing(branching.tolist(), root.states[branching]).narrowed())
    while stack:
        bound, part = stack.pop()
        if bound.log_value <= best.log_value + _TIE:
            continue
        open_ones = branching[Restriction(part.factors.sizes, part.allowed).sizes[branching] > 1]
        if not len(open_ones):
            best = bound
            continue
        branches = [(bounded(each), each) for each in _split(part, int(open_ones[0]))]
        stack += sorted(branches, key=lambda branch: branch[0].log_value)
        budget -= cost * len(branches)
        if budget < 0:
            return None
    return best


def _split(problem: SumProduct, variable: int) -> list[SumProduct]:
    parts = []
    for state in problem.states_of(variable):
        with suppress(Impossible):
            parts.append(problem.fixing([variable], [state]).narrowed())
    return parts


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
                _choose_states(run.tables, tree.order, tree.members, run.logs, uniforms, states)
                states = case.original_states(states)
            _choose_states(network.factors, downstream, own_tables, False, uniforms, states)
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


def _choose_states(
    tables: Factors, order: Ints, members: Scopes, logs: bool, uniforms: Floats, states: Ints
) -> None:
    """Draw the variables of `order`, last first, each in proportion to its members' product.

    `states` is variables by rows, and `uniforms` rows by variables.
    """
    scopes = tables.scopes
    _choose(
        tables.sizes,
        scopes.starts,
        scopes.variables,
        tables.places,
        tables.values,
        order,
        members.starts,
        members.variables,
        logs,
        uniforms,
        states,
        np.empty((int(tables.sizes.max(initial=1)), states.shape[1])),
    )


@kernel_helper
def _pick_best(weights: Floats, size: int, chosen: Ints) -> None:
    for row in range(len(chosen)):
        best = 0
        for state in range(size):
            best = state if weights[state, row] > weights[best, row] else best
        chosen[row] = best


@kernel_helper
def _leave_logs(weights: Floats, size: int) -> None:
    """Turn each row's logarithms into plain weights."""
    for row in range(weights.shape[1]):
        peak = -math.inf
        for state in range(size):
            peak = max(peak, weights[state, row])
        for state in range(size):
            weights[state, row] = math.exp(weights[state, row] - peak) if peak > -math.inf else 1.0


@kernel_helper
def _pick(weights: Floats, size: int, uniforms: Floats, chosen: Ints) -> None:
    """The first state whose cumulative weight is past the uniform's share of the total."""
    for state in range(1, size):
        below, cumulative = weights[state - 1], weights[state]
        for row in range(len(chosen)):
            cumulative[row] += below[row]
    points = weights[size - 1]
    for row in range(len(chosen)):
        chosen[row], points[row] = 0, points[row] * uniforms[row]
    for state in range(size - 1):
        cumulative = weights[state]
        for row in range(len(chosen)):
            chosen[row] += cumulative[row] <= points[row]


@kernel
def _choose(
    sizes: Ints,
    starts: Ints,
    variables: Ints,
    places: Ints,
    values: Floats,
    order: Ints,
    member_starts: Ints,
    members: Ints,
    logs: bool,
    uniforms: Floats2D,
    states: Ints2D,
    weights: Floats2D,
) -> None:
    rows = states.shape[1]
    positions = np.empty(rows, dtype=np.int64)
    for step in range(len(order) - 1, -1, -1):
        variable = order[step]
        size = sizes[variable]
        for state in range(size):
            for row in range(rows):
                weights[state, row] = 0.0 if logs else 1.0
        for table in members[member_starts[step] : member_starts[step + 1]]:
            stride, own_stride = 1, 0
            for row in range(rows):
                positions[row] = places[table]
            for entry in range(starts[table + 1] - 1, starts[table] - 1, -1):
                other = variables[entry]
                if other == variable:
                    own_stride = stride
                else:
                    for row in range(rows):
                        positions[row] += stride * states[other, row]
                stride *= sizes[other]
            for state in range(size):
                for row in range(rows):
                    value = values[np.uint64(positions[row] + state * own_stride)]
                    weight = weights[state, row]
                    weights[state, row] = weight + value if logs else weight * value
        if not len(uniforms):
            _pick_best(weights, size, states[variable])
            continue
        if logs:
            _leave_logs(weights, size)
        _pick(weights, size, uniforms[:, variable], states[variable])
