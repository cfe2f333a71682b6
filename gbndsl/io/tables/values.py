"""Python's own values as names, states and numbers, read as a frame's headers and cells are."""

from __future__ import annotations

import datetime
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from gbndsl.io.tables.numbers import NumberReader
from gbndsl.io.tables.sheet import Coded, trimmed, unescaped
from gbndsl.io.tables.states import StateReader
from gbndsl.model.dataset import MISSING_STATE

_ONE_CELL = np.zeros(1, dtype=np.int32)


def is_missing(value: Any) -> bool:
    """None, pandas' NA, and what differs from itself: NaN and NaT."""
    if value is None or value is np.ma.masked:
        return True
    pandas = sys.modules.get("pandas")
    if pandas is not None and value is pandas.NA:
        return True
    differs = value != value
    return isinstance(differs, bool | np.bool_) and bool(differs)


def unboxed(value: Any) -> Any:
    """A numpy scalar as Python's value. Its own `item` would turn nanoseconds into an integer."""
    if isinstance(value, np.datetime64 | np.timedelta64) and isinstance(value.item(), int):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value.item() if isinstance(value, np.generic) else value


def header_text(label: Any) -> str:
    """The text that a column's label stands for."""
    return str(tuple(map(unboxed, label)) if isinstance(label, tuple) else label)


def cell_label(value: Any) -> str:
    """The text that a cell stands for; empty if it is missing."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = unboxed(value)
    return str(value).upper() if isinstance(value, bool | np.bool_) else str(value)


def names_for(label: Any) -> Iterator[str]:
    """The names that a column's label may stand for, the closest first."""
    yield (text := header_text(label))
    yield unescaped(trimmed(text))
    if isinstance(label, Real) and not isinstance(label, bool) and float(label).is_integer():
        yield from (f"{float(label):.0f}", f"{float(label):.1f}")


def number_of(value: Any) -> float | None:
    """NaN if the value is missing, and None if it is no finite number."""
    if isinstance(value, str):
        numbers, unreadable = NumberReader("").read_marked(Coded([value], _ONE_CELL))
        return None if unreadable[0] else float(numbers[0])
    if is_missing(value):
        return math.nan
    try:
        return float(value) if math.isfinite(value) else None
    except (TypeError, OverflowError):
        return None


class StateFinder:
    """Finds the state that a value stands for."""

    def __init__(self, states: Sequence[str]) -> None:
        self._states = states
        self._reader = StateReader("", states, is_text_file=False)

    def find(self, value: Any) -> int | None:
        """The state's index, `MISSING_STATE` for a missing value, or None for any other."""
        for label in self._labels(value):
            code = int(self._reader.read(Coded([label], _ONE_CELL))[0][0])
            if code >= MISSING_STATE:
                return code
        return None

    def _labels(self, value: Any) -> Iterator[str]:
        """The value's own text, then that of equal values of other types."""
        yield cell_label(value)
        value = unboxed(value)
        if isinstance(value, int | float) and value in (0, 1):
            yield from (cell_label(bool(value)), str(int(value)))
        elif isinstance(value, float):
            with np.errstate(over="ignore"):
                narrow = np.float32(value)
            yield from [str(narrow), str(value)] * (float(narrow) == value)
        elif isinstance(value, bytes):
            yield value.decode("utf-8", "replace")
        elif isinstance(value, datetime.date):
            instant = instant_of(value.isoformat())
            yield from (state for state in self._states if instant_of(state) == instant)
        elif isinstance(value, datetime.timedelta) and "pandas" in sys.modules:
            yield str(sys.modules["pandas"].Timedelta(value))


def instant_of(text: str) -> datetime.datetime | None:
    """The time that ISO text such as 2020-01-31 or 2020-01-31 12:00:00 names."""
    if text[4:5] == text[7:8] == "-":
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(text)
    return None
