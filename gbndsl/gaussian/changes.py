"""How a second network's equations differ from the first's, without cancellation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gaussian.equations import parent_terms
from gbndsl.gaussian.forms import Forms, runs, unless_cancelled
from gbndsl.gaussian.posterior import require_finite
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
    rewired, forms = _arc_changes(first, second)
    gaps = first.locations - second.locations
    if first.by_mean is not second.by_mean:
        gaps = np.where(second.by_mean, means, first.intercepts) - second.locations
    gaps[rewired] += np.where(second.by_mean[rewired], 0.0, forms.at(means))
    offsets = second.replace(locations=gaps).intercepts if gaps.any() else gaps
    offsets = require_finite(second, offsets, "mean")
    widenings = second.variances - first.variances
    if first.by_sd.any():
        by_sd = (second.spreads - first.spreads) * (second.spreads + first.spreads)
        widenings = np.where(first.by_sd & second.by_sd, by_sd, widenings)
    if not second.variances.all():
        sizes = np.abs(means) if sizes is None else sizes
        terms = sizes + parent_terms(second).absolute().at(sizes) + np.abs(second.locations)
        offsets = unless_cancelled(offsets, terms * (second.variances == 0), SAME_FUNCTION)
    lengths = np.zeros(len(first), dtype=np.int64)
    lengths[rewired] = forms.lengths
    nodes = np.flatnonzero((lengths > 0) | (offsets != 0) | (widenings != 0))
    starts = np.concatenate([[0], np.cumsum(lengths[nodes])])
    return Change(nodes, forms._replace(starts=starts), offsets[nodes], widenings[nodes])


def _arc_changes(first: GaussianModel, second: GaussianModel) -> tuple[Ints, Forms]:
    """The nodes whose arcs may differ, and the first's terms less the second's for each."""
    old, new = parent_terms(first), parent_terms(second)
    nodes = _differing(old, new)
    old, new = old.take(nodes), new.take(nodes)
    owners, columns = np.append(old.owners, new.owners), np.append(old.columns, new.columns)
    values = np.append(old.values, -new.values)
    forms = Forms.from_entries(len(nodes), owners, columns, values)
    exact = second.variances[nodes] == 0
    if exact.any():
        places = forms.owners * len(first) + forms.columns
        found = np.searchsorted(places, new.owners * len(first) + new.columns)
        match = np.append(places, -1)[found] == new.owners * len(first) + new.columns
        terms = np.bincount(found[match], np.abs(new.values[match]), len(places))
        forms = forms.keep(np.abs(forms.values) > SAME_FUNCTION * terms * exact[forms.owners])
    return nodes, forms


def _differing(old: Forms, new: Forms) -> Ints:
    lengths = old.lengths
    differs = lengths != new.lengths
    resized = np.flatnonzero(differs)
    if len(resized) <= 8:  # the runs between them line up, and compare without gathering
        for low, high in zip([0, *(resized + 1)], [*resized, old.size], strict=True):
            these, those = (slice(each.starts[low], each.starts[high]) for each in (old, new))
            unequal = old.values[these] != new.values[those]
            if old.columns is not new.columns:
                unequal |= old.columns[these] != new.columns[those]
            entries = np.flatnonzero(unequal) + these.start
            differs[np.searchsorted(old.starts, entries, side="right") - 1] = True
    else:
        alike = np.flatnonzero(~differs)
        left, right = (runs(each.starts[alike], lengths[alike]) for each in (old, new))
        unequal = old.values[left] != new.values[right]
        unequal |= old.columns[left] != new.columns[right]
        differs[np.repeat(alike, lengths[alike])[unequal]] = True
    return np.flatnonzero(differs)
