"""bnlearn's fitted networks (bn.fit): discrete, ordinal, Gaussian and conditional Gaussian.

Nodes are known by their fields, since classes may be missing. Spreads are standard deviations.
R's arrays vary their first axis fastest, and every axis is matched by its labels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from gbndsl.core.arrays import Floats
from gbndsl.core.diagnostics import Diagnostic, GbnError, whole_file
from gbndsl.core.names import counted, normalise, spell, spell_conditions, spell_list
from gbndsl.io.formats.declarations import DeclaredFamily, DraftAssembly, Node, Variable
from gbndsl.io.formats.r_objects import NOTHING, RObject, read_objects
from gbndsl.model.discrete import require_table_size
from gbndsl.model.draft import Draft

_SAVE = 'save one fitted network: saveRDS(bn.fit(dag, data), "network.rds")'

Fields = dict[str, RObject]


def read(data: bytes, path: str) -> Draft:
    name, network = _only_network(read_objects(data))
    span, assembly = whole_file(path), DraftAssembly(unseen_rows=True)
    nodes = [(name, node.members) for name, node in zip(network.names, network.values, strict=True)]
    for node, fields in nodes:
        assembly.declare(node, _axes(node, fields["prob"])[0] if "prob" in fields else None, span)
    for node, fields in nodes:
        build = (
            partial(_table, fields) if "prob" in fields else partial(_gaussian, assembly, fields)
        )
        assembly.define([node, *fields["parents"].strings], span, build)
    return assembly.draft(name, _SAVE)


def _only_network(objects: dict[str, RObject]) -> tuple[str, RObject]:
    fitted = {name: each for name, each in objects.items() if _is_fitted(each)} or {
        f"{name}${key}" if name else key: each
        for name, holder in objects.items()
        if holder.kind == "list"
        for key, each in zip(holder.names or map(str, range(1, 2**31)), holder.values, strict=False)
        if _is_fitted(each)
    }
    if len(fitted) == 1:
        return fitted.popitem()
    if fitted:
        problem = f"this file holds {len(fitted):,} fitted networks: {spell_list(fitted)}"
    elif any({"nodes", "arcs"} <= each.members.keys() for each in objects.values()):
        problem = "this file holds a network's structure (a bn), with no parameters"
    else:
        held = spell_list(name for name in objects if name)
        problem = "this file holds no network fitted by bnlearn" + (
            f", only {held}" if held else ""
        )
    raise GbnError(problem, hint=_SAVE)


def _is_fitted(network: RObject) -> bool:
    if network.kind != "list" or not network.values:
        return False
    fields = (node.members.keys() for node in network.values)
    return all(
        "parents" in keys and not keys.isdisjoint(("prob", "coefficients")) for keys in fields
    ) and len(network.names) == len(network.values)


def _axes(node: str, table: RObject) -> list[list[str]]:
    """The labels along each axis of an array, or of a named vector."""
    labels = table.attribute("dimnames")
    axes = [each.strings for each in labels.values] if labels.kind == "list" else [table.names]
    if not axes or math.prod(map(len, axes)) != len(table.values):
        raise _malformed(node, "a table that does not label its states")
    return axes


def _table(fields: Fields, family: DeclaredFamily) -> Node:
    table, name = fields["prob"], family.child.name
    require_table_size(name, family.shape)
    own, *axes = _axes(name, table)
    if len(axes) != len(family.parents):
        raise _malformed(name, "a table without one dimension for each parent")
    values = _numbers(name, table).reshape([len(each) for each in reversed([own, *axes])]).T
    titles = table.attribute("dimnames").names[1:]
    return family.node(_aligned(name, np.moveaxis(values, 0, -1), titles, axes, family.parents))


def _aligned(
    node: str, values: Floats, titles: list[str], axes: list[list[str]], parents: Sequence[Variable]
) -> Floats:
    """The array with its leading axes in the order of `parents`, and of their states."""
    order = _positions([parent.name for parent in parents], titles) or list(range(len(parents)))
    values = values.transpose([*order, values.ndim - 1])
    for axis, (parent, source) in enumerate(zip(parents, order, strict=True)):
        if tuple(axes[source]) != parent.states:
            states = _positions(parent.states, axes[source])
            if states is None:
                raise _malformed(node, f"other states for {spell(parent.name)} than that node has")
            values = values.take(states, axis)
    return np.ascontiguousarray(values)


def _positions(wanted: Sequence[str], labels: Sequence[str]) -> list[int] | None:
    """Where each wanted label is, if the two are the same but for their order."""
    index = {normalise(label): position for position, label in enumerate(labels)}
    same = len(index) == len(labels) == len(wanted) and index.keys() == set(wanted)
    return [index[label] for label in wanted] if same else None


def _gaussian(assembly: DraftAssembly, fields: Fields, family: DeclaredFamily) -> Node:
    name, coefficients = family.child.name, fields["coefficients"]
    discrete = [parent for parent in family.parents if parent.states]
    gaussian = [parent.name for parent in family.parents if not parent.states]
    require_table_size(name, [*(len(parent.states) for parent in discrete), 1])
    levels = fields.get("dlevels", NOTHING)
    axes = [each.strings for each in levels.values] if levels.kind == "list" else []
    rows = math.prod(map(len, axes))
    terms, spreads = _numbers(name, coefficients), _numbers(name, fields.get("sd", NOTHING))
    if (len(axes), len(spreads), len(terms)) != (len(discrete), rows, rows * (len(gaussian) + 1)):
        raise _malformed(name, "coefficients or standard deviations that do not fit its parents")
    terms = terms.reshape(rows, len(gaussian) + 1)[:, _term_order(name, coefficients, gaussian)]
    numbers = np.column_stack([terms, spreads]).T
    numbers = numbers.reshape(len(numbers), *(len(each) for each in reversed(axes))).T
    numbers = _aligned(name, numbers, levels.names, axes, discrete)
    _resolve_missing(numbers, assembly, family, discrete)
    return family.switched(numbers[..., 0], numbers[..., 1:-1], numbers[..., -1], by_sd=True)


def _term_order(node: str, coefficients: RObject, parents: list[str]) -> list[int]:
    dimensions = coefficients.attribute("dimnames")
    labelled = dimensions.kind == "list" and dimensions.values
    labels = dimensions.values[0].strings if labelled else coefficients.names
    if not labels:
        return list(range(len(parents) + 1))
    wanted = ["(Intercept)", *parents]
    # lm() puts backquotes round names that are not identifiers.
    order = _positions(wanted, labels) or _positions(wanted, [each.strip("`") for each in labels])
    if order is None:
        raise _malformed(node, f"coefficients for {spell_list(labels)}, which are not its parents")
    return order


def _resolve_missing(
    numbers: Floats, assembly: DraftAssembly, family: DeclaredFamily, discrete: list[Variable]
) -> None:
    """An NA coefficient was left out of the regression, so it is 0. Nothing else has a default."""
    missing = np.isnan(numbers)
    unfitted = missing[..., 0] | missing[..., -1]
    if unfitted.any():
        first = np.unravel_index(unfitted.argmax(), unfitted.shape)
        row = spell_conditions(
            (parent.name, parent.states[state])
            for parent, state in zip(discrete, first, strict=True)
        )
        more = int(unfitted.sum()) - 1
        raise GbnError(
            f"{family.name} has no regression, since bnlearn had too little data"
            + (f" for {row}" if row else "")
            + (f" and {counted(more, 'other combination')}" if more else ""),
            hint="drop or merge the unseen levels, or set these parameters in R; "
            "bn.fit(..., replace.unidentifiable = TRUE) sets them to 0",
        )
    if missing.any():
        numbers[missing] = 0
        assembly.warnings.append(
            Diagnostic(
                f"{counted(int(missing.sum()), 'coefficient')} of NA became 0, in {family.name}",
                family.span,
                "bnlearn leaves a parent out of the regression when it is collinear with others",
                severity="warning",
            )
        )


def _numbers(node: str, vector: RObject) -> Floats:
    if vector.kind != "numbers":
        raise _malformed(node, "parameters that are missing or are not numbers")
    with np.errstate(invalid="ignore"):
        values: Floats = vector.values.astype(np.float64)
        values[np.isnan(values)] = np.nan  # R's NA is a signalling NaN
    if vector.values.dtype.kind == "i":
        values[values == -(2**31)] = np.nan
    return values


def _malformed(node: str, problem: str) -> GbnError:
    return GbnError(
        f"{spell(node)} has {problem}", hint="build the network with bn.fit() or custom.fit()"
    )
