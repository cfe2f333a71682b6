"""Questions about every entry of a network of probability tables at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gbndsl.core.arrays import CANCELLED, Floats, Ints
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.divergence import information
from gbndsl.inference.discrete.factor_graph import factor_graph_of
from gbndsl.inference.discrete.posterior import given
from gbndsl.inference.discrete.refit import arc_costs
from gbndsl.inference.discrete.sensitivity import (
    NEAREST_TO_ZERO,
    EntryKlCurves,
    LinearMasses,
    TableEntries,
    difference,
    influential_nodes,
    joint_kl_curves,
    outcome_masses,
)
from gbndsl.inference.distances import ratio
from gbndsl.inference.protocol import ArcCosts, EntryTable
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.evidence import Compound, Constraint, InState, Quantity, nodes_of

_RESCALING = "When an entry moves, the rest of its row rescales."


class DiscreteAnalysis:
    """A row of two entries is listed by the state asked about, or in `shown`, or observed."""

    def __init__(self, model: DiscreteBlock, shown: Mapping[int, int] | None = None) -> None:
        self.model, self._shown = model, shown or {}

    def arc_costs(self, targets: Ints | None, evidence: Evidence) -> ArcCosts:
        with given(evidence, self.model):
            costs = arc_costs(self.model, evidence, _listed(targets))
        return ArcCosts(costs, costs)

    def information(self, targets: Ints, evidence: Evidence) -> Floats:
        with given(evidence, self.model) as model:
            return information(model, evidence, targets.tolist())

    def derivatives(
        self, target: int | Quantity, evidence: Evidence
    ) -> tuple[EntryTable, float | None]:
        """With masses m for an outcome and r for the others, summing to 1: `m' r - m r'`."""
        entries, lines = self._masses(target, evidence)
        masses, slopes = lines.at(entries.current), difference(lines.own, lines.rest)
        # Against the other outcomes, not the total, which a nearly certain one would swamp.
        others = 1 - np.eye(len(masses))
        derivatives = difference(slopes * (others @ masses), masses * (others @ slopes))
        if isinstance(target, tuple):
            named = {"derivative": derivatives[1]}
        else:
            states = self.model.states[target]
            named = {f"d_{state}": each for state, each in zip(states, derivatives, strict=True)}
        columns = {"current": entries.current, "step": np.ones(len(entries.current)), **named}
        note = (
            "Derivatives of the target's probability by each entry; effect is the largest in size. "
            + _RESCALING
        )
        return EntryTable(entries.parameters, columns, (note,)), None

    def ranges(self, budget: float, targets: Ints | None, evidence: Evidence) -> EntryTable:
        with given(evidence, self.model) as model:
            entries = TableEntries(self.model, range(len(model)), evidence.observed)
            nodes = influential_nodes(model, evidence, _listed(targets))
            moving = TableEntries(model, nodes, evidence.observed)
            if targets is None:
                curves = joint_kl_curves(model, evidence, moving)
            else:
                network = factor_graph_of(model)
                lines = outcome_masses(model, network, evidence, targets.tolist(), moving)
                groups = [(np.arange(len(moving.current)), lines)]
                curves = EntryKlCurves(moving.current, groups, [])
        low, high = np.zeros(len(entries.current)), np.ones(len(entries.current))
        moves = np.isin(entries.parameters.nodes, moving.nodes)
        low[moves], high[moves] = curves.ranges(budget)
        notes = [_RESCALING, *self._bounds_note(curves, "the true ranges may be wider")]
        if (low == NEAREST_TO_ZERO).any():
            notes.append(
                f"A low end of {NEAREST_TO_ZERO:g} is as far as the search goes; 0 is too far."
            )
        # The room up to the nearer end that the budget sets; 0 and 1 are ends in any case.
        down = np.where(low > 0, entries.current - low, np.inf)
        up = np.where(high < 1, high - entries.current, np.inf)
        room = np.minimum(down, up)
        columns = {"current": entries.current, "low": low, "high": high, "room": room}
        return EntryTable(entries.parameters, columns, tuple(notes))

    def solutions(self, constraint: Constraint, evidence: Evidence) -> EntryTable:
        entries, lines = self._masses(constraint.quantity, evidence)
        suggested, able = _meeting(constraint, lines, entries.current)
        curves = joint_kl_curves(self.model, NO_EVIDENCE, entries)
        is_higher = suggested > entries.current
        sides = np.where([~is_higher, is_higher], 1.0, np.nan)
        values, costs = sides * suggested, sides * curves.kl(suggested)
        notes = (_RESCALING, *self._bounds_note(curves, "the true kl may be smaller"))
        columns = {"current": entries.current, "values": values, "kl": costs}
        return EntryTable(entries.parameters, columns, notes if len(able) else ()).take(able)

    def _masses(
        self, target: int | Quantity, evidence: Evidence
    ) -> tuple[TableEntries, LinearMasses]:
        """The entries that can matter, and the masses of a node's states or of false and true."""
        with given(evidence, self.model) as model:
            network, preferred = factor_graph_of(model), {**evidence.observed, **self._shown}
            if isinstance(target, tuple):
                assert isinstance(target, InState | Compound)
                nodes, (network, outcome) = nodes_of(target), network.with_event(target)
                if isinstance(target, InState):
                    preferred = {**preferred, target.node: target.state}
            else:
                nodes, outcome = [target], target
            entries = TableEntries(model, influential_nodes(model, evidence, nodes), preferred)
            return entries, outcome_masses(model, network, evidence, [outcome], entries)

    def _bounds_note(self, curves: EntryKlCurves, consequence: str) -> Sequence[str]:
        if not curves.bounded:
            return ()
        names = spell_list(self.model.names[node] for node in curves.bounded)
        return (f"For the links of {names} an upper bound on the KL is used: {consequence}.",)


def _listed(targets: Ints | None) -> list[int] | None:
    return None if targets is None else targets.tolist()


def _meeting(constraint: Constraint, lines: LinearMasses, current: Floats) -> tuple[Floats, Ints]:
    """Each entry's nearest value that meets the constraint, and the entries that have one.

    Pr(A | e) <= b says that (1 - b) Pr(A, e) - b Pr(not A, e) <= 0, which is linear in an entry.
    """
    sign = 1.0 if constraint.operator[0] == "<" else -1.0
    weights = sign * np.array([-constraint.bound, 1 - constraint.bound])

    def excess(masses: Floats, margin: float) -> Floats:
        found: Floats = (weights + margin * np.abs(weights)) @ masses
        return found

    # Aim a hair past the bound, so that rounding in a later query cannot fall short of it.
    zero, one = lines.fixed + lines.rest, lines.fixed + lines.own
    at_zero, at_one = excess(zero, 10 * CANCELLED), excess(one, 10 * CANCELLED)
    edge = np.where(at_one < at_zero, 1.0, 0.0)
    root = np.clip(ratio(at_zero, at_zero - at_one), 0.0, 1.0)
    suggested = np.nextafter(np.nextafter(root, edge), edge)
    suggested = np.where(np.minimum(at_zero, at_one) < 0, suggested, edge)
    masses = lines.at(suggested)
    strict = len(constraint.operator) == 1
    met = excess(masses, CANCELLED) < 0 if strict else excess(masses, 0.0) <= 0
    needed = excess(lines.at(current), CANCELLED) >= 0
    able = met & needed & masses.any(axis=0)
    return np.where(able, suggested, current), np.flatnonzero(able)
