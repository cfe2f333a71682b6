"""Exact inference in a linear Gaussian network, and what accounts for the KL between two."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import CANCELLED, Bools, Floats, Ints, equal_within_rounding
from gbndsl.core.dag import same_arcs
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence, Intractable
from gbndsl.core.limits import overflow
from gbndsl.core.names import spell_list
from gbndsl.inference.gaussian import tails
from gbndsl.inference.gaussian.equations import ancestral, equations, remembered
from gbndsl.inference.gaussian.kl import EquationChanges, compare, kl_shares
from gbndsl.inference.gaussian.posterior import Findings, GaussianPosterior
from gbndsl.inference.gaussian.rounding import (
    TAIL_SDS,
    UNIT,
    UNRESOLVED_SDS,
    terms_before_do,
    unresolved,
)
from gbndsl.inference.protocol import Divergence, Explanation, Joint, KlDecomposition, Measure
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock, Marginals, Model
from gbndsl.model.evidence import Event, holds, nodes_of

_ROUNDING_ONLY = 1e-27


class GaussianInference:
    def __init__(self, model: GaussianBlock) -> None:
        self.model = model

    def posterior(self, nodes: Ints, evidence: Evidence) -> tuple[GaussianPosterior, Ints]:
        """The posterior of the part of the network that these nodes need, and that part's nodes."""
        findings = Findings.of(evidence)

        def build() -> tuple[GaussianPosterior, Ints]:
            model = self.model.intervened(evidence.forced)
            model, kept = ancestral(model, np.concatenate((nodes, findings.nodes)))
            sizes = terms_before_do(self.model, evidence.forced)[kept]
            given = findings if len(kept) == len(self.model) else findings.within(kept)
            return GaussianPosterior(model, given, sizes), kept

        key = tuple(evidence.forced.items()), nodes, *findings
        return remembered(self.model.derived(GaussianPosterior, dict), key, build)

    def marginals(self, nodes: Ints, evidence: Evidence) -> Marginals:
        posterior, kept = self.posterior(nodes, evidence)
        places = nodes if len(kept) == len(self.model) else np.searchsorted(kept, nodes)
        return Marginals(self.model, nodes, posterior.means[places], posterior.variances[places])

    @np.errstate(all="ignore")
    def mean_terms(self, node: int, evidence: Evidence) -> float:
        """The size of the terms behind a posterior mean, which bounds its rounding."""
        posterior, kept = self.posterior(np.array([node]), evidence)
        return posterior.terms_behind(int(kept.searchsorted(node)))

    @np.errstate(all="ignore")
    def joint(self, nodes: Ints, evidence: Evidence) -> Joint:
        limits.require_memory(40 * len(nodes) ** 2, f"the covariance of {len(nodes):,} nodes")
        posterior, kept = self.posterior(nodes, evidence)
        places = np.searchsorted(kept, nodes)
        return Joint(posterior.means[places], posterior.solver.covariance_matrix(places))

    @np.errstate(all="ignore")
    def probability(self, event: Event, evidence: Evidence) -> float:
        nodes = np.array(nodes_of(event), dtype=np.int64)
        moments = self.marginals(nodes, evidence)
        known = moments.variances == 0
        posterior, kept = self.posterior(nodes, evidence)
        fixed = {}
        for node, value in zip(nodes[known].tolist(), moments.means[known, None], strict=True):
            terms = posterior.terms_behind(int(kept.searchsorted(node)))
            fixed[node] = tails.onto_thresholds(event, node, value, terms)
        free, means, variances = nodes[~known], moments.means[~known], moments.variances[~known]
        if len(free) == 0:
            return float(holds(event, fixed).item())
        seen = evidence._replace(observed={**evidence.observed, free[0]: means[0]})
        places = np.searchsorted(kept, free)
        if posterior.is_refined:
            for at, (node, place) in enumerate(zip(free.tolist(), places.tolist(), strict=True)):
                event, means[at] = centred_event(event, node, posterior, place)
        if len(free) == 1:
            return float(tails.one_node(event, free[0], means, variances, fixed)[0])
        if len(free) > 2:
            names = spell_list(self.model.names[node] for node in free)
            raise Intractable(
                f"a probability can involve at most two uncertain Gaussian nodes, not {names}",
                hint="add a node for the combination that matters",
            )
        sd = math.sqrt(variances[0])
        slope = posterior.solver.covariance_matrix(places)[0, 1] / sd
        residual = math.sqrt(self.marginals(free[1:], seen).variances[0])
        return tails.two_nodes(event, (free[0], free[1]), means, sd, slope, residual, fixed)

    @np.errstate(all="ignore")
    def log_evidence(self, evidence: Evidence) -> float:
        posterior, _ = self.posterior(np.empty(0, dtype=np.int64), evidence)
        value = posterior.log_evidence
        posterior.require_resolved()
        return value

    def most_probable(self, nodes: Ints | None, evidence: Evidence) -> Explanation:
        raise GbnError(
            "mpe and map are for discrete nodes, and this network is Gaussian",
            hint="the most probable values are the posterior means: ask for posterior()",
        )

    @np.errstate(all="ignore")
    def kl(self, other: Model) -> Divergence:
        edited = other.gaussian
        change = compare(self.model, edited)
        found = kl_shares(self.model, edited, change)
        shares, total = np.zeros(len(edited.names)), found.total
        shares[change.nodes] = found.values
        if not found.complete:
            whole = self._between("kl", edited, change, None, NO_EVIDENCE)
            total, found = whole.value, found._replace(notes=whole.notes)
            total = 0.0 if total < _ROUNDING_ONLY else total
            exact = (self.model.variances[change.nodes] == 0) | (
                edited.variances[change.nodes] == 0
            )
            _share_out_remainder(shares, total, change.nodes[exact])
        return Divergence(total, shares, found.notes)

    @np.errstate(all="ignore")
    def divergence(
        self, measure: Measure, other: Model, targets: Ints | None, evidence: Evidence
    ) -> Divergence:
        if measure == "kl" and targets is None and evidence.is_empty:
            return self.kl(other)
        edited = other.gaussian
        return self._between(measure, edited, compare(self.model, edited), targets, evidence)

    def _between(
        self,
        measure: Measure,
        other: GaussianBlock,
        change: EquationChanges,
        targets: Ints | None,
        evidence: Evidence,
    ) -> Divergence:
        from gbndsl.inference.gaussian.divergences import PosteriorComparison

        first, second = (each.intervened(evidence.forced) for each in (self.model, other))
        change = change.take(np.flatnonzero(~np.isin(change.nodes, list(evidence.forced))))
        findings, whole = Findings.of(evidence), targets is None and measure != "wasserstein"
        wanted = np.full(len(first), targets is None and not whole)
        if whole:
            for model in (first, second):
                wanted[equations(model).take(change.nodes).columns] = True
        elif targets is not None:
            wanted[targets] = True
        wanted[evidence.settled] = False
        named = np.append(np.flatnonzero(wanted), findings.nodes)
        needed = np.flatnonzero(first.dag.union(second.dag).ancestors(named))
        posterior, kept = self.posterior(needed, evidence)
        change = change.take(np.flatnonzero(np.isin(change.nodes, needed)))
        if not len(change.nodes):
            return Divergence(0.0)
        second = ancestral(second, needed)[0]
        forms = change.forms.within(kept)
        change = change._replace(nodes=np.searchsorted(kept, change.nodes), forms=forms)
        places = np.flatnonzero(wanted[kept])
        try:
            edited = GaussianPosterior(second, posterior.findings, posterior.sizes)
        except ImpossibleEvidence as error:
            raise error.reworded("in the edited network, ") from None
        if not len(places):
            return Divergence(0.0)
        deviations = posterior.deviations_from(self.model, kept)
        comparison = PosteriorComparison(posterior, edited, change, deviations, places, whole)
        found = comparison.distance(measure)
        if math.isnan(found.value) or (math.isinf(found.value) and not found.notes):
            raise overflow("the divergence")
        return found

    @np.errstate(all="ignore")
    def refit(self, families: Mapping[int, Sequence[int]]) -> Model:
        from gbndsl.inference.gaussian.regression import refit

        return Model.of(refit(self.model, families))


