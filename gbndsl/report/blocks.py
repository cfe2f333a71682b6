"""A report as headings, sentences and tables, which text, Markdown and HTML each draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gbndsl.diagnostics import printable
from gbndsl.model import Table

Status: TypeAlias = Literal["", "pass", "fail", "skip", "waived"]

_HEADERS = {"kl": "KL", "kl_refit": "KL refitted"}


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


class Grid(NamedTuple):
    title: str
    columns: list[Cells]
    omitted: int = 0


Block: TypeAlias = Heading | Sentence | Code | Grid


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


def grid_of(table: Table, most: int | None, total: int | None = None) -> Grid:
    """The first rows of a table, which may itself be the start of `total` rows."""
    shown = table[:most]
    columns = [
        Cells(printable(_HEADERS.get(key, key)), list(map(show_value, cells)), _is_numeric(cells))
        for key, cells in shown.as_lists().items()
    ]
    return Grid(printable(table.title), columns, (total or len(table)) - len(shown))


def _is_numeric(cells: Sequence[Any]) -> bool:
    present = [cell for cell in cells if cell is not None]
    return all(isinstance(cell, int | float) and not isinstance(cell, bool) for cell in present)
