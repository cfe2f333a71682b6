"""The KL of removing sets of arcs, which pruning chooses among."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Bools, Floats
from gbndsl.inference.arc_edits import with_arcs_removed
from gbndsl.inference.discrete.noisy_max import removal_costs
from gbndsl.inference.questions import Inference
from gbndsl.inference.sensitivity import Analysis
from gbndsl.model import NO_EVIDENCE, Model
from gbndsl.model.discrete import NoisyMax, is_large


class Removals:
    """Arcs are masks in the graph's order. Every refit is a regression under the whole network.

    The KL is then a sum over the children, each term depending on that child's arcs alone. The
    exception is a mean that moves above a node that holds its own; `are_coupled` says so.

    A definition keeps its arcs: the KL leaves it out, so a total would lose its terms for nothing.
    """

    def __init__(self, model: Model, refit: bool) -> None:
        self.model = model
        self._refit = refit
        self._engine = Inference(model)
        block = model.gaussian
        self.only_grow = refit or not block.dag.arc_count  # without refit, two arcs can cancel
        unswitched = ~block.dag.descendants(list(model.switches))
        self._holds = block.by_mean & unswitched
        holds = self._holds[block.dag.children][unswitched[block.dag.children]]
        self.are_coupled = bool(not refit and holds.any() and not holds.all())
        self._downstream = np.zeros(model.dag.arc_count)
        self.large_noisy = _large_noisy_nodes(model)
        self._defining = model.definitions[model.dag.children]
        self.alone = np.where(self._defining, np.inf, self._costs_alone())
        self.too_wide = [
            node
            for node in self.large_noisy
            if np.isinf(self.alone[model.dag.arcs_into(node)]).any()
        ]
        if self.are_coupled:
            nodes = np.flatnonzero(unswitched)
            plain = block.replace(locations=block.intercepts, by_mean=None).renumbered(nodes)
            own = Analysis(Model.of(plain)).joint_arc_costs(None, NO_EVIDENCE).plain
            arcs = np.flatnonzero(np.isin(model.dag.children, model.gaussian_nodes[nodes]))
            moves = ~holds & np.isfinite(own) & ~self._defining[arcs]
            self._downstream[arcs[moves]] = self.alone[arcs[moves]] - own[moves]

    def _costs_alone(self) -> Floats:
        """Infinite for an arc that cannot go."""
        dag = self.model.dag
        if not self.large_noisy:
            costs = Analysis(self.model).joint_arc_costs(None, NO_EVIDENCE)
            alone = costs.refitted if self._refit else costs.plain
            return np.nan_to_num(alone, nan=np.inf, posinf=np.inf)
        alone = np.full(dag.arc_count, np.inf)
        places = np.arange(dag.arc_count) - dag.starts[dag.children]
        places[np.isin(dag.children, self.large_noisy) | self._defining] = -1
        for place in range(places.max() + 1):
            alone[places == place] = self.by_child(places == place)[dag.children[places == place]]
        tables = self.model.discrete
        for node in self.large_noisy:
            lone = removal_costs(tables, tables.index[self.model.names[node]])
            alone[dag.arcs_into(node)] = np.nan_to_num(lone, nan=np.inf)
        return alone

    def without(self, removed: Bools) -> Model:
        return with_arcs_removed(self._engine, self.model, removed, self._refit)

    def total(self, removed: Bools) -> float:
        """The true KL; infinite if an arc cannot go."""
        if (removed & self._defining).any():
            return np.inf
        return float(self._engine.kl(self.without(removed)).value)

    def by_child(self, removed: Bools) -> Floats:
        """What each child's removals would cost without the other children's."""
        model, trial = self.model, self.without(removed)
        children = model.dag.children
        if self.are_coupled:
            trial = self._uncoupled(trial, removed)
        shares = self._engine.kl(trial).shares
        assert shares is not None
        costs = shares + np.bincount(children[removed], self._downstream[removed], len(model))
        return np.nan_to_num(costs, nan=np.inf, posinf=np.inf)

    def _uncoupled(self, trial: Model, removed: Bools) -> Model:
        """Declared by intercepts. A node that holds its mean makes up only for its own arcs."""
        model, block = self.model, self.model.gaussian
        gone = removed[~model.is_discrete[model.dag.parents]]
        lost = block.coefficients * block.means[block.dag.parents] * gone
        made_up = block.intercepts + np.bincount(block.dag.children, lost, len(block))
        intercepts = np.where(self._holds, made_up, trial.gaussian.intercepts)
        return trial.with_blocks(
            gaussian=trial.gaussian.replace(locations=intercepts, by_mean=None)
        )


def _large_noisy_nodes(model: Model) -> list[int]:
    """These lose only arcs that leave them noisy, since a large table is no simplification."""
    tables = model.discrete
    return [
        model.index[name]
        for name, conditional in zip(tables.names, tables.conditionals, strict=True)
        if isinstance(conditional, NoisyMax) and is_large(conditional)
    ]
