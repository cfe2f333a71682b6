"""Declarations as written, and parts read from other files, to one draft."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

from gbndsl.ir.draft import Part, TableNode
from gbndsl.ir.gaussian_statements import arcs_part, nodes_part
from gbndsl.ir.mistakes import Mistakes
from gbndsl.names import normalise
from gbndsl.syntax.statements import Arc, Declaration, DiscreteNode, GaussianNode, Name, NoisyNode

if TYPE_CHECKING:
    from gbndsl.ir.rows import Known, States

Item: TypeAlias = Declaration | Part


def draft_parts(items: Sequence[Item], mistakes: Mistakes) -> list[Part]:
    """Runs of Gaussian nodes, and of arcs, become blocks. Nodes keep their order, as do arcs."""
    known = _known_states(items, mistakes)
    parts: list[Part] = []
    nodes: list[GaussianNode] = []
    arcs: list[Arc] = []

    def close_blocks() -> None:
        nonlocal nodes, arcs
        if nodes:
            parts.append(nodes_part(nodes, known, mistakes))
        if arcs:
            parts.append(arcs_part(arcs, known, mistakes))
        nodes, arcs = [], []

    for item in items:
        if isinstance(item, Arc):
            arcs.append(item)
        elif isinstance(item, GaussianNode):
            nodes.append(item)
        elif isinstance(item, DiscreteNode | NoisyNode):
            from gbndsl.ir.discrete_statements import table_part

            close_blocks()
            parts.append(table_part(item, known, mistakes))
        else:
            close_blocks()
            parts.append(item)
    close_blocks()
    return parts


def _known_states(items: Sequence[Item], mistakes: Mistakes) -> Known:
    kinds = (DiscreteNode, NoisyNode, TableNode)
    discrete = [item for item in items if isinstance(item, kinds)]
    if not discrete:
        return {}
    from gbndsl.ir.rows import States, fit_in_memory

    known: dict[str, States | None] = {}
    for node in discrete:
        if isinstance(node, TableNode):
            states = States(normalise(node.name), list(map(normalise, node.states)))
        else:
            states = States(node.name.text, [state.text for state in node.states])
        earlier = known.setdefault(states.node, states)
        if not states.is_sound or earlier is None or earlier.names != states.names:
            known[states.node] = None
    return known if fit_in_memory(_tables(items), known, mistakes) else dict.fromkeys(known)


def _tables(items: Sequence[Item]) -> Iterator[tuple[Name, Sequence[Name], int]]:
    for item in items:
        if isinstance(item, DiscreteNode):
            yield item.name, item.given, len(item.states)
        elif isinstance(item, GaussianNode) and item.given:
            yield item.name, item.given, 2
        elif isinstance(item, Arc) and item.given:
            yield item.child, item.given, 1
