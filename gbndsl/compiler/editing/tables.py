"""`set`, `shift` and `scale` on the rows of a table and the links of a noisy node."""

from __future__ import annotations

import math

import numpy as np

from gbndsl.compiler.editing.network import EditedNetwork, RowKey
from gbndsl.compiler.program import NumberEdit
from gbndsl.core.arrays import Floats
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label, Span, already_reported
from gbndsl.core.names import spell_list, spell_state
from gbndsl.model.discrete import NoisyMax, require_table_size, rounding, sums_to_one


def change_row(network: EditedNetwork, change: NumberEdit) -> None:
    key, row = (_link if change.kind == "link" else _table_row)(network, change)
    rows_set = network.entries_set.setdefault(change.node, {})
    if change.state is None:
        row[:] = change.amount
        rows_set[key] = {}
    else:
        rows_set[key] = {**rows_set.get(key, {}), change.state: change.span}
        before = row[change.state]
        row[change.state] = change.applied_to(before)
        if row[change.state] != before or key in network.pending:
            _rescale_rest(row, list(rows_set[key]))
    problem = _invalid_row(network, change, row, rows_set[key])
    network.flag(key, problem)
    total = math.fsum(row)
    if not problem and abs(total - 1) > rounding(len(row)):
        row /= total


def _rescale_rest(row: Floats, kept: list[int]) -> None:
    """The other entries share what is left, in proportion, or evenly if they are all 0."""
    rest = np.ones(len(row), dtype=np.bool_)
    rest[kept] = False
    if not rest.any() or not all(0 <= entry <= 1 for entry in row[kept]):
        return
    left = math.fsum([1.0, *-row[kept]])
    if left >= 0 or sums_to_one(row[None, kept])[0]:
        total = row[rest].sum()
        shares = row[rest] / total if total != 0 else 1 / rest.sum()
        # 0.3 and 0.7 leave nothing, although in binary they fall short of 1.
        is_rounding = len(kept) > 1 and left < math.ulp(1.0)
        row[rest] = shares * (0.0 if is_rounding else max(left, 0.0))


def _invalid_row(
    network: EditedNetwork, change: NumberEdit, row: Floats, kept: dict[int, Span]
) -> Diagnostic | None:
    name = network.symbols.spelt(change.node)
    for state, span in kept.items():
        if row[state] < 0 or row[state] > 1:
            event = f"{name} = {spell_state(network.symbols.model.states_of(change.node)[state])}"
            problem = f"this edit leaves the probability of {event} at {row[state]:.6g}"
            return Diagnostic(problem, span, "a probability lies between 0 and 1")
    if np.isnan(row).any() or sums_to_one(row[None])[0]:
        return None
    total = row[list(kept)].sum() if kept else row.sum()
    others = [span for span in kept.values() if span != change.span]
    return Diagnostic(
        f"the probabilities set in this row of {name} sum to {total:.6g}",
        change.span,
        "a row sums to 1; entries that the scenario does not set are rescaled to make it so",
        tuple(Label(span, "another entry of the row is set here") for span in others),
    )


def _table_row(network: EditedNetwork, change: NumberEdit) -> tuple[RowKey, Floats]:
    symbols, family = network.symbols, network.probabilities(change.node)
    states = network.states_by_parent(change, family.parents)
    if missing := [symbols.model.names[each] for each in family.parents if each not in states]:
        if change.node in network.uncertain:
            raise already_reported()
        raise GbnError(
            f"this does not say which row of {symbols.spelt(change.node)} to edit",
            change.target,
            f"after the bar, give a state to {spell_list(missing)}",
        )
    if isinstance(family.conditional, NoisyMax):
        require_table_size(symbols.model.names[change.node], family.conditional.shape)
        family.conditional = family.conditional.expanded()
    row = tuple(states[parent] for parent in family.parents)
    return (change.node, *row), family.conditional[row]


def _link(network: EditedNetwork, change: NumberEdit) -> tuple[RowKey, Floats]:
    family = network.probabilities(change.node)
    if not isinstance(family.conditional, NoisyMax):
        raise GbnError(
            f"{network.symbols.spelt(change.node)} is a plain table here, so it has no links",
            change.target,
            "edit its rows with `P(...)`; `set P` and `refit` turn a noisy node into a table",
        )
    states = network.states_by_parent(change, family.parents)
    if not states:
        return (change.node, -1), family.conditional.leak
    if len(states) > 1:
        hint = "name one parent and its state, or none for the leak"
        raise GbnError("a link belongs to one parent", change.target, hint)
    ((parent, state),) = states.items()
    link = family.conditional.links[family.parents.index(parent)]
    return (change.node, -1, parent, state), link[state]
