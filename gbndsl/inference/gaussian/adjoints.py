"""How a posterior responds to each equation: the terms of `RankTwoUpdates`, from a few solves."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.dag import Dag
from gbndsl.core.kernels import kernel
from gbndsl.inference.gaussian.conditioning import CovarianceSolver, condition
from gbndsl.inference.gaussian.equations import equations
from gbndsl.inference.gaussian.forms import CANCELLED, Forms, batches, unless_cancelled
from gbndsl.inference.gaussian.posterior import GaussianPosterior
from gbndsl.inference.gaussian.rank_two import RankTwoUpdates
from gbndsl.inference.gaussian.rounding import UNIT
from gbndsl.inference.gaussian.solver import TRUSTED
from gbndsl.inference.gaussian.total_effects import SMALL
from gbndsl.model import GaussianBlock

_BYTES_PER_ENTRY = 64
_NOISE = 1e-12
_AFFORDABLE_CELLS = 4_000_000


def held_intercepts(model: GaussianBlock) -> Forms:
    """Form i: how other nodes' intercepts change to hold their means, as mean i rises by 1."""
    count = len(model)
    if not model.by_mean.any():
        return Forms(np.zeros(count + 1, dtype=np.int64), np.empty(0, np.int64), np.empty(0))
    (outgoing, arcs), order = model.dag.outgoing, model.dag.order
    if model.by_mean.all():
        return Forms(outgoing.starts, outgoing.parents, -model.coefficients[arcs])
    found = _boundaries.sized(10 * model.dag.size)(
        order,
        outgoing.starts,
        outgoing.parents,
        model.coefficients[arcs],
        model.by_mean,
        limits.memory_budget() // _BYTES_PER_ENTRY,
    )
    limits.require_memory(len(found[1]) * _BYTES_PER_ENTRY, "tracing which means are held")
    return Forms(*found).take(count - 1 - np.argsort(order))


@kernel
def _boundaries(
    order: Ints, starts: Ints, children: Ints, weights: Floats, by_mean: Bools, most: int
) -> tuple[Ints, Ints, Floats]:
    """Children first: a node's form sums its held children and the other children's forms."""
    count = len(order)
    first, turn_of = np.zeros(count + 1, dtype=np.int64), np.zeros(count, dtype=np.int64)
    nodes, values = np.empty(2 * count, dtype=np.int64), np.empty(2 * count)
    slot, top = np.full(count, -1, dtype=np.int64), 0
    for turn in range(count):
        node = order[count - 1 - turn]
        if top > most:
            break
        if top + count > len(nodes):
            nodes, values = np.concatenate((nodes, nodes)), np.concatenate((values, values))
        for arc in range(starts[node], starts[node + 1]):
            child = children[arc]
            low, high = first[turn_of[child]], first[turn_of[child] + 1]
            for entry in range(low, low + 1 if by_mean[child] else high):
                held = child if by_mean[child] else nodes[entry]
                if slot[held] < first[turn]:
                    slot[held], nodes[top], values[top] = top, held, 0.0
                    top += 1
                term = weights[arc] * (-1.0 if by_mean[child] else values[entry])
                total = values[slot[held]] + term
                values[slot[held]] = 0.0 if abs(total) < CANCELLED * abs(term) else total
        turn_of[node], first[turn + 1] = turn, top
    return first, nodes[:top], values[:top]


class _Local(NamedTuple):
    """What the evidence alone makes of each equation."""

    information: Floats  # by node
    feedback: Floats  # by arc: the parent's response to the child's intercept
    strain_drift: Floats  # by node
    level_drift: Floats  # by arc


