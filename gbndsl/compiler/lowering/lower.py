"""The one validator: a draft from any origin becomes a network, or a list of its mistakes."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

import numpy as np

from gbndsl.compiler.lowering.columns import Columns, DeclaredNames, Origins
from gbndsl.compiler.lowering.discrete_block import lower_tables
from gbndsl.compiler.lowering.gaussian_block import check_means, lower_equations, lower_switches
from gbndsl.compiler.lowering.mistakes import DraftMistakes, in_reading_order
from gbndsl.compiler.lowering.places import Places
from gbndsl.core.diagnostics import Diagnostic, GbnError, errors_among
from gbndsl.core.sources import collector_paused
from gbndsl.model import Model
from gbndsl.model.draft import Draft
from gbndsl.model.network import NO_DISCRETE_NODES, Switch


class Lowered(NamedTuple):
    """With an error among `diagnostics`, `model` is a valid stand-in with the same names.

    `broken_names` are then the nodes whose states or parents it may have wrong.
    """

    model: Model
    diagnostics: list[Diagnostic]
    broken_names: frozenset[str]
    places: Places


@collector_paused()
def lower(draft: Draft, *, allow_unknown: bool = False) -> Lowered:
    """With `allow_unknown`, numbers that are NaN stay so, for fitting to fill in."""
    columns, mistakes = Columns(draft.parts), DraftMistakes(allow_unknown)
    names = DeclaredNames(draft, columns, mistakes)
    model, origins = _build(columns, names, mistakes)
    if len(draft.definitions):
        defined = np.isin(origins.nodes, draft.definitions)
        model = model.with_blocks(gaussian=model.gaussian.replace(definitions=defined))
    if draft.general or draft.correlations:
        from gbndsl.compiler.lowering.general import lower_general

        model = lower_general(model, draft, columns, names, mistakes)
    diagnostics = in_reading_order([*draft.warnings, *mistakes.diagnostics()])
    places = Places(model, columns, origins, draft, is_sound=not errors_among(diagnostics))
    return Lowered(model, diagnostics, frozenset(mistakes.broken), places)


def valid_model(draft: Draft) -> Model:
    """The network, or a GbnError that holds every mistake."""
    model, diagnostics, *_ = lower(draft)
    if errors := errors_among(diagnostics):
        raise GbnError(errors)
    return model


def _build(
    columns: Columns, scope: DeclaredNames, mistakes: DraftMistakes
) -> tuple[Model, Origins]:
    gaussian, origins = lower_equations(columns, scope, mistakes)
    discrete = lower_tables(columns, scope, mistakes) if columns.tables else NO_DISCRETE_NODES
    switches: dict[int, Switch] = {}
    if columns.varying_nodes or columns.varying_arcs:
        gaussian, switches = lower_switches(columns, scope, discrete, gaussian, origins, mistakes)
    gaussian = check_means(
        gaussian, lambda node: columns.locate_node(int(origins.nodes[node])), mistakes
    )
    names = compress(columns.names, scope.kept.tolist()) if discrete else gaussian.names
    return Model(tuple(names), discrete, gaussian, switches), origins
