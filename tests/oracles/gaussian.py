"""Gaussian networks by the textbook's dense formulas, in as many digits as it takes."""

import mpmath
import numpy as np

from gbndsl.core.dag import Dag
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock, Model, Reading
from gbndsl.model.entries import Kind

exact = np.vectorize(mpmath.mpf, otypes=[object])
WORN = Evidence({0: 2.0, 1: 2.0, 2: 1.0})


def prior(model, forced=None, number=np.asarray):
    """Means and covariance. `number=exact` works at mpmath's current precision."""
    size = len(model)
    weights, locations = number(model.gaussian.coefficients), number(model.gaussian.locations)
    noise = number(model.gaussian.spreads) ** np.where(model.gaussian.by_sd, 2, 1)
    plain, means = number(np.zeros(size)), number(np.zeros(size))
    effects = number(np.eye(size))
    for node in model.dag.order:
        parents, terms = model.dag.parents_of(node), weights[model.dag.arcs_into(node)]
        inherited = (terms * plain[parents]).sum()
        intercept = locations[node] - inherited if model.gaussian.by_mean[node] else locations[node]
        plain[node] = intercept + inherited
        if node in (forced or {}):
            means[node], noise[node] = number(np.array([forced[node]]))[0], 0
        else:
            means[node] = intercept + (terms * means[parents]).sum()
            effects[node] += terms @ effects[parents]
    return means, (effects * noise) @ effects.T


def posterior(model, evidence=NO_EVIDENCE, number=np.asarray):
    """Means, covariance and log density, taking in one finding at a time."""
    means, covariance = prior(model, evidence.forced, number)
    log_density = 0
    findings = [(node, value, 0.0) for node, value in evidence.observed.items()]
    for node, value, noise in [*findings, *evidence.readings]:
        spread, surprise = covariance[node, node] + noise, value - means[node]
        log_density -= (mpmath.log(2 * mpmath.pi * spread) + surprise**2 / spread) / 2
        gain = covariance[node] / spread
        means, covariance = means + gain * surprise, covariance - np.outer(gain, covariance[node])
    return means, covariance, float(log_density)


def _pair(first, second, targets, evidence, number):
    if targets is None:
        targets = [node for node in range(len(first)) if node not in evidence.settled]
    for model in (first, second):
        means, covariance, _ = posterior(model, evidence, number)
        yield means[targets], covariance[np.ix_(targets, targets)]


def kl(first, second, targets=None, evidence=NO_EVIDENCE):
    (mean, spread), (other_mean, other) = _pair(first, second, targets, evidence, np.asarray)
    move, ratio = other_mean - mean, np.linalg.solve(other, spread)
    distance = move @ np.linalg.solve(other, move)
    return (np.trace(ratio) - len(mean) + distance - np.linalg.slogdet(ratio)[1]) / 2


@mpmath.workdps(80)
def divergence(measure, first, second, targets=None, evidence=NO_EVIDENCE):
    (mean, spread), (other_mean, other) = (
        [mpmath.matrix(each.tolist()) for each in moments]
        for moments in _pair(first, second, targets, evidence, exact)
    )
    move, det = other_mean - mean, mpmath.det

    def trace(matrix):
        return sum(matrix[at, at] for at in range(matrix.rows))

    if measure == "kl":
        inverse = other**-1
        total = trace(inverse * spread) - len(mean) + (move.T * inverse * move)[0]
        return float((total + mpmath.log(det(other) / det(spread))) / 2)
    if measure == "hellinger":
        middle = (spread + other) / 2
        overlap = (det(spread) * det(other) / det(middle) ** 2) ** 0.25
        overlap *= mpmath.exp(-(move.T * middle**-1 * move)[0] / 8)
        return float(abs(1 - overlap) ** 0.5)
    root = mpmath.cholesky(spread)
    shared = sum(mpmath.sqrt(abs(each)) for each in mpmath.eigsy(root.T * other * root)[0])
    return float(abs((move.T * move)[0] + trace(spread + other) - 2 * shared) ** 0.5)