class Responses:
    """`model` is as declared and `posterior` is under `do`, so edits come before interventions.

    Subclasses say what the targets are.
    """

    def __init__(
        self, model: GaussianBlock, posterior: GaussianPosterior, forced: list[int]
    ) -> None:
        self.model, self.posterior, self.solver = model, posterior, posterior.solver
        self.live = np.ones(len(model), dtype=np.bool_)
        self.live[forced] = False
        self._informed = posterior.model.dag.ancestors(posterior.findings.nodes) & self.live
        held = held_intercepts(model)
        self._held = held.keep(self.live[held.columns] & (held.values != 0))
        self._felt = np.ones(len(model), dtype=np.bool_)  # whether a moved mean can matter
        self._strains = np.where(self._informed, posterior.multipliers, 0.0)
        self._offsets = unless_cancelled(posterior.moves_from(model), np.abs(model.means), UNIT)

    def _carried_to(self, nodes: Ints) -> Bools:
        """The nodes whose mean, if it moved, would move the prior mean of one of these."""
        dag = self.model.dag
        carried = ~self.model.by_mean[dag.children]
        return Dag.from_arcs(dag.node_count, dag.parents[carried], dag.children[carried])[
            0
        ].ancestors(nodes)

    @cached_property
    def tied(self) -> Floats:
        """By node, as a column: nonzero where redundant evidence leaves its equation no freedom."""
        weights = np.sqrt(2.0 + np.arange(self.solver.redundancies))  # so that none cancel
        return self.solver.dependence(weights[:, None])[0] * self.live[:, None]

    @cached_property
    def _local(self) -> _Local:
        dag, count = self.model.dag, len(self.model)
        local = _Local(*(np.zeros(size) for size in (count, dag.arc_count) * 2))
        nodes = np.flatnonzero(self._informed)
        if count > SMALL or not isinstance(self.solver, CovarianceSolver):
            nodes = self._from_covariances(nodes, local)
        self._from_solves(nodes, Forms.units(nodes), local.information, local.feedback)
        np.maximum(-local.information, 0.0, out=local.information)
        reaches = self._held.absolute().at(self._informed.astype(np.float64)) > 0
        nodes = np.flatnonzero(
            reaches & self._felt & ~self.model.by_mean & self.live & (np.diff(dag.starts) > 0)
        )
        if len(nodes) * count > _AFFORDABLE_CELLS and not self.solver.redundancies:
            nodes = self._drifts_from_covariances(nodes, local)
        self._from_solves(nodes, self._held.take(nodes), local.strain_drift, local.level_drift)
        return local

    def _from_covariances(self, nodes: Ints, local: _Local) -> Ints:
        """Fill in what covariances give accurately, and return the other nodes."""
        rows, noise = equations(self.model).take(nodes), self.model.variances[nodes]
        residual, terms = self.solver.pair_sums(rows, rows)
        explained = 1 - residual / noise
        trusted = (noise > TRUSTED * terms) & np.isfinite(explained)
        faint = ~(explained * noise > TRUSTED * terms)
        if np.count_nonzero(faint) * len(self.model) < _AFFORDABLE_CELLS:
            trusted &= ~faint
        local.information[nodes[trusted]] = -(explained / noise)[trusted]
        arcs, dag = self.model.dag.arcs_into_each(nodes[trusted]), self.model.dag
        children = dag.children[arcs]
        shared = self.solver.pair_sums(
            Forms.units(dag.parents[arcs]), equations(self.model).take(children)
        )[0]
        local.feedback[arcs] = shared / self.model.variances[children]
        return nodes[~trusted]

    def _drifts_from_covariances(self, nodes: Ints, local: _Local) -> Ints:
        """The same for held means, from a factor that links each node's equation to theirs."""
        from gbndsl.inference.gaussian.sparse import SparseSolver, TooMuchFill

        model, dag, held = self.model, self.model.dag, self._held.take(nodes)
        held = held.keep(self._informed[held.columns])
        movers, noise = nodes[held.owners], model.variances
        own, theirs = equations(model).take(movers), equations(model).take(held.columns)
        members = np.append(own.columns, theirs.columns)
        cliques = Forms.from_entries(
            own.size, np.append(own.owners, theirs.owners), members, np.ones(len(members))
        )
        try:
            solver = SparseSolver(
                self.solver.model, self.solver.measured, cliques, len(nodes) * len(model)
            )
        except TooMuchFill:
            return nodes
        shared, terms = solver.pair_sums(own, theirs)
        trusted = np.sqrt(noise[movers]) * np.sqrt(noise[held.columns]) > TRUSTED * terms
        doubtful = np.isin(nodes, movers[~(trusted & np.isfinite(shared))])
        pulls = held.values / noise[held.columns]

        def totals(places: Ints, sums: Floats, terms: Floats, weights: Floats, size: int) -> Floats:
            total = np.bincount(places, sums * weights, size).astype(np.float64)
            bound = np.bincount(places, terms * np.abs(weights), size).astype(np.float64)
            return unless_cancelled(total, bound, 1e-15)

        local.strain_drift[:] = totals(movers, shared, terms, pulls / noise[movers], len(model))
        arcs = self.model.dag.arcs_into_each(movers)
        pairs = np.repeat(np.arange(len(movers)), np.diff(dag.starts)[movers])
        shared, terms = solver.pair_sums(Forms.units(dag.parents[arcs]), theirs.take(pairs))
        local.level_drift[:] = totals(arcs, shared, terms, pulls[pairs], dag.arc_count)
        return nodes[doubtful]

    def _from_solves(self, nodes: Ints, shifts: Forms, strains: Floats, levels: Floats) -> None:
        """Each node's own multiplier, and its parents' means, under its shift of intercepts."""
        dag, count = self.model.dag, len(self.model)
        for batch in batches(len(nodes), 4 * count):
            chosen = np.arange(batch.start, batch.stop)
            solution = self.solver.solve(shifts=shifts.take(chosen).as_columns(count), adjoint=True)
            strains[nodes[batch]] = solution.multipliers[nodes[batch], chosen - batch.start]
            arcs = self.model.dag.arcs_into_each(nodes[batch])
            columns = np.searchsorted(nodes[batch], dag.children[arcs])
            levels[arcs] = solution.values[dag.parents[arcs], columns]

    @cached_property
    def _arc_keys(self) -> tuple[Ints, Ints]:
        keys = self.model.dag.children * len(self.model) + self.model.dag.parents
        return keys, np.argsort(keys)

    def arcs(self) -> RankTwoUpdates:
        """t is added to each arc's coefficient."""
        model, local = self.model, self._local
        parents, children = model.dag.parents, model.dag.children
        centred = (model.by_mean | ~self._felt)[children]
        lifts = np.where(centred, 0.0, model.means[parents])
        levels = np.where(centred, self._offsets[parents], self.posterior.means[parents])
        moves = self._edits(children)._replace(
            variance=self.solver.variances[parents] * self.live[children],
            feedback=local.feedback,
            level=levels * self.live[children],
            level_drift=lifts * local.level_drift,
            strain_drift=lifts * local.strain_drift[children],
        )
        return self._aimed(moves, children, Forms.units(parents), lifts)

    def centred(self, nodes: Ints, forms: Forms) -> RankTwoUpdates:
        """t times a form of each node's parents is added to it, and its prior mean stays."""
        keys, order = self._arc_keys
        wanted = nodes[forms.owners] * len(self.model) + forms.columns
        by_arc = forms._replace(columns=order[np.searchsorted(keys, wanted, sorter=order)])
        moves = self._edits(nodes)._replace(
            variance=self.solver.form_variances(forms) * self.live[nodes],
            feedback=by_arc.at(self._local.feedback),
            level=forms.at(self._offsets) * self.live[nodes],
        )
        return self._aimed(moves, nodes, forms, np.zeros(len(nodes)))

    def variances(self) -> RankTwoUpdates:
        nodes = np.arange(len(self.model))
        nothing = Forms(np.zeros(len(nodes) + 1, dtype=np.int64), nodes[:0], np.empty(0))
        return self._aimed(self._edits(nodes), nodes, nothing, np.zeros(len(nodes)))

    def locations(self) -> RankTwoUpdates:
        """t is added to each node's mean or intercept, which only moves the targets' means."""
        drift, breaks = self._location_drifts()
        return RankTwoUpdates.none(len(drift))._replace(
            drift=drift * self._felt, drift_breaks=breaks * self._felt
        )

    def _edits(self, nodes: Ints) -> RankTwoUpdates:
        return RankTwoUpdates.none(len(nodes))._replace(
            information=self._local.information[nodes], strain=self._strains[nodes]
        )

    def _with_held(self, pushes: Floats, own: float) -> Floats:
        """The response to the held descendants of each node, and to `own` of its intercept."""
        terms = own * np.abs(pushes) + self._held.absolute().at(np.abs(pushes))
        return unless_cancelled(own * pushes + self._held.at(pushes), terms, _NOISE)

    def _aimed(
        self, moves: RankTwoUpdates, nodes: Ints, forms: Forms, lifts: Floats
    ) -> RankTwoUpdates:
        """Add the targets' part. `lifts` is how far each node's prior mean moves with t."""
        raise NotImplementedError

    def _location_drifts(self) -> tuple[Floats, Floats]:
        raise NotImplementedError


