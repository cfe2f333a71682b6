"""A report as headings, sentences and tables, drawn as text or Markdown. Users' text stays text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gbndsl.core.diagnostics import (
    Diagnostic,
    Paint,
    display_width,
    printable,
    render_diagnostic,
    unpainted,
)
from gbndsl.model import Table

Status: TypeAlias = Literal["", "pass", "fail", "skip", "waived"]
_HEADERS = {"kl": "KL", "kl_refit": "KL refitted"}
_INDENT = "  "
_BADGES = {
    "pass": ("PASS", "good"),
    "fail": ("FAIL", "error"),
    "skip": ("SKIP", "warning"),
    "waived": ("WAIVED", "warning"),
}
_MARKDOWN_BADGES = {"": "", "pass": "✅ ", "fail": "❌ ", "skip": "⏭️ ", "waived": "⚠️ "}
_MARKUP = re.compile(r"[\\`*_\[\]|~$!]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Hosts turn these into mentions, references and links even when escaped; a word joiner stops it.
_AUTOLINK = re.compile(r"(@|#|:(?=//)|www(?=\.))", re.IGNORECASE)


class Heading(NamedTuple):
    """Level 1 is a file or a closing verdict, level 2 one answer."""

    text: str
    status: Status = ""
    level: int = 2
    place: str = ""


class Sentence(NamedTuple):
    text: str


class Code(NamedTuple):
    """Lines to show exactly, such as one to paste into a file."""

    text: str


class Cells(NamedTuple):
    header: str
    texts: list[str]
    numeric: bool


class TableBlock(NamedTuple):
    title: str
    columns: list[Cells]
    omitted: int = 0


Block: TypeAlias = Heading | Sentence | Code | TableBlock


def show_number(value: float, digits: int = 6) -> str:
    if math.isfinite(value) and 10**digits <= abs(value) < 1e12:
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"  # adding 0 turns -0 into 0


def show_value(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float):
        return show_number(value)
    if isinstance(value, list | tuple):
        return ", ".join(map(show_value, value))
    return printable(str(value))


def grid_of(table: Table, most: int | None, total: int | None = None) -> TableBlock:
    """The first rows of a table, which may itself be the start of `total` rows."""
    shown = table[:most]
    columns = [
        Cells(printable(_HEADERS.get(key, key)), list(map(show_value, cells)), _is_numeric(cells))
        for key, cells in shown.as_lists().items()
    ]
    return TableBlock(printable(table.title), columns, (total or len(table)) - len(shown))


def _is_numeric(cells: Sequence[Any]) -> bool:
    present = [cell for cell in cells if cell is not None]
    return all(isinstance(cell, int | float) and not isinstance(cell, bool) for cell in present)


def render_text(blocks: Iterable[Block], paint: Paint = unpainted) -> str:
    lines: list[str] = []
    previous: Block | None = None
    for block in blocks:
        if previous is not None and _needs_gap(previous, block):
            lines.append("")
        lines += _lines(block, paint)
        previous = block
    return "\n".join(lines)


def _needs_gap(previous: Block, block: Block) -> bool:
    """One-line answers of a kind stay together, as do sentences; the rest stand apart."""
    if not isinstance(block, Heading):
        return isinstance(previous, TableBlock | Code) or (
            isinstance(block, TableBlock) and not isinstance(previous, Heading)
        )
    if not isinstance(previous, Heading) or 1 in (previous.level, block.level):
        return True
    return bool(previous.status) != bool(block.status)


def _lines(block: Block, paint: Paint) -> Iterator[str]:
    if isinstance(block, Heading):
        yield _heading(block, paint)
    elif isinstance(block, TableBlock):
        yield from (_INDENT + line for line in _grid(block, paint))
    else:
        indent = _INDENT * (2 if isinstance(block, Code) else 1)
        yield from (indent + line for line in block.text.split("\n"))


def _heading(heading: Heading, paint: Paint) -> str:
    place = f"  {paint('at ' + heading.place, 'faint')}" if heading.place else ""
    if not heading.status:
        return paint(heading.text, "strong") + place
    return f"{paint(*_BADGES[heading.status])}  {heading.text}{place}"


def _grid(grid: TableBlock, paint: Paint) -> Iterator[str]:
    if grid.title:
        yield grid.title
    rows = zip(*map(_padded, grid.columns), strict=True)
    for position, row in enumerate(rows):
        line = "  ".join(row).rstrip()
        yield paint(line, "faint") if position == 1 else line
    if grid.omitted:
        yield paint(f"... and {grid.omitted:,} more (--all shows them)", "faint")


def _padded(column: Cells) -> list[str]:
    """The header, a rule and the cells, all of one width."""
    texts = [column.header, *(_on_the_point(column.texts) if column.numeric else column.texts)]
    widths = list(map(display_width, texts))
    widest = max(widths)
    cells = [
        " " * (widest - width) + text if column.numeric else text + " " * (widest - width)
        for text, width in zip(texts, widths, strict=True)
    ]
    return [cells[0], "-" * widest, *cells[1:]]


def _on_the_point(numbers: list[str]) -> list[str]:
    """Pad on the right, so that right-aligned numbers have their units digits in line."""
    tails = [len(text.lstrip("-0123456789")) if text[-1:].isdigit() else 0 for text in numbers]
    longest = max(tails, default=0)
    return [text + " " * (longest - tail) for text, tail in zip(numbers, tails, strict=True)]


def render_markdown(blocks: Iterable[Block], diagnostics: Iterable[Diagnostic] = ()) -> str:
    mistakes = [Code(render_diagnostic(each)) for each in diagnostics]
    return "\n\n".join(map(_paragraph, [*mistakes, *blocks]))


def fenced(text: str) -> str:
    """A block of code that nothing in the text can close."""
    fence = "`" * (1 + max(2, *map(len, re.findall("`*", text))))
    return f"{fence}text\n{text}\n{fence}"


def _paragraph(block: Block) -> str:
    if isinstance(block, Heading):
        place = f" at {_escape(block.place)}" if block.place else ""
        if block.level == 1:
            return f"### {_MARKDOWN_BADGES[block.status]}{_escape(block.text)}{place}"
        return f"{_MARKDOWN_BADGES[block.status]}**{_escape(block.text)}**{place}"
    if isinstance(block, Sentence):
        return _escape(block.text)
    if isinstance(block, Code):
        return fenced(block.text)
    return _table(block)


def _table(grid: TableBlock) -> str:
    columns = [
        [_escape(column.header), "---:" if column.numeric else "---", *map(_escape, column.texts)]
        for column in grid.columns
    ]
    rows = "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    more = f"... and {grid.omitted:,} more" if grid.omitted else ""
    return "\n\n".join(filter(None, (_escape(grid.title), rows, more)))


def _escape(text: str) -> str:
    return _AUTOLINK.sub("\\1\u2060", _MARKUP.sub(r"\\\g<0>", text)).translate(_ENTITIES)
