"""Marginals of a small network, laid out once for any states of the observed nodes.

There, laying a question out costs twice what answering it does, and a service asks the same
one again and again. The first asking takes this route too, so no answer depends on earlier ones.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints
from gbndsl.inference.discrete.factor_graph import FactorGraph
from gbndsl.inference.discrete.factors import Factors, Scopes
from gbndsl.inference.discrete.junction_tree import TooLarge
from gbndsl.inference.discrete.sum_product import Schedule, TreePlan
from gbndsl.model import Evidence

# Beyond these, ruling out states by the tables' zeros repays laying out each question afresh.
_MOST_VARIABLES, _MOST_ENTRIES, _MOST_CELLS = 128, 2**12, 2**14
_MOST_KEPT = 64


class PreparedQuestion:
    """Observed variables keep one state each, so that their states only choose the entries."""

    def __init__(self, plan: TreePlan, known: Ints) -> None:
        self._factors, self._case = plan.problem.factors, plan.restriction
        self._schedule = Schedule(plan.tree, Factors(plan.sizes, *self._factors[1:]), plan.queries)
        self._entries = self._schedule.query_cells.start
        self._firsts = self._case.state_starts[known]
        self._unobserved = self._case.allowed.copy()
        self._unobserved[self._firsts] = False
        self._sizes = plan.sizes[plan.queries.variables]
        self._starts = np.add.accumulate(self._sizes) - self._sizes

    def marginals(self, states: Ints) -> Floats | None:
        allowed, factors = self._unobserved.copy(), self._factors
        allowed[self._firsts + states] = True
        cells = self._case.cells(factors.scopes, factors.places, allowed, self._entries)
        beliefs = self._schedule.beliefs(factors.values.take(cells))
        if beliefs is None:
            return None
        found: Floats = beliefs / np.add.reduceat(beliefs, self._starts).repeat(self._sizes)
        return found


_kept: WeakKeyDictionary[FactorGraph, dict[object, PreparedQuestion | None]] = WeakKeyDictionary()


def prepared_marginals(network: FactorGraph, evidence: Evidence, nodes: Ints) -> Floats | None:
    """None for a question that needs the general route, as impossible evidence does."""
    is_small = (
        len(network.sizes) <= _MOST_VARIABLES and len(network.factors.values) <= _MOST_ENTRIES
    )
    if not is_small or evidence.likelihoods or not len(nodes):
        return None
    known = {**evidence.observed, **evidence.forced}
    questions = _kept.get(network) or _kept.setdefault(network, {})
    key = tuple(known), nodes.tobytes(), limits.memory_budget()
    try:
        question = questions[key]
    except KeyError:
        if len(questions) >= _MOST_KEPT:
            questions.clear()
        question = questions[key] = _prepare(network, list(known), nodes)
    if question is None:
        return None
    return question.marginals(np.fromiter(known.values(), dtype=np.int64, count=len(known)))


def _prepare(network: FactorGraph, known: list[int], nodes: Ints) -> PreparedQuestion | None:
    if not set(known).isdisjoint(nodes.tolist()):
        return None
    observed = np.array(known, dtype=np.int64)
    problem = network.problem_given(observed, np.zeros(len(known), dtype=np.int64), nodes)
    try:
        plan = TreePlan(problem, Scopes.singles(nodes))
    except TooLarge:
        return None
    if plan.tree.cells > _MOST_CELLS or not plan.fits:
        return None
    return PreparedQuestion(plan, observed)
