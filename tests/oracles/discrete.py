"""Discrete networks by enumeration: the whole joint table, and questions put to it."""

import itertools

import numpy as np

from gbndsl.core.dag import Dag
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.discrete import DiscreteBlock, NoisyMax, When
from gbndsl.model.entries import Kind
from gbndsl.model.evidence import Compound, InState
from tests.oracles.networks import random_discrete, random_table


def build(**nodes):
    """A network of yes-or-no nodes, each given as (parents' names, table or noisy-MAX)."""
    names = list(nodes)
    index = {name: node for node, name in enumerate(names)}
    dag = Dag.from_parents([[index[name] for name in parents] for parents, _ in nodes.values()])
    tables = [
        table if isinstance(table, NoisyMax) else np.array(table, dtype=float)
        for _, table in nodes.values()
    ]
    return Model.of(DiscreteBlock(names, dag, [("yes", "no")] * len(names), tables))


def chance(yes):
    yes = np.asarray(yes, dtype=float)
    return np.stack([yes, 1 - yes], axis=-1)


def noisy_or(strengths, leak):
    return NoisyMax(tuple(chance([each, 0]) for each in strengths), chance(leak), (1, 0))


def asia():
    return build(
        asia=([], chance(0.01)),
        tub=(["asia"], chance([0.05, 0.01])),
        smoke=([], chance(0.5)),
        lung=(["smoke"], chance([0.1, 0.01])),
        bronc=(["smoke"], chance([0.6, 0.3])),
        either=(["lung", "tub"], chance([[1, 1], [1, 0]])),
        xray=(["either"], chance([0.98, 0.05])),
        dysp=(["bronc", "either"], chance([[0.9, 0.8], [0.7, 0.1]])),
    )


def cow():
    return build(
        pregnant=([], chance(0.87)),
        scan=(["pregnant"], chance([0.9, 0.01])),
        progesterone=(["pregnant"], chance([0.9, 0.01])),
        blood=(["progesterone"], chance([0.7, 0.1])),
        urine=(["progesterone"], chance([0.8, 0.1])),
    )


def random_network(generator, size=None, zeros=0.2):
    """With zeros, one-state nodes, noisy-MAX nodes and `when` nodes."""
    model = random_discrete(generator, size, zeros)
    noisy = np.flatnonzero(generator.random(len(model)) < 0.3).tolist()
    model = with_noisy_max(generator, model, noisy, zeros)
    defined = np.flatnonzero(generator.random(len(model)) < 0.6).tolist()
    return with_definitions(generator, model, defined) if zeros else model


def with_definitions(generator, model, nodes):
    """Those of the nodes that have parents and two states become `when` nodes."""
    families = {}
    for node in nodes:
        parents = model.dag.parents_of(node).tolist()
        sizes = model.cardinalities[parents].tolist()
        if parents and model.cardinalities[node] == 2:
            tests = [InState(at, int(generator.integers(size))) for at, size in enumerate(sizes)]
            parts = (*tests, _event_over(generator, sizes, 2))
            event = Compound("at_least", parts, int(generator.integers(1, len(parts) + 1)))
            families[node] = parents, When(event, (*sizes, 2))
    return Model.of(model.discrete.with_families(families))


def binary_network(generator, families):
    """Random tables without zeros for these lists of parents."""
    tables = [random_table(generator, (2,) * (len(each) + 1), 0) for each in families]
    names, states = [f"D{node}" for node in range(len(tables))], [("s0", "s1")] * len(tables)
    return Model.of(DiscreteBlock(names, Dag.from_parents(families), states, tables))


def with_noisy_max(generator, model, nodes, zeros):
    families = {}
    for node in nodes:
        parents, count = model.dag.parents_of(node).tolist(), len(model.discrete.states[node])
        links = [
            random_table(generator, (len(model.discrete.states[p]), count), zeros) for p in parents
        ]
        leak, ranking = random_table(generator, count, zeros), generator.permutation(count)
        families[node] = parents, NoisyMax(tuple(links), leak, tuple(ranking.tolist()))
    return Model.of(model.discrete.with_families(families))


