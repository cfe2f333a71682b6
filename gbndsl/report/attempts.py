"""Parts of a picture or page that may fail without losing the rest."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from gbndsl.diagnostics import Diagnostic, GbnError, ImpossibleEvidence

Found = TypeVar("Found")


class Attempts:
    """Work whose failure loses one part of a picture or page, and is told, but loses no more."""

    def __init__(self) -> None:
        self.failures: list[Diagnostic] = []  # one for each part that is lost
        self.causes: list[Diagnostic] = []

    def make(self, subject: str, work: Callable[[], Found], vital: bool = False) -> Found | None:
        """The failure is an error if the work is vital or the evidence impossible."""
        try:
            return work()
        except GbnError as error:
            causes = list(error.diagnostics)
            vital |= isinstance(error, ImpossibleEvidence)
        except MemoryError:
            causes = [Diagnostic("this machine ran out of memory", hint="set a lower --memory")]
        message = f"{subject} could not be computed: {causes[0].message}"
        self.failures.append(
            Diagnostic(message, hint=causes[0].hint, severity="error" if vital else "warning")
        )
        self.causes += causes
        return None

    def sentences(self, since: int = 0) -> tuple[str, ...]:
        return tuple(f"{each.message}." for each in self.failures[since:])
