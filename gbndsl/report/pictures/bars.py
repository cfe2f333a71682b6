"""Charts that stand in a table, a bar to a row, so that they sort with it and no label is cut."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from markupsafe import Markup

from gbndsl.report.blocks import TableBlock
from gbndsl.report.markup import Content, tag
from gbndsl.report.pictures.style import CAPTION, MINUS, SIGNS

_Numbers = Mapping[str, list[float]]
_MEASURES = ("share", "KL", "own KL", "information", "probability")
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_UP, _DOWN = SIGNS["positive"], SIGNS["negative"]


class Bars(NamedTuple):
    """A further column for a table, and a sentence on how to read it."""

    header: str
    cells: list[Markup]
    key: Content = None


def bars_for(grid: TableBlock, function: str = "") -> Bars | None:
    """The chart that suits a table of this function's, if there is one."""
    numbers = {
        column.header: [float(text or 0) for text in column.texts]
        for column in grid.columns
        if column.numeric and any(column.texts)
    }
    draw, needs = _CHARTS.get(function, (None, set()))
    if draw and needs <= numbers.keys():
        return draw(numbers)
    measure = next((each for each in _MEASURES if each in numbers), None)
    if measure is None or len(numbers[measure]) < 2:
        return None
    values = numbers[measure]
    lengths = values if measure == "probability" else _scaled(values)
    return Bars("", [strip(bar(0, abs(each), _UP if each > 0 else _DOWN)) for each in lengths])


def strip(*shapes: Content) -> Markup:
    """As wide as its cell, so the shapes in it are placed by percentages."""
    return tag("svg", shapes, width="100%", height=14, aria_hidden="true")


def bar(start: float, end: float, colour: str, y: float = 2, height: float = 10) -> Markup | None:
    if start == end:
        return None
    x, width = _percent(min(start, end)), _percent(max(0.004, abs(end - start)))
    return tag("rect", x=x, y=y, width=width, height=height, rx=1.5, fill=colour)


def swatch(colour: str) -> Markup:
    square = tag("rect", width=10, height=10, rx=2, fill=colour)
    return tag("svg", square, width=14, height=10, aria_hidden="true")


def _tornado(numbers: _Numbers) -> Bars:
    slopes = [key for key in numbers if key not in ("current", "effect")]
    cells = []
    for row, length in enumerate(_scaled(numbers["effect"])):
        slope = next((numbers[key][row] for key in slopes if numbers[key][row]), 1.0)
        reach = math.copysign(length / 2, slope)
        cells.append(strip(bar(0.5, 0.5 + reach, _UP), bar(0.5, 0.5 - reach, _DOWN), _rule(0.5)))
    side = f" Its side follows {', or where that is 0, '.join(slopes[:2])}."
    key = [swatch(_UP), "parameter raised, ", swatch(_DOWN), "lowered. "]
    key += ["Each bar is as long as the effect.", side * (len(slopes) > 1)]
    return Bars("target falls | target rises", cells, key)


def _intervals(numbers: _Numbers) -> Bars:
    rows = list(zip(numbers["low"], numbers["current"], numbers["high"], strict=True))
    if all(0 <= low <= high <= 1 for low, _, high in rows):
        cells = [strip(_track(), bar(low, high, _UP), _rule(now)) for low, now, high in rows]
        return Bars("from 0 to 1", cells, "The mark is the current value.")
    moves = [[(end - now) / (abs(now) or 1.0) for end in (low, high)] for low, now, high in rows]
    widest = max((abs(move) for pair in moves for move in pair if math.isfinite(move)), default=1)
    scale = next((each for each in _SCALES if each >= widest), 1.0)
    cells = []
    for pair in moves:
        ends = [0.5 + move / scale / 2 for move in pair]
        start, end = (min(max(each, 0.0), 1.0) for each in ends)
        beyond = [_break(at) for at, cut in ((0.03, ends[0] < 0), (0.97, ends[1] > 1)) if cut]
        cells.append(strip(_track(), bar(start, end, _UP), beyond, _rule(0.5)))
    key = (
        "The mark is the current value, and the scale is in percent of it (of 1, if it is 0). "
        "A bar with a break runs on beyond the scale."
    )
    return Bars(f"from {MINUS}{scale:.0%} to +{scale:.0%}", cells, key)


_CHARTS: dict[str, tuple[Callable[[_Numbers], Bars] | None, set[str]]] = {
    "sensitivity": (_tornado, {"effect"}),
    "tolerance": (_intervals, {"low", "current", "high"}),
}


def _scaled(values: list[float]) -> list[float]:
    """The largest finite value fills the cell, as does infinity."""
    top = max((abs(each) for each in values if math.isfinite(each)), default=0.0) or 1.0
    return [min(max(each / top, -1.0), 1.0) for each in values]


def _rule(at: float) -> Markup:
    return tag("line", x1=_percent(at), x2=_percent(at), y2=14, stroke="currentColor")


def _break(at: float) -> Markup:
    return tag("rect", x=_percent(at - 0.007), y=2, width="1.4%", height=10, fill="#fff")


def _track() -> Markup | None:
    return bar(0, 1, CAPTION, 6.5, 1)


def _percent(share: float) -> str:
    return f"{round(100 * share, 1):g}%"
