"""Formulas as polynomials, so that two ways of writing one function compare equal.

Equal forms are one function, to 14 digits. Different forms may be too, but count as different.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from gbndsl.core.arrays import EPSILON, Bools
from gbndsl.model.formulas import (
    OPERATORS,
    Chain,
    Formula,
    Indicator,
    NodeValue,
    Operation,
    evaluate,
)
from gbndsl.model.general import GeneralNode
from gbndsl.model.network import Model

Polynomial: TypeAlias = dict[tuple[str, ...], float]
"""Each product of factors, in order, with its coefficient. A factor is known by its text."""

_MOST_TERMS, _HIGHEST_POWER = 4096, 4
_MOST_ROWS, _LONGEST_TEXT = 256, 1_000_000


def forms_of(
    model: Model, node: GeneralNode, known: Mapping[str, Polynomial] | None = None
) -> list[Polynomial]:
    """Of each argument. States are known by position, so two networks must have the same ones.

    The `known` nodes give way to their own forms.
    """

    def form(part: Formula) -> Polynomial:
        if isinstance(part, NodeValue):
            return _node(part.names[0], known or {})
        if isinstance(part, Indicator):
            return _state(model, model.index[part.node], part.state, known or {})
        if isinstance(part, Operation):
            return _applied(part.operator, list(map(form, part.operands)))
        if not isinstance(part, Chain):
            return _constant(float(evaluate(part, node.shared)))
        first, *rest = map(form, part.operands)
        if set(part.operators) <= {"+", "-"}:
            signs = (1.0 if each == "+" else -1.0 for each in part.operators)
            return _sum([(1.0, first), *zip(signs, rest, strict=True)])
        if len(set(part.operators)) == 1 and part.operators[0] in ("min", "max", "and", "or"):
            return _applied(part.operators[0], [first, *rest])
        for operator, operand in zip(part.operators, rest, strict=True):
            first = _applied(operator, [first, operand])
        return first

    return list(map(form, node.arguments))


def _node(name: str, known: Mapping[str, Polynomial]) -> Polynomial:
    return known.get(name, {(repr(name),): 1.0})


def _state(model: Model, node: int, state: int, known: Mapping[str, Polynomial]) -> Polynomial:
    if state == 1 and model.cardinalities[node] == 2:
        return _complement(_state(model, node, 0, known))
    return known.get(model.names[node], {(f"{model.names[node]!r}={state}",): 1.0})


def definition_forms(model: Model, nodes: Sequence[int], opened: Bools) -> dict[str, Polynomial]:
    """Of these definitions, with the `opened` ones written out in them; a threshold's is its event.

    Those that are too large, or are events on discrete nodes alone, have none.
    """
    found: dict[str, Polynomial] = {}
    known: dict[str, Polynomial] = {}
    wanted = model.dag.ancestors(list(nodes)) & model.definitions & opened
    wanted[list(nodes)] = model.definitions[list(nodes)]
    for node in model.dag.order[wanted[model.dag.order]].tolist():
        own, form = model.general.get(node), None
        if own and len(own.arguments) == 1:
            (form,) = forms_of(model, own, known)
        elif not model.is_discrete[node]:
            form = _linear(model, node, known)
        if form is not None and len(text_of(form)) <= _LONGEST_TEXT:
            found[model.names[node]] = form
            known |= {model.names[node]: form} if opened[node] else {}
    return found


def _linear(model: Model, node: int, known: Mapping[str, Polynomial]) -> Polynomial | None:
    local, block = int(model.local[node]), model.gaussian
    switches, intercepts, coefficients, _ = model.numbers_of(local)
    intercepts = intercepts if switches else block.intercepts[local, ...]
    if intercepts.size > _MOST_ROWS:
        return None
    parents = [_node(block.names[x], known) for x in block.dag.parents_of(local).tolist()]
    rows = []
    for row in np.ndindex(intercepts.shape):
        terms = zip(
            [float(intercepts[row]), *coefficients[row].tolist()],
            [_constant(1.0), *parents],
            strict=True,
        )
        pairs = zip(model.discrete_nodes[list(switches)].tolist(), row, strict=True)
        states = (_state(model, *each, known) for each in pairs)
        rows.append((1.0, reduce(_product, states, _sum(terms))))
    return _sum(rows)


def text_of(form: Polynomial) -> str:
    return "+".join("*".join((f"{form[key]:.14g}", *key)) for key in sorted(form))


def difference(first: Polynomial, second: Polynomial) -> Polynomial:
    return _sum([(1.0, first), (-1.0, second)])


def same_arguments(first: Model, one: int, second: Model, other: int) -> list[bool] | None:
    """Whether each argument is the same; None unless both nodes are general, in the same form."""
    old, new = first.general.get(one), second.general.get(other)
    if old is None or new is None or old.distribution != new.distribution:
        return None
    if old is new or old.signature() == new.signature():
        return [True] * len(old.arguments)
    pairs = zip(forms_of(first, old), forms_of(second, new), strict=True)
    return [text_of(a) == text_of(b) for a, b in pairs]


def _constant(value: float) -> Polynomial:
    return {(): value} if value else {}


def _value(form: Polynomial) -> float | None:
    return None if any(form) else form.get((), 0.0)


def _collected(terms: Iterable[tuple[tuple[str, ...], float]]) -> Polynomial:
    """Without the terms that cancel but for rounding."""
    parts: dict[tuple[str, ...], list[float]] = {}
    for key, value in terms:
        parts.setdefault(key, []).append(value)
    sums = ((key, sum(own), sum(map(abs, own))) for key, own in parts.items())
    return {key: x for key, x, size in sums if not abs(x) <= 4 * EPSILON * size < math.inf}


def _sum(terms: Iterable[tuple[float, Polynomial]]) -> Polynomial:
    return _collected((key, by * value) for by, form in terms for key, value in form.items())


def _complement(event: Polynomial) -> Polynomial:
    return difference(_constant(1.0), event)


def _factor(
    operator: str, operands: Sequence[Polynomial], order: Callable[..., list[str]] = list
) -> Polynomial:
    return {(f"{operator}({','.join(order(map(text_of, operands)))})",): 1.0}


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    if min(len(first), len(second)) > 1 and len(first) * len(second) > _MOST_TERMS:
        return _factor("*", [first, second], sorted)
    pairs = ((one, other) for one in first.items() for other in second.items())
    return _collected((tuple(sorted(a + b)), x * y) for (a, x), (b, y) in pairs)


def _in_own_units(form: Polynomial) -> tuple[float, Polynomial]:
    """Its last coefficient, and the form over that."""
    unit = form[max(form)]
    return unit, {key: value / unit for key, value in form.items()}


def _applied(operator: str, operands: Sequence[Polynomial]) -> Polynomial:
    values, first, last = list(map(_value, operands)), operands[0], operands[-1]
    if None not in values and len(values) <= 2:
        with np.errstate(all="ignore"):
            return _constant(float(OPERATORS[operator].value(*values)))
    if operator in ("+", "-", "negate"):
        terms = [(1.0 if operator == "+" else -1.0, last)]
        return _sum(terms + [(1.0, first)] * (operator != "negate"))
    if operator in ("*", "and"):
        return reduce(_product, operands)
    if operator == "or":
        return _complement(reduce(_product, map(_complement, operands)))
    if operator == "not":
        return _complement(first)
    if operator == "if":
        return _sum(
            [(1.0, _product(first, operands[1])), (1.0, _product(_complement(first), last))]
        )
    if operator == "/" and last:
        unit, divisor = _in_own_units(last)
        top = {key: value / unit for key, value in first.items()}
        return top if values[1] else _product(top, _factor("/", [divisor]))
    if operator == "^" and values[1] in range(1, _HIGHEST_POWER + 1):
        return reduce(_product, [first] * int(values[1] or 0))
    if operator in ("<", "<=", ">", ">=", "==", "!="):
        return _compared(operator, difference(first, last))
    return _factor(operator, operands, sorted if operator in ("min", "max") else list)


def _compared(operator: str, gap: Polynomial) -> Polynomial:
    """With 0. Every comparison is one of d > 0, d < 0 and d == 0, or its complement."""
    if (value := _value(gap)) is not None:
        return _constant(float(OPERATORS[operator].value(value, 0.0)))
    unit, gap = _in_own_units(gap)
    test = {"<=": ">", ">=": "<", "!=": "=="}.get(operator, operator)
    turned = {">": "<", "<": ">"}.get(test, test) if unit < 0 else test
    event = _factor(turned, [gap])
    return event if test == operator else _complement(event)
