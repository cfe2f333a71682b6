"""Evidence and events, from a network's indices to those of a part of it."""

from __future__ import annotations

from typing import TypeVar, cast

from gbndsl.arrays import Bools, Ints
from gbndsl.model import Evidence
from gbndsl.model.events import Compound, Quantity

Asked = TypeVar("Asked", bound=Quantity)


def evidence_within(evidence: Evidence, inside: Bools, position: Ints) -> Evidence:
    """The findings on the nodes inside, with each node at its position."""
    observed, forced, readings, likelihoods = evidence
    return Evidence(
        {int(position[node]): value for node, value in observed.items() if inside[node]},
        {int(position[node]): value for node, value in forced.items() if inside[node]},
        tuple(
            each._replace(node=int(position[each.node])) for each in readings if inside[each.node]
        ),
        {int(position[node]): each for node, each in likelihoods.items() if inside[node]},
    )


def quantity_within(quantity: Asked, position: Ints) -> Asked:
    own: Quantity = quantity
    if isinstance(own, Compound):
        parts = tuple(quantity_within(part, position) for part in own.parts)
        return cast(Asked, own._replace(parts=parts))
    return cast(Asked, own._replace(node=int(position[own.node])))


def nodes_in(evidence: Evidence) -> list[int]:
    return [*evidence.settled, *evidence.likelihoods, *(each.node for each in evidence.readings)]
