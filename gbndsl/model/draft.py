"""A network as some file declares it, not yet checked. Every reader yields one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import IntEnum
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.diagnostics import Diagnostic, Span
from gbndsl.model.discrete import Conditional

Locate: TypeAlias = Callable[[int, str], Span | None]
"""The place of (position in the block, field); the field "" is the whole declaration."""


def nowhere(position: int, field: str) -> None:
    """The `Locate` of a network that comes from no file."""


class Fitting(IntEnum):
    """What `fit` does with a written number."""

    ONCE = 0  # it stands outside any row, and stays one number
    BY_ROW = 1  # it stands in a row, or is left out: each row that it feeds gets its own
    FIXED = 2


class Layout(NamedTuple):
    """Which of the written rows holds in each configuration of some discrete parents.

    `rows` has one axis for each parent. It is None after a mistake that is reported elsewhere.
    """

    rows: Ints | None
    otherwise: int = -1  # the `else` row


class Varying(NamedTuple):
    """A number that depends on discrete parents. Fields to locate: given, number.

    `numbers` and `fitting` have an item for each written number, which `layout` chooses among.
    """

    given: tuple[str, ...]
    numbers: Floats
    layout: Layout
    locate: Locate
    fitting: Sequence[Fitting]


class GaussianNodes(NamedTuple):
    """A block of nodes as columns. Fields to locate: name, location, spread.

    `varying` overrides the (location, spread) at some positions, and `fitting` their default, ONCE.
    """

    names: Sequence[str]
    locations: Floats
    spreads: Floats
    by_mean: Bools
    by_sd: Bools
    locate: Locate
    varying: Mapping[int, tuple[Varying, Varying]] = MappingProxyType({})
    fitting: Mapping[int, tuple[Fitting, Fitting]] = MappingProxyType({})


class Arcs(NamedTuple):
    """A block of arcs between Gaussian nodes. Fields to locate: parent, child, coefficient.

    The ends are names, or an array of positions among the nodes of the draft.
    """

    parents: Sequence[str] | Ints
    children: Sequence[str] | Ints
    coefficients: Floats
    locate: Locate
    varying: Mapping[int, Varying] = MappingProxyType({})
    fitting: Mapping[int, Fitting] = MappingProxyType({})


class TableNode(NamedTuple):
    """A discrete node whose numbers are laid out as in `DiscreteBlock`, rows not yet normalised.

    With a `layout`, `conditional` holds just the written rows. The rows of a noisy-MAX are its
    links end to end, then the leak. Fields to locate: name, state, given.
    """

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    conditional: Conditional
    span: Span | None
    locate_row: Callable[[int], Span | None] | None = None
    locate: Locate = nowhere
    layout: Layout | None = None
    fixed_rows: Sequence[int] = ()
    is_noisy_or: bool = False  # each link is written as one number, its strength
    locate_numbers: Callable[[int], Sequence[Span | None]] | None = None  # in a row, by state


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


Part: TypeAlias = GaussianNodes | Arcs | TableNode | SwitchedNode


class Draft(NamedTuple):
    """Nodes keep the order of `parts`.

    The absence of a node is no further mistake if it is `excused`, or the draft is `partial`.
    """

    parts: Sequence[Part]
    name: str = ""
    warnings: Sequence[Diagnostic] = ()
    excused: Collection[str] = ()
    partial: bool = False
