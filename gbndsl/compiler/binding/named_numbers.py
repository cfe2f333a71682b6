"""The `let`s that stand in a question, which must mean the same in every network that it asks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gbndsl.compiler.binding.symbols import SymbolTable
from gbndsl.compiler.program import Scenario
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label
from gbndsl.core.names import Wildcards, spell
from gbndsl.syntax.statements import (
    Call,
    EvidenceBlock,
    IndexedName,
    Name,
    Observation,
    Relation,
    Term,
    parts_of,
)


def numbers_in_call(
    symbols: SymbolTable, call: Call, scenarios: Sequence[Scenario]
) -> frozenset[int]:
    """With those in the evidence that it names. None may be changed by one of these scenarios.

    Evidence and thresholds have one value, so a question could not follow such a change.
    """
    if not symbols.program.numbers:
        return frozenset()
    found = dict(_named(symbols, call))
    for scenario in scenarios:
        if changed := scenario.numbers & found.keys():
            label = symbols.program.shared.label(min(changed))
            problem = Diagnostic(
                f"scenario {spell(scenario.name)} changes {label}, which also stands in this "
                "question or its evidence",
                call.span,
                "it could mean the declared value or the new one: write the number that you "
                "mean, or give it a `let` of its own",
                (Label(found[min(changed)].span, f"{label} is used here"),),
            )
            raise GbnError([problem])
    return frozenset(found)


def _named(symbols: SymbolTable, call: Call) -> Iterator[tuple[int, Name]]:
    from gbndsl.model.shared import SharedNumbers

    # `program.shared` would also trace what each number feeds, through every step of its loop.
    lets = SharedNumbers(symbols.program.numbers, symbols.model).index
    waiting = list(parts_of(call))
    for term in call.given:
        block = symbols.program.unbound.evidence.get(term.text) if isinstance(term, Name) else None
        waiting += block.items if isinstance(block, EvidenceBlock) else ()
    while waiting:
        term = waiting.pop()
        if isinstance(term, Name):
            names = [term.text]
            if isinstance(term, IndexedName) and term.text not in lets:
                names = Wildcards(lets).matching(term.text) if "@*" in term.text else []
            is_named = not any(term is each for each in call.given)  # not as evidence
            yield from ((lets[name], term) for name in names if name in lets and is_named)
        elif not _gives_state(symbols, term):
            waiting += parts_of(term)


def _gives_state(symbols: SymbolTable, term: Term) -> bool:
    """A state may have the name of a `let`."""
    if not isinstance(term, Observation | Relation) or not isinstance(term[0], Name):
        return False
    node = symbols.model.index.get(term[0].text)
    return node is not None and symbols.is_discrete(node)
