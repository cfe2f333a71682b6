"""The E step: what rows with missing cells add to the counts and moments, and what they reach."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import AnyArray, Bools, Floats, distinct_rows
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference import rows_for
from gbndsl.inference.protocol import Completions
from gbndsl.learning.fit.statistics import SufficientStatistics
from gbndsl.model import GaussianBlock, Model
from gbndsl.model.dataset import DataSet
from gbndsl.model.discrete import Conditional, DiscreteBlock, NoisyMax
from gbndsl.model.network import Switch


class ExpectedStatistics(NamedTuple):
    counts: Sequence[Conditional]
    moments: SufficientStatistics


class EStep:
    """`data` has the rows with missing cells, and `complete` the moments of the others.

    Covariances hold half the digits of the values: they cannot show a delay of one second between
    two missing timestamps. Rows that lack two cells of such a family take a square root instead.
    """

    def __init__(self, model: Model, data: DataSet, complete: SufficientStatistics) -> None:
        self._model, self._data, self._complete = model, data, complete
        count = len(model.gaussian)
        self._needs_roots = np.zeros(count, dtype=np.bool_)  # by node's family
        keys = []
        for stack in complete.stacks:
            one, other = stack.families[:, :, None], stack.families[:, None]
            keys.append(np.minimum(one, other) * count + np.maximum(one, other))
        distinct = np.unique(np.concatenate([np.empty(0, np.int64), *map(np.ravel, keys)]))
        self._pairs = np.column_stack(np.divmod(distinct, count))  # nodes that share a family
        self._positions = [np.searchsorted(distinct, each) for each in keys]  # of a stack's pairs

    def start(self, discrete: DiscreteBlock, values: Floats) -> Model:
        """Gaussian nodes begin independent, each with the moments of the cells that it has."""
        declared, (means, variances) = self._model.gaussian, self._complete.marginals(values)
        gaussian = GaussianBlock(
            declared.names, declared.dag, np.zeros(declared.dag.arc_count), means, variances
        )
        switches = {
            node: Switch(
                parents,
                np.full(intercepts.shape, means[node]),
                np.zeros(coefficients.shape),
                np.full(intercepts.shape, variances[node]),
            )
            for node, (parents, intercepts, coefficients, _) in self._model.switches.items()
        }
        return self._model.with_blocks(discrete, gaussian, switches)

    def under(self, model: Model) -> ExpectedStatistics:
        """`E[n] = sum_i P(entry | row i)`, and `E[x x'] = sum_i (m_i m_i' + C_i)`.

        m_i and C_i are the posterior mean and covariance of a family, given row i.
        """
        moments = self._complete.copy()
        stacks = zip(moments.stacks, self._positions, strict=True)
        covariances = [np.zeros((stack.size, *pairs.shape[1:])) for stack, pairs in stacks]
        totals: Sequence[Conditional] = ()
        for log_likelihood, counts, rows in rows_for(model).expectations(self._data, self._pairs):
            _require_possible(log_likelihood)
            totals = list(map(_added, totals, counts)) if totals else counts
            if rows is None:
                continue
            moments.add(rows.means, rows.states, rows.weights, rows.present)
            rooted = self._rooted_rows(rows.present)
            self._add_covariances(covariances, rows, rows.weights * ~rooted)
            for cases, roots in rows.roots(rows.weights * rooted):
                moments.add_deviations(roots, [column[cases] for column in rows.states])
        before = self._needs_roots.copy()
        for index, (stack, sums) in enumerate(zip(moments.stacks, covariances, strict=True)):
            lost = moments.add_covariances(index, sums)
            if not stack.switch:  # an exact equation has no residual to lose
                lost &= model.gaussian.variances[stack.nodes] > 0
            self._needs_roots[np.resize(stack.nodes, stack.size)[lost]] = True
        return (
            self.under(model)
            if (self._needs_roots > before).any()
            else ExpectedStatistics(totals, moments)
        )

    def _rooted_rows(self, present: Bools) -> Bools:
        rooted, dag = np.zeros(present.shape[1], dtype=np.bool_), self._model.gaussian.dag
        for node in np.flatnonzero(self._needs_roots).tolist():
            rooted |= (~present[[*dag.parents_of(node), node]]).sum(axis=0) > 1
        return rooted

    def _add_covariances(self, sums: list[Floats], rows: Completions, weights: Floats) -> None:
        overall = np.bincount(rows.kinds, weights, len(rows.covariances)) @ rows.covariances
        for stack, pairs, total in zip(self._complete.stacks, self._positions, sums, strict=True):
            if stack.switch is None:
                total += overall[pairs]
                continue
            cells, inverse = np.unique(
                rows.kinds * stack.size + stack.rows_of(rows.states), return_inverse=True
            )
            kinds, selected = np.divmod(cells, stack.size)
            share = np.bincount(inverse, weights)[:, None, None]
            np.add.at(total, selected, share * rows.covariances[kinds[:, None, None], pairs[0]])


def _added(one: Conditional, other: Conditional) -> Conditional:
    if isinstance(one, NoisyMax) and isinstance(other, NoisyMax):
        links = tuple(map(np.add, one.links, other.links))
        return one._replace(links=links, leak=one.leak + other.leak)
    total: Floats = np.asarray(one) + np.asarray(other)
    return total


def _require_possible(log_likelihood: float) -> None:
    if not log_likelihood > -np.inf:
        raise GbnError(
            "some rows with missing cells are impossible, whatever those cells hold",
            hint="they contradict a fixed probability or variance of 0, or a noisy node has no "
            "link or leak that could explain them",
        )


class PartialCases:
    """What the cases with missing cells can say of each configuration of a node's parents.

    A case without the node's own cell says nothing. One without a parent's cell is spread by EM
    over many configurations, and a sliver of a case must not displace a written row.
    """

    def __init__(self, parents: Sequence[AnyArray], sizes: Sequence[int], child: AnyArray) -> None:
        columns = [column + 1 for column in parents] + [child >= 0]
        first, kinds = distinct_rows(columns, [*(size + 1 for size in sizes), 2])
        # By whether a case has all the parents, and whether it has the node.
        counts = np.zeros((2, 2, *sizes))
        for case, count in zip(first.tolist(), np.bincount(kinds).tolist(), strict=True):
            states = [int(column[case]) for column in parents]
            rows = (slice(None) if state < 0 else state for state in states)
            counts[(int(min(states, default=0) >= 0), int(child[case] >= 0), *rows)] += count
        vague, sure = counts.reshape(2, 2, -1)
        self.shown: Bools = sure[1] > 0
        self._sure: Floats = sure.sum(axis=0)
        self._share: Floats = vague[1] / np.maximum(vague.sum(axis=0), 1)

    def reach(self, expected: Floats) -> Bools:
        """Given each row's expected count: those with at least one case that has the node."""
        return (expected - self._sure) * self._share >= 1
