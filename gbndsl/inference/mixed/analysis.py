"""Questions about every parameter of a conditional linear Gaussian network at once."""

from __future__ import annotations

import math

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference.arc_edits import kl_without_arc
from gbndsl.inference.discrete.analysis import DiscreteAnalysis
from gbndsl.inference.discrete.sensitivity import TableEntries
from gbndsl.inference.gaussian.analysis import GaussianAnalysis
from gbndsl.inference.mixed.engine import MixedInference
from gbndsl.inference.mixed.families import (
    FamilyWithMoments,
    SwitchedFamily,
    families_with_moments,
)
from gbndsl.inference.mixed.information import information, require_accurate
from gbndsl.inference.mixed.posterior import posterior_of, split_evidence
from gbndsl.inference.mixed.sensitivity import PosteriorMean, derivatives, relevant_nodes
from gbndsl.inference.mixed.tuning import STEPS, nearest
from gbndsl.inference.protocol import ArcCosts, EntryTable
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.entries import EntryColumns, Kind
from gbndsl.model.evidence import Constraint, InState, Moment, Quantity, nodes_in

_MOST_SEARCHES = 500
_EFFECT = (
    "Exact derivatives. Effect is for a natural step: all of 0 to 1 for an entry, whose row "
    "rescales; the node's sd for a location; a variance's own size; a standardised slope of 1."
)
_SEARCH = (
    f"Gaussian parameters are searched in doubling steps, up to {STEPS[-1]:,.0f} sds away, "
    "so a narrow range that meets the constraint can be missed."
)
_EXACT = "Parameters that act through a row with a variance of 0, or nearly, are left out."


