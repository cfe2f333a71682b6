"""Saving a network. `fit`, `apply` and `prune` may write to the very file that they read."""

from __future__ import annotations

import os
from collections.abc import Collection

from gbndsl.compiler.program import Program
from gbndsl.compiler.writing.text import write_model
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.listing import has_gbn_suffix
from gbndsl.core.sources import Folder
from gbndsl.core.writing import holds, replacing, require_apart
from gbndsl.io import formats
from gbndsl.model import Model
from gbndsl.model.entries import Entry
from gbndsl.model.parameters import carried_marks


def save(
    model: Model, out: str | os.PathLike[str], name: str = "", fixed: Collection[Entry] = ()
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


def network_alone(out: str | os.PathLike[str]) -> Diagnostic:
    message = f"{out} holds the network alone, without evidence, scenarios or queries"
    return Diagnostic(message, severity="warning")


class Destination:
    """Raises if writing a program's edited network to `out` would lose what a user wrote."""

    def __init__(self, program: Program, out: str | os.PathLike[str]) -> None:
        self.path = os.fspath(out)
        self._program = program
        self._as_read: bytes | None = None
        files, identity = program.walk.files if program.walk else [], Folder().identity
        require_apart(out, *program.dependencies[1:], *(file.identity for file in files[1:]))
        if files and identity(self.path) == files[0].identity:
            self._as_read = files[0].data
            if identity(program.path) == files[0].identity:
                self.path = program.path  # imports are relative to this name, not to a link's
        self.keeps_text = bool(program.documents) and has_gbn_suffix(self.path)
        if self._as_read is not None and not self.keeps_text:
            self._require_nothing_else()

    def _require_nothing_else(self) -> None:
        """Readers skip notes and layout, so only a file of our own is known to have none."""
        if encoded(self._program.model, self.path, self._program.name)[0] != self._as_read:
            raise GbnError(
                f"writing over {self.path} would keep its network alone, and lose any notes, "
                "comments and layout",
                hint="give the output another name",
            )

    def write_network(self, model: Model) -> list[Diagnostic]:
        fixed = carried_marks(self._program.fixed, self._program.model, model)
        data, warnings = encoded(model, self.path, self._program.name, fixed)
        self.write(data)
        return [*warnings, network_alone(self.path)] if self._program.documents else warnings

    def write(self, data: bytes) -> None:
        if self._as_read is not None and holds(self.path, data):
            return
        with replacing(self.path, self._as_read) as file:
            file.write(data)
