"""Ranks the arcs, parameters or nodes of any network, from what the engines give for its parts.

A parameter acts within its own part, so the parts' tables only need joining. It moves as `set`
would move it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats, Ints, indices
from gbndsl.core.limits import overflow
from gbndsl.inference.planner import Subproblem, plan, selected_rows, single
from gbndsl.inference.protocol import ArcCosts, EntryTable
from gbndsl.inference.resolution import resolved
from gbndsl.model import Evidence, Model
from gbndsl.model.entries import EntryColumns
from gbndsl.model.evidence import Constraint, Moment, Quantity, nodes_of, quantity_within

_UNSWITCHED = -1  # in place of a row: the part holds all of a node's numbers
_NO_ROW = -2  # or none of them


class Ranking(NamedTuple):
    """Columns for some parameters, and the key that sorts them, smallest first."""

    parameters: EntryColumns
    columns: Mapping[str, Floats]
    key: Floats
    notes: tuple[str, ...] = ()

    def take(self, chosen: Ints) -> Ranking:
        columns = {name: column[chosen] for name, column in self.columns.items()}
        return Ranking(self.parameters.take(chosen), columns, self.key[chosen], self.notes)


class Analysis:
    """Questions about every arc, parameter or node at once."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @resolved
    def arc_costs(self, targets: Ints | None, evidence: Evidence) -> ArcCosts:
        if targets is None and self.model.definitions.any():
            from gbndsl.inference.defined_arcs import arc_costs_over_others

            return arc_costs_over_others(
                self.model,
                evidence,
                lambda part, given: Analysis(part).joint_arc_costs(None, given),
            )
        return self.joint_arc_costs(targets, evidence)

    def joint_arc_costs(self, targets: Ints | None, evidence: Evidence) -> ArcCosts:
        """Where no targets means every node, definitions too."""
        dag = self.model.dag
        costs = np.zeros((2, dag.arc_count))
        for part in plan([self.model], targets, evidence, cut=False):
            found = part.analysis.arc_costs(part.targets, part.evidence)
            if part.model is self.model:
                return found
            costs[:, np.isin(dag.children, part.nodes)] = found
        return ArcCosts(*costs)

    @resolved
    def information(self, targets: Ints, evidence: Evidence) -> Floats:
        """Each node's mutual information with the targets."""
        found = np.zeros(len(self.model))
        for part in plan([self.model], targets, evidence, descendants=True):
            found[part.nodes] = part.analysis.information(part.named, part.evidence)
        return found

    @np.errstate(all="ignore")
    @resolved
    def sensitivity(self, target: int | Quantity, evidence: Evidence) -> Ranking:
        """Columns: `current`, exact derivatives, and `effect`, for the parameters that have one."""
        nodes = nodes_of(target) if isinstance(target, tuple) else [target]
        part = single(self.model, indices(nodes), evidence, cut=False)  # steps come from the prior
        if isinstance(target, tuple):
            target = quantity_within(target, part.position)
        else:
            target = int(part.position[target])
        table, sd = part.analysis.derivatives(target, part.evidence)
        table, columns = self._in_whole(table, part), dict(table.columns)
        current, steps = columns.pop("current"), columns.pop("step")
        effect = effect_of(target, list(columns.values()), steps, sd)
        ranking = _ranking(table, {"current": current, **columns, "effect": effect}, -effect)
        return ranking.take(np.flatnonzero(effect))

    @resolved
    def tolerance(self, budget: float, targets: Ints | None, evidence: Evidence) -> Ranking:
        """Columns: `current`, `low` and `high`; tightest first, in natural steps."""
        tables, rows = [], np.full(len(self.model), _NO_ROW)
        for part in plan([self.model], targets, evidence):
            found = part.analysis.ranges(budget, part.targets, part.evidence)
            tables.append(self._in_whole(found, part))
            rows[part.nodes] = self._rows_in(part)
        if (rows != _UNSWITCHED).any():
            from gbndsl.inference.mixed.analysis import MixedAnalysis

            idle = MixedAnalysis(self.model).whole_ranges(rows != _UNSWITCHED, evidence)
            tables.append(idle.take(np.flatnonzero(idle.entries.rows != rows[idle.entries.nodes])))
        table = EntryTable.joined(tables)
        columns = dict(table.columns)
        room = columns.pop("room")
        return _ranking(table, columns, room)

    @resolved
    def tune(self, constraint: Constraint, evidence: Evidence) -> Ranking:
        """Columns: `current`, `suggested` and `kl`, for the parameters that can meet it.

        Of a lower and a higher value, the one with less KL is suggested, or else the nearer.
        """
        part = single(self.model, indices(nodes_of(constraint.quantity)), evidence)
        own = constraint._replace(quantity=quantity_within(constraint.quantity, part.position))
        table = self._in_whole(part.analysis.solutions(own, part.evidence), part)
        table = table.take(np.flatnonzero(~np.isnan(table.columns["kl"]).all(axis=0)))
        current, values, costs = (table.columns[name] for name in ("current", "values", "kl"))
        if part.cuts:  # the part's KL is given the switches, and the joint's is wanted
            from gbndsl.inference.mixed.analysis import MixedAnalysis

            costs = MixedAnalysis(self.model).joint_kl(table.entries, values, costs)
        upward = np.isnan(costs[0]) | (costs[1] < costs[0])
        upward |= (costs[1] == costs[0]) & (values[1] - current < current - values[0])
        suggested, kl = (np.where(upward, each[1], each[0]) for each in (values, costs))
        return _ranking(table, {"current": current, "suggested": suggested, "kl": kl}, kl)

    def _rows_in(self, part: Subproblem) -> Ints:
        """For each of a part's nodes, which of its rows of numbers the part holds."""
        rows = np.full(len(self.model), _UNSWITCHED)
        if part.cuts:
            selected = selected_rows(self.model, part.cuts)
            rows[list(selected)] = list(selected.values())
            rows[list(part.cuts)] = _NO_ROW
        return rows[part.nodes]

    def _in_whole(self, table: EntryTable, part: Subproblem) -> EntryTable:
        """A part's entries as those of the whole network."""
        if part.model is self.model:
            return table
        if part.cuts:
            rows = self._rows_in(part)[table.entries.nodes]
            table = table._replace(entries=table.entries._replace(rows=rows))
            table = table.take(np.flatnonzero(rows != _NO_ROW))
        return table.renumbered(part.nodes)


def effect_of(
    target: int | Quantity, derivatives: Sequence[Floats], steps: Floats, sd: float | None
) -> Floats:
    """The target's first-order response to a natural step h of each parameter, without units.

    `sd` is the posterior sd s of a Gaussian target; a probability has none.

        an event or a discrete node    h max |dP|
        a mean or an sd                h |d| / s
        a variance                     h |d| / s^2
        a Gaussian node                h sqrt(d_mean^2 / s^2 + d_variance^2 / (2 s^4))
    """
    moves = [np.abs(each) * steps for each in derivatives]
    effect: Floats
    if sd is None:
        effect = np.max(moves, axis=0)
    elif isinstance(target, Moment):
        effect = moves[0] / sd / (sd if target.statistic == "variance" else 1.0)
    else:
        effect = np.hypot(moves[0] / sd, moves[1] / sd / sd / math.sqrt(2))
    return effect


def _ranking(table: EntryTable, columns: Mapping[str, Floats], key: Floats) -> Ranking:
    if any(np.isnan(column).any() for column in columns.values()):
        raise overflow("a result of the analysis")
    columns = {name: column + 0.0 for name, column in columns.items()}  # no -0
    return Ranking(table.entries, columns, key, table.notes)
