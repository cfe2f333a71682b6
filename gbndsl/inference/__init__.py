"""What any network can be asked. The planner picks the engine, which is loaded only then."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gbndsl.inference.planner import rows_for
from gbndsl.inference.questions import Inference
from gbndsl.inference.routing import Routing

if TYPE_CHECKING:
    from gbndsl.inference.sensitivity import Analysis
    from gbndsl.inference.shared import SharedRows
    from gbndsl.model import Model

__all__ = ["Inference", "Routing", "analysis_for", "inference_for", "rows_for"]


def inference_for(model: Model, with_means: bool = True) -> Routing:
    """Posteriors, probabilities, divergences and refits."""
    return Routing(model, with_means)


def analysis_for(model: Model, shared: SharedRows | None = None) -> Analysis:
    """Rankings of every arc, parameter or node."""
    from gbndsl.inference.sensitivity import Analysis

    return Analysis(model, shared)
