"""A formula that is linear in its continuous nodes, as an intercept and coefficients."""

from __future__ import annotations

from typing import TypeAlias

from gbndsl.model.formulas import Chain, Constant, Formula, NodeValue, Operation, leaves

ZERO, ONE = Constant(0.0), Constant(1.0)
LinearTerms: TypeAlias = tuple[Formula, list[tuple[NodeValue, Formula]]]
_Terms: TypeAlias = dict[tuple[str, ...], Formula]
"""The factor of each node, by its names. The key () is the intercept's."""


def linear_terms(formula: Formula) -> LinearTerms | None:
    """b and each (X, w) of formula = b + sum of w X, with the nodes in the order first named."""
    if (terms := _terms(formula)) is None:
        return None
    nodes: dict[tuple[str, ...], NodeValue] = {}
    for leaf in leaves(formula):
        if isinstance(leaf, NodeValue):
            nodes.setdefault(tuple(leaf.names), leaf)
    return terms.get((), ZERO), [(node, terms[key]) for key, node in nodes.items()]


def _terms(formula: Formula) -> _Terms | None:
    if isinstance(formula, NodeValue):
        return {tuple(formula.names): ONE}
    if not isinstance(formula, Operation | Chain):
        return {(): formula}
    parts = list(filter(None, map(_terms, formula.operands)))
    if len(parts) < len(formula.operands):
        return None
    with_nodes = [at for at, part in enumerate(parts) if any(part)]
    if not with_nodes:
        return {(): formula}
    first = with_nodes[0]
    if isinstance(formula, Chain):
        operators = set(formula.operators)
        if operators <= {"+", "-"}:
            return _sum(formula, parts)
        is_divisor = first > 0 and formula.operators[first - 1] == "/"
        if operators <= {"*", "/"} and len(with_nodes) == 1 and not is_divisor:
            return {key: _product(formula, first, each) for key, each in parts[first].items()}
    elif formula.operator == "negate":
        return {key: formula._replace(operands=(each,)) for key, each in parts[0].items()}
    elif formula.operator == "if" and first > 0:
        event, a, b = formula.operands[0], parts[1], parts[2]
        return {
            key: formula._replace(operands=(event, a.get(key, ZERO), b.get(key, ZERO)))
            for key in a | b
        }
    return None


def _sum(chain: Chain, parts: list[_Terms]) -> _Terms:
    signed: dict[tuple[str, ...], list[tuple[str, Formula]]] = {}
    for sign, part in zip(("+", *chain.operators), parts, strict=True):
        for key, factor in part.items():
            signed.setdefault(key, []).append((sign, factor))
    terms: _Terms = {}
    for key, ((sign, first), *rest) in signed.items():
        first = Operation("negate", (first,), chain.span) if sign == "-" else first
        operands = (first, *(factor for _, factor in rest))
        terms[key] = Chain(tuple(x for x, _ in rest), operands, chain.span) if rest else first
    return terms


def _product(chain: Chain, position: int, factor: Formula) -> Formula:
    """With `factor` for the operand at `position`. A 1 is left out, so 2 * X has the literal 2."""
    operators, operands = ["*", *chain.operators], list(chain.operands)
    operands[position] = factor
    if factor is ONE and (position or operators[1] == "*"):
        del operators[position], operands[position]
    if len(operands) == 1:
        return operands[0]
    return Chain(tuple(operators[1:]), tuple(operands), chain.span)
