"""The one validator: a draft from any origin becomes a network, or a list of its mistakes."""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

from gbndsl.diagnostics import Diagnostic, GbnError, errors_among
from gbndsl.ir.columns import Columns
from gbndsl.ir.draft import Draft
from gbndsl.ir.equations import check_means, lower_equations
from gbndsl.ir.mistakes import Mistakes, in_reading_order
from gbndsl.ir.scope import Scope
from gbndsl.model import Model
from gbndsl.sources.collector import collector_paused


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
    columns, mistakes = Columns(draft.parts), Mistakes(allow_unknown)
    model = _build(draft, columns, Scope(draft, columns, mistakes), mistakes)
    diagnostics = in_reading_order([*draft.warnings, *mistakes.diagnostics()])
    return Lowered(model, diagnostics, frozenset(mistakes.broken))


def valid_model(draft: Draft) -> Model:
    """The network, or a GbnError that holds every mistake."""
    model, diagnostics, _ = lower(draft)
    if errors := errors_among(diagnostics):
        raise GbnError(errors)
    return model


def _build(draft: Draft, columns: Columns, scope: Scope, mistakes: Mistakes) -> Model:
    gaussian, nodes, arcs = lower_equations(columns, scope, mistakes)
    varying = bool(columns.varying_nodes or columns.varying_arcs)
    if not varying:
        gaussian = check_means(gaussian, lambda at: columns.locate_node(int(nodes[at])), mistakes)
        if not columns.tables:
            return gaussian
    from gbndsl.ir.tables import lower_tables

    discrete = lower_tables(columns, scope, mistakes)
    if not varying and not len(gaussian):
        return discrete
    from gbndsl.ir.switches import lower_switches
    from gbndsl.model.mixed import MixedModel

    gaussian, switches = lower_switches(columns, scope, discrete, (gaussian, nodes, arcs), mistakes)
    if varying:
        gaussian = check_means(gaussian, lambda at: columns.locate_node(int(nodes[at])), mistakes)
    if not len(discrete):
        return gaussian
    names = list(compress(columns.names, scope.kept.tolist()))
    return MixedModel(names, discrete, gaussian, switches)
