"""Removing arcs and measuring what that does, with any engine."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.core.arrays import Bools, Ints
from gbndsl.core.diagnostics import ImpossibleEvidence
from gbndsl.inference.protocol import Divergence
from gbndsl.model import Evidence, Model
from gbndsl.model.families import remaining_parents, without_arcs

if TYPE_CHECKING:
    from gbndsl.inference.protocol import InferenceEngine


def with_arcs_removed(engine: InferenceEngine, model: Model, removed: Bools, refit: bool) -> Model:
    """The engine's network without these arcs. A child that loses a discrete parent is refitted."""
    dag = model.dag
    needs_refit = removed & (refit | model.is_discrete[dag.parents])
    if needs_refit.any():
        children = np.unique(dag.children[needs_refit]).tolist()
        model = engine.refit(remaining_parents(dag, removed, children))
        removed = removed[~(removed & np.isin(dag.children, children))]
    return without_arcs(model, removed)


def kl_without_arc(
    engine: InferenceEngine,
    model: Model,
    arc: int,
    refit: bool,
    targets: Ints | None,
    evidence: Evidence,
) -> Divergence:
    """The cost of an arc by making the edit. Infinite if that makes the evidence impossible."""
    edited = with_arcs_removed(engine, model, np.arange(model.dag.arc_count) == arc, refit)
    try:
        return engine.divergence("kl", edited, targets, evidence)
    except ImpossibleEvidence:
        return Divergence(math.inf)
