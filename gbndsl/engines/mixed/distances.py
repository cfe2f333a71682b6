"""KL and squared Hellinger distance between Gaussians, and between mixtures of them."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gbndsl.arrays import Bools, Floats, Ints, equal_within_rounding
from gbndsl.diagnostics import GbnError
from gbndsl.engines.mixed import quadrature
from gbndsl.engines.mixed.quadrature import Normals, log_sum
from gbndsl.engines.protocol import Divergence, Measure
from gbndsl.gaussian.kl import excess_over_log
from gbndsl.limits import overflow

SAMPLED = (
    "These mixtures are too rich for quadrature, so the integral is over quasi-random "
    "points, and its error is four standard errors, not a bound."
)
MOST_INTEGRALS = 2_000
_SINGULAR = 1e-12
_TILT = 1e-11
_SAME = 1e-13
_MOST_ON_LINE, _MOST_ON_PLANE, _MOST_SAMPLED = 50_000, 500, 10_000


def kl_terms(log_p: Floats, log_q: Floats) -> Floats:
    """p ln(p/q) - p + q, from the logs."""
    gap, p, q = log_p - log_q, np.exp(log_p), np.exp(log_q)
    near = p * excess_over_log(np.expm1(-gap), np.exp(-gap))
    far = np.where(log_q > -math.inf, p * (gap - 1) + q, math.inf)
    return np.where(log_p > -math.inf, np.where(np.abs(gap) < 1, near, far), q)


def hellinger_terms(log_p: Floats, log_q: Floats) -> Floats:
    larger = np.maximum(log_p, log_q)
    terms = np.exp(larger) * np.expm1(-np.abs(log_p - log_q) / 2) ** 2 / 2
    return np.where(larger > -math.inf, terms, 0.0)


TERMS = {"kl": kl_terms, "hellinger": hellinger_terms}


def _standardised(covariances: Floats) -> tuple[Floats, Floats]:
    sds = np.sqrt(covariances.diagonal(axis1=-2, axis2=-1))
    units = np.where(sds > 0, sds, 1.0)
    return units, covariances / units[..., :, None] / units[..., None, :]


def is_regular(covariances: Floats, least: float = _SINGULAR) -> Bools:
    """Which of these covariances can be inverted without losing the answer."""
    smallest: Floats = np.linalg.eigvalsh(_standardised(covariances)[1]).min(axis=-1, initial=1.0)
    return smallest > least


def between_normals(measure: Measure, gaps: Floats, first: Floats, second: Floats) -> Floats:
    """For lines of mean gaps and regular covariances: the KL, or -ln of the Hellinger overlap."""
    units, scaled = _standardised(first)
    whitening = np.linalg.inv(np.linalg.cholesky(scaled)) / units[:, None, :]
    turned = whitening.transpose(0, 2, 1)
    growth, axes = np.linalg.eigh(whitening @ (second - first) @ turned)
    ratio = np.einsum("kij,kij->kj", axes, whitening @ second @ turned @ axes)
    move = (gaps[:, None, :] @ turned @ axes)[:, 0]
    if measure == "kl":
        terms = (excess_over_log(-growth / ratio, 1 / ratio) + move * move / ratio) / 2
    else:
        terms = (np.log1p(growth * growth / (4 * ratio)) + move * move / (1 + ratio)) / 4
    totals: Floats = terms.sum(axis=1)
    return totals


def with_masses(measure: Measure, logs: Floats, within: Floats) -> Floats:
    """The terms of pairs of Gaussians with these log weights, given `between_normals` of them."""
    if measure == "kl":
        added = np.exp(logs[0]) * within
    else:
        added = np.exp(logs.mean(axis=0)) * -np.expm1(-within)
    found: Floats = TERMS[measure](*logs) + added
    return found


def between_rows(
    measure: Measure,
    first: tuple[Ints, Normals],
    second: tuple[Ints, Normals],
    exact: Floats | None,
    subject: str,
) -> Divergence:
    """Each side has one line of log weights, and the row of states that each Gaussian is in.

    Rows that hold one Gaussian on each side have a closed form, and go together. If some variance
    is 0, `exact` has for each node the size of the terms behind its means.
    """
    (own_rows, own), (other_rows, other) = first, second
    rows = np.unique(np.append(own_rows, other_rows), return_inverse=True)[1]
    own_rows, other_rows, count = rows[: len(own_rows)], rows[len(own_rows) :], rows.max() + 1
    logs = np.full((2, len(rows)), -math.inf)
    logs[0, : len(own_rows)], logs[1, len(own_rows) :] = own.logs[0], other.logs[0]
    means, covariances = (
        np.vstack([own.means, other.means]),
        np.vstack([own.covariances, other.covariances]),
    )
    alone = (np.bincount(own_rows, minlength=count) == 1) & (
        np.bincount(other_rows, minlength=count) == 1
    )
    alone[rows[~is_regular(covariances)]] = False
    order = rows.argsort(kind="stable")
    one, two = order[alone[rows[order]]].reshape(-1, 2).T
    within = np.zeros(len(one))
    if means.shape[1]:
        within = between_normals(
            measure, means[two] - means[one], covariances[one], covariances[two]
        )
    terms = with_masses(measure, np.array([logs[0, one], logs[1, two]]), within)
    if (~alone).sum() > MOST_INTEGRALS:
        raise GbnError(
            f"the divergence of {subject} has no closed form, and needs an integral for each "
            f"of {(~alone).sum():,} rows; the limit is {MOST_INTEGRALS:,}",
            hint="name fewer discrete nodes, or all those that switch these",
        )
    rest, parts = order[~alone[rows[order]]], [Divergence(float(terms.sum()))]
    for lines in filter(len, np.split(rest, np.flatnonzero(np.diff(rows[rest])) + 1)):
        normals = Normals(logs[:, lines], means[lines], covariances[lines])
        parts.append(_between_mixtures(measure, normals, exact, subject))
    return added_up(parts)


def _between_mixtures(
    measure: Measure, normals: Normals, exact: Floats | None, subject: str
) -> Divergence:
    """The integral of the terms. With `exact`, a singular covariance is truly so."""
    if exact is None and not is_regular(normals.covariances).all():
        raise GbnError(
            f"{subject} are so nearly collinear that their mixtures cannot be compared",
            hint="leave one of them out",
        )
    terms = np.zeros(normals.means.shape[1]) if exact is None else exact
    parts = [_on_support(measure, part, subject) for part in _by_support(_merged(normals), terms)]
    return added_up(parts)


def added_up(parts: list[Divergence]) -> Divergence:
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    value, error = sum(part.value for part in parts), sum(part.error for part in parts)
    return Divergence(float(value), None, notes, float(error) if math.isfinite(value) else 0.0)


def _merged(normals: Normals) -> Normals:
    """Each Gaussian once."""
    logs, means, covariances = normals
    keys = np.hstack([means, covariances.reshape(len(means), -1)]) + 0.0
    _, firsts, kinds = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    merged = np.full((len(firsts), 2), -math.inf)
    np.logaddexp.at(merged, kinds.ravel(), logs.T)
    return Normals(merged.T, means[firsts], covariances[firsts])


def _by_support(normals: Normals, terms: Floats) -> Iterator[Normals]:
    """Gaussians on different flats share no mass. Each flat's come in its own coordinates."""
    logs, means, covariances = normals
    units, scaled = _standardised(covariances)
    values, axes = np.linalg.eigh(scaled)
    ranks, left = (values > _SINGULAR).sum(axis=1), np.arange(len(means))
    while len(left):
        first, rank = left[0], ranks[left[0]]
        basis = axes[first] / units[first][:, None]
        fixed, free = np.split(basis, [len(basis) - rank], axis=1)
        spreads = np.einsum("ij,kil,lj->kj", fixed, covariances[left], fixed)
        widest = np.sqrt(covariances[left].diagonal(axis1=1, axis2=2)) @ np.abs(fixed)
        apart = means[left] - means[first]
        gaps, sizes = apart @ fixed, np.maximum(np.abs(means[left]) + np.abs(means[first]), terms)
        # The flat's direction has an error of its own, which tells over the distance along it.
        level = np.abs(gaps) <= _TILT * (widest + np.abs(apart) @ np.abs(fixed))
        level |= equal_within_rounding(gaps, 0.0, sizes @ np.abs(fixed))
        alike = (spreads <= 10 * _SINGULAR * widest**2) & level
        inside = (alike.all(axis=1) & (ranks[left] == rank)) | (left == first)
        own, left = left[inside], left[~inside]
        yield Normals(
            logs[:, own], (means[own] - means[first]) @ free, free.T @ covariances[own] @ free
        )


