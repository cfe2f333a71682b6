"""Derivatives of Pr(evidence) by every table entry, and sensitivity functions of one entry.

Pr(x, e) is linear in each table. When an entry is set to t and the rest of its row is rescaled in
proportion, Pr(x, e) is therefore linear in t, and a posterior is a ratio of two linear functions.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats, Ints, offsets, runs
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference.discrete.backtracking import log_derivatives
from gbndsl.inference.discrete.factor_graph import (
    FactorGraph,
    by_parameter,
    factor_graph_of,
    structural_zeros,
)
from gbndsl.inference.discrete.factors import Scopes
from gbndsl.inference.discrete.posterior import flat_posteriors, log_evidence
from gbndsl.inference.discrete.sum_product import Impossible, SumProduct, TreePlan
from gbndsl.inference.distances import kl_terms, ratio
from gbndsl.model import Evidence
from gbndsl.model.discrete import Conditional, DiscreteBlock, NoisyMax
from gbndsl.model.entries import EntryColumns, Kind

_LARGEST_LOG = 650.0


NOISE = 1e-13
"""A difference this small beside its operands is rounding error, and stands for 0."""


class LinearMasses(NamedTuple):
    """Pr(outcome, e) with one entry set to t: `fixed + t own + (1 - t) rest`. Outcomes by entries.

    `fixed` is the mass that does not use the entry's row, and `own` the derivative by the entry.
    """

    fixed: Floats
    own: Floats
    rest: Floats

    def at(self, values: Floats) -> Floats:
        return self.fixed + values * self.own + (1 - values) * self.rest

    def take(self, entries: Ints | slice) -> LinearMasses:
        return LinearMasses(*(each[:, entries] for each in self))

    def distribution(self, values: Floats) -> Floats:
        """The outcomes' distribution; all 0 where the evidence has become impossible."""
        masses = self.at(values)
        return ratio(masses, masses.sum(axis=0))

    def kl(self, before: Floats, values: Floats) -> Floats:
        """The KL from `before` to the outcomes' distribution with the entries at these values."""
        found: Floats = kl_terms(before, self.distribution(values)).sum(axis=0)
        return found


def difference(one: Floats, other: Floats) -> Floats:
    """`one - other`, with 0 where that is only rounding error."""
    found = one - other
    return np.where(np.abs(found) > NOISE * (np.abs(one) + np.abs(other)), found, 0.0)


def rows_of(conditional: Conditional) -> Floats:
    """A table's rows; for a noisy-MAX, each link's and then the leak."""
    if isinstance(conditional, NoisyMax):
        return conditional.rows()
    return conditional.reshape(-1, conditional.shape[-1])


class TableEntries:
    """The entries of some nodes, as `parameters` with their `current` values.

    A row of two has one degree of freedom and is listed once: by its `preferred` state, else by
    the effect of a noisy-OR, else by its first state.
    """

    def __init__(
        self, model: DiscreteBlock, nodes: Sequence[int], preferred: Mapping[int, float]
    ) -> None:
        self.nodes = [node for node in nodes if len(model.states[node]) > 1]
        labels = [_row_labels(model, node, preferred) for node in self.nodes]
        kinds, owners, parents, rows, shown = np.hstack([np.empty((5, 0), np.int64), *labels])
        self._widths = model.cardinalities[owners]
        self._row = np.arange(len(owners)).repeat(self._widths)
        states = runs(np.zeros_like(owners), self._widths)
        self._listed = np.flatnonzero((self._widths[self._row] > 2) | (states == shown[self._row]))
        listed_rows = self._row[self._listed]
        columns = (column[listed_rows] for column in (kinds, owners, parents, rows))
        self.parameters = EntryColumns(*columns, states[self._listed])  # type: ignore[call-arg]
        self._values = self._flat(model.conditionals)
        self.current: Floats = self._values[self._listed]
        self._remainder = self._others(self._values)

    def _flat(self, conditionals: Sequence[Conditional]) -> Floats:
        tables = (rows_of(conditionals[node]) for node in self.nodes)
        return np.concatenate([np.empty(0), *tables], axis=None)

    def _others(self, flat: Floats) -> Floats:
        """For each listed entry, the sum of the rest of its row, without subtracting."""
        found, starts = np.zeros(len(flat)), offsets(self._widths)[:-1]
        for width in set(self._widths.tolist()):
            cells = starts[self._widths == width, None] + np.arange(width)
            found[cells[:, 1:]] += flat[cells[:, :-1]].cumsum(axis=1)
            found[cells[:, :0:-1] - 1] += flat[cells[:, :0:-1]].cumsum(axis=1)
        return found[self._listed]

    def line(self, total: float, slopes: Sequence[Conditional]) -> LinearMasses:
        """One mass as a linear function of each entry, given its `total` and its derivatives d.

        With j over the rest of the entry's row: rest = sum p_j d_j / sum p_j, or the mean of d_j if
        the p_j are all 0; and fixed = total - p d - sum p_j d_j.
        """
        flat = self._flat(slopes)
        own, others = flat[self._listed], self._others(self._values * flat)
        evenly = self._others(flat) / (self._widths[self._row[self._listed]] - 1)
        rest = np.where(self._remainder > 0, ratio(others, self._remainder), evenly)
        fixed = difference(np.array(total), self.current * own + others)
        return LinearMasses(np.maximum(fixed, 0.0)[None], own[None], rest[None])


