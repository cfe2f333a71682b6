"""The posterior given evidence, by whichever solver suits the network."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gbndsl import limits
from gbndsl.arrays import Floats, Ints
from gbndsl.diagnostics import ImpossibleEvidence
from gbndsl.gaussian.conditioning import condition
from gbndsl.gaussian.equations import equations
from gbndsl.gaussian.forms import CANCELLED, Forms, unless_cancelled
from gbndsl.gaussian.rounding import equation_terms
from gbndsl.gaussian.solver import Measured
from gbndsl.gaussian.sweeps import sweep
from gbndsl.limits import overflow
from gbndsl.model import Evidence, GaussianModel
from gbndsl.names import spell, spell_list

_FAR = 1e3
_REFINEMENTS = 8
_LAST_BITS = 2e-15


def require_finite(model: GaussianModel, values: Floats, what: str) -> Floats:
    """The values, one for each node, unless one has overflowed."""
    if np.count_nonzero(np.isfinite(values)) == len(values):
        return values
    order = model.dag.order
    name = spell(model.names[order[np.argmin(np.isfinite(values)[order])]])
    raise overflow(f"the {what} of {name}")


def _first_overflow(model: GaussianModel, variances: Floats) -> Floats:
    """The same, marking an earlier node where the prior overflows, if bisection finds one."""
    order, marked = model.dag.order, variances.copy()
    low, high = -1, int(np.argmin(np.isfinite(variances)[order]))
    while high - low > 1:
        middle = (low + high) // 2
        form = Forms.units(order[middle : middle + 1])
        fits = math.isfinite(sweep(model, form, np.array([-1]))[1][0])
        low, high = (middle, high) if fits else (low, middle)
    marked[order[high]] = math.inf
    return marked


class Findings(NamedTuple):
    """Observations and readings as arrays."""

    nodes: Ints
    noise: Floats
    values: Floats

    @staticmethod
    def of(evidence: Evidence) -> Findings:
        observed, readings = evidence.observed, evidence.readings
        nodes = np.fromiter(observed, np.int64, len(observed))
        values = np.fromiter(observed.values(), np.float64, len(observed))
        if not readings:
            return Findings(nodes, np.zeros(len(nodes)), values)
        read, seen, noise = zip(*readings, strict=True)
        noises = np.append(np.zeros(len(nodes)), noise)
        return Findings(np.append(nodes, read), noises, np.append(values, seen))

    @property
    def measured(self) -> Measured:
        return Measured(self.nodes, self.noise)

    @property
    def observed(self) -> Ints:
        return self.nodes.compress(self.noise == 0)

    def within(self, kept: Ints) -> Findings:
        """Renumbered for a network pruned to these nodes."""
        return self._replace(nodes=np.searchsorted(kept, self.nodes))


class Posterior:
    """Every node's moments. Any `do` has been applied to the model already."""

    def __init__(self, model: GaussianModel, findings: Findings) -> None:
        self.model, self.findings = model, findings
        prior = require_finite(model, model.means, "mean")
        self.solver = condition(model, findings.measured)
        self.variances = self.solver.variances
        if not np.isfinite(self.variances).all():
            require_finite(model, _first_overflow(model, self.variances), "variance")
        self.means, self.moves, self._misfit = prior, np.zeros(len(model)), 0.0
        self._shifts: Floats | None = None
        if len(findings.nodes):
            with np.errstate(all="ignore"):
                self._offsets = (findings.values - prior[findings.nodes])[:, None]
                self._require_possible()
                self._find_means()

    def _require_possible(self) -> None:
        model, (nodes, _, values) = self.model, self.findings
        if not self.solver.redundancies:
            return
        sizes = np.abs(model.means) + np.abs(model.intercepts)
        failing = self.solver.conflicts(self._offsets, (np.abs(values) + sizes[nodes])[:, None])
        if failing.any():
            first = np.arange(len(failing)) == np.argmax(failing)
            involved = np.sort(nodes[self.solver.dependence(first[:, None] * 1.0)[1][:, 0] != 0])
            names = spell_list(model.names[node] for node in involved)
            raise ImpossibleEvidence(
                f"the evidence is impossible: the network fixes {names} at "
                f"{model.means[involved[0]]:.12g}"
                if len(involved) == 1
                else f"the evidence is impossible: the values of {names} contradict the exact "
                "relation between them",
                hint="leave one value out, or give it as a noisy reading, such as X = 4 sd 0.5",
            )

    def _find_means(self) -> None:
        """Solve from the prior means; if that is far from the answer, again from the answer."""
        model, (nodes, noise, values) = self.model, self.findings
        observed, sds, origin = nodes[noise == 0], np.sqrt(self.variances), model.means
        sds[observed] = np.sqrt(model.variances[observed])
        for attempt in range(_REFINEMENTS):
            solution = self.solver.solve(self._offsets, self._shifts)
            step, self._misfit = solution.values[:, 0], float(solution.misfit[0])
            if attempt and (np.abs(step) <= CANCELLED * (np.abs(origin) + sds)).all():
                break
            self.moves = step + (origin - model.means)
            origin = unless_cancelled(origin + step, np.abs(origin), _LAST_BITS)
            origin[observed] = values[noise == 0]
            if (np.abs(step) <= _FAR * sds).all():
                break
            rows = equations(model)
            shifts = rows.at(model.means - origin)
            shifts = np.where(model.by_mean, shifts, model.locations - rows.at(origin))
            self._offsets, self._shifts = (values - origin[nodes])[:, None], shifts[:, None]
        self.means = require_finite(model, origin, "posterior mean")

    def terms(self, forms: Floats) -> Floats:
        """By equation: its part in the terms behind the posterior mean of each column's form.

        That is the size of its own terms, times the mean's derivative by its intercept.
        """
        slopes = self.solver.solve(forms=forms, adjoint=True).multipliers
        return np.abs(slopes) * equation_terms(self.model, self.means[:, None], self.variances)

    @cached_property
    def multipliers(self) -> Floats:
        """The derivative of the log evidence by each intercept."""
        if not len(self.findings.nodes):
            return self.moves
        return self.solver.solve(self._offsets, self._shifts, adjoint=True).multipliers[:, 0]

    @cached_property
    def log_evidence(self) -> float:
        """An observation that earlier ones determine is certain, and adds nothing."""
        if self.solver.redundancies:
            kept = np.ones(len(self.findings.nodes), dtype=np.bool_)
            kept[self._determined()] = False
            rest = Findings._make(column[kept] for column in self.findings)
            return Posterior(self.model, rest).log_evidence
        value = self.solver.log_scale - self._misfit / 2
        if not math.isfinite(value):
            raise overflow("the log density of the evidence")
        return value + 0.0

    def _determined(self) -> list[int] | Ints:
        """Findings to drop: the last one, parents first, of each relation among them."""
        nodes, count = self.findings.nodes, self.solver.redundancies
        free = np.ones(len(self.model))
        free[self.findings.observed] = 0
        dag = self.model.dag
        unknown = np.bincount(dag.children, free[dag.parents], len(free)) + self.model.variances
        plain = np.flatnonzero((unknown[nodes] == 0) & (self.findings.noise == 0))
        if len(plain):
            return plain
        limits.require_memory(48 * count * len(free), "the density of this redundant evidence")
        order = np.argsort(np.argsort(dag.order)[nodes])
        relations = self.solver.dependence(np.eye(count))[1][order].T
        dropped = []
        for at, relation in enumerate(relations):
            last = np.flatnonzero(relation)[-1]
            dropped.append(int(order[last]))
            terms = np.outer(relations[at + 1 :, last] / relation[last], relation)
            rest = relations[at + 1 :] - terms
            relations[at + 1 :] = unless_cancelled(rest, np.abs(terms), 100 * CANCELLED)
        return dropped
