"""Mixed networks by listing every discrete state, with dense algebra for each."""

import itertools
from typing import NamedTuple

import numpy as np

from gbndsl.model import Evidence, Model, Reading
from gbndsl.model.network import Switch
from tests.oracles.networks import random_discrete, random_gaussian


def random_mixed(generator, discrete_size=None, gaussian_size=None, zeros=0.15, discrete=None):
    """The kinds are interleaved, and nodes that no switch reaches may be declared by mean."""
    discrete_size = discrete_size or int(generator.integers(1, 5))
    discrete = discrete or random_discrete(generator, discrete_size, zeros).discrete
    gaussian = random_gaussian(generator, gaussian_size or int(generator.integers(2, 6))).gaussian
    switches, dag = {}, gaussian.dag
    for node in range(len(gaussian)):
        parents = generator.permutation(len(discrete))[: generator.integers(node == 0, 3)]
        shape = tuple(discrete.cardinalities[parents])
        if len(parents):
            switches[node] = Switch(
                tuple(parents.tolist()),
                generator.normal(0, 2, shape),
                generator.uniform(-1.2, 1.2, (*shape, len(dag.parents_of(node)))),
                generator.uniform(0.5, 2, shape),
            )
    below = dag.descendants(list(switches)) & (np.diff(dag.starts) > 0)
    kinds = generator.permutation([0] * len(discrete) + [1] * len(gaussian))
    parts = iter(discrete.names), iter(gaussian.names)
    names = [next(parts[kind]) for kind in kinds]
    return Model(names, discrete, gaussian.replace(by_mean=gaussian.by_mean & ~below), switches)


def random_evidence(generator, model):
    """Of every sort. The observed states can occur together."""
    forced, observed, readings, likelihoods = {}, {}, [], {}
    sorts = generator.choice(5, len(model), p=[0.55, 0.2, 0.08, 0.12, 0.05])
    for node in np.flatnonzero(sorts == 2).tolist():
        size = model.cardinalities[node]
        forced[node] = int(generator.integers(size)) if size else generator.normal()
    worlds = Enumeration(model, Evidence(forced=forced)).worlds
    states = worlds[generator.integers(len(worlds))].states
    for node, sort in enumerate(sorts.tolist()):
        size = model.cardinalities[node]
        if sort == 1:
            observed[node] = states[node] if size else generator.normal(0, 2)
        elif sort > 2 and size:
            likelihoods[node] = generator.uniform(0.1, 2, size)
        elif sort > 2:
            for _ in range(sort - 2):
                readings.append(Reading(node, generator.normal(0, 2), generator.uniform(0.3, 2)))
    return Evidence(observed, forced, tuple(readings), likelihoods)


class World(NamedTuple):
    """One state for each discrete node. The moments cover all nodes, and are 0 for those."""

    states: dict
    log_weight: float
    mean: np.ndarray
    covariance: np.ndarray


class Enumeration:
    """For findings that have a density in every world."""

    def __init__(self, model, evidence=None):
        evidence = evidence or Evidence()
        self.model, discrete = model, model.discrete_nodes.tolist()
        self.worlds = []
        for states in itertools.product(*(range(model.cardinalities[n]) for n in discrete)):
            states = dict(zip(discrete, states, strict=True))
            if chance := _chance(model, states, evidence):
                log_density, *moments = _given(*_prior(model, states, evidence.forced), evidence)
                self.worlds.append(World(states, np.log(chance) + log_density, *moments))
        logs = np.array([world.log_weight for world in self.worlds])
        self.log_evidence = np.logaddexp.reduce(logs)
        self.log_weights = logs - self.log_evidence
        self.weights = np.exp(self.log_weights)

    def table(self, nodes):
        table = np.zeros(self.model.cardinalities[nodes])
        for weight, world in zip(self.weights, self.worlds, strict=True):
            table[tuple(world.states[node] for node in nodes)] += weight
        return table

    def moments(self, nodes, states=None):
        """The mean and covariance, given any further states."""
        agree = [(states or {}).items() <= world.states.items() for world in self.worlds]
        weights = self.weights * agree / (self.weights @ agree)
        means = np.array([world.mean[nodes] for world in self.worlds])
        mean = weights @ means
        return mean, sum(
            weight * (world.covariance[np.ix_(nodes, nodes)] + np.outer(gap, gap))
            for weight, world, gap in zip(weights, self.worlds, means - mean, strict=True)
        )

    def density(self, nodes, points, states=None):
        """Of these Gaussian nodes at each point, together with any states."""
        from scipy.stats import multivariate_normal

        return sum(
            weight
            * multivariate_normal(w.mean[nodes], w.covariance[np.ix_(nodes, nodes)]).pdf(points)
            for weight, w in zip(self.weights, self.worlds, strict=True)
            if (states or {}).items() <= w.states.items()
        )