def random_evidence(generator, model, possible=True):
    """Observations, interventions and likelihoods."""
    while True:
        observed, forced, likelihoods = {}, {}, {}
        for node, states in enumerate(model.discrete.states):
            kind = generator.random()
            if kind < 0.3:
                (observed if kind < 0.23 else forced)[node] = int(generator.integers(len(states)))
            elif kind < 0.42:
                likelihoods[node] = 3 * random_table(generator, len(states), 0.2)
        evidence = Evidence(observed, forced, (), likelihoods)
        if not possible or masses(model, evidence).any():
            return evidence


def random_event(generator, model, depth=2):
    return _event_over(generator, model.cardinalities, depth)


def _event_over(generator, sizes, depth):
    if depth == 0 or generator.random() < 0.25:
        node = int(generator.integers(len(sizes)))
        return InState(node, int(generator.integers(sizes[node])))
    connective = str(generator.choice(["and", "or", "not", "at_least"]))
    count = 1 if connective == "not" else int(generator.integers(2, 4))
    parts = tuple(_event_over(generator, sizes, depth - 1) for _ in range(count))
    needed = int(generator.integers(count + 2)) if connective == "at_least" else 0
    return Compound(connective, parts, needed)


def table_of(model, node):
    noisy = model.discrete.conditionals[node]
    if isinstance(noisy, When):
        return chance(_holds_on(np.indices(noisy.shape[:-1]), noisy.event))
    if not isinstance(noisy, NoisyMax):
        return noisy
    table = np.zeros(noisy.shape)
    for row in np.ndindex(*noisy.shape[:-1]):
        sources = [noisy.leak, *(link[state] for link, state in zip(noisy.links, row, strict=True))]
        for drawn in itertools.product(range(len(noisy.leak)), repeat=len(sources)):
            weight = np.prod([source[state] for source, state in zip(sources, drawn, strict=True)])
            table[(*row, max(drawn, key=noisy.ranking.index))] += weight
    return table


def masses(model, evidence=NO_EVIDENCE):
    """Pr(assignment, evidence), with an axis for each node."""
    grid = np.indices(model.cardinalities)
    joint = np.ones(model.cardinalities)
    for node in range(len(model)):
        if node not in evidence.forced:
            joint *= table_of(model, node)[(*grid[model.dag.parents_of(node)], grid[node])]
    for node, state in {**evidence.observed, **evidence.forced}.items():
        joint *= grid[node] == state
    for node, weights in evidence.likelihoods.items():
        joint *= weights[grid[node]]
    return joint


def posterior(model, evidence=NO_EVIDENCE, nodes=None):
    joint = masses(model, evidence)
    axes = list(range(len(model)))
    return np.einsum(joint / joint.sum(), axes, axes if nodes is None else list(map(int, nodes)))


def holds(model, event):
    return _holds_on(np.indices(model.cardinalities), event)


def _holds_on(grid, event):
    if isinstance(event, InState):
        return grid[event.node] == event.state
    parts = [_holds_on(grid, part) for part in event.parts]
    if event.connective == "at_least":
        return np.count_nonzero(parts, axis=0) >= event.needed
    if event.connective == "not":
        return ~parts[0]
    return np.all(parts, axis=0) if event.connective == "and" else np.any(parts, axis=0)


def probability(model, event, evidence=NO_EVIDENCE):
    return posterior(model, evidence)[holds(model, event)].sum()


def kl(p, q):
    p, q = p[p > 0], q[p > 0]
    return np.inf if (q == 0).any() else float(np.sum(p * np.log(p / q)))


def moved(model, parameter, value):
    """The network with one entry set, and the rest of its row rescaled."""
    node, old = parameter.node, model.discrete.conditionals[parameter.node]
    if parameter.kind == Kind.PROBABILITY:
        new = old.copy()
        row = new.reshape(-1, new.shape[-1])[max(parameter.row, 0)]
    else:
        new = NoisyMax(tuple(link.copy() for link in old.links), old.leak.copy(), old.ranking)
        parents = model.dag.parents_of(node).tolist()
        leak = parameter.parent < 0
        row = new.leak if leak else new.links[parents.index(parameter.parent)][parameter.row]
    others = np.arange(len(row)) != parameter.state
    rest = row[others].sum()
    row[others] = (1 - value) * (row[others] / rest if rest else 1 / others.sum())
    row[parameter.state] = value
    return Model.of(
        model.discrete.with_families({node: (model.dag.parents_of(node).tolist(), new)})
    )
