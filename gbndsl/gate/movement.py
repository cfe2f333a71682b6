"""The marginals that moved most between two versions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.engines import inference_for
from gbndsl.gate.screening import candidates, few_marginals
from gbndsl.gate.versions import Versions
from gbndsl.model import NO_EVIDENCE, GaussianModel, Marginals, Table

MOST_SHOWN = 5
_LARGE = 1000
_NEGLIGIBLE = 1e-12


def moved_marginals(versions: Versions, edited: Sequence[str]) -> Table:
    """Ranked by the change in a probability, or in a mean and sd as a part of the old sd.

    `edited` is worst first.
    """
    before, after = versions.before, versions.after
    sources = [after.index[name] for name in edited if name in after.index]
    if not sources:
        return Table({})
    title = "Marginals that moved most"
    if (
        isinstance(before, GaussianModel)
        and isinstance(after, GaussianModel)
        and len(after) > _LARGE
    ):
        was, now = _screened(versions, before, after, sources)
        title += f", of {len(now.nodes)} near the edits or with shifted means"
    else:
        theirs, ours = versions.shared_nodes
        downstream = after.dag.descendants(sources)[ours]
        was = inference_for(before).marginals(theirs[downstream], NO_EVIDENCE)
        now = inference_for(after).marginals(ours[downstream], NO_EVIDENCE)
    ours = now.nodes
    is_discrete = after.cardinalities[ours] > 0
    ranked = _moments(was, now, ours[~is_discrete]) + _probabilities(was, now, ours[is_discrete])
    ranked.sort(key=lambda pair: -pair[0])
    rows = [row for distance, row in ranked[:MOST_SHOWN] if distance > _NEGLIGIBLE]
    keys = dict.fromkeys(key for row in rows for key in row)
    return Table({key: [row.get(key) for row in rows] for key in keys}, title)


def _screened(
    versions: Versions, before: GaussianModel, after: GaussianModel, sources: Sequence[int]
) -> tuple[Marginals, Marginals]:
    theirs, ours = versions.shared_nodes
    shifts = np.zeros(len(after))
    with np.errstate(all="ignore"):
        steps = np.abs(after.means[ours] - before.means[theirs])
        noise = np.sqrt(before.variances[theirs])  # an exact node has none, so use its own size
        scales = np.where(noise > 0, noise, steps + np.abs(before.means[theirs]))
        shifts[ours] = np.nan_to_num(steps / scales)
    chosen = np.isin(ours, candidates(after.dag, sources, shifts))
    return few_marginals(before, theirs[chosen]), few_marginals(after, ours[chosen])


def _moments(was: Marginals, now: Marginals, nodes: Ints) -> list[tuple[float, dict[str, Any]]]:
    old_sd, new_sd = np.sqrt(was.variances), np.sqrt(now.variances)
    with np.errstate(all="ignore"):
        distances: Floats = np.hypot(now.means - was.means, new_sd - old_sd) / old_sd
    distances[np.isnan(distances)] = 0.0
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
