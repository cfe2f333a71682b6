"""Posteriors of some nodes as networks of their own, read off a factor that leaves them last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.core.arrays import Floats, Ints, offsets
from gbndsl.core.dag import Dag
from gbndsl.inference.gaussian.equations import Forms, equations
from gbndsl.inference.gaussian.givens import Factor
from gbndsl.inference.gaussian.minimum_degree import Pattern
from gbndsl.inference.gaussian.posterior import require_finite
from gbndsl.inference.gaussian.solver import Measured
from gbndsl.inference.gaussian.sparse import SparseEquations, sparse_pattern
from gbndsl.model import GaussianBlock


class PosteriorNetworks:
    """The posteriors of a network and of an edited one, centred, on one graph with parents first.

    `nodes` gives the original of each node. Without `targets` they cover every free node, and
    also the partial sums of wide equations, whose originals are -1.
    """

    def __init__(
        self,
        model: GaussianBlock,
        measured: Measured,
        targets: Ints | None,
        edited: tuple[GaussianBlock, Ints] | None = None,
    ) -> None:
        other, changed = edited or (model, np.empty(0, dtype=np.int64))
        extra = equations(other).take(changed), other.variances[changed]
        system = SparseEquations(model, measured, extra)
        added = len(model) + np.arange(len(changed))
        original_rows = np.delete(np.arange(len(system.rows)), added)
        last = np.full(system.count, targets is None)
        if targets is not None:
            last[system.variable_of[targets]] = True
        pattern = sparse_pattern(system.rows, system.count, last)
        factors = [system.stable_factor(system.rows, pattern, original_rows, last)[0]]
        pattern = factors[0].pattern
        if edited:
            rows = original_rows.copy()
            rows[changed] = added
            factors.append(Factor(system.rows.take(rows), system.noise[rows], pattern))
        self._free = system.free
        self._sums = system.rows.take(np.arange(len(system.over_nodes), len(system.rows)))
        self._variables = np.flatnonzero(last)[np.argsort(-pattern.position[last])]
        self.nodes: Ints = np.append(self._free, np.full(len(self._sums), -1))[self._variables]
        names = [model.names[node] if node >= 0 else "a sum of parents" for node in self.nodes]
        self.networks = _as_networks(names, factors, pattern.position[self._variables])

    def from_original(self, values: Floats, absolute: bool = False) -> Floats:
        """Values for these networks' nodes, from the original's. A partial sum adds its terms."""
        count = len(self._free)
        extended = np.append(values[self._free], np.zeros(len(self._sums)))
        terms = (self._sums.absolute() if absolute else self._sums).at(extended).tolist()
        carried = np.bincount(self._sums.owners, self._sums.columns >= count) > 1
        for at in np.flatnonzero(carried).tolist():
            terms[at] += terms[at - 1]
        extended[count:] = terms
        return extended[self._variables]


def _as_networks(names: list[str], factors: Sequence[Factor], places: Ints) -> list[GaussianBlock]:
    """Each row of `U x = noise` at these falling positions, as a node with the coefficients -U."""
    _, starts, columns = factors[0].pattern
    node_at = np.zeros(factors[0].count, dtype=np.int64)
    node_at[places] = np.arange(len(places))
    rows = [Forms(starts, columns, -factor.upper).take(places) for factor in factors]
    dag, zeros = Dag(rows[0].starts, node_at[rows[0].columns]), np.zeros(len(places))
    networks = [
        GaussianBlock(names, dag, row.values, zeros, factor.noise[places], zeros == 0)
        for row, factor in zip(rows, factors, strict=True)
    ]
    for network in networks:
        require_finite(network, network.variances, "variance")
    return networks


def geometric_mean(first: GaussianBlock, second: GaussianBlock) -> GaussianBlock:
    """The density proportional to `sqrt(p q)`, for two such networks, the first centred at 0.

    Its equations are those of both networks together, with every variance doubled.
    """
    count, dag = len(first), first.dag
    flipped = np.arange(count)[::-1].copy()
    links = Forms(dag.starts, count - 1 - dag.parents, first.coefficients).take(flipped)
    pattern = Pattern(flipped, offsets(links.lengths), links.columns)
    noisy = np.flatnonzero(second.variances > 0)
    rows = equations(first) + equations(second).take(noisy)
    factor = Factor(rows, 2 * np.append(first.variances, second.variances[noisy]), pattern)
    sides = np.append(np.zeros(count), second.intercepts[noisy])
    means = factor.solve(sides[:, None], None, adjoint=False)[0][:, 0]
    return _as_networks(list(first.names), [factor], flipped)[0].replace(locations=means)
