"""Events and quantities that a query asks about, by node index."""

from __future__ import annotations

from collections.abc import Callable
from operator import ge, gt, le, lt
from typing import Any, Literal, NamedTuple, TypeAlias

Inequality: TypeAlias = Literal["<", "<=", ">", ">="]

INEQUALITIES: dict[str, Callable[[Any, Any], Any]] = {"<": lt, "<=": le, ">": gt, ">=": ge}


class InState(NamedTuple):
    node: int
    state: int


class Threshold(NamedTuple):
    """A Gaussian node on one side of a value."""

    node: int
    operator: Inequality
    value: float


class Compound(NamedTuple):
    """`not` has one part."""

    connective: Literal["and", "or", "not"]
    parts: tuple[Event, ...]


Event: TypeAlias = InState | Threshold | Compound


class Moment(NamedTuple):
    statistic: Literal["mean", "variance", "sd"]
    node: int


Quantity: TypeAlias = Event | Moment
"""An event stands for its probability."""


class Constraint(NamedTuple):
    quantity: Quantity
    operator: Inequality
    bound: float


def nodes_of(quantity: Quantity) -> list[int]:
    """The distinct nodes that a quantity depends on, as first named."""
    if isinstance(quantity, Compound):
        return list(dict.fromkeys(node for part in quantity.parts for node in nodes_of(part)))
    return [quantity.node]
