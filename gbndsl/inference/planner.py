"""Cuts a network down to what bears on a question, and picks the engine for that part.

Only the targets, the evidence and their ancestors matter, and these fall into connected
components that are independent. A switch whose state is observed or forced selects one row of its
Gaussian children, so its arcs to them join nothing; nor do the arcs into a forced Gaussian node.
If no component with a target still holds a switch, the question is one for the Gaussian engine,
the discrete engine, or each for its own targets. The other components need only have evidence
that is possible.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Ints, indices, offsets
from gbndsl.core.dag import Dag, component_labels
from gbndsl.model import Evidence, GaussianBlock, Model
from gbndsl.model.evidence import evidence_within, nodes_in, require_findings
from gbndsl.model.kinds import kind_of

if TYPE_CHECKING:
    from gbndsl.inference.protocol import AnalysisEngine, InferenceEngine, Rows


def inference_engine(model: Model) -> InferenceEngine:
    model.require_plain("an exact answer to this")
    if not model.discrete:
        from gbndsl.inference.gaussian.engine import GaussianInference

        return GaussianInference(model.gaussian)
    if not model.gaussian:
        from gbndsl.inference.discrete.engine import DiscreteInference

        return DiscreteInference(model.discrete)
    from gbndsl.inference.mixed.engine import MixedInference

    return MixedInference(model)


def analysis_engine(model: Model) -> AnalysisEngine:
    model.require_plain("this analysis")
    if not model.discrete:
        from gbndsl.inference.gaussian.analysis import GaussianAnalysis

        return GaussianAnalysis(model.gaussian)
    if not model.gaussian:
        from gbndsl.inference.discrete.analysis import DiscreteAnalysis

        return DiscreteAnalysis(model.discrete)
    from gbndsl.inference.mixed.analysis import MixedAnalysis

    return MixedAnalysis(model)


def rows_for(model: Model) -> Rows:
    """Sampling and prediction. A row has a cell for every node, so the network is not cut."""
    model.require_plain("this")
    if not model.discrete:
        from gbndsl.inference.gaussian.rows import GaussianRows

        return GaussianRows(model.gaussian)
    if not model.gaussian:
        from gbndsl.inference.discrete.rows import DiscreteRows

        return DiscreteRows(model.discrete)
    from gbndsl.inference.mixed.rows import MixedRows

    return MixedRows(model)


class Subproblem(NamedTuple):
    """A question for one engine. `models` are one network, or the two that are compared.

    They hold these `nodes` of the whole, in order. Targets and evidence have their indices.
    `cuts` has the values of the settled nodes at which the graph was cut, by index in the whole.
    """

    models: tuple[Model, ...]
    nodes: Ints
    targets: Ints | None
    evidence: Evidence
    cuts: Mapping[int, float] = MappingProxyType({})

    @property
    def model(self) -> Model:
        return self.models[0]

    @property
    def inference(self) -> InferenceEngine:
        return inference_engine(self.model)

    @property
    def analysis(self) -> AnalysisEngine:
        return analysis_engine(self.model)

    @property
    def named(self) -> Ints:
        return np.arange(len(self.nodes)) if self.targets is None else self.targets

    @property
    def position(self) -> Ints:
        """For each of its nodes, by index in the whole, its index here."""
        places: Ints = np.bincount(self.nodes).cumsum() - 1
        return places


def plan(
    models: Sequence[Model],
    targets: Ints | None,
    evidence: Evidence,
    descendants: bool = False,
    cut: bool = True,
) -> list[Subproblem]:
    """Independent questions that make up this one. With `descendants`, every node matters.

    No targets means all nodes; of two networks, all that differ, since the rest add nothing.
    A question that also depends on the prior, as a refit does, must not `cut` at the evidence.
    """
    require_findings(evidence, "this")
    whole, model = [_whole(models, targets, evidence)], models[0]
    if kind_of(model) != "mixed" or (targets is not None and _is_open(model, targets, evidence)):
        return whole
    dag = reduce(Dag.union, (each.dag for each in models))
    cuts: Mapping[int, float] = {}
    if cut and evidence.settled:
        dag, cuts = _cut(dag, model.is_discrete, evidence)
    switched = dag.children[_is_switching(dag, model.is_discrete)]
    asked = _differing(models) if targets is None else targets
    inside = np.ones(len(model), dtype=np.bool_)
    if targets is not None and not descendants:
        inside = dag.ancestors(np.append(targets, indices(nodes_in(evidence))))
    labels = component_labels(dag, inside)
    is_mixed = _mask(dag, labels[switched])[labels]
    if is_mixed[asked].any():
        return whole
    if is_mixed[nodes_in(evidence)].any():
        needed = is_mixed | model.is_discrete if cuts else is_mixed
        _require_possible(models, evidence_within(evidence, needed, np.arange(len(model))))
    # Each engine gets all that it can hold: the KL of an edit also counts what lies below it.
    plain = np.flatnonzero(~dag.descendants(switched)[model.gaussian_nodes])
    tables = tuple(Model.of(each.discrete) for each in models)
    equations = tuple(Model.of(_gaussian_part(each, plain, cuts)) for each in models)
    parts = []
    for networks, nodes, made in (
        (tables, model.discrete_nodes, {}),
        (equations, model.gaussian_nodes[plain], cuts),
    ):
        own = _mask(dag, nodes)
        position, here = own.cumsum() - 1, asked[own[asked]]
        given = evidence_within(evidence, own & ~is_mixed, position)
        if len(here):
            named = None if targets is None else position[here]
            parts.append(Subproblem(networks, nodes, named, given, made))
        else:
            _require_possible(networks, given)
    return parts


def single(model: Model, targets: Ints, evidence: Evidence, cut: bool = True) -> Subproblem:
    """For a question that cannot be answered in parts."""
    parts = plan([model], targets, evidence, cut=cut)
    return parts[0] if len(parts) == 1 else _whole([model], targets, evidence)


def selected_rows(model: Model, states: Mapping[int, float]) -> dict[int, int]:
    """For each switched node whose switches all have one of these states, the row they select."""
    rows = {}
    for node, switch in model.switches.items():
        parents = model.discrete_nodes[list(switch.parents)].tolist()
        if all(parent in states for parent in parents):
            row = np.ravel_multi_index(
                [int(states[each]) for each in parents], switch.spreads.shape
            )
            rows[int(model.gaussian_nodes[node])] = int(row)
    return rows


def _whole(models: Sequence[Model], targets: Ints | None, evidence: Evidence) -> Subproblem:
    return Subproblem(tuple(models), np.arange(len(models[0])), targets, evidence)


def _is_open(model: Model, targets: Ints, evidence: Evidence) -> bool:
    """Whether a target itself has a switch that is not settled: the usual mixed question."""
    for node in targets[~model.is_discrete[targets]].tolist():
        if (switch := model.switches.get(model.local[node])) and node not in evidence.forced:
            for parent in map(model.discrete_nodes.item, switch.parents):
                if parent not in evidence.observed and parent not in evidence.forced:
                    return True
    return False


def _mask(dag: Dag, nodes: Ints | list[int]) -> Bools:
    mask = np.zeros(dag.node_count, dtype=np.bool_)
    mask[nodes] = True
    return mask


def _is_switching(dag: Dag, is_discrete: Bools) -> Bools:
    """A mask of the arcs from a discrete node to a Gaussian one."""
    return is_discrete[dag.parents] & ~is_discrete[dag.children]


def _cut(dag: Dag, is_discrete: Bools, evidence: Evidence) -> tuple[Dag, dict[int, float]]:
    """The graph without the arcs of settled switches, or into forced nodes below a switch."""
    values, switching = {**evidence.observed, **evidence.forced}, _is_switching(dag, is_discrete)
    from_settled = switching & _mask(dag, list(values))[dag.parents]
    forced = [node for node in evidence.forced if not is_discrete[node]]
    if forced:
        below = dag.descendants(dag.children[switching])
        forced = [node for node in forced if below[node]]
    nodes = {*dag.parents[from_settled].tolist(), *forced}
    if not nodes:
        return dag, {}
    kept = ~from_settled & ~_mask(dag, forced)[dag.children]
    return Dag(offsets(kept)[dag.starts], dag.parents[kept]), {n: values[n] for n in sorted(nodes)}


def _gaussian_part(model: Model, nodes: Ints, cuts: Mapping[int, float]) -> GaussianBlock:
    """These nodes of the Gaussian block, each with the numbers that the `cuts` leave it."""
    from gbndsl.inference.gaussian.equations import remembered

    def build() -> GaussianBlock:
        block = model.gaussian
        if rows := selected_rows(model, cuts):
            locations, spreads = block.locations.copy(), block.spreads.copy()
            coefficients = block.coefficients.copy()
            for node, row in zip(model.local[list(rows)].tolist(), rows.values(), strict=True):
                switch = model.switches[node]
                at = np.unravel_index(row, switch.spreads.shape)
                locations[node], spreads[node] = switch.intercepts[at], switch.spreads[at]
                coefficients[block.dag.arcs_into(node)] = switch.coefficients[at]
            block = block.replace(locations=locations, spreads=spreads, coefficients=coefficients)
        forced = {int(model.local[n]): x for n, x in cuts.items() if not model.is_discrete[n]}
        block = block.intervened(forced)
        return block if len(nodes) == len(block) else block.renumbered(nodes)

    key = nodes.tobytes(), tuple(cuts.items())
    return remembered(model.derived(_gaussian_part, dict), key, build)


def _differing(models: Sequence[Model]) -> Ints:
    if len(models) == 1:
        return np.arange(len(models[0]))
    from gbndsl.inference.discrete import divergence
    from gbndsl.inference.mixed.divergence import changed_nodes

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
            inference_engine(model).marginals(indices(nodes_in(evidence)[:1]), evidence)
