"""Mutual information in a mixed network: I(T; X | e) = KL(p(T, X | e), p(T | e) p(X | e))."""

from __future__ import annotations

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.mixtures import mixture_moments
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.analysis import DiscreteAnalysis
from gbndsl.inference.mixed.configurations import (
    has_exact_rows,
    projected,
    split_nodes,
)
from gbndsl.inference.mixed.distances import SAMPLED, WeightedNormals, added_up, between_rows
from gbndsl.inference.mixed.posterior import MixedPosterior
from gbndsl.inference.protocol import Divergence

_SMALL_PRODUCT = 16


def information(posterior: MixedPosterior, targets: Ints, candidates: Ints) -> Floats:
    """I(targets; X | e) for each candidate X, by node."""
    model, found = posterior.model, np.zeros(len(posterior.model))
    if model.is_discrete[targets].all():
        weights = posterior.discrete_posterior
        tables = DiscreteAnalysis(weights.model).information(model.local[targets], weights.evidence)
        found[model.discrete_nodes] = tables[: len(model.discrete)]
        candidates = candidates[~model.is_discrete[candidates]]
    for node in candidates.tolist():
        names = spell_list(model.names[each] for each in [*targets.tolist(), node])
        found[node] = require_accurate(_between(posterior, targets, np.array([node]), names), names)
    return found


def require_accurate(divergence: Divergence, subject: str) -> float:
    """For a table, which has no place for an error: a value known to many digits, or a refusal."""
    if SAMPLED in divergence.notes:
        raise GbnError(
            f"this ranking needs integrals over mixtures of {subject}, which are too rich to "
            "integrate accurately",
            hint="name one Gaussian target or only discrete ones, or observe more discrete nodes",
        )
    return divergence.value if divergence.value > divergence.error else 0.0


def _marginal(posterior: MixedPosterior, nodes: Ints) -> tuple[Ints, WeightedNormals]:
    """Each distinct Gaussian, with the row of the discrete ones among the nodes that it is in."""
    model = posterior.model
    discrete, gaussian = split_nodes(model, nodes)
    scope, configurations, weights, means, covariances = posterior.mixture(
        gaussian, discrete.tolist()
    )
    rows = projected(model, scope, configurations, discrete.tolist())
    return rows, WeightedNormals(np.log(weights)[None], means, covariances)


def _between(posterior: MixedPosterior, targets: Ints, node: Ints, subject: str) -> Divergence:
    model, both = posterior.model, np.append(targets, node)
    rows, joint = _marginal(posterior, both)
    (own_rows, own), (other_rows, other) = _marginal(posterior, targets), _marginal(posterior, node)
    count, split, width = len(own_rows) * len(other_rows), own.means.shape[1], joint.means.shape[1]
    gaussian, exact = split_nodes(model, both)[1], None
    if has_exact_rows(model, posterior.relevant_to(gaussian).tolist()):
        exact = posterior.terms(gaussian, *posterior.mixture(gaussian)[:2]).max(axis=0)
    if count > _SMALL_PRODUCT and width == len(both) == 2 and exact is None:
        return _by_reference(joint, own, other, subject)
    if count > limits.MIXTURE_COMPONENTS:
        raise GbnError(
            f"the information between {subject} needs {count:,} configurations of discrete nodes; "
            f"the limit is {limits.MIXTURE_COMPONENTS:,}",
            hint="observe some of the discrete nodes above them",
        )
    left, right = np.divmod(np.arange(count), len(other_rows))
    covariances = np.zeros((count, width, width))
    covariances[:, :split, :split], covariances[:, split:, split:] = (
        own.covariances[left],
        other.covariances[right],
    )
    means = np.hstack([own.means[left], other.means[right]])
    product = WeightedNormals(own.logs[:, left] + other.logs[:, right], means, covariances)
    product_rows = own_rows[left] * max(model.cardinalities[node[0]], 1) + other_rows[right]
    return between_rows("kl", (rows, joint), (product_rows, product), exact, subject)


def _by_reference(
    joint: WeightedNormals, own: WeightedNormals, other: WeightedNormals, subject: str
) -> Divergence:
    """I = KL(p(T, X), r s) - KL(p(T), r) - KL(p(X), s), which holds for any densities r and s.

    That needs no product of two mixtures. Normals with the same moments leave least to cancel.
    """
    mean, covariance = mixture_moments(np.exp(joint.logs[0]), joint.means, joint.covariances)
    parts = []
    for mixture, axes in ((joint, [0, 1]), (own, [0]), (other, [1])):
        reference = WeightedNormals(
            np.zeros((1, 1)), mean[None, axes], np.diag(covariance.diagonal()[axes])[None]
        )
        one, two = ((np.zeros(len(each.means), np.int64), each) for each in (mixture, reference))
        parts.append(between_rows("kl", one, two, None, subject))
    return added_up(parts)._replace(value=parts[0].value - parts[1].value - parts[2].value)
