"""Removing as many arcs as a KL budget allows: a multiple-choice knapsack problem.

Arcs into one child interact, while the children's costs add up. So each child first gets a menu:
the cheapest set of 0, 1, 2, ... arcs that it could lose. Children are priced together, one set
each in every trial network, so the number of trials does not grow with the network. The knapsack
then takes one set from each menu.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from functools import cache
from itertools import combinations, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.dag import spanning_forest
from gbndsl.inference.removals import Removals
from gbndsl.model import Model

_MOST_ITEMS_FOR_EXACT = 4000
_TRIALS = 32, 512
_NOISY_TRIALS = 8  # each sums a long series
_TRIAL_STEPS = 200_000
_FORESTS = 3
_CORRECTIONS = 4
_FEW_ARCS = 10


class Pruning(NamedTuple):
    model: Model
    removed: Ints  # arcs of the original network, cheapest first
    alone: Sequence[float]  # the KL of removing each of them and no other
    too_wide: list[int]  # noisy nodes with arcs that cannot go


def prune(model: Model, budget: float, refit: bool, keep_connected: bool) -> Pruning:
    model.require_plain("pruning", "an arc into such a node is a part of its formula; edit that")
    removals = Removals(model, refit)
    removable = np.isfinite(removals.alone)
    if keep_connected:
        removed = _most_while_connected(removals, removable, budget)
    else:
        removed = _most(removals, removable, budget)
    may_fall_short = removals.are_coupled or (keep_connected and not removals.only_grow)
    if may_fall_short and model.dag.arc_count <= _FEW_ARCS:
        removed = _best_of_all_sets(removals, removed, budget, keep_connected)
    arcs = np.flatnonzero(removed)
    arcs = arcs[np.argsort(removals.alone[arcs], kind="stable")]
    return Pruning(
        removals.without(removed), arcs, removals.alone[arcs].tolist(), removals.too_wide
    )


class Frontier(NamedTuple):
    """For each count of items from 0, its cost, and how many to take from each group."""

    costs: Floats
    taken: Callable[[int], Ints]


def frontier(menus: Sequence[Sequence[float]]) -> Frontier:
    items = sum(len(menu) - 1 for menu in menus)
    return _exact(menus, items) if items <= _MOST_ITEMS_FOR_EXACT else frontier_by_price(menus)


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


def frontier_by_price(menus: Sequence[Sequence[float]]) -> Frontier:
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


class _Menu(NamedTuple):
    costs: list[float]
    arcs: Callable[[int], Sequence[int]]


_Search: TypeAlias = Generator[Sequence[int], float, _Menu]
"""Yields sets of one child's arcs, is sent the cost of each, and returns the menu."""


def _most_while_connected(removals: Removals, removable: Bools, budget: float) -> Bools:
    """The dearest arcs that span the graph stay, which is best when costs add up.

    Arcs that prove too dear in company then take the place of some, which may free those.
    """
    dag = removals.model.dag
    best = np.zeros(dag.arc_count, dtype=np.bool_)
    preferred = np.argsort(-removals.alone, kind="stable")
    forest = spanning_forest(dag, preferred)
    for _ in range(_FORESTS):
        removed = _most(removals, removable & ~forest, budget)
        if removed.sum() <= best.sum():
            break
        best, stuck = removed, ~removed & ~forest
        standing = np.where(stuck, 0, np.where(removed, 2, 1))
        forest = spanning_forest(dag, preferred[np.argsort(standing[preferred], kind="stable")])
        if not (~forest & ~removed & ~stuck & (removals.alone <= budget)).any():
            break
    return best


def _most(removals: Removals, candidates: Bools, budget: float) -> Bools:
    menus = _menus(removals, candidates, budget)
    costs, taken = frontier([menu.costs for menu in menus])

    def chosen(count: int) -> Bools:
        sizes = taken(count).tolist()
        sets = (menu.arcs(size) for menu, size in zip(menus, sizes, strict=True) if size)
        return _mask(len(candidates), [arc for arcs in sets for arc in arcs])

    @cache
    def total(count: int) -> float:
        return removals.total(chosen(count)) if costs[count] < math.inf else math.inf

    def affordable(allowance: float) -> int:
        return int(np.flatnonzero(costs <= max(allowance, 0))[-1])

    guess = affordable(budget)
    for _ in range(_CORRECTIONS):  # where the menus are estimates, rescale them by the true KL
        if 0 < total(guess) < math.inf and costs[guess] > 0:
            guess = affordable(budget * costs[guess] / total(guess))
    return chosen(_largest(lambda count: total(count) <= budget, guess, len(costs) - 1))


