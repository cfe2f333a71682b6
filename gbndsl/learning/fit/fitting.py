"""Estimating the numbers of a network whose structure is given."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Bools, Floats
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.core.pickling import Uncached
from gbndsl.learning.fit.equations import EquationFitter
from gbndsl.learning.fit.estimates import SamplingNoise, estimates_table, total_noise
from gbndsl.learning.fit.missing import EStep
from gbndsl.learning.fit.statistics import SufficientStatistics
from gbndsl.learning.fit.tables import TableFitter
from gbndsl.model import Model, Table
from gbndsl.model.dataset import DataSet, absent
from gbndsl.model.discrete import Conditional
from gbndsl.model.entries import Entry

DEFAULT_PRIOR = 1.0
MOST_ITERATIONS = 1000
SETTLED = 5e-4
"""EM stops when no number moves by this many of its standard errors."""

_STALLED = 20  # steps that are no smaller than an earlier one, and within rounding


def fit(
    model: Model,
    data: DataSet | Iterable[DataSet],
    *,
    prior: float = DEFAULT_PRIOR,
    fixed: Collection[Entry] = frozenset(),
    shared: Collection[Entry] = frozenset(),
    strict: bool = True,
    on_iteration: Callable[[int], None] = lambda done: None,
) -> Fit:
    """Only the `fixed` numbers of `model` are read; the others may be NaN.

    `prior` is the number of imagined rows spread over each table; 0 is maximum likelihood.
    A `shared` number of a switched node is estimated once for all its rows. Unless `strict`, a
    collinear parent gets the coefficient 0. Only rows that lack a cell are held in memory.
    """
    if not 0 <= prior < math.inf:
        raise GbnError(f"the prior is {prior}", hint="give a number of imagined rows, from 0 up")
    result = Fit(model, prior, fixed, shared, strict)
    for batch in [data] if isinstance(data, DataSet) else data:
        result.add(batch)
    result.finish(on_iteration)
    return result


class Fit(Uncached):
    """`model` is the fitted network. What else is known of the fit is computed when asked for."""

    def __init__(
        self,
        model: Model,
        prior: float,
        fixed: Collection[Entry],
        shared: Collection[Entry],
        strict: bool,
    ) -> None:
        self.model = model
        self.row_count = self.missing_cells = self.iterations = 0
        self.converged = True
        self._discrete, self._gaussian = model.discrete_nodes, model.gaussian_nodes
        self._tables = TableFitter(model.discrete, self._discrete, fixed, prior)
        self._equations = EquationFitter(model, fixed, shared, strict)
        self._moments = SufficientStatistics(self._equations.stacks)
        self._incomplete: list[DataSet] = []
        self._held_bytes = 0
        self._informative: Floats = np.ones(len(model))

    @property
    def incomplete_rows(self) -> int:
        return sum(batch.row_count for batch in self._incomplete)

    @cached_property
    def estimates(self) -> Table:
        """Each number that was estimated, with its standard error."""
        parts = [
            *self._tables.estimates(self._informative[self._discrete]),
            *self._equations.estimates(self.model.gaussian, self._informative[self._gaussian]),
        ]
        return estimates_table(self.model, parts)

    @cached_property
    def noise(self) -> SamplingNoise:
        fitters = (self._tables, self._discrete), (self._equations, self._gaussian)
        return total_noise(
            part
            for fitter, nodes in fitters
            for part in fitter.noise(self._informative[nodes], self.row_count)
        )

    @property
    def notes(self) -> list[str]:
        return [*self._tables.notes(), *self._equations.notes()]

    def add(self, batch: DataSet) -> None:
        if not batch.row_count:
            return
        self.row_count += batch.row_count
        holes = [absent(column) for column in batch.columns if not column.min() >= _lowest(column)]
        if holes:
            self.missing_cells += int(sum(map(np.count_nonzero, holes)))
            incomplete = np.logical_or.reduce(holes)
            self._hold(batch.take(incomplete))
            batch = batch.take(~incomplete)
        if batch.row_count:
            values, states = self._parts(batch.columns)
            self._tables.add(states)
            self._moments.add(values, states)

    @np.errstate(all="ignore")  # every number is checked before it is kept
    def finish(self, on_iteration: Callable[[int], None]) -> None:
        if not self.row_count:
            raise GbnError("the data has no rows", hint="put the cases under the header")
        if not self._incomplete:
            self._equations.prepare(self._moments)
            self.model = self._maximise(None, self._moments)
            return
        columns = tuple(
            map(np.concatenate, zip(*(b.columns for b in self._incomplete), strict=True))
        )
        self._incomplete = [self._incomplete[0]._replace(columns=columns)]
        self._weigh_families(~np.array([absent(column) for column in columns]))
        values, states = self._parts(columns)
        cells = np.array(values).reshape(len(values), self.incomplete_rows)
        self._moments.centre_on(values)
        self._equations.prepare_for_em(self._moments, cells, states)
        expectation = EStep(self.model, self._incomplete[0], self._moments)
        start = expectation.start(self._tables.start(states), cells)
        released = self._equations.release_zeros()
        try:
            self._iterate(expectation, start, on_iteration)
        except GbnError:  # other cases may contradict what those with a whole family showed
            if not self._equations.distrust_exact():
                raise
            self._iterate(expectation, start, on_iteration)
        if released:
            self._equations.hold_fixed()
            self.model = self._maximise(*expectation.under(self.model))

    def _iterate(
        self, expectation: EStep, start: Model, on_iteration: Callable[[int], None]
    ) -> None:
        self.model, self.converged, least, stalled = start, False, math.inf, 0
        while not self.converged and self.iterations < MOST_ITERATIONS:
            self.model = self._maximise(*expectation.under(self.model))
            step = max(self._tables.step, self._equations.step)
            is_jitter = least <= step < self._equations.jitter
            least, stalled = min(least, step), 0 if step < least else stalled + is_jitter
            self.converged = step < SETTLED or stalled >= _STALLED
            if self.converged and self._tables.release_reached():
                self.converged, least, stalled = False, math.inf, 0
            self.iterations += 1
            on_iteration(self.iterations)

    def _maximise(
        self, counts: Sequence[Conditional] | None, moments: SufficientStatistics
    ) -> Model:
        discrete = self._tables.maximise(counts)
        return self.model.with_blocks(discrete, *self._equations.maximise(moments))

    def _parts(self, columns: Sequence[AnyArray]) -> tuple[list[Floats], list[AnyArray]]:
        values, states = (
            [columns[n] for n in nodes.tolist()] for nodes in (self._gaussian, self._discrete)
        )
        return values, states

    def _hold(self, batch: DataSet) -> None:
        self._incomplete.append(batch)
        self._held_bytes += sum(column.nbytes for column in batch.columns)
        limits.require_memory(3 * self._held_bytes, "holding the rows that have missing cells")

    def _weigh_families(self, present: Bools) -> None:
        """Credit each node with only the rows that have its whole family: a cautious count."""
        complete = self.row_count - present.shape[1]
        if not complete and not (seen := present.any(axis=1)).all():
            raise GbnError(
                f"no row has a value for {spell_list(np.array(self.model.names)[~seen].tolist())}",
                hint="fill in the column, or remove the node",
            )
        for node in range(len(self.model)):
            family = present[np.append(self.model.dag.parents_of(node), node)]
            rows = max(complete + np.count_nonzero(family.all(axis=0)), 1)
            self._informative[node] = rows / self.row_count


def _lowest(column: AnyArray) -> float:
    """A column's minimum is under this, or NaN, only if a cell is missing."""
    return -math.inf if column.dtype.kind == "f" else 0
