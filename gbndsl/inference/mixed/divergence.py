"""Divergences between the posteriors of two mixed networks."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.core.names import spell_list
from gbndsl.inference.discrete import divergence as tables
from gbndsl.inference.discrete.engine import DiscreteInference
from gbndsl.inference.discrete.factor_graph import after_do
from gbndsl.inference.discrete.posterior import describe
from gbndsl.inference.discrete.sum_product import Impossible
from gbndsl.inference.distances import weighted
from gbndsl.inference.gaussian.engine import GaussianInference
from gbndsl.inference.mixed.configurations import (
    Scope,
    has_exact_rows,
    numbered,
    shape_of,
    states_at,
)
from gbndsl.inference.mixed.discrete_posterior import DiscretePosterior, Potential
from gbndsl.inference.mixed.distances import (
    MOST_INTEGRALS,
    TERMS,
    WeightedNormals,
    added_up,
    between_normals,
    between_rows,
    is_regular,
)
from gbndsl.inference.mixed.kl import changed_nodes, expected_kl, joint_kl, require_few
from gbndsl.inference.mixed.posterior import MixedPosterior, Subnetwork, connected, posterior_of
from gbndsl.inference.protocol import Divergence, Measure
from gbndsl.model import Evidence, Model, Reading

_WELL_CONDITIONED = 1e-6
_MOST_MOMENTS = 60


@np.errstate(all="ignore")
def divergence(
    measure: Measure,
    first: Model,
    second: Model,
    targets: Ints | None,
    evidence: Evidence,
) -> Divergence:
    if measure == "wasserstein":
        raise GbnError(
            "the Wasserstein distance needs Gaussian nodes that no discrete one switches: "
            "mixtures have no closed form",
            hint="use hellinger, kl or jeffreys",
        )
    if measure == "kl" and targets is None and evidence.is_empty:
        return joint_kl(first, second)
    pair = PosteriorPair(measure, first, second, evidence)
    free = None if targets is None else np.setdiff1d(targets, evidence.settled)
    if free is None or len(free) + len(evidence.settled) == len(first):
        found = pair.of_all_nodes()
    else:
        found = pair.of_targets(
            *(first.local[free[first.is_discrete[free] == kind]] for kind in (True, False))
        )
    if math.isnan(found.value) or (math.isinf(found.value) and not found.notes):
        raise GbnError("the divergence overflows: it is too large for double precision")
    if measure == "kl":
        return found
    distance = math.sqrt(min(found.value, 1.0))
    error = found.error and min(found.error / max(distance, 1e-300), math.sqrt(found.error))
    return found._replace(value=distance, error=error)


class PosteriorPair:
    """Two posteriors. A Hellinger distance is squared."""

    def __init__(self, measure: Measure, first: Model, second: Model, evidence: Evidence) -> None:
        self.measure = measure
        self.sides = posterior_of(first, evidence), posterior_of(second, evidence)
        self.model = self.sides[0].model
        self.sides[0].tables([(0,)])
        try:
            self.sides[1].tables([(0,)])
        except ImpossibleEvidence as error:
            raise error.reworded("in the edited network, ") from None

    def of_all_nodes(self) -> Divergence:
        """Closed form: between the discrete posteriors, then between Gaussians in each state."""
        first, second = self.sides
        if self.measure == "hellinger":
            return self._hellinger()
        discrete = self._discrete_kl()
        if math.isinf(discrete.value):
            return discrete
        if not first.blocks:
            return added_up([discrete, expected_kl(first, second.model)])
        parts = [discrete]
        for block, table, within in self._within_blocks():
            value, names = float(weighted(table, within).sum()), self._names(block.nodes)
            note = f"KL is infinite: only one network fixes a value among {names} as it does."
            parts.append(Divergence(value, None, (note,) * math.isinf(value)))
        return added_up(parts)

    def _weights(self, absorb: bool = False) -> tuple[DiscretePosterior, DiscretePosterior]:
        """Both discrete posteriors, over the same nodes."""
        own, others = (side.potentials for side in self.sides)
        if [each.scope for each in own] != [each.scope for each in others]:
            own, others = own + _flat(others), _flat(own) + others
        models = [side.model.discrete for side in self.sides]
        if absorb:
            changed = tables.changed_nodes(*models)
            models = [tables.with_tables(model, changed) for model in models]
        one, other = (DiscretePosterior(model, self.sides[0].discrete_evidence) for model in models)
        return one.with_potentials(own, absorb), other.with_potentials(others, absorb)

    def _discrete_kl(self) -> Divergence:
        if all(side.discrete_posterior.absorbed is None for side in self.sides):
            one, other = self._weights()
            found = DiscreteInference(one.model).divergence(
                "kl", Model.of(other.model), None, one.evidence
            )
        else:
            found = Divergence(self._kl_from_logs())
        note = "KL is infinite: some states that could occur given the evidence now cannot."
        return found._replace(notes=(note,) * math.isinf(found.value))

    def _kl_from_logs(self) -> float:
        """The mean log ratio, where a posterior is too extreme for its tables to hold."""
        first, terms = self.sides[0], []
        models = [after_do(side.model.discrete, side.discrete_evidence) for side in self.sides]
        changed = tables.changed_nodes(*models)
        for sign, side, model in zip((1, -1), self.sides, models, strict=True):
            families = [(*model.dag.parents_of(node).tolist(), node) for node in changed]
            logs = [np.log(model.table(node)) for node in changed]
            logs += [each.logs - each.logs.max() for each in side.potentials]
            chances = first.tables([*families, *(each.scope for each in side.potentials)])
            terms += [sign * weighted(p, log).sum() for p, log in zip(chances, logs, strict=True)]
            terms.append(-sign * side.discrete_posterior.log_mass())
        return max(math.fsum(terms), 0.0)

    def _hellinger(self) -> Divergence:
        """A block counts as one more node, whose two rows overlap as its Gaussians do."""
        one, other = self._weights(
            not all(side.discrete_posterior.absorbed is None for side in self.sides)
        )
        blocks = [(block.scope, within) for block, _, within in self._within_blocks()]
        one = one.with_children([(s, np.ones_like(d), np.zeros_like(d)) for s, d in blocks])
        other = other.with_children([(s, np.exp(-2 * d), -np.expm1(-2 * d)) for s, d in blocks])
        found = DiscreteInference(one.model).divergence(
            "hellinger", Model.of(other.model), None, one.evidence
        )
        return Divergence(found.value**2)

    def _within_blocks(self) -> Iterator[tuple[Subnetwork, Floats, Floats]]:
        """Each changed block, its configurations' probabilities, and `between_normals` in each."""
        first, second = self.sides
        changed = np.array(list(changed_nodes(first.model, second.model)), dtype=np.int64)
        both = first.dag.union(second.dag)
        touched = np.isin(np.arange(both.node_count), changed)
        touched[both.parents[touched[both.children]]] = True
        touched &= np.isnan(first.constants)
        parts = connected(both, both.ancestors(np.append(changed, first.findings.nodes)))
        blocks = [
            Subnetwork(nodes, self._scope(nodes, nodes)) for nodes in parts if touched[nodes].any()
        ]
        scopes = [block.scope for block in blocks]
        for block, p, q in zip(blocks, first.tables(scopes), second.tables(scopes), strict=True):
            live = np.flatnonzero((p > 0) & ((q > 0) | (self.measure == "kl")))
            within = np.zeros(p.size)
            within[live] = self._within(block, block.nodes[touched[block.nodes]], live)
            yield block, p, within.reshape(p.shape)

    def _within(self, block: Subnetwork, targets: Ints, live: Ints) -> Floats:
        """Given the targets, the rest of the block is the same in both."""
        found = np.full(len(live), math.nan)
        if len(targets) <= _MOST_MOMENTS:
            (mean, old), (moved, new) = (
                side.moments(targets, block.scope, live) for side in self.sides
            )
            easy = is_regular(old, _WELL_CONDITIONED) & is_regular(new, _WELL_CONDITIONED)
            found[easy] = between_normals(self.measure, (moved - mean)[easy], old[easy], new[easy])
        hard = np.flatnonzero(np.isnan(found))
        require_few(len(hard), [self.model.gaussian.names[node] for node in targets.tolist()])
        findings = list(
            zip(
                *(each.tolist() for each in self.sides[0].findings_within(block.nodes)), strict=True
            )
        )
        evidence = Evidence(
            {node: value for node, noise, value in findings if not noise},
            readings=tuple(Reading(node, value, noise) for node, noise, value in findings if noise),
        )
        for line in hard.tolist():
            states = states_at(self.model, block.scope, live[line : line + 1])
            one, other = (side.batch(block.nodes, states, 1).side_by_side() for side in self.sides)
            value = (
                GaussianInference(one)
                .divergence(self.measure, Model.of(other), None, evidence)
                .value
            )
            found[line] = value if self.measure == "kl" else -np.log1p(-value * value)
        return found

    def _scope(self, own: Ints, others: Ints, also: Scope = ()) -> Scope:
        scope = tuple(sorted({*self.sides[0].scope(own), *self.sides[1].scope(others), *also}))
        shape_of(self.model, scope)
        return scope

    def _names(self, nodes: Ints) -> str:
        return spell_list(self.model.gaussian.names[node] for node in nodes.tolist())

    def of_targets(self, discrete: Ints, gaussian: Ints) -> Divergence:
        first, second = self.sides
        asked = tuple(discrete.tolist())
        scope = self._scope(first.bearing_on(gaussian), second.bearing_on(gaussian), asked)
        logs = self._log_tables(scope)
        if len(gaussian):
            halves, sizes = [], []
            for side, line in zip(self.sides, logs, strict=True):
                live = np.flatnonzero(line > -math.inf)
                rows = numbered(self.model, asked, states_at(self.model, scope, live), len(live))
                halves.append(
                    (rows, WeightedNormals(line[None, live], *side.moments(gaussian, scope, live)))
                )
                if has_exact_rows(side.model, side.bearing_on(gaussian).tolist()):
                    sizes.append(side.terms(gaussian, scope, live))
            exact = np.vstack(sizes).max(axis=0) if sizes else None
            found = between_rows(self.measure, halves[0], halves[1], exact, self._names(gaussian))
        else:
            found = Divergence(float(TERMS[self.measure](*logs).sum()))
        if not math.isinf(found.value):
            return found
        lost = np.flatnonzero((logs[0] > -math.inf) & (logs[1] == -math.inf))[:1]
        what = f"some values of {self._names(gaussian)}"
        if not len(gaussian):
            states = [int(each[0]) for each in states_at(self.model, scope, lost).values()]
            what = describe(self.model.discrete, scope, states)
        return found._replace(notes=(f"KL is infinite: {what} could occur, and now cannot.",))

    def _log_tables(self, scope: Scope) -> Floats:
        """Where only the second has underflowed, its logs are found one at a time."""
        logs = np.log([side.tables([scope])[0].ravel() for side in self.sides])
        second, lost = self.sides[1], np.flatnonzero((logs[0] > -math.inf) & (logs[1] < -700))
        if self.measure == "kl" and second.blocks and len(lost):
            if len(lost) > MOST_INTEGRALS:
                raise GbnError(
                    f"in the edited network, {len(lost):,} configurations are impossible or too "
                    f"unlikely for double precision; the limit is {MOST_INTEGRALS:,}",
                    hint="ask for the KL of all unobserved nodes, or use hellinger",
                )
            logs[1, lost] = [
                _log_chance(second, scope, configuration) for configuration in lost.tolist()
            ]
        return logs


def _log_chance(posterior: MixedPosterior, scope: Scope, configuration: int) -> float:
    only = np.full(shape_of(posterior.model, scope), -math.inf)
    only.flat[configuration] = 0.0
    prior = DiscretePosterior(posterior.model.discrete, posterior.discrete_evidence)
    try:
        part = prior.with_potentials([*posterior.potentials, Potential(scope, only)])
        return part.log_mass() - posterior.discrete_posterior.log_mass()
    except Impossible:
        return -math.inf


def _flat(potentials: list[Potential]) -> list[Potential]:
    return [Potential(scope, np.zeros_like(logs)) for scope, logs in potentials]
