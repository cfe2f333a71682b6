"""Scenes as SVG. Colours are attributes, so a picture needs no style sheet, and has no ids."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from gbndsl.diagnostics import printable
from gbndsl.graph.layout.layered import Point, layered
from gbndsl.names import counted
from gbndsl.report.markup import coordinate, tag
from gbndsl.report.pictures.arcs import (
    LABEL_SIZE,
    Box,
    Curve,
    arc_shape,
    label_boxes,
    label_shape,
    label_width,
)
from gbndsl.report.pictures.legend import legend
from gbndsl.report.pictures.lettering import FONT, clipped, folded, text_width
from gbndsl.report.pictures.palette import CAPTION, DASHED, INK, PAPER, SOFT_INK, TINTS
from gbndsl.report.pictures.scene import ArcMark, NodeMark, Scene

_NAME_SIZE, _NAME_LINE, _DETAIL_LINE = 13, 15, 14
_TEXT_WIDTH = 150
_MARGIN = 14
_FIT = 1080
_LEAST_WIDTH = 500


def render_svg(scene: Scene) -> Markup:
    return Stage([scene]).svg(scene)


class Stage:
    """One layout with room for several scenes, so that nothing jumps between them."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        sizes: dict[str, Point] = {}
        for node in (node for scene in scenes for node in scene.nodes):
            (width, height), known = _size(node), sizes.get(node.name, (0, 0))
            sizes[node.name] = max(width, known[0]), max(height, known[1])
        index = {name: number for number, name in enumerate(sizes)}
        arcs = [arc for scene in scenes for arc in scene.arcs]
        links: dict[tuple[str, str], int] = {}
        for arc in sorted(arcs, key=lambda arc: arc.edit == "removed"):
            if (arc.child, arc.parent) not in links:
                links.setdefault((arc.parent, arc.child), len(links))
        widest = max((label_width(arc.label) for arc in arcs if arc.label), default=0)
        gaps = 64 if widest else 46, max(50, widest + 28)
        pairs = [(index[parent], index[child]) for parent, child in links]
        self._layout = layout = layered(list(sizes.values()), pairs, gaps, _FIT)
        self._links = links
        self._boxes = {name: Box(*layout.centres[n], *layout.sizes[n]) for name, n in index.items()}

    def svg(self, scene: Scene) -> Markup:
        nodes = {node.name: node for node in scene.nodes}
        curves = [self._curve(arc, nodes) for arc in scene.arcs]
        labels = label_boxes(scene.arcs, curves, [self._boxes[name] for name in nodes])
        layout = self._layout
        overhang = max(
            [0.0, *(abs(box.x - layout.width / 2) + box.width / 2 for box in labels.values())]
        )
        inner = max(layout.width, 2 * overhang, _LEAST_WIDTH)
        key, key_height = legend(scene, inner)
        width, height = math.ceil(inner + 2 * _MARGIN), layout.height + key_height + 2 * _MARGIN
        numbers = {name: number for number, name in enumerate(nodes)}
        arcs = (
            tag(
                "g",
                tag("title", arc.hint),
                arc_shape(arc, curve),
                class_=f"arc {arc.sign} {arc.edit}".strip(),
                data_ends=f"{numbers[arc.parent]} {numbers[arc.child]}",
            )
            for arc, curve in zip(scene.arcs, curves, strict=True)
        )
        drawing = tag(
            "g",
            tag("g", arcs, fill="none", stroke_linejoin="round"),
            (label_shape(scene.arcs[number], box) for number, box in labels.items()),
            (_node_shape(node, self._boxes[node.name]) for node in scene.nodes),
            transform=_moved((width - layout.width) / 2, _MARGIN),
            text_anchor="middle",
        )
        return tag(
            "svg",
            tag("title", printable(scene.title)),
            drawing,
            tag("g", key, transform=_moved(_MARGIN, _MARGIN + layout.height), class_="key"),
            xmlns="http://www.w3.org/2000/svg",
            width=width,
            height=math.ceil(height),
            viewBox=f"0 0 {width} {math.ceil(height)}",
            role="img",
            font_family=FONT,
            font_size=LABEL_SIZE,
            class_="network wide" if width > 1.5 * _FIT else "network",
        )

    def _curve(self, arc: ArcMark, nodes: dict[str, NodeMark]) -> Curve:
        if (arc.parent, arc.child) in self._links:
            route = list(self._layout.routes[self._links[arc.parent, arc.child]])
        else:
            route = self._layout.routes[self._links[arc.child, arc.parent]][::-1]
        for end, name in ((0, arc.parent), (-1, arc.child)):
            route[end] = self._on_outline(route[end], self._boxes[name], _rounding(nodes[name]))
        return Curve(route, self._layout.sideways)

    def _on_outline(self, point: Point, box: Box, rounding: float) -> Point:
        """A point on a box's side, moved in to meet its rounded corner."""
        along, across = (1, 0) if self._layout.sideways else (0, 1)
        radius = min(rounding, box.height / 2)
        into = max(0.0, abs(point[along] - box[along]) - box[2 + along] / 2 + radius)
        depth = radius - math.sqrt(max(0.0, radius**2 - into**2))
        moved = point[across] + math.copysign(depth, box[across] - point[across])
        return (point[0], moved) if across else (moved, point[1])


