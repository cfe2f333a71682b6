"""The terms of `RankTwoUpdates` for every equation at once, from a few adjoint solves.

A is the matrix of the equations, V their variances, c their intercepts and e the evidence.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import CANCELLED, Bools, Floats, Ints, batches, unless_cancelled
from gbndsl.core.dag import Dag, matching_arcs
from gbndsl.inference.gaussian.conditioning import CovarianceSolver, condition
from gbndsl.inference.gaussian.equations import (
    TRUSTED,
    Forms,
    equations,
    largest_by_line,
)
from gbndsl.inference.gaussian.posterior import GaussianPosterior, linked_equations
from gbndsl.inference.gaussian.rank_two import RankTwoUpdates
from gbndsl.inference.gaussian.rounding import (
    LAST_BITS,
    UNIT,
    mean_terms,
    sign_patterns,
    without_false_effects,
)
from gbndsl.inference.gaussian.total_effects import SMALL, held_intercepts
from gbndsl.model import GaussianBlock

_CANCELLED_EFFECT = 1e-12
_AFFORDABLE_CELLS = 4_000_000


class _EquationTerms(NamedTuple):
    """The terms of `RankTwoUpdates` that depend on no target. An arc's regressor is its parent."""

    information: Floats  # by node
    regressor_effect: Floats  # by arc: the parent's response to the child's intercept
    held_score: Floats  # by node
    held_regressor_mean: Floats  # by arc


