"""How names of nodes and states are compared and spelt."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Iterable


def normalise(name: str) -> str:
    """The form in which names are compared."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def is_bare(name: str) -> bool:
    """Whether the name can be written without quotes."""
    if name.isascii():
        return name.replace(".", "_").isidentifier() and name[0] != "."
    return (name[0].isalpha() or name[0] == "_") and all(
        char.isalpha() or char.isdecimal() or char in "_." or unicodedata.category(char)[0] == "M"
        for char in name
    )


def quote(text: str) -> str:
    """A string literal in which nothing is invisible, so it is safe to print anywhere."""
    literal = json.dumps(text, ensure_ascii=False)
    if literal.isprintable():
        return literal
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in literal)


def spell(name: str) -> str:
    """The name of a node, evidence or scenario as a .gbn file writes it."""
    return name if is_bare(name) else quote(name)


def spell_state(state: str) -> str:
    """A state as a .gbn file writes it."""
    if state.isascii() and state.isdigit():
        return state
    return quote(state) if state == "else" else spell(state)


def spell_list(names: Iterable[str], most: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    everything = list(names)
    shown = ", ".join(map(spell, everything[:most]))
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most:,} more"
