"""The differences between two versions, each in words and with its place in the file."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import repeat

import numpy as np

from gbndsl.analysis.gate.records import Change
from gbndsl.analysis.gate.versions import Rename, Versions
from gbndsl.compiler.program import Program
from gbndsl.compiler.writing.text import Speller
from gbndsl.core.arrays import Floats, stacked
from gbndsl.core.diagnostics import GbnError, Span
from gbndsl.core.names import spell, spell_conditions, spell_state
from gbndsl.inference import inference_for
from gbndsl.inference.distances import kl_terms, weighted
from gbndsl.model import Model
from gbndsl.model.difference import ChangedRows, RowMatching
from gbndsl.model.discrete import NoisyMax, When, table_fits
from gbndsl.model.entries import Entry, Kind
from gbndsl.model.equivalence import are_exact

REVERSAL_REMARK = "this changes what `do` means, whatever its KL"
_ROWS_NAMED = 5
_PARTS_OF_FORMULAS = ("arc added", "arc removed", "fixed mark added", "fixed mark removed")


def changes_between(versions: Versions) -> list[Change]:
    finders = (_node_changes, _state_changes, _arc_changes, _equation_changes, _table_changes)
    changes = [change for find in (*finders, _mark_changes) for change in find(versions)]
    if (nodes := np.flatnonzero(versions.defined_nodes | versions.general_nodes)).size:
        told = {versions.after.names[node] for node in nodes.tolist()}  # each by its formulas
        changes = [e for e in changes if e.node not in told or e.kind not in _PARTS_OF_FORMULAS]
    if versions.before.is_general or versions.after.is_general:
        from gbndsl.analysis.gate.general import general_changes

        changes += general_changes(versions)
    return [*changes, *definition_changes(versions)]


def definition_changes(versions: Versions) -> Iterator[Change]:
    """One for each statement, with the old and the new formula as they are written.

    If those are the same, they are written out for its first changed node.
    """
    after, groups = versions.after, dict[Hashable, list[str]]()
    for node in versions.redefined.tolist():
        name = after.names[node]
        groups.setdefault(versions.loops[1].statement(name) or name, []).append(name)
    spellers = [Speller(model) for model in (versions.before, after)] if groups else []
    texts = [each.written_definitions() for each in (versions.old, versions.new) if groups]
    for name, *rest in groups.values():
        span = _node_place(versions.new, node := after.index[name])
        places = _node_place(versions.old, int(versions.formerly[node])), span
        old, new = (own.get(x[:2]) if x else None for own, x in zip(texts, places, strict=True))
        if old == new:
            old = new = None
        old, new = old or _formula(spellers[0], name), new or _formula(spellers[1], name)
        remark = f"and {len(rest):,} more, to {spell(rest[-1])}" if rest else ""
        yield Change("definition", spell(name), name, old, new, span, remark, nodes=(name, *rest))


def _formula(speller: Speller, name: str) -> str:
    """With every `let`, cell and wildcard written out, since any of them may be what changed."""
    model = speller.model
    node = model.index[name]
    local = int(model.local[node])
    if node in model.general:
        from gbndsl.analysis.gate.general import spell_distribution

        return spell_distribution(model, node)
    if not model.is_discrete[node]:
        if not are_exact(model, np.array([node]))[0]:
            return "a noisy node"
        block = model.gaussian
        if block.by_mean[local]:
            block = block.replace(locations=block.intercepts, by_mean=None)
            speller = Speller(model.with_blocks(gaussian=block))
        return speller.formula(local)
    when = model.discrete.conditionals[local]
    if not isinstance(when, When):
        return "a table"
    event = speller.event(when.event, model.discrete.dag.parents_of(local).tolist())
    return f"{spell_state(model.states_of(node)[when.true])} when {event}"


def rename_hints(versions: Versions) -> Iterator[str]:
    """One name gone and another come is most often a rename that lacks its line."""
    before, after = versions.before, versions.after
    choices = [("", before.names, after.names)]
    for earlier in _restated(versions):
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


def _restated(versions: Versions) -> list[int]:
    """The old indices of the nodes that stay with other states, or another order of them."""
    return sorted(versions.formerly[versions.restated_nodes].tolist())


def _node_place(program: Program, node: int) -> Span | None:
    return program.places.node(node) if program.places else None


def _arc_place(program: Program, parent: int, child: int) -> Span | None:
    places = program.places
    return (places.arc(parent, child) or places.node(child)) if places else None


def _entry_place(program: Program, entry: Entry) -> Span | None:
    places = program.places
    return (places.parameters.place(entry) or places.node(entry.node)) if places else None


def _node_changes(versions: Versions) -> Iterator[Change]:
    old, new = versions.old, versions.new
    lines: dict[Hashable, list[tuple[str, Rename]]] = {}  # a wildcard renames many at once
    for name, rename in versions.renaming.nodes.items():
        lines.setdefault((*rename[1:], name == rename.name), []).append((name, rename))
    for (name, rename), *rest in lines.values():
        units = [f"times {rename.scale:g}"] * (rename.scale != 1)
        units += [f"plus {rename.offset:g}"] * (rename.offset != 0)
        change = Change("units changed", spell(name), rename.name, span=rename.span)
        if name != rename.name:
            change = change._replace(kind="node renamed", subject="", old=name, new=rename.name)
        remarks = [" ".join(units), f"and {len(rest):,} more" * bool(rest)]
        yield change._replace(remark=", ".join(filter(None, remarks)))
    for node in np.flatnonzero(versions.now < 0).tolist():
        name = old.model.names[node]
        yield Change("node removed", spell(name), name, span=_node_place(old, node))
    for node in np.flatnonzero(versions.formerly < 0).tolist():
        name = new.model.names[node]
        yield Change("node added", spell(name), name, span=_node_place(new, node))


def _mark_changes(versions: Versions) -> Iterator[Change]:
    """A `fixed` mark leaves the distribution alone, but decides what `fit` and `tune` may move."""
    old, new = versions.old, versions.new
    if old.places is None or not (old.fixed or new.fixed):
        return
    shared = set(versions.shared)
    before = _marked(old.fixed, versions.before, shared)
    after = _marked(new.fixed, versions.after, shared)
    for kind, own, other in (("removed", before, after), ("added", after, before)):
        for subject, name in dict.fromkeys(own[key] for key in own if key not in other):
            span = _node_place(new, new.model.index[name])
            yield Change(f"fixed mark {kind}", subject, name, span=span)


def _marked(
    fixed: frozenset[Entry], model: Model, shared: set[str]
) -> dict[Hashable, tuple[str, str]]:
    """Each fixed number in words, with its node, by a key that no reordering changes."""
    marked: dict[Hashable, tuple[str, str]] = {}
    for entry in sorted(fixed):
        name, conditions = model.names[entry.node], entry.conditions(model)
        parent = model.names[entry.parent] if entry.parent >= 0 else None
        if name not in shared or (parent is not None and parent not in shared):
            continue
        if entry.kind in (Kind.PROBABILITY, Kind.LINK):
            given = f" | {spell_conditions(conditions)}" if conditions else ""
            subject = f"P({spell(name)}{given})"
        else:
            subject = entry.label(model)
        marked[name, entry.kind.in_plain_form, parent, frozenset(conditions)] = subject, name
    return marked


def _state_changes(versions: Versions) -> Iterator[Change]:
    for former, renames in versions.renaming.states.items():
        name = versions.renaming.name_of(former)
        for state, rename in renames.items():
            yield Change("state renamed", spell(name), name, state, rename.name, rename.span)
    for earlier in _restated(versions):
        node = int(versions.now[earlier])
        before, after = versions.before.states_of(earlier), versions.after.states_of(node)
        name, span = versions.after.names[node], _node_place(versions.new, node)
        for kind, states, others in (("removed", before, after), ("added", after, before)):
            for state in (each for each in states if each not in others):
                subject = f"{spell(name)} = {spell_state(state)}"
                yield Change(f"state {kind}", subject, name, span=span)
        if [each for each in before if each in after] != [each for each in after if each in before]:
            yield Change("states reordered", spell(name), name, before, after, span)


def _arc_changes(versions: Versions) -> Iterator[Change]:
    before = versions.before.dag
    gone, reverses, added = versions.changed_arcs()
    if not len(gone) and not len(added):
        return
    was, becomes = _coefficients(versions.before), _coefficients(versions.after)
    for arc, reverse in zip(gone.tolist(), reverses.tolist(), strict=True):
        if reverse >= 0:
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
        subject, span = f"{spell(parent)} -> {spell(child)}", _arc_place(versions.old, *ends)
        source = versions.before.names[ends[0]]
        yield Change("arc removed", subject, child, _number(was[arc]), span=span, parent=source)
    for arc in added.tolist():
        yield _arc_change("arc added", versions, arc, _number(becomes[arc]))


def _arc_change(kind: str, versions: Versions, arc: int, new: float | None) -> Change:
    dag, names = versions.after.dag, versions.after.names
    parent, child = int(dag.parents[arc]), int(dag.children[arc])
    subject = f"{spell(names[parent])} -> {spell(names[child])}"
    span = _arc_place(versions.new, parent, child)
    return Change(kind, subject, names[child], new=new, span=span, parent=names[parent])


def _coefficients(model: Model) -> Floats:
    """One for each arc of the whole graph; NaN where an arc has no single coefficient."""
    gaussian, switches = model.gaussian, model.switches
    values = np.full(model.dag.arc_count, np.nan)
    switched = np.isin(gaussian.dag.children, list(switches))
    values[model.is_linear_arc] = np.where(switched, np.nan, gaussian.coefficients)
    return values


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _equation_changes(versions: Versions) -> Iterator[Change]:
    model, places, found = versions.after, versions.new.places, list(versions.changed_equations())
    edited = np.zeros(len(model), dtype=np.bool_)
    edited[[each.entry.node for each in found]] = True
    table = places.parameters_of(edited) if places and found else None
    for entry, old, new, is_throughout in found:
        if versions.defined_nodes[entry.node]:
            continue
        named = entry._replace(row=-1) if is_throughout else entry
        kind, _, subject = named.label(model).partition(" ")
        kind, parent = ("coefficient", model.names[entry.parent]) if kind == "arc" else (kind, None)
        name = model.names[entry.node]
        span = (table and table.place(entry)) or _node_place(versions.new, entry.node)
        yield Change(kind, subject, name, old, new, span, parent=parent, row=named.row)


def _table_changes(versions: Versions) -> Iterator[Change]:
    matched: list[tuple[int, RowMatching]] = []
    others = list(_table_differences(versions, matched))
    tables = [each for each in versions.changed_tables(matched) if len(each.rows)]
    weights: dict[int, Floats] = {}
    if len(others) + sum(len(each.rows) for each in tables) > 1:  # a lone row costs the whole
        nodes = sorted({node for each in tables for node in each.nodes.tolist()})
        with suppress(GbnError):  # the rows are listed even so
            weights = _row_probabilities(versions, nodes)
    found = [change for each in tables for change in _row_changes(versions, each, weights)]
    index = versions.after.index
    yield from sorted([*found, *others], key=lambda change: index[change.node])


def _table_differences(
    versions: Versions, matched: list[tuple[int, RowMatching]]
) -> Iterator[Change]:
    """All but the changed rows. The nodes that may have some are added to `matched`."""
    after, places, edited = versions.after, versions.new.places, versions.edited_nodes.tolist()
    tables = after.is_discrete & (versions.formerly >= 0)
    tables &= ~(versions.defined_nodes | versions.general_nodes)
    with_else = set() if places is None else places.tables_with_else()
    is_noted = versions.edited_nodes.copy()
    is_noted[[*with_else, *after.discrete_nodes[after.discrete.is_compact]]] = True
    for node in np.flatnonzero(tables & is_noted).tolist():
        (was, becomes), has_else = versions.conditionals(node), node in with_else
        if isinstance(was, NoisyMax) and isinstance(becomes, NoisyMax):
            yield from _link_changes(versions, node, was, becomes)
        elif not all(type(each) is np.ndarray or table_fits(each.shape) for each in (was, becomes)):
            form = "noisy" if isinstance(becomes, NoisyMax) else "a plain table"
            yield _whole_table(versions, node, f"it is now {form}; too many rows to list")
        elif not (edited[node] or has_else):
            continue
        elif matching := versions.rows(node):
            matched += [(node, matching)] * edited[node]
            yield from _else_changes(versions, node, matching) if has_else else ()
        else:
            yield _whole_table(versions, node, "it has other parents")


def _whole_table(versions: Versions, node: int, remark: str) -> Change:
    name = versions.after.names[node]
    return Change("table", spell(name), name, span=_node_place(versions.new, node), remark=remark)


def _row_changes(
    versions: Versions, changed: ChangedRows, weights: Mapping[int, Floats]
) -> Iterator[Change]:
    """Each node's costliest rows one by one, and the rest as one.

    A row costs P(row) KL(was ‖ becomes).
    """
    model, places, nodes = versions.after, versions.new.places, changed.nodes
    is_first = np.append(True, nodes[1:] != nodes[:-1])
    owners, starts = np.cumsum(is_first) - 1, np.flatnonzero(is_first).tolist()
    listed, costs = nodes[is_first].tolist(), np.zeros(len(nodes))
    weights = weights if all(node in weights for node in listed) else {}
    if weights:
        chances = stacked([weights[node] for node in listed])[owners, changed.old_rows]
        costs = weighted(chances, kl_terms(changed.old, changed.new).sum(axis=1))
    order = np.lexsort((-costs, owners))
    ends, costs = [*starts[1:], len(nodes)], costs[order]
    counts = np.subtract(ends, starts)
    named = np.where(counts <= _ROWS_NAMED + 1, counts, _ROWS_NAMED)
    is_named = np.arange(len(nodes)) - np.take(starts, owners) < named[owners]
    was, becomes = (map(tuple, each[order[is_named]].tolist()) for each in changed[3:])
    each_cost = iter(costs[is_named].tolist()) if weights else repeat(None)
    rows = changed.rows[order]
    for node, start, end, count in zip(listed, starts, ends, named.tolist(), strict=True):
        name, own = model.names[node], rows[start : min(start + count + 1, end)].tolist()
        spans = places.rows(node, own) if places else [None] * len(own)
        for subject, span in zip(_row_subjects(model, node, own[:count]), spans, strict=False):
            values = next(was), next(becomes)
            yield Change("table row", subject, name, *values, span, kl=next(each_cost))
        if rest := end - start - count:
            cost = float(costs[start + count : end].sum()) if weights else None
            remark = f"{rest:,} more changed rows"
            yield Change("table", spell(name), name, span=spans[-1], remark=remark, kl=cost)


def _row_probabilities(versions: Versions, nodes: list[int]) -> dict[int, Floats]:
    """Of each node's rows in the old version, all from one inference."""
    if not nodes:
        return {}
    before, names = versions.before, versions.after.names
    if before.general:  # the rows below a general node have no exact probabilities
        below = before.dag.descendants(list(before.general))
        nodes = [node for node in nodes if not below[versions.formerly[node]]]
        before = before.renumbered(np.flatnonzero(~below))
    found = inference_for(before).row_probabilities([before.index[names[node]] for node in nodes])
    return dict(zip(nodes, found, strict=True))


