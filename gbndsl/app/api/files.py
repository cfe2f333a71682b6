"""`convert` and `fmt`: a network in another format, and text in the canonical layout."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from gbndsl.app.api.destination import network_alone, save
from gbndsl.compiler.loader import format_bytes, load_valid
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.listing import model_files
from gbndsl.core.sources import FilePath, Folder
from gbndsl.core.writing import replacing, require_apart


def convert(source: FilePath, out: FilePath) -> list[Diagnostic]:
    """Write the network of one file to another. Returns warnings, such as names that changed."""
    program = load_valid(source)
    require_apart(out, *program.dependencies)
    warnings = [*program.diagnostics, *save(program.model, out, program.name, program.fixed)]
    if program.evidence or program.scenarios or program.questions:
        warnings.append(network_alone(out))
    return warnings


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
