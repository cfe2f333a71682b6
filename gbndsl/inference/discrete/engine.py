"""Exact answers from a network of probability tables."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.core.arrays import Ints, indices
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell
from gbndsl.inference.discrete import posterior
from gbndsl.inference.discrete.factor_graph import after_do, factor_graph_of
from gbndsl.inference.discrete.posterior import describe, given
from gbndsl.inference.protocol import Divergence, Explanation, Joint, Measure
from gbndsl.model import Evidence, Marginals, Model
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.evidence import Event, evidence_within

if TYPE_CHECKING:
    from gbndsl.inference.discrete.divergence import KlShare

_NODES_WITH_NOTES = 3


class DiscreteInference:
    def __init__(self, model: DiscreteBlock) -> None:
        self.model = model

    def marginals(self, nodes: Ints, evidence: Evidence) -> Marginals:
        with given(evidence, self.model) as model:
            found = posterior.marginals(factor_graph_of(model), evidence, nodes)
        return Marginals(self.model, nodes, probabilities=found)

    def joint(self, nodes: Ints, evidence: Evidence) -> Joint:
        with given(evidence, self.model) as model:
            return Joint(
                table=posterior.joints(factor_graph_of(model), evidence, [nodes.tolist()])[0]
            )

    def probability(self, event: Event, evidence: Evidence) -> float:
        with given(evidence, self.model) as model:
            return posterior.probability(factor_graph_of(model), evidence, event)

    def log_evidence(self, evidence: Evidence) -> float:
        with given(evidence, self.model) as model:
            found = posterior.log_evidence(factor_graph_of(model), evidence)
        return found if evidence.likelihoods else min(found, 0.0)

    def most_probable(self, nodes: Ints | None, evidence: Evidence) -> Explanation:
        from gbndsl.inference.discrete.most_probable import most_probable

        if nodes is None:
            nodes = np.delete(np.arange(len(self.model)), evidence.settled)
        # In the order of names, so that the order of lines does not choose among ties.
        by_name, position = self.model.derived(_by_name, lambda: _by_name(self.model))
        evidence = evidence_within(evidence, position >= 0, position)
        with given(evidence, by_name) as model:
            network, places = factor_graph_of(model), position[nodes]
            chosen = np.zeros(len(network.sizes), dtype=np.bool_)
            chosen[places] = True
            best = most_probable(network.problem(evidence, places).narrowed(), chosen)
            log_probability = min(best.log_value - posterior.log_evidence(network, evidence), 0.0)
        return Explanation(nodes, best.states[places], log_probability, best.log_value)

    def kl(self, other: Model) -> Divergence:
        from gbndsl.inference.discrete import divergence

        value, parts = divergence.kl(self.model, other.discrete)
        shares = np.zeros(len(self.model))
        shares[[part.node for part in parts]] = [part.rows.sum() for part in parts]
        shares = shares if value else np.zeros_like(shares)
        return Divergence(
            value, shares, self._notes(parts), _error(self.model, other.discrete, parts)
        )

    def divergence(
        self, measure: Measure, other: Model, targets: Ints | None, evidence: Evidence
    ) -> Divergence:
        from gbndsl.inference.discrete import divergence

        if measure == "wasserstein":
            raise GbnError(
                "the Wasserstein distance needs Gaussian nodes: states lie on no scale",
                hint="use hellinger, kl or jeffreys",
            )
        with given(evidence, self.model, other.discrete) as model:
            edited = after_do(other.discrete, evidence)
            if targets is not None and len({*targets.tolist(), *evidence.settled}) < len(model):
                return _between_targets(measure, model, edited, targets.tolist(), evidence)
            if measure == "hellinger":
                return Divergence(math.sqrt(divergence.squared_hellinger(model, edited, evidence)))
            value, parts = divergence.kl(model, edited, evidence)
        notes = self._notes(parts) if math.isinf(value) else ()
        return Divergence(value, None, notes, _error(model, edited, parts))

    def refit(self, families: Mapping[int, Sequence[int]]) -> Model:
        from gbndsl.inference.discrete.refit import refitted

        return Model.of(refitted(self.model, families))

    def _notes(self, parts: list[KlShare]) -> tuple[str, ...]:
        """The rows that make the KL infinite, or else the worst row of the most changed nodes."""
        ranked = sorted(parts, key=lambda part: -part.rows.sum())[:_NODES_WITH_NOTES]
        notes = []
        for node, parents, rows in ranked:
            worst = float(rows.max())
            states = [int(state) for state in np.unravel_index(rows.argmax(), rows.shape)]
            name, row = spell(self.model.names[node]), describe(self.model, parents, states)
            if math.isinf(worst):
                place = f"the row of {name} for {row}" if parents else f"the table of {name}"
                notes.append(f"KL is infinite: {place} now gives 0 to a state that could occur.")
            elif worst > 0 and parents and math.isfinite(ranked[0].rows.max()):
                notes.append(f"The worst row of {name} is {row}, with {worst:.4g} nats.")
        return tuple(notes)


def _by_name(model: DiscreteBlock) -> tuple[DiscreteBlock, Ints]:
    """The network with its nodes in the order of their names, and each node's position there."""
    order = indices(sorted(range(len(model)), key=model.names.__getitem__))
    return model.renumbered(order), order.argsort()


def _error(model: DiscreteBlock, other: DiscreteBlock, parts: list[KlShare]) -> float:
    from gbndsl.inference.discrete import divergence, noisy_max

    return (
        2
        * noisy_max.ERROR
        * len(divergence.wide_among(model, other, [part.node for part in parts]))
    )


def _between_targets(
    measure: Measure,
    model: DiscreteBlock,
    other: DiscreteBlock,
    targets: list[int],
    evidence: Evidence,
) -> Divergence:
    from gbndsl.inference.distances import hellinger_terms, kl_terms

    p, q = (
        posterior.joints(factor_graph_of(each), evidence, [targets])[0] for each in (model, other)
    )
    if measure == "hellinger":
        return Divergence(math.sqrt(min(hellinger_terms(p, q).sum(), 1.0)))
    terms = kl_terms(p, q)
    if np.isfinite(terms).all():
        return Divergence(float(terms.sum()))
    states = [int(state) for state in np.unravel_index(terms.argmax(), terms.shape)]
    note = f"KL is infinite: {describe(model, targets, states)} could occur, and now cannot."
    return Divergence(math.inf, notes=(note,))
