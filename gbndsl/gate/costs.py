"""Each edit's own KL: KL(old ‖ old with that edit alone).

Numbers have closed forms. Other edits are made to a copy of the old network. Those that cannot be
made alone, such as a table and its new parent, are costed together, by their nodes' shares.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.diagnostics import GbnError
from gbndsl.gate.records import Change
from gbndsl.gate.renaming import Rename, Renaming
from gbndsl.gate.rows import state_positions
from gbndsl.gate.shared import drift
from gbndsl.gate.translation import translated
from gbndsl.gate.versions import Versions
from gbndsl.graph import Dag
from gbndsl.model import GaussianModel, Model
from gbndsl.model.discrete import NoisyMax
from gbndsl.model.parts import Parts

_NUMBERS = ("mean", "intercept", "variance", "sd", "coefficient")
_TABLE_SHAPES = ("state added", "state removed", "levels")
# Each copy takes a pass over the network, so a large network is given fewer.
_MOST_COPIES, _FEWEST_COPIES, _MOST_COPIED = 100, 4, 1_000_000


def worst_first(
    versions: Versions, changes: Sequence[Change], total: float, by_node: Mapping[str, float]
) -> tuple[Change, ...]:
    """With `kl` and `share` filled in. Of edits costed together, the first has their KL."""
    shared = set(versions.shared)
    edits = [each for each in changes if each.has_effect]
    alone = _Costs(versions, shared, by_node)
    gated = [each for each in edits if each.node in shared]
    costs = [total] if len(edits) == len(gated) == 1 else alone.of(gated)
    costed = [
        each._replace(kl=cost, share=by_node.get(each.node))
        for each, cost in zip(gated, costs, strict=True)
    ]
    groups = list(_grouped(costed, by_node))
    if len(groups) == 1 and groups[0][0].kl is None:  # the KL has no shares, but one cause
        groups[0][0] = groups[0][0]._replace(kl=total)
    groups += [[each] for each in changes if not (each.has_effect and each.node in shared)]
    groups.sort(key=lambda group: (not group[0].is_removal, -(group[0].kl or 0)))
    return tuple(each for group in groups for each in group)


def _grouped(edits: Sequence[Change], by_node: Mapping[str, float]) -> Iterator[list[Change]]:
    """An edit without a cost draws in all the edits to the nodes that it alters."""
    joined: dict[str, list[str]] = {}
    for edit in (each for each in edits if each.kl is None):
        smaller, larger = sorted(
            (joined.setdefault(name, [name]) for name in (edit.node, edit.altered[-1])), key=len
        )
        if smaller is not larger:
            larger += smaller
            joined.update(dict.fromkeys(smaller, larger))
    groups: dict[str, list[Change]] = {}
    for edit in edits:
        if edit.node in joined:
            groups.setdefault(joined[edit.node][0], []).append(edit._replace(kl=None))
        else:
            yield [edit]
    for name, group in groups.items():
        first, *rest = sorted(group, key=lambda each: not each.is_removal)
        cost = sum(by_node.get(each, 0.0) for each in joined[name]) if by_node else None
        yield [first._replace(kl=cost), *rest]


class _Costs:
    def __init__(self, versions: Versions, shared: set[str], by_node: Mapping[str, float]) -> None:
        self.versions, self.shared, self.by_node = versions, shared, by_node
        self.old, self.new = Parts.of(versions.before), Parts.of(versions.after)
        self.switched = {
            parts.gaussian.names[node] for parts in (self.old, self.new) for node in parts.switches
        }

    def of(self, edits: Sequence[Change]) -> list[float | None]:
        """None for an edit that cannot be made alone, or is past the limit on copies."""
        from gbndsl.gate.equation_costs import plain_costs, switched_costs

        reshaped = {name for each in edits if self._reshapes(each) for name in each.altered}
        costs = [None if each.node in reshaped else each.kl for each in edits]
        batches: dict[str | None, list[int]] = {}
        copied = []
        for at, edit in enumerate(edits):
            if edit.node in reshaped or edit.kind in ("table", "table row"):
                continue
            if edit.kind in _NUMBERS or self._is_one_coefficient(edit):
                batches.setdefault(edit.node if edit.node in self.switched else None, []).append(at)
            elif not self.switched.intersection(edit.altered):
                copied.append(at)

        def fill(places: list[int], find: Callable[[Versions, list[Change]], Floats]) -> None:
            with suppress(GbnError):  # costs explain the verdict, and do not decide it
                found = find(self.versions, [edits[at] for at in places])
                for at, cost in zip(places, found.tolist(), strict=True):
                    costs[at] = None if np.isnan(cost) else cost

        for node, places in batches.items():
            fill(places, plain_costs if node is None else switched_costs)
        copied.sort(key=lambda at: -self.by_node.get(edits[at].node, 0.0))
        most = min(_MOST_COPIES, max(_FEWEST_COPIES, _MOST_COPIED // self.versions.before.dag.size))
        for at in copied[:most]:
            with suppress(GbnError):
                edit = edits[at]
                model = self._with_link(edit) if edit.kind == "link" else self._with_arc(edit)
                costs[at] = None if model is None else drift(self.versions.before, model).value
        return costs

    def _reshapes(self, edit: Change) -> bool:
        """Whether a node gains or loses rows or states, so that its old numbers do not fit."""
        parts = self.old if edit.kind == "arc removed" else self.new
        from_table = edit.kind.startswith("arc ") and edit.parent in parts.discrete.index
        return from_table or edit.kind in _TABLE_SHAPES

    def _is_one_coefficient(self, edit: Change) -> bool:
        """An arc between shared nodes, which comes or goes and cannot close a cycle."""
        if edit.parent not in self.shared or edit.kind not in ("arc added", "arc removed"):
            return False
        index, places = self.versions.before.index, self._places
        return edit.kind == "arc removed" or places[index[edit.parent]] < places[index[edit.node]]

    @cached_property
    def _places(self) -> Ints:
        """Of the old nodes in a topological order: one that suits the new arcs too, if any does."""
        dag, after = self.versions.before.dag, self.versions.after.dag
        former = np.full(len(self.versions.after), -1)
        former[self.versions.shared_nodes[1]] = self.versions.shared_nodes[0]
        ends = former[[after.parents, after.children]]
        parents, children = ends[:, (ends >= 0).all(axis=0)]
        both = dag.union(Dag.from_arcs(len(self.versions.before), parents, children)[0])
        return np.argsort((dag if both.find_cycle() else both).order)

    def _with_link(self, edit: Change) -> Model:
        old, new = self.old.discrete, self.new.discrete
        node = old.index[edit.node]
        noisy, parents = old.conditionals[node], old.dag.parents_of(node).tolist()
        assert isinstance(noisy, NoisyMax)
        picks = state_positions(old.states[node], new.states[new.index[edit.node]])
        entries = np.array(edit.new)[picks]
        if edit.parent is None:
            noisy = noisy._replace(leak=entries)
        else:
            parent, links = old.index[edit.parent], [link.copy() for link in noisy.links]
            state = new.states[new.index[edit.parent]][edit.row]
            links[parents.index(parent)][old.state(parent, state)] = entries
            noisy = noisy._replace(links=tuple(links))
        edited = self.old._replace(discrete=old.with_families({node: (parents, noisy)}))
        return edited.whole(self.versions.before.names)

    def _with_arc(self, edit: Change) -> Model | None:
        """None if the edit alone closes a cycle, or brings in a node with discrete parents."""
        from gbndsl.gate.equation_costs import in_new_forms

        model, names = in_new_forms(self.versions), list(self.versions.before.names)
        source = edit.parent or ""
        if source not in self.shared and edit.kind == "arc added":
            if (grown := self._with_added_ancestors(model, source)) is None:
                return None
            names += grown.names[len(model) :]
            model, source = grown, _unshared(source)
        parent, child = model.index[source], model.index[edit.node]
        families = {node: _arcs_into(model, node) for node in (parent, child)}
        if edit.kind == "arc removed":
            del families[child][parent]
        else:
            families[child][parent] = edit.new
        if edit.kind == "arc reversed":
            del families[parent][child]
        model = model.with_arcs(families)
        if model.dag.find_cycle() or self._holds_a_mixture(model):
            return None
        whole = self.old._replace(gaussian=model).whole(names)
        if edit.kind != "arc removed":
            return whole
        # Its parent is a removed node. Under other names, those are marginalised out of both.
        gone = {name: Rename(_unshared(name)) for name in names if name not in self.shared}
        return translated(whole, Renaming(gone, {}))

    def _holds_a_mixture(self, model: GaussianModel) -> bool:
        """A node with a discrete ancestor cannot be declared by its mean."""
        switches = list(self.old.switches)
        return bool(switches and (model.dag.descendants(switches) & model.by_mean).any())

    def _with_added_ancestors(self, model: GaussianModel, name: str) -> GaussianModel | None:
        """With this added node, and the added nodes that it needs, as they are now declared."""
        new = self.new.gaussian
        added = [new.index[name]]
        for node in added:  # the list grows while it is walked
            if node in self.new.switches:
                return None
            parents = new.dag.parents_of(node).tolist()
            added += [at for at in parents if new.names[at] not in self.shared and at not in added]
        starts = np.append(model.dag.starts, np.full(len(added), model.dag.arc_count))
        grown = model.replace(
            names=[*model.names, *(_unshared(new.names[node]) for node in added)],
            dag=Dag(starts, model.dag.parents),
            **{
                field: np.append(getattr(model, field), getattr(new, field)[added])
                for field in ("locations", "spreads", "by_mean", "by_sd")
            },
        )

        def there(node: int) -> int:
            own = new.names[node]
            return grown.index[own if own in self.shared else _unshared(own)]

        return grown.with_arcs(
            {
                there(node): {there(at): value for at, value in _arcs_into(new, node).items()}
                for node in added
            }
        )


def _arcs_into(model: GaussianModel, node: int) -> dict[int, float]:
    values = model.coefficients[model.dag.arcs_into(node)].tolist()
    return dict(zip(model.dag.parents_of(node).tolist(), values, strict=True))


def _unshared(name: str) -> str:
    """A name that neither version has."""
    return f"{name}\0\0"
