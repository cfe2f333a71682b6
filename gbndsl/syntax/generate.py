"""Rebuilds grammar/gbn.json from grammar/gbn.lark: `python -m gbndsl.syntax.generate`.

Importing Lark and analysing the grammar takes many times longer than a whole small run, so it is
done here, once. The output does not depend on the order in which Lark happens to find states.
"""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from lark import GrammarError, Lark
from lark.parsers.lalr_analysis import LALR_Analyzer, Shift

from gbndsl.core.writing import write_text
from gbndsl.syntax.tokens import grammar_path

ENTRY_RULES = ("statement", "question", "term")
_YIELDING_RULES = {"prefix_word", "under"}  # the ambiguities that gbn.lark describes


def load_grammar(**options: Any) -> Lark:
    """Lark's own parser for the language."""
    with open(grammar_path("gbn.lark"), encoding="utf-8") as file:
        return Lark(file.read(), lexer="basic", parser="lalr", **options)


def _require_no_other_conflicts(analyser: Any) -> None:
    """Lark settles a conflict between a shift and a reduction in silence, by shifting."""
    conflicts = {
        f"{rule} before {symbol.name}"
        for state in analyser.lr0_itemsets
        for symbol, rules in state.lookaheads.items()
        for rule in rules
        if symbol in state.transitions and rule.origin.name not in _YIELDING_RULES
    }
    if conflicts:
        raise GrammarError("\n".join(sorted(conflicts)))


def build_tables() -> dict[str, Any]:
    """A move is a state to shift to, or the complement (~) of the number of a rule to reduce."""
    lark = load_grammar(start=list(ENTRY_RULES))
    analyser = LALR_Analyzer(lark.parser.parser_conf)
    analyser.compute_lalr()  # type: ignore[no-untyped-call]
    _require_no_other_conflicts(analyser)
    table = analyser.parse_table
    patterns = {each.name: each.pattern for each in lark.terminals}
    literals = {name: each.value for name, each in patterns.items() if each.type == "str"}
    states = {table.start_states[rule]: number for number, rule in enumerate(ENTRY_RULES)}
    rules: dict[tuple[str, int, str], int] = {}
    symbol_sets: dict[str, int] = {}
    moves = []
    queue = list(states)
    for state in queue:
        symbols_by_move = defaultdict(list)
        for symbol, (action, target) in sorted(table.states[state].items()):
            if action is not Shift:
                rule = (
                    f"<{target.origin.name}>",
                    len(target.expansion),
                    str(target.alias or target.origin.name),
                )
                move = ~rules.setdefault(rule, len(rules))
            elif (move := states.setdefault(target, len(states))) == len(queue):
                queue.append(target)
            is_token = symbol in patterns or symbol == "$END"
            symbols_by_move[move].append(
                literals.get(symbol, symbol) if is_token else f"<{symbol}>"
            )
        pairs = (
            f"{move} {symbol_sets.setdefault(' '.join(symbols), len(symbol_sets))}"
            for move, symbols in symbols_by_move.items()
        )
        moves.append(" ".join(pairs))
    return {
        "patterns": {
            name: each.value for name, each in sorted(patterns.items()) if name not in literals
        },
        "literals": sorted(literals.values()),
        "entries": {
            rule: [states[table.start_states[rule]], states[table.end_states[rule]]]
            for rule in ENTRY_RULES
        },
        "rules": [f"{symbol} {length} {name}" for symbol, length, name in rules],
        "symbol_sets": list(symbol_sets),
        "moves": moves,
    }


def render_tables() -> str:
    return json.dumps(build_tables(), indent=0) + "\n"


if __name__ == "__main__":
    write_text(grammar_path("gbn.json"), render_tables())
