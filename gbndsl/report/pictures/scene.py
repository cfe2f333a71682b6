"""What one picture shows: as much of a sketch as can be read, in words and marks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.diagnostics import printable
from gbndsl.graph.neighbourhood import around, heaviest
from gbndsl.names import counted, spell_list
from gbndsl.report.blocks import show_number
from gbndsl.report.pictures.lettering import short_number
from gbndsl.report.pictures.sketch import CHANGED, EDITS, VARIED, Remark, Sketch

MOST_NODES = 1_000
READABLE_NODES = 120
EXCERPT_NODES = 40
_READABLE_ARCS = 150
_ARCS_PER_NODE = 2.5
_LABELLED_ARCS = 30


class NodeMark(NamedTuple):
    """`hidden` counts its arcs that are not drawn."""

    name: str
    is_discrete: bool
    remark: Remark
    hidden: int


class ArcMark(NamedTuple):
    """`sign` is positive, negative or none. `weight` runs from 0 to 1; None if it is not known."""

    parent: str
    child: str
    sign: str
    weight: float | None
    edit: str
    label: str
    hint: str

    @property
    def width(self) -> float:
        return 1.4 if self.weight is None else 0.9 + 3.6 * self.weight


class Scene(NamedTuple):
    title: str
    nodes: list[NodeMark]
    arcs: list[ArcMark]
    notes: tuple[str, ...] = ()


class Framing(NamedTuple):
    """With a `focus`, the nodes within `depth` arcs of it. `most` replaces the usual limits."""

    focus: Sequence[int] = ()
    depth: int = 1
    most: int | None = None


class Frame(NamedTuple):
    """The nodes and arcs that are drawn, and sentences that say what is not."""

    nodes: Ints
    arcs: Ints
    notes: tuple[str, ...] = ()


def frame_of(sketch: Sketch, framing: Framing, seeds: Sequence[int], subject: str) -> Frame:
    """If the network is too large, the part around the seeds, which `subject` describes."""
    dag, limit = sketch.dag, framing.most or READABLE_NODES
    weights = np.where(sketch.edits > 0, np.inf, np.nan_to_num(sketch.costs, nan=0.0))
    measure = "first" if np.isnan(sketch.costs).all() else "costliest"
    nodes, notes = list(range(min(limit, dag.node_count))), []
    if framing.focus:
        nodes = around(dag, framing.focus, weights, framing.depth, limit + 1)
        names = spell_list(sketch.names[node] for node in framing.focus)
        which = "those" if len(nodes) <= limit else "as many as can be read of those"
        nodes = nodes[: limit if len(nodes) <= limit else framing.most or EXCERPT_NODES]
        notes.append(
            f"{len(nodes):,} of {counted(dag.node_count, 'node')}: "
            f"{which} within {counted(framing.depth, 'arc')} of {names}."
        )
    elif dag.node_count > limit:
        nodes = heaviest(dag, seeds, weights, framing.most or EXCERPT_NODES)
        notes.append(
            f"Too large to draw whole: {len(nodes):,} of {dag.node_count:,} nodes, "
            f"around {subject if seeds else f'the {measure} arcs'}."
        )
    shown = np.zeros(dag.node_count, dtype=np.bool_)
    shown[nodes] = True
    arcs = np.flatnonzero(shown[dag.parents] & shown[dag.children])
    most = max(_READABLE_ARCS, int(_ARCS_PER_NODE * (framing.most or len(nodes))))
    if len(arcs) > most:
        notes.append(f"Only the {most:,} {measure} of their {len(arcs):,} arcs are drawn.")
        arcs = np.sort(arcs[np.argsort(-weights[arcs], kind="stable")[:most]])
    return Frame(np.flatnonzero(shown), arcs, tuple(notes))


def scene_of(title: str, sketch: Sketch, frame: Frame) -> Scene:
    dag = sketch.dag
    undrawn = np.ones(dag.arc_count, dtype=np.bool_)
    undrawn[frame.arcs] = False
    ends = np.append(dag.parents[undrawn], dag.children[undrawn])
    hidden = np.bincount(ends, minlength=dag.node_count)
    nodes = [
        NodeMark(
            sketch.names[node],
            bool(sketch.cardinalities[node]),
            sketch.remarks.get(node, Remark()),
            int(hidden[node]),
        )
        for node in frame.nodes.tolist()
    ]
    pairs = zip(frame.arcs.tolist(), _weights(sketch.costs[frame.arcs]), strict=True)
    is_labelled = len(frame.arcs) <= _LABELLED_ARCS
    arcs = [_arc_mark(sketch, arc, weight, is_labelled) for arc, weight in pairs]
    return Scene(title, nodes, arcs, frame.notes)


def _weights(costs: Floats) -> list[float | None]:
    """Logarithmic above the median, since a few arcs often cost far more than the rest."""
    usual = costs[np.isfinite(costs) & (costs > 0)]
    middle, top = (np.median(usual), usual.max()) if len(usual) else (1.0, 1.0)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        above = np.logaddexp(0, np.log(np.append(costs.clip(min=0), top)) - np.log(middle))
    weights = (above[:-1] / above[-1]).clip(max=1).tolist()
    return [None if math.isnan(each) else each for each in weights]


def _arc_mark(sketch: Sketch, arc: int, weight: float | None, is_labelled: bool) -> ArcMark:
    parent, child = sketch.names[sketch.dag.parents[arc]], sketch.names[sketch.dag.children[arc]]
    (low, high), edit, cost = sketch.coefficients[arc], sketch.edits[arc], sketch.costs[arc]
    sign = "positive" if low >= 0 < high else "negative" if low < 0 >= high else "none"
    was, value = _told_apart(sketch.former[arc], sketch.coefficients[arc])
    label = f"{was} → {value}" if edit == CHANGED else value if edit == VARIED else EDITS[edit]
    facts = [printable(f"{parent} → {child}"), label, value and f"coefficient {value}"]
    if not math.isnan(cost):
        facts.append(f"removing it costs {show_number(cost, 4)} nats")
    label = label or value * is_labelled
    return ArcMark(parent, child, sign, weight, EDITS[edit], label, "\n".join(filter(None, facts)))


def _told_apart(old: Floats, new: Floats) -> tuple[str, str]:
    def spelt(ends: Floats, digits: int) -> str:
        texts = (short_number(end, digits) for end in ends.tolist() if not math.isnan(end))
        return " to ".join(dict.fromkeys(texts))

    digits = next((each for each in (3, 6, 12) if spelt(old, each) != spelt(new, each)), 3)
    return spelt(old, digits), spelt(new, digits)