class Adjoints:
    """The derivatives of a posterior by every equation. Subclasses say what the targets are.

    `model` is as declared and `posterior` is under `do`, so edits come before interventions.
    """

    def __init__(
        self, model: GaussianBlock, posterior: GaussianPosterior, forced: list[int]
    ) -> None:
        self.model, self.posterior, self.solver = model, posterior, posterior.solver
        self._unforced = np.ones(len(model), dtype=np.bool_)
        self._unforced[forced] = False
        above = posterior.model.dag.ancestors(posterior.findings.nodes)
        self._above_evidence = above & self._unforced
        held = held_intercepts(model)
        self._held = held.keep(self._unforced[held.columns] & (held.values != 0))
        self._mean_matters = np.ones(len(model), dtype=np.bool_)  # whether a moved mean can matter
        self._scores = np.where(self._above_evidence, posterior.multipliers, 0.0)
        deviations = posterior.deviations_from(model)
        self._offsets = unless_cancelled(deviations, np.abs(model.means), UNIT)
        self._prior_means, self._means = model.means, posterior.means
        if not model.variances.all():
            self._drop_rounding_of_means()

    def _drop_rounding_of_means(self) -> None:
        """A mean that is only rounding is 0. Else a slope on it would break an exact relation."""
        posterior, prior_terms = self.posterior, mean_terms(self.model)
        self._prior_means = unless_cancelled(self._prior_means, prior_terms, LAST_BITS)
        fixed = posterior.variances == 0
        if fixed.any():
            shifts = posterior.equation_terms[:, None] * sign_patterns(len(fixed))
            terms = largest_by_line(self.solver.solve(shifts=shifts).values) * fixed
            self._means = unless_cancelled(self._means, terms * posterior.is_free, LAST_BITS)
            self._offsets = unless_cancelled(self._offsets, terms + prior_terms * fixed, LAST_BITS)

    def _feeding_means_of(self, nodes: Ints) -> Bools:
        """The nodes whose mean, if it moved, would move the prior mean of one of these."""
        dag = self.model.dag
        carried = ~self.model.by_mean[dag.children]
        graph, _ = Dag.from_arcs(dag.node_count, dag.parents[carried], dag.children[carried])
        return graph.ancestors(nodes)

    def _reach_evidence(self, shifts: Forms) -> Bools:
        """Which of these shifts of c move an equation that has evidence on it or below it."""
        return shifts.absolute().at(self._above_evidence.astype(np.float64)) > 0

    @cached_property
    def _terms(self) -> _EquationTerms:
        dag, count = self.model.dag, len(self.model)
        found = _EquationTerms(*(np.zeros(size) for size in (count, dag.arc_count) * 2))
        nodes = np.flatnonzero(self._above_evidence)
        if count > SMALL or not isinstance(self.solver, CovarianceSolver):
            nodes = self._from_covariances(nodes, found)
        self._from_solves(nodes, Forms.units(nodes), found.information, found.regressor_effect)
        np.maximum(-found.information, 0.0, out=found.information)
        has_moving_mean = ~self.model.by_mean & self._unforced & (np.diff(dag.starts) > 0)
        nodes = np.flatnonzero(
            has_moving_mean & self._mean_matters & self._reach_evidence(self._held)
        )
        if len(nodes) * count > _AFFORDABLE_CELLS and not self.solver.redundancies:
            nodes = self._held_from_covariances(nodes, found)
        shifts = self._held.take(nodes)
        self._from_solves(nodes, shifts, found.held_score, found.held_regressor_mean)
        return found

    def _from_covariances(self, nodes: Ints, found: _EquationTerms) -> Ints:
        """Fill in the terms that covariances give accurately, and return the other nodes.

        With r the noise, of variance v: `regressor_effect = Cov(parent, r | e) / v`
        and `information = (1 - Var(r | e) / v) / v`, which is stored negated, as solves give it.
        """
        rows, noise = equations(self.model).take(nodes), self.model.variances[nodes]
        residual, terms = self.solver.pair_sums(rows, rows)
        explained = 1 - residual / noise
        trusted = (noise > TRUSTED * terms) & np.isfinite(explained)
        slight = ~(explained * noise > TRUSTED * terms)
        if np.count_nonzero(slight) * len(self.model) < _AFFORDABLE_CELLS:
            trusted &= ~slight
        found.information[nodes[trusted]] = -(explained / noise)[trusted]
        arcs, dag = self.model.dag.arcs_into_each(nodes[trusted]), self.model.dag
        children = dag.children[arcs]
        rows = equations(self.model).take(children)
        shared, _ = self.solver.pair_sums(Forms.units(dag.parents[arcs]), rows)
        found.regressor_effect[arcs] = shared / self.model.variances[children]
        return nodes[~trusted]

    def _held_from_covariances(self, nodes: Ints, found: _EquationTerms) -> Ints:
        """The same for the `held_` terms, from a factor that links each equation to those it holds.

        For the shifts h of `held_intercepts`, `held_score = sum_k h_k Cov(r, r_k | e) / (v v_k)`
        and `held_regressor_mean = sum_k h_k Cov(parent, r_k | e) / v_k`.
        """
        from gbndsl.inference.gaussian.sparse import SparseSolver, TooMuchFill

        model, dag, held = self.model, self.model.dag, self._held.take(nodes)
        held = held.keep(self._above_evidence[held.columns])
        edited, noise = nodes[held.owners], model.variances
        own, theirs = equations(model).take(edited), equations(model).take(held.columns)
        cliques, most_work = own.linked_with(theirs), len(nodes) * len(model)
        try:
            solver = SparseSolver(self.solver.model, self.solver.measured, cliques, most_work)
        except TooMuchFill:
            return nodes
        shared, terms = solver.pair_sums(own, theirs)
        trusted = np.sqrt(noise[edited]) * np.sqrt(noise[held.columns]) > TRUSTED * terms
        doubtful = np.isin(nodes, edited[~(trusted & np.isfinite(shared))])
        weights_over_noise = held.values / noise[held.columns]

        def totals(places: Ints, sums: Floats, terms: Floats, weights: Floats, size: int) -> Floats:
            total = np.bincount(places, sums * weights, size).astype(np.float64)
            bound = np.bincount(places, terms * np.abs(weights), size).astype(np.float64)
            return unless_cancelled(total, bound, 1e-15)

        weights = weights_over_noise / noise[edited]
        found.held_score[:] = totals(edited, shared, terms, weights, len(model))
        arcs = self.model.dag.arcs_into_each(edited)
        pairs = np.repeat(np.arange(len(edited)), np.diff(dag.starts)[edited])
        shared, terms = solver.pair_sums(Forms.units(dag.parents[arcs]), theirs.take(pairs))
        weights = weights_over_noise[pairs]
        found.held_regressor_mean[:] = totals(arcs, shared, terms, weights, dag.arc_count)
        return nodes[doubtful]

    def _from_solves(
        self, nodes: Ints, shifts: Forms, scores: Floats, parent_means: Floats
    ) -> None:
        """The derivatives of each node's score and its parents' means along its shift of c."""
        dag, count = self.model.dag, len(self.model)
        for batch in batches(len(nodes), 4 * count):
            chosen = np.arange(batch.start, batch.stop)
            solution = self.solver.solve(shifts=shifts.take(chosen).as_columns(count), adjoint=True)
            scores[nodes[batch]] = solution.multipliers[nodes[batch], chosen - batch.start]
            arcs = self.model.dag.arcs_into_each(nodes[batch])
            columns = np.searchsorted(nodes[batch], dag.children[arcs])
            parent_means[arcs] = solution.values[dag.parents[arcs], columns]

    def arcs(self) -> RankTwoUpdates:
        """The edits that add t to each arc's coefficient."""
        model, found = self.model, self._terms
        parents, children = model.dag.parents, model.dag.children
        centred = (model.by_mean | ~self._mean_matters)[children]
        mean_slopes = np.where(centred, 0.0, self._prior_means[parents])
        parent_means = np.where(centred, self._offsets[parents], self._means[parents])
        updates = self._equation_terms(children)._replace(
            regressor_variance=self.solver.variances[parents] * self._unforced[children],
            regressor_effect=found.regressor_effect,
            regressor_mean=parent_means * self._unforced[children],
            held_regressor_mean=mean_slopes * found.held_regressor_mean,
            held_score=mean_slopes * found.held_score[children],
        )
        return self._with_target_terms(updates, children, Forms.units(parents), mean_slopes)

    def centred(self, nodes: Ints, forms: Forms) -> RankTwoUpdates:
        """The edits that add t times a form of its parents to each node, holding its mean."""
        dag, own = self.model.dag, self.model.dag.arcs_into_each(np.unique(nodes))
        places = matching_arcs(
            forms.columns, nodes[forms.owners], dag.parents[own], dag.children[own]
        )
        by_arc = forms.with_columns(own[places])
        updates = self._equation_terms(nodes)._replace(
            regressor_variance=self.solver.form_variances(forms) * self._unforced[nodes],
            regressor_effect=by_arc.at(self._terms.regressor_effect),
            regressor_mean=forms.at(self._offsets) * self._unforced[nodes],
        )
        return self._with_target_terms(updates, nodes, forms, np.zeros(len(nodes)))

    def variances(self) -> RankTwoUpdates:
        """The edits that change each node's variance. They have no regressor."""
        nodes = np.arange(len(self.model))
        nothing = Forms(np.zeros(len(nodes) + 1, dtype=np.int64), nodes[:0], np.empty(0))
        updates = self._equation_terms(nodes)
        return self._with_target_terms(updates, nodes, nothing, np.zeros(len(nodes)))

    def locations(self) -> RankTwoUpdates:
        """The edits that add t to each mean or intercept. They have only a `held_effect`."""
        held_effect, exact = self._location_effects()
        return RankTwoUpdates.zeros(len(held_effect))._replace(
            held_effect=held_effect * self._mean_matters,
            held_exact_effect=exact * self._mean_matters,
        )

    def _equation_terms(self, nodes: Ints) -> RankTwoUpdates:
        return RankTwoUpdates.zeros(len(nodes))._replace(
            information=self._terms.information[nodes], score=self._scores[nodes]
        )

    def _with_held(self, effects: Floats, own: float) -> Floats:
        """`own effect_i + sum_k h_ik effect_k` for each node i, with h from `held_intercepts`."""
        terms = own * np.abs(effects) + self._held.absolute().at(np.abs(effects))
        return unless_cancelled(own * effects + self._held.at(effects), terms, _CANCELLED_EFFECT)

    def _with_target_terms(
        self, updates: RankTwoUpdates, nodes: Ints, forms: Forms, mean_slopes: Floats
    ) -> RankTwoUpdates:
        """Add the targets' terms. `mean_slopes` is the derivative of each prior mean by t."""
        raise NotImplementedError

    def _location_effects(self) -> tuple[Floats, Floats]:
        """The `held_effect` and the `held_exact_effect` of each node's mean or intercept."""
        raise NotImplementedError


