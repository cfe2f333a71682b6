"""Writes Hugin's NET language, which holds discrete, Gaussian and mixed networks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gbndsl.diagnostics import Diagnostic
from gbndsl.formats.equations import require_in_range
from gbndsl.formats.numbers import spell_rows
from gbndsl.formats.renaming import identifier, renamed, visible
from gbndsl.model import GaussianModel, Model
from gbndsl.model.discrete import DiscreteModel
from gbndsl.model.mixed import MixedModel, Switch

_RESERVED = frozenset(
    {"net", "node", "potential", "discrete", "continuous", "decision", "utility", "function"}
    | {"class", "instance", "temporal", "normal", "data", "states"}
)


def write(model: Model, name: str) -> tuple[str, list[Diagnostic]]:
    """A node whose name has to change keeps the original as its label."""
    nodes, states, warnings = renamed(model, "Hugin's NET", _node_name, _string)
    lines = ["net", "{", *([f'  name = "{_string(name)}";'] if name else []), "}"]
    for original, node, own in zip(model.names, nodes, states, strict=True):
        lines += [f"node {node}" if own else f"continuous node {node}", "{"]
        lines += [f'  label = "{_string(original)}";'] if original != node else []
        lines += ['  states = ( "' + '" "'.join(own) + '" );', "}"] if own else ["}"]
    for index, node in enumerate(nodes):
        parents = model.dag.parents_of(index).tolist()
        given = "".join(f" {nodes[parent]}" for parent in parents)
        shape = [len(states[parent]) for parent in parents if states[parent]]
        rows = _rows(model, index, [nodes[parent] for parent in parents if not states[parent]])
        lines += [f"potential ( {node}{' |' if given else ''}{given} )", "{"]
        lines += [f"  data = {_nested(rows, shape)};", "}"]
    return "\n".join([*lines, ""]), warnings


def _node_name(name: str) -> str:
    name = identifier(name)
    return f"{name}_" if name in _RESERVED else name


def _string(text: str) -> str:
    """Readers disagree on escapes, so none is written."""
    return visible(text).replace('"', "'").replace("\\", "/") or "_"


def _rows(model: Model, node: int, gaussian_parents: list[str]) -> list[str]:
    switch = None
    if isinstance(model, MixedModel):
        part, node = model.is_discrete[node], int(model.local[node])
        switch, model = model.switches.get(node), model.discrete if part else model.gaussian
    if isinstance(model, DiscreteModel):
        return [f"( {row} )" for row in spell_rows(model.table(node))]
    assert isinstance(model, GaussianModel)
    if switch is None:
        own, slopes = slice(node, node + 1), model.coefficients[model.dag.arcs_into(node)]
        switch = Switch((), model.intercepts[own], slopes, model.spreads[own])
    intercepts, spreads = switch.intercepts.ravel(), switch.spreads.ravel()
    with np.errstate(over="ignore"):
        variances = spreads**2 if model.by_sd[node] else spreads
    require_in_range([model.names[node]] * len(spreads), intercepts, spreads, variances)
    coefficients = switch.coefficients.reshape(len(spreads), len(gaussian_parents)).tolist()
    return [
        f"normal ( {intercept!r}{''.join(map(_term, row, gaussian_parents))}, {variance!r} )"
        for intercept, row, variance in zip(
            intercepts.tolist(), coefficients, variances.tolist(), strict=True
        )
    ]


def _term(coefficient: float, parent: str) -> str:
    return f" {'-' if math.copysign(1, coefficient) < 0 else '+'} {abs(coefficient)!r} * {parent}"


def _nested(rows: list[str], shape: Sequence[int]) -> str:
    """One row to a line, inside a pair of parentheses for each parent."""
    for size in reversed(shape):
        groups = (rows[start : start + size] for start in range(0, len(rows), size))
        rows = ["(" + "\n    ".join(group) + ")" for group in groups]
    return rows[0]
