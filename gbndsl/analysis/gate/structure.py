"""Changes to which nodes, states and arcs there are."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gbndsl.analysis.gate.records import Change
from gbndsl.analysis.gate.versions import Versions, arc_place, node_place
from gbndsl.core.arrays import Floats
from gbndsl.core.dag import matching_arcs
from gbndsl.core.names import spell, spell_state
from gbndsl.model import Model

REVERSAL_REMARK = "this changes what `do` means, whatever its KL"


def node_changes(versions: Versions) -> Iterator[Change]:
    old, new = versions.old, versions.new
    for name, rename in versions.renaming.nodes.items():
        units = [f"times {rename.scale:g}"] * (rename.scale != 1)
        units += [f"plus {rename.offset:g}"] * (rename.offset != 0)
        change = Change("units changed", spell(name), rename.name, span=rename.span)
        if name != rename.name:
            change = change._replace(kind="node renamed", subject="", old=name, new=rename.name)
        yield change._replace(remark=" ".join(units))
    for node in np.flatnonzero(versions.now < 0).tolist():
        name = old.model.names[node]
        yield Change("node removed", spell(name), name, span=node_place(old, node))
    for node in np.setdiff1d(np.arange(len(new.model)), versions.now).tolist():
        name = new.model.names[node]
        yield Change("node added", spell(name), name, span=node_place(new, node))


def state_changes(versions: Versions) -> Iterator[Change]:
    for former, renames in versions.renaming.states.items():
        name = versions.renaming.name_of(former)
        for state, rename in renames.items():
            yield Change("state renamed", spell(name), name, state, rename.name, rename.span)
    discrete = versions.shared_nodes[0][versions.before.cardinalities[versions.shared_nodes[0]] > 0]
    for earlier in discrete.tolist():
        node = int(versions.now[earlier])
        before, after = versions.before.states_of(earlier), versions.after.states_of(node)
        if before == after:
            continue
        name, span = versions.after.names[node], node_place(versions.new, node)
        for kind, states, others in (("removed", before, after), ("added", after, before)):
            for state in (each for each in states if each not in others):
                subject = f"{spell(name)} = {spell_state(state)}"
                yield Change(f"state {kind}", subject, name, span=span)
        if [each for each in before if each in after] != [each for each in after if each in before]:
            yield Change("states reordered", spell(name), name, before, after, span)


def rename_hints(versions: Versions) -> Iterator[str]:
    """One name gone and another come is most often a rename that lacks its line."""
    before, after = versions.before, versions.after
    choices = [("", before.names, after.names)]
    for earlier in np.flatnonzero((before.cardinalities > 0) & (versions.now >= 0)).tolist():
        node = int(versions.now[earlier])
        states = before.states_of(earlier), after.states_of(node)
        choices.append((f"{spell(after.names[node])} = ", *states))
    for owner, old, new in choices:
        spelled = spell_state if owner else spell
        if old != new and (gone := set(old) - set(new)) and (come := set(new) - set(old)):
            pair = "OLD -> NEW"
            if len(gone) == len(come) == 1:
                pair = f"{spelled(gone.pop())} -> {spelled(come.pop())}"
            yield f"If this is a rename, say so with the line `renamed {owner}{pair}`."


def arc_changes(versions: Versions) -> Iterator[Change]:
    before, after = versions.before.dag, versions.after.dag
    parents, children = versions.now[before.parents], versions.now[before.children]
    forward = matching_arcs(parents, children, after.parents, after.children)
    gone = np.flatnonzero(forward < 0)
    added = set(np.setdiff1d(np.arange(after.arc_count), forward).tolist())
    if not len(gone) and not added:
        return
    backward = matching_arcs(children[gone], parents[gone], after.parents, after.children)
    was, becomes = _coefficients(versions.before), _coefficients(versions.after)
    for arc, reverse in zip(gone.tolist(), backward.tolist(), strict=True):
        if reverse >= 0:
            added.discard(reverse)
            change = _arc_change("arc reversed", versions, reverse, new=_number(becomes[reverse]))
            yield change._replace(old=_number(was[arc]), remark=REVERSAL_REMARK)
            continue
        ends = int(before.parents[arc]), int(before.children[arc])
        parent, child = (
            versions.after.names[versions.now[end]]
            if versions.now[end] >= 0
            else versions.old.model.names[end]
            for end in ends
        )
        subject, span = f"{spell(parent)} -> {spell(child)}", arc_place(versions.old, *ends)
        source = versions.before.names[ends[0]]
        yield Change("arc removed", subject, child, _number(was[arc]), span=span, parent=source)
    for arc in sorted(added):
        yield _arc_change("arc added", versions, arc, _number(becomes[arc]))


def _arc_change(kind: str, versions: Versions, arc: int, new: float | None) -> Change:
    dag, names = versions.after.dag, versions.after.names
    parent, child = int(dag.parents[arc]), int(dag.children[arc])
    subject = f"{spell(names[parent])} -> {spell(names[child])}"
    span = arc_place(versions.new, parent, child)
    return Change(kind, subject, names[child], new=new, span=span, parent=names[parent])


def _coefficients(model: Model) -> Floats:
    """One for each arc of the whole graph; NaN where an arc has no single coefficient."""
    gaussian, switches = model.gaussian, model.switches
    values = np.full(model.dag.arc_count, np.nan)
    switched = np.isin(gaussian.dag.children, list(switches))
    values[model.cardinalities[model.dag.parents] == 0] = np.where(
        switched, np.nan, gaussian.coefficients
    )
    return values


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
