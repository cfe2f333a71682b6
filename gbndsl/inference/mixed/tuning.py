"""Searching along one Gaussian parameter for the nearest values that meet a constraint."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from gbndsl.core.arrays import ROUNDING, Floats, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference.mixed.engine import MixedInference
from gbndsl.inference.mixed.families import with_value
from gbndsl.inference.roots import TOLERANCE, narrowed_brackets
from gbndsl.model import Evidence, Model
from gbndsl.model.entries import Entry, Kind
from gbndsl.model.evidence import Constraint, Moment

STEPS = 2.0 ** np.arange(-3, 11)
"""Where a parameter is tried, in natural steps either way; a variance, on the scale of logs."""

_MARGIN = 1e-12  # so that rounding in a later query cannot fall short of the bound
_FARTHEST_LOG = 32.0


def nearest(
    model: Model,
    parameter: Entry,
    current: float,
    step: float,
    constraint: Constraint,
    evidence: Evidence,
) -> Floats:
    """The lower and the higher value that the search finds, and under them the KL of each.

    NaN where there is none.
    """
    found = np.full((2, 2), math.nan)
    if _is_ruled_out(model, parameter, evidence):
        return found
    quantity, operator, bound = constraint
    sign, by_logs = 1 if ">" in operator else -1, parameter.kind == Kind.VARIANCE and current > 0

    # A mean's size says only where its origin is, so it gets no more margin than its rounding.
    margin = (ROUNDING if isinstance(quantity, Moment) else _MARGIN) * abs(bound)

    def value_at(distance: float) -> float:
        return current * math.exp(distance) if by_logs else current + distance * step

    @cache
    def surplus(distance: float) -> float:
        engine = MixedInference(with_value(model, parameter, value_at(distance)))
        try:
            if isinstance(quantity, Moment):
                now = float(engine.marginals(np.array([quantity.node]), evidence).means[0])
            else:
                now = engine.probability(quantity, evidence)
        except GbnError:  # the evidence has become impossible, or a number overflows
            return -abs(bound) - 1
        return sign * (now - bound) - margin

    steps = STEPS[STEPS <= _FARTHEST_LOG] if by_logs else STEPS
    for side, direction in enumerate((-1, 1)):
        if direction < 0 and parameter.kind == Kind.VARIANCE and not by_logs:
            continue
        if (root := _first_root(surplus, (direction * steps).tolist())) is not None:
            edited = with_value(model, parameter, value_at(root))
            found[:, side] = value_at(root), MixedInference(model).kl(edited).value
    return found


def _is_ruled_out(model: Model, parameter: Entry, evidence: Evidence) -> bool:
    """Whether the parameter's row needs a state other than the one that the evidence gives."""
    known = {**evidence.observed, **evidence.forced}
    row = model.row_states(parameter.node, parameter.row) if parameter.row >= 0 else []
    needed = ((model.node(parent), state) for parent, state in row)
    return any(
        node in known and model.states_of(node)[int(known[node])] != state for node, state in needed
    )


def _first_root(surplus: Callable[[float], float], distances: list[float]) -> float | None:
    """A distance with a surplus, next to the root before the first of these that has one."""
    at = next((at for at, each in enumerate(distances) if surplus(each) > 0), None)
    if at is None:
        return None
    past = distances[at]
    lack = -surplus(0.0) if surplus(0.0) < 0 else surplus(past)

    def progress(_: Ints, sizes: Floats) -> Floats:
        return np.array([1 + surplus(math.copysign(sizes[0], past)) / lack - TOLERANCE])

    ends = np.abs([[distances[at - 1] if at else past * _MARGIN], [past]])
    return math.copysign(narrowed_brackets(progress, ends[0], ends[1], _MARGIN)[1, 0], past)
