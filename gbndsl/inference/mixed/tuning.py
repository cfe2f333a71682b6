"""Searching along one Gaussian parameter for the nearest value that meets a constraint."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from gbndsl.core.arrays import ROUNDING
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference.mixed.engine import MixedInference
from gbndsl.inference.mixed.families import with_value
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
) -> tuple[float, float]:
    """The least disturbing value that the search finds, and its KL; NaN if there is none."""
    if _is_ruled_out(model, parameter, evidence):
        return math.nan, math.nan
    quantity, operator, bound = constraint
    sign, by_logs = 1 if ">" in operator else -1, parameter.kind == Kind.VARIANCE and current > 0

    # A mean's size says only where its origin is, so it gets no more margin than its rounding.
    margin = (ROUNDING if isinstance(quantity, Moment) else _MARGIN) * abs(bound)

    def value_at(distance: float) -> float:
        return current * math.exp(distance) if by_logs else current + distance * step

    def surplus(distance: float) -> float:
        engine = MixedInference(with_value(model, parameter, value_at(distance)))
        try:
            if isinstance(quantity, Moment):
                found = float(engine.marginals(np.array([quantity.node]), evidence).means[0])
            else:
                found = engine.probability(quantity, evidence)
        except GbnError:  # the evidence has become impossible, or a number overflows
            return -abs(bound) - 1
        return sign * (found - bound) - margin

    steps = STEPS[STEPS <= _FARTHEST_LOG] if by_logs else STEPS
    sides = [steps] if parameter.kind == Kind.VARIANCE and not by_logs else [-steps, steps]
    values = [value_at(root) for side in sides for root in _first_root(surplus, side.tolist())]
    costs = [MixedInference(model).kl(with_value(model, parameter, each)).value for each in values]
    cost, value = min(zip(costs, values, strict=True), default=(math.nan, math.nan))
    return value, cost


def _is_ruled_out(model: Model, parameter: Entry, evidence: Evidence) -> bool:
    """Whether the parameter's row needs a state other than the one that the evidence gives."""
    known = {**evidence.observed, **evidence.forced}
    row = model.row_states(parameter.node, parameter.row) if parameter.row >= 0 else []
    needed = ((model.node(parent), state) for parent, state in row)
    return any(
        node in known and model.states_of(node)[int(known[node])] != state for node, state in needed
    )


def _first_root(surplus: Callable[[float], float], distances: list[float]) -> Iterator[float]:
    """By false position, with the Illinois rule. It ends on the side that has a surplus."""
    short, lack = 0.0, surplus(0.0)
    for enough in distances:
        if (spare := surplus(enough)) > 0:
            break
        short, lack = enough, spare
    else:
        return
    last = None
    for _ in range(100):
        middle = short + (enough - short) * lack / (lack - spare)
        if abs(enough - short) <= _MARGIN * abs(enough):
            break
        if not min(short, enough) < middle < max(short, enough):
            middle = short + (enough - short) * (0.999 if spare < -lack else 0.001)
        if (found := surplus(middle)) > 0:
            enough, spare, lack = middle, found, lack / 2 if last is True else lack
        else:
            short, lack, spare = middle, found, spare / 2 if last is False else spare
        last = found > 0
    yield enough