def _lines(node: NodeMark) -> tuple[list[str], str]:
    name = folded(printable(node.name), _NAME_SIZE, _TEXT_WIDTH, 3)
    return name, clipped(printable(node.remark.detail), LABEL_SIZE, _TEXT_WIDTH)


def _size(node: NodeMark) -> Point:
    name, detail = _lines(node)
    widths = [text_width(detail, LABEL_SIZE), *(text_width(line, _NAME_SIZE) for line in name)]
    height = 13 + _NAME_LINE * len(name) + _DETAIL_LINE * bool(detail)
    return max(44, math.ceil(max(widths)) + (18 if node.is_discrete else 24)), height


def _rounding(node: NodeMark) -> float:
    return 3 if node.is_discrete else 14


def _node_shape(node: NodeMark, box: Box) -> Markup:
    role, detail, hint = node.remark
    fill, line = TINTS[role]
    outline = box.rectangle(
        _rounding(node),
        fill=fill,
        stroke=line,
        stroke_width=2 if role else None,
        stroke_dasharray="5 3" if role in DASHED else None,
    )
    more = f"{counted(node.hidden, 'more arc')} not drawn" * bool(node.hidden)
    told = filter(None, (printable(node.name), hint or printable(detail), more))
    return tag(
        "g",
        tag("title", "\n".join(told)),
        outline,
        _node_text(node, box),
        _stub(node.hidden, box) if node.hidden else None,
        class_=f"node {role}".strip(),
    )


def _node_text(node: NodeMark, box: Box) -> Iterator[Markup]:
    name, detail = _lines(node)
    y = box.y - (_NAME_LINE * len(name) + _DETAIL_LINE * bool(detail)) / 2 - 3
    for line in name:
        y += _NAME_LINE
        yield tag("text", line, x=box.x, y=y, font_size=_NAME_SIZE, fill=INK)
    if detail:
        yield tag("text", detail, x=box.x, y=y + _DETAIL_LINE, fill=SOFT_INK, class_="detail")


def _stub(hidden: int, box: Box) -> Markup:
    """A badge on the corner, for the arcs that leave the picture."""
    text = f"+{hidden:,}"
    width = text_width(text, 9) + 6
    badge = Box(box.x + (box.width - width) / 2 + 6, box.y - box.height / 2, width, 12)
    label = tag("text", text, x=badge.x, y=badge.y + 3.2, font_size=9, fill=PAPER)
    return tag("g", badge.rectangle(6, fill=CAPTION), label, class_="badge")


def _moved(x: float, y: float) -> str:
    return f"translate({coordinate(x)} {coordinate(y)})"
