"""Questions about every parameter of a linear Gaussian network at once."""

from __future__ import annotations

import math

import numpy as np

from gbndsl.core.arrays import ROUNDING, Floats, Ints, batches
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference.arc_edits import kl_without_arc
from gbndsl.inference.gaussian.ancestral_part import AncestralPart, parameter_values
from gbndsl.inference.gaussian.engine import GaussianInference
from gbndsl.inference.gaussian.posterior import GaussianPosterior
from gbndsl.inference.gaussian.ranges import NodeQuantity, suggestions, within_budget
from gbndsl.inference.gaussian.rank_two import RankTwoUpdates
from gbndsl.inference.gaussian.regression import information, parent_residuals
from gbndsl.inference.gaussian.rounding import LAST_BITS
from gbndsl.inference.gaussian.tails import onto_thresholds
from gbndsl.inference.gaussian.total_effects import held_intercepts
from gbndsl.inference.protocol import ArcCosts, EntryTable
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock, Model
from gbndsl.model.entries import EntryColumns, Kind
from gbndsl.model.evidence import INEQUALITIES, Constraint, Moment, Quantity, nodes_of

_MAGNIFIED = 1e6
_TIED = "Parameters that cannot move without making the evidence impossible are left out."


class GaussianAnalysis:
    def __init__(self, model: GaussianBlock) -> None:
        self.model = model

    def _table(self, columns: dict[str, Floats], chosen: Ints | slice = slice(None)) -> EntryTable:
        """Locations, then variances, then arcs; the columns are for the `chosen` of those."""
        model, dag, nodes = self.model, self.model.dag, np.arange(len(self.model))
        kinds = np.repeat(
            [Kind.INTERCEPT, Kind.VARIANCE, Kind.ARC], [len(nodes), len(nodes), dag.arc_count]
        )
        kinds[np.flatnonzero(model.by_mean)] = Kind.MEAN
        unused = np.full(len(kinds), -1)
        parents = np.append(unused[: 2 * len(nodes)], dag.parents)
        places = kinds, np.concatenate([nodes, nodes, dag.children]), parents, unused, unused
        return EntryTable(
            EntryColumns(*(each[chosen] for each in places)),
            {"current": parameter_values(model)[chosen], **columns},
        )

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
        engine, whole = GaussianInference(self.model), Model.of(self.model)
        for refit, arc in np.argwhere(np.isnan(costs)).tolist():  # the closed form is singular
            cost = kl_without_arc(engine, whole, arc, bool(refit), targets, evidence)
            costs[refit, arc] = cost.value
        return ArcCosts(*costs)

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
    def derivatives(
        self, target: int | Quantity, evidence: Evidence
    ) -> tuple[EntryTable, float | None]:
        quantity = target if isinstance(target, tuple) else Moment("mean", target)
        part, asked = self._node_quantity(quantity, evidence)
        parameters, steps = part.parameter_updates(standardised=False), part.natural_steps()
        d_mean, d_variance = parameters.derivatives()
        columns = {"d_mean": d_mean, "d_variance": d_variance}
        if isinstance(target, tuple):
            by_mean, by_variance = asked.derivatives()
            derivative = by_mean * d_mean + np.where(d_variance == 0, 0, by_variance * d_variance)
            columns = {"derivative": derivative}
        table = self._table({"step": steps, **columns}, part.parameters)
        if (is_tied := parameters.is_fixed).any():
            table = table.take(np.flatnonzero(~is_tied))._replace(notes=(_TIED,))
        sd = math.sqrt(asked.variance) or steps[np.searchsorted(part.nodes, asked.node)]
        return table, sd if isinstance(quantity, Moment) else None

    @np.errstate(all="ignore")
    def ranges(self, budget: float, targets: Ints | None, evidence: Evidence) -> EntryTable:
        part, count = AncestralPart(self.model, targets, evidence), len(self.model)
        down, up = within_budget(part.parameter_updates(), budget)
        current = parameter_values(self.model)
        low = current + part.over_whole_network(down, -np.inf)
        high = current + part.over_whole_network(up, np.inf)
        low[count : 2 * count] = np.maximum(low[count : 2 * count], 0.0)  # the variances
        room = part.over_whole_network(np.minimum(-down, up) / part.natural_steps(), np.inf)
        return self._table({"low": low, "high": high, "room": room})

    @np.errstate(all="ignore")
    def solutions(self, constraint: Constraint, evidence: Evidence) -> EntryTable:
        part, asked = self._node_quantity(constraint.quantity, evidence)
        if INEQUALITIES[constraint.operator](asked.value, constraint.bound):
            nothing = self._table(dict.fromkeys(("values", "kl"), np.empty((2, 0))), slice(0))
            return nothing._replace(notes=("The constraint holds already.",))
        size = abs(asked.mean) + abs(self.model.means[asked.node])
        if asked.variance == 0:  # an exact node must end too far from a threshold to equal it
            size = (size + _terms(part, asked.node)) * ROUNDING / LAST_BITS
        joint = AncestralPart(self.model, None, NO_EVIDENCE).parameter_updates()
        values, costs = suggestions(
            part.parameter_updates(standardised=False),
            joint.take(part.parameters),
            asked.progress(constraint.bound, ">" in constraint.operator, size),
        )
        return self._table({"values": values, "kl": costs}, part.parameters)

    @np.errstate(all="ignore")
    def information(self, targets: Ints, evidence: Evidence) -> Floats:
        posterior, _ = GaussianInference(self.model).posterior(np.arange(len(self.model)), evidence)
        return information(posterior, targets)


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
