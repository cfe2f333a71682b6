"""Polynomials in independent variables, whose coefficients are sums of small tables.

No variable is squared. A table is a function of the discrete nodes in its scope, which are indices
in the discrete block.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gbndsl.inference.distances import aligned
from gbndsl.inference.mixed.configurations import Scope
from gbndsl.model import Model
from gbndsl.model.formulas import (
    OPERATORS,
    Chain,
    Formula,
    Indicator,
    NodeValue,
    Operation,
    Value,
    evaluate,
)
from gbndsl.model.general import GeneralNode
from gbndsl.model.laws import Law, Normal, PointMass

Monomial: TypeAlias = tuple[int, ...]
Polynomial: TypeAlias = dict[tuple[Monomial, Scope], Value]

MOST_CELLS = 2**12  # in one table
_MOST_PRODUCTS = 200_000


class Inapplicable(Exception):
    """The question has no exact answer by this route."""


def widened(table: Value, scope: Scope, wider: Sequence[int]) -> Value:
    return table if scope == wider or not scope else aligned(table, scope, wider)


def add_to(total: Polynomial, other: Polynomial, factor: float = 1.0) -> Polynomial:
    """In place. Tables are shared between polynomials, so they are never changed."""
    for key, table in other.items():
        scaled = table if factor == 1 else factor * table
        total[key] = total[key] + scaled if key in total else scaled
    return total


def by_monomial(polynomial: Polynomial) -> dict[Monomial, dict[Scope, Value]]:
    found: dict[Monomial, dict[Scope, Value]] = {}
    for (monomial, scope), table in polynomial.items():
        found.setdefault(monomial, {})[scope] = table
    return found


class Conditional(NamedTuple):
    """A general node is `offset` plus a draw from `law`, whose `arguments` are over the scope."""

    offset: Polynomial
    scope: Scope
    law: Law
    arguments: Sequence[Value] = ()


class Algebra:
    """Arithmetic on one network's polynomials. `settled` has the known discrete nodes' states."""

    def __init__(self, model: Model, settled: Mapping[int, int]) -> None:
        self.model = model
        self.sizes: list[int] = model.discrete.cardinalities.tolist()
        self.settled = {node: 0 for node, size in enumerate(self.sizes) if size == 1} | {**settled}

    def shape(self, scope: Sequence[int]) -> tuple[int, ...]:
        return tuple([self.sizes[node] for node in scope])

    def union(self, scopes: Iterable[Scope], most: int = MOST_CELLS) -> Scope:
        found = tuple(sorted({node for scope in scopes for node in scope}))
        if len(found) > most.bit_length() or math.prod(self.shape(found)) > most:
            raise Inapplicable
        return found

    def term(self, table: Value, nodes: Sequence[int] = (), monomial: Monomial = ()) -> Polynomial:
        """From a table with an axis for each of these nodes, in any order, settled or not."""
        free = tuple([node for node in nodes if node not in self.settled])
        if len(free) < len(nodes):
            table = table[tuple(self.settled.get(node, slice(None)) for node in nodes)]
        if not free:
            return {(monomial, ()): float(table)} if table else {}
        if (table == table.flat[0]).all():
            return self.term(table.flat[0], (), monomial)
        scope = tuple(sorted(free))
        return {(monomial, scope): widened(table, free, scope)}

    def table(self, terms: Mapping[Scope, Value], scope: Scope) -> Value:
        """The sum of these tables, over a scope that holds them all."""
        total = np.zeros(self.shape(scope))
        for own, table in terms.items():
            total += widened(table, own, scope)
        return total

    def tables(self, polynomials: Sequence[Polynomial]) -> tuple[Scope, list[Value]]:
        """Polynomials with no variable, as tables over one scope."""
        if any(monomial for each in polynomials for monomial, _ in each):
            raise Inapplicable
        scope = self.union(own for each in polynomials for _, own in each)
        return scope, [self.table(by_monomial(each).get((), {}), scope) for each in polynomials]

    def product(self, first: Polynomial, second: Polynomial) -> Polynomial:
        if len(first) * len(second) > _MOST_PRODUCTS:
            raise Inapplicable
        found: Polynomial = {}
        for (one, own), left in first.items():
            for (other, its), right in second.items():
                if one and other and not set(one).isdisjoint(other):
                    raise Inapplicable
                scope = self.union((own, its)) if own and its and own != its else own or its
                key = tuple(sorted(one + other)), scope
                table = widened(left, own, scope) * widened(right, its, scope)
                found[key] = found[key] + table if key in found else table
        return found

    def of_formula(
        self, formula: Formula, shared: Value, value_of: Callable[[int], Polynomial]
    ) -> Polynomial:
        """`value_of` takes a continuous node, by its index in the whole network."""
        model = self.model

        def visit(part: Formula) -> Polynomial:
            if isinstance(part, NodeValue):
                return dict(value_of(model.index[part.names[0]]))
            if isinstance(part, Indicator):
                node = model.discrete.index[part.node]
                return self.term(1.0 * (np.arange(self.sizes[node]) == part.state), (node,))
            if isinstance(part, Operation):
                return self._apply(part.operator, *map(visit, part.operands))
            if isinstance(part, Chain):
                found = visit(part.operands[0])
                for operator, operand in zip(part.operators, part.operands[1:], strict=True):
                    found = self._apply(operator, found, visit(operand))
                return found
            return self.term(evaluate(part, shared))

        return visit(formula)

    def _apply(self, operator: str, first: Polynomial, *others: Polynomial) -> Polynomial:
        """It may change the first operand."""
        if operator in ("+", "-"):
            return add_to(first, others[0], 1.0 if operator == "+" else -1.0)
        if operator == "negate":
            return add_to({}, first, -1.0)
        if operator == "*":
            return self.product(first, others[0])
        if operator == "/" and any(key != ((), ()) for key in first):
            return self.product(first, self._apply("/", self.term(1.0), others[0]))
        if operator == "if":
            otherwise = self.product(self._apply("not", first), others[1])
            return add_to(self.product(first, others[0]), otherwise)
        scope, tables = self.tables([first, *others])
        found = np.asarray(OPERATORS[operator].value(*tables), dtype=np.float64)
        if not np.isfinite(found).all():
            raise Inapplicable
        return self.term(found, scope)

    @np.errstate(all="ignore")
    def conditional(self, node: GeneralNode, value_of: Callable[[int], Polynomial]) -> Conditional:
        """Only a definition's value, or a normal's mean, may have a variable in it."""
        distribution = node.distribution
        arguments = [self.of_formula(each, node.shared, value_of) for each in node.arguments]
        offset: Polynomial = {}
        if distribution.keys[0] in ("value", "mean") and distribution.family in ("=", "normal"):
            offset, arguments[0] = arguments[0], {}
        scope, values = self.tables(arguments)
        if distribution.invalid(values):
            raise Inapplicable
        return Conditional(offset, scope, distribution.law(*values), values)


def is_normal(law: Law) -> bool:
    """A definition counts, with a variance of 0."""
    return isinstance(law, Normal | PointMass)
