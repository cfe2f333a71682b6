"""Checking Gaussian nodes and arcs, and lowering them to matrix form."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress

import numpy as np

from gbndsl.compiler.lowering.columns import Columns, DeclaredNames, Origins, gaussian_into_discrete
from gbndsl.compiler.lowering.mistakes import DraftMistakes, report_cycles
from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import Span
from gbndsl.core.names import spell
from gbndsl.model import GaussianBlock

Describe = Callable[[int], tuple[str, Span | None]]
"""The subject and the place of the number at a position."""

_RESCALE = "change the units, so that the numbers are nearer to 1"


def lower_equations(
    columns: Columns, scope: DeclaredNames, mistakes: DraftMistakes
) -> tuple[GaussianBlock, Origins]:
    _check_all_numbers(columns, mistakes)
    included = scope.kept & ~columns.is_discrete
    nodes = np.flatnonzero(included)
    names = list(compress(columns.names, included.tolist()))
    local = np.cumsum(included) - 1
    parents, children = columns.ends

    def graph(arcs: Ints) -> tuple[Dag, Ints]:
        dag, origin = Dag.from_arcs(len(nodes), local[parents[arcs]], local[children[arcs]])
        return dag, arcs[origin]

    dag, arcs = graph(_usable_arcs(columns, scope, mistakes))
    if dag.find_cycle():
        dag, arcs = graph(arcs[~report_cycles(dag, names, arcs, columns.locate_arc, mistakes)])
    numbers = columns.coefficients[arcs], columns.locations[nodes], columns.spreads[nodes]
    model = GaussianBlock(names, dag, *numbers, columns.by_mean[nodes], columns.by_sd[nodes])
    return model, Origins(nodes, arcs)


def check_finite(numbers: Floats, describe: Describe, mistakes: DraftMistakes) -> None:
    """Report the numbers that are unknown or infinite, and put stand-ins in their place."""
    if np.isfinite(numbers).all():
        return
    infinite, gaps = np.isinf(numbers), np.isnan(numbers)
    for position in mistakes.each(infinite, lambda position: describe(position)[1]):
        subject, span = describe(position)
        mistakes.add(f"{subject} is not finite", span, "numbers go up to about 1.8e308")
    mistakes.unknown(gaps, describe)
    numbers[infinite if mistakes.allow_unknown else infinite | gaps] = 1.0


def check_spreads(
    spreads: Floats, by_sd: Bools, describe: Describe, mistakes: DraftMistakes
) -> None:
    check_finite(spreads, describe, mistakes)
    with np.errstate(over="ignore", under="ignore"):
        variances = np.where(by_sd, spreads * spreads, spreads)
    positive = spreads > 0
    faults = (
        (spreads < 0, "is negative", "use 0 for an exact function of the parents, or more"),
        (positive & np.isinf(variances), "is so large that its square overflows", _RESCALE),
        (positive & (variances == 0), "is so small that its square is lost", _RESCALE),
    )
    for wrong, fault, hint in faults:
        for position in mistakes.each(wrong, lambda position: describe(position)[1]):
            subject, span = describe(position)
            mistakes.add(f"{subject} {fault}", span, hint)
        spreads[wrong] = 1.0


def check_means(
    model: GaussianBlock, locate: Callable[[int], Span | None], mistakes: DraftMistakes
) -> GaussianBlock:
    """Report each node at which a mean or an intercept first overflows."""
    wrong = ~(np.isfinite(model.means) & np.isfinite(model.intercepts))
    if not wrong.any():
        return model
    dag = model.dag
    excused = np.isnan(model.locations)
    excused[dag.children[np.isnan(model.coefficients)]] = True
    excused[dag.children[~np.isfinite(model.means)[dag.parents]]] = True
    if not (wrong & ~excused).any():
        return model
    for node in mistakes.each(wrong & ~excused, locate):
        derived = "intercept" if model.by_mean[node] else "mean"
        mistakes.add(
            f"the {derived} of {spell(model.names[node])} overflows: "
            "the means of its parents times their coefficients pass 1.8e308",
            locate(node),
            _RESCALE,
        )
    return model.replace(locations=np.zeros(len(model)))


def location_subject(columns: Columns, node: int) -> str:
    return f"the {'mean' if columns.by_mean[node] else 'intercept'} of {spell(columns.names[node])}"


def spread_subject(columns: Columns, node: int) -> str:
    return f"the {'sd' if columns.by_sd[node] else 'variance'} of {spell(columns.names[node])}"


def coefficient_subject(columns: Columns, arc: int) -> str:
    return f"the coefficient of {columns.spell_arc(arc)}"


def _check_all_numbers(columns: Columns, mistakes: DraftMistakes) -> None:
    check_finite(
        columns.locations,
        lambda node: (location_subject(columns, node), columns.locate_node(node, "location")),
        mistakes,
    )
    written = columns.spreads.copy()
    check_spreads(
        columns.spreads,
        columns.by_sd,
        lambda node: (spread_subject(columns, node), columns.locate_node(node, "spread")),
        mistakes,
    )
    repaired = (written != columns.spreads) & ~np.isnan(columns.spreads)
    mistakes.broken.update(columns.names[node] for node in np.flatnonzero(repaired).tolist())
    # An arc with a discrete end is wrong as a whole, whether or not it has a number.
    discrete = np.append(columns.is_discrete, False)
    columns.coefficients[discrete[columns.ends[0]] | discrete[columns.ends[1]]] = 0.0
    check_finite(
        columns.coefficients,
        lambda arc: (coefficient_subject(columns, arc), columns.locate_arc(arc, "coefficient")),
        mistakes,
    )


def _usable_arcs(columns: Columns, scope: DeclaredNames, mistakes: DraftMistakes) -> Ints:
    """The arcs that join two different Gaussian nodes, each once."""
    parents, children = columns.ends
    _report_unknown_ends(columns, scope, mistakes)
    usable = (parents >= 0) & (children >= 0)
    if columns.tables:
        discrete = usable & (columns.is_discrete[parents] | columns.is_discrete[children])
        for arc in mistakes.each(discrete, columns.locate_arc):
            _report_discrete_end(columns, arc, scope, mistakes)
        usable &= ~discrete
    loops = usable & (parents == children)
    for arc in mistakes.each(loops, columns.locate_arc):
        mistakes.add(
            f"{spell(columns.arc_names(arc)[0])} cannot be its own parent",
            columns.locate_arc(arc),
            "remove the arc, or correct one of its ends",
        )
    mistakes.broken.update(columns.names[at] for at in children[~usable & (children >= 0)].tolist())
    mistakes.broken.update(
        columns.names[at] for at in parents[~usable & (children < 0) & (parents >= 0)].tolist()
    )
    return _without_repeats(columns, np.flatnonzero(usable & ~loops), mistakes)


def _report_unknown_ends(columns: Columns, scope: DeclaredNames, mistakes: DraftMistakes) -> None:
    for end, field in enumerate(("parent", "child")):
        unknown = columns.ends[end] < 0
        names = {arc: columns.arc_names(arc)[end] for arc in np.flatnonzero(unknown).tolist()}
        unknown[unknown] = [not scope.is_excused(name) for name in names.values()]
        for arc in mistakes.each(unknown, columns.locate_arc):
            scope.report_unknown(names[arc], columns.locate_arc(arc, field))


def _report_discrete_end(
    columns: Columns, arc: int, scope: DeclaredNames, mistakes: DraftMistakes
) -> None:
    (parent, child), span = columns.arc_names(arc), columns.locate_arc(arc)
    if scope.repeated & {parent, child}:
        return
    if columns.index[parent] not in columns.tables:
        mistakes.add(*gaussian_into_discrete(parent, child, span))
        return
    states = " [...]" if columns.index[child] in columns.tables else ""
    mistakes.add(
        f"{spell(parent)} is discrete, and `arc` joins only Gaussian nodes",
        span,
        f"name it in the child: `node {spell(child)}{states} given {spell(parent)} {{ ... }}`, "
        "with a row for each of its states",
    )


def _without_repeats(columns: Columns, arcs: Ints, mistakes: DraftMistakes) -> Ints:
    parents, children = columns.ends
    keys = children[arcs] * len(columns.names) + parents[arcs]
    if np.diff(np.sort(keys)).all():
        return arcs
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    first = arcs[firsts[groups]]
    for at in mistakes.each(first != arcs, lambda at: columns.locate_arc(int(arcs[at]))):
        arc = int(arcs[at])
        mistakes.twice(
            f"the arc {columns.spell_arc(arc)} is declared twice",
            columns.locate_arc(arc),
            columns.locate_arc(int(first[at])),
            "keep one of the two",
        )
    distinct: Ints = arcs[first == arcs]
    return distinct
