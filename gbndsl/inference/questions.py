"""Posteriors, probabilities and divergences of any network, put together from its planned parts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.core.arrays import CANCELLED, Floats, Ints, indices
from gbndsl.inference.planner import inference_engine, plan, single
from gbndsl.inference.protocol import Components, Divergence, Explanation, Joint, Measure
from gbndsl.inference.resolution import resolved
from gbndsl.model import NO_EVIDENCE, Evidence, Marginals, Model
from gbndsl.model.evidence import Event, nodes_in, nodes_of, quantity_within
from gbndsl.model.kinds import kind_of

if TYPE_CHECKING:
    from gbndsl.inference.definitions import Comparable
    from gbndsl.inference.protocol import KlDecomposition

_LARGE = 1000  # nodes, past which the prior of a few is worth finding without a factorisation


def decided(model: Model) -> Model:
    """The same distribution, with exact logic for any `when` that compares only `let`s."""
    if not model.general:
        return model
    from gbndsl.model.conversions import with_logic

    return with_logic(model)


class Inference:
    """Everything that an `InferenceEngine` answers, and what needs more than one such answer.

    A caller that reads only variances says `with_means=False`, so that no mean can be refused.
    """

    def __init__(self, model: Model, with_means: bool = True) -> None:
        self.model = decided(model)
        self.with_means = with_means

    @resolved
    def marginals(self, nodes: Ints, evidence: Evidence) -> Marginals:
        columns = []
        for part in plan([self.model], nodes, evidence):
            found = part.inference.marginals(part.named, part.evidence)
            columns.append((found.means, found.variances, found.probabilities))
        joined = (
            columns[0] if len(columns) == 1 else map(np.concatenate, zip(*columns, strict=True))
        )
        return Marginals(self.model, nodes, *joined)

    @resolved
    def joint(self, nodes: Ints, evidence: Evidence) -> Joint:
        found = Joint()
        for part in plan([self.model], nodes, evidence):
            own = part.inference.joint(part.named, part.evidence)
            found = Joint._make(b if a is None else a for a, b in zip(found, own, strict=True))
        return found

    def has_mean(self, node: int, value: float, evidence: Evidence) -> bool:
        """Whether a Gaussian node's posterior mean is this value, but for its arithmetic."""
        from gbndsl.inference.gaussian.engine import GaussianInference
        from gbndsl.inference.gaussian.rounding import LAST_BITS

        part = single(self.model, indices([node]), evidence)
        engine: GaussianInference | MixedInference = GaussianInference(part.model.gaussian)
        if part.model.discrete:
            from gbndsl.inference.mixed.engine import MixedInference

            engine = MixedInference(part.model)
        found = engine.marginals(part.named, part.evidence)
        terms = max(engine.mean_terms(int(part.named[0]), part.evidence), abs(value))
        solving = CANCELLED * math.sqrt(found.variances[0])  # a solve rounds more than a sum does
        return bool(abs(found.means[0] - value) <= LAST_BITS * terms + solving)

    def is_mixture(self, nodes: Ints, evidence: Evidence) -> bool:
        """Whether discrete nodes switch the posterior of these Gaussian ones."""
        return bool(single(self.model, nodes, evidence).model.discrete)

    @resolved
    def components(self, nodes: Ints, evidence: Evidence) -> Components:
        """The Gaussians that the posterior of these Gaussian nodes mixes, heaviest first."""
        if self.is_mixture(nodes, evidence):
            from gbndsl.inference.mixed.engine import MixedInference

            return MixedInference(self.model).components(nodes, evidence)
        mean, covariance, _ = self.joint(nodes, evidence)
        assert mean is not None and covariance is not None
        return Components(np.ones(1), mean[None], covariance[None], {})

    @resolved
    def probability(self, event: Event, evidence: Evidence) -> float:
        part = single(self.model, indices(nodes_of(event)), evidence)
        if part.model is not self.model:
            event = quantity_within(event, part.position)
        return part.inference.probability(event, part.evidence)

    def log_evidence(self, evidence: Evidence) -> float:
        parts = plan([self.model], indices(nodes_in(evidence)), evidence)
        return math.fsum(part.inference.log_evidence(part.evidence) for part in parts)

    def log_evidence_given(self, everything: Evidence, given: Evidence) -> float:
        """`ln p(everything) - ln p(given)`, where `everything` takes in `given`.

        An observation that `given` helps to fix is certain, and adds 0. Left to itself, an engine
        might count it in place of one of `given`, whose density would then not cancel.
        """
        value = self.log_evidence(everything)
        if given._replace(forced={}).is_empty:
            return value
        added = [node for node in everything.observed if node not in given.observed]
        tied = _possibly_tied(self.model, added)
        observed = {node: seen for node, seen in everything.observed.items() if node not in tied}
        spreads = Inference(self.model, with_means=False)
        for node in tied:
            if spreads.marginals(indices([node]), given._replace(observed=observed)).variances[0]:
                observed = {**observed, node: everything.observed[node]}
        if len(observed) < len(everything.observed):
            value = self.log_evidence(everything._replace(observed=observed))
        return value - self.log_evidence(given)

    @resolved
    def most_probable(self, nodes: Ints | None, evidence: Evidence) -> Explanation:
        """All the evidence counts in `log_joint`, so the network is not cut."""
        return inference_engine(self.model).most_probable(nodes, evidence)

    def kl(self, other: Model) -> Divergence:
        """Over all nodes but the definitions, with shares."""
        if (pair := _without_definitions(self.model, other, NO_EVIDENCE)) is None:
            return self._joint_kl(other)
        found = Divergence(0.0, np.zeros(0))
        if pair.targets is not None:
            found = Inference(pair.first).divergence("kl", pair.second, pair.targets, NO_EVIDENCE)
        elif len(pair.nodes):
            found = Inference(pair.first)._joint_kl(pair.second)
        return pair.in_whole(found, len(other))

    def _joint_kl(self, other: Model) -> Divergence:
        if kind_of(self.model) != "mixed":
            return inference_engine(self.model).kl(other)
        shares, found = np.zeros(len(self.model)), []
        for part in plan([self.model, other], None, NO_EVIDENCE):
            found.append(part.inference.kl(part.models[1]))
            shares[part.nodes] = found[-1].shares
        return _of_product("kl", found)._replace(shares=shares)

    @resolved
    def divergence(
        self, measure: Measure, other: Model, targets: Ints | None, evidence: Evidence
    ) -> Divergence:
        """With no targets, over all nodes but the definitions."""
        if measure == "kl" and targets is None and evidence.is_empty:
            return self.kl(other)
        model = self.model
        if targets is None and measure == "wasserstein":  # even a shared function adds to it
            if (defined := model.definitions | other.definitions).any():
                targets = np.flatnonzero(~defined)
        elif targets is None and (pair := _without_definitions(model, other, evidence)):
            model, other, evidence, _, targets = pair
        if not len(model if targets is None else targets):
            return Divergence(0.0)
        found = [
            part.inference.divergence(measure, part.models[1], part.targets, part.evidence)
            for part in plan([model, other], targets, evidence)
        ]
        return _of_product(measure, found)._replace(shares=None)

    def kl_decomposition(self, other: Model, kl: float) -> KlDecomposition | None:
        """What accounts for this joint KL, if the edits all lie in a linear Gaussian part."""
        parts = plan([self.model, other], None, NO_EVIDENCE)
        if len(parts) != 1 or parts[0].model.discrete:
            return None
        from gbndsl.inference.gaussian.engine import decompose

        first, second = parts[0].models
        found = decompose(first.gaussian, second.gaussian, kl)
        if (pair := _without_definitions(first, second, NO_EVIDENCE)) and len(pair.nodes):
            if pair.targets is not None:
                return None
            costs = decompose(pair.first.gaussian, pair.second.gaussian, kl)
            return found._replace(kl_of=costs.kl_of)
        return found

    def refit(self, families: Mapping[int, Sequence[int]]) -> Model:
        return inference_engine(self.model).refit(families)

    def row_probabilities(self, nodes: Sequence[int]) -> list[Floats]:
        """For each of these discrete nodes, the prior probability of each row of its table."""
        from gbndsl.inference.discrete.factor_graph import factor_graph_of
        from gbndsl.inference.discrete.posterior import joints

        block = self.model.discrete
        parents = [block.dag.parents_of(self.model.local[node]).tolist() for node in nodes]
        scopes = list(filter(None, parents))
        tables = iter(joints(factor_graph_of(block), NO_EVIDENCE, scopes) if scopes else ())
        return [next(tables).ravel() if scope else np.ones(1) for scope in parents]

    def prior_marginals(self, nodes: Ints) -> Marginals:
        """For a network that is asked only once, so that a factorisation may not repay its cost."""
        if _is_large_gaussian(self.model):
            from gbndsl.inference.gaussian import total_effects

            if total_effects.are_few(self.model.gaussian, nodes):
                return total_effects.few_marginals(self.model.gaussian, nodes)
        return self.marginals(nodes, NO_EVIDENCE)

    def movement_bounds(self, nodes: Ints, other: Model, partners: Ints) -> Floats | None:
        """For these nodes and their partners, bounds on hypot(change of mean, change of sd) / sd.

        None where the marginals themselves are as cheap, or no bound is known.
        """
        if not (_is_large_gaussian(self.model) and _is_large_gaussian(other)):
            return None
        from gbndsl.inference.gaussian.total_effects import movement_bounds

        return movement_bounds(self.model.gaussian, nodes, other.gaussian, partners)


