"""What `learn` returns: the fitted network or ensemble, and an account of how it was found."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gbndsl.api.answers import Answer
from gbndsl.api.networks import Network, network_of
from gbndsl.api.spec import FilePath, Spec
from gbndsl.diagnostics import Diagnostic
from gbndsl.frontend.program import Program
from gbndsl.frontend.writer import write_model
from gbndsl.graph.equivalence import reversible_arcs
from gbndsl.learning.building import fit_graph, imposed_arcs
from gbndsl.learning.learner import Found
from gbndsl.learning.problem import Constraints
from gbndsl.learning.regression_scores import EXACT
from gbndsl.learning.scorer import SCORES
from gbndsl.learning.settings import SEARCHES, Settings
from gbndsl.model import Model, Result, Table
from gbndsl.model.dataset import DataSet
from gbndsl.model.parts import Parts
from gbndsl.names import and_more, counted, spell_list, spell_state
from gbndsl.sources import write_text
from gbndsl.sources.listing import has_gbn_suffix

if TYPE_CHECKING:
    from gbndsl.api.ensemble_model import Ensemble

_UNSETTLED = "the data does not settle this direction"
_STATES_SHOWN = 6


class Run(NamedTuple):
    label: str
    data: DataSet
    filled: DataSet
    left_out: Mapping[str, str]
    missing_cells: int
    dropped_rows: int
    constraints: Constraints
    settings: Settings
    found: Found

    @property
    def is_fitted_by_em(self) -> bool:
        """EM can take long: too long to repeat for each member, or to wait for after Ctrl-C."""
        return not (self.settings.ensemble or self.found.interrupted)


class Learned(Answer):
    """Prints the column types and the arcs. For an ensemble, `network` is its best member."""

    def __init__(
        self, run: Run, warnings: Sequence[Diagnostic], on_iteration: Callable[[int], None]
    ) -> None:
        self._run = run
        self.score = run.found.scores[0]
        self.interrupted = run.found.interrupted
        self._about = tuple(self._account())
        graphs = {graph.tobytes(): graph for graph in run.found.graphs}
        rows = run.data if run.is_fitted_by_em else run.filled
        fits = {
            key: fit_graph(rows, arcs, run.settings.prior, on_iteration)
            for key, arcs in graphs.items()
        }
        self._models = [fits[graph.tobytes()].model for graph in run.found.graphs]
        self.network: Network = network_of(self._models[0])
        self.ensemble = self._ensemble() if run.settings.ensemble else None
        self.warnings = (*warnings, *_exact_functions(self._models[0], run.data))
        if not all(each.converged for each in fits.values()):
            message = "the fit to the incomplete rows did not converge, so its numbers are rough"
            hint = "--ignore the emptiest or computed columns, or give --drop-incomplete"
            self.warnings += (Diagnostic(message, hint=hint, severity="warning"),)
        if self.interrupted:
            message = "interrupted: this is the best found so far"
            hint = "run it to the end for a result that the seed reproduces"
            self.warnings += (Diagnostic(message, hint=hint, severity="warning"),)
        super().__init__(self._result())
        no_rows = run.data.take(np.arange(0))  # the user's data must not travel in a pickle
        self._run = run._replace(data=no_rows, filled=no_rows)

    @cached_property
    def unsettled_arcs(self) -> list[tuple[str, str]]:
        """The arcs that an equivalent network has the other way round."""
        names = self._run.data.names
        return [(names[parent], names[child]) for parent, child in self._unsettled(self._models[0])]

    def to_text(self) -> str:
        return self._text(self._models[0], self.score)

    def save(self, path: FilePath) -> None:
        """A file in the format that its name asks for or, for an ensemble, a folder."""
        if self.ensemble is not None:
            self.ensemble.save(path)
        elif has_gbn_suffix(path):
            write_text(path, self.to_text())
        else:
            self.warnings += tuple(self.network.save(path))

    def _unsettled(self, model: Model) -> list[tuple[int, int]]:
        dag = model.dag
        marks = reversible_arcs(dag, imposed_arcs(dag, self._run.constraints))
        return list(zip(dag.parents[marks].tolist(), dag.children[marks].tolist(), strict=True))

    def _text(self, model: Model, score: float) -> str:
        comments = dict.fromkeys(self._unsettled(model), _UNSETTLED)
        header = [*self._about, self._scored(model, score)]
        return write_model(model, header=header, arc_comments=comments)

    def _scored(self, model: Model, score: float) -> str:
        settings = self._run.settings
        prior = f" (prior {settings.score_prior:g})" if settings.score_prior else ""
        arcs = counted(model.dag.arc_count, "arc")
        return f"{SCORES[settings.score].title}{prior} {score:.3f}, with {arcs}."

    def _account(self) -> Iterator[str]:
        run = self._run
        method = SEARCHES[run.found.search]
        if run.settings.ensemble == "bootstrap":
            method += " on bootstrap samples"
        rows = counted(run.data.row_count, "row")
        yield f"Learned from {rows} of {run.label} by {method}, seed {run.settings.seed}."
        if run.missing_cells:
            cells = counted(run.missing_cells, "missing cell")
            fit = "the fit is by EM" if run.is_fitted_by_em else "the fit uses them too"
            yield f"For the search and its score, values were drawn for {cells}; {fit}."
        if run.dropped_rows:
            yield f"Left out, as asked, for missing cells: {counted(run.dropped_rows, 'row')}."
        if self.interrupted:
            yield "The search was interrupted: this is the best found so far."

    def _ensemble(self) -> Ensemble:
        from gbndsl.api.ensemble_model import Ensemble
        from gbndsl.learning.combination import error_record

        run, models = self._run, self._models
        votes = run.settings.combine == "vote"
        return Ensemble(
            [Spec(Program(f"<member {k}>", model)) for k, model in enumerate(models, 1)],
            [error_record(model, run.data) for model in models] if votes else (),
            self._about,
            list(map(self._text, models, run.found.scores)),
        )

    def _result(self) -> Result:
        run, best = self._run, self._scored(self._models[0], self.score)
        if self.ensemble is None:
            table = _arcs_table(self._models[0], run.constraints)
        else:
            table = self.ensemble.arcs
            best = f"{counted(len(self._models), 'member')}; the best has {best}"
        facts = {
            "score": self.score,
            "score_type": run.settings.score,
            "search": run.found.search,
            "rows_used": run.data.row_count,
            "missing_cells": run.missing_cells,
            "interrupted": self.interrupted,
        }
        tables = {"columns": _columns_table(run), "arcs": table}
        return Result("learn", "learn", tables=tables, facts=facts, notes=(*self._about, best))


def _arcs_table(model: Model, constraints: Constraints) -> Table:
    dag, imposed = model.dag, imposed_arcs(model.dag, constraints)
    directions = np.where(reversible_arcs(dag, imposed), "not settled", "settled")
    return Table(
        {
            "from": [model.names[node] for node in dag.parents],
            "to": [model.names[node] for node in dag.children],
            "direction": np.where(imposed, "imposed", directions),
        }
    )


def _columns_table(run: Run) -> Table:
    def listed(states: tuple[str, ...]) -> str:
        more = and_more(len(states) - _STATES_SHOWN)
        return ", ".join(map(spell_state, states[:_STATES_SHOWN])) + more

    data, left_out = run.data, run.left_out
    kinds = ["discrete" if states else "gaussian" for states in data.states]
    columns = {"column": [*data.names, *left_out], "type": kinds + ["left out"] * len(left_out)}
    if any(data.states):
        columns["states"] = [*map(listed, data.states), *[""] * len(left_out)]
    return Table(columns)


def _exact_functions(model: Model, data: DataSet) -> Iterator[Diagnostic]:
    _, part, switched = Parts.of(model)
    exact = []
    for node in np.flatnonzero(np.diff(part.dag.starts)).tolist():
        column = data.columns[model.index[part.names[node]]]
        spread = np.fmax.reduce(column) / 2 - np.fmin.reduce(column) / 2
        if node not in switched and part.variances[node] ** 0.5 <= EXACT**0.5 * spread:
            exact.append(part.names[node])
    if exact:
        yield Diagnostic(
            f"these nodes are exact linear functions of their parents: {spell_list(exact)}",
            hint="if a column was computed from others, --ignore it or --require the arcs into it",
            severity="warning",
        )
