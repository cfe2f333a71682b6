"""Names that a format cannot hold: distinct replacements, and warnings that list them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gbndsl.diagnostics import Diagnostic
from gbndsl.model import Model
from gbndsl.names import quote, spell

Repair = Callable[[str], str]
"""Returns a name that the format holds, also with `_2` appended; unchanged if it can."""


class Names(NamedTuple):
    nodes: Sequence[str]
    states: Sequence[Sequence[str]]
    warnings: list[Diagnostic]


def renamed(model: Model, title: str, repair_node: Repair, repair_state: Repair = str) -> Names:
    """The names to write in the format called `title`."""
    nodes = _distinct(model.names, repair_node)
    known: dict[Sequence[str], Sequence[str]] = {}
    states, messages = [], []
    for node, (old, new) in enumerate(zip(model.names, nodes, strict=True)):
        if old != new:
            messages.append(f"{title} cannot hold the name {quote(old)}, which became {quote(new)}")
        declared = model.states_of(node)
        if declared not in known:
            known[declared] = _distinct(declared, repair_state)
        states.append(known[declared])
        if states[-1] != declared:
            pairs = zip(declared, states[-1], strict=True)
            changes = ", ".join(f"{quote(a)} became {quote(b)}" for a, b in pairs if a != b)
            messages.append(f"{title} cannot hold every state of {spell(old)}: {changes}")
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
