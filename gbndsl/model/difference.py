"""What differs between two networks whose nodes and states are matched by name.

There are two standards. `edited_nodes` and `edited_coefficients` compare numbers as declared, bit
for bit, which is what rewriting a file needs. The `changed_...` methods look among those for a
change of meaning, which rounding, a change of form or another order of rows is not.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, alike, frozen, indices, stacked
from gbndsl.core.dag import matching_arcs, same_arcs
from gbndsl.model.alignment import (
    all_states,
    in_forms_of,
    is_unedited,
    state_positions,
    with_states,
)
from gbndsl.model.discrete import Compact, Conditional, NoisyMax, When, require_table_size
from gbndsl.model.entries import Entry, Kind
from gbndsl.model.network import Model, shared_names

if TYPE_CHECKING:
    from gbndsl.model.general import CorrelatedPair


def differs(first: Floats | float, second: Floats | float) -> Bools:
    """Bit for bit, so that -0 is not 0; but all unknowns are alike."""
    first, second = np.asarray(first, dtype=np.float64), np.asarray(second, dtype=np.float64)
    unlike: Bools = first.view(np.int64) != second.view(np.int64)
    return unlike & ~(np.isnan(first) & np.isnan(second))


class RowMatching(NamedTuple):
    """`rows` are a node's new rows that the old version has too, as its `old_positions`."""

    rows: Ints
    old_positions: Ints
    old_axes: int

    def old_rows(self, table: Floats) -> Floats:
        """An old array with an axis for each discrete parent, as one row for each of `rows`."""
        return table.reshape(-1, *table.shape[self.old_axes :])[self.old_positions]


def _same_rows(shape: tuple[int, ...]) -> RowMatching:
    rows = frozen(np.arange(math.prod(shape)), np.int64)
    return RowMatching(rows, rows, len(shape))


class ChangedEntry(NamedTuple):
    """A Gaussian number; `is_throughout` if it is the same change in all of several rows."""

    entry: Entry
    old: float
    new: float
    is_throughout: bool = False


class ChangedRows(NamedTuple):
    """Rows of some nodes' tables, by their new and old positions, over the new states.

    Each field has an item for each row. A node's rows are together, and in order.
    """

    nodes: Ints
    rows: Ints
    old_rows: Ints
    old: Floats
    new: Floats


