"""Learning a network, or an ensemble of them, from a table."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from gbndsl.api.arguments import ModelSource, Progress, no_progress, program_of
from gbndsl.api.ensemble import manifest_of
from gbndsl.api.learned import Learned, Run
from gbndsl.api.spec import FilePath
from gbndsl.data.column_types import doubts
from gbndsl.data.opening import TableSource
from gbndsl.data.reader import read_dataset
from gbndsl.data.values import header_text
from gbndsl.diagnostics import Diagnostic, GbnError
from gbndsl.frontend.program import Program
from gbndsl.learning import constraints
from gbndsl.learning.arrangement import Arrangement
from gbndsl.learning.columns import FEWEST_ROWS, Screened, screen, with_states_of
from gbndsl.learning.constraints import ArcName
from gbndsl.learning.execution import Interrupted, Interruption
from gbndsl.learning.imputation import filled_at_random
from gbndsl.learning.learner import find, refilled
from gbndsl.learning.problem import Problem
from gbndsl.learning.settings import Settings, settings_of
from gbndsl.model.dataset import DataSet, absent
from gbndsl.names import counted, normalise
from gbndsl.sources.listing import has_gbn_suffix
from gbndsl.sources.writing import require_apart


def learn(
    data: TableSource,
    *,
    out: FilePath | None = None,
    types: Mapping[Any, str] | None = None,
    missing: Collection[str] = (),
    decimal: str | None = None,
    drop_incomplete: bool = False,
    require: Iterable[ArcName] = (),
    forbid: Iterable[ArcName] = (),
    start: ModelSource | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Learned:
    """Search for a graph and fit it. The result is the same for the same data and `seed`.

    `data` is a path, a data frame or a mapping of columns. `types` makes columns "discrete",
    "gaussian" or "ignore"d. Arcs are `"A -> B"` or `("A", "B")`. The other options are those
    of `gbnc learn`: `seed`, `search`, `score`, `max_parents`, `ensemble`, `preset` and so on.
    Ctrl-C ends the search early, and the result then says that it was `interrupted`.
    """
    settings = settings_of(options)
    origin = None if start is None else program_of(start, allow_unknown=True)
    if out is not None:
        _require_destination(os.fspath(out), settings, origin)
        require_apart(out, data)
    screened = _read(data, types or {}, origin, missing=missing, decimal=decimal)
    screened, dropped = _complete_rows(screened) if drop_incomplete else (screened, 0)
    settings = settings.scored_for(screened.data)
    holes = sum(int(np.count_nonzero(absent(column))) for column in screened.data.columns)
    draws_rows = bool(holes or settings.ensemble) or settings.search == "evolution"
    arrangement = Arrangement(screened.data, draws_rows)
    table = arrangement.data
    columns = constraints.Columns(table, screened.left_out)
    rules = constraints.constraints_of(table, columns, require, forbid, settings.max_parents)
    searched = rules
    if settings.target is not None:
        searched = constraints.naive_bayes(table, rules, columns.node(settings.target))
    generator = np.random.default_rng([settings.seed, 1])
    filled = filled_at_random(table, generator) if holes else table
    problem = Problem(filled, searched, settings.score, settings.score_prior)
    constraints.require_scores(problem)
    warnings = [*doubts(screened.data), *screened.warnings]
    if origin is not None:
        problem.start = constraints.start_graph(origin.model, columns, problem)
        warnings += _unused_arcs(origin, problem)
    with Interruption() as interruption:
        if holes:
            problem = refilled(problem, table, generator, interruption)
        incomplete = table if holes else None
        found = find(problem, settings, interruption, lambda done: progress(done, 1), incomplete)
        found = found._replace(graphs=list(map(arrangement.restored_arcs, found.graphs)))
        label = os.path.basename(data) if isinstance(data, str | os.PathLike) else "a table"
        run = Run(
            label,
            screened.data,
            arrangement.restored_data(problem.data),
            screened.left_out,
            holes,
            dropped,
            arrangement.restored_constraints(searched),
            settings,
            found,
        )
        try:
            learned = Learned(run, warnings, interruption.check)
        except Interrupted:  # in the final EM, which an interrupted run does without
            run = run._replace(found=found._replace(interrupted=True))
            learned = Learned(run, warnings, interruption.check)
        if out is not None:
            learned.save(out)
    return learned


def _require_destination(out: str, settings: Settings, origin: Program | None) -> None:
    """What would stop the result from being written is better found before the search."""
    folder = os.path.dirname(os.path.normpath(out)) or "."
    if not os.path.isdir(folder):
        raise GbnError(f"there is no folder {folder}", hint="make it, or write somewhere else")
    if settings.ensemble:
        from gbndsl.learning.manifest import require_writable

        if has_gbn_suffix(out):
            raise GbnError("an ensemble is a folder, not one .gbn file", hint="drop the .gbn")
        require_writable(manifest_of(out))
        return
    if os.path.isdir(out):
        raise GbnError(f"{out} is a folder", hint="name a .gbn file, or ask for an --ensemble")
    if not has_gbn_suffix(out):
        from gbndsl import formats

        if not formats.handles(out):
            raise GbnError(f"{out} names no format of network", hint="end the name with .gbn")
    if origin:
        require_apart(out, *origin.dependencies)


def _read(
    source: TableSource, types: Mapping[Any, str], origin: Program | None, **options: Any
) -> Screened:
    """The nodes of a network to start from keep their kinds and their states."""
    chosen = {normalise(header_text(name).strip()): kind for name, kind in types.items()}
    if origin is not None:
        kinds = np.where(origin.model.cardinalities > 0, "discrete", "gaussian").tolist()
        chosen = dict(zip(origin.model.names, kinds, strict=True)) | chosen
    warnings: list[Diagnostic] = []
    table = read_dataset(source, types=chosen, warn=warnings.append, **options)
    screened = screen(table if origin is None else with_states_of(table, origin.model), chosen)
    ignored = {name: "is ignored" for name, kind in chosen.items() if kind == "ignore"}
    warnings += screened.warnings
    return screened._replace(left_out=ignored | screened.left_out, warnings=warnings)


def _complete_rows(screened: Screened) -> tuple[Screened, int]:
    table: DataSet = screened.data
    complete = ~np.logical_or.reduce([absent(column) for column in table.columns])
    if complete.sum() < FEWEST_ROWS:
        raise GbnError(
            f"only {complete.sum()} of the {table.row_count:,} rows have every cell",
            hint="leave out --drop-incomplete, or --ignore the emptiest columns",
        )
    return screened._replace(data=table.take(complete)), int((~complete).sum())


def _unused_arcs(origin: Program, problem: Problem) -> list[Diagnostic]:
    model, names = origin.model, problem.data.names
    kept = {(names[parent], names[child]) for child, parent in np.argwhere(problem.first_graph)}
    arcs = zip(model.dag.parents, model.dag.children, strict=True)
    lost = sum((model.names[parent], model.names[child]) not in kept for parent, child in arcs)
    message = f"the search starts without {counted(lost, 'arc')} of {origin.path}"
    hint = "the constraints or the data rule them out"
    return [Diagnostic(message, hint=hint, severity="warning")] if lost else []