def _on_support(measure: Measure, normals: Normals, subject: str) -> Divergence:
    masses, present = log_sum(normals.logs.T)[:, None], normals.logs > -math.inf
    if not present.any(axis=1).all() or len(normals.means) == 1 or not normals.means.shape[1]:
        return Divergence(float(TERMS[measure](*masses)[0]))
    if (present.sum(axis=1) == 1).all():
        one, other = present
        means, covariances = normals[1:]
        within = between_normals(
            measure, means[other] - means[one], covariances[one], covariances[other]
        )
        return Divergence(float(with_masses(measure, masses, within)[0]))
    normals = _merged(_reduced(normals))
    count, width = normals.means.shape
    if width == 0:
        return Divergence(float(TERMS[measure](*masses)[0]))
    most = _MOST_ON_LINE if width == 1 else _MOST_SAMPLED // width
    if count > most:
        raise GbnError(
            f"the divergence of {subject} has no closed form, and integrating it would take "
            f"{count:,} Gaussians in {width} dimensions; the limit is {most:,}",
            hint="name fewer Gaussian nodes, or add the discrete nodes that switch them",
        )
    sampled = width > 2 or (width == 2 and count > _MOST_ON_PLANE)
    method = (
        quadrature.by_sampling if sampled else (quadrature.on_line, quadrature.on_plane)[width - 1]
    )
    value, error = method(TERMS[measure], normals)
    return Divergence(value, None, (SAMPLED,) * sampled, error + quadrature.rounding(value))


def _reduced(normals: Normals) -> Normals:
    """Without the directions along which all components are one standard normal."""
    logs, means, covariances = normals
    heaviest = logs.max(axis=0).argmax()
    whitening = np.linalg.inv(np.linalg.cholesky(covariances[heaviest]))
    gaps = (means - means[heaviest]) @ whitening.T
    growths = whitening @ (covariances - covariances[heaviest]) @ whitening.T
    differences = np.vstack([gaps, *growths])
    if not np.isfinite(differences).all():
        raise overflow("the divergence")
    _, sizes, axes = np.linalg.svd(differences, full_matrices=False)
    axes = axes[sizes > _SAME * sizes.max()]
    return Normals(logs, gaps @ axes.T, axes @ whitening @ covariances @ whitening.T @ axes.T)
