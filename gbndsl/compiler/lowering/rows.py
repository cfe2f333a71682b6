"""Matching labelled rows to the configurations of a node's parents, and checking their sums."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, product
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.compiler.lowering.mistakes import DraftMistakes
from gbndsl.core import limits
from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.diagnostics import Diagnostic, GbnError, Span, Suggester
from gbndsl.core.names import and_more, counted, spell, spell_list, spell_state
from gbndsl.model.discrete import require_table_size
from gbndsl.model.draft import Layout

if TYPE_CHECKING:
    from gbndsl.syntax.statements import AttributeRow, Name, Row

_MISSING_SHOWN = 3
SMALL_TABLE = 10_000  # cells, up to which a table does not count against the memory budget
LARGEST_MISS = 0.01  # else 0.3, 0.3, 0.3 would pass for thirds
_DOUBLE = 8 * sys.float_info.epsilon
_SINGLE = 2.0**-24
_MOST_DIGITS = 13  # a number with more, such as 1/3, was not rounded
_POWERS = 10.0 ** np.arange(_MOST_DIGITS)
_CELLS_AT_ONCE = 2**12
_PRINTED_DIGITS = 6  # what C's %g keeps, before it drops the zeros at the end


class States:
    """One node's states, for looking up labels."""

    def __init__(self, node: str, states: Sequence[str]) -> None:
        self.node = node
        self.names = tuple(dict.fromkeys(states))
        self.index = {state: position for position, state in enumerate(self.names)}
        self.is_sound = 0 < len(self.names) == len(states)
        self._suggester = Suggester(self.names, f"states of {spell(node)}")

    def find(self, label: Name, mistakes: DraftMistakes) -> int | None:
        position = self.index.get(label.text)
        if position is None:
            message = f"{spell(self.node)} has no state {spell_state(label.text)}"
            mistakes.add(message, label.span, self._suggester.hint(label.text))
        return position


Known = Mapping[str, States | None]
"""The states of each discrete node; None where they are themselves in doubt."""


def fit_in_memory(
    declarations: Iterable[tuple[Name, Sequence[Name], int]], known: Known, mistakes: DraftMistakes
) -> bool:
    """A few `else` rows can stand for any amount of memory, so all tables are sized up first.

    Each declaration is its child, its discrete parents and the width of a row.
    """
    total = 0
    for child, given, width in declarations:
        count = 1
        for parent in given[: limits.TABLE_AXES]:
            count *= len(states.names) if (states := known.get(parent.text)) else 0
        if SMALL_TABLE < count * width <= limits.TABLE_CELLS:
            total += 8 * count * (width + 1)
            if not within_budget(total, child.text, child.span, mistakes):
                return False
    return True


def within_limit(
    name: str, shape: Sequence[int], span: Span | None, mistakes: DraftMistakes
) -> bool:
    try:
        require_table_size(name, shape)
    except GbnError as error:
        mistakes.found += error.at(span).diagnostics
        return False
    return True


def within_budget(total: int, name: str, span: Span | None, mistakes: DraftMistakes) -> bool:
    try:
        limits.require_memory(total, f"holding the tables as far as that of {spell(name)}")
    except GbnError as error:
        hint = "give the largest nodes fewer parents, or raise the budget with --memory"
        mistakes.add(error.reason, span, hint)
        return False
    return True