def _rotated(updates: RankTwoUpdates, products: list[Floats]) -> RankTwoUpdates:
    """The coordinates of `effect` p, `covariance` q and `held_effect` d on three axes.

    They are the Cholesky factor of the inner products, which come as pp, pq, qq, dp, dq and dd.
    """
    pp, pq, qq, dp, dq, dd = products
    p = np.sqrt(pp)
    q, d = np.where(p > 0, pq / p, 0.0), np.where(p > 0, dp / p, 0.0)
    q_2 = np.sqrt(np.maximum(unless_cancelled(qq - q * q, qq), 0.0))
    rest = np.sqrt(np.maximum(unless_cancelled(dd - d * d, dd), 0.0))
    d_2 = np.clip(np.where(q_2 > 0, (dq - q * d) / q_2, 0.0), -rest, rest)
    d_3 = np.sqrt((rest - d_2) * (rest + d_2))
    return updates._replace(
        effect=p,
        covariance=q,
        covariance_2=q_2,
        held_effect=d,
        held_effect_2=d_2,
        held_effect_3=d_3,
    )


class JointAdjoints(Adjoints):
    """The targets are all the free nodes, so inner products of effects are covariances."""

    @cached_property
    def _precisions(self) -> Floats:
        noise = self.model.variances
        return np.where(self._unforced & (noise > 0), 1 / noise, 0.0)

    @cached_property
    def _exact(self) -> Floats:
        return np.where(self._unforced & (self.model.variances == 0), 1.0, 0.0)

    @cached_property
    def _squared_own_effects(self) -> Floats:
        """`|effect|^2 = Var(noise | e) / v^2 = 1 / v - information`, for each equation."""
        effects, nodes = self._precisions.copy(), np.flatnonzero(self._above_evidence)
        effects -= np.minimum(self._terms.information, effects)
        nodes = nodes[effects[nodes] < 1e-3 * self._precisions[nodes]]
        rows = equations(self.model).take(nodes)
        terms = rows.absolute().at(np.sqrt(self.solver.variances))
        # An effect that is only rounding would give the other terms an axis of pure noise.
        residuals = unless_cancelled(self.solver.form_variances(rows), terms**2, CANCELLED**2)
        effects[nodes] = residuals * self._precisions[nodes] * self._precisions[nodes]
        return effects

    def _squared_effects(self, shifts: Forms, wanted: Bools) -> Floats:
        """`Var(h' V^-1 A x | e)` for each shift h of c, which is `h' V^-1 h` with no evidence."""
        weighted = shifts.with_values(shifts.values * self._precisions[shifts.columns])
        terms = weighted.values * shifts.values
        squares = np.bincount(shifts.owners, terms, len(shifts)).astype(np.float64)
        nodes = np.flatnonzero(wanted & self._reach_evidence(shifts))
        if len(nodes):
            weighted = weighted.take(nodes)
            rows = equations(self.model).take(weighted.columns)
            values = rows.values * weighted.values[rows.owners]
            owners = weighted.owners[rows.owners]
            forms = Forms.from_entries(len(nodes), owners, rows.columns, values)
            solver = self.solver
            if len(nodes) * len(self.model) > _AFFORDABLE_CELLS:
                solver = condition(solver.model, solver.measured, forms)
            squares[nodes] = solver.form_variances(forms)
        return squares

    def _with_target_terms(
        self, updates: RankTwoUpdates, nodes: Ints, forms: Forms, mean_slopes: Floats
    ) -> RankTwoUpdates:
        dd = exact = np.zeros(len(nodes))
        if mean_slopes.any():
            squares = self._squared_effects(self._held, ~self.model.by_mean)[nodes]
            dd = squares * mean_slopes * mean_slopes
            exact = self._held.absolute().at(self._exact)[nodes] * mean_slopes
        pp = self._squared_own_effects[nodes]
        pq, qq = updates.regressor_effect, updates.regressor_variance
        dp, dq = updates.held_score, updates.held_regressor_mean
        return _rotated(updates, [pp, pq, qq, dp, dq, dd])._replace(
            information_given_targets=self._precisions[nodes],
            exact_effect=self._exact[nodes],
            held_exact_effect=exact,
        )

    def _location_effects(self) -> tuple[Floats, Floats]:
        model, held, nodes = self.model, self._held, np.flatnonzero(self._unforced)
        shifts = Forms.from_entries(
            len(model),
            np.append(nodes, held.owners),
            np.append(nodes, held.columns),
            np.append(np.ones(len(nodes)), held.values),
        )
        matters = np.ones(len(model), dtype=np.bool_)
        if self._unforced.all():  # a mean that moves no evidence moves the posterior as the prior
            matters = self._feeding_means_of(self.posterior.findings.nodes)
        alone = held.lengths == 0
        with_held = self._squared_effects(shifts, matters & ~alone)
        squares = np.where(alone, self._squared_own_effects, with_held)
        return np.sqrt(squares), shifts.absolute().at(self._exact)


