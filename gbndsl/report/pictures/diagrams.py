"""Scenes as DOT and as Mermaid, for other programs to lay out. Users' text stays text."""

from __future__ import annotations

import re

from gbndsl.core.diagnostics import printable
from gbndsl.io.formats.dot import Attributes, digraph, label
from gbndsl.report.pictures.scene import ArcMark, NodeMark, Scene
from gbndsl.report.pictures.style import DASHED, INK, SIGNS, TINTS

# Mermaid finds formulas, line breaks and icons even among codes; a word joiner stops it.
_STILL_MARKUP = re.compile(r"\$(?=\$)|\\(?=n)|<(?=/?br)|:(?=fa-)", re.IGNORECASE)


def render_dot(scene: Scene) -> str:
    """Nodes are numbered, since two names may print alike."""
    ids = _ids(scene)
    caption = {"label": label(*map(printable, scene.notes))} if scene.notes else {}
    return digraph(
        printable(scene.title),
        [(ids[node.name], _dot_node(node)) for node in scene.nodes],
        [(ids[arc.parent], ids[arc.child], _dot_arc(arc)) for arc in scene.arcs],
        caption,
    )


def render_mermaid(scene: Scene) -> str:
    ids = _ids(scene)
    lines = []
    for node in scene.nodes:
        text = "<br>".join(map(_inert, _node_lines(node)))
        lines.append(ids[node.name] + (f'["{text}"]' if node.is_discrete else f'(["{text}"])'))
    for arc in scene.arcs:
        text = f'|"{_inert(arc.label)}"|' if arc.label else ""
        arrow = "-.->" if arc.edit == "removed" else "-->"
        lines.append(f"{ids[arc.parent]} {arrow}{text} {ids[arc.child]}")
    for number, arc in enumerate(scene.arcs):
        lines.append(f"linkStyle {number} stroke:{_colour(arc)},stroke-width:{arc.width:.1f}px")
    for node in scene.nodes:
        if role := node.remark.role:
            fill, line = TINTS[role]
            lines.append(f"style {ids[node.name]} fill:{fill},stroke:{line},color:{INK}")
    if scene.notes:
        lines.append(f'note["{"<br>".join(map(_inert, scene.notes))}"]')
        lines.append("style note fill:none,stroke:none")
    return "\n  ".join(["flowchart TD", *lines]) + "\n"


def _ids(scene: Scene) -> dict[str, str]:
    return {node.name: f"n{number}" for number, node in enumerate(scene.nodes)}


def _node_lines(node: NodeMark) -> list[str]:
    lines = [node.name, node.remark.detail, f"+{node.hidden:,} not drawn" * bool(node.hidden)]
    return [printable(line) for line in lines if line]


def _colour(arc: ArcMark) -> str:
    return TINTS[arc.edit].line if arc.edit else SIGNS[arc.sign]


def _dot_node(node: NodeMark) -> Attributes:
    fill, line = TINTS[node.remark.role]
    return {
        "label": label(*_node_lines(node)),
        "shape": "box" if node.is_discrete else "ellipse",
        "style": label("filled,dashed" if node.remark.role in DASHED else "filled"),
        "fillcolor": label(fill),
        "color": label(line),
    }


def _dot_arc(arc: ArcMark) -> Attributes:
    attributes = {"color": label(_colour(arc)), "penwidth": f"{arc.width:.1f}"}
    if arc.label:
        attributes["label"] = label(arc.label)
    if arc.sign == "negative":
        attributes["arrowhead"] = "empty"
    if arc.edit == "removed":
        attributes["style"] = "dashed"
    return attributes


def _inert(text: str) -> str:
    """Mermaid reads HTML and Markdown in a label, but not in codes such as `#60;`."""
    return "".join(
        char if char.isalnum() or char in " ,.±" or ord(char) > 0x2100 else f"#{ord(char)};"
        for char in _STILL_MARKUP.sub("\\g<0>\u2060", printable(text))
    )
