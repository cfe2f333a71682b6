"""A file together with everything that it brings in."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from gbndsl.core.diagnostics import Diagnostic, errors_among
from gbndsl.model import Model
from gbndsl.syntax.statements import (
    Accept,
    Document,
    EvidenceBlock,
    Question,
    Renamed,
    ScenarioBlock,
)

if TYPE_CHECKING:
    from gbndsl.compiler.imports import Walk
    from gbndsl.compiler.lowering.places import Places
    from gbndsl.model.entries import Entry


class Program(NamedTuple):
    """When `diagnostics` holds an error, `model` is a repaired stand-in, fit only for finding
    the remaining mistakes. Evidence, scenarios and questions are not yet checked against it.
    `broken_names` holds "" if a file could not be read: any unknown name may be declared there.
    """

    path: str
    model: Model
    places: Places | None = None
    name: str = ""
    evidence: Mapping[str, EvidenceBlock] = MappingProxyType({})
    scenarios: Mapping[str, ScenarioBlock] = MappingProxyType({})
    questions: tuple[Question, ...] = ()  # of this file, and of its imports that have no nodes
    renames: tuple[Renamed, ...] = ()
    accepts: tuple[Accept, ...] = ()
    fixed: frozenset[Entry] = frozenset()  # a fixed row has state -1
    documents: tuple[Document, ...] = ()  # this file first; none for another tool's format
    dependencies: tuple[str, ...] = ()  # the path of every file read or missed, this one first
    broken_names: frozenset[str] = frozenset()  # declared with a mistake: do not report their uses
    diagnostics: tuple[Diagnostic, ...] = ()
    walk: Walk | None = None  # the files as they were read, for rewriting them

    @property
    def errors(self) -> list[Diagnostic]:
        return errors_among(self.diagnostics)