def _on_axes(moves: RankTwoUpdates, products: list[Floats]) -> RankTwoUpdates:
    """From the inner products of push p, pull q and drift d: pp, pq, qq, dp, dq and dd."""
    pp, pq, qq, dp, dq, dd = products
    push = np.sqrt(pp)
    pull, drift = np.where(push > 0, pq / push, 0.0), np.where(push > 0, dp / push, 0.0)
    aside = np.sqrt(np.maximum(unless_cancelled(qq - pull * pull, qq), 0.0))
    left = np.sqrt(np.maximum(unless_cancelled(dd - drift * drift, dd), 0.0))
    drift_aside = np.clip(np.where(aside > 0, (dq - pull * drift) / aside, 0.0), -left, left)
    beyond = np.sqrt((left - drift_aside) * (left + drift_aside))
    return moves._replace(
        push=push,
        pull=pull,
        pull_aside=aside,
        drift=drift,
        drift_aside=drift_aside,
        drift_beyond=beyond,
    )


class JointResponses(Responses):
    """The targets are all the free nodes."""

    @cached_property
    def _precisions(self) -> Floats:
        noise = self.model.variances
        return np.where(self.live & (noise > 0), 1 / noise, 0.0)

    @cached_property
    def _exact(self) -> Floats:
        return np.where(self.live & (self.model.variances == 0), 1.0, 0.0)

    @cached_property
    def _pushes(self) -> Floats:
        """The squared length of each push: the posterior variance of the noise, over v^2."""
        pushes, nodes = self._precisions.copy(), np.flatnonzero(self._informed)
        pushes -= np.minimum(self._local.information, pushes)
        nodes = nodes[pushes[nodes] < 1e-3 * self._precisions[nodes]]
        rows = equations(self.model).take(nodes)
        terms = rows.absolute().at(np.sqrt(self.solver.variances))
        # A push that is only rounding would give the other effects an axis of pure noise.
        residuals = unless_cancelled(self.solver.form_variances(rows), terms**2, CANCELLED**2)
        pushes[nodes] = residuals * self._precisions[nodes] * self._precisions[nodes]
        return pushes

    def _squared_drifts(self, shifts: Forms, wanted: Bools) -> Floats:
        """For shifts h of the intercepts; with evidence, the variance of the form `h' V^-1 A`."""
        weighted = shifts._replace(values=shifts.values * self._precisions[shifts.columns])
        squares = np.bincount(shifts.owners, weighted.values * shifts.values, shifts.size).astype(
            np.float64
        )
        nodes = np.flatnonzero(
            wanted & (shifts.absolute().at(self._informed.astype(np.float64)) > 0)
        )
        if len(nodes):
            weighted = weighted.take(nodes)
            rows = equations(self.model).take(weighted.columns)
            values = rows.values * weighted.values[rows.owners]
            forms = Forms.from_entries(
                len(nodes), weighted.owners[rows.owners], rows.columns, values
            )
            solver = self.solver
            if len(nodes) * len(self.model) > _AFFORDABLE_CELLS:
                solver = condition(solver.model, solver.measured, forms)
            squares[nodes] = solver.form_variances(forms)
        return squares

    def _aimed(
        self, moves: RankTwoUpdates, nodes: Ints, forms: Forms, lifts: Floats
    ) -> RankTwoUpdates:
        drifts = breaks = np.zeros(len(nodes))
        if lifts.any():
            drifts = self._squared_drifts(self._held, ~self.model.by_mean)[nodes] * lifts * lifts
            breaks = self._held.absolute().at(self._exact)[nodes] * lifts
        own = [self._pushes[nodes], moves.feedback, moves.variance]
        return _on_axes(moves, [*own, moves.strain_drift, moves.level_drift, drifts])._replace(
            information_after=self._precisions[nodes],
            push_breaks=self._exact[nodes],
            drift_breaks=breaks,
        )

    def _location_drifts(self) -> tuple[Floats, Floats]:
        model, held, nodes = self.model, self._held, np.flatnonzero(self.live)
        shifts = Forms.from_entries(
            len(model),
            np.append(nodes, held.owners),
            np.append(nodes, held.columns),
            np.append(np.ones(len(nodes)), held.values),
        )
        felt = np.ones(len(model), dtype=np.bool_)
        if self.live.all():  # then means that move clear of the evidence take the posterior along
            felt = self._carried_to(self.posterior.findings.nodes)
        alone = held.lengths == 0
        squares = np.where(alone, self._pushes, self._squared_drifts(shifts, felt & ~alone))
        return np.sqrt(squares), shifts.absolute().at(self._exact)


