"""What differs between two Gaussian networks: the means, the coefficients and the variances."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gbndsl.arrays import Bools, Ints, equal_within_rounding
from gbndsl.engines import inference_for
from gbndsl.graph.matching import same_arcs
from gbndsl.model import GaussianModel, Result, Table
from gbndsl.model.results import LazyColumn
from gbndsl.names import and_more, spell

_PARTS = ("means", "coefficients", "variances")
_NODES_SHOWN = 5


def explain_edits(result: Result, first: GaussianModel, second: GaussianModel) -> Result:
    """Adds the KL of each kind of edit alone, and which means moved and which were held."""
    is_moved = _moved(first, second)
    moved = is_moved.nonzero()[0]
    held = _held(second, is_moved) if len(moved) else moved
    names, notes = first.names, list(result.notes)

    def movement(node: int) -> str:
        before, after = first.means[node], second.means[node]
        if f"{before:.6g}" == f"{after:.6g}":
            return f"{spell(names[node])} by {after - before:+.3g}"
        return f"{spell(names[node])} from {before:.6g} to {after:.6g}"

    if len(moved):
        notes.append(f"Means that moved: {_listed(moved, movement)}.")
    elif result.value:
        notes.append("No mean moved.")
    if len(held):
        listed = _listed(held, lambda node: spell(names[node]))
        notes.append(f"Means held, as declared, against a parent that moved: {listed}.")
    parts: dict[int, float] = {}

    def part(row: int) -> float:
        if row not in parts:
            parts[row] = _kl_of_part(_PARTS[row], first, second, is_moved, result)
        return parts[row]

    table = Table({"edits": _PARTS, "kl": LazyColumn(3, part)}, "Each kind of edit alone, in nats")
    facts = {"means_moved": _names(names, moved), "means_held": _names(names, held)}
    return result._replace(
        tables={"separately": table} if result.value else {},
        facts={**result.facts, **facts},
        notes=tuple(notes),
    )


def _moved(first: GaussianModel, second: GaussianModel) -> Bools:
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


def _held(model: GaussianModel, is_moved: Bools) -> Ints:
    below = np.zeros(len(model), dtype=np.bool_)
    if np.count_nonzero(model.by_mean):
        below[model.dag.children[is_moved[model.dag.parents] & (model.coefficients != 0)]] = True
    return (below & model.by_mean & ~is_moved).nonzero()[0]


def _kl_of_part(
    part: str, first: GaussianModel, second: GaussianModel, is_moved: Bools, whole: Result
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
        return float(whole.value or 0)
    held = first
    if not first.by_mean.all():
        held = first.replace(locations=first.means, by_mean=np.ones(len(first), dtype=np.bool_))
    changes: dict[str, dict[str, object]] = {
        "means": {"locations": np.where(is_moved, second.means, first.means)},
        "coefficients": {"dag": second.dag, "coefficients": second.coefficients},
        "variances": {"spreads": second.spreads, "by_sd": second.by_sd},
    }
    return float(inference_for(held).kl(held.replace(**changes[part])).value)


def _listed(nodes: Ints, describe: Callable[[int], str]) -> str:
    shown = ", ".join(map(describe, nodes[:_NODES_SHOWN].tolist()))
    return shown + and_more(len(nodes) - _NODES_SHOWN)


def _names(names: tuple[str, ...], nodes: Ints) -> list[str]:
    return list(map(names.__getitem__, nodes.tolist()))
