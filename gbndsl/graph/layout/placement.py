"""The third step of a layered drawing: where each slot stands along its row."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from gbndsl.graph.dag import Dag
from gbndsl.graph.layout.levels import Lists, Slots

_GAPS = (18.0, 14.0, 11.0)  # between neighbours in a row, by how many of the two are passing arcs
_STIFFNESS = (1.0, 2.0, 8.0)  # of a link, likewise
_ROUNDS = 16


def spaced(wishes: Sequence[float], weights: Sequence[float], gaps: Sequence[float]) -> list[float]:
    """The positions nearest the wishes, in least squares, that keep their order and these gaps."""
    offsets = [0.0, *accumulate(gaps)]
    pools: list[tuple[float, float, int]] = []
    for wish, weight, offset in zip(wishes, weights, offsets, strict=True):
        centre, size = wish - offset, 1
        while pools and pools[-1][0] > centre:
            other, mass, members = pools.pop()
            centre = (centre * weight + other * mass) / (weight + mass)
            weight, size = weight + mass, size + members
        pools.append((centre, weight, size))
    centres = (centre for centre, _, size in pools for _ in range(size))
    return [centre + offset for centre, offset in zip(centres, offsets, strict=True)]


def positions(slots: Slots, rows: Lists, breadths: Sequence[float]) -> list[float]:
    """The middle of each slot: near its neighbours, clear of the rest, and long arcs straight."""
    placer = _Placer(slots, rows, breadths)
    for turn in range(_ROUNDS):
        for row in rows[:: 1 if turn % 2 else -1]:
            placer.relax(row)
    placer.straighten()
    return placer.at


class _Placer:
    def __init__(self, slots: Slots, rows: Lists, breadths: Sequence[float]) -> None:
        self._slots, self._rows = slots, rows
        self._passing = [slot >= slots.node_count for slot in range(len(slots.levels))]
        self._breadths = [*breadths, *[0.0] * (len(slots.levels) - len(breadths))]
        self._linked = [up + down for up, down in zip(slots.above, slots.below, strict=True)]
        self.at = [0.0] * len(slots.levels)
        for row in rows:
            self._settle(row, [0.0] * len(row), [1.0] * len(row))

    def relax(self, row: list[int]) -> None:
        at, passing = self.at, self._passing
        wishes, weights = [], []
        for slot in row:
            total, mass = 1e-9 * at[slot], 1e-9
            for other in self._linked[slot]:
                pull = _STIFFNESS[passing[slot] + passing[other]]
                total, mass = total + pull * at[other], mass + pull
            wishes.append(total / mass)
            weights.append(mass)
        self._settle(row, wishes, weights)

    def straighten(self) -> None:
        """The passing slots of one arc become a block, which moves as one."""
        blocks = self._blocks()
        owner = {slot: number for number, block in enumerate(blocks) for slot in block}
        lefts: list[dict[int, float]] = [{} for _ in blocks]
        rights: list[dict[int, float]] = [{} for _ in blocks]
        for left, right in (pair for row in self._rows for pair in pairwise(row)):
            gap = self._gap(left, right)
            lefts[owner[right]][owner[left]] = rights[owner[left]][owner[right]] = gap
        order = Dag.from_parents([list(each) for each in lefts]).order.tolist()
        pushed = [sum(self.at[slot] for slot in block) / len(block) for block in blocks]
        pulled = list(pushed)
        for block in order:
            pushed[block] = max([pushed[block], *(pushed[b] + g for b, g in lefts[block].items())])
        for block in reversed(order):
            pulled[block] = min([pulled[block], *(pulled[b] - g for b, g in rights[block].items())])
        at = [(one + other) / 2 for one, other in zip(pushed, pulled, strict=True)]
        for block in (order + order[::-1]) * 4:
            others = (owner[other] for slot in blocks[block] for other in self._linked[slot])
            wish = _median([at[other] for other in others if other != block] or [at[block]])
            wish = max([wish, *(at[b] + gap for b, gap in lefts[block].items())])
            at[block] = min([wish, *(at[b] - gap for b, gap in rights[block].items())])
        self.at = [at[owner[slot]] for slot in range(len(self.at))]

    def _blocks(self) -> Lists:
        """Where two long arcs cross, one of them must bend, and starts a new block."""
        blocks: Lists = []
        earlier: dict[int, tuple[int, list[int]]] = {}
        for row in self._rows:
            current, reached = {}, -1
            for place, slot in enumerate(row):
                before = earlier.get(self._slots.above[slot][0]) if self._passing[slot] else None
                if before and before[0] > reached:
                    reached, block = before
                else:
                    blocks.append(block := [])
                block.append(slot)
                if self._passing[slot]:
                    current[slot] = place, block
            earlier = current
        return blocks

    def _settle(self, row: list[int], wishes: list[float], weights: list[float]) -> None:
        gaps = [self._gap(left, right) for left, right in pairwise(row)]
        for slot, position in zip(row, spaced(wishes, weights, gaps), strict=True):
            self.at[slot] = position

    def _gap(self, left: int, right: int) -> float:
        clear = _GAPS[self._passing[left] + self._passing[right]]
        return (self._breadths[left] + self._breadths[right]) / 2 + clear


def _median(values: list[float]) -> float:
    values.sort()
    return (values[len(values) // 2] + values[(len(values) - 1) // 2]) / 2
