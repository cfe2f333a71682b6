"""Small networks for tests: the paper's machine, and random ones of each kind."""

import numpy as np
from hypothesis import strategies as st

from gbndsl.core.dag import Dag
from gbndsl.model import GaussianBlock, Model
from gbndsl.model.discrete import DiscreteBlock

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def machine(by_mean=True):
    dag = Dag.from_parents([[], [], [], [0, 1], [1, 2], [3, 4], [5]])
    model = Model.of(
        GaussianBlock(
            [f"X{number}" for number in range(1, 8)],
            dag,
            np.array([1.0, 2, 2, 1, 2, 2, 1]),
            np.array([1.0, 3, 2, 1, 4, 5, 8]),
            np.array([1.0, 1, 2, 1, 4, 1, 2]),
            by_mean=np.ones(7, dtype=bool),
        )
    )
    return (
        model
        if by_mean
        else Model.of(model.gaussian.replace(locations=model.gaussian.intercepts, by_mean=None))
    )


def random_dag(generator, size, density=0.45, most_parents=None):
    """The declared order is not a topological one."""
    order = generator.permutation(size)
    families = [[] for _ in range(size)]
    for position, node in enumerate(order):
        earlier = generator.permutation(order[:position])
        families[node] = earlier[generator.random(position) < density][:most_parents].tolist()
    return Dag.from_parents(families)


def random_gaussian(generator, size=None):
    """Nodes use both forms of location and of spread."""
    size = size or int(generator.integers(2, 9))
    dag = random_dag(generator, size)
    return Model.of(
        GaussianBlock(
            [f"G{node}" for node in range(size)],
            dag,
            generator.uniform(0.2, 1.5, dag.arc_count) * generator.choice([-1, 1], dag.arc_count),
            generator.normal(0, 3, size),
            generator.uniform(0.3, 2.5, size),
            generator.random(size) < 0.5,
            generator.random(size) < 0.5,
        )
    )


def random_table(generator, shape, zeros=0.0):
    table = generator.uniform(0.05, 1, shape)
    table[(generator.random(shape) < zeros) & (table < table.max(-1, keepdims=True))] = 0
    return table / table.sum(-1, keepdims=True)


def random_discrete(generator, size=None, zeros=0.2):
    """Some nodes have one state, and about `zeros` of the entries are 0."""
    size = size or int(generator.integers(2, 7))
    dag = random_dag(generator, size, most_parents=3)
    sizes = generator.choice([1, 2, 3], size, p=[0.1, 0.55, 0.35])
    return Model.of(
        DiscreteBlock(
            [f"D{node}" for node in range(size)],
            dag,
            [tuple(f"s{state}" for state in range(count)) for count in sizes],
            [
                random_table(generator, (*sizes[dag.parents_of(node)], sizes[node]), zeros)
                for node in range(size)
            ],
        )
    )
