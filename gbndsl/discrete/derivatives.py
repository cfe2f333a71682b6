"""Derivatives of Pr(evidence) by every entry of every table, from one pass."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from gbndsl.arrays import Floats, runs
from gbndsl.diagnostics import GbnError
from gbndsl.discrete.factors import Scopes
from gbndsl.discrete.network import Network, by_parameter, network_of, structural_zeros
from gbndsl.discrete.posterior import log_evidence, solved
from gbndsl.discrete.problem import Impossible, Plan, Problem
from gbndsl.discrete.tracing import log_derivatives
from gbndsl.model import Evidence
from gbndsl.model.discrete import Conditional, DiscreteModel

_LARGEST_LOG = 650.0


def slopes_by_outcome(
    model: DiscreteModel, network: Network, evidence: Evidence, targets: Sequence[int]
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
    model: DiscreteModel, evidence: Evidence, nodes: Sequence[int]
) -> list[Conditional]:
    """The derivatives of ln Pr(e), filled in for these nodes at least.

    An entry times its derivative is the posterior probability that the entry is used.
    """
    network = network_of(model)
    factors, dag = network.factors, network.dag
    unit = log_evidence(network, evidence)
    found = _slopes(network.problem(evidence), structural_zeros(model), unit)
    barren = np.zeros(len(network.sizes), dtype=np.bool_)
    barren[[*nodes, *(step for node in nodes for _, step in network.chains.get(node, ()))]] = True
    barren &= ~dag.ancestors([*evidence.settled, *evidence.likelihoods])
    parents = Scopes(dag.starts, dag.parents).take(np.flatnonzero(barren))
    rows, widths = parents.cells(network.sizes).astype(np.int64), network.sizes[barren]
    chances = solved(network, evidence, parents)[0]
    found[runs(factors.places[barren], rows * widths)] = chances.repeat(widths.repeat(rows))
    return by_parameter(model, found)


def _slopes(problem: Problem, pattern: Floats, log_unit: float) -> Floats:
    # A state that an entry of 0 rules out still matters to that entry's derivative, so only the
    # pattern's zeros narrow the problem.
    factors = problem.factors
    loose = factors._replace(values=np.concatenate((pattern, factors.values[len(pattern) :])))
    plan = Plan(Problem(factors, Problem(loose, problem.allowed).narrowed().allowed))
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
