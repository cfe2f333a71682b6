"""Blocks and results as HTML, for a page or a notebook. Users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate

from markupsafe import Markup

from gbndsl.compiler.program import Assertion
from gbndsl.model import Result
from gbndsl.report.blocks import Block, Cells, Code, Heading, TableBlock
from gbndsl.report.layout import USUAL_ROWS, RowLimits, result_blocks
from gbndsl.report.markup import joined, tag
from gbndsl.report.pictures.bars import bars_for


def render_fragment(blocks: Iterable[Block]) -> str:
    return str(tag("div", map(element, blocks), class_="gbnc"))


def render_result(
    result: Result, assertion: Assertion | None = None, limits: RowLimits = USUAL_ROWS
) -> Markup:
    """With the chart that suits it. The assertion tells at which points of a grid it fails."""
    heading, *blocks = result_blocks(result, limits)
    parts = [element(each, result.function) for each in blocks]
    if result.axes and result.rows:
        from gbndsl.report.pictures.surfaces import grid_figure

        parts = [
            tag("details", tag("summary", "Values"), part)
            if isinstance(block, TableBlock)
            else part
            for block, part in zip(blocks, parts, strict=True)
        ]
        parts.insert(0, grid_figure(result, assertion))
    return tag("div", element(heading), parts, class_="gbnc result")


def element(block: Block, function: str = "") -> Markup:
    if isinstance(block, Heading):
        return _heading(block)
    if isinstance(block, TableBlock):
        return _table(block, function)
    return tag("pre" if isinstance(block, Code) else "p", block.text)


def _heading(heading: Heading) -> Markup:
    status = heading.status
    badge = [tag("span", status.upper(), class_=f"status {status}"), " "] if status else None
    place = [" ", tag("small", heading.place)] if heading.place else None
    text = tag("strong", heading.text)
    return tag("p", badge, text, place, class_="title" if heading.level == 1 else "answer")


def _table(grid: TableBlock, function: str) -> Markup:
    headers = [tag("th", each.header, scope="col", class_=_kind(each)) for each in grid.columns]
    columns = [list(_cells(each)) for each in grid.columns]
    if bars := bars_for(grid, function):
        headers.append(tag("th", bars.header, scope="col", class_="bars"))
        columns.append([tag("td", each, class_="bars") for each in bars.cells])
    table = tag(
        "table",
        tag("caption", grid.title) if grid.title else None,
        tag("thead", tag("tr", headers)),
        tag("tbody", (tag("tr", row) for row in zip(*columns, strict=True))),
    )
    more = tag("p", f"... and {grid.omitted:,} more") if grid.omitted else None
    key = tag("p", bars.key) if bars and bars.key else None
    return joined([tag("div", table, class_="table"), more, key])


def _cells(column: Cells) -> Iterator[Markup]:
    texts: Iterable[str] = column.texts
    if column.header == "node":  # a name stands once in text, but rows here can be sorted apart
        texts = accumulate(texts, lambda above, text: text or above)
    return (tag("td", text, class_=_kind(column)) for text in texts)


def _kind(column: Cells) -> str | None:
    return "number" if column.numeric else None
