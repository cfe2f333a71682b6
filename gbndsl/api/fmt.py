"""The job of `fmt`."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import NamedTuple

from gbndsl.diagnostics import Diagnostic, GbnError
from gbndsl.sources import Folder, decode, replacing
from gbndsl.sources.listing import model_files
from gbndsl.syntax.formatter import format_text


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


def format_bytes(data: bytes, path: str) -> bytes:
    mark = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    return mark + format_text(decode(data, path)).encode("utf-8")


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
