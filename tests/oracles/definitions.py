"""Networks with definitions, and divergences over their other nodes by listing every state."""

import numpy as np

from gbndsl.model import Evidence, Model
from gbndsl.model.discrete import When
from gbndsl.model.evidence import Compound, InState
from tests.oracles.mixed import Enumeration


def with_definitions(generator, model, nodes):
    """These nodes become definitions of their parents, by formulas or events drawn afresh."""
    tables, block, switches = model.discrete, model.gaussian, dict(model.switches)
    coefficients, locations = block.coefficients.copy(), block.locations.copy()
    defined = block.definitions.copy()
    for node in nodes:
        local = int(model.local[node])
        if model.is_discrete[node]:
            parents = tables.dag.parents_of(local).tolist()
            sizes = tables.cardinalities[parents].tolist()
            tests = tuple(InState(at, int(generator.integers(n))) for at, n in enumerate(sizes))
            event = Compound("at_least", tests, int(generator.integers(1, len(tests) + 1)))
            tables = tables.with_families({local: (parents, When(event, (*sizes, 2)))})
            continue
        arcs, defined[local] = block.dag.arcs_into(local), True
        coefficients[arcs] = generator.uniform(-1.5, 1.5, len(coefficients[arcs]))
        locations[local] = generator.normal()
        if switch := switches.get(local):
            switches[local] = switch._replace(
                intercepts=generator.normal(size=switch.intercepts.shape),
                spreads=0 * switch.spreads,
            )
    block = block.replace(
        coefficients=coefficients,
        locations=locations,
        spreads=block.spreads * ~defined,
        by_mean=block.by_mean & ~defined,
        definitions=defined,
    )
    return Model(model.names, tables, block, switches)


def definable(model):
    has_parents = np.diff(model.dag.starts) > 0
    return np.flatnonzero(has_parents & np.isin(model.cardinalities, (0, 2)))


def over_others(first, second, evidence=None):
    """The KL and the Hellinger distance. Other discrete nodes must decide those left out."""
    evidence = evidence or Evidence()
    others = ~(first.definitions | second.definitions)
    others[evidence.settled] = False
    states = np.flatnonzero(others & first.is_discrete).tolist()
    free = np.flatnonzero(others & ~first.is_discrete)

    def worlds(model):
        found, listed = {}, Enumeration(model, evidence)
        for weight, world in zip(listed.weights, listed.worlds, strict=True):
            key = tuple(world.states[node] for node in states)
            assert key not in found or not len(free)
            weight += found.get(key, [0])[0]
            found[key] = weight, world.mean[free], world.covariance[np.ix_(free, free)]
        return found

    kl, overlap, theirs = 0.0, 0.0, worlds(second)
    for key, (p, mean, a) in worlds(first).items():
        if key not in theirs:
            kl = np.inf
            continue
        q, moved, b = theirs[key]
        gap = mean - moved
        log_a, log_b, log_middle = (np.linalg.slogdet(each)[1] for each in (a, b, (a + b) / 2))
        within = np.trace(np.linalg.solve(b, a + np.outer(gap, gap))) - len(free) + log_b - log_a
        kl += p * (np.log(p / q) + within / 2)
        distance = gap @ np.linalg.solve(a + b, gap) / 4 + log_middle / 2 - (log_a + log_b) / 4
        overlap += np.sqrt(p * q) * np.exp(-distance)
    return kl, np.sqrt(max(1 - overlap, 0))
