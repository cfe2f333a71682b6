"""The forward algorithm for any discrete network: variable elimination, one step at a time.

The message after step k is p(I_k, e_1..k), where the interface I_k holds the variables that a later
step still needs. It is kept as a product of factors, so that independent chains stay apart, and in
logarithms, so that a state can recover from any run of evidence against it.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple, TypeAlias

import numpy as np

from gbndsl.core.arrays import Floats

Scope: TypeAlias = tuple[int, ...]
_MOST_CELLS = 2**22
_MOST_AXES = 30


class LogFactor(NamedTuple):
    """`table` has an axis for each variable of `scope`, which ascends."""

    scope: Scope
    table: Floats

    @staticmethod
    def of(variables: Sequence[int], table: Floats) -> LogFactor:
        axes = sorted(range(len(variables)), key=variables.__getitem__)
        return LogFactor(tuple(variables[axis] for axis in axes), table.transpose(axes))


class TooWide(Exception):
    """A step needs a table past the limit."""


class ZeroProbability(Exception):
    """The evidence so far is impossible."""


class _Bucket(NamedTuple):
    """`conditional` is ln p(variable | the rest of the scope, the evidence so far)."""

    variable: int
    scope: Scope
    conditional: Floats


class ForwardPass:
    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self._factors: dict[int, dict[int, LogFactor]] = {}  # by variable, then by identity

    def step(
        self, factors: Iterable[LogFactor], asked: Sequence[Scope], finished: Container[int]
    ) -> list[Floats]:
        """Takes in the factors, and gives the posterior of each scope, which a factor must cover.

        No later step may name a variable that is `finished`.
        """
        touched = {variable for scope in asked for variable in scope}
        for factor in factors:
            self._add(factor)
            touched.update(factor.scope)
        neighbours = self._linked_to(touched)
        order = self._order(neighbours, finished)
        done = sum(variable in finished for variable in order)
        buckets = [self._eliminate(variable) for variable in order[:done]]
        message = {variable: self._factors[variable].copy() for variable in order[done:]}
        buckets += [self._eliminate(variable) for variable in order[done:]]
        self._factors |= message
        return _posteriors(buckets, asked)

    def _add(self, factor: LogFactor) -> None:
        if not factor.scope and factor.table == -math.inf:
            raise ZeroProbability
        for variable in factor.scope:
            self._factors.setdefault(variable, {})[id(factor)] = factor

    def _linked_to(self, variables: set[int]) -> dict[int, set[int]]:
        """Those that factors join to these, each with the variables of its own factors."""
        neighbours: dict[int, set[int]] = {}
        while variables:
            variable = variables.pop()
            near = {each for factor in self._factors[variable].values() for each in factor.scope}
            neighbours[variable] = near
            variables |= near.difference(neighbours)
        return neighbours

    def _order(self, neighbours: dict[int, set[int]], finished: Container[int]) -> list[int]:
        """The finished variables first; among equals, that with the smallest table."""
        size_of = self._sizes.__getitem__

        def rank(variable: int) -> tuple[bool, int, int]:
            return variable not in finished, math.prod(map(size_of, neighbours[variable])), variable

        ranks = {variable: rank(variable) for variable in neighbours}
        heap, order = list(ranks.values()), []
        heapify(heap)
        while ranks:
            _, cells, variable = best = heappop(heap)
            if ranks.get(variable) != best:
                continue
            near = neighbours[variable]
            if cells > _MOST_CELLS or len(near) > _MOST_AXES:
                raise TooWide
            order.append(variable)
            del ranks[variable]
            near.remove(variable)
            for other in near:
                neighbours[other] |= near
                neighbours[other].remove(variable)
                ranks[other] = rank(other)
                heappush(heap, ranks[other])
        return order

    def _eliminate(self, variable: int) -> _Bucket:
        factors, sizes = self._factors.pop(variable), self._sizes
        scope = tuple(sorted({each for factor in factors.values() for each in factor.scope}))
        tables = []
        for key, (own, table) in factors.items():
            if own != scope:
                table = table.reshape([sizes[each] if each in own else 1 for each in scope])
            tables.append(table)
            for other in own:
                if other != variable:
                    del self._factors[other][key]
        product, axis = sum(tables[1:], tables[0]), scope.index(variable)
        total = np.logaddexp.reduce(product, axis, keepdims=True)
        largest = total.max() if len(scope) > 1 else total.item()
        if not largest > -math.inf:
            raise ZeroProbability
        if len(scope) > 1:
            self._add(LogFactor(scope[:axis] + scope[axis + 1 :], total.squeeze(axis) - largest))
            total[total == -math.inf] = 0
        return _Bucket(variable, scope, product - total)


def _posteriors(buckets: Sequence[_Bucket], asked: Sequence[Scope]) -> list[Floats]:
    """p(bucket) = p(variable | rest) p(rest), and the rest lies within a later bucket."""
    position = {bucket.variable: at for at, bucket in enumerate(buckets)}
    joints: dict[int, Floats] = {}

    def marginal(scope: Scope) -> Floats:
        at = min(map(position.__getitem__, scope))
        whole = buckets[at].scope
        if whole == scope:
            return joints[at]
        summed: Floats = joints[at].sum(tuple(i for i, v in enumerate(whole) if v not in scope))
        return summed

    first = min((position[variable] for scope in asked for variable in scope), default=len(buckets))
    for at in range(len(buckets) - 1, first - 1, -1):
        variable, scope, conditional = buckets[at]
        joints[at], axis = np.exp(conditional), scope.index(variable)
        if rest := scope[:axis] + scope[axis + 1 :]:
            joints[at] *= np.expand_dims(marginal(rest), axis)
    return [marginal(scope) if scope else np.ones(()) for scope in asked]
