"""Runs the LALR tables over tokens."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, TypeAlias

from gbndsl.syntax.builder import Builder
from gbndsl.syntax.tables import tables
from gbndsl.syntax.tokens import END, Token

Stack: TypeAlias = tuple[int, ...]


@cache
def _reductions() -> list[tuple[str, int, Callable[..., Any] | None]]:
    return [(symbol, size, getattr(Builder, name, None)) for symbol, size, name in tables().rules]


def build(rule: str, tokens: Iterable[Token], builder: Builder) -> tuple[Any, int]:
    """The record that the tokens make (None if they break the grammar), and where it stops."""
    moves, reductions = tables().moves, _reductions()
    state, final = tables().entries[rule]
    values: list[Any] = []
    stack = [(state, 0, 0)]  # for each symbol: the state after it, its offset, its first value
    reached = 0
    for kind, start, end in tokens:
        while (move := moves[state].get(kind)) is not None and move < 0:
            symbol, size, action = reductions[~move]
            if size:
                _, first, height = stack[-size]
                del stack[-size:]
            else:
                first, height = reached, len(values)
            if action is not None:
                values[height:] = (action(builder, first, reached, *values[height:]),)
            state = moves[stack[-1][0]][symbol]
            stack.append((state, first, height))
            if state == final and kind == END:
                return values[0], start
        if move is None:
            break
        state, reached = move, end
        stack.append((state, start, len(values)))
    return None, reached


def initial(rule: str) -> Stack:
    return (tables().entries[rule][0],)


@lru_cache(maxsize=4096)
def advance(stack: Stack, kind: str) -> Stack | None:
    """The states after one more token, building nothing; None if it cannot come here."""
    moves, rules = tables().moves, tables().rules
    while (move := moves[stack[-1]].get(kind)) is not None and move < 0:
        symbol, size, _ = rules[~move]
        stack = stack[: len(stack) - size]
        stack += (moves[stack[-1]][symbol],)
        if kind == END and list(stack) in tables().entries.values():
            return stack
    return None if move is None else (*stack, move)


@lru_cache(maxsize=1024)
def expected(stack: Stack) -> frozenset[str]:
    """The kinds of token that can come next."""
    candidates = (kind for kind in tables().moves[stack[-1]] if kind[0] != "<" or kind[-1] != ">")
    return frozenset(kind for kind in candidates if advance(stack, kind) is not None)
