"""One protocol over the three kinds of network. Each engine is loaded when first asked for."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from gbndsl.inference.protocol import Analysis, Inference, Rows
    from gbndsl.model import Model

_MODULES = {"inference": "engine", "analysis": "analysis", "rows": "rows"}


def inference_for(model: Model) -> Inference:
    return cast("Inference", _planned(model, "inference"))


def analysis_for(model: Model) -> Analysis:
    return cast("Analysis", _planned(model, "analysis"))


def rows_for(model: Model) -> Rows:
    return cast("Rows", engine_of(model, "rows"))


def engine_of(model: Model, role: str) -> Any:
    """`GaussianRows` is in `gaussian.rows`, and so on. It is built once for each network."""

    nodes = model if model.only_block is None else model.only_block

    def build() -> Any:
        module = import_module(f"{__name__}.{model.kind}.{_MODULES[role]}")
        return getattr(module, model.kind.title() + role.title())(nodes)

    return nodes.derived(role, build)


def _planned(model: Model, role: str) -> Any:
    """Only a mixed network leaves a choice of engine."""
    if model.only_block is not None:
        return engine_of(model, role)
    return getattr(import_module(f"{__name__}.planner"), "Planned" + role.title())(model)
