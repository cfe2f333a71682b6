"""Expectations of sums and products of small tables, in one pass over a junction tree.

In an order of elimination, Pr(d | e) is the product over the steps v of Pr(d_v | separator_v, e).
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.inference.discrete.factor_graph import after_do, factor_graph_of
from gbndsl.inference.discrete.factors import Scopes
from gbndsl.inference.discrete.junction_tree import TooLarge
from gbndsl.inference.discrete.posterior import joints
from gbndsl.inference.discrete.sum_product import TreePlan
from gbndsl.inference.distances import aligned, conditional
from gbndsl.inference.mixed.configurations import Scope
from gbndsl.inference.mixed.discrete_posterior import DiscretePosterior
from gbndsl.inference.mixed.exact.polynomials import Inapplicable, widened
from gbndsl.model.formulas import Value

_MOST_CELLS = 2**23


class Clique(NamedTuple):
    """Its variables are the separator and then its own. Its message goes to the step `parent`."""

    variables: tuple[int, ...]
    joint: Floats
    conditional: Floats
    parent: int


class Cliques:
    """The posterior of the discrete nodes, with a clique that holds each of some scopes.

    The last step is the root, which has no variable.
    """

    def __init__(self, posterior: DiscretePosterior, scopes: Iterable[Scope]) -> None:
        families: list[list[int]] = []
        tables: list[Floats] = []
        if queries := Scopes.of(sorted(set(scopes) - {()})):
            evidence = posterior.evidence
            network = factor_graph_of(after_do(posterior.model, evidence))
            try:
                tree = TreePlan(network.problem(evidence, queries.variables), queries).tree
            except TooLarge:
                raise Inapplicable from None
            if tree.cells > _MOST_CELLS:
                raise Inapplicable
            order = tree.order.tolist()
            families = [[*tree.separators[at].tolist(), node] for at, node in enumerate(order)]
            tables = joints(network, evidence, families)
        else:
            posterior.require_possible()
        self.step_of = {family[-1]: step for step, family in enumerate(families)}
        self.root = len(families)
        self.steps = [
            Clique(tuple(family), table, conditional(table), self.home(family[:-1]))
            for family, table in zip(families, tables, strict=True)
        ]
        self.steps.append(Clique((), np.ones(()), np.ones(()), -1))

    def home(self, scope: Iterable[int]) -> int:
        """The step whose clique holds the scope."""
        return min(map(self.step_of.__getitem__, scope), default=self.root)

    def marginal(self, scope: Scope, step: int | None = None, weights: Value = None) -> Floats:
        """Pr(scope); or with weights over a clique that holds it, their sum times Pr(clique)."""
        variables, joint, _, _ = self.steps[self.home(scope) if step is None else step]
        table = joint if weights is None else joint * weights
        if variables == scope:
            return table
        operands: list[Any] = [table, range(table.ndim), list(map(variables.index, scope))]
        found: Floats = np.einsum(*operands)
        return found

    def differences(self, terms: Mapping[Scope, Value]) -> tuple[float, dict[int, Floats]]:
        """A sum F of tables as its mean, plus a table D_v over the clique of each of some steps.

        With h_v the clique's tables plus its messages, it sends E[h_v | separator], and D_v is the
        rest. The D_v are martingale differences, so Cov(F, F') = sum_v E[D_v D'_v].
        """
        totals: dict[int, Value] = {self.root: 0.0}
        waiting: list[int] = []

        def send(scope: Scope, table: Value) -> None:
            step = self.home(scope)
            if step not in totals:
                heapq.heappush(waiting, step)
            totals[step] = totals.get(step, 0.0) + widened(table, scope, self.steps[step].variables)

        for scope, table in terms.items():
            send(scope, table)
        found = {}
        while waiting:
            step = heapq.heappop(waiting)
            clique = self.steps[step]
            expected = (clique.conditional * totals[step]).sum(axis=-1)
            found[step] = totals[step] - expected[..., None]
            send(clique.variables[:-1], expected)
        return float(totals[self.root]), found

    def explained(self, terms: Mapping[Scope, Value]) -> dict[int, float]:
        """Var E[F | d_v] for each variable v, from E[F | clique] = E[F | separator] + D_v."""
        differences = self.differences(terms)[1]
        given: dict[int, Value] = {}
        found = {}
        for step in reversed(range(self.root)):
            variables, joint, _, parent = self.steps[step]
            given[step] = differences.get(step, 0.0)
            if parent != self.root:
                above = self.marginal(variables[:-1], parent, given[parent])
                given[step] = given[step] + _over(above, joint.sum(axis=-1))[..., None]
            own = self.marginal(variables[-1:], step, given[step])
            found[variables[-1]] = float(_over(own * own, self.marginal(variables[-1:])).sum())
        return found

    def log_expectation(self, scopes: Iterable[Scope], logs_of: Callable[[Scope], Value]) -> Value:
        """ln E prod_k exp(l_k). The logs have a last axis of cases, and may be complex."""
        members: dict[int, list[Scope]] = {}
        for scope in scopes:
            members.setdefault(self.home(scope), []).append(scope)
        totals: dict[int, Value] = {}

        def send(step: int, scope: Scope, logs: Value) -> None:
            logs = aligned(logs, (*scope, -1), (*self.steps[step].variables, -1))
            totals[step] = totals[step] + logs if step in totals else logs

        for step, (variables, _, chances, parent) in enumerate(self.steps):
            for scope in members.get(step, ()):
                send(step, scope, logs_of(scope))
            if step in totals and variables:
                logs = totals.pop(step) + np.log(chances)[..., None]
                peak = np.maximum(logs.real.max(axis=-2), -1e300)
                total = np.exp(logs - peak[..., None, :]).sum(axis=-2)
                send(parent, variables[:-1], np.log(total) + peak)
        return totals[self.root]


def _over(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, 1.0)
