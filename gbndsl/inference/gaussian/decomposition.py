"""What accounts for the KL between two networks: edits of means, coefficients or variances."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import Bools, Ints, equal_within_rounding
from gbndsl.core.dag import same_arcs
from gbndsl.inference.gaussian.engine import GaussianInference
from gbndsl.inference.protocol import KlDecomposition
from gbndsl.model import GaussianBlock, Model


def decompose(first: GaussianBlock, second: GaussianBlock, kl: float) -> KlDecomposition:
    """`kl` is that of all the edits together. The KL of each kind is found when asked for."""
    is_moved, parts = _moved(first, second), dict[str, float]()
    moved = is_moved.nonzero()[0]

    def kl_of(part: str) -> float:
        if part not in parts:
            parts[part] = _kl_of_part(part, first, second, is_moved, kl)
        return parts[part]

    held = _held(second, is_moved) if len(moved) else moved
    return KlDecomposition(first.names, first.means, second.means, moved, held, kl_of)


def _moved(first: GaussianBlock, second: GaussianBlock) -> Bools:
    """A mean that is a sum of terms can differ by their rounding, as it does after `refit`."""
    moved: Bools = first.means != second.means
    nodes = (moved & ~(first.by_mean & second.by_mean)).nonzero()[0]
    if len(nodes):
        dag, means = second.dag, first.means[nodes]
        with np.errstate(all="ignore"):
            arcs = moved[dag.children].nonzero()[0]
            terms = abs(second.coefficients[arcs] * second.means[dag.parents[arcs]])
            scale = abs(means - first.intercepts[nodes])
            scale += np.bincount(dag.children[arcs], terms, len(second))[nodes]
            moved[nodes] = ~equal_within_rounding(means, second.means[nodes], scale)
    return moved


def _held(model: GaussianBlock, is_moved: Bools) -> Ints:
    below = np.zeros(len(model), dtype=np.bool_)
    if np.count_nonzero(model.by_mean):
        below[model.dag.children[is_moved[model.dag.parents] & (model.coefficients != 0)]] = True
    return (below & model.by_mean & ~is_moved).nonzero()[0]


def _kl_of_part(
    part: str, first: GaussianBlock, second: GaussianBlock, is_moved: Bools, whole: float
) -> float:
    """The other two of (mu, B, D) stay as in the first network."""
    differs = {
        "means": bool(is_moved.any()),
        "coefficients": not same_arcs(first.dag, second.dag)
        or not np.array_equal(first.coefficients, second.coefficients),
        "variances": not np.array_equal(first.variances, second.variances),
    }
    if not differs[part]:
        return 0.0
    if sum(differs.values()) == 1:
        return whole
    held = first
    if not first.by_mean.all():
        held = first.replace(locations=first.means, by_mean=np.ones(len(first), dtype=np.bool_))
    changes: dict[str, dict[str, object]] = {
        "means": {"locations": np.where(is_moved, second.means, first.means)},
        "coefficients": {"dag": second.dag, "coefficients": second.coefficients},
        "variances": {"spreads": second.spreads, "by_sd": second.by_sd},
    }
    edited = Model.of(held.replace(**changes[part]))
    return float(GaussianInference(held).kl(edited).value)