def lay_out(
    child: Name,
    given: Sequence[Name],
    rows: Sequence[Row | AttributeRow] | None,
    width: int,
    known: Known,
    mistakes: DraftMistakes,
) -> Layout:
    """`rows` is None where one row holds throughout. A row has `width` numbers."""
    axes = [known.get(parent.text) if parent.text != child.text else None for parent in given]
    if len({parent.text for parent in given}) < len(given):
        return Layout(None)
    sound = [states for states in axes if states is not None]
    shape = [len(states.names) for states in sound]
    if rows and len(sound) == len(axes) and _are_in_order(rows, sound, math.prod(shape)):
        fits = within_limit(child.text, (*shape, width), child.span, mistakes)
        return Layout(np.arange(len(rows)).reshape(shape) if fits else None)
    before = len(mistakes.found)
    placed, otherwise = _place_rows(given, axes, rows or (), mistakes)
    if len(sound) < len(axes):
        return Layout(None)
    if not within_limit(child.text, (*shape, width), child.span, mistakes):
        return Layout(None)
    owners = np.full(math.prod(shape), 0 if rows is None else otherwise, dtype=np.int64)
    owners[list(placed)] = list(placed.values())
    if rows is not None and otherwise < 0 and len(placed) < len(owners):
        # A row with a wrong or repeated label was probably meant to be a missing one.
        if len(owners) - len(placed) > len(mistakes.found) - before:
            _report_missing(child, sound, owners, mistakes)
        return Layout(None)
    if rows and otherwise >= 0 and len(placed) == len(owners):
        message, hint = "`else` covers no row, since all are listed", "remove it"
        mistakes.found.append(Diagnostic(message, rows[otherwise].span, hint, severity="warning"))
    return Layout(owners.reshape(shape), otherwise)


def _are_in_order(rows: Sequence[Row | AttributeRow], axes: Sequence[States], count: int) -> bool:
    """Whether every configuration has its row, the last parent moving fastest, as is usual."""
    if len(rows) != count or {
        len(row.labels) if row.labels is not None else -1 for row in rows
    } != {len(axes)}:
        return False
    written = [label.text for row in rows for label in row.labels or ()]
    return written == list(chain.from_iterable(product(*[states.names for states in axes])))


def _place_rows(
    given: Sequence[Name],
    axes: Sequence[States | None],
    rows: Sequence[Row | AttributeRow],
    mistakes: DraftMistakes,
) -> tuple[dict[int, int], int]:
    """The row written for each configuration, and the `else` row or -1."""
    placed: dict[int, int] = {}
    otherwise = -1
    for position, row in enumerate(rows):
        if row.labels is None:
            if otherwise >= 0:
                first = rows[otherwise].span
                mistakes.twice("there are two `else` rows", row.span, first, "keep one of them")
            otherwise = position
        elif len(row.labels) != len(axes):
            mistakes.add(
                f"this row names {counted(len(row.labels), 'state')}, "
                f"for {counted(len(axes), 'parent')}",
                row.span,
                f"name one state of each of {spell_list(parent.text for parent in given)}",
            )
        elif (configuration := _configuration(row.labels, axes, mistakes)) in placed:
            labels = ", ".join(spell_state(label.text) for label in row.labels)
            first = rows[placed[configuration]].span
            hint = "keep one of the two, or correct its labels"
            mistakes.twice(f"the row `{labels}` is given twice", row.span, first, hint)
        elif configuration >= 0:
            placed[configuration] = position
    return placed, otherwise


def _configuration(
    labels: Sequence[Name], axes: Sequence[States | None], mistakes: DraftMistakes
) -> int:
    """-1 if a label is wrong, or cannot be checked."""
    configuration, sound = 0, True
    for label, states in zip(labels, axes, strict=True):
        if states is None or (state := states.find(label, mistakes)) is None:
            sound = False
        else:
            configuration = configuration * len(states.names) + state
    return configuration if sound else -1


def _report_missing(
    child: Name, axes: Sequence[States], owners: Ints, mistakes: DraftMistakes
) -> None:
    missing = np.flatnonzero(owners < 0)
    shape = [len(states.names) for states in axes]
    shown = []
    for configuration in missing[:_MISSING_SHOWN].tolist():
        chosen = zip(axes, np.unravel_index(configuration, shape), strict=True)
        shown.append("`" + ", ".join(spell_state(states.names[at]) for states, at in chosen) + "`")
    more = and_more(len(missing) - len(shown))
    mistakes.add(
        f"{spell(child.text)} has no row for {', '.join(shown)}{more}",
        child.span,
        f"add a row for each combination of {spell_list(states.node for states in axes)}, "
        "or an `else` row for the rest",
    )


def rounding(state_count: int) -> float:
    """How far from 1 the sum of a normalised row can be. Such a row is left as it is."""
    return 2 * (state_count + 2) * sys.float_info.epsilon


