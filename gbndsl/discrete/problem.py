"""Sums over a product of tables, split into cases where memory is short."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Bools, Floats, offsets
from gbndsl.discrete.factors import NO_SCOPES, Factors, Scopes
from gbndsl.discrete.propagation import Propagation, Schedule
from gbndsl.discrete.restriction import Restriction, narrowed
from gbndsl.discrete.tree import JunctionTree, cutset, fits, junction_tree


class Impossible(Exception):
    """The evidence has probability 0."""


class Problem(NamedTuple):
    """A product of tables, over the states that are `allowed`."""

    factors: Factors
    allowed: Bools

    def fixing(self, variables: Sequence[int], states: Iterable[int]) -> Problem:
        """With these variables held at these states. Raises `Impossible` if one is ruled out."""
        starts, allowed = offsets(self.factors.sizes), self.allowed.copy()
        for variable, state in zip(variables, states, strict=True):
            if not allowed[starts[variable] + state]:
                raise Impossible
            allowed[starts[variable] : starts[variable + 1]] = False
            allowed[starts[variable] + state] = True
        return Problem(self.factors, allowed)

    def states_of(self, variable: int) -> list[int]:
        start = int(self.factors.sizes[:variable].sum())
        return np.flatnonzero(self.allowed[start : start + self.factors.sizes[variable]]).tolist()

    def narrowed(self) -> Problem:
        allowed = narrowed(self.factors, self.allowed)
        if allowed is None:
            raise Impossible
        return Problem(self.factors, allowed)


class Plan:
    """A problem with its junction tree. Nothing large is allocated until a case is run."""

    def __init__(
        self, problem: Problem, probes: Scopes = NO_SCOPES, late: Bools | None = None
    ) -> None:
        self.problem = problem
        self.probes = probes
        self._late = late  # only these may be fixed, since the others are summed inside them
        self.restriction = Restriction(problem.factors.sizes, problem.allowed)
        self.sizes = self.restriction.sizes
        self.tree: JunctionTree = junction_tree(self.sizes, problem.factors.scopes + probes, late)

    @property
    def fits(self) -> bool:
        return fits(self.tree, self.sizes)

    def cases(self, narrow: bool = True) -> Iterator[Restriction]:
        """Parts of the problem that each fit in memory: the whole of it, if that does."""
        fixed = cutset(self.tree, self.sizes, self._late)
        if not fixed:
            yield self.restriction
            return
        for states in itertools.product(*map(self.problem.states_of, fixed)):
            part = self.problem.fixing(fixed, states)
            allowed = narrowed(*part) if narrow else part.allowed
            if allowed is not None:
                yield Restriction(part.factors.sizes, allowed)

    def run(
        self, case: Restriction, maximised: Bools | None = None, logs: bool = False
    ) -> Propagation:
        factors = case.cut(self.problem.factors)
        return Schedule(self.tree, factors, self.probes, maximised).run(factors.values, logs)

    def solve(self) -> tuple[Floats, float]:
        """The probes' posteriors end to end, and the log of the total."""
        places = offsets(self.probes.cells(self.problem.factors.sizes))
        beliefs, log_total = np.zeros(places[-1]), -math.inf
        for case in self.cases():
            run = self.run(case)
            if run.log_total > -math.inf:
                positions = case.positions(self.probes, places[:-1])[1]
                combined = float(np.logaddexp(log_total, run.log_total))
                beliefs *= math.exp(log_total - combined)
                beliefs[positions] += math.exp(run.log_total - combined) * run.beliefs
                log_total = combined
            del run
        if log_total == -math.inf:
            raise Impossible
        if len(beliefs):  # so that a certain state has exactly 1
            beliefs /= np.add.reduceat(beliefs, places[:-1]).repeat(places[1:] - places[:-1])
        return beliefs, log_total


def log_total(problem: Problem) -> float:
    """The log of the sum over all allowed states, which may be -inf."""
    try:
        return Plan(problem.narrowed()).solve()[1]
    except Impossible:
        return -math.inf
