"""One question at every point of a `vary` grid, gathered into one result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gbndsl.analysis.scenarios import Point, points_of
from gbndsl.compiler.program import Assertion, Axis
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from gbndsl.model import Result, Table
from gbndsl.model.results import Column, marginals_table, unused_key

_BYTES_PER_CELL = 64


class Grid:
    def __init__(self, axes: Sequence[Axis], answer_at: Callable[[Point], Result]) -> None:
        self._axes = axes
        self._answer_at = answer_at
        self._shape = [axis.count for axis in axes]
        self._coordinates: dict[str, Any] = {}
        for axis, positions in zip(axes, np.indices(self._shape), strict=True):
            values = np.array([axis.value(position) for position in range(axis.count)])
            self._coordinates[unused_key(axis.label, self._coordinates)] = values[positions.ravel()]

    def numbers(self, assertion: Assertion | None) -> Result:
        """For a function that gives a number or a truth. An assertion's value is its worst."""
        values: list[Any] = []
        assignments: dict[str, list[str]] = {}
        common: dict[str, None] = {}
        for number, point in enumerate(points_of(self._axes)):
            last = self._at(number, point)
            values.append(last.value)
            common = _shared_notes(common, last, number)
            for node, state in (last.assignment or {}).items():
                assignments.setdefault(node, []).append(state)
        columns: dict[str, Column] = {**self._coordinates, "value": values}
        for node, states in assignments.items():
            columns[unused_key(node, columns)] = states
        facts = {key: value for key, value in last.facts.items() if key == "direction"}
        result = Result(unit=last.unit, rows=Table(columns), axes=tuple(self._coordinates))
        if assertion:
            return self._judged(result._replace(facts=facts), assertion, values, tuple(common))
        return result._replace(facts=facts, notes=(*common, *self._range(values)))

    def tables(self) -> Result:
        """For a function that gives a table: every point's rows, each led by its coordinates."""
        columns: dict[str, list[Any]] = {}
        counts: list[int] = []
        common: dict[str, None] = {}
        for number, point in enumerate(points_of(self._axes)):
            last = self._at(number, point)
            table = (
                marginals_table(last.nodes) if last.nodes is not None else last.rows or Table({})
            )
            cells = math.prod(self._shape) * len(table) * (len(table.columns) + len(self._axes))
            limits.require_memory(cells * _BYTES_PER_CELL, "this table at every point of the grid")
            for key, column in table.as_lists().items():
                columns.setdefault(key, []).extend(column)
            counts.append(len(table))
            common = _shared_notes(common, last, number)
        leading = {key: np.repeat(values, counts) for key, values in self._coordinates.items()}
        rest = {unused_key(key, leading): column for key, column in columns.items()}
        facts = {key: value for key, value in last.facts.items() if key == "approximate"}
        return Result(unit=last.unit, rows=Table(leading | rest), facts=facts, notes=tuple(common))

    def _at(self, number: int, point: Point) -> Result:
        try:
            return self._answer_at(point)
        except GbnError as error:
            raise error.reworded(after=f" (at {self._describe(number)})") from None

    def _point(self, number: int) -> dict[str, float]:
        return {label: float(values[number]) for label, values in self._coordinates.items()}

    def _describe(self, number: int) -> str:
        return ", ".join(f"{label} = {value:.12g}" for label, value in self._point(number).items())

    def _range(self, values: list[Any]) -> list[str]:
        if isinstance(values[0], bool):
            return []
        return [
            f"{word} {values[number]:.6g} at {self._describe(int(number))}."
            for word, number in (("Smallest:", np.argmin(values)), ("Largest:", np.argmax(values)))
        ]

    def _judged(
        self, result: Result, assertion: Assertion, values: list[Any], notes: tuple[str, ...]
    ) -> Result:
        worst = int(np.argmax([assertion.badness(value) for value in values]))
        failing = sum(not assertion.holds(value) for value in values)
        count = f"Fails at {failing:,} of" if failing else "Holds at all"
        note = f"{count} {len(values):,} points; the worst is {self._describe(worst)}."
        facts = {"worst": self._point(worst), "points": len(values), "failing": failing}
        return result._replace(
            value=values[worst],
            facts={**result.facts, **facts},
            notes=(note, *notes) if failing else (note,),
        )


def _shared_notes(so_far: dict[str, None], result: Result, number: int) -> dict[str, None]:
    """A note is kept if it is true of every point."""
    return {note: None for note in result.notes if number == 0 or note in so_far}