def _best_of_all_sets(
    removals: Removals, found: Bools, budget: float, keep_connected: bool
) -> Bools:
    """For a few arcs that the menus may misjudge: try every set larger than that found."""
    dag = removals.model.dag

    def joins(removed: Bools) -> int:
        return int(spanning_forest(dag, np.flatnonzero(~removed)).sum()) if keep_connected else 0

    needed = joins(found)
    for size in range(dag.arc_count, int(found.sum()), -1):
        sets = (_mask(dag.arc_count, [*arcs]) for arcs in combinations(range(dag.arc_count), size))
        priced = [(removals.total(each), each) for each in sets if joins(each) == needed]
        cost, cheapest = min(priced, key=lambda pair: pair[0], default=(math.inf, found))
        if cost <= budget:
            return cheapest
    return found


def _largest(fits: Callable[[int], bool], guess: int, most: int) -> int:
    """A count that fits while the next does not, found by stepping out from a guess. 0 fits."""
    low, high, step = 0, most + 1, 1
    while high - low > 1:
        if not low < guess < high:
            guess = (low + high) // 2
        if fits(guess):
            low, guess = guess, guess + step
        else:
            high, guess = guess, guess - step
        step *= 2
    return low


def _menus(removals: Removals, candidates: Bools, budget: float) -> list[_Menu]:
    dag, alone = removals.model.dag, removals.alone.tolist()
    trials = int(np.clip(_TRIAL_STEPS / (dag.size + 1), *_TRIALS))
    if removals.only_grow:
        candidates = candidates & (removals.alone <= budget)
    families: dict[int, list[int]] = {}
    for child, arc in zip(
        dag.children[candidates].tolist(), np.flatnonzero(candidates).tolist(), strict=True
    ):
        families.setdefault(child, []).append(arc)
    allowed = dict.fromkeys(families, trials) | dict.fromkeys(removals.large_noisy, _NOISY_TRIALS)
    searches = {
        child: _every_set(arcs, alone, budget if removals.only_grow else math.inf)
        if len(arcs) <= math.log2(allowed[child])
        else _cheapest_first(arcs, alone, budget, allowed[child])
        for child, arcs in families.items()
    }
    menus: dict[int, _Menu] = {}
    costs: Sequence[float] | None = None
    while searches:
        proposed: list[int] = []
        for child, search in list(searches.items()):
            try:
                proposed += next(search) if costs is None else search.send(costs[child])
            except StopIteration as finished:
                menus[child] = finished.value
                del searches[child]
        if searches:
            costs = removals.by_child(_mask(dag.arc_count, proposed)).tolist()
    return [_affordable(menus[child], budget) for child in families]


def _affordable(menu: _Menu, budget: float) -> _Menu:
    """Sizes past the first one over the budget go; that one stays, in case it is overpriced."""
    last = max(size for size, cost in enumerate(menu.costs) if cost <= budget)
    costs = menu.costs[: last + 2]
    return menu._replace(costs=costs[:-1] if costs[-1] == math.inf else costs)


def _every_set(arcs: list[int], alone: Sequence[float], ceiling: float) -> _Search:
    """A set that holds one which costs more than the ceiling is not tried."""
    costs, sets = [0.0], [tuple[int, ...]()]
    too_dear: set[tuple[int, ...]] = set()
    for size in range(1, len(arcs) + 1):
        costs.append(math.inf)
        sets.append(tuple(arcs[:size]))
        for subset in combinations(arcs, size):
            if too_dear and not too_dear.isdisjoint(combinations(subset, size - 1)):
                cost = math.inf
            else:
                cost = alone[subset[0]] if size == 1 else (yield subset)
            if cost > ceiling:
                too_dear.add(subset)
            if cost < costs[-1]:
                costs[-1], sets[-1] = cost, subset
    return _Menu(costs, sets.__getitem__)


def _cheapest_first(arcs: list[int], alone: Sequence[float], budget: float, trials: int) -> _Search:
    """For a wide family: add arcs in blocks, and put back a block that is dearer than it looked."""
    price = {arc: max(alone[arc], 0.0) for arc in arcs}
    waiting = sorted(arcs, key=price.__getitem__)
    chain: list[int] = []
    costs = [0.0]
    while waiting and costs[-1] <= budget:
        affordable = np.searchsorted(np.cumsum([price[arc] for arc in waiting]), budget - costs[-1])
        size = min(
            len(waiting),
            math.ceil((affordable + 1) / (trials // 2)) if trials > 1 else len(waiting),
        )
        block, waiting = waiting[:size], waiting[size:]
        cost = yield chain + block
        trials -= 1
        added, expected = cost - costs[-1], sum(price[arc] for arc in block)
        if waiting and trials > 2 and added / size > 1.001 * price[waiting[0]]:
            price.update(dict.fromkeys(block, added / size))
            waiting = sorted(block + waiting, key=price.__getitem__)
            continue
        weights = [price[arc] for arc in block] if 0 < expected < math.inf else [1.0] * size
        if cost == math.inf:
            break
        costs += (costs[-1] + added * np.cumsum(weights) / sum(weights)).tolist()
        chain += block
    return _Menu(costs, lambda size: chain[:size])


def _mask(length: int, positions: list[int]) -> Bools:
    mask = np.zeros(length, dtype=np.bool_)
    mask[positions] = True
    return mask