class TargetResponses(Responses):
    """The targets are some forms: `standard` ones, and `exact` ones that have no variance."""

    def __init__(
        self,
        model: GaussianBlock,
        posterior: GaussianPosterior,
        forced: list[int],
        standard: Forms,
        exact: Forms,
    ) -> None:
        super().__init__(model, posterior, forced)
        forms = standard.followed_by(exact)
        limits.require_memory(64 * forms.size * model.dag.size, "the analysis of so many targets")
        solution = self.solver.solve(forms=forms.as_columns(len(model)), adjoint=True)
        self.linked = linked_equations(posterior, forms.columns) & self.live
        pushes = np.where(self.linked[:, None], solution.multipliers, 0.0)
        self.pushes, self._pulls = pushes[:, : standard.size], solution.values[:, : standard.size]
        self._breaking = self._exact_part(np.hstack([pushes[:, standard.size :], self.tied]))
        seen = forms.columns, posterior.findings.nodes, np.flatnonzero(~self.live)
        self._felt = self._carried_to(np.concatenate(seen))

    def _exact_part(self, relations: Floats) -> Floats:
        """An exact relation is a sum of exact equations; other weights in it are rounding."""
        relations[self.model.variances > 0] = 0.0
        if not relations.any():
            return relations
        sizes = np.sqrt(condition(self.model).variances)
        terms = np.abs(relations) * equations(self.model).absolute().at(sizes)[:, None]
        return np.where((terms > 0) & (terms < _NOISE / 100 * terms.max(axis=0)), 0.0, relations)

    def _aimed(
        self, moves: RankTwoUpdates, nodes: Ints, forms: Forms, lifts: Floats
    ) -> RankTwoUpdates:
        push, pull = self.pushes[nodes], forms.at(self._pulls) * self.linked[nodes, None]
        drift = self._with_held(self.pushes, 0.0)[nodes] * lifts[:, None]
        pairs = (
            (push, push),
            (push, pull),
            (pull, pull),
            (drift, push),
            (drift, pull),
            (drift, drift),
        )
        products = [np.einsum("ij,ij->i", *pair) for pair in pairs]
        if push.shape[1] == 1:
            moves = moves._replace(push=push[:, 0], pull=pull[:, 0], drift=drift[:, 0])
        else:
            moves = _on_axes(moves, products)
        left = unless_cancelled(moves.variance - products[2], moves.variance, _NOISE)
        feedback = unless_cancelled(moves.feedback - products[1], np.abs(moves.feedback), _NOISE)
        return moves._replace(
            variance_after=np.maximum(left, 0.0),
            feedback_after=feedback,
            information_after=moves.information + products[0],
            push_breaks=_largest(self._breaking)[nodes],
            drift_breaks=_largest(self._with_held(self._breaking, 0.0))[nodes] * lifts,
        )

    def _location_drifts(self) -> tuple[Floats, Floats]:
        drifts = self._with_held(self.pushes, 1.0)
        length = drifts[:, 0] if drifts.shape[1] == 1 else np.linalg.norm(drifts, axis=1)
        return length, _largest(self._with_held(self._breaking, 1.0))


def _largest(matrix: Floats) -> Floats:
    largest: Floats = np.abs(matrix).max(axis=1, initial=0.0)
    return largest


def linked_equations(posterior: GaussianPosterior, targets: Ints) -> Bools:
    """The equations that reach the targets through free nodes. Others have exactly no effect."""
    model, count = posterior.model, len(posterior.model)
    rows, free = equations(model), np.ones(count, dtype=np.bool_)
    free[posterior.findings.observed] = False
    needed = model.dag.ancestors(np.append(targets, posterior.findings.nodes))
    links = free[rows.columns] & needed[rows.owners] & (rows.values != 0)
    nodes, owners = rows.columns[links], count + rows.owners[links]
    graph = Dag.from_arcs(2 * count, np.append(nodes, owners), np.append(owners, nodes))[0]
    return graph.ancestors(targets)[count:]
