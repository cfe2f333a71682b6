"""Which parameters of a ranking the file marks `fixed`."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from gbndsl.arrays import Bools
from gbndsl.model import Model
from gbndsl.model.parameters import Kind, Parameter, Parameters

_SAME_NUMBER = {Kind.MEAN: Kind.INTERCEPT, Kind.SD: Kind.VARIANCE}


def carried(fixed: frozenset[Parameter], declared: Model, edited: Model) -> frozenset[Parameter]:
    """The marks that still name a number after an edit: new discrete parents make new rows."""
    rewired = {
        node
        for node in {each.node for each in fixed}
        if not np.array_equal(declared.discrete_parents(node), edited.discrete_parents(node))
    }
    return frozenset(each for each in fixed if each.kind == Kind.LINK or each.node not in rewired)


def is_fixed(parameters: Parameters, fixed: Collection[Parameter]) -> Bools:
    marks = set(map(_as_written, fixed))
    found = np.isin(parameters.nodes, [each.node for each in marks])
    for position in np.flatnonzero(found).tolist():
        found[position] = _as_written(parameters.at(position)) in marks
    return found


def _as_written(parameter: Parameter) -> Parameter:
    """A mark covers a whole row or link, and a location or spread in either of its forms."""
    return parameter._replace(kind=_SAME_NUMBER.get(parameter.kind, parameter.kind), state=-1)
