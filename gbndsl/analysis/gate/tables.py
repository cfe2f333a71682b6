"""Changes to the tables of discrete nodes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gbndsl.analysis.gate.records import Change
from gbndsl.analysis.gate.rounding import same
from gbndsl.analysis.gate.rows import RowMatching, state_positions
from gbndsl.analysis.gate.versions import Versions, node_place
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import GbnError, Span
from gbndsl.core.names import spell, spell_state
from gbndsl.model import NO_EVIDENCE, Model
from gbndsl.model.discrete import DiscreteBlock, NoisyMax, table_fits
from gbndsl.model.entries import Entry, Kind

_ROWS_NAMED = 5


class _ChangedRows(NamedTuple):
    node: int
    rows: Ints
    old_rows: Ints
    was: Floats
    becomes: Floats


def table_changes(versions: Versions) -> Iterator[Change]:
    found = list(_differences(versions))
    tables = [each for each in found if isinstance(each, _ChangedRows)]
    weights: dict[int, Floats] = {}
    if len(found) > 1 or any(len(each.rows) > 1 for each in tables):  # a lone row costs the whole
        with suppress(GbnError):  # the rows are listed even so
            weights = _row_probabilities(versions, [each.node for each in tables])
    for each in found:
        if isinstance(each, _ChangedRows):
            yield from _row_changes(versions, each, weights.get(each.node))
        else:
            yield each


def _differences(versions: Versions) -> Iterator[Change | _ChangedRows]:
    before, after = versions.before.discrete, versions.after.discrete
    for name in (name for name in versions.shared if name in after.index):
        node = versions.after.index[name]
        was, becomes = (part.conditionals[part.index[name]] for part in (before, after))
        if isinstance(was, NoisyMax) and isinstance(becomes, NoisyMax):
            yield from _link_changes(versions, node, was, becomes)
        elif not (table_fits(was.shape) and table_fits(becomes.shape)):
            form = "noisy" if isinstance(becomes, NoisyMax) else "a plain table"
            span, remark = (
                node_place(versions.new, node),
                f"it is now {form}; too many rows to list",
            )
            yield Change("table", spell(name), name, span=span, remark=remark)
        elif _is_untouched(versions, node, before, after):
            continue
        elif layout := RowMatching.between(versions, node):
            tables = (part.table(part.index[name]) for part in (before, after))
            yield from _changed_rows(versions, node, layout, *tables)
            yield from _else_changes(versions, node, layout)
        else:
            span = node_place(versions.new, node)
            yield Change("table", spell(name), name, span=span, remark="it has other parents")


def _is_untouched(
    versions: Versions, node: int, before: DiscreteBlock, after: DiscreteBlock
) -> bool:
    """Most tables of a large network are, and need not be matched row by row."""
    name, places = versions.after.names[node], versions.new.places
    was, becomes = (_as_declared(part, part.index[name]) for part in (before, after))
    return was == becomes and not (places and places.else_rows(node).any())


def _as_declared(model: DiscreteBlock, node: int) -> list[object]:
    family = [*model.dag.parents_of(node).tolist(), node]
    axes = ((model.names[each], model.states[each]) for each in family)
    return [*axes, model.table(node).tobytes()]


def _changed_rows(
    versions: Versions, node: int, layout: RowMatching, old_table: Floats, new_table: Floats
) -> Iterator[_ChangedRows]:
    was = _in_new_states(versions, node, layout.old_rows(old_table))
    becomes = new_table.reshape(-1, new_table.shape[-1])[layout.rows]
    changed = np.flatnonzero(~same(was, becomes).all(axis=1))
    if len(changed):
        places = layout.rows[changed], layout.old_positions[changed]
        yield _ChangedRows(node, *places, was[changed], becomes[changed])


def _row_changes(
    versions: Versions, changed: _ChangedRows, weights: Floats | None
) -> Iterator[Change]:
    """The costliest rows one by one, and the rest as one. A row costs P(row) KL(was ‖ becomes)."""
    node, rows, old_rows, was, becomes = changed
    model, name = versions.after, versions.after.names[node]
    costs = np.zeros(len(rows))
    if weights is not None:
        from gbndsl.inference.distances import kl_terms, weighted

        costs = weighted(weights[old_rows], kl_terms(was, becomes).sum(axis=1))

    def place(at: int) -> Span | None:
        return versions.place(Entry(Kind.PROBABILITY, node, row=int(rows[at])))

    def cost(some: Ints | int) -> float | None:
        return None if weights is None else float(costs[some].sum())

    order = np.argsort(-costs, kind="stable")
    count = len(rows) if len(rows) <= _ROWS_NAMED + 1 else _ROWS_NAMED
    for at in order[:count].tolist():
        values = tuple(was[at].tolist()), tuple(becomes[at].tolist())
        subject = _row_subject(model, node, int(rows[at]))
        yield Change("table row", subject, name, *values, place(at), kl=cost(at))
    if len(rest := order[count:]):
        remark = f"{len(rest):,} more changed rows"
        yield Change("table", spell(name), name, span=place(rest[0]), remark=remark, kl=cost(rest))


def _row_probabilities(versions: Versions, nodes: list[int]) -> dict[int, Floats]:
    """Of each node's rows in the old version, all from one inference."""
    if not nodes:
        return {}
    from gbndsl.inference.discrete.factor_graph import factor_graph_of
    from gbndsl.inference.discrete.posterior import joints

    before, names = versions.before.discrete, versions.after.names
    parents = {node: before.dag.parents_of(before.index[names[node]]).tolist() for node in nodes}
    children = [node for node in nodes if parents[node]]
    scopes = [parents[node] for node in children]
    tables = joints(factor_graph_of(before), NO_EVIDENCE, scopes) if scopes else []
    return dict.fromkeys(nodes, np.ones(1)) | dict(
        zip(children, map(np.ravel, tables), strict=True)
    )


