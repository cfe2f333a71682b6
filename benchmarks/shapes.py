"""Seeded Gaussian networks of several shapes, and evidence sampled from them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gbndsl.core.arrays import Ints
from gbndsl.core.dag import Dag
from gbndsl.model import GaussianBlock, Model


def _network(size: int, parents: Ints, children: Ints, seed: int) -> Model:
    """Coefficients shrink in families of more than two, so that variances stay moderate."""
    generator = np.random.default_rng([seed, 1])
    dag = Dag.from_arcs(size, parents, children)[0]
    shrink = np.sqrt(2 / np.maximum(np.diff(dag.starts), 2))[dag.children]
    signs = generator.choice([-1.0, 1.0], dag.arc_count)
    return Model.of(
        GaussianBlock(
            [f"X{node}" for node in range(size)],
            dag,
            generator.uniform(0.2, 0.5, dag.arc_count) * signs * shrink,
            generator.normal(size=size),
            generator.uniform(0.5, 1.5, size) ** 2,
        )
    )


def window(size: int, seed: int = 0, width: int = 50) -> Model:
    """Each node has two parents among the `width` before it."""
    generator, nodes = np.random.default_rng(seed), np.arange(2, size)
    reach = np.minimum(nodes, width)
    first = generator.integers(0, reach)
    second = (first + generator.integers(1, reach)) % reach
    parents = np.concatenate([[0], nodes - 1 - first, nodes - 1 - second])
    return _network(size, parents, np.concatenate([[1], nodes, nodes]), seed)


def earlier(size: int, seed: int = 0) -> Model:
    """Each node has two parents among all that come before it."""
    return window(size, seed, width=size)


def chain(size: int, seed: int = 0) -> Model:
    return _network(size, np.arange(size - 1), np.arange(1, size), seed)


def star(size: int, seed: int = 0) -> Model:
    """One parent of all the others."""
    return _network(size, np.zeros(size - 1, dtype=np.int64), np.arange(1, size), seed)


def funnel(size: int, seed: int = 0) -> Model:
    """One child of all the others."""
    return _network(size, np.arange(size - 1), np.full(size - 1, size - 1), seed)


def grid(size: int, seed: int = 0) -> Model:
    side, nodes = math.isqrt(size), np.arange(size)
    right, below = nodes[nodes % side > 0], nodes[side:]
    return _network(size, np.append(right - 1, below - side), np.append(right, below), seed)


def scale_free(size: int, seed: int = 0) -> Model:
    """Each node takes up to two parents, in proportion to the arcs that they have."""
    draws = np.random.default_rng(seed).random((size, 2)).tolist()
    ends = [0, 1]
    for node in range(2, size):
        for parent in {ends[int(draw * len(ends))] for draw in draws[node]}:
            ends += [parent, node]
    return _network(size, np.array(ends[::2]), np.array(ends[1::2]), seed)


def complete(size: int, seed: int = 0) -> Model:
    children, parents = np.tril_indices(size, -1)
    return _network(size, parents, children, seed)


SHAPES: dict[str, Callable[[int], GaussianBlock]] = {
    shape.__name__: shape
    for shape in (window, chain, star, funnel, grid, scale_free, earlier, complete)
}


def sampled_evidence(model: Model, share: float = 0.1, seed: int = 0) -> dict[int, float]:
    """The values that some of the nodes take in one draw."""
    generator = np.random.default_rng([seed, 2])
    noise = generator.normal(size=len(model)) * np.sqrt(model.gaussian.variances)
    values = Model.of(
        model.gaussian.replace(locations=model.gaussian.intercepts + noise, by_mean=None)
    ).gaussian.means
    nodes = np.sort(generator.choice(len(model), max(1, int(share * len(model))), replace=False))
    return dict(zip(nodes.tolist(), values[nodes].tolist(), strict=True))
