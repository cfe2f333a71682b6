"""What the jobs share: the ways to give a model, evidence and an output, and to follow progress."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from gbndsl.app.api.networks import Network, Spec
from gbndsl.compiler.loader import load_valid
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import quote, spell
from gbndsl.core.sources import FilePath
from gbndsl.model import Model

Given: TypeAlias = Mapping[Any, Any] | str | Iterable[str] | None
ModelSource: TypeAlias = FilePath | Spec | Network
Progress: TypeAlias = Callable[[float, float | None], None]
"""Called with the work done and the total, which is None where it is not known."""


def no_progress(done: float, total: float | None) -> None:
    pass


def program_of(source: ModelSource, allow_unknown: bool = False) -> Program:
    if isinstance(source, Spec | Network):
        return source.program
    if isinstance(source, str | os.PathLike):
        return load_valid(source, allow_unknown)
    raise GbnError(
        f"a {type(source).__name__} is not a model",
        hint="give the path of a model, what `load` returns, or a network",
    )


def spec_of(source: ModelSource) -> Spec:
    return source if isinstance(source, Spec) else Spec(program_of(source))


def model_under(spec: Spec, scenario: str | None) -> Model:
    model = spec.program.model if scenario is None else spec.evaluator.scenario(scenario)
    if not len(model):
        raise GbnError(f"{spec.program.path} has no nodes", hint="give the file of a network")
    return model


def evidence_texts(given: Given) -> list[str]:
    """Evidence given as a mapping from nodes to values, or as text, as what could follow a `|`."""
    if isinstance(given, Mapping):
        return [
            f"{spell(name)} = {quote(value) if isinstance(value, str) else value}"
            for name, value in given.items()
        ]
    return [given] if isinstance(given, str) else list(given or ())
