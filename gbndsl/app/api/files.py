"""`convert` and `fmt`: a network in another format, and text in the canonical layout."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from gbndsl.app.api.spec import FilePath, load_program
from gbndsl.compiler.loader import format_bytes
from gbndsl.compiler.writing.text import write_model
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.listing import has_gbn_suffix, model_files
from gbndsl.core.sources import Folder
from gbndsl.core.writing import replacing, require_apart
from gbndsl.io import formats
from gbndsl.model import Model
from gbndsl.model.entries import Entry


def convert(source: FilePath, out: FilePath) -> list[Diagnostic]:
    """Write the network of one file to another. Returns warnings, such as names that changed."""
    program = load_program(source)
    require_apart(out, *program.dependencies)
    warnings = [*program.diagnostics, *save(program.model, out, program.name, program.fixed)]
    if program.evidence or program.scenarios or program.questions:
        warnings.append(network_alone(out))
    return warnings


def save(
    model: Model, out: FilePath, name: str = "", fixed: Collection[Entry] = ()
) -> list[Diagnostic]:
    path = os.fspath(out)
    data, warnings = encoded(model, path, name, fixed)
    with replacing(path) as file:
        file.write(data)
    return warnings


def encoded(
    model: Model, path: str, name: str, fixed: Collection[Entry] = ()
) -> tuple[bytes, list[Diagnostic]]:
    if has_gbn_suffix(path):
        return write_model(model, name, fixed=fixed).encode("utf-8"), []
    return formats.write(model, path, name)


def network_alone(out: FilePath) -> Diagnostic:
    message = f"{out} holds the network alone, without evidence, scenarios or queries"
    return Diagnostic(message, severity="warning")


class Formatted(NamedTuple):
    changed: list[str]
    unchanged: list[str]
    diagnostics: list[Diagnostic]


def fmt(*paths: str | os.PathLike[str], check: bool = False) -> list[str]:
    """Give .gbn files, or those in folders, the canonical layout. Returns the files that changed.

    With `check`, nothing is written. A file with a syntax mistake is left as it is, and raises
    `GbnError` once the others are done.
    """
    formatted = format_files(paths, check)
    if formatted.diagnostics:
        raise GbnError(formatted.diagnostics)
    return formatted.changed


def format_files(paths: Iterable[str | os.PathLike[str]], check: bool) -> Formatted:
    formatted = Formatted([], [], [])
    for path in model_files(paths):
        try:
            (formatted.changed if _format_file(path, check) else formatted.unchanged).append(path)
        except GbnError as error:
            formatted.diagnostics.extend(error.diagnostics)
    return formatted


def _format_file(path: str, check: bool) -> bool:
    data = Folder().read(path)
    if os.path.splitext(path)[1].lower() not in (".gbn", ""):
        raise GbnError(
            f"{path} is not a .gbn file",
            hint="only .gbn text has a canonical layout; `gbnc convert` writes it",
        )
    tidy = format_bytes(data, path)
    if tidy != data and not check:
        with replacing(path, as_read=data) as file:
            file.write(tidy)
    return tidy != data
