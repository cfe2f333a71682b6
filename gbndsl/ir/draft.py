"""A network as some file declares it, not yet checked. Every reader yields one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from gbndsl.arrays import Bools, Floats
from gbndsl.diagnostics import Diagnostic, Span
from gbndsl.model.discrete import Conditional

Locate: TypeAlias = Callable[[int, str], Span | None]
"""The place of (position in the block, field); the field "" is the whole declaration."""


class GaussianNodes(NamedTuple):
    """A block of nodes as columns. Fields to locate: name, location, spread."""

    names: Sequence[str]
    locations: Floats
    spreads: Floats
    by_mean: Bools
    by_sd: Bools
    locate: Locate


class Arcs(NamedTuple):
    """A block of arcs between Gaussian nodes. Fields to locate: parent, child, coefficient."""

    parents: Sequence[str]
    children: Sequence[str]
    coefficients: Floats
    locate: Locate


class TableNode(NamedTuple):
    """A discrete node whose numbers are laid out as in `DiscreteModel`, rows not yet normalised."""

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    conditional: Conditional
    span: Span | None
    locate_row: Callable[[int], Span | None] | None = None


class SwitchedNode(NamedTuple):
    """A Gaussian node with discrete parents, its numbers laid out as in `Switch`."""

    name: str
    discrete_parents: tuple[str, ...]
    gaussian_parents: tuple[str, ...]
    intercepts: Floats
    coefficients: Floats
    spreads: Floats
    by_sd: bool
    span: Span | None


class Draft(NamedTuple):
    """Nodes keep the order of `parts`. A row may miss a sum of 1 by `row_tolerance`."""

    parts: Sequence[GaussianNodes | Arcs | TableNode | SwitchedNode]
    name: str = ""
    row_tolerance: float = 0.01
    warnings: Sequence[Diagnostic] = ()
