"""Taking as many items as a budget allows, from groups in which items interact.

A group's menu holds the cost of its cheapest 0, 1, 2, ... items. Groups' costs add up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Floats, Ints

_MOST_ITEMS_FOR_EXACT = 4000


class Frontier(NamedTuple):
    """For each count of items from 0, its cost, and how many to take from each group."""

    costs: Floats
    taken: Callable[[int], Ints]


def frontier(menus: Sequence[Sequence[float]]) -> Frontier:
    items = sum(len(menu) - 1 for menu in menus)
    return _exact(menus, items) if items <= _MOST_ITEMS_FOR_EXACT else _by_price(menus)


def _exact(menus: Sequence[Sequence[float]], items: int) -> Frontier:
    costs = np.full(items + 1, np.inf)
    costs[0] = 0
    choices = np.zeros((len(menus), items + 1), dtype=np.int16)
    for menu, choice in zip(menus, choices, strict=True):
        before = costs.copy()
        for size in range(1, len(menu)):
            offered = before[:-size] + menu[size]
            choice[size:][offered < costs[size:]] = size
            np.minimum(costs[size:], offered, out=costs[size:])

    def taken(count: int) -> Ints:
        sizes = np.zeros(len(menus), dtype=np.int64)
        for group in reversed(range(len(menus))):
            sizes[group] = choices[group, count]
            count -= int(sizes[group])
        return sizes

    return Frontier(costs, taken)


def _by_price(menus: Sequence[Sequence[float]]) -> Frontier:
    """Cheapest first. This is short of the best by less than one group's items."""
    prices = np.array([price for menu in menus for price in _rising_prices(menu)])
    order = np.argsort(prices, kind="stable")
    groups = np.repeat(np.arange(len(menus)), [len(menu) - 1 for menu in menus])[order]
    costs = np.concatenate([[0.0], np.cumsum(prices[order])])
    return Frontier(costs, lambda count: np.bincount(groups[:count], minlength=len(menus)))


def _rising_prices(menu: Sequence[float]) -> list[float]:
    """The slopes of the lower hull: a dear item shares its price with cheap ones after it."""
    corners = [0]
    for size in range(1, len(menu)):
        while len(corners) > 1:
            first, middle = corners[-2:]
            rise = (menu[middle] - menu[first]) / (middle - first)
            if rise <= (menu[size] - menu[first]) / (size - first):
                break
            corners.pop()
        corners.append(size)
    return [
        (menu[end] - menu[start]) / (end - start)
        for start, end in pairwise(corners)
        for _ in range(end - start)
    ]