def _without_definitions(first: Model, second: Model, evidence: Evidence) -> Comparable | None:
    if not (first.definitions.any() or second.definitions.any()):
        return None
    from gbndsl.inference.definitions import without_definitions

    return without_definitions(first, second, evidence)


def _is_large_gaussian(model: Model) -> bool:
    return not model.discrete and len(model) > _LARGE


def _of_product(measure: Measure, parts: Sequence[Divergence]) -> Divergence:
    """Over independent parts, KLs add, and Hellinger's `1 - H^2` multiplies.

    Only one part can have a Wasserstein distance.
    """
    if len(parts) == 1:
        return parts[0]
    value = 0.0
    for part in parts:
        value += part.value**2 * (1 - value) if measure == "hellinger" else part.value
    return Divergence(
        math.sqrt(value) if measure == "hellinger" else value,
        notes=tuple(note for part in parts for note in part.notes),
        error=math.fsum(part.error for part in parts),
    )


def _possibly_tied(model: Model, nodes: list[int]) -> list[int]:
    """Those that are exact or have an exact child, in the order in which findings count."""
    gaussian = model.gaussian
    exact = gaussian.spreads == 0
    for node, switch in model.switches.items():
        exact[node] = not switch.spreads.all()
    if not exact.any():
        return []
    from gbndsl.inference.gaussian.posterior import counting_order

    exact[gaussian.dag.parents[exact[gaussian.dag.children]]] = True
    tied = np.flatnonzero(exact & np.isin(model.gaussian_nodes, nodes))
    ordered: list[int] = model.gaussian_nodes[tied[counting_order(gaussian, tied)]].tolist()
    return ordered