class MixedAnalysis:
    """Nodes that no switch reaches form a Gaussian network, which that engine analyses."""

    def __init__(self, model: Model) -> None:
        self.model = model
        below = model.gaussian.dag.descendants(list(model.switches))
        self._switched, self._plain = np.flatnonzero(below).tolist(), np.flatnonzero(~below)

    @property
    def _gaussian(self) -> GaussianAnalysis:
        block = self.model.gaussian
        return GaussianAnalysis(
            self.model.derived(MixedAnalysis, lambda: block.renumbered(self._plain))
        )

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
        subject = spell_list(model.names[node] for node in named.tolist())

        def cost(arc: int, refit: bool) -> float:
            found = kl_without_arc(engine, model, arc, refit, targets, evidence)
            return require_accurate(found, subject)

        seen = [node for node in nodes_in(evidence) if node not in evidence.forced]
        costs = np.zeros((2, dag.arc_count))
        for arc in np.flatnonzero(dag.ancestors([*named, *seen])[dag.children]).tolist():
            costs[:, arc] = cost(arc, refit=True)
            if not model.is_discrete[dag.parents[arc]]:
                costs[0, arc] = cost(arc, refit=False)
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
    def ranges(self, budget: float, targets: Ints | None, evidence: Evidence) -> EntryTable:
        if targets is not None or not evidence.is_empty:
            raise GbnError(
                "where discrete nodes switch Gaussian ones, tolerance is only for the joint with "
                "no evidence: the KL between mixtures has no closed form to invert",
                hint="observe the switches, use sensitivity, or vary a number and ask for its kl",
            )
        model = self.model
        parts = [self._of_tables(DiscreteAnalysis(model.discrete).ranges(budget, None, evidence))]
        if len(self._plain):
            found = self._gaussian.ranges(budget, None, evidence)
            parts.append(found.renumbered(model.gaussian_nodes[self._plain]))
        for family in families_with_moments(model, self._switched):
            (down, up), current = family.tolerances(budget), family.current
            room = np.where(np.isinf(up) & (down == current), up, np.minimum(down, up))
            columns = {"current": current, "low": current - down, "high": current + up}
            columns["room"] = room / family.natural_steps()
            parts.append(EntryTable(family.parameters, columns))
        return EntryTable.joined(parts)

    def whole_ranges(self, nodes: Bools, evidence: Evidence) -> EntryTable:
        """The ranges of nodes that have no bearing on the question."""
        model = self.model
        tables = np.flatnonzero(nodes[model.discrete_nodes]).tolist()
        entries = TableEntries(model.discrete, tables, split_evidence(model, evidence)[0].observed)
        equations = np.flatnonzero(nodes[model.gaussian_nodes]).tolist()

        def listed(each: TableEntries | SwitchedFamily) -> EntryTable:
            kinds = each.parameters.kinds
            is_probability = np.isin(kinds, [Kind.PROBABILITY, Kind.LINK])
            columns = {
                "current": each.current,
                "low": np.where(is_probability | (kinds == Kind.VARIANCE), 0.0, -np.inf),
                "high": np.where(is_probability, 1.0, np.inf),
                "room": np.full(len(kinds), np.inf),
            }
            return EntryTable(each.parameters, columns)

        families = (listed(SwitchedFamily(model, node)) for node in equations)
        return EntryTable.joined([self._of_tables(listed(entries)), *families])

    @np.errstate(all="ignore")
    def joint_kl(self, entries: EntryColumns, values: Floats, within_part: Floats) -> Floats:
        """The KL of setting each entry, from its KL within a part that was cut at the switches.

        The two differ only for the nodes that a switch reaches. NaN stays NaN.
        """
        nodes, costs = self.model.local[entries.nodes], within_part.copy()
        below = np.flatnonzero(np.isin(nodes, self._switched))
        found = families_with_moments(self.model, np.unique(nodes[below]).tolist())
        families = {family.node: family for family in found}
        for at in below.tolist():
            costs[:, at] = families[nodes[at]].kl(entries.at(at), values[:, at])
        return np.where(np.isnan(within_part), np.nan, costs)

    @np.errstate(all="ignore")
    def derivatives(
        self, target: int | Quantity, evidence: Evidence
    ) -> tuple[EntryTable, float | None]:
        posterior, quantities = posterior_of(self.model, evidence), self._quantities(target)
        expectations = {name: PosteriorMean(posterior, each) for name, each in quantities.items()}
        first = next(iter(expectations.values()))
        families = self._families(first)
        in_tables = {name: self._of_entries(each, target) for name, each in expectations.items()}
        entries, known, _ = next(iter(in_tables.values()))
        parts = [EntryTable(entries, {name: known[name] for name in ("current", "step")})]
        for family in families:
            columns = {"current": family.current, "step": family.natural_steps()}
            parts.append(EntryTable(family.parameters, columns))
        slopes = {
            name: np.append(in_tables[name].columns["derivative"], derivatives(each, families))
            for name, each in expectations.items()
        }
        sd = None
        if isinstance(first.quantity, Moment):
            sd = math.sqrt(PosteriorMean(posterior, Moment("variance", first.quantity.node)).value)
            if first.quantity.statistic == "sd":
                slope = slopes["derivative"]
                slopes["derivative"] = np.where(slope == 0, 0.0, slope / (2 * sd))
            sd = sd or self._prior_size(first.quantity.node)
        entries, known, _ = EntryTable.joined(parts)
        is_exact = np.isnan([*slopes.values()]).any(axis=0)
        note = f"{_EFFECT} {_EXACT}" if is_exact.any() else _EFFECT
        return EntryTable(entries, {**known, **slopes}, (note,)).take(np.flatnonzero(~is_exact)), sd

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

    def _families(self, expectation: PosteriorMean) -> list[FamilyWithMoments]:
        nodes = relevant_nodes(expectation.posterior, self.model, expectation.gaussian)
        return families_with_moments(self.model, nodes)

    def _of_entries(self, expectation: PosteriorMean, target: int | Quantity) -> EntryTable:
        """The derivatives by the tables' entries. Each quantity of one target has the same ones."""
        analysis, event, evidence, _, scale = expectation.as_discrete_event(target)
        table = self._of_tables(analysis.derivatives(event, evidence)[0])
        slopes = table.columns["derivative"]
        return table._replace(columns={**table.columns, "derivative": scale * slopes})

    def _of_tables(self, table: EntryTable) -> EntryTable:
        """Without the nodes that stand in for Gaussian ones."""
        real = np.flatnonzero(table.entries.nodes < len(self.model.discrete))
        return table.take(real).renumbered(self.model.discrete_nodes)

    @np.errstate(all="ignore")
    def solutions(self, constraint: Constraint, evidence: Evidence) -> EntryTable:
        quantity, operator, bound = constraint
        if isinstance(quantity, Moment) and quantity.statistic != "mean":
            raise GbnError(
                "for a node that discrete ones switch, tune takes a probability or a mean: the "
                "spread of a mixture is not linear in its weights",
                hint="observe the switches, or constrain a tail, as in P(X > 10) < 0.05",
            )
        expectation = PosteriorMean(posterior_of(self.model, evidence), quantity)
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
        tables = analysis.solutions(Constraint(event, operator, share), given)
        return EntryTable.joined([self._of_tables(tables), *parts])

    def _searched(
        self, family: FamilyWithMoments, constraint: Constraint, evidence: Evidence
    ) -> EntryTable:
        entries, current, steps = family.parameters, family.current, family.natural_steps()
        found = [
            nearest(self.model, entries.at(at), current[at], steps[at], constraint, evidence)
            for at in range(len(current))
        ]
        values, costs = np.stack(found, axis=-1)
        return EntryTable(entries, {"current": current, "values": values, "kl": costs}, (_SEARCH,))
