"""Seeded networks for the sweep: other graphs than the other benchmarks', declared in any order."""

import numpy as np

from gbndsl.core.dag import Dag
from gbndsl.model import Model
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.gaussian import GaussianBlock
from gbndsl.model.network import Switch

STATES = ("low", "mid", "high")


def _reaching_back(size, *rules):
    """Each rule is (how far back a parent is, which nodes have such a parent)."""
    nodes = np.arange(size)
    pairs = np.concatenate(
        [np.stack([nodes - back, nodes])[:, (nodes >= back) & which] for back, which in rules], 1
    )
    return np.unique(pairs, axis=1)


def polytree(size, generator):
    """A random tree with its arcs pointing either way, and at most three parents to a node."""
    parents, children, counts = [], [], [0] * size
    for node, (place, upward) in enumerate(generator.random((size - 1, 2)).tolist(), 1):
        other = int(place * node)
        parent, child = (node, other) if upward < 0.5 and counts[other] < 3 else (other, node)
        parents.append(parent)
        children.append(child)
        counts[child] += 1
    return np.array([parents, children])


def ladder(size, generator):
    """Two chains, joined at every step."""
    return _reaching_back(size, (2, True), (1, np.arange(size) % 2 == 1))


def sliced(size, generator):
    """Time slices of five: three hidden nodes that persist, and two readings of them."""
    place = np.arange(size) % 5
    return _reaching_back(size, (5, place < 3), (1, place % 4 > 0), (3, place > 2))


def layered(size, generator, width=6):
    """Each node has two parents in the layer before."""
    place = np.arange(size) % width
    picks = generator.integers(0, width, (2, size))
    return _reaching_back(size, *((place + width - pick, True) for pick in picks))


def bipartite(size, generator):
    """Causes and their symptoms, each of which has two causes that lie near each other."""
    causes = max(size // 5, 3)
    symptoms = np.arange(causes, size)
    first = (symptoms - causes) * causes // len(symptoms)
    second = (first + generator.integers(1, 3, len(symptoms))) % causes
    return np.array([np.append(first, second), np.tile(symptoms, 2)])


def small_world(size, generator):
    """A band of two, and up to eight shortcuts of any length."""
    far = np.isin(np.arange(size), generator.integers(0, size, min(8, size // 5)))
    reach = 1 + (generator.random(size) * np.arange(size)).astype(int)
    return _reaching_back(size, (1, True), (2, True), (reach, far))


def islands(size, generator):
    """Separate networks of five nodes."""
    place = np.arange(size) % 5
    return _reaching_back(size, (1, place > 0), (3, place > 2))


SHAPES = {
    shape.__name__: shape
    for shape in (polytree, ladder, sliced, layered, bipartite, small_world, islands)
}


def _equations(names, dag, generator, by_mean):
    signs = generator.choice([-1.0, 1.0], dag.arc_count)
    return Model.of(
        GaussianBlock(
            names,
            dag,
            (generator.uniform(0.2, 0.5, dag.arc_count) * signs).round(4),
            generator.normal(size=len(names)).round(4),
            generator.uniform(0.5, 1.5, len(names)).round(4),
            by_mean=generator.random(len(names)) < by_mean,
            by_sd=generator.random(len(names)) < 0.5,
        )
    )


def gaussian(names, dag, generator):
    """Half of the nodes are declared by mean."""
    return _equations(names, dag, generator, by_mean=0.5)


def discrete(names, dag, generator):
    sizes = generator.integers(2, 4, len(names))
    tables = []
    for node, size in enumerate(sizes.tolist()):
        table = generator.integers(50, 450, (*sizes[dag.parents_of(node)], size))
        table[..., -1] = 1000 - table[..., :-1].sum(-1)
        tables.append(table / 1000)
    return Model.of(DiscreteBlock(names, dag, [STATES[:size] for size in sizes], tables))


def mixed(names, dag, generator):
    """A chain of three discrete regimes, which switch every tenth equation between them."""
    equations = _equations(names[:-3], dag, generator, by_mean=0).gaussian
    regimes = discrete(names[-3:], Dag.from_parents([[], [0], [1]]), generator).discrete
    switches = {}
    for turn, node in enumerate(range(0, len(equations), 10)):
        scales = generator.uniform(0.9, 1.1, len(regimes.states[turn % 3])).round(2)
        switches[node] = Switch(
            (turn % 3,),
            scales * equations.locations[node],
            np.outer(scales, equations.coefficients[dag.arcs_into(node)]),
            scales * equations.spreads[node],
        )
    return Model(names, regimes, equations, switches)


KINDS = {kind.__name__: kind for kind in (gaussian, discrete, mixed)}


def network(kind, shape, size):
    generator = np.random.default_rng(0)
    count = size - 3 if kind == "mixed" else size
    parents, children = SHAPES[shape](count, generator)
    declared = generator.permutation(count)
    dag = Dag.from_arcs(count, declared[parents], declared[children])[0]
    names = [f"N{node}" for node in (*np.argsort(declared).tolist(), *range(count, size))]
    return KINDS[kind](names, dag, generator)


def nudged(model):
    """The same network with every number a little different."""
    fields = ("coefficients", "locations", "spreads")
    equations = model.gaussian.replace(**{f: getattr(model.gaussian, f) * 1.01 for f in fields})
    old = model.discrete
    tables = [0.99 * table + 0.01 / table.shape[-1] for table in old.conditionals]
    switches = {
        node: Switch(switch.parents, *(numbers * 1.01 for numbers in switch[1:]))
        for node, switch in model.switches.items()
    }
    return Model(
        model.names, DiscreteBlock(old.names, old.dag, old.states, tables), equations, switches
    )
