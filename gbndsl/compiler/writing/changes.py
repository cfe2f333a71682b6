"""Which declarations must change for one network to become another on the same nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from gbndsl.compiler.writing.text import Speller, differs
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.dag import Dag, matching_arcs
from gbndsl.model import Model
from gbndsl.model.discrete import Conditional, NoisyMax

Ends = tuple[str, str]


class Changes:
    """`nodes` and `arcs` name the old declarations that must be edited, moved or removed.

    `rewired` lists the Gaussian nodes, by index in their part, whose Gaussian parents differ.
    """

    def __init__(self, old: Model, new: Model) -> None:
        if old.names != new.names or old.discrete.names != new.discrete.names:
            raise ValueError("an edited network must have the same nodes, in the same order")
        self.model = old
        self.old, self.new = Speller(old), Speller(new)
        self.nodes: set[str] = set()
        self.arcs: set[Ends] = set()
        self.rewired: list[int] = []
        self._compare_tables()
        self._compare_equations()

    def _compare_tables(self) -> None:
        old, new = self.old.discrete, self.new.discrete
        rewired = set(_rewired(old.dag, new.dag).tolist())
        for node, name in enumerate(old.names):
            if node in rewired or not _same_conditional(
                old.conditionals[node], new.conditionals[node]
            ):
                self.nodes.add(name)

    def _compare_equations(self) -> None:
        old, new = self.old.gaussian, self.new.gaussian
        switched = sorted({*self.old.switches, *self.new.switches})
        plain = np.ones(len(old), dtype=np.bool_)
        plain[switched] = False
        edited = plain & (differs(old.locations, new.locations) | differs(old.spreads, new.spreads))
        edited |= (old.by_mean != new.by_mean) | (old.by_sd != new.by_sd)
        self.nodes.update(old.names[node] for node in np.flatnonzero(edited).tolist())
        successors = matching_arcs(
            old.dag.parents, old.dag.children, new.dag.parents, new.dag.children
        )
        numbers = np.append(new.coefficients, 0.0)[successors]
        touched = (successors < 0) | (plain[old.dag.children] & differs(old.coefficients, numbers))
        self.rewired = _rewired(old.dag, new.dag).tolist()
        for node in self.rewired:
            arcs = old.dag.arcs_into(node)
            kept = successors[arcs][successors[arcs] >= 0] - new.dag.starts[node]
            touched[arcs] |= (kept != np.arange(len(kept))).any()  # more than adding at the end
        for node in switched:
            arcs = old.dag.arcs_into(node)
            for arc in range(arcs.start, arcs.stop):
                touched[arc] = touched[arc] or not _same(
                    self.old.slopes(arc), self.new.slopes(successors[arc])
                )
            if touched[arcs].any() or not _same(
                self.old.own_numbers(node), self.new.own_numbers(node)
            ):
                self.nodes.add(old.names[node])
        parents, children = old.dag.parents[touched].tolist(), old.dag.children[touched].tolist()
        self.arcs = {
            (old.names[parent], old.names[child])
            for parent, child in zip(parents, children, strict=True)
        }

    def touch(self, nodes: Iterable[str], arcs: Iterable[Ends]) -> bool:
        return not (self.nodes.isdisjoint(nodes) and self.arcs.isdisjoint(arcs))


def _rewired(old: Dag, new: Dag) -> Ints:
    """The nodes whose parents differ, if only in order."""
    rewired = np.diff(old.starts) != np.diff(new.starts)
    before, after = ~rewired[old.children], ~rewired[new.children]
    rewired[old.children[before][old.parents[before] != new.parents[after]]] = True
    return np.flatnonzero(rewired)


def _same(
    old: tuple[Sequence[int], *tuple[Floats, ...]], new: tuple[Sequence[int], *tuple[Floats, ...]]
) -> bool:
    pairs = zip(old[1:], new[1:], strict=True)
    return tuple(old[0]) == tuple(new[0]) and not any(differs(*pair).any() for pair in pairs)


def _same_conditional(old: Conditional, new: Conditional) -> bool:
    if old is new:
        return True
    if isinstance(old, NoisyMax) and isinstance(new, NoisyMax):
        return old.ranking == new.ranking and not differs(old.rows(), new.rows()).any()
    return (
        not isinstance(old, NoisyMax)
        and not isinstance(new, NoisyMax)
        and not differs(old, new).any()
    )
