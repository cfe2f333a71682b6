"""An arc in SVG: its curve, its head, and a place for its label."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from markupsafe import Markup

from gbndsl.graph.layout.layered import STUB, Point
from gbndsl.report.markup import coordinate, polyline, tag
from gbndsl.report.pictures.lettering import text_width
from gbndsl.report.pictures.palette import INK, PAPER, SIGNS, TINTS
from gbndsl.report.pictures.scene import ArcMark

LABEL_SIZE = 11
_LABEL_HEIGHT = 15
_BEND = 0.45
_SAMPLES = 12


class Box(NamedTuple):
    """By its centre."""

    x: float
    y: float
    width: float
    height: float

    def meets(self, other: Box) -> bool:
        return (
            2 * abs(self.x - other.x) < self.width + other.width + 4
            and 2 * abs(self.y - other.y) < self.height + other.height + 4
        )

    def holds(self, point: Point) -> bool:
        x, y = point
        return 2 * abs(x - self.x) < self.width + 4 and 2 * abs(y - self.y) < self.height + 4

    def rectangle(self, rounding: float, **attributes: str | float | None) -> Markup:
        x, y, width, height = self
        corner = {"x": x - width / 2, "y": y - height / 2}
        return tag("rect", **corner, width=width, height=height, rx=rounding, **attributes)


class Curve:
    """Leaves and meets each point of its route in the direction of the flow."""

    def __init__(self, route: Sequence[Point], sideways: bool) -> None:
        self._sideways = sideways
        (x, y), self.tip = route[-2:]
        length = abs(self.tip[0] - x) + abs(self.tip[1] - y)
        self.heading = (self.tip[0] - x) / length, (self.tip[1] - y) / length
        self.neck = self.tip[0] - STUB * self.heading[0], self.tip[1] - STUB * self.heading[1]
        self._points = [*route[:-1], self.neck]

    def path(self) -> str:
        steps = [polyline(self._points[:1])]
        for start, *rest in self._pieces():
            is_straight = start[self._sideways] == rest[-1][self._sideways]
            numbers = (number for point in rest[2 * is_straight :] for number in point)
            steps.append("CL"[is_straight] + " ".join(map(coordinate, numbers)))
        return "".join(steps)

    def samples(self) -> list[Point]:
        points = []
        for piece in self._pieces():
            for t in (step / _SAMPLES for step in range(_SAMPLES)):
                shares = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3
                x, y = (
                    sum(share * point[axis] for share, point in zip(shares, piece, strict=True))
                    for axis in (0, 1)
                )
                points.append((x, y))
        return points

    def _pieces(self) -> Iterator[tuple[Point, ...]]:
        for (x, y), (u, v) in pairwise(self._points):
            dx, dy = (_BEND * (u - x), 0.0) if self._sideways else (0.0, _BEND * (v - y))
            if abs(u - x) + abs(v - y) > 0.05:
                yield (x, y), (x + dx, y + dy), (u - dx, v - dy), (u, v)


def arc_shape(arc: ArcMark, curve: Curve) -> list[Markup]:
    colour, path = SIGNS[arc.sign], curve.path()
    (x, y), (dx, dy), half = curve.neck, curve.heading, 2.8 + arc.width / 2
    tip = curve.tip[0] - 1.5 * dx, curve.tip[1] - 1.5 * dy
    head = polyline([(x - half * dy, y + half * dx), tip, (x + half * dy, y - half * dx)]) + "Z"
    dashes = "5 4" if arc.edit == "removed" else None
    shapes = [
        tag("path", d=path, stroke=colour, stroke_width=arc.width, stroke_dasharray=dashes),
        tag("path", d=head, stroke=colour, fill=None if arc.sign == "negative" else colour),
    ]
    if arc.edit:
        glow = TINTS[arc.edit].line
        shapes.insert(0, tag("path", d=path, stroke=glow, stroke_width=arc.width + 9, opacity=0.4))
    return shapes


def label_width(label: str) -> float:
    return text_width(label, LABEL_SIZE) + 8


def label_boxes(arcs: list[ArcMark], curves: list[Curve], nodes: list[Box]) -> dict[int, Box]:
    """Edits choose first. A label with no free place is left to the arc's tooltip."""
    labelled = sorted(
        (n for n, arc in enumerate(arcs) if arc.label), key=lambda n: not arcs[n].edit
    )
    if not labelled:
        return {}
    samples = [curve.samples() for curve in curves]
    heads = [Box(*curve.neck, 6, 6) for curve in curves]
    boxes: dict[int, Box] = {}
    for number in labelled:
        own, width = samples[number], label_width(arcs[number].label)
        middle_first = sorted(range(len(own)), key=lambda at: abs(at - 1.5 * _SAMPLES))
        tried = (Box(*own[at], width, _LABEL_HEIGHT) for at in middle_first[: 3 * _SAMPLES])
        taken = [*nodes, *boxes.values()]
        if free := [box for box in tried if not any(map(box.meets, taken))]:
            others = [each for n, each in enumerate(samples) if n != number]
            boxes[number] = _clearest(free, others, heads)
    return boxes


def label_shape(arc: ArcMark, box: Box) -> Markup:
    fill, line = TINTS[arc.edit] if arc.edit else (PAPER, SIGNS[arc.sign])
    return tag(
        "g",
        tag("title", arc.hint),
        box.rectangle(4, fill=fill, stroke=line, stroke_width=0.8),
        tag("text", arc.label, x=box.x, y=box.y + 4, fill=INK),
        class_=f"label {arc.edit}".strip(),
    )


def _clearest(boxes: list[Box], curves: list[list[Point]], heads: list[Box]) -> Box:
    """The first of those that cover the fewest heads and other arcs."""
    covered = []
    for box in boxes:
        count = 2 * sum(map(box.meets, heads)) + sum(any(map(box.holds, each)) for each in curves)
        if not count:
            return box
        covered.append(count)
    return boxes[covered.index(min(covered))]
