"""The LALR tables and token patterns that `generate` stored in grammar/gbn.json."""

from __future__ import annotations

import json
import os
from functools import cache
from importlib import import_module


def grammar_path(name: str) -> str:
    # importlib.resources would cost more to import than the whole parser does.
    return os.path.join(import_module("gbndsl.grammar").__path__[0], name)


class Moves(dict[int, dict[str, int]]):
    """For each state, the move on each symbol. A state is unpacked when it is first reached."""

    def __init__(self, packed: list[str], symbol_sets: list[str]) -> None:
        self._packed = packed
        self._symbol_sets = symbol_sets

    def __missing__(self, state: int) -> dict[str, int]:
        numbers = list(map(int, self._packed[state].split()))
        moves = self[state] = {
            symbol: move
            for move, symbols in zip(numbers[::2], numbers[1::2], strict=True)
            for symbol in self._symbol_sets[symbols].split()
        }
        return moves


class Tables:
    """A token's symbol is its text, or its pattern's name; a rule's symbol is `<rule>`."""

    def __init__(self) -> None:
        with open(grammar_path("gbn.json"), "rb") as file:
            stored = json.loads(file.read())
        self.patterns: dict[str, str] = stored["patterns"]
        self.literals: frozenset[str] = frozenset(stored["literals"])
        self.entries: dict[str, list[int]] = stored["entries"]  # the first and the last state
        self.rules = [
            (symbol, int(length), name) for symbol, length, name in map(str.split, stored["rules"])
        ]
        self.moves = Moves(stored["moves"], stored["symbol_sets"])


@cache
def tables() -> Tables:
    return Tables()
