"""The KL that setting one entry causes, for every entry at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints
from gbndsl.inference.discrete.derivatives import (
    LinearMasses,
    TableEntries,
    family_slopes,
    rows_of,
    slopes_by_outcome,
)
from gbndsl.inference.discrete.divergence import with_tables
from gbndsl.inference.discrete.factor_graph import FactorGraph
from gbndsl.inference.discrete.posterior import joints
from gbndsl.inference.roots import TOLERANCE, narrowed_brackets
from gbndsl.model import Evidence
from gbndsl.model.discrete import DiscreteBlock, NoisyMax
from gbndsl.model.entries import Entry

NEAREST_TO_ZERO = 1e-200
_MOST_EXPANDED_CELLS = 2**16
_CELLS_AT_ONCE = 2**15


class EntryKlCurves(NamedTuple):
    """Groups of entries with their lines. For the `bounded` nodes the KL is an upper bound."""

    current: Floats
    groups: list[tuple[Ints, LinearMasses]]
    bounded: list[int]

    def _pieces(self) -> Iterator[tuple[Ints, LinearMasses, Floats]]:
        for entries, lines in self.groups:
            step = max(_CELLS_AT_ONCE // len(lines.own), 1)
            for first in range(0, len(entries), step):
                some, piece = entries[first : first + step], lines.take(slice(first, first + step))
                yield some, piece, piece.distribution(self.current[some])

    def kl(self, values: Floats) -> Floats:
        found = np.zeros(len(values))
        for entries, lines, before in self._pieces():
            found[entries] = lines.kl(before, values[entries])
        return found

    def limit(self, budget: float, edge: float) -> Floats:
        """How far each entry can go towards an edge, 0 or 1, with the KL within the budget."""
        found = np.full(len(self.current), edge)
        for entries, lines, before in self._pieces():
            tight = np.flatnonzero(lines.kl(before, found[entries]) > budget)
            start = self.current[entries[tight]]
            found[entries[tight]] = _farthest(
                lines.take(tight), before[:, tight], start, edge, budget
            )
        return found


def _farthest(
    lines: LinearMasses, before: Floats, start: Floats, edge: float, budget: float
) -> Floats:
    """The value towards an edge at which the KL reaches the budget. The edge is past it."""

    def progress(some: Ints, values: Floats) -> Floats:
        return lines.take(some).kl(before[:, some], values) / budget + TOLERANCE

    if not budget:
        return start
    found = np.ones(len(start)) if edge else np.minimum(start, NEAREST_TO_ZERO)
    over = np.flatnonzero(lines.kl(before, found) > budget)
    found[over] = narrowed_brackets(
        lambda some, values: progress(over[some], values), start[over], found[over], precision=0
    )[0]
    return found


def outcome_masses(
    model: DiscreteBlock,
    network: FactorGraph,
    evidence: Evidence,
    targets: Sequence[int],
    entries: TableEntries,
) -> LinearMasses:
    """Pr(the targets' states, e) over the present Pr(e), for each combination of states."""
    totals = joints(network, evidence, [targets])[0].ravel()
    purpose = f"following {len(totals):,} outcomes for {len(entries.current):,} parameters"
    limits.require_memory(64 * len(totals) * len(entries.current), purpose)
    lines = map(entries.line, totals, slopes_by_outcome(model, network, evidence, targets))
    return LinearMasses(*map(np.concatenate, zip(*lines, strict=True)))


def joint_kl_curves(
    model: DiscreteBlock, evidence: Evidence, entries: TableEntries
) -> EntryKlCurves:
    """For the joint posterior, it only matters whether the entry or the rest of its row is used.

    Whether a link is used cannot be seen from the nodes, so that gives only a bound for it; a
    noisy-MAX that is small enough is therefore written out.
    """
    noisy = [node for node in entries.nodes if isinstance(model.conditionals[node], NoisyMax)]
    wide = [n for n in noisy if math.prod(model.conditionals[n].shape) > _MOST_EXPANDED_CELLS]
    small = sorted(set(noisy) - set(wide))
    slopes = family_slopes(with_tables(model, small), evidence, entries.nodes)
    groups, owners = [], entries.parameters.nodes
    for node in small:
        members = np.arange(*np.searchsorted(owners, [node, node + 1]))
        ends = np.array(
            [_ends(model, entries.parameters.at(member)) for member in members.tolist()]
        )
        own, rest = (ends * rows_of(slopes[node]).ravel()).transpose(1, 2, 0)
        groups.append((members, LinearMasses(np.zeros_like(own), own, rest)))
        slopes[node] = model.conditionals[node]
    plain = np.flatnonzero(~np.isin(owners, small))
    apart = np.eye(3)[:, :, None] * np.array(entries.line(1.0, slopes).take(plain))
    return EntryKlCurves(entries.current, [*groups, (plain, LinearMasses(*apart))], wide)


def _ends(model: DiscreteBlock, link: Entry) -> list[Floats]:
    """The node's whole table with this link at 1, and at 0."""
    noisy = model.conditionals[link.node]
    assert isinstance(noisy, NoisyMax)
    copy = NoisyMax(tuple(each.copy() for each in noisy.links), noisy.leak.copy(), noisy.ranking)
    parents = model.dag.parents_of(link.node).tolist()
    row = copy.leak if link.parent < 0 else copy.links[parents.index(link.parent)][link.row]
    own = np.arange(len(row)) == link.state
    rest = np.where(own, 0.0, row if row[~own].any() else 1.0)
    tables = []
    for end in (own, rest / rest.sum()):
        row[:] = end
        tables.append(copy.expanded().ravel())
    return tables