class TargetAdjoints(Adjoints):
    """The targets are forms: uncorrelated `standard` ones, and `exact` ones with no variance.

    One adjoint solve for each gives its `effect` p for all equations and its `covariance` q with
    all nodes. Observing them too takes `q'q` from `regressor_variance` and `p'q` from
    `regressor_effect`, and adds `p'p` to `information`.
    """

    def __init__(
        self,
        model: GaussianBlock,
        posterior: GaussianPosterior,
        forced: list[int],
        standard: Forms,
        exact: Forms,
    ) -> None:
        super().__init__(model, posterior, forced)
        forms = standard + exact
        limits.require_memory(64 * len(forms) * model.dag.size, "the analysis of so many targets")
        columns = forms.as_columns(len(model))
        solution = self.solver.solve(forms=columns, adjoint=True)
        if len(posterior.findings.nodes) and not self.solver.model.variances.all():
            solution = without_false_effects(self.solver, columns, solution)
        self._linked = linked_equations(posterior, forms.columns) & self._unforced
        effects = np.where(self._linked[:, None], solution.multipliers, 0.0)
        self._effects = effects[:, : len(standard)]
        self._covariances = solution.values[:, : len(standard)]
        # Nonzero where redundant evidence leaves an equation no freedom.
        # Relations in unlike units would hide each other in one sum, so they are kept apart.
        sums = max(1, _AFFORDABLE_CELLS // model.dag.size)
        redundant = self.solver.all_dependence(sums)[0] * self._unforced[:, None]
        self._exact_effects = self._exact_part(np.hstack([effects[:, len(standard) :], redundant]))
        self._is_redundant = largest_by_line(self._exact_effects[:, len(exact) :]) > 0
        seen = forms.columns, posterior.findings.nodes, np.flatnonzero(~self._unforced)
        self._mean_matters = self._feeding_means_of(np.concatenate(seen))

    def _exact_part(self, relations: Floats) -> Floats:
        """An exact relation is a sum of exact equations; other weights in it are rounding."""
        relations[self.model.variances > 0] = 0.0
        if not relations.any():
            return relations
        sizes = np.sqrt(condition(self.model).variances)
        terms = np.abs(relations) * equations(self.model).absolute().at(sizes)[:, None]
        is_rounding = (terms > 0) & (terms < _CANCELLED_EFFECT / 100 * terms.max(axis=0))
        return np.where(is_rounding, 0.0, relations)

    def _with_target_terms(
        self, updates: RankTwoUpdates, nodes: Ints, forms: Forms, mean_slopes: Floats
    ) -> RankTwoUpdates:
        p, q = self._effects[nodes], forms.at(self._covariances) * self._linked[nodes, None]
        d = self._with_held(self._effects, 0.0)[nodes] * mean_slopes[:, None]
        pairs = (p, p), (p, q), (q, q), (d, p), (d, q), (d, d)
        pp, pq, qq, *_ = products = [np.einsum("ij,ij->i", *pair) for pair in pairs]
        if p.shape[1] == 1:
            updates = updates._replace(effect=p[:, 0], covariance=q[:, 0], held_effect=d[:, 0])
        else:
            updates = _rotated(updates, products)
        # A redundant equation cannot shift, so a solve gives its regressor's response at random.
        effect = np.where(self._is_redundant[nodes], 0.0, updates.regressor_effect)
        updates, variance = updates._replace(regressor_effect=effect), updates.regressor_variance
        variance = unless_cancelled(variance - qq, variance, _CANCELLED_EFFECT)
        effect = unless_cancelled(effect - pq, np.abs(effect), _CANCELLED_EFFECT)
        held_exact = largest_by_line(self._with_held(self._exact_effects, 0.0))
        return updates._replace(
            regressor_variance_given_targets=np.maximum(variance, 0.0),
            regressor_effect_given_targets=effect,
            information_given_targets=updates.information + pp,
            exact_effect=largest_by_line(self._exact_effects)[nodes],
            held_exact_effect=held_exact[nodes] * mean_slopes,
        )

    def _location_effects(self) -> tuple[Floats, Floats]:
        effects = self._with_held(self._effects, 1.0)
        length = effects[:, 0] if effects.shape[1] == 1 else np.linalg.norm(effects, axis=1)
        return length, largest_by_line(self._with_held(self._exact_effects, 1.0))
