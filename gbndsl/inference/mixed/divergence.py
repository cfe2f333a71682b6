"""Divergences between two mixed networks, or between their posteriors.

KL = KL(p(d), q(d)) + sum_d p(d) KL(p(x | d), q(x | d)), for the discrete nodes d and the Gaussian
ones x. A Gaussian node's share is summed over only the discrete nodes that it depends on.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from gbndsl.core.arrays import CANCELLED, Floats, Ints, indices
from gbndsl.core.dag import same_arcs
from gbndsl.core.diagnostics import GbnError, ImpossibleEvidence
from gbndsl.inference.discrete import divergence as tables
from gbndsl.inference.discrete.factor_graph import after_do, family_of
from gbndsl.inference.discrete.posterior import describe
from gbndsl.inference.discrete.sum_product import Impossible
from gbndsl.inference.distances import weighted
from gbndsl.inference.gaussian.batches import chunks
from gbndsl.inference.gaussian.engine import GaussianInference
from gbndsl.inference.gaussian.kl import compare, kl_shares
from gbndsl.inference.mixed.configurations import (
    Scope,
    States,
    batch_of,
    gaussian_names,
    has_exact_rows,
    inherited_scopes,
    projected,
    rows_of,
    shape_of,
    split_nodes,
    states_at,
    switches_of,
)
from gbndsl.inference.mixed.discrete_posterior import DiscretePosterior, Potential, with_children
from gbndsl.inference.mixed.distances import (
    MOST_INTEGRALS,
    TERMS,
    WeightedNormals,
    added_up,
    between_normals,
    between_rows,
    is_regular,
)
from gbndsl.inference.mixed.posterior import MixedPosterior, Subnetwork, connected, posterior_of
from gbndsl.inference.protocol import Divergence, Measure
from gbndsl.model import NO_EVIDENCE, Evidence, Model, Reading
from gbndsl.model.network import Switch

_WELL_CONDITIONED = 1e-6
_MOST_MOMENTS = 60
_MOST_ONE_BY_ONE = 10_000


@np.errstate(all="ignore")
def divergence(
    measure: Measure, first: Model, second: Model, targets: Ints | None, evidence: Evidence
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


def joint_kl(first: Model, second: Model) -> Divergence:
    """With a share for each node."""
    discrete = tables.joint_kl(first.discrete, second.discrete)
    equations = _expected_kl(posterior_of(first, NO_EVIDENCE), second)
    shares = np.empty(len(first))
    shares[first.discrete_nodes], shares[first.gaussian_nodes] = discrete.shares, equations.shares
    notes = (*equations.notes, *discrete.notes)
    return Divergence(discrete.value + equations.value, shares, notes, discrete.error)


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
            return added_up([discrete, _expected_kl(first, second.model)])
        parts = [discrete]
        for subnetwork, table, within in self._within_subnetworks():
            value = float(weighted(table, within).sum())
            names = gaussian_names(self.model, subnetwork.nodes)
            note = f"KL is infinite: only one network fixes a value among {names} as it does."
            parts.append(Divergence(value, None, (note,) * math.isinf(value)))
        return added_up(parts)

    @property
    def _is_extreme(self) -> bool:
        """Whether a posterior has potentials that are too faint for a table."""
        return any(each.discrete_posterior.absorbed is not None for each in self.posteriors)

    def _discrete_posteriors(self) -> tuple[DiscretePosterior, DiscretePosterior]:
        """Both discrete posteriors, over the same nodes."""
        own, others = (posterior.potentials for posterior in self.posteriors)
        if [each.scope for each in own] != [each.scope for each in others]:
            own, others = own + _uniform(others), _uniform(own) + others
        models = [posterior.model.discrete for posterior in self.posteriors]
        if absorb := self._is_extreme:
            changed = tables.changed_nodes(*models)
            models = [tables.with_tables(model, changed) for model in models]
        evidence = self.posteriors[0].discrete_evidence
        return (
            DiscretePosterior(models[0], evidence, own, absorb),
            DiscretePosterior(models[1], evidence, others, absorb),
        )

    def _discrete_kl(self) -> Divergence:
        if self._is_extreme:
            found = Divergence(self._kl_from_logs())
        else:
            one, other = self._discrete_posteriors()
            found = tables.divergence("kl", one.model, other.model, None, one.evidence)
        note = "KL is infinite: some states that could occur given the evidence now cannot."
        return found._replace(notes=(note,) * math.isinf(found.value))

    def _kl_from_logs(self) -> float:
        """The discrete KL, where a posterior is too extreme for its tables to hold.

        It is E ln(p / q) over the changed tables and the potentials, plus ln q(e) - ln p(e).
        """
        first, terms = self.posteriors[0], []
        models = [after_do(each.model.discrete, each.discrete_evidence) for each in self.posteriors]
        changed = tables.changed_nodes(*models)
        for sign, posterior, model in zip((1, -1), self.posteriors, models, strict=True):
            families = [family_of(model, node) for node in changed]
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
        one, other = self._discrete_posteriors()
        distances = [(scope, within) for (_, scope), _, within in self._within_subnetworks()]
        own = [(scope, np.ones_like(d), np.zeros_like(d)) for scope, d in distances]
        others = [(scope, np.exp(-2 * d), -np.expm1(-2 * d)) for scope, d in distances]
        first, second = with_children(one.model, own), with_children(other.model, others)
        found = tables.divergence("hellinger", first, second, None, one.evidence)
        return Divergence(found.value**2)

    def _within_subnetworks(self) -> Iterator[tuple[Subnetwork, Floats, Floats]]:
        """Each changed subnetwork, with Pr(d | e) and `between_normals` for each d of its scope."""
        first, second = self.posteriors
        changed = indices(changed_nodes(first.model, second.model))
        both = first.dag.union(second.dag)
        touched = np.isin(np.arange(both.node_count), changed)
        touched[both.parents[touched[both.children]]] = True
        touched &= np.isnan(first.constants)
        parts = connected(both, both.ancestors(np.append(changed, first.findings.nodes)))
        subnetworks = [
            Subnetwork(nodes, self._scope(nodes, nodes)) for nodes in parts if touched[nodes].any()
        ]
        scopes = [subnetwork.scope for subnetwork in subnetworks]
        chances = first.tables(scopes), second.tables(scopes)
        for subnetwork, p, q in zip(subnetworks, *chances, strict=True):
            live = np.flatnonzero((p > 0) & ((q > 0) | (self.measure == "kl")))
            within, targets = np.zeros(p.size), subnetwork.nodes[touched[subnetwork.nodes]]
            within[live] = self._within(subnetwork, targets, live)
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
        _require_few(len(hard), self.model, targets)
        columns = self.posteriors[0].findings_within(subnetwork.nodes)
        findings = list(zip(*(each.tolist() for each in columns), strict=True))
        evidence = Evidence(
            {node: value for node, noise, value in findings if not noise},
            readings=tuple(Reading(node, value, noise) for node, noise, value in findings if noise),
        )
        for at in hard.tolist():
            states = states_at(self.model, subnetwork.scope, live[at : at + 1])
            batches = (each.batch(subnetwork.nodes, states, 1) for each in self.posteriors)
            one, other = (batch.side_by_side() for batch in batches)
            engine = GaussianInference(one)
            value = engine.divergence(self.measure, Model.of(other), None, evidence).value
            found[at] = value if self.measure == "kl" else -np.log1p(-value * value)
        return found

    def _scope(self, own: Ints, others: Ints, also: Scope = ()) -> Scope:
        first, second = self.posteriors
        scope = tuple(sorted({*first.scope(own), *second.scope(others), *also}))
        shape_of(self.model, scope)
        return scope

    def of_targets(self, discrete: Ints, gaussian: Ints) -> Divergence:
        """Between the posteriors of these free nodes, which are mixtures if any is Gaussian."""
        first, second = self.posteriors
        asked, names = tuple(discrete.tolist()), gaussian_names(self.model, gaussian)
        scope = self._scope(first.relevant_to(gaussian), second.relevant_to(gaussian), asked)
        logs = self._log_tables(scope)
        if len(gaussian):
            halves, sizes = [], []
            for posterior, row in zip(self.posteriors, logs, strict=True):
                live = np.flatnonzero(row > -math.inf)
                moments = posterior.moments(gaussian, scope, live)
                normals = WeightedNormals(row[None, live], *moments)
                halves.append((projected(self.model, scope, live, asked), normals))
                if has_exact_rows(posterior.model, posterior.relevant_to(gaussian).tolist()):
                    sizes.append(posterior.terms(gaussian, scope, live))
            exact = np.vstack(sizes).max(axis=0) if sizes else None
            found = between_rows(self.measure, halves[0], halves[1], exact, names)
        else:
            found = Divergence(float(TERMS[self.measure](*logs).sum()))
        if not math.isinf(found.value):
            return found
        lost = np.flatnonzero((logs[0] > -math.inf) & (logs[1] == -math.inf))[:1]
        what = f"some values of {names}"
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
            logs[1, lost] = [_log_probability(second, scope, each) for each in lost.tolist()]
        return logs


def _log_probability(posterior: MixedPosterior, scope: Scope, configuration: int) -> float:
    """ln Pr(configuration | e) = ln p(configuration, e) - ln p(e)."""
    only = np.full(shape_of(posterior.model, scope), -math.inf)
    only.flat[configuration] = 0.0
    try:
        part = posterior.weighted_by([*posterior.potentials, Potential(scope, only)])
        return part.log_mass() - posterior.discrete_posterior.log_mass()
    except Impossible:
        return -math.inf


def _uniform(potentials: list[Potential]) -> list[Potential]:
    return [Potential(scope, np.zeros_like(logs)) for scope, logs in potentials]


def changed_nodes(first: Model, second: Model) -> dict[int, list[int]]:
    """The Gaussian nodes whose equations differ, each with the parents whose slopes do."""
    change = compare(first.gaussian, second.gaussian)
    starts, columns = change.forms.starts.tolist(), change.forms.columns.tolist()
    found = {
        node: columns[starts[at] : starts[at + 1]] for at, node in enumerate(change.nodes.tolist())
    }
    same_graph = same_arcs(first.gaussian.dag, second.gaussian.dag)
    same_forms = first.gaussian.by_sd == second.gaussian.by_sd
    for node in first.switches.keys() | second.switches.keys():
        untouched = found.pop(node, None) is None and same_graph
        one, other = first.switches.get(node), second.switches.get(node)
        if untouched and (one is other or (same_forms[node] and _are_equal(one, other))):
            continue
        scope = tuple(sorted({*switches_of(first, node), *switches_of(second, node)}))
        shape_of(first, scope)
        old, new = rows_of(first, node, scope), rows_of(second, node, scope)
        moved = [
            parent
            for parent in {**old.slopes, **new.slopes}
            if np.any(old.slopes.get(parent, 0.0) != new.slopes.get(parent, 0.0))
        ]
        differs = (old.intercepts != new.intercepts).any() or (old.variances != new.variances).any()
        if moved or differs:
            found[node] = moved
    return found


def _are_equal(one: Switch | None, other: Switch | None) -> bool:
    if one is None or other is None or one.parents != other.parents:
        return False
    return all(ours.data == theirs.data for ours, theirs in zip(one[1:], other[1:], strict=True))


def _require_few(count: int, model: Model, nodes: Iterable[int]) -> None:
    """Refuses to compare too many configurations one by one."""
    if count > _MOST_ONE_BY_ONE:
        raise GbnError(
            f"a variance of 0 near {gaussian_names(model, nodes)} means comparing {count:,} "
            f"configurations one by one; the limit is {_MOST_ONE_BY_ONE:,}",
            hint="observe some of the discrete nodes above them",
        )


@np.errstate(all="ignore")
def _expected_kl(posterior: MixedPosterior, second: Model) -> Divergence:
    """sum_d Pr(d | e) KL(p(x | d), q(x | d)), for a posterior with no Gaussian findings."""
    first, shares = posterior.model, np.zeros(len(second.gaussian))
    changed = changed_nodes(first, second)
    if not changed:
        return Divergence(0.0, shares)
    both = first.gaussian.dag.union(second.gaussian.dag)
    groups = _by_scope(posterior, second, changed)
    exact = [
        node for node in changed if has_exact_rows(first, [node]) or has_exact_rows(second, [node])
    ]
    one_by_one = bool(exact) and both.find_cycle() is not None
    if one_by_one:  # exact nodes that change places have only a total
        groups = {tuple(sorted({node for scope in groups for node in scope})): list(changed)}
    for scope in groups:
        shape_of(first, scope)
    for (scope, members), table in zip(groups.items(), posterior.tables(list(groups)), strict=True):
        if one_by_one:
            _require_few(int(np.count_nonzero(table)), first, exact)
        nodes = np.flatnonzero(both.ancestors(members))
        parts = _shares(posterior, second, nodes, members, scope, table.ravel(), one_by_one)
        for weights, found in parts:
            shares[nodes] += weights @ found.reshape(len(weights), -1)
    total = float(shares.sum())
    if math.isinf(total):
        names = gaussian_names(first, np.flatnonzero(np.isinf(shares)))
        note = (
            f"KL is infinite: in some row, one network fixes {names} exactly and the other differs."
        )
        return Divergence(total, shares, (note,))
    return Divergence(total if total > CANCELLED * np.abs(shares).sum() else 0.0, shares)


def _by_scope(
    posterior: MixedPosterior, second: Model, changed: dict[int, list[int]]
) -> dict[Scope, list[int]]:
    """The changed nodes by their shares' scope: their switches, and those above a moved slope."""
    first = posterior.model
    own = {node: posterior.scope(np.array([node])) for node in first.switches}
    moved = np.array([parent for parents in changed.values() for parent in parents], np.int64)
    inherited = inherited_scopes(first, first.gaussian.dag, own, moved)
    groups: dict[Scope, list[int]] = {}
    for node, parents in changed.items():
        scope = {*own.get(node, ()), *switches_of(second, node)} - posterior.settled.keys()
        scope = scope.union(*(inherited.get(parent, ()) for parent in parents))
        groups.setdefault(tuple(sorted(scope)), []).append(node)
    return groups


def _shares(
    posterior: MixedPosterior,
    second: Model,
    nodes: Ints,
    members: list[int],
    scope: Scope,
    table: Floats,
    one_by_one: bool,
) -> Iterator[tuple[Floats, Floats]]:
    """Some configurations' weights at a time, with the members' shares in each of them."""
    first, live = posterior.model, np.flatnonzero(table)
    size = len(nodes) + int(np.diff(first.gaussian.dag.starts)[nodes].sum())
    singles = (slice(at, at + 1) for at in range(len(live)))
    for some in singles if one_by_one else chunks(len(live), size):
        states: States = {**states_at(first, scope, live[some]), **posterior.settled}
        count = len(live[some])
        old, new = (batch_of(each, nodes, states, count).side_by_side() for each in (first, second))
        if one_by_one:
            yield table[live[some]], np.asarray(GaussianInference(old).kl(Model.of(new)).shares)
            continue
        change = compare(old, new)
        change = change.take(np.flatnonzero(np.isin(nodes, members)[change.nodes % len(nodes)]))
        shares = np.zeros(len(old))
        shares[change.nodes] = kl_shares(old, new, change).values
        yield table[live[some]], shares
