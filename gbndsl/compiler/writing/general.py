"""General nodes and correlations as text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from gbndsl.core.diagnostics import SourceText, Span
from gbndsl.core.names import spell, spell_number, spell_state
from gbndsl.model import Model
from gbndsl.model.distributions import DEFINITION, THRESHOLD
from gbndsl.model.draft import SharedNumber
from gbndsl.model.formulas import Constant, Formula, Indicator, NodeValue, Shared, numbers_in
from gbndsl.model.general import CorrelatedPair, GeneralNode, pairs_of
from gbndsl.syntax import statements as s
from gbndsl.syntax.printing import print_term

_NOWHERE = Span(SourceText("", ""), 0, 0)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


def spell_general(model: Model, node: int) -> str:
    """The whole declaration. An argument is `fixed` if all its shared numbers are."""
    each, states = model.general[node], ", ".join(map(spell_state, model.states_of(node)))
    head = f"node {spell(model.names[node])}" + f" [{states}]" * bool(states)
    (family, keys), terms = each.distribution, _Terms(model, each)
    if family == THRESHOLD:
        return f"{head} when {print_term(terms.event(each.arguments[0]))}"
    texts = [spell_formula(model, each, argument) for argument in each.arguments]
    if family == DEFINITION:
        return f"{head} = {texts[0]}"
    used = list(map(numbers_in, each.arguments))
    if family == "ordered":
        keys, texts = ("score", "cuts"), [texts[0], f"[{', '.join(texts[1:])}]"]
        used = [used[0], set[int]().union(*used[1:])]
    arguments = (
        f"{key} = " * (at >= each.distribution.form.bare)
        + text
        + " fixed" * (bool(numbers) and numbers <= each.fixed)
        for at, (key, text, numbers) in enumerate(zip(keys, texts, used, strict=True))
    )
    return f"{head} ~ {family}({', '.join(arguments)})"


def spell_formula(
    model: Model, node: GeneralNode, formula: Formula, lets: Sequence[SharedNumber] = ()
) -> str:
    """Without `lets`, every shared number is written as its value."""
    term = _Terms(model, node, lets).term(formula)
    is_event = isinstance(term, s.Observation | s.Relation | s.Logic)
    return f"({print_term(term)})" if is_event else print_term(term)


def spell_correlation(model: Model, nodes: Sequence[int], value: float) -> str:
    return f"correlate {', '.join(spell(model.names[x]) for x in nodes)} = {spell_number(value)}"


def spell_correlations(model: Model) -> list[str]:
    """A line for each pair; but one for a group in which all pairs have the same number."""
    lines = []
    for group in model.correlations:
        pairs, count = pairs_of([group]), len(group.nodes)
        listed: Iterable[tuple[Sequence[int], CorrelatedPair]] = pairs.items()
        if len(pairs) == count * (count - 1) // 2 and len(set(pairs.values())) == 1:
            listed = [(group.nodes, next(iter(pairs.values())))]
        for nodes, (value, number) in listed:
            lines.append(
                spell_correlation(model, nodes, value) + " fixed" * (number in group.fixed)
            )
    return lines


def _name(text: str) -> s.Name:
    return s.Name(text, *_NOWHERE)


class _Terms:
    """Formulas as terms again, for `print_term` to place the parentheses."""

    def __init__(self, model: Model, node: GeneralNode, lets: Sequence[SharedNumber] = ()) -> None:
        self._model, self._values, self._lets = model, node.shared, lets

    def term(self, formula: Formula) -> s.Term:
        if isinstance(formula, Constant):
            return s.Number(float(formula.value), *_NOWHERE)
        if isinstance(formula, Shared):
            if self._lets and (number := self._lets[int(formula.position)]).name_span:
                return _name(number.label)
            return s.Number(float(self._values[formula.position]), *_NOWHERE)
        if isinstance(formula, NodeValue):
            return _name(formula.names[0])
        if isinstance(formula, Indicator):
            state = self._model.states_of(self._model.index[formula.node])[formula.state]
            return s.Observation(_name(formula.node), _name(state), _NOWHERE)
        operators, operands = formula[0], formula.operands
        if not operators:
            return self.term(operands[0])
        operator: Any = operators if isinstance(operators, str) else operators[0]
        if operator in ("and", "or", "not"):
            return s.Logic(operator, tuple(map(self.event, operands)), _NOWHERE)
        parts = tuple(map(self.term, operands))
        if operator in "+-*/":
            return s.Arithmetic(tuple(operators), parts, _NOWHERE)  # type: ignore[arg-type]
        if operator in _COMPARISONS:
            return s.Relation(parts[0], operator, parts[1], _NOWHERE)
        if operator == "negate":
            return s.Minus(parts[0], _NOWHERE)
        if operator == "^":
            return s.Power(parts[0], parts[1], _NOWHERE)
        if operator == "if":
            parts = (self.event(operands[0]), *parts[1:])
        return s.Call(_name(operator), parts, (), None, _NOWHERE)

    def event(self, formula: Formula) -> s.Term:
        """A loop may have settled a test, and left a 1 or a 0."""
        term = self.term(formula)
        if isinstance(term, s.Observation | s.Relation | s.Logic):
            return term
        return s.Relation(term, ">", s.Number(0.0, *_NOWHERE), _NOWHERE)
