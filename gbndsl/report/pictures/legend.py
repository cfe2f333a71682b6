"""The key under a drawing. It explains only what the drawing uses, and says what is left out."""

from __future__ import annotations

from collections.abc import Iterator

from markupsafe import Markup

from gbndsl.diagnostics import printable
from gbndsl.report.markup import coordinate, tag
from gbndsl.report.pictures.arcs import LABEL_SIZE, Box, Curve, arc_shape
from gbndsl.report.pictures.lettering import folded, text_width
from gbndsl.report.pictures.palette import CAPTION, DASHED, TINTS
from gbndsl.report.pictures.scene import ArcMark, Scene

_LINE = 18
_SAMPLE = 32
_SPACE = 16
_ROLES = {"forced": "forced with do", "uncertain": "uncertain evidence", "focus": "in focus"}


def legend(scene: Scene, width: float) -> tuple[list[Markup], float]:
    """Its elements, and the height that they take."""
    shapes, x, y = [], width, 14.0
    for sample, text in _entries(scene):
        length = _SAMPLE * bool(sample) + text_width(text, LABEL_SIZE)
        if x + length > width:
            x, y = 0.0, y + _LINE
        label = tag("text", text, x=_SAMPLE * bool(sample), y=4, fill=CAPTION)
        place = f"translate({coordinate(x)} {coordinate(y)})"
        shapes.append(tag("g", sample, label, fill="none", transform=place))
        x += length + _SPACE
    for note in scene.notes:
        for line in folded(printable(note), LABEL_SIZE, width, 4):
            y += _LINE
            shapes.append(tag("text", line, y=y + 4, fill=CAPTION))
    return shapes, y if shapes else 0.0


def _entries(scene: Scene) -> Iterator[tuple[list[Markup], str]]:
    signs = {arc.sign for arc in scene.arcs}
    for sign in ("positive", "negative"):
        if sign in signs:
            yield _arrow(sign, 0.2), sign
    if "none" in signs and len(signs) > 1:
        yield _arrow("none", 0.2), "no one sign"
    if any(arc.weight is not None for arc in scene.arcs):
        yield _arrow("none", 0.9), "wider: costs more KL to remove"
    if len({node.is_discrete for node in scene.nodes}) > 1:
        yield _swatch("", 2), "discrete"
        yield _swatch("", 6), "Gaussian"
    used = {node.remark.role for node in scene.nodes} | {arc.edit for arc in scene.arcs}
    for role in TINTS:
        if role and role in used:
            yield _swatch(role, 4), _ROLES.get(role, role)
    if any(node.hidden for node in scene.nodes):
        yield [], "+n: arcs not drawn"


def _arrow(sign: str, weight: float) -> list[Markup]:
    return arc_shape(ArcMark("", "", sign, weight, "", "", ""), Curve([(0, 0), (28, 0)], True))


def _swatch(role: str, rounding: float) -> list[Markup]:
    (fill, line), dashes = TINTS[role], "3 2" if role in DASHED else None
    box = Box(14, 0, 24, 12).rectangle(rounding, fill=fill, stroke=line, stroke_dasharray=dashes)
    return [tag("g", box, class_=f"swatch {role}".strip())]
