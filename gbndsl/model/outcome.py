"""Everything that one run of a command found."""

from __future__ import annotations

from typing import NamedTuple

from gbndsl.diagnostics import Diagnostic, errors_among
from gbndsl.model.results import Result


class FileResults(NamedTuple):
    path: str
    results: tuple[Result, ...] = ()


class Outcome(NamedTuple):
    """`files` are those that compiled. An error in `diagnostics` means something did not run."""

    files: tuple[FileResults, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def results(self) -> list[Result]:
        return [result for file in self.files for result in file.results]

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        """0: all held; 1: an assertion failed; 2: something could not be evaluated."""
        if errors_among(self.diagnostics):
            return 2
        return int(any(result.passed is False for result in self.results))
