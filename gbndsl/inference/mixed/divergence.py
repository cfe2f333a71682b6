"""Divergences between the posteriors of two mixed networks, for discrete nodes d and Gaussian x."""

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
    projected,
    shape_of,
    split_nodes,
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
    """The divergence between the posteriors of the targets, or of all nodes."""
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
        found = pair.of_targets(*split_nodes(first, free))
    if math.isnan(found.value) or (math.isinf(found.value) and not found.notes):
        raise GbnError("the divergence overflows: it is too large for double precision")
    if measure == "kl":
        return found
    distance = math.sqrt(min(found.value, 1.0))
    error = found.error and min(found.error / max(distance, 1e-300), math.sqrt(found.error))
    return found._replace(value=distance, error=error)


class PosteriorPair:
    """The posteriors of two networks given the same evidence. A Hellinger distance is squared."""

    def __init__(self, measure: Measure, first: Model, second: Model, evidence: Evidence) -> None:
        self.measure = measure
        self.posteriors = posterior_of(first, evidence), posterior_of(second, evidence)
        self.model = self.posteriors[0].model
        self.posteriors[0].tables([(0,)])  # any table shows whether the evidence is possible
        try:
            self.posteriors[1].tables([(0,)])
        except ImpossibleEvidence as error:
            raise error.reworded("in the edited network, ") from None

    def of_all_nodes(self) -> Divergence:
        """KL(p(d | e), q(d | e)) + sum_d p(d | e) KL(p(x | d, e), q(x | d, e)); or `_hellinger`."""
        first, second = self.posteriors
        if self.measure == "hellinger":
            return self._hellinger()
        discrete = self._discrete_kl()
        if math.isinf(discrete.value):
            return discrete
        if not first.subnetworks:
            return added_up([discrete, expected_kl(first, second.model)])
        parts = [discrete]
        for subnetwork, table, within in self._within_subnetworks():
            value, names = float(weighted(table, within).sum()), self._names(subnetwork.nodes)
            note = f"KL is infinite: only one network fixes a value among {names} as it does."
            parts.append(Divergence(value, None, (note,) * math.isinf(value)))
        return added_up(parts)

    def _discrete_posteriors(
        self, absorb: bool = False
    ) -> tuple[DiscretePosterior, DiscretePosterior]:
        """Both discrete posteriors, over the same nodes."""
        own, others = (posterior.potentials for posterior in self.posteriors)
        if [each.scope for each in own] != [each.scope for each in others]:
            own, others = own + _uniform(others), _uniform(own) + others
        models = [posterior.model.discrete for posterior in self.posteriors]
        if absorb:
            changed = tables.changed_nodes(*models)
            models = [tables.with_tables(model, changed) for model in models]
        one, other = (
            DiscretePosterior(model, self.posteriors[0].discrete_evidence) for model in models
        )
        return one.with_potentials(own, absorb), other.with_potentials(others, absorb)

    def _discrete_kl(self) -> Divergence:
        if all(posterior.discrete_posterior.absorbed is None for posterior in self.posteriors):
            one, other = self._discrete_posteriors()
            found = DiscreteInference(one.model).divergence(
                "kl", Model.of(other.model), None, one.evidence
            )
        else:
            found = Divergence(self._kl_from_logs())
        note = "KL is infinite: some states that could occur given the evidence now cannot."
        return found._replace(notes=(note,) * math.isinf(found.value))

    def _kl_from_logs(self) -> float:
        """The discrete KL, where a posterior is too extreme for its tables to hold.

        It is E ln(p / q) over the changed tables and the potentials, plus ln q(e) - ln p(e).
        """
        first, terms = self.posteriors[0], []
        models = [
            after_do(posterior.model.discrete, posterior.discrete_evidence)
            for posterior in self.posteriors
        ]
        changed = tables.changed_nodes(*models)
        for sign, posterior, model in zip((1, -1), self.posteriors, models, strict=True):
            families = [(*model.dag.parents_of(node).tolist(), node) for node in changed]
            logs = [np.log(model.table(node)) for node in changed]
            logs += [each.logs - each.logs.max() for each in posterior.potentials]
            chances = first.tables([*families, *(each.scope for each in posterior.potentials)])
            terms += [sign * weighted(p, log).sum() for p, log in zip(chances, logs, strict=True)]
            terms.append(-sign * posterior.discrete_posterior.log_mass())
        return max(math.fsum(terms), 0.0)

    def _hellinger(self) -> Divergence:
        """1 - sum_d sqrt(p(d | e) q(d | e)) exp(-D(d)), with D the Bhattacharyya distance given d.

        A subnetwork counts as a discrete node with the rows (1, 0) and (exp(-2D), 1 - exp(-2D)).
        """
        one, other = self._discrete_posteriors(
            not all(posterior.discrete_posterior.absorbed is None for posterior in self.posteriors)
        )
        subnetworks = [
            (subnetwork.scope, within) for subnetwork, _, within in self._within_subnetworks()
        ]
        one = one.with_children([(s, np.ones_like(d), np.zeros_like(d)) for s, d in subnetworks])
        other = other.with_children(
            [(s, np.exp(-2 * d), -np.expm1(-2 * d)) for s, d in subnetworks]
        )
        found = DiscreteInference(one.model).divergence(
            "hellinger", Model.of(other.model), None, one.evidence
        )
        return Divergence(found.value**2)

    def _within_subnetworks(self) -> Iterator[tuple[Subnetwork, Floats, Floats]]:
        """Each changed subnetwork, with Pr(d | e) and `between_normals` for each d of its scope."""
        first, second = self.posteriors
        changed = np.array(list(changed_nodes(first.model, second.model)), dtype=np.int64)
        both = first.dag.union(second.dag)
        touched = np.isin(np.arange(both.node_count), changed)
        touched[both.parents[touched[both.children]]] = True
        touched &= np.isnan(first.constants)
        parts = connected(both, both.ancestors(np.append(changed, first.findings.nodes)))
        subnetworks = [
            Subnetwork(nodes, self._scope(nodes, nodes)) for nodes in parts if touched[nodes].any()
        ]
        scopes = [subnetwork.scope for subnetwork in subnetworks]
        for subnetwork, p, q in zip(
            subnetworks, first.tables(scopes), second.tables(scopes), strict=True
        ):
            live = np.flatnonzero((p > 0) & ((q > 0) | (self.measure == "kl")))
            within = np.zeros(p.size)
            within[live] = self._within(
                subnetwork, subnetwork.nodes[touched[subnetwork.nodes]], live
            )
            yield subnetwork, p, within.reshape(p.shape)

    def _within(self, subnetwork: Subnetwork, targets: Ints, live: Ints) -> Floats:
        """`between_normals` in the live configurations: by moments, or else by the Gaussian engine.

        Given the targets, the rest of the subnetwork is the same in both.
        """
        found = np.full(len(live), math.nan)
        if len(targets) <= _MOST_MOMENTS:
            (mean, old), (moved, new) = (
                posterior.moments(targets, subnetwork.scope, live) for posterior in self.posteriors
            )
            easy = is_regular(old, _WELL_CONDITIONED) & is_regular(new, _WELL_CONDITIONED)
            found[easy] = between_normals(self.measure, (moved - mean)[easy], old[easy], new[easy])
        hard = np.flatnonzero(np.isnan(found))
        require_few(len(hard), [self.model.gaussian.names[node] for node in targets.tolist()])
        findings = list(
            zip(
                *(each.tolist() for each in self.posteriors[0].findings_within(subnetwork.nodes)),
                strict=True,
            )
        )
        evidence = Evidence(
            {node: value for node, noise, value in findings if not noise},
            readings=tuple(Reading(node, value, noise) for node, noise, value in findings if noise),
        )
        for at in hard.tolist():
            states = states_at(self.model, subnetwork.scope, live[at : at + 1])
            one, other = (
                posterior.batch(subnetwork.nodes, states, 1).side_by_side()
                for posterior in self.posteriors
            )
            value = (
                GaussianInference(one)
                .divergence(self.measure, Model.of(other), None, evidence)
                .value
            )
            found[at] = value if self.measure == "kl" else -np.log1p(-value * value)
        return found

    def _scope(self, own: Ints, others: Ints, also: Scope = ()) -> Scope:
        scope = tuple(
            sorted({*self.posteriors[0].scope(own), *self.posteriors[1].scope(others), *also})
        )
        shape_of(self.model, scope)
        return scope

    def _names(self, nodes: Ints) -> str:
        return spell_list(self.model.gaussian.names[node] for node in nodes.tolist())

    def of_targets(self, discrete: Ints, gaussian: Ints) -> Divergence:
        """Between the posteriors of these free nodes, which are mixtures if any is Gaussian."""
        first, second = self.posteriors
        asked = tuple(discrete.tolist())
        scope = self._scope(first.relevant_to(gaussian), second.relevant_to(gaussian), asked)
        logs = self._log_tables(scope)
        if len(gaussian):
            halves, sizes = [], []
            for posterior, row in zip(self.posteriors, logs, strict=True):
                live = np.flatnonzero(row > -math.inf)
                rows = projected(self.model, scope, live, asked)
                halves.append(
                    (
                        rows,
                        WeightedNormals(row[None, live], *posterior.moments(gaussian, scope, live)),
                    )
                )
                if has_exact_rows(posterior.model, posterior.relevant_to(gaussian).tolist()):
                    sizes.append(posterior.terms(gaussian, scope, live))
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
        """ln Pr(scope | e) in both. Where only the second underflows, it is found cell by cell."""
        logs = np.log([posterior.tables([scope])[0].ravel() for posterior in self.posteriors])
        second, lost = self.posteriors[1], np.flatnonzero((logs[0] > -math.inf) & (logs[1] < -700))
        if self.measure == "kl" and second.subnetworks and len(lost):
            if len(lost) > MOST_INTEGRALS:
                raise GbnError(
                    f"in the edited network, {len(lost):,} configurations are impossible or too "
                    f"unlikely for double precision; the limit is {MOST_INTEGRALS:,}",
                    hint="ask for the KL of all unobserved nodes, or use hellinger",
                )
            logs[1, lost] = [
                _log_probability(second, scope, configuration) for configuration in lost.tolist()
            ]
        return logs


def _log_probability(posterior: MixedPosterior, scope: Scope, configuration: int) -> float:
    """ln Pr(configuration | e) = ln p(configuration, e) - ln p(e)."""
    only = np.full(shape_of(posterior.model, scope), -math.inf)
    only.flat[configuration] = 0.0
    prior = DiscretePosterior(posterior.model.discrete, posterior.discrete_evidence)
    try:
        part = prior.with_potentials([*posterior.potentials, Potential(scope, only)])
        return part.log_mass() - posterior.discrete_posterior.log_mass()
    except Impossible:
        return -math.inf


def _uniform(potentials: list[Potential]) -> list[Potential]:
    return [Potential(scope, np.zeros_like(logs)) for scope, logs in potentials]
