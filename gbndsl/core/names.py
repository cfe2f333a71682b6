"""How names are compared and spelt, and how messages list and count them."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import compress

_WHOLE = r"0|[1-9][0-9]{0,17}"
_PIECE = r'"(?:[^"\\]|\\.)*"|[^@"]+'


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
    return name if is_bare(name) or ("@" in name and split_indexed(name)) else quote(name)


def spell_index(index: str) -> str:
    """What stands after `@` for this label, or for this whole number in plain digits."""
    if is_bare(index) or re.fullmatch(_WHOLE, index):
        return index
    is_negative = index != "-0" and re.fullmatch(f"-(?:{_WHOLE})", index)
    return f"({index})" if is_negative else quote(index)


def spell_base(base: str) -> str:
    """What stands before the first `@`."""
    return base if is_bare(base) else quote(base)


def split_indexed(name: str) -> list[str] | None:
    """The base and the indices of a name such as `Load@3@north`, each as it is spelt there.

    It is None unless the name has an index and is spelt just as one that is written with `@`.
    """
    pieces: list[str] = re.findall(_PIECE, name)
    if len(pieces) < 2 or "@".join(pieces) != name:
        return None
    try:
        base, *indices = (json.loads(each) if each[0] == '"' else each for each in pieces)
    except ValueError:
        return None
    plain = (each[1:-1] if each.startswith("(-") else each for each in indices)
    return pieces if [spell_base(base), *map(spell_index, plain)] == pieces else None


def index_number(index: str) -> int | None:
    """The whole number that an index spells, if it is one."""
    digits = index.removeprefix("(-")
    return int(index.strip("()")) if digits[:1].isdigit() and digits.isascii() else None


class Wildcards:
    """Finds what `Load@3@*` stands for among some names, which are in the order declared."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = names
        self._groups: dict[tuple[str, tuple[bool, ...]], dict[tuple[str, ...], list[str]]] = {}

    @cached_property
    def _by_base(self) -> dict[str, list[list[str]]]:
        @cache  # series share their indices
        def indices_in(rest: str) -> list[str]:
            return (split_indexed(f"X@{rest}") or [])[1:]

        found: dict[str, list[list[str]]] = defaultdict(list)
        is_base = cache(is_bare)
        for name in self._names:
            base, at, rest = name.partition("@")
            if at and base and is_base(base):
                if indices := indices_in(rest):
                    found[base].append(indices)
            elif at and (pieces := split_indexed(name)):
                found[pieces[0]].append(pieces[1:])
        return found

    def indices(self, base: str) -> Sequence[Sequence[str]]:
        """Those of each name with this base."""
        return self._by_base.get(base, [])

    def matching(self, pattern: str) -> list[str]:
        """Ordered index by index: numbers by value, then labels as they were first declared."""
        base, *wanted = re.findall(_PIECE, pattern)
        is_fixed = tuple(index != "*" for index in wanted)
        if (base, is_fixed) not in self._groups:
            groups = self._groups[base, is_fixed] = {}
            for indices in _in_order([x for x in self.indices(base) if len(x) == len(wanted)]):
                key = tuple(compress(indices, is_fixed))
                groups.setdefault(key, []).append("@".join((base, *indices)))
        return self._groups[base, is_fixed].get(tuple(x for x in wanted if x != "*"), [])


def _in_order(rows: list[Sequence[str]]) -> list[Sequence[str]]:
    columns = []
    for column in zip(*rows, strict=True):
        rank = {
            index: (1, first) if (number := index_number(index)) is None else (0, number)
            for first, index in enumerate(dict.fromkeys(column))
        }
        columns.append(map(rank.__getitem__, column))
    keys = list(zip(*columns, strict=True))
    return [rows[at] for at in sorted(range(len(keys)), key=keys.__getitem__)]


def spell_state(state: str) -> str:
    """A state as a .gbn file writes it."""
    if state.isascii() and state.isdigit():
        return state
    return state if is_bare(state) and state != "else" else quote(state)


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