def without_arc(model, arc, refit=False):
    child = int(model.dag.children[arc])
    arcs = model.dag.arcs_into(child)
    family = dict(
        zip(model.dag.parents[arcs].tolist(), model.gaussian.coefficients[arcs], strict=True)
    )
    del family[model.dag.parents[arc]]
    return (
        refitted(model, child, list(family))
        if refit
        else Model.of(model.gaussian.with_arcs({child: family}))
    )


def refitted(model, node, parents):
    means, covariance = prior(model)
    slopes = np.linalg.solve(covariance[np.ix_(parents, parents)], covariance[parents, node])
    variance = covariance[node, node] - slopes @ covariance[parents, node]
    locations, spreads = model.gaussian.locations.copy(), model.gaussian.spreads.copy()
    locations[node] = means[node] - (0 if model.gaussian.by_mean[node] else slopes @ means[parents])
    spreads[node] = np.sqrt(variance) if model.gaussian.by_sd[node] else variance
    edited = Model.of(model.gaussian.with_arcs({node: dict(zip(parents, slopes, strict=True))}))
    return Model.of(edited.gaussian.replace(locations=locations, spreads=spreads))


def with_parameter(model, parameter, value):
    if parameter.kind == Kind.ARC:
        field, at = "coefficients", model.dag.arc_index(parameter.parent, parameter.node)
    else:
        field, at = "spreads" if parameter.kind == Kind.VARIANCE else "locations", parameter.node
    values = getattr(model.gaussian, field).copy()
    values[at] = np.sqrt(value) if field == "spreads" and model.gaussian.by_sd[at] else value
    return Model.of(model.gaussian.replace(**{field: values}))


def random_evidence(generator, model):
    """Evidence of every kind, and one to three targets that it leaves free."""
    nodes = generator.permutation(len(model)).tolist()
    count = int(generator.integers(1, min(3, len(model)) + 1))
    roles = dict(zip(nodes[count:], generator.random(len(model)), strict=False))
    values = generator.normal(0, 3, len(model)).tolist()
    return np.array(nodes[:count]), Evidence(
        {node: values[node] for node, role in roles.items() if role < 0.4},
        {node: values[node] for node, role in roles.items() if role > 0.85},
        tuple(Reading(node, values[node], 0.7) for node in nodes if generator.random() < 0.15),
    )


def network(families, variances, intercepts=None):
    """From each node's {parent: coefficient}."""
    return Model.of(
        GaussianBlock(
            [f"N{node}" for node in range(len(families))],
            Dag.from_parents([list(family) for family in families]),
            [weight for family in families for weight in family.values()],
            np.zeros(len(families)) if intercepts is None else intercepts,
            variances,
        )
    )


def in_units(model, units):
    """The network of each node times its unit."""
    return Model.of(
        model.gaussian.replace(
            coefficients=model.gaussian.coefficients
            * units[model.dag.children]
            / units[model.dag.parents],
            locations=model.gaussian.locations * units,
            spreads=model.gaussian.spreads * np.where(model.gaussian.by_sd, units, units**2),
        )
    )


def marginal_kl(first, second, names):
    """Between the named nodes of two networks, whose other nodes may differ."""
    moments = []
    for model in (first, second):
        weights = np.zeros((len(model), len(model)))
        weights[model.dag.parents, model.dag.children] = model.gaussian.coefficients
        paths = np.linalg.inv(np.eye(len(model)) - weights)[:, [model.index[n] for n in names]]
        moments.append(
            (model.gaussian.intercepts @ paths, paths.T @ np.diag(model.gaussian.variances) @ paths)
        )
    (mean, covariance), (other_mean, other) = moments
    ratio, gap = np.linalg.solve(other, covariance), mean - other_mean
    spread = np.trace(ratio) - len(names) - np.linalg.slogdet(ratio)[1]
    return (spread + gap @ np.linalg.solve(other, gap)) / 2
