"""Runs of numbers in text: read in bulk, placed only when one is wrong, and written exactly."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.diagnostics import GbnError, Span
from gbndsl.names import quote

LocateWord = Callable[[int], Span]

_SAMPLE = 128


def parse_numbers(words: Sequence[str], locate: LocateWord) -> Floats:
    """R's NA reads as NaN, which the caller or the validator deals with."""
    try:
        if len(words) > _SAMPLE and len(set(words[:_SAMPLE])) < _SAMPLE // 2:
            return np.fromiter(map(_Known().__getitem__, words), np.float64, len(words))
        if "_" not in "".join(words):
            return np.array(words, dtype=np.float64)
    except ValueError:
        pass
    return np.array([_number(word, locate, position) for position, word in enumerate(words)])


class _Known(dict[str, float]):
    """Most tables repeat a few numbers, and looking one up is quicker than parsing it."""

    def __missing__(self, word: str) -> float:
        value = self[word] = _float(word)
        return value


def _float(word: str) -> float:
    return float("nan" if word == "NA" else word.replace("_", "?"))  # Python reads 1_0 as ten


def _number(word: str, locate: LocateWord, position: int) -> float:
    try:
        return _float(word)
    except ValueError:
        raise GbnError(
            f"expected a number, found {quote(word[:40])}",
            locate(position),
            "numbers look like 0.25 or 2.5e-1, with a point for the decimals",
        ) from None


def word_locator(span: Span, text: str, word: str = r"\S+") -> LocateWord:
    """Finds the nth word in `span`. `text` is the file's, with comments blanked in place."""
    places: list[tuple[int, int]] = []

    def locate(position: int) -> Span:
        if not places:
            places.extend(each.span() for each in re.compile(word).finditer(text, *span[1:]))
        return Span(span.source, *places[position]) if position < len(places) else span

    return locate


def spell_rows(table: Floats, separator: str = " ") -> list[str]:
    """Each row of a table, in the fewest digits that read back as the same doubles."""
    rows = table.reshape(-1, table.shape[-1]).tolist()
    return [separator.join(map(repr, row)) for row in rows]
