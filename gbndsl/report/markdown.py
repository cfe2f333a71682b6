"""Blocks as Markdown for a pull request. Users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gbndsl.diagnostics import Diagnostic, render_diagnostic
from gbndsl.report.blocks import Block, Code, Grid, Heading, Sentence

_BADGES = {"": "", "pass": "✅ ", "fail": "❌ ", "skip": "⏭️ ", "waived": "⚠️ "}
_MARKUP = re.compile(r"[\\`*_\[\]|~$!]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Hosts turn these into mentions, references and links even when escaped; a word joiner stops it.
_AUTOLINK = re.compile(r"(@|#|:(?=//)|www(?=\.))", re.IGNORECASE)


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
            return f"### {_BADGES[block.status]}{_escape(block.text)}{place}"
        return f"{_BADGES[block.status]}**{_escape(block.text)}**{place}"
    if isinstance(block, Sentence):
        return _escape(block.text)
    if isinstance(block, Code):
        return fenced(block.text)
    return _table(block)


def _table(grid: Grid) -> str:
    columns = [
        [_escape(column.header), "---:" if column.numeric else "---", *map(_escape, column.texts)]
        for column in grid.columns
    ]
    rows = "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
    more = f"... and {grid.omitted:,} more" if grid.omitted else ""
    return "\n\n".join(filter(None, (_escape(grid.title), rows, more)))


def _escape(text: str) -> str:
    return _AUTOLINK.sub("\\1\u2060", _MARKUP.sub(r"\\\g<0>", text)).translate(_ENTITIES)
