"""The most probable states of some variables, with the others summed out.

Summing must come before maximising, which can make the tree huge: for many MAP variables, or the
parents of a wide noisy-MAX. Any other order gives an upper bound, for branch and bound.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Bools, Ints
from gbndsl.inference.discrete.backtracking import BEST, choose_states
from gbndsl.inference.discrete.factors import Restriction
from gbndsl.inference.discrete.junction_tree import TooLarge, cutset
from gbndsl.inference.discrete.sum_product import Impossible, SumProduct, TreePlan, log_total

_CELLS_WITHOUT_SEARCH = 3e5
_MOST_SEARCH_CELLS = 2e9
_CELLS_PER_BRANCH, _CELLS_PER_TABLE = 3e4, 100
_TIE = 1e-12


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
    choose_states(run.tables, tree.order, tree.members, run.logs, BEST, states)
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
    if insist and np.log(relaxed.sizes[branching]).sum() < math.log(
        limits.INFERENCE_CELLS / (2 * cost)
    ):
        budget = math.inf
    if cost * len(branching) > budget:
        return None

    def bounded(part: SumProduct) -> Assignment:
        case = Restriction(part.factors.sizes, part.allowed)
        if in_memory:
            return _decoded(relaxed, case, chosen)
        first = np.zeros((len(chosen), 1), dtype=np.int64)
        return Assignment(log_total(part), case.original_states(first)[:, 0])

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
        try:
            parts.append(problem.fixing([variable], [state]).narrowed())
        except Impossible:
            continue
    return parts
