"""Writing a network in the format that a file's name asks for."""

from __future__ import annotations

import os
from collections.abc import Collection

from gbndsl import formats
from gbndsl.api.spec import FilePath, load_program
from gbndsl.diagnostics import Diagnostic
from gbndsl.frontend.writer import write_model
from gbndsl.model import Model
from gbndsl.model.parameters import Parameter
from gbndsl.sources import replacing
from gbndsl.sources.listing import has_gbn_suffix
from gbndsl.sources.writing import require_apart


def convert(source: FilePath, out: FilePath) -> list[Diagnostic]:
    """Write the network of one file to another. Returns warnings, such as names that changed."""
    program = load_program(source)
    require_apart(out, *program.dependencies)
    warnings = [*program.diagnostics, *save(program.model, out, program.name, program.fixed)]
    if program.evidence or program.scenarios or program.questions:
        warnings.append(network_alone(out))
    return warnings


def save(
    model: Model, out: FilePath, name: str = "", fixed: Collection[Parameter] = ()
) -> list[Diagnostic]:
    path = os.fspath(out)
    data, warnings = encoded(model, path, name, fixed)
    with replacing(path) as file:
        file.write(data)
    return warnings


def encoded(
    model: Model, path: str, name: str, fixed: Collection[Parameter] = ()
) -> tuple[bytes, list[Diagnostic]]:
    if has_gbn_suffix(path):
        return write_model(model, name, fixed=fixed).encode("utf-8"), []
    return formats.write(model, path, name)


def network_alone(out: FilePath) -> Diagnostic:
    message = f"{out} holds the network alone, without evidence, scenarios or queries"
    return Diagnostic(message, severity="warning")
