"""The second step of a layered drawing: an order within each level, with few crossing arcs."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from random import Random

from gbndsl.graph.layout.levels import Lists, Slots, reachable

# The effort is counted in slots, not seconds, so that a drawing is the same on every machine.
_EFFORT = 2500
_MOST_STARTS = 12
_SWEEPS = 6
_REACH = 12


def ordered_rows(slots: Slots) -> Lists:
    """The best that sweeps and sifting make of several starting orders."""
    best: Lists = []
    fewest = -1
    for start in _starts(slots):
        order = _Order(slots, start)
        for sweep in range(_SWEEPS):
            if sweep:
                order.sweep(downwards=sweep % 2 == 1)
            order.sift(restless=sweep % 2 == 0)
            if sweep == _SWEEPS - 1:
                order.sift(restless=False)
            count = order.crossings()
            if count < fewest or not best:
                best, fewest = [list(row) for row in order.rows], count
            if not fewest:
                return best
    return best


def _starts(slots: Slots) -> Iterator[list[int]]:
    """Depth-first orders, in which a tree has no crossing. The declared order comes first."""
    nodes = list(range(slots.node_count))
    both = [up + down for up, down in zip(slots.above, slots.below, strict=True)]
    yield reachable([node for node in nodes if not slots.above[node]], slots.below)
    draw = Random(0).random
    for _ in range(min(_MOST_STARTS, _EFFORT // len(both))):
        shuffled = [sorted(each, key=lambda _: draw()) for each in both]
        yield reachable([int(draw() * len(nodes))], shuffled)


class _Order:
    def __init__(self, slots: Slots, start: list[int]) -> None:
        self._slots = slots
        self.rows: Lists = [[] for _ in range(max(slots.levels) + 1)]
        for slot in start:
            self.rows[slots.levels[slot]].append(slot)
        self._places = [0] * len(start)
        for row in self.rows:
            self._number(row)

    def crossings(self) -> int:
        count = 0
        for row in self.rows:
            ends: list[int] = []
            for slot in row:
                for end in self._sorted_places(self._slots.below[slot]):
                    position = bisect_right(ends, end)
                    count += len(ends) - position
                    ends.insert(position, end)
        return count

    def sweep(self, downwards: bool) -> None:
        """Sort each row by its neighbours' mean place in the row before. The rest stay put."""
        places, behind = self._places, self._slots.above if downwards else self._slots.below
        for row in self.rows if downwards else reversed(self.rows):
            pulls = {
                slot: sum(places[other] for other in behind[slot]) / len(behind[slot])
                for slot in row
                if behind[slot]
            }
            pulled = iter(sorted(pulls, key=pulls.__getitem__))
            row[:] = [next(pulled) if slot in pulls else slot for slot in row]
            self._number(row)

    def sift(self, restless: bool) -> None:
        """Move each slot to the best place near it; if restless, also to one that is as good."""
        above, below = self._slots.above, self._slots.below
        for row in self.rows:
            ends = {
                slot: (self._sorted_places(above[slot]), self._sorted_places(below[slot]))
                for slot in row
            }
            for slot in list(row):
                here = best = row.index(slot)
                least = 0
                for step, stop in ((1, min(len(row), here + _REACH)), (-1, max(-1, here - _REACH))):
                    change = 0
                    for place in range(here + step, stop, step):
                        change += step * _cost_of_passing(ends[slot], ends[row[place]])
                        if change < least or (restless and change == least):
                            best, least = place, change
                row.insert(best, row.pop(here))
            self._number(row)

    def _sorted_places(self, slots: list[int]) -> list[int]:
        return sorted(map(self._places.__getitem__, slots))

    def _number(self, row: list[int]) -> None:
        for place, slot in enumerate(row):
            self._places[slot] = place


def _cost_of_passing(left: tuple[list[int], list[int]], right: tuple[list[int], list[int]]) -> int:
    """The crossings gained when one slot goes from the left of another to its right."""
    change = 0
    for side in (0, 1):
        theirs = right[side]
        for end in left[side]:
            change += len(theirs) - bisect_right(theirs, end) - bisect_left(theirs, end)
    return change
