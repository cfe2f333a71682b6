"""Moments of a weighted set of distributions: a mixed network's components, an ensemble's members.

Component k has the weight w_k, the mean m_k and the covariance S_k, along each array's first axis.
"""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Floats, Ints


@np.errstate(all="ignore")
def mixture_moments(
    weights: Floats, means: Floats, spreads: Floats, groups: Ints | None = None, count: int = 1
) -> tuple[Floats, Floats]:
    """`m = sum_k w_k m_k` and `S = sum_k w_k (S_k + (m_k - m) (m_k - m)')`, with `sum_k w_k = 1`.

    `spreads` holds covariance matrices or, if it has the shape of `means`, their diagonals; S comes
    in the same form. With `groups`, component k belongs to mixture `groups[k]` of `count`, whose
    weights sum to 1, and the results gain a first axis; an empty mixture gets zeros.
    Means are taken from the heaviest component's, so that what all share stays exact.
    """

    def total(values: Floats) -> Floats:
        if groups is None:
            return np.asarray(values.sum(axis=0))
        totals = np.zeros((count, *values.shape[1:]))
        np.add.at(totals, groups, values)
        return totals

    def average(values: Floats) -> Floats:
        return np.tensordot(weights, values, 1) if groups is None else total((values.T * weights).T)

    if groups is None:
        origins = np.asarray(means[weights.argmax()])
    else:
        origins, by_weight = np.zeros((count, *means.shape[1:])), weights.argsort(kind="stable")
        origins[groups[by_weight]] = means[by_weight]
    own = ... if groups is None else groups
    gaps = means - origins[own]
    shifts = average(gaps)
    gaps -= shifts[own]
    gaps = (gaps.T * np.sqrt(weights)).T  # before squaring: a far, unlikely mean must not overflow
    if spreads.ndim == means.ndim:
        between = total(gaps**2)
    else:
        between = gaps.T @ gaps if groups is None else total(gaps[:, :, None] * gaps[:, None, :])
    return origins + shifts, average(spreads) + between


def log_mean_exp(logs: Floats) -> Floats:
    """`ln(sum_k exp(logs_k) / n)`: the log-likelihood under an even mixture of n components."""
    return np.asarray(np.logaddexp.reduce(logs, axis=0) - np.log(len(logs)))
