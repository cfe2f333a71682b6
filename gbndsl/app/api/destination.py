"""Where `fit`, `apply` and `prune` write, which may be the very file that they read."""

from __future__ import annotations

import os

from gbndsl.app.api.files import encoded, network_alone
from gbndsl.app.api.spec import FilePath
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.listing import has_gbn_suffix
from gbndsl.core.sources import Folder
from gbndsl.core.writing import holds, replacing, require_apart
from gbndsl.model import Model
from gbndsl.model.parameters import carried


class Destination:
    """Raises if writing a program's edited network to `out` would lose what a user wrote."""

    def __init__(self, program: Program, out: FilePath) -> None:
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
        fixed = carried(self._program.fixed, self._program.model, model)
        data, warnings = encoded(model, self.path, self._program.name, fixed)
        self.write(data)
        return [*warnings, network_alone(self.path)] if self._program.documents else warnings

    def write(self, data: bytes) -> None:
        if self._as_read is not None and holds(self.path, data):
            return
        with replacing(self.path, self._as_read) as file:
            file.write(data)
