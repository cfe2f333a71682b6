"""Exact derivatives of a posterior quantity: its covariance with each parameter's score."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Floats, Ints, equal_within_rounding, unless_cancelled
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete.analysis import DiscreteAnalysis
from gbndsl.inference.mixed.configurations import numbered, shape_of, states_at
from gbndsl.inference.mixed.discrete_posterior import WIDEST_RANGE, DiscretePosterior, Potential
from gbndsl.inference.mixed.events import chances_in, onto_thresholds, slopes_in
from gbndsl.inference.mixed.families import SwitchedFamily
from gbndsl.inference.mixed.groups import NodeGroup, group_mixtures
from gbndsl.inference.mixed.posterior import MixedPosterior, Mixture, centred
from gbndsl.model import Evidence, Model
from gbndsl.model.evidence import InState, Moment, Quantity, nodes_of

_NEARLY_EXACT = 1e-9
_SAFE_MARGIN = 90.0


class DiscreteEquivalent(NamedTuple):
    """A discrete event whose probability is (the quantity - `low`) / `scale`."""

    analysis: DiscreteAnalysis
    event: InState
    evidence: Evidence
    low: float
    scale: float


class Expectation:
    """A quantity as the posterior mean of a function; moments are about the present mean."""

    def __init__(self, posterior: MixedPosterior, quantity: Quantity) -> None:
        self.posterior, self.quantity = posterior, quantity
        model, nodes = posterior.model, np.array(nodes_of(quantity))
        self.discrete: list[int] = model.local[nodes[model.is_discrete[nodes]]].tolist()
        self.gaussian: Ints = model.local[nodes[~model.is_discrete[nodes]]]
        if len(self.gaussian) > 1:
            names = spell_list(model.gaussian.names[node] for node in self.gaussian.tolist())
            raise GbnError(
                f"this analysis takes an event on one Gaussian node, not on {names}",
                hint="add a node for the combination that matters, and put the threshold on that",
            )
        self._mixture = mixture = posterior.mixture(self.gaussian, self.discrete)
        self._centre = centred(mixture.weights, mixture.means)[0]
        self.value = float(mixture.weights @ self._function(mixture)[0])

    def _function(self, mixture: Mixture) -> tuple[Floats, Floats, Floats]:
        """Its mean in each component, and that mean's two derivatives by the Gaussian node's."""
        if not isinstance(self.quantity, Moment):
            model = self.posterior.model
            mixture = onto_thresholds(self.posterior, mixture, self.quantity)
            return chances_in(model, mixture, self.quantity), *slopes_in(
                model, mixture, self.quantity
            )
        means, ones = mixture.means[:, 0], np.ones(len(mixture.weights))
        gaps = np.where(equal_within_rounding(means, self._centre), 0.0, means - self._centre)
        if self.quantity.statistic == "mean":
            return gaps, ones, 0 * ones
        return mixture.covariances[:, 0, 0] + gaps**2, 2 * gaps, 2 * ones

    def as_discrete_event(self, target: int | Quantity) -> DiscreteEquivalent:
        """For the discrete engine, which then knows how the quantity follows each entry."""
        posterior, scope = self.posterior, self._mixture.scope
        shape = shape_of(posterior.model, scope)
        every = np.arange(math.prod(shape))
        moments = posterior.moments(self.gaussian, scope, every)
        values = self._function(Mixture(scope, every, np.ones(len(every)), *moments))[0].reshape(
            shape
        )
        low, high = (
            (values.min(), values.max()) if isinstance(self.quantity, Moment) else (0.0, 1.0)
        )
        scale = float(high - low)
        rows = (
            ((values - low) / scale, (high - values) / scale)
            if scale
            else (0 * values, 0 * values + 1)
        )
        weights = _with_own_tables(posterior).with_children([(scope, rows[0], rows[1])])
        event = InState(len(weights.model) - 1, 0)
        shown = {self.discrete[0]: target.state} if isinstance(target, InState) else None
        analysis = DiscreteAnalysis(weights.model, shown)
        if isinstance(self.quantity, Moment) and self.quantity.statistic == "mean":
            low += self._centre[0]
        return DiscreteEquivalent(analysis, event, weights.evidence, float(low), scale)

    def by_families(self, families: Sequence[SwitchedFamily]) -> dict[int, Floats]:
        """By each row's intercept, variance and slopes: lines by rows. NaN for an exact row."""
        groups = [
            NodeGroup(
                np.concatenate([self.gaussian, family.parents, [family.node]]),
                [*self.discrete, *family.switching],
            )
            for family in families
        ]
        return {
            families[number].node: self._by_family(families[number], mixture)
            for number, mixture in group_mixtures(self.posterior, groups)
        }

    def _by_family(self, family: SwitchedFamily, mixture: Mixture) -> Floats:
        """The mixture is of the quantity's Gaussian node, the parents, and then the node."""
        model, count, skip = self.posterior.model, len(family.variances), len(self.gaussian)
        _, configurations, weights, means, covariances = mixture
        own = mixture._replace(means=means[:, :skip], covariances=covariances[:, :skip, :skip])
        values, slope, curve = self._function(own)
        values = unless_cancelled(values - self.value, np.abs(values))
        rows = numbered(
            model, family.switching, states_at(model, mixture.scope, configurations), len(weights)
        )
        noise = family.variances[rows]
        form = np.column_stack(
            [np.zeros((len(rows), skip)), -family.slopes[rows], np.ones(len(rows))]
        )
        sides = (form * means).sum(axis=1), family.intercepts[rows]
        level = equal_within_rounding(*sides, np.abs(form * means).sum(axis=1))
        residual = np.where(level, 0.0, sides[0] - sides[1])
        shared = np.einsum("kij,kj->ki", covariances, form)
        widest = (np.abs(form) * np.sqrt(covariances.diagonal(axis1=1, axis2=2))).sum(axis=1)
        pull = shared[:, 0] * skip

        def with_residual(mean: Floats, covariance: Floats, with_target: Floats) -> Floats:
            """The mean of the centred function, times the residual, times another variable."""
            crossed = residual * with_target + mean * pull
            plain = values * (residual * mean + covariance)
            total: Floats = plain + slope * crossed + curve * pull * with_target
            return total

        spread = with_residual(residual, (shared * form).sum(axis=1) - noise, pull)
        scores = [values * residual + slope * pull, spread / (2 * noise)]
        for at in range(skip, skip + len(family.parents)):
            scores.append(with_residual(means[:, at], shared[:, at], covariances[:, 0, at] * skip))
        terms = np.where(
            noise > _NEARLY_EXACT * widest**2, weights * np.array(scores) / noise, math.nan
        )
        sums, sizes = (
            [np.bincount(rows, line, count) for line in each] for each in (terms, np.abs(terms))
        )
        return unless_cancelled(np.array(sums), np.array(sizes))