def _row_labels(model: DiscreteBlock, node: int, preferred: Mapping[int, float]) -> Ints:
    """For each of a node's rows: kind, node, parent, row, and the state to show of two."""
    conditional, parents = model.conditionals[node], model.dag.parents_of(node)
    labels = np.empty((5, len(rows_of(conditional))), dtype=np.int64)
    if isinstance(conditional, NoisyMax):
        counts = model.cardinalities[parents]
        labels[:] = np.array([Kind.LINK, node, -1, -1, conditional.ranking[-1]])[:, None]
        labels[2:4, :-1] = parents.repeat(counts), runs(np.zeros_like(counts), counts)
    else:
        labels[:] = np.array([Kind.PROBABILITY, node, -1, 0, int(preferred.get(node, 0))])[:, None]
        labels[3] = np.arange(labels.shape[1])
    return labels


def slopes_by_outcome(
    model: DiscreteBlock, network: FactorGraph, evidence: Evidence, targets: Sequence[int]
) -> Iterator[list[Conditional]]:
    """For each combination of the targets' states, the derivatives of Pr(it, e), over Pr(e).

    The network may extend the model's. Only the ancestors of targets and evidence are filled in.
    """
    unit, problem = log_evidence(network, evidence), network.problem(evidence, targets)
    pattern = structural_zeros(model)
    for states in itertools.product(*(range(network.sizes[target]) for target in targets)):
        try:
            found = _slopes(problem.fixing(targets, states), pattern, unit)
        except Impossible:
            found = np.zeros(len(pattern))
        yield by_parameter(model, found)


def family_slopes(
    model: DiscreteBlock, evidence: Evidence, nodes: Sequence[int]
) -> list[Conditional]:
    """The derivatives of ln Pr(e), filled in for these nodes at least.

    An entry times its derivative is the posterior probability that the entry is used.
    """
    network = factor_graph_of(model)
    factors, dag = network.factors, network.dag
    unit = log_evidence(network, evidence)
    found = _slopes(network.problem(evidence), structural_zeros(model), unit)
    barren = np.zeros(len(network.sizes), dtype=np.bool_)
    barren[[*nodes, *(step for node in nodes for _, step in network.chains.get(node, ()))]] = True
    barren &= ~dag.ancestors([*evidence.settled, *evidence.likelihoods])
    parents = Scopes(dag.starts, dag.parents).take(np.flatnonzero(barren))
    rows, widths = parents.cells(network.sizes).astype(np.int64), network.sizes[barren]
    chances = flat_posteriors(network, evidence, parents)[0]
    found[runs(factors.places[barren], rows * widths)] = chances.repeat(widths.repeat(rows))
    return by_parameter(model, found)


def _slopes(problem: SumProduct, pattern: Floats, log_unit: float) -> Floats:
    """d total / d entry over exp(log_unit), for the entries that `pattern` covers."""
    # A state that an entry of 0 rules out still matters to that entry's derivative, so only the
    # pattern's zeros narrow the problem.
    factors = problem.factors
    loose = factors._replace(values=np.concatenate((pattern, factors.values[len(pattern) :])))
    plan = TreePlan(SumProduct(factors, SumProduct(loose, problem.allowed).narrowed().allowed))
    found = np.zeros(len(factors.values))
    for case in plan.cases(narrow=False):
        logs = log_derivatives(plan.run(case, logs=True), plan.tree.cells) - log_unit
        if logs.max(initial=0.0) > _LARGEST_LOG:
            raise GbnError(
                "a derivative overflows: the evidence all but contradicts a 0 in a table",
                hint="replace that 0 with a small probability",
            )
        found[case.positions(factors.scopes, factors.places)[1]] += np.exp(logs)
    return found[: len(pattern)]