def _else_changes(versions: Versions, node: int, layout: RowMatching) -> Iterator[Change]:
    """A new state or a deleted row falls to `else` without anyone having chosen its numbers."""
    old_places, new_places, model = versions.old.places, versions.new.places, versions.after
    name = model.names[node]
    if new_places is None or not versions.old.documents or not versions.new.documents:
        return
    earlier = versions.before.index[name]
    newly = new_places.else_rows(node)
    if old_places and newly.any():
        newly[layout.rows] &= ~old_places.else_rows(earlier)[layout.old_positions]
    covered = np.flatnonzero(newly)
    if len(covered):
        first = covered[:_ROWS_NAMED].tolist()
        named = "; ".join(_conditions(model, node, row) for row in first)
        more = f"; and {len(covered) - _ROWS_NAMED:,} more" * (len(covered) > _ROWS_NAMED)
        span = versions.place(Entry(Kind.PROBABILITY, node, row=first[0]))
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
            "levels", spell(name), name, levels[0], levels[1], node_place(versions.new, node)
        )
    rows = [(Entry(Kind.LINK, node), f"leak of {spell(name)}", was.leak, becomes.leak)]
    links = dict(zip(after.dag.parents_of(node).tolist(), becomes.links, strict=True))
    for former, link in zip(before.dag.parents_of(earlier).tolist(), was.links, strict=True):
        parent = int(versions.now[former])
        if parent in links:
            states = after.states_of(parent)
            for row, old_row in enumerate(state_positions(states, before.states_of(former))):
                cause = f"{spell(after.names[parent])} = {spell_state(states[row])}"
                parameter = Entry(Kind.LINK, node, parent, row)
                if old_row >= 0:
                    subject = f"P({spell(name)} | {cause})"
                    rows.append((parameter, subject, link[old_row], links[parent][row]))
    for parameter, subject, old_entries, entries in rows:
        old_entries = _in_new_states(versions, node, old_entries)
        if not same(old_entries, entries).all():
            values = tuple(old_entries.tolist()), tuple(entries.tolist())
            source = after.names[parameter.parent] if parameter.parent >= 0 else None
            span = versions.place(parameter)
            yield Change("link", subject, name, *values, span, parent=source, row=parameter.row)


def _in_new_states(versions: Versions, node: int, entries: Floats) -> Floats:
    before, after = versions.before, versions.after
    old_states = before.states_of(before.index[after.names[node]])
    picks: Ints = state_positions(after.states_of(node), old_states)
    return np.where(picks >= 0, entries[..., picks], 0.0)


def _row_subject(model: Model, node: int, row: int) -> str:
    return (
        f"P({' | '.join(filter(None, (spell(model.names[node]), _conditions(model, node, row))))})"
    )


def _conditions(model: Model, node: int, row: int) -> str:
    pairs = model.row_states(node, row)
    return ", ".join(f"{spell(parent)} = {spell_state(state)}" for parent, state in pairs)
