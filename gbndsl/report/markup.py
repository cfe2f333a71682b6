"""HTML and SVG elements in which everything that is not itself an element stays text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from markupsafe import Markup, escape

from gbndsl.core.diagnostics import printable

Content: TypeAlias = "str | Iterable[Content] | None"

_SELF_CLOSING = ("path", "rect", "line", "circle")


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Markup:
    """`stroke_width` is written `stroke-width` and `class_` is `class`; None and "" are dropped."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_value(value)}"'
        for key, value in attributes.items()
        if value is not None and value != ""
    )
    inside = joined(content)
    if not inside and name in _SELF_CLOSING:
        return Markup(f"<{name}{written}/>")
    return Markup(f"<{name}{written}>{inside}</{name}>")


def joined(content: Content) -> Markup:
    if isinstance(content, str):
        return as_text(content)
    return Markup("".join(map(joined, content or ())))


def as_text(text: str) -> Markup:
    """Control characters are spelt out, since XML cannot hold them and a reader cannot see them."""
    if isinstance(text, Markup):
        return text
    return escape("\n".join(map(printable, text.split("\n"))))


def coordinate(value: float) -> str:
    return f"{round(value, 1) + 0.0:.1f}".removesuffix(".0")


def polyline(points: Iterable[tuple[float, float]]) -> str:
    """The `d` of a path through these points."""
    return "M" + "L".join(f"{coordinate(x)} {coordinate(y)}" for x, y in points)


def _value(value: str | float) -> str:
    return as_text(value) if isinstance(value, str) else coordinate(value)
