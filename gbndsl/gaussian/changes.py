"""How a second network's equations differ from the first's, without cancellation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.arrays import ROUNDING, Bools, Floats, Ints, equal_within_rounding, runs
from gbndsl.gaussian.equations import parent_terms
from gbndsl.gaussian.forms import CANCELLED, Forms, unless_cancelled
from gbndsl.gaussian.posterior import require_finite
from gbndsl.gaussian.rounding import LAST_BITS, intercept_terms, mean_terms
from gbndsl.kernels import kernel
from gbndsl.model import GaussianModel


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
    """`sizes` are those of the numbers that the means came from, if not the means themselves.

    Offsets that are only rounding are 0: an exact node would else be another function.
    """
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
    terms = _refitted_terms(first, second, rewired[gaps[rewired] != 0])
    gaps[rewired] += lifts
    gaps = unless_cancelled(gaps, terms, LAST_BITS)
    if np.count_nonzero(second.by_mean) and np.count_nonzero(gaps):
        gaps = second.replace(locations=gaps).intercepts
    widenings = second.variances - first.variances
    if np.count_nonzero(first.by_sd):
        by_sd = (second.spreads - first.spreads) * (second.spreads + first.spreads)
        widenings = np.where(first.by_sd & second.by_sd, by_sd, widenings)
    if np.count_nonzero(second.spreads) < len(second):
        terms = (
            _exact_terms(first, second, rewired)
            if sizes is None
            else new.absolute().at(sizes) + sizes
        )
        gaps = np.where(equal_within_rounding(gaps, 0.0, terms) & (second.variances == 0), 0, gaps)
    changed = np.logical_or(gaps, widenings)
    changed[rewired] |= firsts[1:] > firsts[:-1]
    nodes = changed.nonzero()[0]
    starts = np.zeros(len(nodes) + 1, dtype=np.int64)
    starts[:-1], starts[-1] = firsts[rewired.searchsorted(nodes)], len(columns)
    return Change(nodes, Forms(starts, columns, values), gaps[nodes], widenings[nodes])


def _refitted_terms(first: GaussianModel, second: GaussianModel, nodes: Ints) -> Floats:
    """For nodes whose intercept changed along with their arcs, as it does to hold the mean."""
    terms, nodes = np.zeros(len(first)), nodes[~second.by_mean[nodes]]
    if len(nodes):
        for model in (first, second):
            inherited = parent_terms(model).take(nodes).absolute().at(np.abs(first.means))
            terms[nodes] += np.abs(model.intercepts[nodes]) + inherited
    return terms


def _exact_terms(first: GaussianModel, second: GaussianModel, rewired: Ints) -> Floats:
    """Two intercepts on the same arcs are compared directly, so the means count for less.

    They still count a little, since either intercept may have been worked out from them.
    """
    terms = np.maximum(intercept_terms(first), intercept_terms(second))
    if second.by_mean.any():
        terms = np.maximum(terms, mean_terms(first) * second.by_mean)
    direct = ~(first.by_mean | second.by_mean)
    direct[rewired] = False
    own = np.abs(first.locations) + np.abs(second.locations)
    return np.where(direct, np.maximum(own, terms * (LAST_BITS / ROUNDING)), terms)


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
        level = CANCELLED if new_variances[node] == 0 else 0.0
        for arc in range(new_starts[node], new_starts[node + 1]):
            gap = work[new_parents[arc]] - new_weights[arc]
            if abs(gap) <= level * abs(new_weights[arc]) and not by_mean[node]:
                lifts[at] += gap * means[new_parents[arc]]  # slight as a slope, yet maybe not here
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
