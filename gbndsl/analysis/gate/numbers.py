"""Changes to the numbers of Gaussian nodes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gbndsl.analysis.gate.records import Change
from gbndsl.analysis.gate.rounding import in_forms_of, same
from gbndsl.analysis.gate.rows import RowMatching
from gbndsl.analysis.gate.versions import Versions
from gbndsl.core.arrays import Floats, indices
from gbndsl.core.dag import matching_arcs
from gbndsl.model import Model
from gbndsl.model.entries import Entry, Kind


def equation_changes(versions: Versions) -> Iterator[Change]:
    before, after = versions.before, versions.after
    names = [name for name in versions.shared if name in after.gaussian.index]
    switched = {part.gaussian.names[node] for part in (before, after) for node in part.switches}
    yield from _plain_changes(versions, [name for name in names if name not in switched])
    for name in (name for name in names if name in switched):
        yield from _switched_changes(versions, name)


def parameter_change(versions: Versions, parameter: Entry, old: float, new: float) -> Change:
    model = versions.after
    kind, _, subject = parameter.label(model).partition(" ")
    kind = "coefficient" if parameter.kind == Kind.ARC else kind
    name = model.names[parameter.node]
    parent = model.names[parameter.parent] if parameter.parent >= 0 else None
    span = versions.place(parameter)
    return Change(
        kind, subject, name, float(old), float(new), span, parent=parent, row=parameter.row
    )


def _plain_changes(versions: Versions, names: list[str]) -> Iterator[Change]:
    before, after = versions.before.gaussian, versions.after.gaussian
    theirs, ours = (indices(map(model.index.__getitem__, names)) for model in (before, after))
    whole = np.flatnonzero(versions.after.cardinalities == 0).tolist()
    locations, spreads = in_forms_of(before, theirs, after, ours)
    for was, becomes, forms, kinds in (
        (locations, after.locations, after.by_mean, (Kind.INTERCEPT, Kind.MEAN)),
        (spreads, after.spreads, after.by_sd, (Kind.VARIANCE, Kind.SD)),
    ):
        for position in np.flatnonzero(was != becomes[ours]).tolist():
            node = ours[position]
            parameter = Entry(kinds[int(forms[node])], whole[node])
            yield parameter_change(versions, parameter, was[position], becomes[node])
    now = np.array([after.index.get(name, -1) for name in before.names], dtype=np.int64)
    dag = after.dag
    match = matching_arcs(
        dag.parents, dag.children, now[before.dag.parents], now[before.dag.children]
    )
    arcs = np.flatnonzero((match >= 0) & np.isin(dag.children, ours))
    for arc in arcs[~same(before.coefficients[match[arcs]], after.coefficients[arcs])].tolist():
        parameter = Entry(Kind.ARC, whole[dag.children[arc]], whole[dag.parents[arc]])
        was_value = before.coefficients[match[arc]]
        yield parameter_change(versions, parameter, was_value, after.coefficients[arc])


def _switched_changes(versions: Versions, name: str) -> Iterator[Change]:
    """Row by row, unless a discrete parent went, when the rows have no counterpart."""
    model = versions.after
    node = model.index[name]
    layout = RowMatching.between(versions, node)
    if layout is None:
        return
    gaussian, switches = model.gaussian, model.switches
    by_sd = bool(gaussian.by_sd[gaussian.index[name]])
    earlier, later = (
        numbers_by_row(versions.before, name, by_sd),
        numbers_by_row(model, name, by_sd),
    )
    for key in (key for key in later if key in earlier):
        was, becomes = layout.old_rows(earlier[key]), later[key].reshape(-1)[layout.rows]
        kind, parent = key[0], model.index.get(key[1], -1) if key[0] == Kind.ARC else -1
        changed = np.flatnonzero(~same(was, becomes)).tolist()
        alike = (
            len(changed) == len(was) and not np.ptp(was) and not np.ptp(becomes) if changed else 0
        )
        for position in changed[:1] if alike else changed:
            row = int(layout.rows[position]) if gaussian.index[name] in switches else -1
            parameter = Entry(kind, node, parent, -1 if alike else row)
            change = parameter_change(versions, parameter, was[position], becomes[position])
            yield change._replace(span=versions.place(parameter._replace(row=row)))


def numbers_by_row(model: Model, name: str, by_sd: bool) -> dict[tuple[Kind, str], Floats]:
    """Each of a node's numbers, with an axis for each discrete parent."""
    gaussian, switches = model.gaussian, model.switches
    node = gaussian.index[name]
    if node in switches:
        _, intercepts, coefficients, spreads = switches[node]
    else:
        intercepts, spreads = np.array(gaussian.intercepts[node]), np.array(gaussian.spreads[node])
        coefficients = gaussian.coefficients[gaussian.dag.arcs_into(node)]
    if by_sd != gaussian.by_sd[node]:
        spreads = np.sqrt(spreads) if by_sd else spreads**2
    columns = {(Kind.INTERCEPT, ""): intercepts, (Kind.SD if by_sd else Kind.VARIANCE, ""): spreads}
    for position, parent in enumerate(gaussian.dag.parents_of(node).tolist()):
        columns[Kind.ARC, gaussian.names[parent]] = coefficients[..., position]
    return columns
