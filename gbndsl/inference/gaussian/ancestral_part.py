"""The part of a network that an analysis needs, and its parameters."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from gbndsl.core.arrays import Floats, Ints, runs
from gbndsl.inference.gaussian.adjoints import Adjoints, JointAdjoints, TargetAdjoints
from gbndsl.inference.gaussian.equations import Forms, ancestral, equations
from gbndsl.inference.gaussian.posterior import Findings, GaussianPosterior
from gbndsl.inference.gaussian.ranges import ParameterUpdates
from gbndsl.inference.gaussian.rank_two import RankTwoUpdates
from gbndsl.inference.gaussian.rounding import terms_before_do
from gbndsl.model import NO_EVIDENCE, Evidence, GaussianBlock


def parameter_values(model: GaussianBlock) -> Floats:
    return np.concatenate([model.locations, model.variances, model.coefficients])


class AncestralPart:
    """The part of a network that can matter to some targets, and its posterior."""

    def __init__(self, whole: GaussianBlock, targets: Ints | None, evidence: Evidence) -> None:
        findings, self.forced = Findings.of(evidence), list(evidence.forced)
        self.model, self.nodes = whole, np.arange(len(whole))
        if targets is not None:
            named = np.concatenate([targets, findings.nodes, np.array(self.forced, np.int64)])
            self.model, self.nodes = ancestral(whole, named)
            targets = np.unique(targets[~np.isin(targets, evidence.settled)])
        self.targets = targets if targets is None else np.searchsorted(self.nodes, targets)
        self.forced = np.searchsorted(self.nodes, self.forced).tolist()
        acted = self.model.intervened(dict(zip(self.forced, evidence.forced.values(), strict=True)))
        sizes = terms_before_do(self.model, self.forced)
        self.posterior = GaussianPosterior(acted, findings.within(self.nodes), sizes)
        self.arcs = runs(whole.dag.starts[self.nodes], np.diff(self.model.dag.starts))
        self.parameters = np.concatenate(
            [self.nodes, len(whole) + self.nodes, 2 * len(whole) + self.arcs]
        )
        self._parameter_count = 2 * len(whole) + whole.dag.arc_count

    @cached_property
    def prior(self) -> GaussianPosterior:
        if self.forced or len(self.posterior.findings.nodes):
            return GaussianPosterior(self.model, Findings.of(NO_EVIDENCE))
        return self.posterior

    def adjoints(self, scale: float | None = None) -> Adjoints:
        """The adjoints for the standardised targets, or for a single target over `scale`."""
        context = self.model, self.posterior, self.forced
        if self.targets is None:
            return JointAdjoints(*context)
        forms, noise = Forms.units(self.targets), self.posterior.variances[self.targets]
        if scale:
            noise = np.full(len(forms), scale * scale)
        elif len(forms) > 1:
            from gbndsl.inference.gaussian.posterior_networks import PosteriorNetworks

            factored = PosteriorNetworks(
                self.posterior.model, self.posterior.solver.measured, self.targets
            )
            forms, noise = equations(factored.networks[0]), factored.networks[0].variances
            forms = forms.with_columns(factored.nodes[forms.columns])
        scaled = forms.with_values(forms.values / np.sqrt(noise)[forms.owners])
        standard, exact = np.flatnonzero(noise), np.flatnonzero(noise == 0)
        return TargetAdjoints(*context, scaled.take(standard), forms.take(exact))

    def parameter_updates(self, standardised: bool = True) -> ParameterUpdates:
        """Of locations, variances and arcs. Unless `standardised`, in the target's own units."""
        scale = None if standardised else self._target_scale()
        adjoints, count = self.adjoints(scale), len(self.model)
        updates = RankTwoUpdates.joined(adjoints.locations(), adjoints.variances(), adjoints.arcs())
        is_variance = np.arange(len(updates.effect)) // max(count, 1) == 1
        found = ParameterUpdates(updates, parameter_values(self.model), is_variance)
        return found._replace(updates=updates.scaled(scale), scale=scale) if scale else found

    def _target_scale(self) -> float:
        """A power of two near the one target's sd, so that dividing by it rounds nothing."""
        if self.targets is None or not len(self.targets):
            return 1.0
        (node,) = self.targets
        sd = math.sqrt(self.posterior.variances[node]) or self._sizes[node]
        return math.ldexp(1.0, math.frexp(sd)[1] - 1)

    @cached_property
    def _sizes(self) -> Floats:
        """Prior sds. A constant takes the most that its arcs carry over from its neighbours."""
        model, sizes = self.model, np.sqrt(self.prior.variances)
        arcs = np.flatnonzero(model.coefficients)
        ends = model.dag.parents[arcs], model.dag.children[arcs]
        sources, constants = np.concatenate(ends), np.concatenate(ends[::-1])
        factors = np.abs(np.append(model.coefficients[arcs], 1 / model.coefficients[arcs]))
        while (open_ := (sizes[sources] > 0) & (sizes[constants] == 0)).any():
            carried = np.maximum(sizes[sources[open_]] * factors[open_], np.finfo(float).tiny)
            np.maximum.at(sizes, constants[open_], carried)
        return np.where(sizes > 0, sizes, np.where(model.means != 0, np.abs(model.means), 1.0))

    def natural_steps(self) -> Floats:
        """A node's prior sd for its location, a variance itself, and a standardised arc of 1."""
        model, sizes = self.model, self._sizes
        arcs = sizes[model.dag.children] / sizes[model.dag.parents]
        return np.concatenate(
            [sizes, np.where(model.variances > 0, model.variances, sizes**2), arcs]
        )

    def over_whole_network(self, values: Floats, elsewhere: float) -> Floats:
        """A value for each parameter of the whole network, from those for this part's."""
        column = np.full(self._parameter_count, elsewhere)
        column[self.parameters] = values
        return column
