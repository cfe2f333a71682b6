"""Discrete nodes as written, to parts of a draft."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gbndsl import limits
from gbndsl.arrays import Floats, offsets
from gbndsl.diagnostics import Span
from gbndsl.ir.draft import Layout, Locate, TableNode
from gbndsl.ir.mistakes import Mistakes, repeats
from gbndsl.ir.rows import Known, States, lay_out
from gbndsl.model.discrete import NoisyMax
from gbndsl.names import counted, spell, spell_list, spell_state
from gbndsl.syntax.statements import DiscreteNode, Entries, Link, NoisyNode


def table_part(node: DiscreteNode | NoisyNode, known: Known, mistakes: Mistakes) -> TableNode:
    names = tuple(state.text for state in node.states)
    states = States(node.name.text, names)
    part = TableNode(
        node.name.text,
        names,
        tuple(parent.text for parent in node.given),
        np.empty((0, len(names))),
        node.span,
        locate=_locator(node),
        layout=Layout(None),
    )
    if not states.is_sound:
        return part
    if isinstance(node, NoisyNode):
        return _with_links(part, node, states, known, mistakes)
    rows = node.rows or None
    layout = lay_out(node.name, node.given, rows, len(names), known, mistakes)
    if rows is None:
        return part._replace(conditional=np.full((1, len(names)), np.nan), layout=layout)
    if len(rows) * len(names) > limits.TABLE_CELLS:  # many short rows; each is then a mistake
        rows, layout = rows[: limits.TABLE_CELLS // len(names)], Layout(None)
    values = [_distribution(row.entries, row.fixed, states, mistakes) for row in rows]
    return part._replace(
        conditional=np.array(values), layout=layout, locate_row=lambda row: rows[row].span
    )


def _locator(node: DiscreteNode | NoisyNode) -> Locate:
    def locate(position: int, field: str) -> Span:
        return {"state": node.states, "given": node.given, "name": [node.name]}[field][
            position
        ].span

    return locate


def _distribution(
    entries: Entries, fixed: bool, states: States, mistakes: Mistakes
) -> Sequence[float]:
    """The entries in the order of the states; uniform after a mistake."""
    values, width = entries.values, len(states.names)
    if fixed and any(map(math.isnan, values)):
        mistakes.fixed_but_unknown(entries.span)
    elif entries.labels is not None:
        if (positions := _label_positions(entries, states, mistakes)) is not None:
            return [values[position] for position in positions]
    elif len(values) == width:
        return values
    elif len(values) == 1 and math.isnan(values[0]):
        return values * width
    else:
        mistakes.add(
            f"{counted(len(values), 'number')} here, but {spell(states.node)} has "
            f"{counted(width, 'state')}",
            entries.span,
            f"give one for each of {spell_list(states.names)}, with a point for decimals",
        )
    return [1 / width] * width


def _label_positions(entries: Entries, states: States, mistakes: Mistakes) -> list[int] | None:
    """Where each state stands among labelled entries."""
    labels = entries.labels or ()
    texts = [label.text for label in labels]
    before = len(mistakes.found)
    for label in labels:
        states.find(label, mistakes)
    for position, first in repeats(texts):
        message = f"the entry for {spell_state(texts[position])} is given twice"
        mistakes.twice(message, labels[position].span, labels[first].span, "keep one of the two")
    if len(mistakes.found) > before:
        return None
    written = {text: position for position, text in enumerate(texts)}
    if missing := [state for state in states.names if state not in written]:
        message = f"{spell(states.node)} has no entry for {spell_list(missing)}"
        mistakes.add(message, entries.span, "give every state a number, even if it is 0")
        return None
    return [written[state] for state in states.names]


def _with_links(
    part: TableNode, node: NoisyNode, states: States, known: Known, mistakes: Mistakes
) -> TableNode:
    ranking = _ranking(node, states, mistakes)
    axes = {parent.text: known.get(parent.text) for parent in node.given}
    counts = [len(each.names) if each else 0 for each in axes.values()]
    starts = offsets(counts).tolist()
    first_rows = dict(zip(axes, starts, strict=False))
    placed: dict[int, Link] = {}
    for link in node.links:
        row = _link_row(link, node, axes, first_rows, mistakes) if link.parent else starts[-1]
        if row is not None and (earlier := placed.setdefault(row, link)) is not link:
            subject = "this link" if link.parent else "the leak"
            mistakes.twice(f"{subject} is given twice", link.span, earlier.span, "keep one of them")
    if ranking is None:
        return part
    if (starts[-1] + 1) * len(ranking) > limits.TABLE_CELLS:
        message = f"the links of {spell(part.name)} would have over {limits.TABLE_CELLS:,} entries"
        mistakes.add(message, node.name.span, "give the node fewer states or parents")
        return part
    rows = np.zeros((starts[-1] + 1, len(ranking)))
    rows[:, ranking[0]] = 1.0
    for row, link in placed.items():
        if node.gate == "noisy_or":
            rows[row] = _either(link, ranking, mistakes)
        else:
            rows[row] = _distribution(link.entries, link.fixed, states, mistakes)
    *links, leak = np.split(rows, starts[1:])
    return part._replace(
        conditional=NoisyMax(tuple(links), leak[0], ranking),
        layout=None if len(axes) == len(node.given) and all(counts) else Layout(None),
        locate_row=lambda row: placed[row].span if row in placed else None,
    )


def _link_row(
    link: Link, node: NoisyNode, axes: Known, first_rows: dict[str, int], mistakes: Mistakes
) -> int | None:
    assert link.parent is not None and link.state is not None
    parent = link.parent.text
    if parent not in axes:
        if all(axes.values()):  # else the mistake is probably in the list, and is reported there
            mistakes.add(
                f"{spell(parent)} is not a parent of {spell(node.name.text)}",
                link.parent.span,
                f"add it after `given`, or choose among {spell_list(axes)}",
            )
        return None
    states = axes[parent]
    state = states.find(link.state, mistakes) if states else None
    return None if state is None else first_rows[parent] + state


def _either(link: Link, ranking: tuple[int, ...], mistakes: Mistakes) -> Floats:
    strength = link.entries.values[0]
    if link.fixed and math.isnan(strength):
        mistakes.fixed_but_unknown(link.entries.span)
        strength = 0.0
    if strength < 0 or strength > 1:
        hint = "it is the chance that this cause alone has the effect"
        mistakes.add("a link's strength must lie from 0 to 1", link.entries.span, hint)
        strength = 0.0
    return np.array([1 - strength, strength])[list(ranking)]


def _ranking(node: NoisyNode, states: States, mistakes: Mistakes) -> tuple[int, ...] | None:
    """The states from absent to strongest."""
    found = [states.find(level, mistakes) for level in node.levels]
    levels = [level for level in found if level is not None]
    if len(levels) < len(found):
        return None
    span = Span(node.span.source, node.levels[0].start, node.levels[-1].end)
    example = f"noisy_max({' < '.join(map(spell_state, states.names[:8]))})"
    if node.gate == "noisy_max":
        if sorted(levels) == list(range(len(states.names))):
            return tuple(levels)
        message = f"noisy_max must rank each state of {spell(states.node)} exactly once"
        mistakes.add(message, span, f"list them from absent to strongest, as in {example}")
    elif len(states.names) == 2:
        return 1 - levels[0], levels[0]
    else:
        message = f"noisy_or needs two states, and {spell(states.node)} has {len(states.names)}"
        mistakes.add(message, span, f"rank them from absent to strongest, as in {example}")
    return None
