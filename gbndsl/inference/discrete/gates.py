"""An event as a circuit of small tables, whose size is linear in the event's parts.

`and`, `or`, `not` and `at_least` all ask whether a count of true parts reaches a bar, so every
gate is a function of the sum of a few inputs. A low bar is counted along a chain. A higher one is
counted up a balanced tree, in two digits: the sum of two counts up to m then needs cliques of
about m^2 entries, where one table would have m^3.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import add
from typing import NamedTuple, TypeAlias

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.model.evidence import Compound, Event, InState

_HIGHEST_BAR_OF_A_CHAIN = 4
_SMALLEST_BASE = 8

Input: TypeAlias = tuple[int, tuple[int, ...]]
"""A variable, and what each of its states adds to a sum."""
Gate: TypeAlias = tuple[tuple[Input, ...], tuple[int, ...]]
"""Inputs, and the state that each value of their sum gives."""


class _Count(NamedTuple):
    """low + base * high, where no `high` is 0."""

    low: Input
    high: tuple[Input, ...] = ()


class Circuit:
    """Adds variables after those that `sizes` has. Equal gates are one variable, `known` ones too.

    `families` and `tables` have the parents and the table of each variable that it has defined.
    """

    def __init__(self, sizes: list[int], known: Mapping[Gate, int]) -> None:
        self.sizes = sizes
        self.gates = dict(known)
        self.families: dict[int, list[int]] = {}
        self.tables: dict[int, Floats] = {}

    def define(
        self, variable: int, event: Event, nodes: Sequence[int], true: int, false: int
    ) -> None:
        """Give a variable these states where the event holds or fails. Its node i is `nodes[i]`."""
        inputs, truths = self._last_gate(event, nodes)
        self._place(variable, (inputs, tuple(true if each else false for each in truths)))

    def _place(self, variable: int, gate: Gate) -> None:
        inputs, states = gate
        self.families[variable] = [parent for parent, _ in inputs]
        self.tables[variable] = _table(
            tuple(values for _, values in inputs), states, self.sizes[variable]
        )

    def _output(self, inputs: tuple[Input, ...], states: tuple[int, ...]) -> Input:
        """The gate's variable, whose states count as their numbers."""
        variable = self.gates.setdefault((inputs, states), len(self.sizes))
        if variable == len(self.sizes):
            self.sizes.append(max(states) + 1)
            self._place(variable, (inputs, states))
        return variable, _numbers(self.sizes[variable])

    def _truth(self, event: Event, nodes: Sequence[int]) -> Input:
        """1 where the event holds. An event about one variable needs no gate."""
        if isinstance(event, InState):
            variable = nodes[event.node]
            return variable, _only(event.state, self.sizes[variable])
        inputs, truths = self._last_gate(event, nodes)
        if len(inputs) == 1:
            return inputs[0][0], tuple(truths[value] for value in inputs[0][1])
        return self._output(inputs, truths)

    def _last_gate(self, event: Event, nodes: Sequence[int]) -> Gate:
        """The gate that gives 1 where the event holds. Those before it are added."""
        if not isinstance(event, Compound):
            assert isinstance(event, InState)
            return (self._truth(event, nodes),), (0, 1)
        if event.connective == "not":
            inputs, truths = self._last_gate(event.parts[0], nodes)
            return inputs, tuple(1 - each for each in truths)
        inputs = _merged([self._truth(part, nodes) for part in event.parts])
        bar, most = event.bar, _most(inputs)
        if not 0 < bar <= most:
            return (), (int(bar <= 0),)
        # Near the top it is cheaper to count what fails. Elsewhere, bars share their counts.
        failures = most - bar + 1
        counts_failures = failures < bar and (
            failures <= _HIGHEST_BAR_OF_A_CHAIN or 4 * failures < bar
        )
        if counts_failures:
            inputs = tuple((each, tuple(max(adds) - x for x in adds)) for each, adds in inputs)
            bar = failures
        inputs = self._summed(inputs, bar)
        sums = range(_most(inputs) + 1)
        return inputs, tuple(int((total >= bar) != counts_failures) for total in sums)

    def _summed(self, inputs: tuple[Input, ...], bar: int) -> tuple[Input, ...]:
        """At most three inputs whose sum reaches the bar exactly when that of these does."""
        if len(inputs) <= 2:
            return inputs
        if bar <= _HIGHEST_BAR_OF_A_CHAIN:
            so_far = reduce(lambda one, other: self._sum((one, other), bar), inputs[:-1])
            return _merged([so_far, inputs[-1]])
        base = max(_SMALLEST_BASE, 2 ** round(math.log2(len(inputs)) / 2 - 1))
        one, other = self._halves(inputs, bar, base)
        highs = [(each, tuple(base * x for x in adds)) for each, adds in one.high + other.high]
        lows = [self._sum((one.low, other.low))] if highs else [one.low, other.low]
        return _merged(lows + highs)

    def _halves(self, inputs: tuple[Input, ...], bar: int, base: int) -> tuple[_Count, _Count]:
        middle = len(inputs) // 2
        return self._count(inputs[:middle], bar, base), self._count(inputs[middle:], bar, base)

    def _count(self, inputs: tuple[Input, ...], bar: int, base: int) -> _Count:
        """Their sum if it is below the bar, and otherwise some number that is not."""
        if len(inputs) == 1:
            return _Count(inputs[0])
        one, other = self._halves(inputs, bar, base)
        lows, highs = (one.low, other.low), one.high + other.high
        if bar <= base or (not highs and _most(lows) <= base):
            return _Count(self._sum(lows, bar))
        both = self._sum(lows)
        low = self._output((both,), tuple(total % base for total in both[1]))
        carry = self._output((both,), tuple(total // base for total in both[1]))
        # A power of two, so that bars which are near each other share the gate.
        ceiling = 1 << ((bar - 1) // base).bit_length()
        return _Count(low, (self._sum((carry, *highs), ceiling),))

    def _sum(self, inputs: Sequence[Input], ceiling: float = math.inf) -> Input:
        merged = _merged(inputs)
        return self._output(merged, _capped(_most(merged), ceiling))


def _merged(inputs: Sequence[Input]) -> tuple[Input, ...]:
    """Each variable once, in order: circuits that take shared parents so keep the tree narrow."""
    found: dict[int, tuple[int, ...]] = {}
    for variable, adds in inputs:
        found[variable] = tuple(map(add, adds, found[variable])) if variable in found else adds
    return tuple(sorted(found.items()))


def _most(inputs: Sequence[Input]) -> int:
    return sum([max(adds) for _, adds in inputs])


@lru_cache(maxsize=64)
def _numbers(size: int) -> tuple[int, ...]:
    return tuple(range(size))


@lru_cache(maxsize=64)
def _only(state: int, size: int) -> tuple[int, ...]:
    return tuple(int(each == state) for each in range(size))


@lru_cache(maxsize=64)
def _capped(most: int, ceiling: float) -> tuple[int, ...]:
    return tuple(int(min(total, ceiling)) for total in range(most + 1))


@lru_cache(maxsize=64)
def _table(adds: tuple[tuple[int, ...], ...], states: tuple[int, ...], size: int) -> Floats:
    """1 at [each input's state, the state that their sum gives], and 0 elsewhere."""
    sums = reduce(np.add.outer, adds, np.zeros((), dtype=np.int64))
    table: Floats = np.eye(size)[np.array(states)[sums]]
    return table
