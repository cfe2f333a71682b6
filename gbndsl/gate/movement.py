"""The marginals that moved most between two versions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gate.records import Change
from gbndsl.gate.rounding import snapped
from gbndsl.gate.screening import FEW, is_large, marginals_of, movement_bounds
from gbndsl.gate.versions import Versions
from gbndsl.model import GaussianModel, Marginals, Table

MOST_SHOWN = 5
_NEGLIGIBLE = 1e-12


def moved_marginals(versions: Versions, changes: Iterable[Change]) -> Table:
    """Ranked by the change in a probability, or in a mean and sd as a part of the old sd."""
    before, after = versions.before, versions.after
    edited = {name for change in changes for name in change.altered}
    sources = [after.index[name] for name in edited if name in after.index]
    if not sources:
        return Table({})
    theirs, ours = versions.shared_nodes
    chosen = np.flatnonzero(after.dag.descendants(sources)[ours])
    if is_large(before) and is_large(after) and len(chosen) > FEW:
        was, now = _screened(versions, chosen)
    else:
        was, now = marginals_of(before, theirs[chosen]), marginals_of(after, ours[chosen])
    ours = now.nodes
    is_discrete = after.cardinalities[ours] > 0
    ranked = _moments(was, now, ours[~is_discrete]) + _probabilities(was, now, ours[is_discrete])
    ranked.sort(key=lambda pair: -pair[0])
    rows = [row for distance, row in ranked[:MOST_SHOWN] if distance > _NEGLIGIBLE]
    keys = dict.fromkeys(key for row in rows for key in row)
    return Table({key: [row.get(key) for row in rows] for key in keys}, "Marginals that moved most")


def _screened(versions: Versions, chosen: Ints) -> tuple[Marginals, Marginals]:
    """Of these shared nodes, the likeliest few, and any whose bound says that it may beat them."""
    before, after = cast(GaussianModel, versions.before), cast(GaussianModel, versions.after)
    theirs, ours = versions.shared_nodes

    def marginals(some: Ints) -> tuple[Marginals, Marginals]:
        return marginals_of(before, theirs[some]), marginals_of(after, ours[some])

    bounds = movement_bounds(before, theirs, after, ours)
    chosen = chosen[np.argsort(-bounds[chosen], kind="stable")]
    found = marginals(np.sort(chosen[:FEW]))
    least_shown = max(np.sort(_distances(*found))[-MOST_SHOWN], _NEGLIGIBLE)
    rivals = chosen[bounds[chosen] > least_shown]
    return found if len(rivals) <= FEW else marginals(np.sort(rivals))


@np.errstate(all="ignore")
def _distances(was: Marginals, now: Marginals) -> Floats:
    """hypot(change of mean, change of sd) / old sd. Rounding is no change."""
    old_sd = np.sqrt(was.variances)
    shifts = snapped(now.means, was.means) - was.means
    distances: Floats = np.hypot(shifts, np.sqrt(now.variances) - old_sd) / old_sd
    return np.where(np.isnan(distances), 0.0, distances)


def _moments(was: Marginals, now: Marginals, nodes: Ints) -> list[tuple[float, dict[str, Any]]]:
    old_sd, new_sd = np.sqrt(was.variances), np.sqrt(now.variances)
    distances = _distances(was, now)
    columns = {"old mean": was.means, "new mean": now.means, "old sd": old_sd, "new sd": new_sd}
    return [
        (
            float(distances[at]),
            {"node": now.model.names[nodes[at]]} | {k: float(v[at]) for k, v in columns.items()},
        )
        for at in np.argsort(-distances, kind="stable")[:MOST_SHOWN].tolist()
    ]


def _probabilities(
    was: Marginals, now: Marginals, nodes: Ints
) -> list[tuple[float, dict[str, Any]]]:
    ranked = []
    for name in (now.model.names[node] for node in nodes.tolist()):
        old, new = was[name], now[name]
        steps = {state: abs(new.get(state, 0.0) - old.get(state, 0.0)) for state in {**new, **old}}
        largest = max(steps.values())
        state = next(state for state, step in steps.items() if step >= largest * (1 - 1e-9))
        probabilities = {"old P": old.get(state, 0.0), "new P": new.get(state, 0.0)}
        ranked.append((largest, {"node": name, "state": state, **probabilities}))
    return ranked