def divergences(model, other, evidence=None):
    """The KL and the Hellinger distance between the posteriors of all unsettled nodes."""
    first, second = Enumeration(model, evidence), Enumeration(other, evidence)
    free = np.setdiff1d(model.gaussian_nodes, evidence.settled if evidence else []).astype(int)
    others = {
        tuple(world.states.values()): (log_weight, world)
        for log_weight, world in zip(second.log_weights, second.worlds, strict=True)
    }
    kl = overlap = 0.0
    for log_p, one in zip(first.log_weights, first.worlds, strict=True):
        if tuple(one.states.values()) not in others:
            kl = np.inf
            continue
        log_q, two = others[tuple(one.states.values())]
        gap = (one.mean - two.mean)[free]
        a, b = (world.covariance[np.ix_(free, free)] for world in (one, two))
        log_a, log_b, log_middle = (np.linalg.slogdet(each)[1] for each in (a, b, (a + b) / 2))
        within = np.trace(np.linalg.solve(b, a + np.outer(gap, gap))) - len(free) + log_b - log_a
        kl += np.exp(log_p) * (log_p - log_q + within / 2)
        distance = gap @ np.linalg.solve(a + b, gap) / 4 + log_middle / 2 - (log_a + log_b) / 4
        overlap += np.exp((log_p + log_q) / 2 - distance)
    return kl, np.sqrt(max(1 - overlap, 0))


def _chance(model, states, evidence):
    chance = 1.0
    for node, state in states.items():
        if {**evidence.observed, **evidence.forced}.get(node, state) != state:
            return 0.0
        if node not in evidence.forced:
            row = tuple(states[parent] for parent in model.dag.parents_of(node).tolist())
            chance *= model.discrete.table(model.local[node])[(*row, state)]
        if node in evidence.likelihoods:
            chance *= evidence.likelihoods[node][state]
    return chance


def _prior(model, states, forced):
    size, part = len(model), model.gaussian
    direct, intercepts, variances = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    for local, node in enumerate(model.gaussian_nodes.tolist()):
        slopes = part.coefficients[part.dag.arcs_into(local)]
        intercept, spread = part.intercepts[local], part.spreads[local]
        if switch := model.switches.get(local):
            row = tuple(states[model.discrete_nodes[parent]] for parent in switch.parents)
            intercept, slopes, spread = (numbers[row] for numbers in switch[1:])
        if node in forced:
            intercept, slopes, spread = forced[node], 0, 0
        direct[node, model.gaussian_nodes[part.dag.parents_of(local)]] = slopes
        intercepts[node], variances[node] = intercept, spread ** (2 if part.by_sd[local] else 1)
    total = np.linalg.inv(np.eye(size) - direct)
    return total @ intercepts, total * variances @ total.T


def _given(mean, covariance, evidence):
    exact = [(node, value, 0.0) for node, value in evidence.observed.items()]
    log_density = 0.0
    for node, value, noise in [*exact, *evidence.readings]:
        if covariance[node, node] + noise > 0:  # a discrete node has no variance
            spread, gap = covariance[node, node] + noise, value - mean[node]
            log_density -= (gap**2 / spread + np.log(2 * np.pi * spread)) / 2
            gain = covariance[node] / spread
            mean, covariance = mean + gain * gap, covariance - np.outer(gain, covariance[node])
    return log_density, mean, covariance


def perturbed(generator, model, size=0.4):
    """With some numbers of every sort moved, and the tables' zeros kept."""

    def moved(numbers):
        chosen = generator.random(np.shape(numbers)) < 0.3
        return numbers * np.exp(size * chosen * generator.normal(size=np.shape(numbers)))

    part, discrete = model.gaussian, model.discrete
    node = int(generator.integers(len(discrete)))
    table = moved(discrete.table(node))
    family = discrete.dag.parents_of(node).tolist(), table / table.sum(axis=-1, keepdims=True)
    numbers = {
        name: moved(getattr(part, name)) for name in ("coefficients", "locations", "spreads")
    }
    switches = {
        node: Switch(switch.parents, *map(moved, switch[1:]))
        for node, switch in model.switches.items()
    }
    return Model(
        model.names, discrete.with_families({node: family}), part.replace(**numbers), switches
    )


def restructured(generator, model):
    """Another Gaussian part altogether, on the same discrete one."""
    other = random_mixed(generator, gaussian_size=len(model.gaussian), discrete=model.discrete)
    return Model(model.names, model.discrete, other.gaussian, other.switches)
