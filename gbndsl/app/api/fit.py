"""A structure's numbers, estimated from data."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from gbndsl.app.api.answers import Answer
from gbndsl.app.api.files import Destination
from gbndsl.app.api.networks import (
    ModelSource,
    Network,
    Progress,
    network_of,
    no_progress,
    program_of,
)
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.names import counted, spell_list
from gbndsl.core.sources import FilePath
from gbndsl.core.writing import require_apart
from gbndsl.io.tables.reader import Batches, TableSource, read_batches
from gbndsl.learning.fit import fitting
from gbndsl.model import Result, Table
from gbndsl.model.dataset import DataSet


class Fitted(Answer):
    """Prints as `gbnc fit` does. `rows` holds each estimate with its standard error."""

    def __init__(self, program: Program, fit: fitting.Fit, batches: Batches, prior: float) -> None:
        self._program = program
        self._fit = fit
        self._unused, self._empty_rows = batches.unused, batches.sheet.empty_rows
        self._prior = prior
        self.network: Network = network_of(fit.model, program.name, program.fixed)
        self.rows_used = fit.row_count
        self.warnings = (*program.diagnostics, *batches.warnings)

    @cached_property
    def result(self) -> Result:  # type: ignore[override]
        fit = self._fit
        labels = "true network to this fit", "this fit to another of as many rows"
        noise = {
            "kl_from_noise": labels,
            "expected": [spread.mean for spread in fit.noise],
            "bound_95": [spread.bound for spread in fit.noise],
        }
        return Result(
            "fit",
            "fit",
            rows=fit.estimates,
            tables={"noise": Table(noise, "KL in nats that sampling noise alone would cause")},
            facts=self._facts(),
            notes=tuple(self._notes()),
        )

    def to_text(self, path: FilePath | None = None) -> str:
        """The model's own text with the new numbers, as it should be saved at `path`."""
        from gbndsl.compiler.writing.rewrite import rewrite

        if not self._program.documents:
            return self.network.to_text()
        return rewrite(self._program, self._fit.model, os.fspath(path or self._program.path))

    def save(self, path: FilePath) -> list[Diagnostic]:
        """Write .gbn text, or the format that the extension names. Returns any warnings."""
        destination = Destination(self._program, path)
        if not destination.keeps_text:
            return destination.write_network(self._fit.model)
        destination.write(self.to_text(destination.path).encode("utf-8"))
        return []

    def _facts(self) -> dict[str, Any]:
        fit = self._fit
        return {
            "rows_used": fit.row_count,
            "incomplete_rows": fit.incomplete_rows,
            "missing_cells": fit.missing_cells,
            "iterations": fit.iterations,
            "converged": fit.converged,
        }

    def _notes(self) -> Iterator[str]:
        fit = self._fit
        yield f"Rows used: {fit.row_count:,}."
        if fit.missing_cells:
            outcome = "converged in" if fit.converged else "was still moving after"
            yield (
                f"{counted(fit.missing_cells, 'cell')} missing in "
                f"{counted(fit.incomplete_rows, 'row')}; EM {outcome} "
                f"{counted(fit.iterations, 'step')}. Errors and noise count only the rows that "
                "have a node's whole family, so they lean high."
            )
        if self._empty_rows:
            yield f"Empty rows skipped: {self._empty_rows:,}."
        if self._unused:
            yield f"Columns that are no node's: {spell_list(self._unused)}."
        if fit.model.discrete:
            method = f"a Dirichlet prior of weight {self._prior:g}" if self._prior else "no prior"
            yield f"Tables are counted with {method}."
        if self._program.fixed:
            yield "Numbers marked fixed are kept, and not listed."
        yield from fit.notes


def fit(
    source: ModelSource,
    data: TableSource,
    *,
    prior: float = fitting.DEFAULT_PRIOR,
    decimal: str | None = None,
    out: FilePath | None = None,
    progress: Progress = no_progress,
) -> Fitted:
    """Estimate every number that is not marked `fixed`, by EM where cells are missing.

    A file given by its path need have no numbers yet. `prior` is the number of imagined rows
    spread evenly over each table; 0 gives maximum likelihood.
    """
    program = program_of(source, allow_unknown=True)
    if not len(program.model):
        raise GbnError(f"{program.path} has no nodes", hint="declare the structure to fit")
    if out is not None:  # a refusal is better heard before the work
        require_apart(out, data)
        Destination(program, out)
    with read_batches(data, program.model, decimal=decimal) as batches:
        batches.require_every_node()
        found = fitting.fit(
            program.model,
            _followed(batches, progress),
            prior=prior,
            fixed=program.fixed,
            shared=program.places.tied_entries() if program.places else (),
            on_iteration=lambda done: progress(done, None),
        )
    fitted = Fitted(program, found, batches, prior)
    if out is not None:
        fitted.warnings += tuple(fitted.save(out))
    return fitted


def _followed(batches: Batches, progress: Progress) -> Iterator[DataSet]:
    for batch in batches:
        yield batch
        progress(batches.sheet.fraction_read, 1.0)
