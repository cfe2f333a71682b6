"""The one validator: a draft from any origin becomes a network, or a list of its mistakes."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

from gbndsl.compiler.lowering.columns import Columns, DeclaredNames
from gbndsl.compiler.lowering.gaussian_block import check_means, lower_equations
from gbndsl.compiler.lowering.mistakes import DraftMistakes, in_reading_order
from gbndsl.core.diagnostics import Diagnostic, GbnError, errors_among
from gbndsl.core.sources import collector_paused
from gbndsl.model import Model
from gbndsl.model.draft import Draft


class Lowered(NamedTuple):
    """With an error among `diagnostics`, `model` is a valid stand-in with the same names.

    `broken_names` are then the nodes whose states or parents it may have wrong.
    """

    model: Model
    diagnostics: list[Diagnostic]
    broken_names: frozenset[str]


@collector_paused()
def lower(draft: Draft, *, allow_unknown: bool = False) -> Lowered:
    """With `allow_unknown`, numbers that are NaN stay so, for fitting to fill in."""
    columns, mistakes = Columns(draft.parts), DraftMistakes(allow_unknown)
    model = _build(draft, columns, DeclaredNames(draft, columns, mistakes), mistakes)
    diagnostics = in_reading_order([*draft.warnings, *mistakes.diagnostics()])
    return Lowered(model, diagnostics, frozenset(mistakes.broken))


def valid_model(draft: Draft) -> Model:
    """The network, or a GbnError that holds every mistake."""
    model, diagnostics, _ = lower(draft)
    if errors := errors_among(diagnostics):
        raise GbnError(errors)
    return model


def _build(draft: Draft, columns: Columns, scope: DeclaredNames, mistakes: DraftMistakes) -> Model:
    gaussian, nodes, arcs = lower_equations(columns, scope, mistakes)
    varying = bool(columns.varying_nodes or columns.varying_arcs)
    if not varying:
        gaussian = check_means(gaussian, lambda at: columns.locate_node(int(nodes[at])), mistakes)
        if not columns.tables:
            return Model.of(gaussian)
    from gbndsl.compiler.lowering.discrete_block import lower_tables

    discrete = lower_tables(columns, scope, mistakes)
    if not varying and not len(gaussian):
        return Model.of(discrete)
    from gbndsl.compiler.lowering.switches import lower_switches

    gaussian, switches = lower_switches(columns, scope, discrete, (gaussian, nodes, arcs), mistakes)
    if varying:
        gaussian = check_means(gaussian, lambda at: columns.locate_node(int(nodes[at])), mistakes)
    names = list(compress(columns.names, scope.kept.tolist()))
    return Model(names, discrete, gaussian, switches)
