"""Which declarations must change for one network to become another on the same nodes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gbndsl.compiler.writing.text import Speller
from gbndsl.core.arrays import Bools, Ints
from gbndsl.core.dag import Dag
from gbndsl.model import Model
from gbndsl.model.difference import Difference
from gbndsl.model.entries import Entry
from gbndsl.model.parameters import carried

Ends = tuple[str, str]


class Changes:
    """`nodes` and `arcs` name the old declarations that must be edited, moved or removed.

    `rewired` lists the Gaussian nodes, by index in their block, whose Gaussian parents differ.
    """

    def __init__(self, old: Model, new: Model, fixed: frozenset[Entry]) -> None:
        if old.names != new.names or old.discrete.names != new.discrete.names:
            raise ValueError("an edited network must have the same nodes, in the same order")
        self.old, self.new = Speller(old), Speller(new, carried(fixed, old, new))
        difference, dag, names = Difference(old, new), old.gaussian.dag, old.gaussian.names
        self.rewired, arcs = _rewiring(dag, new.gaussian.dag, difference.gaussian_arcs_now)
        arcs |= difference.edited_coefficients
        parents, children = dag.parents[arcs], dag.children[arcs]
        ends = zip(parents.tolist(), children.tolist(), strict=True)
        self.arcs: set[Ends] = {(names[parent], names[child]) for parent, child in ends}
        # An edited arc may no longer name a discrete parent, which its child must then do.
        nodes = old.gaussian_nodes[children]
        nodes = np.append(
            np.flatnonzero(difference.edited_nodes), nodes[difference.switched[nodes]]
        )
        self.nodes = {old.names[node] for node in nodes.tolist()}

    def touch(self, nodes: Iterable[str], arcs: Iterable[Ends]) -> bool:
        return not (self.nodes.isdisjoint(nodes) and self.arcs.isdisjoint(arcs))


def _rewiring(old: Dag, new: Dag, arcs_now: Ints) -> tuple[list[int], Bools]:
    """The nodes whose parents differ, if only in order; and the old arcs that go or must move."""
    ranks = arcs_now - new.starts[old.children]
    rewired = np.diff(old.starts) != np.diff(new.starts)
    rewired[old.children[ranks != np.arange(old.arc_count) - old.starts[old.children]]] = True
    nodes, moved = np.flatnonzero(rewired).tolist(), arcs_now < 0
    for arcs in map(old.arcs_into, nodes):
        kept = ranks[arcs][ranks[arcs] >= 0]
        moved[arcs] |= (kept != np.arange(len(kept))).any()  # more than adding at the end
    return nodes, moved
