"""Integrals of a function of two mixtures' densities, each with its error."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gaussian.forms import batches

Integrand: TypeAlias = Callable[[Floats, Floats], Floats]
"""Of the two log densities. It is never negative, and scales with them."""

_STEPS = np.arange(-6.0, 7.0)  # each of 2 to 4 sds: what lies beyond is under 1e-20
_TOLERANCE = 1e-11
_HALVINGS = 24
_MOST_PANELS = 200_000
_SCRAMBLES, _POINTS = 16, 2**13
_STANDARD_ERRORS = 4


class Normals(NamedTuple):
    """Weighted Gaussians. Each weighs in both mixtures, with a log weight of -inf if absent."""

    logs: Floats  # two by components
    means: Floats
    covariances: Floats


def on_line(integrand: Integrand, normals: Normals) -> tuple[float, float]:
    sds = np.sqrt(normals.covariances[:, 0, 0])
    totals, errors = _on_lines(integrand, normals.logs[None], normals.means.T, sds)
    return float(totals[0]), float(errors[0])


def on_plane(integrand: Integrand, normals: Normals) -> tuple[float, float]:
    """Given the first coordinate, the second is a mixture on a line."""
    logs, (across, along), covariances = normals.logs, normals.means.T, normals.covariances
    sds, slopes = np.sqrt(covariances[:, 0, 0]), covariances[:, 0, 1] / covariances[:, 0, 0]
    residuals = np.sqrt(covariances[:, 1, 1] - slopes * covariances[:, 0, 1])

    def slices(_: Ints, points: Floats) -> Floats:
        found = np.empty((2, points.size))
        for some in batches(points.size, 64 * len(sds)):
            gaps = points.ravel()[some, None] - across
            weights = logs + _log_normal(gaps, sds)[:, None, :]
            found[:, some] = _on_lines(integrand, weights, along + slopes * gaps, residuals)
        return found.reshape(2, *points.shape)

    (totals, inner), errors = _adaptive(slices, _cuts(across[None], sds))
    return float(totals[0]), float(errors[0] + inner[0])


def _on_lines(
    integrand: Integrand, logs: Floats, means: Floats, sds: Floats
) -> tuple[Floats, Floats]:
    """Several integrals at once: `logs` and `means` have a line for each."""
    present = [np.flatnonzero((logs[:, side] > -math.inf).any(axis=0)) for side in range(2)]

    def values(owners: Ints, points: Floats) -> Floats:
        found = np.empty((1, *points.shape))
        for some in batches(len(owners), 32 * points.shape[1] * len(sds)):
            lines = owners[some]
            densities = (
                _log_normal(points[some] - means[lines][:, own].T[:, :, None], sds[own, None, None])
                + logs[lines, side][:, own].T[:, :, None]
                for side, own in enumerate(present)
            )
            found[0, some] = integrand(*map(log_sum, densities))
        return found

    totals, errors = _adaptive(values, _cuts(means, sds))
    return totals[0], errors


def _cuts(means: Floats, sds: Floats) -> Floats:
    """Panel ends about each component, on grids of powers of two that neighbours share."""
    steps = np.ldexp(1.0, np.frexp(sds)[1] + 1)[:, None]
    ends = (np.rint(means[:, :, None] / steps) + _STEPS) * steps
    return np.sort(ends.reshape(len(means), -1), axis=1)


def _adaptive(function: Callable[[Ints, Floats], Floats], cuts: Floats) -> tuple[Floats, Floats]:
    """Gauss-Legendre panels, halved until the first of the function's values has settled."""
    nodes, weights = np.polynomial.legendre.leggauss(12)

    def rule(owners: Ints, lows: Floats, widths: Floats) -> Floats:
        points = lows[:, None] + widths[:, None] * (1 + nodes) / 2
        sums: Floats = function(owners, points) @ weights * widths / 2
        return sums

    owners, places = np.nonzero(np.diff(cuts))
    lows, widths, count = cuts[owners, places], np.diff(cuts)[owners, places], len(cuts)
    coarse = rule(owners, lows, widths)
    totals, errors = np.zeros((len(coarse), count)), np.zeros(count)
    for left in range(_HALVINGS, -1, -1):
        widths = widths / 2
        halves = rule(owners, lows, widths), rule(owners, lows + widths, widths)
        fine = halves[0] + halves[1]
        gaps = np.abs(fine - coarse)[0]
        whole = (totals[0] + np.bincount(owners, fine[0], count)).max()
        again = gaps > _TOLERANCE * whole + rounding(whole)
        again &= left > 0 and len(owners) < _MOST_PANELS
        totals += [np.bincount(owners[~again], each[~again], count) for each in fine]
        errors += np.bincount(owners[~again], gaps[~again], count)
        if not again.any():
            break
        coarse = np.hstack([half[:, again] for half in halves])
        lows = np.append(lows[again], (lows + widths)[again])
        owners, widths = np.tile(owners[again], 2), np.tile(widths[again], 2)
    return totals, errors


def rounding(value: float) -> float:
    """What the last digits of the log densities leave in a divergence of this size."""
    return 1e-14 * (value + math.sqrt(value)) + 1e-28


def by_sampling(integrand: Integrand, normals: Normals) -> tuple[float, float]:
    """On scrambled Sobol points. The error is a few standard errors, and so not a bound."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    logs, means, covariances = normals
    roots, (count, width) = np.linalg.cholesky(covariances), means.shape
    inverses, scales = np.linalg.inv(roots), np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
    chances = np.exp(logs - logs.max()).sum(axis=0)
    chances = (chances / chances.sum() + 1 / count) / 2  # so that rare components are seen too
    estimates = []
    for seed in range(_SCRAMBLES):
        uniform = qmc.Sobol(1 + width, seed=seed).random(_POINTS) + 2.0**-31
        chosen = np.searchsorted(chances.cumsum()[:-1], uniform[:, 0])
        points = means[chosen] + np.einsum("nij,nj->ni", roots[chosen], ndtri(uniform[:, 1:]))
        total = 0.0
        for some in batches(_POINTS, 4 * count * width):
            scores = inverses @ (points[some].T - means[:, :, None])
            densities = -(scores * scores).sum(axis=1) / 2 - scales[:, None]
            proposal = log_sum(densities + np.log(chances)[:, None])
            total += integrand(
                *(log_sum(densities + side[:, None]) - proposal for side in logs)
            ).sum()
        estimates.append(total / _POINTS)
    spread = float(np.std(estimates, ddof=1)) / math.sqrt(_SCRAMBLES)
    return float(np.mean(estimates)), _STANDARD_ERRORS * spread


def _log_normal(gaps: Floats, sds: Floats) -> Floats:
    scores = gaps / sds
    logs: Floats = scores * scores / -2 - np.log(sds * math.sqrt(2 * math.pi))
    return logs


def log_sum(logs: Floats) -> Floats:
    """Over the first axis."""
    peak = logs.max(axis=0, initial=-1e308)
    total: Floats = peak + np.log(np.exp(logs - peak).sum(axis=0))
    return total
