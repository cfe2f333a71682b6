"""Blocks as an HTML fragment. Users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from gbndsl.report.blocks import Block, Code, Grid, Heading


def render_fragment(blocks: Iterable[Block]) -> str:
    return f'<div class="gbnc">{"".join(map(_element, blocks))}</div>'


def _element(block: Block) -> str:
    if isinstance(block, Heading):
        badge = f"{block.status.upper()} " if block.status else ""
        return f"<p><strong>{badge}{escape(block.text)}</strong> {escape(block.place)}</p>"
    if isinstance(block, Grid):
        return _table(block)
    tag = "pre" if isinstance(block, Code) else "p"
    return f"<{tag}>{escape(block.text)}</{tag}>"


def _table(grid: Grid) -> str:
    header = "".join(f"<th>{escape(column.header)}</th>" for column in grid.columns)
    rows = "".join(
        "<tr>" + "".join(f"<td>{escape(text)}</td>" for text in row) + "</tr>"
        for row in zip(*(column.texts for column in grid.columns), strict=True)
    )
    caption = f"<caption>{escape(grid.title)}</caption>" if grid.title else ""
    more = f"<p>... and {grid.omitted:,} more</p>" if grid.omitted else ""
    return f"<table>{caption}<thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>{more}"
