"""Sums over a product of tables by message passing, with cutset conditioning where memory is short.

A query is a scope whose posterior is wanted. A case is one combination of the cutset's states.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, offsets
from gbndsl.inference.discrete.factors import NO_SCOPES, Factors, Restriction, Scopes, narrowed
from gbndsl.inference.discrete.junction_tree import JunctionTree, cutset, fits, junction_tree
from gbndsl.inference.discrete.message_passing import CliqueLayout, pass_messages


class Schedule:
    """A tree laid out for tables of given sizes, to be run on any numbers.

    The tree must have been built for the factors' scopes followed by the queries. The last
    `batched` factors have a last axis of `batch_size` rows.
    """

    def __init__(
        self,
        tree: JunctionTree,
        factors: Factors,
        queries: Scopes = NO_SCOPES,
        maximised: Bools | None = None,
        batched: int = 0,
        batch_size: int = 1,
    ) -> None:
        sizes, count, asked = factors.sizes, len(factors.scopes), len(queries)
        self.scopes = factors.scopes + queries + tree.separators
        cells = self.scopes.cells(sizes)
        if batch_size != 1:
            cells[count - batched :] *= batch_size
        self.layout = CliqueLayout(
            sizes,
            self.scopes.starts,
            self.scopes.variables,
            offsets(cells),
            tree.order,
            tree.members.starts,
            tree.members.variables,
            np.zeros(len(sizes), dtype=np.bool_) if maximised is None else maximised,
            count - batched,
            count,
            count + asked,
            batch_size,
        )
        place = self.layout.places.item
        self.query_cells = slice(place(count), place(count + asked))
        messages = place(-1) - self.query_cells.stop
        self._room = place(-1) + messages * bool(asked)  # they return to the queries
        self._total = place(-2)
        self._space: Floats | None = None

    def run(self, entries: Floats, logs: bool = False, logged: bool = False) -> Propagation:
        """Pass messages for factors with these entries, end to end, overwriting the last run.

        With `logs` they pass as logarithms; with `logged` too, the entries are logarithms already.
        """
        layout = self.layout
        if self._space is None:
            self._space = np.zeros(self._room)
        else:
            self._space.fill(0.0)
        values = self._space
        peaks = np.full((len(self.scopes), layout.batch_size), 0.0 if logs else 1.0)
        if logs:
            values.fill(-np.inf)
        if logs and not logged:
            np.log(entries, out=values[: len(entries)], where=entries > 0)
        else:
            values[: len(entries)] = entries
        if pass_messages(layout, values, peaks, logs):
            return Propagation(self, values, peaks, logs)
        return self.run(entries, logs=True)

    def beliefs(self, entries: Floats) -> Floats | None:
        """Only the queries' posteriors, on any thread; None if the total is 0 or too small."""
        layout, values = self.layout, np.zeros(self._room)
        values[: len(entries)] = entries
        peaks = np.empty((len(layout.places) - 1, 1))
        peaks.fill(1.0)  # a third of the time of `np.ones`
        if not pass_messages(layout, values, peaks, False) or not values[self._total] > 0:
            return None
        return values[self.query_cells]


class Propagation:
    """A finished run. `log_totals` is the log of the sum (or maximum), for each row."""

    def __init__(self, schedule: Schedule, values: Floats, peaks: Floats, logs: bool) -> None:
        self.layout = layout = schedule.layout
        self.scopes = schedule.scopes
        self.values = values
        self.logs = logs
        self.log_peaks = peaks if logs else np.log(peaks)
        shared = self.log_peaks[: layout.first_batched, 0].sum()
        possible = values[layout.places[-2] : layout.places[-1]] > (-np.inf if logs else 0.0)
        totals = shared + self.log_peaks[layout.first_batched :].sum(axis=0)
        self.log_totals: Floats = np.where(possible, totals, -np.inf)

    @property
    def log_total(self) -> float:
        return float(self.log_totals[0])

    @property
    def beliefs(self) -> Floats:
        """The queries' posteriors, end to end."""
        places = self.layout.places
        found = self.values[places[self.layout.first_query] : places[self.layout.first_message]]
        return np.exp(found) if self.logs else found

    @property
    def tables(self) -> Factors:
        """The scaled factors and the messages of a run without queries."""
        return Factors(self.layout.sizes, self.scopes, self.layout.places[:-1], self.values)


class Impossible(Exception):
    """The evidence has probability 0."""


class SumProduct(NamedTuple):
    """A product of tables, over the states that are `allowed`."""

    factors: Factors
    allowed: Bools

    def fixing(self, variables: Sequence[int], states: Iterable[int]) -> SumProduct:
        """With these variables held at these states. Raises `Impossible` if one is ruled out."""
        starts, allowed = offsets(self.factors.sizes), self.allowed.copy()
        for variable, state in zip(variables, states, strict=True):
            if not allowed[starts[variable] + state]:
                raise Impossible
            allowed[starts[variable] : starts[variable + 1]] = False
            allowed[starts[variable] + state] = True
        return SumProduct(self.factors, allowed)

    def states_of(self, variable: int) -> list[int]:
        start = int(self.factors.sizes[:variable].sum())
        return np.flatnonzero(self.allowed[start : start + self.factors.sizes[variable]]).tolist()

    def narrowed(self) -> SumProduct:
        """Without the states that zeros rule out. Raises `Impossible` if none is left."""
        allowed = narrowed(self.factors, self.allowed)
        if allowed is None:
            raise Impossible
        return SumProduct(self.factors, allowed)

    def log_total(self) -> float:
        """The log of the sum over all allowed states, which may be -inf."""
        try:
            return float(np.logaddexp.reduce(TreePlan(self.narrowed()).log_totals()))
        except Impossible:
            return -math.inf


class TreePlan:
    """A problem with its junction tree. Nothing large is allocated until a case is run."""

    def __init__(
        self, problem: SumProduct, queries: Scopes = NO_SCOPES, late: Bools | None = None
    ) -> None:
        self.problem = problem
        self.queries = queries
        self._late = late  # only these may be fixed, since the others are summed inside them
        self.restriction = Restriction(problem.factors.sizes, problem.allowed)
        self.sizes = self.restriction.sizes
        self.tree: JunctionTree = junction_tree(self.sizes, problem.factors.scopes + queries, late)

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
        return Schedule(self.tree, factors, self.queries, maximised).run(factors.values, logs)

    def log_totals(self) -> Floats:
        """ln Z_c for each case c. Raises `Impossible` if all the totals are 0."""
        found = [self.run(case).log_total for case in self.cases()]
        if max(found, default=-math.inf) == -math.inf:
            raise Impossible
        return np.array(found)

    def solve(self) -> tuple[Floats, float]:
        """The queries' posteriors end to end, and the log of the total Z.

        Over the cases c, Z = sum Z_c, and a posterior is sum (Z_c / Z) posterior_c.
        """
        places = offsets(self.queries.cells(self.problem.factors.sizes))
        beliefs, log_total = np.zeros(places[-1]), -math.inf
        for case in self.cases():
            run = self.run(case)
            if run.log_total > -math.inf:
                positions = case.positions(self.queries, places[:-1])[1]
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
