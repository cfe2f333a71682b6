"""The density of some findings given others, where exact nodes may tie the two together."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import indices
from gbndsl.inference import inference_for
from gbndsl.model import Evidence, Model


def log_evidence_given(model: Model, everything: Evidence, given: Evidence) -> float:
    """`ln p(everything) - ln p(given)`, where `everything` takes in `given`.

    An observation that `given` helps to fix is certain, and adds 0. Left to itself, an engine
    might count it in place of one of `given`, whose density would then not cancel.
    """
    inference = inference_for(model)
    value = inference.log_evidence(everything)
    if given._replace(forced={}).is_empty:
        return value
    tied = _possibly_tied(
        model, [node for node in everything.observed if node not in given.observed]
    )
    observed = {node: seen for node, seen in everything.observed.items() if node not in tied}
    for node in tied:
        if inference.marginals(indices([node]), given._replace(observed=observed)).variances[0]:
            observed = {**observed, node: everything.observed[node]}
    if len(observed) < len(everything.observed):
        value = inference.log_evidence(everything._replace(observed=observed))
    return value - inference.log_evidence(given)


def _possibly_tied(model: Model, nodes: list[int]) -> list[int]:
    """Those that are exact or have an exact child, in the order in which findings count."""
    gaussian, switches = model.gaussian, model.switches
    exact = gaussian.spreads == 0
    for node, switch in switches.items():
        exact[node] = not switch.spreads.all()
    if not exact.any():
        return []
    from gbndsl.inference.gaussian.posterior import counting_order

    exact[gaussian.dag.parents[exact[gaussian.dag.children]]] = True
    whole = np.flatnonzero(model.cardinalities == 0)
    tied = np.flatnonzero(exact & np.isin(whole, nodes))
    ordered: list[int] = whole[tied[counting_order(gaussian, tied)]].tolist()
    return ordered
