"""What the editor shows over a name or an arc."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gbndsl import limits
from gbndsl.diagnostics import GbnError, SourceText, Span
from gbndsl.engines import analysis_for
from gbndsl.frontend.program import Program
from gbndsl.lsp.symbols import Symbol, mention_at, statement_at
from gbndsl.model import NO_EVIDENCE, Result
from gbndsl.model.marginals import Moments
from gbndsl.names import spell, spell_state
from gbndsl.queries.evaluator import Evaluator
from gbndsl.queries.registry import FUNCTIONS
from gbndsl.report.blocks import show_number, show_value
from gbndsl.syntax.parser import parse_question
from gbndsl.syntax.printer import print_term
from gbndsl.syntax.statements import Arc, ArcEdit, Document, Name, ScenarioBlock

MEMORY_BYTES = 512 * 2**20  # a glance must not take over the machine
_MOST_LINES = 20


class Hover(NamedTuple):
    """`lines` does the arithmetic, so that the server can call it off its main thread."""

    span: Span
    lines: Callable[[], list[str]]

    def text(self) -> str:
        try:
            with limits.memory_limit(MEMORY_BYTES):
                lines = self.lines()
        except GbnError as error:
            lines = [f"Not computed: {error.reason}."]
        rest = len(lines) - _MOST_LINES
        return "\n".join(lines if rest <= 1 else [*lines[:_MOST_LINES], f"and {rest:,} more"])


def hover(document: Document, offset: int, program: Program) -> Hover | None:
    statement, mention = statement_at(document, offset), mention_at(document, offset)
    if mention and _is_known(mention.symbol, program):
        return Hover(mention.place.span, partial(_describe, mention.symbol, program))
    if isinstance(statement, Arc):
        ends = statement.parent.text, statement.child.text
        return Hover(statement.span, partial(_removal, *ends, program))
    if isinstance(statement, ScenarioBlock):
        for parent, child in _edited_arcs(statement):
            if parent.end <= offset <= child.start and _is_declared(parent, child, program):
                span = parent.span._replace(end=child.end)
                return Hover(span, partial(_removal, parent.text, child.text, program))
    return None


def _edited_arcs(scenario: ScenarioBlock) -> Iterator[tuple[Name, Name]]:
    for edit in scenario.edits:
        if isinstance(edit, ArcEdit):
            yield edit.parent, edit.child
        elif edit.target.parent:
            yield edit.target.parent, edit.target.node


def _is_declared(parent: Name, child: Name, program: Program) -> bool:
    index, dag = program.model.index, program.model.dag
    known = parent.text in index and child.text in index
    return known and dag.arc_index(index[parent.text], index[child.text]) is not None


def _is_known(symbol: Symbol, program: Program) -> bool:
    model = program.model
    if symbol.kind == "state":
        return symbol.node in model.index and symbol.name in model.states_of(
            model.index[symbol.node]
        )
    known = {"node": model.index, "evidence": program.evidence, "scenario": program.scenarios}
    return symbol.name in known.get(symbol.kind, FUNCTIONS)


def _describe(symbol: Symbol, program: Program) -> list[str]:
    if symbol.kind == "function":
        return [FUNCTIONS[symbol.name].signature, FUNCTIONS[symbol.name].description]
    name = spell(symbol.name)
    if symbol.kind == "evidence":
        return [f"evidence {name}", *map(print_term, program.evidence[symbol.name].items)]
    if symbol.kind == "scenario":
        _require_sound(program)
        Evaluator(program).scenario(symbol.name)  # refuses a grid, which could take minutes
        cost = show_value(_ask(f"kl({name})", program).value)
        return [f"scenario {name}", f"KL(declared ‖ {name}): {cost} nats"]
    return _marginal(symbol.node if symbol.kind == "state" else symbol.name, program)


def _marginal(node: str, program: Program) -> list[str]:
    marginals = _ask(f"posterior({spell(node)})", program).nodes
    assert marginals is not None
    marginal = marginals[node]
    if isinstance(marginal, Moments):
        numbers = {"mean": marginal.mean, "sd": marginal.sd, "variance": marginal.variance}
    else:
        numbers = {spell_state(state): value for state, value in marginal.items()}
    width = max(map(len, numbers))
    rows = (f"{label:{width}}  {show_number(value)}" for label, value in numbers.items())
    return [f"marginal of {spell(node)}", *rows]


def _removal(parent: str, child: str, program: Program) -> list[str]:
    _require_sound(program)
    model = program.model
    arc = model.dag.arc_index(model.node(parent), model.node(child))
    costs = model.derived(_removal, lambda: analysis_for(model).arc_costs(None, NO_EVIDENCE))
    plain, refitted = (show_value(float(each[arc])) for each in costs)
    if not plain:
        return [f"without {spell(parent)}, the table of {spell(child)} would be too large to hold"]
    return [
        f"cost of removing {spell(parent)} -> {spell(child)}",
        f"KL             {plain} nats",
        f"KL with refit  {refitted} nats",
    ]


def _ask(expression: str, program: Program) -> Result:
    _require_sound(program)
    return Evaluator(program).evaluate(parse_question(SourceText("", expression)))


def _require_sound(program: Program) -> None:
    """With a mistake, the model is only a stand-in, and its numbers would mislead."""
    if program.errors:
        raise GbnError("the model has mistakes")
