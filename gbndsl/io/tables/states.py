"""Cells as the states of a discrete node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.core.arrays import AnyArray
from gbndsl.core.diagnostics import Diagnostic, suggest
from gbndsl.core.names import quote, spell, spell_list
from gbndsl.io.tables.numbers import MOST_REPORTED, cell_text, loses_digits
from gbndsl.io.tables.sheet import (
    MISSING_MARKS,
    NUMBER,
    STATE_KEYS,
    BadCell,
    Coded,
    Key,
    RawColumn,
    folded,
    unescaped,
)
from gbndsl.model.dataset import MISSING_STATE

if TYPE_CHECKING:
    import polars as pl

_UNKNOWN = -2
_FEW_LABELS = 5
_PANDAS_MARKS = {"none", "na", "n/a", "null", "nan"}
_TRUTH_PAIRS = (("yes", "no"), ("1", "0"), ("t", "f"), ("y", "n"))


def coded(column: RawColumn) -> Coded:
    """The column's distinct texts, and each cell's index among them."""
    if isinstance(column, Coded):
        return column
    if not isinstance(column, np.ndarray):
        return coded_texts({0: column}, {})[0]
    if column.dtype.kind in "iu" and len(column) and 0 <= column.min() <= column.max() < 256:
        return Coded(list(map(str, range(int(column.max()) + 1))), column)
    values, codes = np.unique(column, return_inverse=True)
    return Coded([number_label(value) for value in values], codes)


def coded_texts(
    columns: Mapping[int, pl.Series], expected: Mapping[int, Sequence[str]]
) -> dict[int, Coded]:
    """Columns of one length, together, since each call into polars has a price.

    Labels start with the `expected` ones. If they cover a column, it is gone through only once.
    """
    if not columns:
        return {}
    import polars as pl

    frame = pl.DataFrame([column.alias(str(at)) for at, column in columns.items()])
    found = _indexed(frame, expected)
    others = [
        at
        for at, column in columns.items()
        if at not in found or np.count_nonzero(found[at].codes < 0) > column.null_count()
    ]
    if others:
        distinct = frame.select(pl.col(list(map(str, others))).drop_nulls().unique().implode())
        labels = {
            at: list(dict.fromkeys([*expected.get(at, ()), *texts]))
            for at, texts in zip(others, distinct.row(0), strict=True)
        }
        found |= _indexed(frame, labels)
    return found


def number_label(value: np.number) -> str:
    return "" if np.isnan(value) else str(value + 0).removesuffix(".0")


def _indexed(frame: pl.DataFrame, labels: Mapping[int, Sequence[str]]) -> dict[int, Coded]:
    """-1 where a cell is empty or none of the labels."""
    import polars as pl

    found = {
        at: Coded(each, _compared(column, each))
        for at, each in labels.items()
        if len(each) <= _FEW_LABELS and not (column := frame[str(at)]).has_nulls()
    }
    if rest := [at for at in labels if at not in found]:
        enums = (pl.col(str(at)).cast(pl.Enum(labels[at]), strict=False) for at in rest)
        indices = frame.select(each.to_physical().cast(pl.Int32).fill_null(-1) for each in enums)
        for at, codes in zip(rest, indices, strict=True):
            found[at] = Coded(labels[at], codes.to_numpy())
    return found


def _compared(column: pl.Series, labels: Sequence[str]) -> AnyArray:
    """A few comparisons take less time than one look-up."""
    codes = np.full(len(column), -1, dtype=np.int8)
    for step, label in enumerate(labels, 1):
        codes += (column == label).to_numpy().view(np.int8) * np.int8(step)
    return codes


class StateReader:
    """A cell is the one state that it matches most strictly; failing that, it may be missing."""

    def __init__(self, name: str, states: Sequence[str], is_text_file: bool) -> None:
        self._is_text_file = is_text_file
        self._name = name
        self._states = states
        self._meanings = {state: at for at, state in enumerate(states) if _is_literal(state)}
        self._has_holes = False
        # pandas.read_csv turns these texts into missing values.
        self._unseen = {at for at, state in enumerate(states) if folded(state) in _PANDAS_MARKS}
        self.spellings = states
        """The labels of the latest column, which the next is likely to have too."""

    def read(self, column: RawColumn) -> tuple[AnyArray, list[BadCell]]:
        """State indices, and the first cell of a few of the texts that are no state."""
        cells = coded(column)
        self.spellings = cells.labels
        for label in cells.labels:
            if label not in self._meanings:
                self._meanings[label] = self._meaning(label)
        meanings = [self._meanings[label] for label in cells.labels]
        codes = _translated(cells.codes, meanings)
        if self._unseen:
            self._unseen = {at for at in self._unseen if not (codes == at).any()}
            self._has_holes |= bool((codes == MISSING_STATE).any())
        if _UNKNOWN not in meanings:
            return codes, []
        rows = np.flatnonzero(codes == _UNKNOWN)
        firsts = np.sort(rows[np.unique(cells.codes[rows], return_index=True)[1]])
        shown = firsts[:MOST_REPORTED].tolist()
        return codes, [self._explain(row, cell_text(cells, row)) for row in shown]

    def warnings(self) -> list[Diagnostic]:
        """A warning if a state seems to have become missing values on its way into a frame."""
        if not self._unseen or not self._has_holes:
            return []
        state = quote(self._states[min(self._unseen)])
        message = f"{spell(self._name)} has missing cells, and none with its state {state}"
        hint = f"pandas reads {state} as missing; give the file's path, or keep_default_na=False"
        return [Diagnostic(message, hint=hint, severity="warning")]

    def _meaning(self, label: str) -> int:
        matches = self._matches(label)
        if len(matches) == 1:
            return matches[0]
        return MISSING_STATE if not matches and folded(label) in MISSING_MARKS else _UNKNOWN

    def _matches(self, label: str) -> list[int]:
        # Our own text files write the state '=a as ''=a, so there '=a is first of all =a.
        readings = (unescaped(label), label)[:: 1 if self._is_text_file else -1]
        for key, states in self._tiers if label else ():
            for text in readings:
                if found := states.get(key(text)):
                    return found
        return []

    @cached_property
    def _tiers(self) -> list[tuple[Key, dict[str, list[int]]]]:
        tiers: list[tuple[Key, dict[str, list[int]]]] = []
        for key in (*STATE_KEYS, _value):
            states = defaultdict(list)
            for index, state in enumerate(self._states):
                states[key(state)].append(index)
            tiers.append((key, states))
        words = list(map(folded, self._states))
        for true, false in _TRUTH_PAIRS:
            if sorted(words) == sorted((true, false)):
                tiers.append((folded, {"true": [words.index(true)], "false": [words.index(false)]}))
        if sorted(words) == ["false", "true"]:
            tiers.append((_value, {"1.0": [words.index("true")], "0.0": [words.index("false")]}))
        return tiers

    def _explain(self, row: int, label: str) -> BadCell:
        if matches := self._matches(label):
            choices = spell_list(self._states[index] for index in matches)
            return BadCell(row, label, f"could be any of {choices}", "spell the state exactly")
        hint = suggest(label.strip(), self._states, "states")
        return BadCell(row, label, f"is not a state of {spell(self._name)}", hint)


def _is_literal(state: str) -> bool:
    """Whether a cell with this very text can stand for no other state."""
    return bool(state) and not state.startswith("'")


def _value(text: str) -> str:
    """The same for 1, 01 and 1.0. With three digits after a comma, the number is in doubt."""
    if not NUMBER.fullmatch(text) or text.strip()[-4:-3] == ",":
        return text
    if loses_digits(text):
        return text.strip().lstrip("+0")
    return repr(float(text.replace(",", ".")) + 0.0)


def _translated(codes: AnyArray, meanings: list[int]) -> AnyArray:
    if meanings == list(range(len(meanings))):
        return codes.astype(np.int32, copy=False)
    if meanings == [1, 0]:  # half of all two-state columns, and quicker than a look-up
        return np.asarray(codes ^ (codes >= 0)).astype(np.int32, copy=False)
    return np.array([*meanings, MISSING_STATE], dtype=np.int32).take(codes)
