"""Questions about every parameter of a linear Gaussian network at once."""

from __future__ import annotations

import math
from functools import cached_property
from typing import cast

import numpy as np

from gbndsl.core.arrays import ROUNDING, Bools, Floats, Ints, batches
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.core.limits import overflow
from gbndsl.core.names import spell_list
from gbndsl.inference import inference_for
from gbndsl.inference.gaussian.ancestral_part import AncestralPart, parameter_values
from gbndsl.inference.gaussian.engine import GaussianInference
from gbndsl.inference.gaussian.posterior import GaussianPosterior
from gbndsl.inference.gaussian.ranges import NodeQuantity, suggestions, within_budget
from gbndsl.inference.gaussian.rank_two import RankTwoUpdates
from gbndsl.inference.gaussian.regression import information, parent_residuals, refit
from gbndsl.inference.gaussian.rounding import LAST_BITS
from gbndsl.inference.gaussian.tails import onto_thresholds
from gbndsl.inference.gaussian.total_effects import held_intercepts
from gbndsl.inference.protocol import ArcCosts, Ranking
from gbndsl.inference.rankings import effect_of
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock, Model
from gbndsl.model.entries import EntryColumns, Kind
from gbndsl.model.evidence import Constraint, Moment, Quantity, nodes_of

_MAGNIFIED = 1e6
_TIED = "Parameters that cannot move without making the evidence impossible are left out."


