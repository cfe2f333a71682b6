"""Junction trees: choosing one, keeping it, and fitting it into the memory budget."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Bools, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference.discrete.factors import Scopes, grouped
from gbndsl.inference.discrete.min_fill import eliminate

_CELLS_WORTH_COUNTING = 1e24
_CELLS_PER_ORDERING_STEP = 100
_CELLS_PER_TABLE_OF_A_CASE = 300
_MOST_ATTEMPTS = 100
_BYTES_PER_MESSAGE_CELL = 16  # a message each way


class JunctionTree(NamedTuple):
    """Clique c holds `order[c]` and `separators[c]`, and sends a message over the separator.

    The last clique, the root, has no variable. `members` lists what each clique holds: the
    tables that the tree was built for, then the messages, numbered after them. A tree stays
    valid when its variables lose states.
    """

    order: Ints
    separators: Scopes
    members: Scopes
    cells: float

    def memory(self, sizes: Ints) -> float:
        """The bytes of all messages."""
        cells = self.separators.cells(sizes)
        return _BYTES_PER_MESSAGE_CELL * float(cells[cells > 1].sum())

    def work(self, sizes: Ints) -> float:
        """The cells of all cliques."""
        return float(self.separators.cells(sizes)[:-1] @ sizes[self.order])


class TooLarge(GbnError):
    """A question that is beyond exact inference."""

    def __init__(self, need: str) -> None:
        super().__init__(
            f"exact inference {need}",
            hint="ask about fewer nodes, observe more, raise the budget with --memory, "
            "or estimate marginals with simulate()",
        )


def junction_tree(sizes: Ints, scopes: Scopes, late: Bools | None = None) -> JunctionTree:
    """A tree with a clique for every scope, whose `late` variables are eliminated last.

    Trees are kept by their shape, so networks that differ only in numbers share them.
    """
    flags = bytes(len(sizes)) if late is None else late.tobytes()
    return _tree_for(sizes.tobytes(), scopes.starts.tobytes(), scopes.variables.tobytes(), flags)


@lru_cache(maxsize=16)
def _tree_for(size_bytes: bytes, starts: bytes, variables: bytes, flags: bytes) -> JunctionTree:
    sizes = np.frombuffer(size_bytes, dtype=np.int64)
    scopes = Scopes(*(np.frombuffer(each, dtype=np.int64).copy() for each in (starts, variables)))
    late = np.frombuffer(flags, dtype=np.bool_)
    best = eliminate(sizes, scopes, late, 0, _CELLS_WORTH_COUNTING)
    for attempt in range(1, _MOST_ATTEMPTS):
        unrepaid = attempt * best.steps * _CELLS_PER_ORDERING_STEP > best.cells
        if unrepaid or (attempt >= 3 and best.cells > 1e4 * limits.INFERENCE_CELLS):
            break
        other = eliminate(sizes, scopes, late, attempt, min(best.cells, _CELLS_WORTH_COUNTING))
        if other.cells < best.cells:
            best = other
    if best.cells > _CELLS_WORTH_COUNTING:
        raise TooLarge(f"needs tables of more than {_CELLS_WORTH_COUNTING:.0e} entries")
    return _connected(len(sizes), scopes, best.order, best.separators, best.cells)


def _connected(
    count: int, scopes: Scopes, order: Ints, separators: Scopes, cells: float
) -> JunctionTree:
    # With the next variable to go varying fastest, cliques read their messages in sequence.
    steps = _steps(count, order)
    sorting = (separators.owners * count - steps[separators.variables]).argsort()
    separators = Scopes(separators.starts, separators.variables[sorting])
    members = buckets(count, scopes + separators, order)
    rooted = Scopes(np.append(separators.starts, separators.starts[-1]), separators.variables)
    return JunctionTree(order, rooted, members, cells)


def buckets(count: int, scopes: Scopes, order: Ints) -> Scopes:
    """For each variable of `order`, the scopes in which it comes first; then all the others."""
    steps = np.append(_steps(count, order)[scopes.variables], len(order))
    homes = np.minimum.reduceat(steps, scopes.starts)[:-1]
    homes[scopes.lengths == 0] = len(order)
    return Scopes(*grouped(homes, len(order) + 1))


def _steps(count: int, order: Ints) -> Ints:
    steps = np.full(count, len(order))
    steps[order] = np.arange(len(order))
    return steps


def fits(tree: JunctionTree, sizes: Ints) -> bool:
    """Whether the tree is within the limits on memory and on work."""
    budget = limits.memory_budget()
    if _BYTES_PER_MESSAGE_CELL * tree.cells <= budget:
        return tree.cells <= limits.INFERENCE_CELLS
    return tree.cells <= limits.INFERENCE_CELLS and tree.memory(sizes) <= budget


def _heaviest(tree: JunctionTree, sizes: Ints, among: Bools) -> int:
    """The variable that takes part in the most message cells."""
    separators = tree.separators
    cells = separators.cells(sizes)[separators.owners]
    load = np.bincount(separators.variables, cells, minlength=len(sizes))
    return int(np.where(among, load, -1.0).argmax())


def cutset(tree: JunctionTree, sizes: Ints, among: Bools | None = None) -> list[int]:
    """Variables to fix, one combination of states at a time, so that the messages fit."""
    chosen: list[int] = []
    if fits(tree, sizes):
        return chosen
    left, free = sizes.copy(), sizes > 1 if among is None else among & (sizes > 1)
    overhead = _CELLS_PER_TABLE_OF_A_CASE * (len(tree.members.variables) + 100)
    while (
        math.prod(sizes[chosen].tolist()) * (tree.work(left) + overhead) <= limits.INFERENCE_CELLS
    ):
        if tree.memory(left) <= limits.memory_budget():
            return chosen
        if not free.any():
            break
        chosen.append(_heaviest(tree, left, free))
        left[chosen[-1]], free[chosen[-1]] = 1, False
    raise TooLarge(
        f"needs tables of {tree.cells:.3g} entries and {limits.describe_bytes(tree.memory(sizes))}"
        f"; within the memory budget of {limits.describe_bytes(limits.memory_budget())} it would "
        f"take more than the limit of {limits.INFERENCE_CELLS:.0e} steps"
    )


def forget_trees() -> None:
    _tree_for.cache_clear()