def _with_own_tables(posterior: MixedPosterior) -> DiscretePosterior:
    """Likelihoods too small for a table count as 0, if the posterior is far from needing them."""
    if posterior.discrete_posterior.absorbed is None:
        return posterior.discrete_posterior
    if posterior.discrete_posterior.absorbed < -WIDEST_RANGE + _SAFE_MARGIN:
        raise GbnError(
            "the evidence is too unlikely under every configuration to follow through the tables",
            hint="look for findings that contradict each other, and check their units",
        )
    clipped = [
        Potential(scope, np.where(logs - logs.max() < -WIDEST_RANGE, -math.inf, logs))
        for scope, logs in posterior.potentials
    ]
    return DiscretePosterior(posterior.model.discrete, posterior.discrete_evidence).with_potentials(
        clipped
    )


def relevant_nodes(posterior: MixedPosterior, declared: Model, targets: Ints) -> list[int]:
    """The Gaussian nodes whose numbers can matter, parents last."""
    dag = declared.gaussian.dag
    inside = dag.ancestors(np.append(targets, posterior.findings.nodes))
    nodes: list[int] = dag.order[inside[dag.order]][::-1].tolist()
    return nodes


def derivatives(expectation: Expectation, families: Sequence[SwitchedFamily]) -> Floats:
    """By every parameter of these families, which come parents last.

    A node declared by its mean makes up for any move of its parents' in its intercept.
    """
    posterior, found = expectation.posterior, [np.empty(0)]
    direct = {
        *posterior.bearing_on(expectation.gaussian).tolist(),
        *np.flatnonzero(posterior.block_of >= 0).tolist(),
    }
    direct -= posterior.gaussian_evidence.forced.keys()
    by_family = expectation.by_families([each for each in families if each.node in direct])
    by_means = np.zeros(len(posterior.constants))
    for family in families:
        part, node = family.model.gaussian, family.node
        lines = by_family.get(node, np.zeros((2 + len(family.parents), len(family.variances))))
        passed = -lines[0, 0] if part.by_mean[node] else by_means[node]
        if passed and len(family.parents):
            lines[2:, 0] += passed * part.means[family.parents]
            by_means[family.parents] += passed * family.slopes[0]
        lines[0] = unless_cancelled(lines[0] + by_means[node], np.abs(lines[0]))
        found.append(lines.ravel())
    return np.concatenate(found)