class Difference:
    """Nodes are given by their index in `after`, unless the old version is named.

    A name that is discrete in one version and Gaussian in the other is two nodes.
    """

    def __init__(self, before: Model, after: Model) -> None:
        self.before = before
        self.after = after
        self.shared = shared_names(before, after)
        self._same_rows = cache(_same_rows)  # one matching for all the tables of a shape
        self._has_same_nodes = len(self.shared) == len(after) and before.names == after.names

    @cached_property
    def shared_nodes(self) -> tuple[Ints, Ints]:
        """The index of each shared node in the old version, and in the new."""
        if self._has_same_nodes:
            return np.arange(len(self.after)), np.arange(len(self.after))
        before, after = (
            indices(map(model.index.__getitem__, self.shared))
            for model in (self.before, self.after)
        )
        return before, after

    @cached_property
    def now(self) -> Ints:
        """Each old node's index in the new version, or -1."""
        positions = np.full(len(self.before), -1)
        positions[self.shared_nodes[0]] = self.shared_nodes[1]
        return positions

    @cached_property
    def formerly(self) -> Ints:
        """Each new node's index in the old version, or -1."""
        positions = np.full(len(self.after), -1)
        positions[self.shared_nodes[1]] = self.shared_nodes[0]
        return positions

    @cached_property
    def _has_same_graph(self) -> bool:
        return self._has_same_nodes and same_arcs(self.before.dag, self.after.dag)

    @cached_property
    def _has_same_states(self) -> bool:
        return self.before.discrete.states == self.after.discrete.states

    @cached_property
    def arcs_now(self) -> Ints:
        """Each old arc's position in the new graph, or -1."""
        old, new = self.before.dag, self.after.dag
        if self._has_same_graph:
            return np.arange(old.arc_count)
        parents, children = self.now[old.parents], self.now[old.children]
        return matching_arcs(parents, children, new.parents, new.children)

    @cached_property
    def gaussian_arcs_now(self) -> Ints:
        """As `arcs_now`, but from the old Gaussian block to the new."""
        was, becomes = self.before.is_linear_arc, self.after.is_linear_arc
        return np.append(np.cumsum(becomes) - 1, -1)[self.arcs_now[was]]

    def changed_arcs(self) -> tuple[Ints, Ints, Ints]:
        """The old arcs that are gone; the new reverse of each, or -1; the other new arcs."""
        old, new = self.before.dag, self.after.dag
        gone = np.flatnonzero(self.arcs_now < 0)
        reverses = gone
        if len(gone):
            parents, children = self.now[old.parents[gone]], self.now[old.children[gone]]
            reverses = matching_arcs(children, parents, new.parents, new.children)
        is_known = np.isin(np.arange(new.arc_count), np.append(self.arcs_now, reverses))
        return gone, reverses, np.flatnonzero(~is_known)

    @cached_property
    def restated_nodes(self) -> Bools:
        """For each node, whether it is shared and has other states, or another order of them."""
        restated = np.zeros(len(self.after), dtype=np.bool_)
        if not (self._has_same_nodes and self._has_same_states):
            shared = np.flatnonzero(self.after.is_discrete & (self.formerly >= 0)).tolist()
            restated[shared] = [not self._has_same_own_states(node) for node in shared]
        return restated

    @cached_property
    def _keeps_its_axes(self) -> list[bool]:
        """For each node, whether it is shared and has the same parents, order and states."""
        before, after, formerly = self.before, self.after, self.formerly
        old, new = before.dag, after.dag
        keeps = np.append(np.diff(old.starts), -1)[formerly] == np.diff(new.starts)
        arcs = np.flatnonzero(keeps[new.children])
        parents, children = new.parents[arcs], new.children[arcs]
        former = old.parents[arcs - new.starts[children] + old.starts[formerly[children]]]
        keeps[children[(formerly[parents] != former) | self.restated_nodes[parents]]] = False
        return list(keeps.tolist())

    def _has_same_rows(self, node: int) -> bool:
        """Whether the discrete parents and their states are the same, and in the same order."""
        if self._has_same_graph and self._has_same_states:
            return True
        if self._keeps_its_axes[node]:
            return True
        before, after = self.before, self.after
        old, new = before.discrete_parents(self.formerly[node]), after.discrete_parents(node)
        return self.now[old].tolist() == new.tolist() and all(
            before.states_of(one) == after.states_of(other)
            for one, other in zip(old.tolist(), new.tolist(), strict=True)
        )

    @cached_property
    def switched(self) -> Bools:
        """For each node, whether it is shared, Gaussian, and has rows in either version."""
        old, new = (each.gaussian_nodes[list(each.switches)] for each in (self.before, self.after))
        return np.isin(np.arange(len(self.after)), [*self.now[old], *new]) & (self.formerly >= 0)

    @cached_property
    def _plain(self) -> tuple[Ints, Ints, Ints]:
        """The other shared Gaussian nodes, with their indices in the old block and in the new."""
        nodes = np.flatnonzero((self.formerly >= 0) & ~self.after.is_discrete & ~self.switched)
        return nodes, self.before.local[self.formerly[nodes]], self.after.local[nodes]

    @cached_property
    def edited_nodes(self) -> Bools:
        """For each node, whether it is shared and declared otherwise, its Gaussian arcs aside."""
        before, after = self.before, self.after
        old, new, (plain, theirs, ours) = before.gaussian, after.gaussian, self._plain
        edited = np.zeros(len(after), dtype=np.bool_)
        for field in ("locations", "spreads", "by_mean", "by_sd"):
            edited[plain] |= differs(getattr(old, field)[theirs], getattr(new, field)[ours])
        has_rows = self.switched | after.is_discrete & (self.formerly >= 0)
        if self._has_same_graph and self._has_same_states:
            has_rows[after.discrete_nodes[after.discrete.equal_tables(before.discrete)]] = False
        tabled = np.flatnonzero(has_rows).tolist()
        edited[tabled] = [
            not (self._has_same_rows(node) and self._has_same_numbers(node)) for node in tabled
        ]
        return edited

    @cached_property
    def _locals(self) -> tuple[list[int], list[int]]:
        """Each shared node's index in its old block, and in its new."""
        earlier = np.append(self.before.local, -1)[self.formerly]
        return earlier.tolist(), self.after.local.tolist()

    def conditionals(self, node: int) -> tuple[Conditional, Conditional]:
        """The old and the new of a shared discrete node."""
        theirs, ours = self._locals
        old, new = self.before.discrete.conditionals, self.after.discrete.conditionals
        return old[theirs[node]], new[ours[node]]

    def _has_same_own_states(self, node: int) -> bool:
        theirs, ours = self._locals
        return self.before.discrete.states[theirs[node]] == self.after.discrete.states[ours[node]]

    def _has_same_numbers(self, node: int) -> bool:
        """For a node that has rows, the same ones in both versions."""
        before, after = self.before, self.after
        if after.is_discrete[node]:
            return self._has_same_own_states(node) and _is_identical(*self.conditionals(node))
        theirs, ours = (each[node] for each in self._locals)
        old, new = before.switches[theirs], after.switches[ours]
        return not (
            before.gaussian.by_mean[theirs] != after.gaussian.by_mean[ours]
            or before.gaussian.by_sd[theirs] != after.gaussian.by_sd[ours]
            or not _is_identical(old.intercepts, new.intercepts)
            or not _is_identical(old.spreads, new.spreads)
        )

    @cached_property
    def edited_coefficients(self) -> Bools:
        """For each arc of the old Gaussian block, whether it stays with other numbers or rows."""
        before, after, arcs_now = self.before, self.after, self.gaussian_arcs_now
        old, new = before.gaussian, after.gaussian
        edited = differs(old.coefficients, np.append(new.coefficients, 0.0)[arcs_now])
        for node in np.flatnonzero(self.switched).tolist():
            theirs, ours = (each[node] for each in self._locals)
            if self._has_same_graph and self._has_same_rows(node):
                pair = before.switches[theirs].coefficients, after.switches[ours].coefficients
                if _is_identical(*pair):
                    continue  # as is its first row, which the block holds
            arcs = np.arange(*old.dag.starts[theirs : theirs + 2])
            stays = arcs_now[arcs] >= 0
            edited[arcs] = True
            if self._has_same_rows(node):
                columns = arcs_now[arcs[stays]] - new.dag.starts[ours]
                was = before.switches[theirs].coefficients[..., stays]
                unlike = differs(was, after.switches[ours].coefficients[..., columns])
                edited[arcs[stays]] = unlike.any(axis=tuple(range(unlike.ndim - 1)))
        return edited & (arcs_now >= 0)

    @cached_property
    def rewired_nodes(self) -> Bools:
        """For each node, whether it is shared and has other parents."""
        gone, reverses, added = self.changed_arcs()
        rewired = np.zeros(len(self.after) + 1, dtype=np.bool_)  # the last is for removed nodes
        rewired[self.after.dag.children[np.append(added, reverses[reverses >= 0])]] = True
        rewired[self.now[self.before.dag.children[gone]]] = True
        return rewired[:-1] & (self.formerly >= 0)

    @cached_property
    def touched_nodes(self) -> Bools:
        """For each node, whether it is shared and has other numbers, forms or parents."""
        touched = self.edited_nodes | self.rewired_nodes
        touched[self._children(self.edited_coefficients)] = True
        touched[list(self.changed_general)] = True
        return touched

    @cached_property
    def general_nodes(self) -> Bools:
        """For each node, whether it is shared, and general in either version."""
        general = np.zeros(len(self.after) + 1, dtype=np.bool_)  # the last is for removed nodes
        general[list(self.after.general)] = general[self.now[list(self.before.general)]] = True
        return general[:-1] & (self.formerly >= 0)

    @cached_property
    def with_all_states(self) -> tuple[Model, Model]:
        """Both versions, each with the other's states too, in one order."""
        states = all_states(self.before, self.after)
        return with_states(self.before, states), with_states(self.after, states)

    @cached_property
    def changed_general(self) -> dict[int, list[int] | None]:
        """The changed arguments of `general_nodes`; None for one that has another form."""
        found: dict[int, list[int] | None] = {}
        for node in np.flatnonzero(self.general_nodes).tolist():
            from gbndsl.model.normal_forms import same_arguments

            old, new = self.with_all_states
            same = same_arguments(old, int(self.formerly[node]), new, node)
            if same is None or not all(same):
                is_alike = same and new.general[node].distribution == self.after.general[node][0]
                found[node] = [at for at, x in enumerate(same or ()) if not x] if is_alike else None
        return found

    @cached_property
    def changed_correlations(self) -> dict[tuple[int, int], tuple[CorrelatedPair, CorrelatedPair]]:
        """The old and the new, for pairs of shared nodes."""
        if not (self.before.correlations or self.after.correlations):
            return {}
        from gbndsl.model.general import CorrelatedPair, pairs_of

        now = dict(zip(*(each.tolist() for each in self.shared_nodes), strict=True))
        kept = dict(zip(now.values(), now.values(), strict=True))
        old = pairs_of(group.among(now) for group in self.before.correlations)
        new = pairs_of(group.among(kept) for group in self.after.correlations)
        both = {
            x: (old.get(x, CorrelatedPair(0.0, -1)), new.get(x, CorrelatedPair(0.0, -1)))
            for x in sorted(old | new)
        }
        return {x: (a, b) for x, (a, b) in both.items() if not is_unedited(a.value, b.value)}

    def _children(self, arcs: Bools | Ints) -> Ints:
        """The nodes that these arcs of the old Gaussian block now lead to."""
        after = self.after
        return after.gaussian_nodes[after.gaussian.dag.children[self.gaussian_arcs_now[arcs]]]

    @cached_property
    def defined_nodes(self) -> Bools:
        """For each node, whether it is shared, and a definition in either version."""
        formerly: Bools = np.append(self.before.definitions, False)[self.formerly]
        return (self.after.definitions | formerly) & (self.formerly >= 0)

    @cached_property
    def _changed_arcs(self) -> Ints:
        """The arcs of the old Gaussian block whose plain coefficients differ beyond rounding."""
        old, new = self.before.gaussian.coefficients, self.after.gaussian.coefficients
        arcs = np.flatnonzero(self.edited_coefficients)
        return arcs[~is_unedited(old[arcs], new[self.gaussian_arcs_now[arcs]])]

    @cached_property
    def changed_nodes(self) -> Bools:
        """`touched_nodes`, less the nodes without rows whose numbers mean the same."""
        old, new, (plain, theirs, ours) = self.before.gaussian, self.after.gaussian, self._plain
        locations, spreads = in_forms_of(old, theirs, new, ours)
        changed = self.touched_nodes.copy()
        changed[plain] = (locations != new.locations[ours]) | (spreads != new.spreads[ours])
        changed[self._children(self._changed_arcs)] = True
        changed = (changed | self.rewired_nodes) & ~self.general_nodes
        changed[list(self.changed_general)] = True
        return changed

    def rows(self, node: int) -> RowMatching | None:
        """None if the node lost a discrete parent. A new parent's states share one old row."""
        before, after = self.before, self.after
        if self._has_same_rows(node):
            if not after.is_discrete[node]:
                return self._same_rows(after.numbers_of(self._locals[1][node])[1].shape)
            if isinstance(table := self.conditionals(node)[1], np.ndarray):
                return self._same_rows(table.shape[:-1])
        earlier = before.discrete_parents(self.formerly[node]).tolist()
        later = after.discrete_parents(node).tolist()
        if not set(self.now[earlier].tolist()) <= set(later):
            return None
        shape = after.cardinalities[later].tolist()
        require_table_size(after.names[node], [*shape, 1])
        positions, known = np.zeros(shape, dtype=np.int64), np.ones(shape, dtype=np.bool_)
        for parent in earlier:
            axis, states = later.index(self.now[parent]), before.states_of(parent)
            picks = state_positions(after.states_of(later[axis]), states)
            along = picks.reshape([-1 if each == axis else 1 for each in range(len(later))])
            positions, known = positions * len(states) + along, known & (along >= 0)
        rows = np.flatnonzero(known)
        return RowMatching(rows, positions.reshape(-1)[rows], len(earlier))

    def changed_equations(self) -> Iterator[ChangedEntry]:
        """Old numbers are in the new version's forms. Rows with no counterpart are left out."""
        old, new, (plain, theirs, ours) = self.before.gaussian, self.after.gaussian, self._plain
        locations, spreads = in_forms_of(old, theirs, new, ours)
        for was, becomes, forms, kinds in (
            (locations, new.locations[ours], new.by_mean[ours], (Kind.INTERCEPT, Kind.MEAN)),
            (spreads, new.spreads[ours], new.by_sd[ours], (Kind.VARIANCE, Kind.SD)),
        ):
            for at in np.flatnonzero((was != becomes) & ~self.general_nodes[plain]).tolist():
                entry = Entry(kinds[int(forms[at])], int(plain[at]))
                yield ChangedEntry(entry, float(was[at]), float(becomes[at]))
        whole, arcs_now = self.after.gaussian_nodes, self.gaussian_arcs_now
        arcs = self._changed_arcs
        for arc, former in sorted(zip(arcs_now[arcs].tolist(), arcs.tolist(), strict=True)):
            child, parent = int(whole[new.dag.children[arc]]), int(whole[new.dag.parents[arc]])
            if not self.switched[child]:
                numbers = float(old.coefficients[former]), float(new.coefficients[arc])
                yield ChangedEntry(Entry(Kind.ARC, child, parent), *numbers)
        with_rows = self.switched & self.touched_nodes & ~self.general_nodes
        for node in np.flatnonzero(with_rows).tolist():
            if matching := self.rows(node):
                yield from self._changed_in_rows(node, matching)

    def _changed_in_rows(self, node: int, matching: RowMatching) -> Iterator[ChangedEntry]:
        model, name = self.after, self.after.names[node]
        by_sd = bool(model.gaussian.by_sd[model.local[node]])
        earlier, later = (numbers_by_row(each, name, by_sd) for each in (self.before, model))
        for key in (key for key in later if key in earlier):
            was, becomes = matching.old_rows(earlier[key]), later[key].reshape(-1)[matching.rows]
            kind, parent = key[0], model.index[key[1]] if key[0] == Kind.ARC else -1
            changed = np.flatnonzero(~is_unedited(was, becomes)).tolist()
            is_throughout = 0 < len(changed) == len(was) and not (np.ptp(was) or np.ptp(becomes))
            for at in changed[:1] if is_throughout else changed:
                entry = Entry(kind, node, parent, int(matching.rows[at]))
                yield ChangedEntry(entry, float(was[at]), float(becomes[at]), is_throughout)

    def changed_tables(self, matched: Sequence[tuple[int, RowMatching]]) -> Iterator[ChangedRows]:
        """For these nodes, in any order. A noisy-MAX is compared as the table it stands for."""
        before, after, (theirs, ours) = self.before.discrete, self.after.discrete, self._locals
        nodes = [node for node, _ in matched]
        kinds = [
            (id(matching), before.states[theirs[node]], after.states[ours[node]])
            for node, matching in matched
        ]
        for group in alike([after.conditionals[ours[node]] for node in nodes], kinds):
            some, (node, matching) = [nodes[at] for at in group], matched[group[0]]
            old = stacked([before.table(theirs[each]) for each in some])
            new = stacked([after.table(ours[each]) for each in some])
            was = old.reshape(len(some), -1, old.shape[-1])[:, matching.old_positions]
            was = self._in_new_states(node, was)
            becomes = new.reshape(len(some), -1, new.shape[-1])[:, matching.rows]
            at = which, row = np.nonzero(~is_unedited(was, becomes).all(axis=2))
            positions = matching.rows[row], matching.old_positions[row]
            yield ChangedRows(indices(some)[which], *positions, was[at], becomes[at])

    def changed_links(
        self, node: int, old: NoisyMax, new: NoisyMax
    ) -> Iterator[tuple[Entry, Floats, Floats]]:
        """The leak, then the links that both versions have, with the old and new numbers."""
        before, after = self.before, self.after
        rows = [(Entry(Kind.LINK, node), old.leak, new.leak)]
        links = dict(zip(after.dag.parents_of(node).tolist(), new.links, strict=True))
        parents = before.dag.parents_of(self.formerly[node]).tolist()
        for former, link in zip(parents, old.links, strict=True):
            if (parent := int(self.now[former])) in links:
                picks = state_positions(after.states_of(parent), before.states_of(former))
                rows += [
                    (Entry(Kind.LINK, node, parent, row), link[picks[row]], links[parent][row])
                    for row in np.flatnonzero(picks >= 0).tolist()
                ]
        for entry, written, becomes in rows:
            if not is_unedited(was := self._in_new_states(node, written), becomes).all():
                yield entry, was, becomes

    def _in_new_states(self, node: int, probabilities: Floats) -> Floats:
        old_states = self.before.states_of(self.formerly[node])
        picks = state_positions(self.after.states_of(node), old_states)
        return np.where(picks >= 0, probabilities[..., picks], 0.0)


