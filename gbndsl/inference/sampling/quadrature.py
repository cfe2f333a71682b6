"""Divergences that need no draws: of two laws with known numbers, and of two Gaussian copulas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gbndsl.core.arrays import EPSILON, Floats, Floats2D
from gbndsl.core.limits import require_memory
from gbndsl.inference.distances import excess_over_log
from gbndsl.model import laws
from gbndsl.model.laws import Law

_REACH, _PANELS, _POINTS = 30.0, 120, 16  # in normal scores
_SCORE_REACH, _HERMITE_TERMS = 7.0, 48
_SINGULAR = 1e-12
_BEND = 2.0 ** -np.arange(1, 12)  # panels shrink towards a mode, where the density bends


def is_point(law: Law) -> Any:
    if isinstance(law, laws.Count):
        return law.moments()[1] == 0
    return isinstance(law, laws.Continuous) and law.scale == 0


def _support(law: Law) -> tuple[Any, Any]:
    mean = law.moments()[0] if isinstance(law, laws.Count) else law.support()[0]
    low, high = (np.where(is_point(law), mean, end) for end in law.support())
    return low, high


@np.errstate(all="ignore")
def is_singular(old: Law, new: Law) -> Any:
    """Where the old law gives a probability to values that the new one gives none."""
    if isinstance(old, laws.Categorical) and isinstance(new, laws.Categorical):
        return ((old.probabilities > 0) & (new.probabilities == 0)).any(axis=-1)
    (low, high), (start, end) = _support(old), _support(new)
    # An upper end is the sum of two numbers, so equal ends may differ by their rounding.
    slack = np.where(np.isfinite(end - start), 4 * EPSILON * (np.abs(start) + np.abs(end)), 0.0)
    has_atoms = [is_point(each) | (not each.has_density) for each in (old, new)]
    is_between = is_point(old) & isinstance(new, laws.Count) & (np.floor(low) != low)
    return (
        (low < start - slack) | (high > end + slack) | (has_atoms[0] != has_atoms[1]) | is_between
    )


@np.errstate(all="ignore")
def closed_kl(old: Law, new: Law) -> Any:
    """None if there is no closed form."""
    if {type(old), type(new)} == {laws.Uniform, laws.Beta}:
        old, new = (
            laws.Beta(x.location, x.scale, 1.0, 1.0) if isinstance(x, laws.Uniform) else x
            for x in (old, new)
        )
    if (found := old.kl(new)) is None:
        return None
    found = np.where(is_point(old) & is_point(new), 0.0, found)
    return np.where(is_singular(old, new), np.inf, found)


@np.errstate(all="ignore")
def log_ratios(old: Law, new: Law, values: Any) -> Any:
    """ln old(x) - ln new(x), where the old law is not singular."""
    first, second = (np.where(is_point(x), 0.0, x.log_density(values)) for x in (old, new))
    return first - second


def _rule(old: Law, new: Law, reach: float, points: int) -> tuple[Floats, Floats]:
    """Gauss-Legendre scores, and weights that include phi. Panels end at any triangle's mode."""
    edges = [np.linspace(-reach, reach, _PANELS + 1)]
    for each in (old, new):
        if isinstance(each, laws.Triangular):
            mode = float(old.score(each.location + each.scale * each.shapes[0]))
            edges.append(np.clip(mode + np.concatenate([-_BEND, [0.0], _BEND]), -reach, reach))
    ends = np.unique(np.concatenate(edges))
    nodes, weights = np.polynomial.legendre.leggauss(points)
    half = np.diff(ends)[:, None] / 2
    scores = (ends[:-1, None] + half * (1 + nodes)).ravel()
    return scores, (half * weights).ravel() * np.exp(-scores * scores / 2) / math.sqrt(math.tau)


