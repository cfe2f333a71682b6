"""Blocks as aligned plain text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gbndsl.diagnostics.render import Paint, display_width, unpainted
from gbndsl.report.blocks import Block, Cells, Code, Grid, Heading

_INDENT = "  "
_BADGES = {
    "pass": ("PASS", "good"),
    "fail": ("FAIL", "error"),
    "skip": ("SKIP", "warning"),
    "waived": ("WAIVED", "warning"),
}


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
        return isinstance(previous, Grid | Code) or (
            isinstance(block, Grid) and not isinstance(previous, Heading)
        )
    if not isinstance(previous, Heading) or 1 in (previous.level, block.level):
        return True
    return bool(previous.status) != bool(block.status)


def _lines(block: Block, paint: Paint) -> Iterator[str]:
    if isinstance(block, Heading):
        yield _heading(block, paint)
    elif isinstance(block, Grid):
        yield from (_INDENT + line for line in _grid(block, paint))
    else:
        indent = _INDENT * (2 if isinstance(block, Code) else 1)
        yield from (indent + line for line in block.text.split("\n"))


def _heading(heading: Heading, paint: Paint) -> str:
    place = f"  {paint('at ' + heading.place, 'faint')}" if heading.place else ""
    if not heading.status:
        return paint(heading.text, "strong") + place
    return f"{paint(*_BADGES[heading.status])}  {heading.text}{place}"


def _grid(grid: Grid, paint: Paint) -> Iterator[str]:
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
