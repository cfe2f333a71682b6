"""How a second network's equations differ from the first's, without cancellation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Bools, Floats, Ints, runs
from gbndsl.gaussian.equations import parent_terms
from gbndsl.gaussian.forms import Forms, unless_cancelled
from gbndsl.gaussian.posterior import require_finite
from gbndsl.kernels import kernel
from gbndsl.model import GaussianModel

SAME_FUNCTION = 1e-12
"""Exact equations that agree this closely differ only by rounding."""


class Change(NamedTuple):
    """For each of `nodes`, the residual of the second network's equation is

    the first's noise + `forms` . (x - the first's means) + `offsets`,

    and its variance is the first's plus `widenings`. Other nodes' equations are the same.
    """

    nodes: Ints
    forms: Forms
    offsets: Floats
    widenings: Floats

    def take(self, chosen: Ints) -> Change:
        nodes, forms, offsets, widenings = self
        return Change(nodes[chosen], forms.take(chosen), offsets[chosen], widenings[chosen])


def compare(first: GaussianModel, second: GaussianModel, sizes: Floats | None = None) -> Change:
    """`sizes` are those of the numbers that the means came from, if not the means themselves."""
    means = require_finite(first, first.means, "mean")
    old, new = parent_terms(first), parent_terms(second)
    rewired = _differing(old, new)
    steps = 10 * len(rewired) * (1 + second.dag.arc_count // max(len(second), 1))
    firsts, columns, values, lifts = _subtract.sized(steps)(
        rewired, *old, *new, second.variances, second.by_mean, means
    )
    gaps = first.locations - second.locations
    if first.by_mean is not second.by_mean:
        gaps = np.where(second.by_mean, means, first.intercepts) - second.locations
    gaps[rewired] += lifts
    if np.count_nonzero(second.by_mean) and np.count_nonzero(gaps):
        gaps = second.replace(locations=gaps).intercepts
    widenings = second.variances - first.variances
    if np.count_nonzero(first.by_sd):
        by_sd = (second.spreads - first.spreads) * (second.spreads + first.spreads)
        widenings = np.where(first.by_sd & second.by_sd, by_sd, widenings)
    if np.count_nonzero(second.spreads) < len(second):
        sizes = np.abs(means) if sizes is None else sizes
        terms = sizes + new.absolute().at(sizes) + np.abs(second.locations)
        gaps = unless_cancelled(gaps, terms * (second.variances == 0), SAME_FUNCTION)
    changed = np.logical_or(gaps, widenings)
    changed[rewired] |= firsts[1:] > firsts[:-1]
    nodes = changed.nonzero()[0]
    starts = np.zeros(len(nodes) + 1, dtype=np.int64)
    starts[:-1], starts[-1] = firsts[rewired.searchsorted(nodes)], len(columns)
    return Change(nodes, Forms(starts, columns, values), gaps[nodes], widenings[nodes])


@kernel
def _subtract(
    nodes: Ints,
    old_starts: Ints,
    old_parents: Ints,
    old_weights: Floats,
    new_starts: Ints,
    new_parents: Ints,
    new_weights: Floats,
    new_variances: Floats,
    by_mean: Bools,
    means: Floats,
) -> tuple[Ints, Ints, Floats, Floats]:
    """Each node's old terms less its new ones, and how far they lift its mean."""
    firsts, lifts = np.zeros(len(nodes) + 1, dtype=np.int64), np.zeros(len(nodes))
    columns = np.empty(len(old_parents) + len(new_parents), dtype=np.int64)
    values, work, top = np.empty(len(columns)), np.zeros(len(means)), 0
    for at in range(len(nodes)):
        node, bottom = nodes[at], top
        for arc in range(old_starts[node], old_starts[node + 1]):
            work[old_parents[arc]], columns[top] = old_weights[arc], old_parents[arc]
            top += 1
        level = SAME_FUNCTION if new_variances[node] == 0 else 0.0
        for arc in range(new_starts[node], new_starts[node + 1]):
            gap = work[new_parents[arc]] - new_weights[arc]
            work[new_parents[arc]] = gap if abs(gap) > level * abs(new_weights[arc]) else 0.0
            columns[top] = new_parents[arc]
            top += 1
        candidates, top = top, bottom
        for entry in range(bottom, candidates):
            parent = columns[entry]
            if work[parent] != 0:
                lifts[at] += 0.0 if by_mean[node] else work[parent] * means[parent]
                columns[top], values[top], work[parent] = parent, work[parent], 0.0
                top += 1
        firsts[at + 1] = top
    return firsts, columns[:top], values[:top], lifts


def _differing(old: Forms, new: Forms) -> Ints:
    """The nodes whose arcs are not the same, in the same order."""
    lengths = old.lengths
    differs: Bools = lengths != new.lengths
    resized = differs.nonzero()[0].tolist()
    if len(resized) <= 8:  # the runs between them line up, and compare without gathering
        for low, high in zip([-1, *resized], [*resized, old.size], strict=True):
            these = slice(old.starts[low + 1], old.starts[high])
            those = slice(new.starts[low + 1], new.starts[high])
            unequal = old.values[these] != new.values[those]
            if old.columns is not new.columns:
                unequal |= old.columns[these] != new.columns[those]
            if np.count_nonzero(unequal):
                entries = unequal.nonzero()[0] + these.start
                differs[old.starts.searchsorted(entries, side="right") - 1] = True
    else:
        alike = np.flatnonzero(~differs)
        left, right = (runs(each.starts[alike], lengths[alike]) for each in (old, new))
        unequal = old.values[left] != new.values[right]
        unequal |= old.columns[left] != new.columns[right]
        differs[np.repeat(alike, lengths[alike])[unequal]] = True
    return differs.nonzero()[0]
