"""Probabilities of events that mix states and thresholds."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gbndsl.core.arrays import Floats, Ints, runs_of
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.engine import DiscreteInference
from gbndsl.inference.gaussian import tails
from gbndsl.inference.mixed.configurations import (
    split_nodes,
    states_at,
)
from gbndsl.inference.mixed.posterior import MixedPosterior, Mixture
from gbndsl.model import Model
from gbndsl.model.evidence import Compound, Event, InState, Threshold, nodes_of, quantity_within

_MOST_INTEGRALS = 5_000


def probability(posterior: MixedPosterior, event: Event) -> float:
    """sum_d Pr(d | e) Pr(event | d, e), over the configurations d that the event depends on."""
    model = posterior.model
    if model.is_discrete[nodes_of(event)].all():
        weights = posterior.discrete_posterior
        return DiscreteInference(weights.model).probability(
            quantity_within(event, model.local), weights.evidence
        )
    discrete, gaussian = split_nodes(model, np.array(nodes_of(event)))
    mixture = posterior.mixture(gaussian, discrete.tolist())
    chances = component_probabilities(model, onto_thresholds(posterior, mixture, event), event)
    return 1.0 if chances.min() == 1 else min(float(mixture.weights @ chances), 1.0)


def onto_thresholds(posterior: MixedPosterior, mixture: Mixture, event: Event) -> Mixture:
    """A point mass that evidence would find equal to a threshold is moved onto it."""
    model, means = posterior.model, mixture.means.copy()
    gaussian = [node for node in nodes_of(event) if not model.is_discrete[node]]
    for at, node in enumerate(gaussian):
        if (exact := mixture.covariances[:, at, at] == 0).any():
            terms = posterior.terms(
                model.local[[node]], mixture.scope, mixture.configurations[exact]
            )
            means[exact, at] = tails.onto_thresholds(event, node, means[exact, at], terms[:, 0])
    return mixture._replace(means=means)


@np.errstate(all="ignore")
def component_probabilities(model: Model, mixture: Mixture, event: Event) -> Floats:
    """The event's probability in each component of the mixture of its Gaussian nodes."""
    gaussian = [node for node in nodes_of(event) if not model.is_discrete[node]]
    means, covariances = mixture.means, mixture.covariances
    variances = covariances.diagonal(axis1=1, axis2=2)
    chances, plain = np.empty(len(means)), _as_thresholds(event)
    for components, fixed, free in _by_fixed_values(model, mixture, event, gaussian):
        if len(free) == 0:
            chances[components] = tails.holds(plain, fixed)
        elif len(free) == 1:
            moments = means[components, free[0]], variances[components, free[0]]
            chances[components] = tails.one_node(plain, gaussian[free[0]], *moments, fixed)
        elif len(free) == 2 and len(means) <= _MOST_INTEGRALS:
            pair = gaussian[free[0]], gaussian[free[1]]
            for component in components.tolist():
                (first, shared), (_, second) = covariances[component][np.ix_(free, free)].tolist()
                sd = math.sqrt(first)
                left = second - (shared / sd) ** 2
                residual = math.sqrt(left) if left > 1e-15 * second else 0.0
                chances[component] = tails.two_nodes(
                    plain, pair, means[component, free], sd, shared / sd, residual, fixed
                )
        else:
            names = spell_list(model.names[gaussian[at]] for at in free)
            raise GbnError(
                f"a probability can involve at most two uncertain Gaussian nodes, not {names}"
                if len(free) > 2
                else f"a probability of both {names} needs an integral for each of "
                f"{len(means):,} components; the limit is {_MOST_INTEGRALS:,}",
                hint="add a node for the combination that matters, or count rows from gbnc sample",
            )
    return chances


@np.errstate(all="ignore")
def probability_derivatives(model: Model, mixture: Mixture, event: Event) -> tuple[Floats, Floats]:
    """The probabilities' first and second derivatives by the mean of the one Gaussian node.

    The lower end of an interval, at z sds from the mean, adds phi(z) / sd and z phi(z) / sd^2;
    an upper end subtracts them.
    """
    gaussian = [node for node in nodes_of(event) if not model.is_discrete[node]]
    first, second = np.zeros((2, len(mixture.weights)))
    for components, fixed, free in _by_fixed_values(model, mixture, event, gaussian):
        ends = np.ravel(tails.intervals(_as_thresholds(event), gaussian[0], fixed) if free else [])
        for at in np.flatnonzero(np.isfinite(ends)).tolist():
            sds = np.sqrt(mixture.covariances[components, 0, 0])
            scores = (ends[at] - mixture.means[components, 0]) / sds
            heights = (-1) ** at * tails.density(scores) / sds
            first[components] += heights
            second[components] += heights * scores / sds
    return first, second


def _by_fixed_values(
    model: Model, mixture: Mixture, event: Event, gaussian: list[int]
) -> Iterator[tuple[Ints, dict[int, Floats], list[int]]]:
    """Components that fix the same values: their indices, those values, and the free positions."""
    states = states_at(model, mixture.scope, mixture.configurations)
    discrete = [node for node in nodes_of(event) if model.is_discrete[node]]
    known = mixture.covariances.diagonal(axis1=1, axis2=2) == 0
    values = [np.where(known, mixture.means, math.inf), *(states[model.local[n]] for n in discrete)]
    keys, kinds = np.unique(np.column_stack(values), axis=0, return_inverse=True)
    for key, (_, components) in zip(keys, runs_of(kinds.ravel()), strict=True):
        named = zip([*gaussian, *discrete], key[:, None], strict=True)
        fixed = {node: value for node, value in named if value[0] < math.inf}
        yield components, fixed, np.flatnonzero(np.isinf(key)).tolist()


def _as_thresholds(event: Event) -> Event:
    """A state is a number that its node is neither above nor below."""
    if isinstance(event, Compound):
        return event._replace(parts=tuple(map(_as_thresholds, event.parts)))
    if isinstance(event, InState):
        node, state = event
        return Compound("and", (Threshold(node, ">=", state), Threshold(node, "<=", state)))
    return event