def centred_event(
    event: Event, node: int, posterior: GaussianPosterior, place: int
) -> tuple[Event, float]:
    """The event and the node's mean, measured from an origin that costs its sd no digits."""
    mean, sd = float(posterior.means[place]), math.sqrt(posterior.variances[place])
    remainder = float(posterior.remainders[place])
    error = UNIT * posterior.terms_behind(place)
    gaps = np.abs(tails.edges(event, node) - mean - remainder)
    if error > UNRESOLVED_SDS * sd and ((gaps > 0) & (gaps < error + TAIL_SDS * sd)).any():
        raise unresolved("this probability", posterior.model.names[place])
    if abs(mean) < tails.OFF_CENTRE * sd:
        return event, mean
    return tails.measured_from(event, node, mean), remainder


def _share_out_remainder(shares: Floats, total: float, exact: Ints) -> None:
    """Exact nodes have no share by the formula; they split what the others leave of the total."""
    remainder = total - shares.sum()
    if len(exact) and abs(remainder) > CANCELLED * (total + np.abs(shares).sum()):
        shares[exact] = remainder / len(exact)


def decompose(first: GaussianBlock, second: GaussianBlock, kl: float) -> KlDecomposition:
    """`kl` is that of all the edits together. The KL of each kind is found when asked for."""
    is_moved = _moved(first, second)
    moved = is_moved.nonzero()[0]
    kl_of = cache(lambda part: _kl_of_part(part, first, second, is_moved, kl))
    held = _held(second, is_moved) if len(moved) else moved
    return KlDecomposition(first.names, first.means, second.means, moved, held, kl_of)


