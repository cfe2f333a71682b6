"""The posterior of the discrete nodes of a mixed network, as a question for the discrete engine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, offsets
from gbndsl.core.dag import Dag
from gbndsl.inference.discrete import posterior
from gbndsl.inference.discrete.factor_graph import after_do, factor_graph_of
from gbndsl.inference.discrete.factors import Factors, Restriction, Scopes
from gbndsl.inference.discrete.sum_product import (
    Impossible,
    Propagation,
    Schedule,
    SumProduct,
    TreePlan,
)
from gbndsl.inference.distances import aligned, conditional
from gbndsl.inference.mixed.configurations import Scope
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.discrete import DiscreteBlock

WIDEST_RANGE = 690.0  # of logs whose exponentials keep all their digits
_MOST_ENUMERATED, _MOST_ENUMERATED_NODES = 2048, 16


class Potential(NamedTuple):
    """A log weight for each configuration, with an axis for each node of the scope."""

    scope: Scope
    logs: Floats


class DiscretePosterior:
    """A discrete network and evidence on it, whose posterior is Pr(d | all the evidence).

    The network begins with the discrete block's nodes. ln p(e) = `log_mass()` + `log_scale`. If the
    evidence has been absorbed into the tables, `absorbed` is its log mass, and the nodes have their
    posterior's tables in place of their own.
    """

    def __init__(
        self,
        model: DiscreteBlock,
        evidence: Evidence,
        log_scale: float = 0.0,
        absorbed: float | None = None,
    ) -> None:
        self.model, self.evidence = model, evidence
        self.log_scale, self.absorbed = log_scale, absorbed

    @property
    def log_rest(self) -> float:
        """What the log evidence has beyond this question's."""
        return self.log_scale + (self.absorbed or 0.0)

    def tables(self, scopes: Sequence[Sequence[int]]) -> list[Floats]:
        """The posterior of each scope. Raises `Impossible`."""
        if (joint := self._enumerated) is not None:
            tables = [np.einsum(joint, list(range(joint.ndim)), list(scope)) for scope in scopes]
            return [table / table.sum() for table in tables]
        network = factor_graph_of(after_do(self.model, self.evidence))
        found = iter(posterior.joints(network, self.evidence, [each for each in scopes if each]))
        return [next(found) if scope else np.ones(()) for scope in scopes]

    @cached_property
    def _enumerated(self) -> Floats | None:
        """The weight of every configuration, if they are too few to repay a junction tree."""
        model, (observed, forced, _, likelihoods) = self.model, self.evidence
        if (
            len(model) > _MOST_ENUMERATED_NODES
            or math.prod(map(len, model.states)) > _MOST_ENUMERATED
        ):
            return None
        nodes, logs = range(len(model)), np.zeros(())
        with np.errstate(divide="ignore"):
            for node in nodes:
                family, table = [*model.dag.parents_of(node).tolist(), node], model.table(node)
                if node in forced:
                    family, table = [node], np.ones(table.shape[-1])
                if (state := forced.get(node, observed.get(node))) is not None:
                    table = table * (np.arange(table.shape[-1]) == state)
                own = np.log(table)
                if node in likelihoods:
                    own += np.log(likelihoods[node])
                logs = logs + aligned(own, family, nodes)
        if (peak := logs.max()) == -math.inf:
            raise Impossible
        return np.exp(logs - peak)

    def require_possible(self) -> None:
        if self._enumerated is None:
            self.log_mass()

    def log_mass(self) -> float:
        """ln Pr(evidence) in this network, including what has been absorbed."""
        network = factor_graph_of(after_do(self.model, self.evidence))
        return posterior.log_evidence(network, self.evidence) + (self.absorbed or 0.0)

    def with_children(self, children: Sequence[tuple[Scope, Floats, Floats]]) -> DiscretePosterior:
        """With further nodes of two states, each given as its parents and both probabilities."""
        model, first = self.model, len(self.model)
        if not children:
            return self
        added = Dag.from_parents([scope for scope, _, _ in children])
        starts = np.append(model.dag.starts, added.starts[1:] + model.dag.arc_count)
        extended = DiscreteBlock(
            (*model.names, *(f"#{first + at}" for at in range(len(children)))),
            Dag(starts, np.append(model.dag.parents, added.parents)),
            (*model.states, *[("yes", "no")] * len(children)),
            (*model.conditionals, *(np.stack(child[1:], axis=-1) for child in children)),
        )
        return DiscretePosterior(extended, self.evidence, self.log_scale, self.absorbed)

    def with_potentials(
        self, potentials: Sequence[Potential], absorb: bool = False
    ) -> DiscretePosterior:
        """The posterior times these potentials.

        A potential f becomes an observed child with Pr(yes | d) = f(d) / max f (virtual evidence).
        If that would underflow, or with `absorb`, all evidence is absorbed into the tables instead.
        """
        peaks = [float(each.logs.max()) for each in potentials]
        if -math.inf in peaks:
            raise Impossible
        log_scale = self.log_scale + math.fsum(peaks)
        relative = [
            Potential(scope, logs - peak)
            for (scope, logs), peak in zip(potentials, peaks, strict=True)
            if scope
        ]
        if absorb or any(
            ((logs < -WIDEST_RANGE) & (logs > -math.inf)).any() for _, logs in relative
        ):
            return self._absorbing(relative, log_scale)
        children = [(scope, np.exp(logs), 0.0 - np.expm1(logs)) for scope, logs in relative]
        seen = dict.fromkeys(range(len(self.model), len(self.model) + len(children)), 0)
        evidence = self.evidence._replace(observed={**self.evidence.observed, **seen})
        return DiscretePosterior(self.model, evidence, log_scale, self.absorbed).with_children(
            children
        )

    def _absorbing(self, potentials: Sequence[Potential], log_scale: float) -> DiscretePosterior:
        """The posterior as a network of Pr(variable | its separator, e), from one pass in logs."""
        network = factor_graph_of(after_do(self.model, self.evidence))
        scopes = Scopes.of([each.scope for each in potentials])
        tables, allowed = network.problem(self.evidence, scopes.variables)
        possible = [np.isfinite(each.logs).astype(np.float64) for each in potentials]
        factors = tables.joined(Factors.of(network.sizes, scopes, possible))
        problem = SumProduct(factors, allowed).narrowed()
        with np.errstate(divide="ignore"):
            logs = np.concatenate([np.log(tables.values), *(p.logs for p in potentials)], axis=None)
        plain = TreePlan(problem)
        families = {int(node): [int(node)] for node in factors.scopes.variables}
        for step, node in enumerate(plain.tree.order.tolist()):
            families[node] = [*plain.tree.separators[step].tolist(), node]
        queries = Scopes.of(list(families.values()))
        beliefs, log_total = _LogTreePlan(problem, queries, logs).solve()
        pieces = np.split(beliefs, offsets(queries.cells(network.sizes))[1:])
        own = network.factors
        parents = [network.dag.parents_of(node).tolist() for node in range(len(network.sizes))]
        flat = np.split(own.values, own.places[1:])
        for (node, family), piece in zip(families.items(), pieces, strict=False):
            rows = conditional(piece.reshape(-1, network.sizes[node]))
            rows[~rows.any(axis=1), 0] = 1.0
            parents[node], flat[node] = family[:-1], rows
        auxiliaries = network.sizes[len(self.model) :].tolist()
        model = DiscreteBlock(
            (*self.model.names, *(f"#{len(self.model) + at}" for at in range(len(auxiliaries)))),
            Dag.from_parents(parents),
            (*self.model.states, *(tuple(map(str, range(size))) for size in auxiliaries)),
            [
                table.reshape(network.sizes[[*family, node]])
                for node, (family, table) in enumerate(zip(parents, flat, strict=True))
            ],
        )
        return DiscretePosterior(model, NO_EVIDENCE, log_scale, log_total)


class _LogTreePlan(TreePlan):
    """The problem's tables only say what is possible; `logs` has the logs of their entries."""

    def __init__(self, problem: SumProduct, queries: Scopes, logs: Floats) -> None:
        super().__init__(problem, queries)
        self._logs = problem.factors._replace(values=logs)

    def run(
        self, case: Restriction, maximised: Bools | None = None, logs: bool = True
    ) -> Propagation:
        factors = case.cut(self._logs)
        schedule = Schedule(self.tree, factors, self.queries, maximised)
        return schedule.run(factors.values, logs=True, logged=True)
