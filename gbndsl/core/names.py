"""How names are compared and spelt, and how messages list and count them."""

from __future__ import annotations

import json
import math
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


def spell_conditions(pairs: Iterable[tuple[str, str]]) -> str:
    """Nodes with their states, as in `Rain = yes, Season = dry`."""
    return ", ".join(f"{spell(node)} = {spell_state(state)}" for node, state in pairs)


def spell_list(names: Iterable[str], most: int = 8) -> str:
    """Names for a message, cut short when there are many."""
    everything = list(names)
    shown = ", ".join(map(spell, everything[:most]))
    return shown + and_more(len(everything) - most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def spell_count(count: int) -> str:
    """A size for a message, which may have too many digits to print."""
    return f"{count:,}" if count < 10**15 else f"about 1e{math.log10(count):.0f}"


def and_more(rest: int) -> str:
    """The end of a list from which `rest` items are left out, if any are."""
    return f" and {rest:,} more" if rest > 0 else ""


def spell_number(value: float) -> str:
    """The shortest text that reads back as exactly this number; `?` for NaN."""
    if math.isnan(value):
        return "?"
    text = repr(float(value))
    if "e" not in text:
        return text.removesuffix(".0")
    digits, exponent = text.split("e")
    return f"{digits}e{int(exponent)}"