def sums_to_one(rows: Floats) -> Bools:
    """For each row of entries that are not negative, whether it can be a rounded distribution.

    A row is rounded as a whole, to d decimals or to s significant digits: the most that any
    entry shows, without zeros at its end. An entry x = m 10^e, with 1 <= m < 10, has then moved
    by up to h = max(10^-d, 10^(e + 1 - s)) / 2, and the row passes if |sum(x) - 1| < sum(h).
    """
    misses = np.abs(rows.sum(axis=1) - 1)
    noise = rounding(rows.shape[1])
    passes: Bools = misses <= noise
    doubtful = np.flatnonzero(~passes & (misses <= LARGEST_MISS + noise))
    step = _CELLS_AT_ONCE // (rows.shape[1] + 1) + 1
    for start in range(0, len(doubtful), step):
        some = doubtful[start : start + step]
        passes[some] = _are_rounded(rows[some].astype(np.float64).tobytes(), len(some))
    return passes


@lru_cache(maxsize=64)  # large networks repeat their tables, as in each time slice
def _are_rounded(entries: bytes, row_count: int) -> Bools:
    rows = np.frombuffer(entries).reshape(row_count, -1)
    width, excess = rows.shape[1], rows.sum(axis=1) - 1
    exponents = np.floor(np.log10(np.where(rows > 1e-290, rows, 1) * (1 + _DOUBLE)))
    mantissas = rows / 10**exponents
    digits = _digits(mantissas, _DOUBLE)
    last_place = np.where(digits > 0, 10 ** (exponents + 1 - digits), 0)
    gaps = np.abs(rows.astype(np.float32) - rows)
    is_single = (gaps <= last_place / 2 + _DOUBLE * rows + 1e-37).all(axis=1)
    # Single precision prints 0.33 as 0.330000013.
    if is_single.any():
        digits[is_single] = _digits(mantissas[is_single], 1.1 * _SINGLE)

    decimals = np.where(digits > 0, digits - 1 - exponents, 0)
    row_decimals = decimals.max(axis=1, keepdims=True)
    row_digits = digits.max(axis=1, keepdims=True)
    # Nobody rounds to under three significant digits: 0.9, 0.09, 0.001 is a mistake.
    row_digits[row_digits < 3] = _PRINTED_DIGITS
    is_over = excess[:, None] > 0
    # What was rounded up to a power of ten lay in the decade below.
    decades = exponents - (is_over & (np.abs(mantissas - 1) <= _DOUBLE))
    moves = np.maximum(10**-row_decimals, (rows > 0) * 10 ** (decades + 1 - row_digits)) / 2
    moves[(digits == 0) | (is_over & (rows == 0))] = 0
    # Rows of two decimals are typed, and there 0, 0.5 or 1 means just that.
    moves[(row_decimals <= 2) & (decimals < 2)] = 0

    reach, noise = moves.sum(axis=1), rounding(width)
    reach += (is_single & (np.abs(excess) < 5e-6)) * (width + 1) * _SINGLE
    # At the very limit, every entry was a tie. That is likely for binary fractions, such as 1/16
    # and 15/16, and happens among long numbers. In 0.002, 0.999 a slip is likelier.
    halves = (rows - moves) * 2 ** (np.minimum(row_decimals, _MOST_DIGITS) + 1)
    ties_are_likely = (np.abs(halves - np.rint(halves)) < 1e-9).all(axis=1)
    ties_are_likely |= ((row_decimals >= 4) & (digits >= 2)).all(axis=1)
    return np.asarray(np.abs(excess) < reach + np.where(ties_are_likely, noise, -noise))


def _digits(mantissas: Floats, tolerance: float) -> Ints:
    """The fewest significant digits that give each number within a relative error; 0 if none."""
    scaled = np.multiply.outer(_POWERS, mantissas)
    is_whole = np.abs(scaled - np.rint(scaled)) <= tolerance * scaled
    return np.where(is_whole.any(axis=0), is_whole.argmax(axis=0) + 1, 0)