def _else_changes(versions: Versions, node: int, matching: RowMatching) -> Iterator[Change]:
    """A new state or a deleted row falls to `else` without anyone having chosen its numbers."""
    old_places, new_places, model = versions.old.places, versions.new.places, versions.after
    name = model.names[node]
    if new_places is None or not versions.old.documents or not versions.new.documents:
        return
    earlier = int(versions.formerly[node])
    newly = new_places.else_rows(node)
    if old_places and newly.any():
        newly[matching.rows] &= ~old_places.else_rows(earlier)[matching.old_positions]
    covered = np.flatnonzero(newly)
    if len(covered):
        first = covered[:_ROWS_NAMED].tolist()
        named = "; ".join(spell_conditions(model.row_states(node, row)) for row in first)
        more = f"; and {len(covered) - _ROWS_NAMED:,} more" * (len(covered) > _ROWS_NAMED)
        span = _entry_place(versions.new, Entry(Kind.PROBABILITY, node, row=first[0]))
        remark = f"newly covered by else: {named}{more}"
        yield Change("else rows", spell(name), name, span=span, remark=remark)


def _link_changes(
    versions: Versions, node: int, was: NoisyMax, becomes: NoisyMax
) -> Iterator[Change]:
    before, after = versions.before, versions.after
    name = after.names[node]
    earlier = before.index[name]
    levels = [
        [model.states_of(each)[state] for state in noisy.ranking]
        for model, each, noisy in ((before, earlier, was), (after, node, becomes))
    ]
    if levels[0] != levels[1]:
        yield Change(
            "levels", spell(name), name, levels[0], levels[1], _node_place(versions.new, node)
        )
    for entry, old, new in versions.changed_links(node, was, becomes):
        parent, subject = None, f"leak of {spell(name)}"
        if entry.parent >= 0:
            parent, state = after.names[entry.parent], after.states_of(entry.parent)[entry.row]
            subject = f"P({spell(name)} | {spell_conditions([(parent, state)])})"
        values = tuple(old.tolist()), tuple(new.tolist())
        span = _entry_place(versions.new, entry)
        yield Change("link", subject, name, *values, span, parent=parent, row=entry.row)


def _row_subjects(model: Model, node: int, rows: list[int]) -> list[str]:
    name, parents = spell(model.names[node]), model.dag.parents_of(node).tolist()
    texts, stride = [")"] * len(rows), 1
    for at, parent in reversed(list(enumerate(parents))):
        states = _spelled(model.states_of(parent))
        lead, count = f"{', ' if at else ' | '}{spell(model.names[parent])} = ", len(states)
        pairs = zip(rows, texts, strict=True)
        texts = [f"{lead}{states[row // stride % count]}{text}" for row, text in pairs]
        stride *= count
    return [f"P({name}{text}" for text in texts]


@lru_cache(maxsize=256)
def _spelled(states: tuple[str, ...]) -> list[str]:
    return list(map(spell_state, states))