@np.errstate(all="ignore")
def law_kl(old: Law, new: Law) -> tuple[float, float]:
    """The integral of ln(old / new) at the old quantile of each score, and a bound on its error."""
    if is_singular(old, new):
        return math.inf, 0.0
    if (found := closed_kl(old, new)) is not None:
        return float(found), 0.0
    if is_point(old) or isinstance(old, laws.Count):
        low, high = (float(old.quantile(z)) for z in (-10.0, 10.0))
        require_memory(int(64 * (high - low)), "the divergence of these counts")
        values = np.arange(low, high + 1) if high > low else np.array([low])
        masses = 1.0 if is_point(old) else np.exp(old.log_density(values))
        return max(float(np.sum(masses * log_ratios(old, new, values))), 0.0), 0.0
    if isinstance(old, laws.StudentT) and isinstance(new, laws.Normal):
        # The tail is too slow for any rule, but only the entropy needs one.
        mean, variance = old.moments()
        if not math.isfinite(variance):
            return math.inf, 0.0
        scores, weights = _rule(old, new, _SCORE_REACH + 3, _POINTS)
        cross = variance / new.scale**2 / 2 - new.log_density(mean)
        return float(weights @ old.log_density(old.quantile(scores)) + cross), 0.0
    sums, lost = [], 0.0
    for points in (_POINTS // 2, _POINTS):
        scores, weights = _rule(old, new, _REACH, points)
        logs = log_ratios(old, new, old.quantile(scores))
        kept = np.isfinite(logs)  # the others have been rounded onto an end
        sums.append(float(weights[kept] @ logs[kept]))
        for beyond, last in ((scores < 0, 0), (scores > 0, -1)):
            lost += 2 * weights[beyond & ~kept].sum() * abs(logs[kept][last])
    return max(sums[1], 0.0), abs(sums[1] - sums[0]) + lost


def has_full_rank(matrix: Floats2D) -> bool:
    return bool(np.linalg.eigvalsh(matrix)[0] > _SINGULAR)


def correlation_kl(old: Floats2D, new: Floats2D) -> float:
    """Between centred normals: sum (r - 1 - ln r) / 2, over the eigenvalues r of new^-1 old."""
    variances, axes = np.linalg.eigh(new)
    kept = variances > _SINGULAR
    whitener = axes[:, kept] / np.sqrt(variances[kept])
    ratios = np.linalg.eigvalsh(whitener.T @ old @ whitener)
    outside = np.trace(axes[:, ~kept].T @ old @ axes[:, ~kept])
    if outside > _SINGULAR or ratios[0] <= _SINGULAR:
        return math.inf
    return float(excess_over_log(ratios - 1, ratios).sum() / 2)


def log_copula(matrix: Floats2D, scores: Floats2D) -> Floats:
    """-(z' (R^-1 - I) z + ln det R) / 2, with a row of scores for each node."""
    excess = np.linalg.inv(matrix) - np.eye(len(matrix))
    found: Floats = -((scores * (excess @ scores)).sum(axis=0) + np.linalg.slogdet(matrix)[1]) / 2
    return found


@np.errstate(all="ignore")
def copula_shift(old: Floats2D, new: Floats2D, pairs: Sequence[tuple[Law, Law] | None]) -> float:
    """E[ln c(z) - ln c(z + d)], for the new copula c, where a change of law moves a score by d.

    With A = new^-1 - I it is E[d' A z + d' A d / 2]. If d_i has the Hermite coefficients a_ik, then
    E[d_i z_j] = old_ij a_i1, and E[d_i d_j] = sum_k old_ij^k a_ik a_jk (Mehler).
    """
    series, squares = np.zeros((_HERMITE_TERMS, len(old))), np.zeros(len(old))
    for at, pair in enumerate(pairs):
        if pair is not None:
            scores, weights = _rule(*pair, _SCORE_REACH, _POINTS)
            moves = pair[1].score(pair[0].quantile(scores)) - scores
            moves[~np.isfinite(moves)] = 0.0
            squares[at], before, now = weights @ moves**2, 0.0 * scores, 1.0 + 0.0 * scores
            for k in range(_HERMITE_TERMS):
                series[k, at] = weights @ (moves * now)
                before, now = now, (scores * now - math.sqrt(k) * before) / math.sqrt(k + 1)
    products = sum(old**k * np.outer(row, row) for k, row in enumerate(series))
    products = np.where(np.eye(len(old)), squares, products)
    excess = np.linalg.inv(new) - np.eye(len(new))
    return float((excess * (old * series[1][:, None] + products / 2)).sum())
