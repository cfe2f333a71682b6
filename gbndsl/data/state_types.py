"""States, which are text, as the values that a frame holds."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from gbndsl.data.values import StateFinder, instant_of

_TRUTHS = {"FALSE": False, "TRUE": True}


def plain_values(states: Sequence[str], any_case: bool = True) -> list[Any]:
    """Truth values, integers, floats, dates or times if every state is the usual text of one.

    So 007 and 1.50 stay text. Unless `any_case`, so do true and True, which `learn` would not
    spell that way again.
    """
    truth = (lambda state: _TRUTHS.get(state.upper())) if any_case else _TRUTHS.get
    readers: list[Callable[[str], Any]] = [truth, _integer, _float, _date, _time]
    for read in readers:
        with suppress(ValueError):
            values = list(map(read, states))
            if None not in values and len(set(values)) == len(values):
                return _in_one_zone(values) if read is _time else values
    return list(states)


def _integer(state: str) -> int | None:
    value = int(state)
    return value if str(value) == state and abs(value) < 2**63 else None


def _float(state: str) -> float | None:
    value = float(state)
    is_usual = state in (repr(value), repr(value).removesuffix(".0"))
    return value if is_usual and math.isfinite(value) else None


def _date(state: str) -> datetime.date | None:
    value = datetime.date.fromisoformat(state)
    return value if str(value) == state else None


def _time(state: str) -> datetime.datetime | None:
    value = instant_of(state)
    if value is None or state not in (str(value), value.isoformat(" ", "microseconds")):
        return None
    return value


def _in_one_zone(times: list[datetime.datetime]) -> list[datetime.datetime]:
    """A column has one time zone, or none."""
    if not any(time.tzinfo for time in times):
        return times
    if not all(time.tzinfo for time in times):
        raise ValueError("some of the times have no zone")
    return [time.astimezone(datetime.UTC) for time in times]


def values_like(states: Sequence[str], cells: Iterable[Any]) -> dict[int, Any]:
    """The value of each state, by its index, that a column with these distinct cells could hold.

    It is the first cell that stands for the state, or else a new value of the cells' type.
    """
    finder, found, example = StateFinder(states), dict[int, Any](), None
    for cell in cells:
        code = finder.find(cell)
        if code is None:
            example = cell if example is None else example
        elif code >= 0:
            found.setdefault(code, cell)
        if len(found) == len(states):
            return found
    kind = type(next(iter(found.values()), example))
    for code, state in enumerate(states):
        if code not in found:
            for value in _of_type(kind, state):
                if finder.find(value) == code:
                    found[code] = value
    return found


def _of_type(kind: Any, state: str) -> list[Any]:
    """The values of a type that the state might stand for."""
    if kind is bool:
        return [False, True]
    if issubclass(kind, str | int | float) or kind.__module__ != "builtins":
        with suppress(ValueError, TypeError, ArithmeticError):
            return [(kind.fromisoformat if kind.__module__ == "datetime" else kind)(state)]
    return []
