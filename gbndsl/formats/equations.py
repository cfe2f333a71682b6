"""Gaussian nodes given one regression at a time, gathered into a draft's columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.diagnostics import GbnError, Span
from gbndsl.ir.draft import Arcs, GaussianNodes
from gbndsl.names import spell


class Equation(NamedTuple):
    name: str
    parents: Sequence[str]
    intercept: float
    coefficients: Sequence[float]
    spread: float
    by_sd: bool = False
    span: Span | None = None


def as_columns(
    equations: Sequence[Equation],
    locate: Callable[[Equation, str, str], Span | None] = lambda equation, *_: equation.span,
) -> tuple[GaussianNodes, Arcs]:
    """`locate(equation, field, parent)` places a field of a node, or of its arc from `parent`."""
    parents = [parent for each in equations for parent in each.parents]
    owners = [each for each in equations for _ in each.parents]
    nodes = GaussianNodes(
        [each.name for each in equations],
        np.array([each.intercept for each in equations], dtype=np.float64),
        np.array([each.spread for each in equations], dtype=np.float64),
        np.zeros(len(equations), dtype=np.bool_),
        np.array([each.by_sd for each in equations], dtype=np.bool_),
        lambda node, field: locate(equations[node], field, ""),
    )
    arcs = Arcs(
        parents,
        [each.name for each in owners],
        np.array([value for each in equations for value in each.coefficients], dtype=np.float64),
        lambda arc, field: locate(owners[arc], "coefficient", parents[arc]),
    )
    return nodes, arcs


def require_in_range(
    names: Sequence[str], intercepts: Floats, spreads: Floats, variances: Floats
) -> None:
    """Other formats store intercepts and variances, which a mean or an sd may overflow."""
    lost = ~(np.isfinite(intercepts) & np.isfinite(variances)) | ((variances == 0) & (spreads > 0))
    if lost.any():
        raise GbnError(
            f"the intercept or variance of {spell(names[lost.argmax()])} is beyond the range of "
            "double precision",
            hint="measure the node in other units",
        )
