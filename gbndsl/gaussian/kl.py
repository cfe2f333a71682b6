"""KL between two networks, as a share for each node whose equation differs.

share = [ln(w / v) + E(r^2) / w - 1] / 2, where r is the residual of the second network's
equation under the first, and v and w are the two variances.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Bools, Floats, Ints
from gbndsl.diagnostics import GbnError
from gbndsl.gaussian.changes import Change
from gbndsl.gaussian.dense import DenseSolver
from gbndsl.gaussian.equations import ancestral, equations
from gbndsl.gaussian.forms import Forms
from gbndsl.gaussian.posterior import condition
from gbndsl.gaussian.solver import TRUSTED
from gbndsl.gaussian.sweeps import sweep
from gbndsl.model import GaussianModel
from gbndsl.names import spell, spell_list

_FEW = 8
_SWEEPS_PER_FACTOR = 30


class Shares(NamedTuple):
    """For the change's nodes. Unless `complete`, their sum is not an accurate total."""

    values: Floats
    complete: bool = True
    notes: tuple[str, ...] = ()


def excess_over_log(change: Floats, ratio: Floats) -> Floats:
    """`x - ln(1 + x)`, given x and `1 + x` each to full relative accuracy."""
    half = change / (2 + change)  # ln(1 + x) = 2 artanh(half)
    square = half * half
    tail = 1 / 3 + square * (1 / 5 + square * (1 / 7 + square * (1 / 9 + square / 11)))
    series = half * (change - 2 * square * tail)
    return np.where(np.abs(change) < 0.1, series, change - np.log(ratio))


def kl_shares(first: GaussianModel, second: GaussianModel, change: Change) -> Shares:
    nodes = change.nodes
    old, new = first.variances[nodes], second.variances[nodes]
    own, rest = _residual_parts(first, change, new == 0)
    extra = rest / new + (change.offsets / np.sqrt(new)) ** 2
    ratio = old / new
    shares = excess_over_log(-change.widenings / new, ratio) + own * (2 + own) * ratio
    far = (np.abs(own) > 0.5) | ~(ratio > 1e-300)
    if far.any():
        shares[far] = (np.log(new) - np.log(old) + (1 + own) * old * (1 + own) / new - 1)[far]
    shares = (shares + extra) / 2
    noisy = (old > 0) & (new > 0)
    if not np.isfinite(shares[noisy]).all():
        name = spell(first.names[nodes[noisy & ~np.isfinite(shares)][0]])
        raise GbnError(f"the KL overflows at {name}: it is too large for double precision")
    if noisy.all():
        return Shares(shares, bool(shares.sum() >= TRUSTED * np.abs(shares).sum()))
    shares[~noisy] = 0.0
    moves = (old > 0) & (np.abs(1 + own) > 1e-12)
    broken = (new == 0) & (moves | (rest > 0) | (change.offsets != 0))
    loosened = (old == 0) & (new > 0)
    if broken.any() or loosened.sum() != np.count_nonzero((new == 0) & (old > 0)):
        shares[broken if broken.any() else loosened] = math.inf
        return Shares(shares, True, _why_infinite(first, nodes[broken], nodes[loosened]))
    return Shares(shares, not _against_order(first, change).any())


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
    model, kept = ancestral(whole, np.append(change.nodes, change.forms.columns))
    nodes = np.searchsorted(kept, change.nodes)
    forms = change.forms._replace(columns=np.searchsorted(kept, change.forms.columns))
    rows = equations(model).take(nodes)
    owners, columns = np.append(forms.owners, rows.owners), np.append(forms.columns, rows.columns)
    solver = condition(
        model, cliques=Forms.from_entries(len(nodes), owners, columns, np.ones(len(owners)))
    )
    rest, terms = solver.pair_sums(forms, forms)
    own, noise = np.zeros(len(nodes)), model.variances[nodes]
    turned = np.flatnonzero(_against_order(whole, change))
    shared, sizes = solver.pair_sums(forms.take(turned), rows.take(turned))
    own[turned] = np.where(TRUSTED * sizes < noise[turned], shared / noise[turned], np.nan)
    rest -= own * own * noise
    wide = np.flatnonzero(np.isnan(rest) & (own == 0))
    if isinstance(solver, DenseSolver):
        rest[wide] = solver.form_variances(forms.take(wide))
    return own, np.where(rest >= TRUSTED * terms, rest, np.nan)