class GaussianAnalysis:
    def __init__(self, model: GaussianBlock) -> None:
        self.model = model

    @cached_property
    def _parameters(self) -> EntryColumns:
        model, dag, nodes = self.model, self.model.dag, np.arange(len(self.model))
        kinds = np.repeat(
            [Kind.INTERCEPT, Kind.VARIANCE, Kind.ARC], [len(nodes), len(nodes), dag.arc_count]
        )
        kinds[np.flatnonzero(model.by_mean)] = Kind.MEAN
        unused = np.full(len(kinds), -1)
        parents = np.append(unused[: 2 * len(nodes)], dag.parents)
        return EntryColumns(
            kinds, np.concatenate([nodes, nodes, dag.children]), parents, unused, unused
        )

    def _ranking(
        self, columns: dict[str, Floats], key: Floats, kept: Bools | None = None, note: str = ""
    ) -> Ranking:
        chosen = np.arange(len(key)) if kept is None else np.flatnonzero(kept)
        columns = {"current": parameter_values(self.model), **columns}
        columns = {name: column[chosen] + 0.0 for name, column in columns.items()}
        if any(np.isnan(column).any() for column in columns.values()):
            raise overflow("a result of the analysis")
        return Ranking(self._parameters.take(chosen), columns, key[chosen], (note,) if note else ())

    @np.errstate(all="ignore")
    def arc_costs(self, targets: Ints | None, evidence: Evidence) -> ArcCosts:
        part = AncestralPart(self.model, targets, evidence)
        if targets is None and evidence.is_empty:
            return _prior_arc_costs(part.prior)
        model, adjoints = part.model, part.adjoints()
        removals = -model.coefficients
        costs = np.zeros((2, self.model.dag.arc_count))
        costs[0, part.arcs] = _costs(adjoints.arcs(), removals, np.zeros(len(removals)), part)
        for arcs, variances, forms in parent_residuals(model, part.prior.solver, with_forms=True):
            assert forms is not None
            children = model.dag.children[arcs]
            updates = adjoints.centred(children, forms)
            found = _costs(
                updates, removals[arcs], removals[arcs] * variances * removals[arcs], part
            )
            if part.forced:  # `do` may part parents that are collinear without it
                found[np.isin(children, children[variances == 0])] = np.nan
            costs[1, part.arcs[arcs]] = found
        for refitted, arc in np.argwhere(np.isnan(costs)).tolist():
            costs[refitted, arc] = self._removal_cost(arc, bool(refitted), targets, evidence)
        return ArcCosts(*costs)

    def _removal_cost(
        self, arc: int, refitted: bool, targets: Ints | None, evidence: Evidence
    ) -> float:
        """By making the edit, where the closed form is singular."""
        model, dag = self.model, self.model.dag
        child = int(dag.children[arc])
        others = [each for each in range(dag.starts[child], dag.starts[child + 1]) if each != arc]
        family = dict(zip(dag.parents[others].tolist(), model.coefficients[others], strict=True))
        edited = (
            refit(model, {child: list(family)}) if refitted else model.with_arcs({child: family})
        )
        try:
            engine = inference_for(Model.of(model))
            return engine.divergence("kl", Model.of(edited), targets, evidence).value
        except ImpossibleEvidence:
            return math.inf

    def _node_quantity(
        self, quantity: Quantity, evidence: Evidence
    ) -> tuple[AncestralPart, NodeQuantity]:
        known, named = {**evidence.observed, **evidence.forced}, nodes_of(quantity)
        free = [node for node in named if node not in known] or named[:1]
        if len(free) > 1:
            names = spell_list(self.model.names[node] for node in free)
            raise GbnError(
                f"this analysis takes an event on one uncertain Gaussian node, not on {names}",
                hint="add a node for the combination that matters, and put the threshold on that",
            )
        part = AncestralPart(self.model, np.array(free), evidence)
        at, posterior = np.searchsorted(part.nodes, free[0]), part.posterior
        others = {node: np.array([known[node]]) for node in named if node != free[0]}
        mean, variance = posterior.means[at], posterior.variances[at]
        if variance == 0 and not isinstance(quantity, Moment):
            terms = _terms(part, free[0])
            mean = onto_thresholds(quantity, free[0], np.array([mean]), terms)[0]
        return part, NodeQuantity(quantity, free[0], others, mean, variance)

    @np.errstate(all="ignore")
    def sensitivity(self, target: int | Quantity, evidence: Evidence) -> Ranking:
        is_node = not isinstance(target, tuple)
        quantity = target if isinstance(target, tuple) else Moment("mean", target)
        part, asked = self._node_quantity(quantity, evidence)
        parameters = part.parameter_updates(standardised=False)
        d_mean, d_variance = parameters.derivatives()
        steps = part.natural_steps()
        sd = math.sqrt(asked.variance) or steps[np.searchsorted(part.nodes, asked.node)]
        if is_node:
            columns = {"d_mean": d_mean, "d_variance": d_variance}
        else:
            by_mean, by_variance = asked.derivatives()
            derivative = by_mean * d_mean + np.where(d_variance == 0, 0, by_variance * d_variance)
            columns = {"derivative": derivative}
        effect = effect_of(target, columns, steps, sd if isinstance(quantity, Moment) else None)
        columns = {
            name: part.over_whole_network(each, 0.0)
            for name, each in {**columns, "effect": effect}.items()
        }
        kept = part.over_whole_network(parameters.is_fixed.astype(np.float64), 0.0) == 0
        return self._ranking(columns, -columns["effect"], kept, "" if kept.all() else _TIED)

    @np.errstate(all="ignore")
    def tolerance(self, budget: float, targets: Ints | None, evidence: Evidence) -> Ranking:
        part = AncestralPart(self.model, targets, evidence)
        parameters, current = part.parameter_updates(), parameter_values(self.model)
        down, up = within_budget(parameters, budget)
        low, high = (
            current + part.over_whole_network(down, -np.inf),
            current + part.over_whole_network(up, np.inf),
        )
        low[(self._parameters.kinds == Kind.VARIANCE) & (low < 0)] = 0.0
        room = np.minimum(-down, up) / part.natural_steps()
        return self._ranking({"low": low, "high": high}, part.over_whole_network(room, np.inf))

    @np.errstate(all="ignore")
    def tune(self, constraint: Constraint, evidence: Evidence) -> Ranking:
        part, asked = self._node_quantity(constraint.quantity, evidence)
        rising, strict = ">" in constraint.operator, "=" not in constraint.operator
        surplus = (asked.value - constraint.bound) * (1 if rising else -1)
        current = parameter_values(self.model)
        if surplus > 0 or (surplus == 0 and not strict):
            columns = {"suggested": current, "kl": current}
            return self._ranking(
                columns, current, np.isnan(current), "The constraint holds already."
            )
        size = abs(asked.mean) + abs(self.model.means[asked.node])
        if asked.variance == 0:  # an exact node must end too far from a threshold to equal it
            size = (size + _terms(part, asked.node)) * ROUNDING / LAST_BITS
        joint = (
            AncestralPart(self.model, None, NO_EVIDENCE).parameter_updates().take(part.parameters)
        )
        progress_of = asked.progress(constraint.bound, rising, size)
        found = suggestions(part.parameter_updates(standardised=False), joint, progress_of)
        suggested, kl = (part.over_whole_network(column, np.nan) for column in found)
        return self._ranking({"suggested": suggested, "kl": kl}, kl, ~np.isnan(kl))

    @np.errstate(all="ignore")
    def information(self, targets: Ints, evidence: Evidence) -> Floats:
        everything = np.arange(len(self.model))
        return information(
            cast(GaussianInference, inference_for(Model.of(self.model))).posterior(
                everything, evidence
            )[0],
            targets,
        )


