"""The links of a noisy-OR or noisy-MAX, by EM over what each cause drew."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from gbndsl.core.arrays import (
    AnyArray,
    Bools,
    Floats,
    Ints,
    distinct_rows,
    offsets,
    products_of_others,
)
from gbndsl.learning.fit.estimates import Estimates, table_step
from gbndsl.learning.fit.missing import PartialCases
from gbndsl.model.discrete import NoisyMax
from gbndsl.model.entries import Entry, Kind

_MOST_STEPS = 5000
_SETTLED = 1e-6
_MOST_ERRORS = 2000


class NoisyFamily:
    """All link rows lie end to end, the leak last, with states from absent to strongest.

    A row that draws "absent" for certain is no link at all, and stays so. A written link from
    a state that no case has keeps its numbers.
    """

    def __init__(
        self,
        node: int,
        parents: Sequence[int],
        declared: NoisyMax,
        fixed: Collection[Entry],
        prior: float,
    ) -> None:
        self._declared = declared
        self._starts = offsets([len(link) for link in declared.links])
        self._places = [
            Entry(Kind.LINK, node, parent, row)
            for parent, link in zip(parents, declared.links, strict=True)
            for row in range(len(link))
        ] + [Entry(Kind.LINK, node)]
        rows = self._stacked(declared)
        self._free: Bools = (rows[:, 0] != 1) & [place not in fixed for place in self._places]
        self._pseudo_count = prior / max(rows[self._free].size, 1)
        start = np.full(rows.shape[1], 0.5 / max(rows.shape[1] - 1, 1))
        start[0] = 1 - start[1:].sum()
        self._start = start
        self._rows = np.where(self._free[:, None], start, rows)
        self._kept: Bools = np.zeros(len(rows), dtype=np.bool_)
        self._partial: list[PartialCases] = []
        self._cases: Ints = np.empty((0, len(parents) + 1), dtype=np.int64)
        self._weights = np.empty(0)
        self.step = np.inf

    @property
    def conditional(self) -> NoisyMax:
        rows = self._rows.copy()
        if rows.shape[1] == 2:  # a noisy-OR is written with one number to a link
            rows[self._free, 0] = 1 - rows[self._free, 1]
        *links, leak = np.split(rows[:, np.argsort(self._declared.ranking)], self._starts[1:])
        return self._declared._replace(links=tuple(links), leak=leak[0])

    def add(self, columns: Sequence[AnyArray]) -> None:
        """Count complete cases: the parents' columns, then the node's."""
        cases = np.concatenate([self._cases, np.column_stack(columns)])
        weights = np.concatenate([self._weights, np.ones(len(columns[0]))])
        self._cases, self._weights = _merged(cases, weights, self._declared.shape)

    @property
    def kept_count(self) -> int:
        return int(self._kept.sum())

    def start(self, columns: Sequence[AnyArray]) -> None:
        """Before EM, with the columns of the incomplete cases."""
        sizes = zip(columns, self._declared.shape[:-1], strict=False)
        self._partial = [PartialCases([column], [size], columns[-1]) for column, size in sizes]
        self._keep_unreached(np.concatenate([*(each.shown for each in self._partial), [True]]))

    def release_reached(self) -> bool:
        """Once EM has settled: free the kept links that cases with missing cells do reach."""
        counts = zip(self._partial, np.split(self._totals, self._starts[1:]), strict=False)
        reached = self._kept & np.concatenate([*(each.reach(n) for each, n in counts), [False]])
        self._rows[reached] = self._start  # EM could not move a written 0 or 1
        self._kept, self._free = self._kept & ~reached, self._free | reached
        return bool(reached.any())

    def _keep_unreached(self, shown: Bools) -> None:
        shown[(self._cases[:, :-1] + self._starts[:-1]).ravel()] = shown[-1] = True
        written = self._stacked(self._declared)
        self._kept = self._free & ~shown & ~np.isnan(written).any(axis=1)
        self._rows[self._kept], self._free = written[self._kept], self._free & ~self._kept

    def maximise(self, expected: Floats | NoisyMax | None) -> None:
        """`expected` counts the incomplete rows: by family, or by what each link drew."""
        cases, weights, drawn = self._cases, self._weights, np.zeros_like(self._rows)
        if expected is None:
            self._keep_unreached(np.zeros(len(drawn), dtype=np.bool_))
        elif isinstance(expected, NoisyMax):
            drawn = self._stacked(expected)
        else:
            cases = np.concatenate([cases, np.argwhere(expected)])
            weights = np.concatenate([weights, expected[expected != 0]])
        # The outer EM comes back here, so one step is enough when rows are incomplete.
        for _ in range(_MOST_STEPS if expected is None else 1):
            counts = drawn + self._pseudo_count
            for rows, draws in self._draws(cases):
                for state in range(draws.shape[1]):
                    counts[:, state] += np.bincount(rows, draws[:, state] * weights, len(counts))
            totals = counts.sum(axis=1, keepdims=True)
            self._totals: Floats = totals[:, 0] - self._pseudo_count * counts.shape[1]
            moving = self._free[:, None] & (totals > 0)
            before = self._rows
            self._rows = np.divide(counts, totals, out=before.copy(), where=moving)
            self.step = table_step(before, self._rows, totals)
            if self.step < _SETTLED:
                break

    def estimates(self) -> Estimates:
        free, ranking = np.flatnonzero(self._free), self._declared.ranking
        width = len(ranking) - 1

        def parameter(at: int) -> Entry:
            return self._places[int(free[at // width])]._replace(state=ranking[1 + at % width])

        values = self._rows[free, 1:].ravel()
        return Estimates(values, self._errors(free), parameter, self._places[-1].node)

    def _errors(self, free: Ints) -> Floats:
        """From the spread of the complete cases' scores."""
        width = self._rows.shape[1] - 1
        if len(free) * width > _MOST_ERRORS:
            return np.full(len(free) * width, np.nan)
        information = np.zeros((len(free) * width,) * 2)
        for start in range(0, len(self._cases), 2**12):
            chunk = slice(start, start + 2**12)
            cases, weights = self._cases[chunk], self._weights[chunk]
            scores = np.zeros((len(cases), len(self._rows), width))
            for rows, draws in self._draws(cases):
                ratios = draws / np.maximum(self._rows[rows], 1e-300)
                scores[np.arange(len(cases)), rows] = ratios[:, 1:] - ratios[:, :1]
            flat = scores[:, free].reshape(len(cases), -1)
            information += flat.T @ (flat * weights[:, None])
        values, vectors = np.linalg.eigh(information)
        known = values > 1e-12 * values.max(initial=0)
        variances = (vectors[:, known] ** 2 / values[known]).sum(axis=1)
        return np.where((vectors[:, ~known] ** 2).sum(axis=1) < 1e-6, np.sqrt(variances), np.nan)

    def _draws(self, cases: Ints) -> Iterator[tuple[Ints, Floats]]:
        """For each cause: the link row that each case uses, and the posterior of its draw.

        With F the other causes' chance of staying at or under a level, a draw under the outcome
        y needs F(y) - F(y - 1), and a draw of y needs F(y).
        """
        outcome = np.argsort(self._declared.ranking)[cases[:, -1]]
        used = np.vstack([(cases[:, :-1] + self._starts[:-1]).T, np.full(len(cases), -1)])
        used[-1] = len(self._rows) - 1
        cumulative = np.pad(np.cumsum(self._rows, axis=1), ((0, 0), (1, 0)))
        at_most, under = (products_of_others(cumulative[used, outcome + step]) for step in (1, 0))
        levels = np.arange(self._rows.shape[1])
        weaker, equal = levels < outcome[:, None], levels == outcome[:, None]
        for rows, high, low in zip(used, at_most, under, strict=True):
            joint = self._rows[rows] * (weaker * (high - low)[:, None] + equal * high[:, None])
            yield rows, joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)

    def impossible_cases(self) -> float:
        """How many complete cases no links could explain, given those that cannot move."""
        _, draws = next(self._draws(self._cases))
        return float(self._weights[draws.sum(axis=1) == 0].sum())

    def _stacked(self, gate: NoisyMax) -> Floats:
        return gate.rows()[:, list(self._declared.ranking)]


def _merged(cases: Ints, weights: Floats, shape: Sequence[int]) -> tuple[Ints, Floats]:
    first, inverse = distinct_rows(list(cases.T), shape)
    return cases[first], np.bincount(inverse, weights, len(first)).astype(np.float64)
