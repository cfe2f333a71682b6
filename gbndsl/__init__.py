"""Bayesian networks as code. Start from `load` or `loads`.

Names are imported on first use, so that the command starts quickly. `__init__.pyi` has their types.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Answer": "api.answers",
    "Answers": "api.answers",
    "Comparison": "api.diff",
    "Diagnostic": "diagnostics",
    "DiscreteNetwork": "api.networks",
    "Drawing": "api.draw",
    "Edit": "api.editing",
    "Ensemble": "api.ensemble_model",
    "Fitted": "api.fit",
    "GaussianNetwork": "api.networks",
    "GbnError": "diagnostics",
    "Learned": "api.learned",
    "MixedNetwork": "api.networks",
    "Network": "api.networks",
    "Posterior": "api.answers",
    "Prediction": "api.predict",
    "Report": "api.report",
    "Spec": "api.spec",
    "apply": "api.apply",
    "check": "api.run",
    "convert": "api.convert",
    "diff": "api.diff",
    "draw": "api.draw",
    "fit": "api.fit",
    "fmt": "api.fmt",
    "kl": "api.networks",
    "learn": "api.learn",
    "load": "api.spec",
    "loads": "api.spec",
    "memory_limit": "limits",
    "predict": "api.predict",
    "prune": "api.prune",
    "run": "api.run",
    "sample": "api.sample",
    "write_report": "api.report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
