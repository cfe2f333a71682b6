"""Posteriors of some nodes as networks of their own, read off a factor that leaves them last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gbndsl.core.arrays import Floats, Ints, offsets
from gbndsl.core.dag import Dag
from gbndsl.inference.gaussian.equations import equations, narrowed
from gbndsl.inference.gaussian.forms import Forms
from gbndsl.inference.gaussian.givens import Factor
from gbndsl.inference.gaussian.inversion import SelectedInverse, invert
from gbndsl.inference.gaussian.minimum_degree import Pattern
from gbndsl.inference.gaussian.posterior import require_finite
from gbndsl.inference.gaussian.solver import Measured
from gbndsl.inference.gaussian.sparse import children_first, sparse_pattern, stable_factor
from gbndsl.model import GaussianBlock


class Triangles:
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
        is_free = np.ones(len(model), dtype=np.bool_)
        is_free[measured.nodes[measured.noise == 0]] = False
        free, variable = np.flatnonzero(is_free), np.cumsum(is_free) - 1
        other, changed = edited or (model, free[:0])
        noisy = measured.noise > 0
        whole = equations(model) + equations(other).take(changed)
        whole = whole + Forms.units(measured.nodes[noisy])
        whole = whole.with_columns(variable[whole.columns]).keep(is_free[whole.columns])
        rows = narrowed(whole, len(free))
        sums = len(rows) - len(whole)
        count = len(free) + sums
        noise = np.concatenate(
            [model.variances, other.variances[changed], measured.noise[noisy], np.zeros(sums)]
        )
        added = len(model) + np.arange(len(changed))
        mine = np.delete(np.arange(len(rows)), added)
        theirs = mine.copy()
        theirs[changed] = added
        last = np.full(count, targets is None)
        if targets is not None:
            last[variable[targets]] = True

        def build(pattern: Pattern) -> tuple[Factor, SelectedInverse]:
            factor = Factor(rows.take(mine), noise[mine], pattern)
            return factor, invert(factor)

        pattern = sparse_pattern(rows, count, last)
        factors = [
            stable_factor(build, rows, pattern, lambda: children_first(model, free, count), last)[0]
        ]
        if edited:
            factors.append(Factor(rows.take(theirs), noise[theirs], factors[0].pattern))
        position = factors[0].pattern.position
        variables = np.flatnonzero(last)[np.argsort(-position[last])]
        self.nodes: Ints = np.append(free, np.full(sums, -1))[variables]
        self._sums, self._free, self._variables = (
            rows.take(mine[len(mine) - sums :]),
            free,
            variables,
        )
        names = [model.names[node] if node >= 0 else "a sum of parents" for node in self.nodes]
        self.networks = _as_networks(names, factors, position[variables])

    def spread_out(self, values: Floats, absolute: bool = False) -> Floats:
        """Values of the original nodes, for these. A partial sum gets the sum of its terms."""
        count = len(self._free)
        extended = np.append(values[self._free], np.zeros(len(self._sums)))
        terms = (self._sums.absolute() if absolute else self._sums).at(extended).tolist()
        carried = np.bincount(self._sums.owners, self._sums.columns >= count) > 1
        for at in np.flatnonzero(carried).tolist():
            terms[at] += terms[at - 1]
        extended[count:] = terms
        return extended[self._variables]


def _as_networks(names: list[str], factors: Sequence[Factor], places: Ints) -> list[GaussianBlock]:
    """The pivots at these positions, which fall, and involve no others."""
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
    """The density proportional to `sqrt(p q)`, for two such networks, the first centred at 0."""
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
