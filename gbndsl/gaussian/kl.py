"""KL between two networks, as a share for each node whose equation differs.

share = [ln(w / v) + E(r^2) / w - 1] / 2, where r is the residual of the second network's
equation under the first, and v and w are the two variances.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple, TypeVar

import numpy as np

from gbndsl.arrays import Bools, Floats, Ints
from gbndsl.diagnostics import GbnError
from gbndsl.gaussian.changes import Change
from gbndsl.gaussian.conditioning import prior_over
from gbndsl.gaussian.covariance_form import CovarianceSolver
from gbndsl.gaussian.equations import equations
from gbndsl.gaussian.forms import Forms
from gbndsl.gaussian.solver import TRUSTED
from gbndsl.gaussian.sweeps import sweep
from gbndsl.kernels import kernel, kernel_helper
from gbndsl.limits import overflow
from gbndsl.model import GaussianModel
from gbndsl.names import spell, spell_list

Number = TypeVar("Number", float, Floats)

_FEW = 8
_SERIES_BELOW = 0.1
_SWEEPS_PER_FACTOR = 30


class Shares(NamedTuple):
    """For the change's nodes. Unless `complete`, their sum is not an accurate total."""

    values: Floats
    total: float
    complete: bool = True
    notes: tuple[str, ...] = ()


@kernel_helper
def _series(change: Number) -> Number:
    """`x - ln(1 + x)` for a small x."""
    half = change / (2 + change)  # ln(1 + x) = 2 artanh(half)
    square = half * half
    tail = 1 / 3 + square * (1 / 5 + square * (1 / 7 + square * (1 / 9 + square / 11)))
    return half * (change - 2 * square * tail)


def excess_over_log(change: Floats, ratio: Floats) -> Floats:
    """`x - ln(1 + x)`, given x and `1 + x` each to full relative accuracy."""
    return np.where(np.abs(change) < _SERIES_BELOW, _series(change), change - np.log(ratio))


@kernel
def _shares(
    old: Floats, new: Floats, widenings: Floats, offsets: Floats, own: Floats, rest: Floats
) -> tuple[Floats, float, float]:
    """Each share, or 0 for an exact node; their sum, and the sum of their sizes."""
    shares, total, size = np.zeros(len(old)), 0.0, 0.0
    for at in range(len(old)):
        if old[at] == 0 or new[at] == 0:
            continue
        change, weight = -widenings[at] / new[at], 1 + own[at]
        if abs(change) < _SERIES_BELOW:
            share = _series(change) + own[at] * (2 + own[at]) * (1 + change)
        else:
            share = weight * old[at] * weight / new[at] - 1 + math.log(new[at]) - math.log(old[at])
        shares[at] = (share + rest[at] / new[at] + offsets[at] / new[at] * offsets[at]) / 2
        total, size = total + shares[at], size + abs(shares[at])
    return shares, total, size


def kl_shares(first: GaussianModel, second: GaussianModel, change: Change) -> Shares:
    nodes = change.nodes
    old, new = first.variances[nodes], second.variances[nodes]
    own, rest = _residual_parts(first, change, new == 0)
    shares, total, size = _shares.sized(20 * len(nodes))(
        old, new, change.widenings, change.offsets, own, rest
    )
    if not math.isfinite(size):
        name = spell(first.names[nodes[np.argmax(np.abs(shares))]])
        raise overflow(f"the KL at {name}")
    if np.count_nonzero(old) == np.count_nonzero(new) == len(nodes):
        return Shares(shares, float(total), bool(total >= TRUSTED * size))
    unsure = np.flatnonzero((new == 0) & (rest > 0))
    if len(unsure):  # a difference of slopes holds their rounding, which only whole equations show
        whole = sweep(first, equations(second).take(nodes[unsure]), nodes[unsure])[1]
        rest[unsure[whole == 0]] = 0.0
    moves = (old > 0) & (np.abs(1 + own) > 1e-12)
    broken = (new == 0) & (moves | (rest > 0) | (change.offsets != 0))
    loosened = (old == 0) & (new > 0)
    if broken.any() or loosened.sum() != np.count_nonzero((new == 0) & (old > 0)):
        shares[broken if broken.any() else loosened] = math.inf
        return Shares(shares, math.inf, True, _why_infinite(first, nodes[broken], nodes[loosened]))
    return Shares(shares, float(total), not _against_order(first, change).any())


def _why_infinite(model: GaussianModel, broken: Ints, loosened: Ints) -> tuple[str, ...]:
    names = spell_list(model.names[node] for node in (broken if len(broken) else loosened))
    if len(broken):
        reason = f"the second network fixes {names} exactly, in a way that the first does not"
    else:
        reason = f"the first network fixes {names} exactly, and the second does not"
    return (f"The divergence is infinite: {reason}.",)


def _against_order(model: GaussianModel, change: Change) -> Ints:
    """For each changed node, how many of its changed arcs come from later in the order."""
    place, owners = np.argsort(model.dag.order), change.forms.owners
    later = place[change.forms.columns] > place[change.nodes[owners]]
    return np.bincount(owners[later], minlength=len(change.nodes))


def _residual_parts(model: GaussianModel, change: Change, exact: Bools) -> tuple[Floats, Floats]:
    """Each form's weight on its node's own noise, and its variance from the other noises."""
    nodes, forms = change.nodes, change.forms
    if not len(forms.columns):
        return np.zeros(len(nodes)), np.zeros(len(nodes))
    if len(nodes) <= _FEW:
        return sweep(model, forms, nodes)
    own, rest = sweep(model, forms, nodes, _SWEEPS_PER_FACTOR * model.dag.size)
    left = np.flatnonzero(np.isnan(rest) & ~exact)
    if len(left) > _FEW:
        with suppress(GbnError):  # too much fill; sweeps need no memory
            own[left], rest[left] = _parts_from_covariances(model, change.take(left))
    left = np.flatnonzero(np.isnan(rest))
    own[left], rest[left] = sweep(model, forms.take(left), nodes[left])
    return own, rest


def _parts_from_covariances(whole: GaussianModel, change: Change) -> tuple[Floats, Floats]:
    """As a sweep gives, from one factorisation; NaN where that would lose accuracy."""
    forms, rows = change.forms, equations(whole).take(change.nodes)
    owners, columns = np.append(forms.owners, rows.owners), np.append(forms.columns, rows.columns)
    cliques = Forms.from_entries(forms.size, owners, columns, np.ones(len(owners)))
    solver, kept = prior_over(whole, change.nodes, cliques)
    forms, rows = (each._replace(columns=kept.searchsorted(each.columns)) for each in (forms, rows))
    rest, terms = solver.pair_sums(forms, forms)
    own, noise = np.zeros(forms.size), whole.variances[change.nodes]
    turned = np.flatnonzero(_against_order(whole, change))
    shared, sizes = solver.pair_sums(forms.take(turned), rows.take(turned))
    own[turned] = np.where(TRUSTED * sizes < noise[turned], shared / noise[turned], np.nan)
    rest -= own * own * noise
    wide = np.flatnonzero(np.isnan(rest) & (own == 0))
    if isinstance(solver, CovarianceSolver):
        rest[wide] = solver.form_variances(forms.take(wide))
    return own, np.where(rest >= TRUSTED * terms, rest, np.nan)
