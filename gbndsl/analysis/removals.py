"""A network without some of its arcs, and what that costs."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Bools, Floats
from gbndsl.inference import analysis_for, inference_for
from gbndsl.inference.discrete.noisy_max import removal_costs
from gbndsl.model import NO_EVIDENCE, Model
from gbndsl.model.discrete import is_large
from gbndsl.model.families import remaining_parents, without_arcs


class Removals:
    """Arcs are masks in the graph's order. Every refit is a regression under the whole network.

    The KL is then a sum over the children, each term depending on that child's arcs alone. The
    exception is a mean that moves above a node that holds its own; `are_coupled` says so.
    """

    def __init__(self, model: Model, refit: bool) -> None:
        self.model = model
        self._refit = refit
        self._engine = inference_for(model)
        self.only_grow = refit or model.kind == "discrete"  # without refit, two arcs can cancel
        self.are_coupled = False
        self._downstream = np.zeros(model.dag.arc_count)
        self.large_noisy = _large_noisy_nodes(model)
        self.alone = self._costs_alone()
        self.too_wide = [
            node
            for node in self.large_noisy
            if np.isinf(self.alone[model.dag.arcs_into(node)]).any()
        ]
        if not model.discrete and not refit:
            holds = model.gaussian.by_mean[model.dag.children]
            self.are_coupled = bool(holds.any() and not holds.all())
            if self.are_coupled:
                own = analysis_for(_by_intercept(model, model.gaussian.intercepts)).arc_costs(
                    None, NO_EVIDENCE
                )
                finite = ~holds & np.isfinite(own.plain)
                self._downstream[finite] = self.alone[finite] - own.plain[finite]

    def _costs_alone(self) -> Floats:
        """Infinite for an arc that cannot go."""
        dag = self.model.dag
        if not self.large_noisy:
            costs = analysis_for(self.model).arc_costs(None, NO_EVIDENCE)
            alone = costs.refitted if self._refit else costs.plain
            return np.nan_to_num(alone, nan=np.inf, posinf=np.inf)
        alone = np.full(dag.arc_count, np.inf)
        places = np.arange(dag.arc_count) - dag.starts[dag.children]
        places[np.isin(dag.children, self.large_noisy)] = -1
        for place in range(places.max() + 1):
            alone[places == place] = self.by_child(places == place)[dag.children[places == place]]
        tables = self.model.discrete
        for node in self.large_noisy:
            lone = removal_costs(tables, tables.index[self.model.names[node]])
            alone[dag.arcs_into(node)] = np.nan_to_num(lone, nan=np.inf)
        return alone

    def without(self, removed: Bools) -> Model:
        model, dag = self.model, self.model.dag
        if not removed.any():
            return model
        needs_refit = removed & (self._refit | model.is_discrete[dag.parents])
        if needs_refit.any():
            children = np.unique(dag.children[needs_refit]).tolist()
            model = self._engine.refit(remaining_parents(dag, removed, children))
            removed = removed[~(removed & np.isin(dag.children, children))]
        return without_arcs(model, removed)

    def total(self, removed: Bools) -> float:
        """The true KL."""
        return float(self._engine.kl(self.without(removed)).value)

    def by_child(self, removed: Bools) -> Floats:
        """What each child's removals would cost without the other children's."""
        model, trial = self.model, self.without(removed)
        children = model.dag.children
        if self.are_coupled:
            block = model.gaussian
            lost = block.coefficients * block.means[block.dag.parents] * removed
            made_up = np.bincount(children, lost, len(block)) * block.by_mean
            trial = _by_intercept(trial, block.intercepts + made_up)
        shares = self._engine.kl(trial).shares
        assert shares is not None
        costs = shares + np.bincount(children[removed], self._downstream[removed], len(model))
        return np.nan_to_num(costs, nan=np.inf, posinf=np.inf)


def _large_noisy_nodes(model: Model) -> list[int]:
    """These lose only arcs that leave them noisy, since a large table is no simplification."""
    tables = model.discrete
    return [
        model.index[name]
        for name, conditional in zip(tables.names, tables.conditionals, strict=True)
        if is_large(conditional)
    ]


def _by_intercept(model: Model, intercepts: Floats) -> Model:
    return Model.of(model.gaussian.replace(locations=intercepts, by_mean=None))