def _terms(part: AncestralPart, node: int) -> float:
    """The size of the terms behind a posterior mean."""
    return float(part.posterior.terms((part.nodes == node)[:, None] * 1.0).sum())


def _costs(
    updates: RankTwoUpdates, t: Floats, added_variance: Floats, part: AncestralPart
) -> Floats:
    """The KL of each edit; NaN where only making the edit can tell."""
    costs, is_redundant = np.empty(len(t)), part.posterior.solver.redundancies > 0
    several = part.targets is not None and len(part.targets) > 1
    for batch in batches(len(t), 256):
        some, edit = updates.take(batch), (t[batch], added_variance[batch])
        doubtful = some.is_ill_conditioned(*edit)
        if several:  # nearly collinear targets magnify the rounding in their covariances
            doubtful |= (some.effect * t[batch]) ** 2 * some.regressor_variance > _MAGNIFIED
        unsure = np.where(
            some.breaks_exact_relation(*edit),
            is_redundant | (some.regressor_variance == 0),
            doubtful,
        )
        costs[batch] = np.where(unsure, np.nan, some.kl(*edit))
    return costs


def _prior_arc_costs(prior: GaussianPosterior) -> ArcCosts:
    """The KL of removing each arc j -> i, of coefficient b, from the prior.

    Plain, it is `b^2 (Var(x_j) / v_i + m^2 (1 / v_i + h' V^-1 h)) / 2`, where m is the mean of j
    unless i holds its own, and h is from `held_intercepts`. Refitted, it is
    `ln(1 + b^2 Var(x_j | the other parents) / v_i) / 2`.
    """
    model = prior.model
    parents, children, weights = model.dag.parents, model.dag.children, model.coefficients
    noise, mean_slopes = (
        model.variances[children],
        np.where(model.by_mean[children], 0, model.means[parents]),
    )
    squares = weights * prior.variances[parents] * weights + (weights * mean_slopes) ** 2
    plain = np.where(squares == 0, 0.0, squares / noise)
    if mean_slopes.any() and model.by_mean.any():
        held = held_intercepts(model)
        held = held.keep(held.values != 0)
        held_costs = held.with_values(held.values**2).at(1 / model.variances)[children]
        plain += np.where(
            weights * mean_slopes == 0, 0.0, (weights * mean_slopes) ** 2 * held_costs
        )
    lost = np.empty(len(weights))
    for arcs, variances, _ in parent_residuals(model, prior.solver, with_forms=False):
        lost[arcs] = weights[arcs] * variances * weights[arcs]
    return ArcCosts(plain / 2, np.where(lost == 0, 0.0, np.log1p(lost / noise)) / 2)
