"""Questions about every parameter of a conditional linear Gaussian network at once."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.analysis import DiscreteAnalysis
from gbndsl.inference.discrete.derivatives import TableEntries
from gbndsl.inference.gaussian.analysis import GaussianAnalysis
from gbndsl.inference.mixed.engine import MixedInference
from gbndsl.inference.mixed.families import (
    FamilyWithMoments,
    SwitchedFamily,
    families_with_moments,
)
from gbndsl.inference.mixed.information import information, require_accurate
from gbndsl.inference.mixed.posterior import posterior_of, split_evidence
from gbndsl.inference.mixed.sensitivity import Expectation, derivatives, relevant_nodes
from gbndsl.inference.mixed.tuning import STEPS, nearest
from gbndsl.inference.protocol import ArcCosts, Ranking
from gbndsl.inference.rankings import effect_of, joined, renumbered, taken
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.entries import EntryColumns, Kind
from gbndsl.model.evidence import Constraint, InState, Moment, Quantity
from gbndsl.model.families import without_arcs

_MOST_SEARCHES = 500
_EFFECT = (
    "Exact derivatives. Effect is for a natural step: all of 0 to 1 for an entry, whose row "
    "rescales; the node's sd for a location; a variance's own size; a standardised slope of 1."
)
_EXACT = "Parameters that act through a row with a variance of 0, or nearly, are left out."


class MixedAnalysis:
    """Nodes that no switch reaches form a Gaussian network, which that engine analyses."""

    def __init__(self, model: Model) -> None:
        self.model = model
        below = model.gaussian.dag.descendants(list(model.switches))
        self._switched, self._plain = np.flatnonzero(below).tolist(), np.flatnonzero(~below)

    @cached_property
    def _gaussian(self) -> GaussianAnalysis:
        return GaussianAnalysis(self.model.gaussian.renumbered(self._plain))

    @np.errstate(all="ignore")
    def arc_costs(self, targets: Ints | None, evidence: Evidence) -> ArcCosts:
        if targets is not None or not evidence.is_empty:
            return self._arc_costs_by_editing(targets, evidence)
        model, dag = self.model, self.model.dag
        costs = np.empty((2, dag.arc_count))
        costs[:, model.is_discrete[dag.children]] = DiscreteAnalysis(model.discrete).arc_costs(
            None, evidence
        )
        if len(self._plain):
            plain = np.isin(dag.children, model.gaussian_nodes[self._plain])
            costs[:, plain] = self._gaussian.arc_costs(None, evidence)
        for family in families_with_moments(model, self._switched):
            costs[:, dag.arcs_into(model.gaussian_nodes[family.node])] = family.arc_costs()
        return ArcCosts(*costs)

    def _arc_costs_by_editing(self, targets: Ints | None, evidence: Evidence) -> ArcCosts:
        model, dag, engine = self.model, self.model.dag, MixedInference(self.model)
        engine.log_evidence(evidence)
        named = np.arange(len(model)) if targets is None else targets
        seen = [
            *evidence.observed,
            *evidence.likelihoods,
            *(each.node for each in evidence.readings),
        ]
        subject = spell_list(model.names[node] for node in named.tolist())

        def cost(edited: Model) -> float:
            try:
                return require_accurate(engine.divergence("kl", edited, targets, evidence), subject)
            except ImpossibleEvidence:
                return math.inf

        costs = np.zeros((2, dag.arc_count))
        for arc in np.flatnonzero(dag.ancestors([*named, *seen])[dag.children]).tolist():
            parent, child = int(dag.parents[arc]), int(dag.children[arc])
            others = [each for each in dag.parents_of(child).tolist() if each != parent]
            costs[:, arc] = cost(engine.refit({child: others}))
            if not model.is_discrete[parent]:
                costs[0, arc] = cost(without_arcs(model, np.arange(dag.arc_count) == arc))
        return ArcCosts(*costs)

    @np.errstate(all="ignore")
    def information(self, targets: Ints, evidence: Evidence) -> Floats:
        posterior, targets = (
            posterior_of(self.model, evidence),
            np.setdiff1d(targets, evidence.settled),
        )
        if not len(targets):
            return np.zeros(len(self.model))
        candidates = np.setdiff1d(np.arange(len(self.model)), [*targets, *evidence.settled])
        return information(posterior, targets, candidates)

    @np.errstate(all="ignore")
    def tolerance(self, budget: float, targets: Ints | None, evidence: Evidence) -> Ranking:
        if targets is not None or not evidence.is_empty:
            raise GbnError(
                "where discrete nodes switch Gaussian ones, tolerance is only for the joint with "
                "no evidence: the KL between mixtures has no closed form to invert",
                hint="use sensitivity, or vary a number in a scenario and ask for its kl",
            )
        model = self.model
        parts = [
            self._of_tables(DiscreteAnalysis(model.discrete).tolerance(budget, None, evidence))
        ]
        if len(self._plain):
            found = self._gaussian.tolerance(budget, None, evidence)
            parts.append(renumbered(found, model.gaussian_nodes[self._plain]))
        for family in families_with_moments(model, self._switched):
            (down, up), current = family.tolerances(budget), family.current
            columns = {"current": current, "low": current - down, "high": current + up}
            parts.append(
                Ranking(family.parameters, columns, np.minimum(down, up) / family.natural_steps())
            )
        return joined(parts)

    def whole_ranges(self, nodes: Bools, evidence: Evidence) -> Ranking:
        """The tolerances of nodes that have no bearing on the question."""
        model = self.model
        tables = np.flatnonzero(nodes[model.discrete_nodes]).tolist()
        entries = TableEntries(model.discrete, tables, split_evidence(model, evidence)[0].observed)
        equations = np.flatnonzero(nodes[model.gaussian_nodes]).tolist()

        def listed(each: TableEntries | SwitchedFamily) -> Ranking:
            kinds = each.parameters.kinds
            is_entry = np.isin(kinds, [Kind.PROBABILITY, Kind.LINK])
            columns = {
                "current": each.current,
                "low": np.where(is_entry | (kinds == Kind.VARIANCE), 0.0, -np.inf),
                "high": np.where(is_entry, 1.0, np.inf),
            }
            return Ranking(each.parameters, columns, np.full(len(kinds), np.inf))

        families = (listed(SwitchedFamily(model, node)) for node in equations)
        return joined([self._of_tables(listed(entries)), *families])

    @np.errstate(all="ignore")
    def sensitivity(self, target: int | Quantity, evidence: Evidence) -> Ranking:
        posterior = posterior_of(self.model, evidence)
        quantities = self._quantities(target)
        expectations = [Expectation(posterior, each) for each in quantities.values()]
        families = self._families(expectations[0])
        by_entry = [self._entry_derivatives(each, target) for each in expectations]
        entries = sorted({entry for found in by_entry for entry in found})
        places = np.array([entry[:-1] for entry in entries], np.int64).reshape(-1, 5)
        parameters = [EntryColumns(*places.T), *(family.parameters for family in families)]
        current = [
            np.array([entry[-1] for entry in entries]),
            *(family.current for family in families),
        ]
        steps = np.concatenate(
            [np.ones(len(entries)), *(each.natural_steps() for each in families)]
        )
        slopes, sd = {}, None
        for name, expectation, found in zip(quantities, expectations, by_entry, strict=True):
            of_entries = [found.get(entry, 0.0) for entry in entries]
            slopes[name] = np.append(of_entries, derivatives(expectation, families)) + 0.0
        if isinstance(quantity := expectations[0].quantity, Moment):
            sd = math.sqrt(Expectation(posterior, Moment("variance", quantity.node)).value)
            if quantity.statistic == "sd":
                slope = slopes["derivative"]
                slopes["derivative"] = np.where(slope == 0, 0.0, slope / (2 * sd))
            sd = sd or self._prior_size(quantity.node)
        effect = effect_of(target, slopes, steps, sd)
        columns = {"current": np.concatenate(current), **slopes, "effect": effect}
        note = f"{_EFFECT} {_EXACT}" if np.isnan(effect).any() else _EFFECT
        ranking = Ranking(
            EntryColumns(*map(np.concatenate, zip(*parameters, strict=True))),
            columns,
            -effect,
            (note,),
        )
        return taken(ranking, np.flatnonzero(effect > 0))

    def _prior_size(self, node: int) -> float:
        """The unit of a target that the evidence leaves no spread."""
        prior = MixedInference(self.model).marginals(np.array([node]), NO_EVIDENCE)
        return math.sqrt(prior.variances[0]) or abs(float(prior.means[0])) or 1.0

    def _quantities(self, target: int | Quantity) -> dict[str, Quantity]:
        if isinstance(target, tuple):
            return {"derivative": target}
        if states := self.model.states_of(target):
            return {f"d_{state}": InState(target, at) for at, state in enumerate(states)}
        return {"d_mean": Moment("mean", target), "d_variance": Moment("variance", target)}

    def _families(self, expectation: Expectation) -> list[FamilyWithMoments]:
        nodes = relevant_nodes(expectation.posterior, self.model, expectation.gaussian)
        return families_with_moments(self.model, nodes)

    def _entry_derivatives(
        self, expectation: Expectation, target: int | Quantity
    ) -> dict[tuple[float, ...], float]:
        """By an entry's place, followed by its value."""
        analysis, event, evidence, _, scale = expectation.as_discrete_event(target)
        parameters, columns, *_ = self._of_tables(analysis.sensitivity(event, evidence))
        keys = zip(*(each.tolist() for each in (*parameters, columns["current"])), strict=True)
        return dict(zip(keys, (scale * columns["derivative"]).tolist(), strict=True))

    def _of_tables(self, ranking: Ranking) -> Ranking:
        """Without the nodes that stand in for Gaussian ones."""
        real = np.flatnonzero(ranking.parameters.nodes < len(self.model.discrete))
        return renumbered(taken(ranking, real), self.model.discrete_nodes)

    @np.errstate(all="ignore")
    def tune(self, constraint: Constraint, evidence: Evidence) -> Ranking:
        quantity, operator, bound = constraint
        if isinstance(quantity, Moment) and quantity.statistic != "mean":
            raise GbnError(
                "for a node that discrete ones switch, tune takes a probability or a mean: the "
                "spread of a mixture is not linear in its weights",
                hint="constrain a tail probability instead, such as P(X > 10) < 0.05",
            )
        expectation = Expectation(posterior_of(self.model, evidence), quantity)
        families = self._families(expectation)
        if (count := sum(len(family.current) for family in families)) > _MOST_SEARCHES:
            raise GbnError(
                f"tune would search along {count:,} Gaussian parameters; in a mixed network the "
                f"limit is {_MOST_SEARCHES}",
                hint="use sensitivity to find the few that matter, and vary those in a scenario",
            )
        parts = [self._searched(family, constraint, evidence) for family in families]
        analysis, event, given, low, scale = expectation.as_discrete_event(quantity)
        share = min(max((bound - low) / scale, -1.0), 2.0) if scale else 2.0 - 3 * ("<" in operator)
        return joined(
            [self._of_tables(analysis.tune(Constraint(event, operator, share), given)), *parts]
        )

    def _searched(
        self, family: FamilyWithMoments, constraint: Constraint, evidence: Evidence
    ) -> Ranking:
        parameters, current, steps = family.parameters, family.current, family.natural_steps()
        suggested, costs = np.transpose(
            [
                nearest(self.model, parameters.at(at), current[at], steps[at], constraint, evidence)
                for at in range(len(current))
            ]
        )
        note = (
            f"Gaussian parameters are searched in doubling steps, up to {STEPS[-1]:,.0f} sds away, "
            "so a narrow range that meets the constraint can be missed."
        )
        ranking = Ranking(
            parameters, {"current": current, "suggested": suggested, "kl": costs}, costs, (note,)
        )
        return taken(ranking, np.flatnonzero(~np.isnan(costs)))
