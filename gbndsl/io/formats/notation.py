"""Numbers and names in other tools' text: read in bulk, written exactly, renamed if need be."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.core.diagnostics import Diagnostic, GbnError, Span
from gbndsl.core.names import quote, spell
from gbndsl.model.nodes import Nodes

LocateWord = Callable[[int], Span]


def parse_numbers(words: Sequence[str], locate: LocateWord) -> Floats:
    """R's NA reads as NaN, which the caller or the validator deals with."""
    if "_" not in "".join(words):  # Python reads 1_0 as ten
        with suppress(ValueError):
            return np.array(words, dtype=np.float64)
    return np.array([_number(word, locate, position) for position, word in enumerate(words)])


def _number(word: str, locate: LocateWord, position: int) -> float:
    if "_" not in word:
        with suppress(ValueError):
            return float("nan" if word == "NA" else word)
    raise GbnError(
        f"expected a number, found {quote(word[:40])}",
        locate(position),
        "numbers look like 0.25 or 2.5e-1, with a point for the decimals",
    )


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


Repair = Callable[[str], str]
"""Returns a name that the format holds, also with `_2` appended; unchanged if it can."""


class Names(NamedTuple):
    nodes: Sequence[str]
    states: Sequence[Sequence[str]]
    warnings: list[Diagnostic]


def renamed(model: Nodes, title: str, repair_node: Repair, repair_state: Repair = str) -> Names:
    """The names to write in the format called `title`."""
    nodes = _distinct(model.names, repair_node)
    known: dict[Sequence[str], Sequence[str]] = {}
    states, messages, indexed = [], [], []
    for node, (old, new) in enumerate(zip(model.names, nodes, strict=True)):
        if old != new and new == old.replace("@", "_"):
            indexed.append(f"{quote(old)} became {quote(new)}")
        elif old != new:
            messages.append(f"{title} cannot hold the name {quote(old)}, which became {quote(new)}")
        declared = model.states_of(node)
        if declared not in known:
            known[declared] = _distinct(declared, repair_state)
        states.append(known[declared])
        if states[-1] != declared:
            pairs = zip(declared, states[-1], strict=True)
            changes = ", ".join(f"{quote(a)} became {quote(b)}" for a, b in pairs if a != b)
            messages.append(f"{title} cannot hold every state of {spell(old)}: {changes}")
    if indexed:  # a loop may have made thousands
        others = f", and {len(indexed) - 1:,} more likewise" * (len(indexed) > 1)
        messages.insert(0, f"{title} cannot hold @ in a name: {indexed[0]}{others}")
    return Names(nodes, states, [Diagnostic(each, severity="warning") for each in messages])


def identifier(name: str) -> str:
    """ASCII letters, digits and underscores, starting with a letter."""
    if name.isascii() and name.isidentifier() and name[0] != "_":
        return name
    name = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    for sign, word in (("<=", "le"), (">=", "ge"), ("<", "lt"), (">", "gt")):
        name = name.replace(sign, f" {word} ")
    name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"x{name}"


def visible(name: str) -> str:
    """The name with an underscore for each character that does not print."""
    if name.isprintable():
        return name
    hidden = ("Cc", "Cs", "Cn", "Zl", "Zp")
    return "".join("_" if unicodedata.category(char) in hidden else char for char in name)


def _distinct(names: Sequence[str], repair: Repair) -> tuple[str, ...]:
    """Names that need no repair are kept, whatever the others become."""
    repaired = [repair(name) for name in names]
    taken = {new for old, new in zip(names, repaired, strict=True) if old == new}
    tried: dict[str, int] = {}
    for position, (old, stem) in enumerate(zip(names, repaired, strict=True)):
        if old != stem:
            new = stem = unicodedata.normalize("NFC", stem)
            while new in taken:
                tried[stem] = tried.get(stem, 1) + 1
                new = f"{stem}_{tried[stem]}"
            taken.add(new)
            repaired[position] = new
    return tuple(repaired)
