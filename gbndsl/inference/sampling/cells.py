"""What the cells of a table settle in a network with general nodes, before any inference."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from gbndsl.core.arrays import AnyArray, Bools
from gbndsl.inference.sampling.conditionals import Conditionals
from gbndsl.model import Model, laws
from gbndsl.model.dataset import MISSING_STATE, absent
from gbndsl.model.general import reader

_WIDEST = {"n": 1e15, "p": 0.5}


def emptied(column: AnyArray) -> AnyArray:
    return np.full_like(column, np.nan if column.dtype.kind == "f" else MISSING_STATE)


def defined_cells(nodes: Conditionals, node: int, columns: Sequence[AnyArray]) -> AnyArray:
    """A definition's column. It is missing where a parent is, or where the formula is undefined."""
    found, parents = emptied(columns[node]), nodes.parents(node)
    is_decided = np.ones(len(found), dtype=np.bool_)
    for parent in parents:
        is_decided &= ~absent(columns[parent])
    rows = np.flatnonzero(is_decided)
    with np.errstate(all="ignore"):
        law, invalid = nodes.law(node, {parent: columns[parent][rows] for parent in parents})
        if isinstance(law, laws.Categorical):
            found[rows] = law.probabilities.argmax(axis=-1)
        else:
            found[rows] = law.quantile(0.0)
    if invalid is not None:
        lost = rows[np.broadcast_to(invalid, len(rows))]
        found[lost] = emptied(found[lost])
    return found


def outside_support(model: Model, node: int, columns: Sequence[AnyArray]) -> Bools:
    """The cells of a general node that it cannot have, whatever is missing or left to fit."""
    own, cells = model.general[node], columns[node]
    distribution, is_outside = own.distribution, np.zeros(len(cells), dtype=np.bool_)
    if distribution.is_definition or distribution.has_states:
        return is_outside
    has_parents = ~is_outside
    for parent in model.dag.parents_of(node).tolist():
        has_parents &= ~absent(columns[parent])
    arguments = [
        np.where(has_parents | (own.constant(at) is not None), value, np.nan)
        for at, value in enumerate(own.values(reader(model.index, columns)))
    ]
    with np.errstate(all="ignore"):
        if distribution.keys[0] == "low":
            is_outside = (cells < arguments[0]) | (cells > arguments[-1])
        else:
            widest = (_WIDEST.get(key, at) for at, key in enumerate(distribution.keys, 1))
            law = distribution.law(*widest)
            low, high = law.support()
            is_outside = (cells < low) | (cells > high)
            if isinstance(law, laws.Count):
                is_outside |= cells != np.floor(cells)
            is_outside |= (cells == 0) & isinstance(law, laws.LogNormal)
            is_outside |= (cells > arguments[0]) & isinstance(law, laws.Binomial)
    found: Bools = is_outside & ~absent(cells)
    return found


def as_roots(model: Model, nodes: Iterable[int], columns: Sequence[AnyArray]) -> Model:
    """With these nodes independent: uniform, or normal with the moments of their columns.

    Where their cells are given, the other nodes' factors are as they were.
    """
    model = model.intervened(dict.fromkeys(nodes := list(nodes), 0))
    block, tables = model.gaussian, {}
    locations, spreads = block.locations.copy(), block.spreads.copy()
    for node in nodes:
        at, cells = int(model.local[node]), columns[node][~absent(columns[node])]
        if size := int(model.cardinalities[node]):
            tables[at] = (), np.full(size, 1 / size)
        else:
            mean, sd = (cells.mean(), cells.std()) if len(cells) else (0.0, 1.0)
            sd = max(sd, 1e-3 * abs(mean)) or 1.0
            locations[at], spreads[at] = mean, sd if block.by_sd[at] else sd * sd
    return model.with_blocks(
        model.discrete.with_families(tables) if tables else None,
        block.replace(locations=locations, spreads=spreads) if len(block) else None,
    )