def _moved(first: GaussianBlock, second: GaussianBlock) -> Bools:
    """A mean that is a sum of terms can differ by their rounding, as it does after `refit`."""
    moved: Bools = first.means != second.means
    nodes = (moved & ~(first.by_mean & second.by_mean)).nonzero()[0]
    if len(nodes):
        dag, means = second.dag, first.means[nodes]
        with np.errstate(all="ignore"):
            arcs = moved[dag.children].nonzero()[0]
            terms = abs(second.coefficients[arcs] * second.means[dag.parents[arcs]])
            scale = abs(means - first.intercepts[nodes])
            scale += np.bincount(dag.children[arcs], terms, len(second))[nodes]
            moved[nodes] = ~equal_within_rounding(means, second.means[nodes], scale)
    return moved


def _held(model: GaussianBlock, is_moved: Bools) -> Ints:
    below = np.zeros(len(model), dtype=np.bool_)
    if np.count_nonzero(model.by_mean):
        below[model.dag.children[is_moved[model.dag.parents] & (model.coefficients != 0)]] = True
    return (below & model.by_mean & ~is_moved).nonzero()[0]


def _kl_of_part(
    part: str, first: GaussianBlock, second: GaussianBlock, is_moved: Bools, whole: float
) -> float:
    """The other two of (mu, B, D) stay as in the first network."""
    differs = {
        "means": bool(is_moved.any()),
        "coefficients": not same_arcs(first.dag, second.dag)
        or not np.array_equal(first.coefficients, second.coefficients),
        "variances": not np.array_equal(first.variances, second.variances),
    }
    if not differs[part]:
        return 0.0
    if sum(differs.values()) == 1:
        return whole
    held = first
    if not first.by_mean.all():
        held = first.replace(locations=first.means, by_mean=np.ones(len(first), dtype=np.bool_))
    changes: dict[str, dict[str, object]] = {
        "means": {"locations": np.where(is_moved, second.means, first.means)},
        "coefficients": {"dag": second.dag, "coefficients": second.coefficients},
        "variances": {"spreads": second.spreads, "by_sd": second.by_sd},
    }
    edited = Model.of(held.replace(**changes[part]))
    return float(GaussianInference(held).kl(edited).value)
