"""Picks the engine from the part of a mixed network that bears on a question.

Only the targets, the evidence and their ancestors matter, and these fall into connected
components that are independent. If no component with a target holds a switched node, the
question is one for the Gaussian engine, the discrete engine, or each for its own targets.
The other components need only have evidence that is possible.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, indices
from gbndsl.core.dag import Dag, component_labels
from gbndsl.inference import engine_of
from gbndsl.inference.protocol import ArcCosts, Divergence, Explanation, Joint, Measure, Ranking
from gbndsl.inference.rankings import joined, renumbered
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock, Marginals, Model, Table
from gbndsl.model.evidence import (
    Constraint,
    Event,
    Quantity,
    evidence_within,
    nodes_in,
    nodes_of,
    quantity_within,
)

if TYPE_CHECKING:
    from gbndsl.inference.protocol import Analysis, Inference, Mixtures


class Subproblem(NamedTuple):
    """A question for one engine. `models` are one network, or the two that are compared.

    They hold these `nodes` of the whole, in order. Targets and evidence have their indices.
    """

    models: tuple[Model, ...]
    nodes: Ints
    targets: Ints | None
    evidence: Evidence

    @property
    def model(self) -> Model:
        return self.models[0]

    @property
    def inference(self) -> Inference:
        return cast("Inference", engine_of(self.model, "inference"))

    @property
    def analysis(self) -> Analysis:
        return cast("Analysis", engine_of(self.model, "analysis"))

    @property
    def named(self) -> Ints:
        return np.arange(len(self.nodes)) if self.targets is None else self.targets

    @property
    def position(self) -> Ints:
        """For each of its nodes, by index in the whole, its index here."""
        places: Ints = np.bincount(self.nodes).cumsum() - 1
        return places


def plan(
    models: Sequence[Model], targets: Ints | None, evidence: Evidence, descendants: bool = False
) -> list[Subproblem]:
    """Independent questions that make up this one. With `descendants`, every node matters.

    No targets means all nodes; of two networks, all that differ, since the rest add nothing.
    """
    whole, model = [_whole(models, targets, evidence)], models[0]
    if model.only_block is not None:
        return whole
    dag = reduce(Dag.union, (each.dag for each in models))
    switched = model.gaussian_nodes[[node for each in models for node in each.switches]]
    inside = np.ones(len(model), dtype=np.bool_)
    if targets is not None and not descendants:
        inside = dag.ancestors(np.append(targets, indices(nodes_in(evidence))))
    labels = component_labels(dag, inside)
    is_mixed = np.isin(labels, labels[switched])
    asked = _differing(models) if targets is None else targets
    if is_mixed[asked].any():
        return whole
    _require_possible(models, evidence_within(evidence, is_mixed, np.arange(len(model))))
    # Each engine gets all that it can hold: the KL of an edit also counts what lies below it.
    plain = np.flatnonzero(~dag.descendants(switched)[model.gaussian_nodes])
    parts = []
    for networks, nodes in (
        (tuple(Model.of(each.discrete) for each in models), model.discrete_nodes),
        (
            tuple(Model.of(_gaussian_part(each, plain)) for each in models),
            model.gaussian_nodes[plain],
        ),
    ):
        own: Bools = np.zeros(len(model), dtype=np.bool_)
        own[nodes] = True
        position, here = own.cumsum() - 1, asked[own[asked]]
        given = evidence_within(evidence, own & ~is_mixed, position)
        if len(here):
            named = None if targets is None else position[here]
            parts.append(Subproblem(networks, nodes, named, given))
        else:
            _require_possible(networks, given)
    return parts


def single(model: Model, targets: Ints, evidence: Evidence) -> Subproblem:
    """For a question that cannot be answered in parts."""
    parts = plan([model], targets, evidence)
    return parts[0] if len(parts) == 1 else _whole([model], targets, evidence)


def _whole(models: Sequence[Model], targets: Ints | None, evidence: Evidence) -> Subproblem:
    return Subproblem(tuple(models), np.arange(len(models[0])), targets, evidence)


def _gaussian_part(model: Model, nodes: Ints) -> GaussianBlock:
    if len(nodes) == len(model.gaussian):
        return model.gaussian
    return model.derived(
        (_gaussian_part, nodes.tobytes()), lambda: model.gaussian.renumbered(nodes)
    )


def _differing(models: Sequence[Model]) -> Ints:
    if len(models) == 1:
        return np.arange(len(models[0]))
    from gbndsl.inference.discrete import divergence
    from gbndsl.inference.mixed.kl import changed_nodes

    first, second = models
    tables = indices(divergence.changed_nodes(first.discrete, second.discrete))
    with np.errstate(all="ignore"):
        equations = indices(changed_nodes(first, second))
    return np.append(first.discrete_nodes[tables], first.gaussian_nodes[equations])


def _require_possible(models: Sequence[Model], evidence: Evidence) -> None:
    """By asking about a node that has a finding. A noisy reading is always possible."""
    if evidence.observed or evidence.likelihoods:
        evidence = evidence._replace(readings=())
        for model in models:
            engine_of(model, "inference").marginals(indices(nodes_in(evidence)[:1]), evidence)


class PlannedInference:
    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def _mixed(self) -> Inference:
        return cast("Inference", engine_of(self.model, "inference"))

    def marginals(self, nodes: Ints, evidence: Evidence) -> Marginals:
        found = [
            part.inference.marginals(part.named, part.evidence)
            for part in plan([self.model], nodes, evidence)
        ]
        columns = zip(
            *((each.means, each.variances, each.probabilities) for each in found), strict=True
        )
        return Marginals(self.model, nodes, *map(np.concatenate, columns))

    def joint(self, nodes: Ints, evidence: Evidence) -> Joint:
        found = Joint()
        for part in plan([self.model], nodes, evidence):
            own = part.inference.joint(part.named, part.evidence)
            found = Joint._make(b if a is None else a for a, b in zip(found, own, strict=True))
        return found

    def components(self, nodes: Ints, evidence: Evidence) -> Table:
        return cast("Mixtures", self._mixed).components(nodes, evidence)

    def probability(self, event: Event, evidence: Evidence) -> float:
        part = single(self.model, indices(nodes_of(event)), evidence)
        return part.inference.probability(quantity_within(event, part.position), part.evidence)

    def log_evidence(self, evidence: Evidence) -> float:
        parts = plan([self.model], indices(nodes_in(evidence)), evidence)
        return math.fsum(part.inference.log_evidence(part.evidence) for part in parts)

    def most_probable(self, nodes: Ints | None, evidence: Evidence) -> Explanation:
        """The mixed engine hands this to the discrete one, with all the evidence in `log_joint`."""
        return self._mixed.most_probable(nodes, evidence)

    def kl(self, other: Model) -> Divergence:
        shares, found = np.zeros(len(self.model)), []
        for part in plan([self.model, other], None, NO_EVIDENCE):
            found.append(part.inference.kl(part.models[1]))
            shares[part.nodes] = found[-1].shares
        return _of_product("kl", found)._replace(shares=shares)

    def divergence(
        self, measure: Measure, other: Model, targets: Ints | None, evidence: Evidence
    ) -> Divergence:
        if measure == "kl" and targets is None and evidence.is_empty:
            return self.kl(other)
        found = [
            part.inference.divergence(measure, part.models[1], part.targets, part.evidence)
            for part in plan([self.model, other], targets, evidence)
        ]
        return _of_product(measure, found)._replace(shares=None)

    def refit(self, families: Mapping[int, Sequence[int]]) -> Model:
        return self._mixed.refit(families)


def _of_product(measure: Measure, parts: Sequence[Divergence]) -> Divergence:
    """Over independent parts, KLs add, and Hellinger's `1 - H^2` multiplies.

    Only one part can have a Wasserstein distance.
    """
    if len(parts) == 1:
        return parts[0]
    value = 0.0
    for part in parts:
        value += part.value**2 * (1 - value) if measure == "hellinger" else part.value
    return Divergence(
        math.sqrt(value) if measure == "hellinger" else value,
        notes=tuple(note for part in parts for note in part.notes),
        error=math.fsum(part.error for part in parts),
    )


class PlannedAnalysis:
    """A parameter acts within its own part, so the parts' rankings only need joining."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def arc_costs(self, targets: Ints | None, evidence: Evidence) -> ArcCosts:
        dag = self.model.dag
        costs = np.zeros((2, dag.arc_count))
        for part in plan([self.model], targets, evidence):
            found = part.analysis.arc_costs(part.targets, part.evidence)
            costs[:, np.isin(dag.children, part.nodes)] = found
        return ArcCosts(*costs)

    def sensitivity(self, target: int | Quantity, evidence: Evidence) -> Ranking:
        if isinstance(target, tuple):
            part = single(self.model, indices(nodes_of(target)), evidence)
            target = quantity_within(target, part.position)
        else:
            part = single(self.model, indices([target]), evidence)
            target = int(part.position[target])
        return renumbered(part.analysis.sensitivity(target, part.evidence), part.nodes)

    def tolerance(self, budget: float, targets: Ints | None, evidence: Evidence) -> Ranking:
        found, idle = [], np.ones(len(self.model), dtype=np.bool_)
        for part in plan([self.model], targets, evidence):
            ranking = part.analysis.tolerance(budget, part.targets, part.evidence)
            found.append(renumbered(ranking, part.nodes))
            idle[part.nodes] = False
        if idle.any():
            found.append(engine_of(self.model, "analysis").whole_ranges(idle, evidence))
        return joined(found)

    def tune(self, constraint: Constraint, evidence: Evidence) -> Ranking:
        part = single(self.model, indices(nodes_of(constraint.quantity)), evidence)
        own = constraint._replace(quantity=quantity_within(constraint.quantity, part.position))
        return renumbered(part.analysis.tune(own, part.evidence), part.nodes)

    def information(self, targets: Ints, evidence: Evidence) -> Floats:
        found = np.zeros(len(self.model))
        for part in plan([self.model], targets, evidence, descendants=True):
            found[part.nodes] = part.analysis.information(part.named, part.evidence)
        return found
