"""Exact inference in a conditional linear Gaussian network."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.mixtures import mixture_moments
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.engine import DiscreteInference
from gbndsl.inference.mixed.configurations import (
    Scope,
    shape_of,
    split_nodes,
    states_at,
)
from gbndsl.inference.mixed.posterior import (
    MixedPosterior,
    posterior_about,
    posterior_of,
)
from gbndsl.inference.protocol import Components, Divergence, Explanation, Joint, Measure
from gbndsl.model import Evidence, Marginals, Model
from gbndsl.model.evidence import Event, nodes_of

_CELLS_IN_ONE_CALL = 200  # cheaper than a second call, however little that would solve
_CONFIGURATIONS_PER_PAIR = 256


class MixedInference:
    def __init__(self, model: Model) -> None:
        self.model = model

    @np.errstate(all="ignore")
    def marginals(self, nodes: Ints, evidence: Evidence) -> Marginals:
        posterior = posterior_about(self.model, evidence, nodes)
        discrete, gaussian = split_nodes(self.model, nodes)
        means, variances = posterior.constants[gaussian], np.zeros(len(gaussian))
        free = np.flatnonzero(np.isnan(means))
        groups = _grouped(posterior, gaussian[free])
        tables = posterior.tables([*groups, *discrete[:, None].tolist()])
        for (scope, members), table in zip(groups.items(), tables, strict=False):
            live, places = np.flatnonzero(table), free[members]
            weights, targets = table.ravel()[live], gaussian[places]
            solved = posterior.solve(posterior.relevant_to(targets), scope, live, targets)
            means[places], variances[places] = mixture_moments(
                weights, solved.means, solved.variances
            )
        self._require_finite(gaussian, means, variances)
        probabilities = np.concatenate([np.empty(0), *tables[len(groups) :]])
        return Marginals(self.model, nodes, means, variances, probabilities)

    def joint(self, nodes: Ints, evidence: Evidence) -> Joint:
        posterior = posterior_about(self.model, evidence, nodes)
        discrete, gaussian = split_nodes(self.model, nodes)
        table = posterior.tables([discrete.tolist()])[0] if len(discrete) else None
        if not len(gaussian):
            return Joint(table=table)
        scope = posterior.scope(posterior.relevant_to(gaussian))
        count = math.prod(self.model.discrete.cardinalities[list(scope)].tolist())
        groups = [list(range(len(gaussian)))]
        if len(gaussian) > 2 and count > _CONFIGURATIONS_PER_PAIR * len(gaussian) ** 2:
            groups = list(map(list, combinations(groups[0], 2)))
        mean, covariance = np.empty(len(gaussian)), np.empty((len(gaussian), len(gaussian)))
        for group in groups:
            mixture = posterior.mixture(gaussian[group])
            mean[group], covariance[np.ix_(group, group)] = mixture_moments(*mixture[2:])
        self._require_finite(gaussian, mean, covariance.diagonal())
        return Joint(mean, covariance, table)

    def components(self, nodes: Ints, evidence: Evidence) -> Components:
        model = self.model
        mixture = posterior_about(model, evidence, nodes).mixture(model.local[nodes])
        order = np.argsort(-mixture.weights, kind="stable")
        states = states_at(model, mixture.scope, mixture.configurations[order])
        return Components(
            mixture.weights[order],
            mixture.means[order],
            mixture.covariances[order],
            {int(model.discrete_nodes[node]): each for node, each in states.items()},
        )

    def probability(self, event: Event, evidence: Evidence) -> float:
        from gbndsl.inference.mixed.events import probability

        nodes = np.array(nodes_of(event))
        return probability(posterior_about(self.model, evidence, nodes), event)

    def log_evidence(self, evidence: Evidence) -> float:
        posterior = posterior_of(self.model, evidence)
        weights = posterior.discrete_posterior
        return DiscreteInference(weights.model).log_evidence(weights.evidence) + weights.log_rest

    def most_probable(self, nodes: Ints | None, evidence: Evidence) -> Explanation:
        """Gaussian nodes are integrated out."""
        model = self.model
        if nodes is None:
            nodes = np.setdiff1d(model.discrete_nodes, evidence.settled)
        weights = posterior_of(model, evidence).discrete_posterior
        best = DiscreteInference(weights.model).most_probable(model.local[nodes], weights.evidence)
        return best._replace(nodes=nodes, log_joint=best.log_joint + weights.log_rest)

    def kl(self, other: Model) -> Divergence:
        from gbndsl.inference.mixed.kl import joint_kl

        return joint_kl(self.model, other)

    def divergence(
        self, measure: Measure, other: Model, targets: Ints | None, evidence: Evidence
    ) -> Divergence:
        from gbndsl.inference.mixed.divergence import divergence

        return divergence(measure, self.model, other, targets, evidence)

    def refit(self, families: Mapping[int, Sequence[int]]) -> Model:
        from gbndsl.inference.mixed.refit import refit

        return refit(self.model, families)

    def _require_finite(self, nodes: Ints, means: Floats, variances: Floats) -> None:
        wrong = nodes[~(np.isfinite(means) & np.isfinite(variances))].tolist()
        if wrong:
            names = spell_list(self.model.gaussian.names[node] for node in wrong)
            raise GbnError(
                f"the variance of {names} overflows: it is too large for double precision",
                hint="use larger units",
            )


def _grouped(posterior: MixedPosterior, targets: Ints) -> dict[Scope, list[int]]:
    """Positions among the free targets, by the scope that they are enumerated over."""
    if not len(targets):
        return {}
    model, nodes = posterior.model, posterior.relevant_to(targets)
    whole = posterior.scope(nodes)
    if (
        math.prod(model.discrete.cardinalities[list(whole)].tolist()) * len(nodes)
        <= _CELLS_IN_ONE_CALL
    ):
        return {whole: list(range(len(targets)))}
    alike: dict[Scope, list[int]] = {}
    for at, scope in enumerate(posterior.scopes(targets)):
        alike.setdefault(scope, []).append(at)
    for scope in sorted(alike, key=len, reverse=True):
        shape_of(model, scope)
    return alike
