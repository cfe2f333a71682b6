"""The words of the language as hints present them: forms to copy, and likely misspellings."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

from gbndsl.syntax.tokens import BREAK, END, NAME, NUMBER, STRING, Token, is_name

LONGEST_QUOTED = 40

STATEMENT_FORMS = {
    "node": "node X { mean = 1, sd = 2 } or node S [yes, no] given P { ... }",
    "arc": "arc A -> B = 0.5",
    "evidence": "evidence worn { X = 2, S = yes }",
    "scenario": "scenario softer { scale sd X by 2 }",
    "query": "query mean(X | worn) under softer",
    "assert": "assert kl(softer) < 0.5 or assert mean(X) == 2 within 0.1",
    "import": 'import "model.gbn"',
    "nodes": 'nodes from "nodes.csv"',
    "arcs": 'arcs from "arcs.csv"',
    "network": "network machine",
    "renamed": "renamed Old -> New scale 1000 or, for a state, renamed S = old -> new",
    "accept": 'accept "3f9c2a71d04b" because "refitted"',
}
KEYWORDS = tuple(STATEMENT_FORMS)
EDIT_FORMS = {
    "set": "set mean X = 4, set arc A -> B = 1 or set P(S = yes | T = no) = 0.1",
    "shift": "shift mean X by 1 or shift arc A -> B by -1",
    "scale": "scale variance X by 2 or scale arc A -> B by 0.5",
    "vary": "vary arc A -> B from 1 to 2 steps 5",
    "add": "add arc A -> B = 0.3 or add arc A -> B refit",
    "remove": "remove arc A -> B or remove arc A -> B refit",
    "reverse": "reverse arc A -> B or reverse arc A -> B refit",
}
ITEM_FORMS = {
    "evidence": "X = 2, X = 4 sd 0.5, do X = 3 or S likelihood [0.2, 0.8]",
    "scenario": "set mean X = 4, shift arc A -> B by 1 or remove arc A -> B",
    "gaussian": "{ mean = 1, sd = 2 }; a discrete node lists its states first: node S [yes, no]",
    "mixed": "male, yes: intercept = 130, sd = 12",
    "prior": "{ 0.9, 0.1 } or { yes = 0.9, no = 0.1 }",
    "table": "yes, no: 0.9, 0.1 with the parents' states before the colon",
    "noisy_or": "Flu = yes: 0.8 or leak: 0.01, with one number to a link",
    "noisy_max": "Flu = yes: 0.1, 0.3, 0.6 or leak: 0.9, 0.1, 0",
    "arc": "male: 0.3, one row to a line",
}
EXPRESSION_FORM = "mean(X | Y = 2), P(S = yes | tests) or kl(softer) < 0.5"
_SYNONYMS = {
    **dict.fromkeys(("edge", "link", "arrow"), "arc"),
    **dict.fromkeys(("var", "variable"), "node"),
    **dict.fromkeys(("include", "use", "load"), "import"),
    **dict.fromkeys(("observe", "observation"), "evidence"),
    **dict.fromkeys(("print", "show"), "query"),
    **dict.fromkeys(("check", "require", "expect"), "assert"),
    **dict.fromkeys(("delete", "drop"), "remove"),
    "multiply": "scale",
    "model": "network",
    "std": "sd",
    "parents": "given",
}


def intended_keyword(text: str, opening: list[Token]) -> str:
    """The keyword that a statement starts with, or that its author most likely meant."""
    kind, start, end = opening[0]
    if kind in ("nodes", "arcs") and opening[1][0] not in ("from", STRING):
        return kind[:-1]
    if kind in KEYWORDS:
        return kind
    if is_name(kind) and is_name(opening[1][0]) and kind not in EDIT_FORMS:
        return nearest(text[start:end][:LONGEST_QUOTED], KEYWORDS)
    return ""


@lru_cache(maxsize=1024)
def nearest(word: str, choices: tuple[str, ...]) -> str:
    folded = word.casefold()
    if _SYNONYMS.get(folded) in choices:
        return _SYNONYMS[folded]
    by_folded = {choice.casefold(): choice for choice in choices}
    return next((by_folded[each] for each in get_close_matches(folded, by_folded, 1, 0.65)), "")


def either(choices: Iterable[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last


@lru_cache(maxsize=1024)
def describe_expected(expected: frozenset[str]) -> str:
    choices = []
    if NAME in expected:
        choices.append("a name")
    elif STRING in expected:
        choices.append("text in quotes")
    if NUMBER in expected:
        choices.append("a number")
    operators = {"<", "<=", ">", ">=", "==", "!="}
    literals = expected - {NAME, STRING, NUMBER, BREAK, END, "/", "?"}
    if operators <= literals:
        literals -= operators
        choices.append("a comparison")
    choices += (
        f"`{each}`" for each in sorted(literals) if not (NAME in expected and is_name(each))
    )
    if expected & {BREAK, END} and NAME not in expected:
        choices.append("the end of the line")
    return either(choices)