def numbers_by_row(model: Model, name: str, by_sd: bool) -> dict[tuple[Kind, str], Floats]:
    """A Gaussian node's numbers by kind and parent, each with an axis for each discrete parent."""
    gaussian, node = model.gaussian, model.gaussian.index[name]
    parents, locations, coefficients, spreads = model.numbers_of(node)
    intercepts = locations if parents else gaussian.intercepts[node, ...]
    if by_sd != gaussian.by_sd[node]:
        spreads = np.sqrt(spreads) if by_sd else spreads**2
    columns = {(Kind.INTERCEPT, ""): intercepts, (Kind.SD if by_sd else Kind.VARIANCE, ""): spreads}
    for position, parent in enumerate(gaussian.dag.parents_of(node).tolist()):
        columns[Kind.ARC, gaussian.names[parent]] = coefficients[..., position]
    return columns


def _is_identical(old: Conditional, new: Conditional) -> bool:
    if isinstance(old, NoisyMax) and isinstance(new, NoisyMax):
        return old.ranking == new.ranking and not differs(old.rows(), new.rows()).any()
    if isinstance(old, When) and isinstance(new, When):
        return old == new
    if isinstance(old, Compact) or isinstance(new, Compact):
        return False
    if old is new or old.tobytes() == new.tobytes():
        return True
    # Only unknowns can be alike with other bits, and the first entry most often tells.
    return not (abs(old.item(0) - new.item(0)) > 0 or differs(old, new).any())
