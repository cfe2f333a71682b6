"""Telling an edit from the same value written in another form or other units."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.dag import matching_arcs
from gbndsl.model import GaussianBlock

_ROUNDING = 16 * np.finfo(np.float64).eps


def same(first: Floats, second: Floats, scale: Floats | float = 0.0) -> Bools:
    """Equal but for rounding, in a sum whose other terms add up to `scale` in size."""
    with np.errstate(over="ignore"):
        reach = _ROUNDING * np.maximum(np.abs(first), np.abs(second)) + _ROUNDING * scale
        return np.asarray(np.abs(first - second) <= reach)


def inherited_size(model: GaussianBlock) -> Floats:
    """The size of the terms that lie between each node's intercept and its mean."""
    terms = np.abs(model.coefficients * model.means[model.dag.parents])
    return np.bincount(model.dag.children, terms, len(model)).astype(np.float64)


def in_forms_of(
    guest: GaussianBlock, theirs: Ints, host: GaussianBlock, ours: Ints
) -> tuple[Floats, Floats]:
    """The locations and spreads of the guest's nodes, as the host would declare them.

    Those that equal the host's but for rounding are the host's exactly.
    """
    by_mean, by_sd = host.by_mean[ours], host.by_sd[ours]
    locations, spreads = guest.locations[theirs], guest.spreads[theirs]
    reworded = guest.by_mean[theirs] != by_mean
    scale = (
        0.0 if np.array_equal(locations, host.locations[ours]) else inherited_size(guest)[theirs]
    )
    if reworded.any():
        locations = np.where(by_mean, guest.means[theirs], guest.intercepts[theirs])
        scale = inherited_size(guest)[theirs]
    variances = guest.variances[theirs]
    spreads = np.where(
        guest.by_sd[theirs] == by_sd, spreads, np.where(by_sd, np.sqrt(variances), variances)
    )
    return (
        snapped(locations, host.locations[ours], np.where(by_mean & ~reworded, 0.0, scale)),
        snapped(spreads, host.spreads[ours]),
    )


def snapped(values: Floats, onto: Floats, scale: Floats | float = 0.0) -> Floats:
    return np.where(same(values, onto, scale), onto, values)


def settled(guest: GaussianBlock, host: GaussianBlock) -> GaussianBlock:
    """The guest, over the same nodes, with whatever differs only by rounding made equal.

    Else an exact node in other units would be a different function, at an infinite KL.
    """
    nodes = np.arange(len(host))
    locations, spreads = in_forms_of(guest, nodes, host, nodes)
    match = matching_arcs(
        guest.dag.parents, guest.dag.children, host.dag.parents, host.dag.children
    )
    onto = np.append(host.coefficients, np.nan)[match]
    return guest.replace(
        coefficients=snapped(guest.coefficients, onto),
        locations=locations,
        spreads=spreads,
        by_mean=host.by_mean,
        by_sd=host.by_sd,
    )
