"""Two versions of one model, lined up."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from gbndsl.arrays import Ints, indices
from gbndsl.diagnostics import Span
from gbndsl.frontend.program import Program
from gbndsl.gate.renaming import renaming_between
from gbndsl.gate.translation import translated
from gbndsl.model import Model
from gbndsl.model.parameters import Parameter
from gbndsl.model.parts import shared_names


class Claims(NamedTuple):
    """One file's assertions on a model, with both versions of the network in that file's terms.

    `program` has the assertions, with their evidence and scenarios. Its network is the new one if
    it stands in the work tree, and otherwise the old one. `other` is the other version.
    """

    origin: Literal["base", "target", "work tree"]
    program: Program
    other: Model

    @property
    def is_old(self) -> bool:
        return self.origin != "work tree"


class Versions:
    """`before` is the old network in the new one's terms; its nodes keep their old indices.

    `elsewhere` are the claims on this model that no comparison of their own file covers.
    """

    def __init__(self, old: Program, new: Program, elsewhere: Sequence[Claims] = ()) -> None:
        self.old = old
        self.new = new
        self.elsewhere = elsewhere
        self.renaming = renaming_between(old, new)
        self.before = translated(old.model, self.renaming)
        self.after = new.model
        self.shared = shared_names(self.before, self.after)

    @cached_property
    def claims(self) -> list[Claims]:
        """All that is asserted of this model: by the old file, elsewhere, then by the new file."""
        old = [Claims("base", self.old, self.after_in_old_terms)] if self.old.questions else []
        new = [Claims("work tree", self.new, self.before)] if self.new.questions else []
        return [*old, *self.elsewhere, *new]

    @cached_property
    def after_in_old_terms(self) -> Model:
        return translated(self.after, self.renaming.inverse())

    @cached_property
    def shared_nodes(self) -> tuple[Ints, Ints]:
        """The index of each shared node in the old version, and in the new."""
        if self.before.names == self.after.names and len(self.shared) == len(self.after):
            return np.arange(len(self.after)), np.arange(len(self.after))
        before, after = (
            indices(map(model.index.__getitem__, self.shared))
            for model in (self.before, self.after)
        )
        return before, after

    @cached_property
    def now(self) -> Ints:
        """Each old node's index in the new version, or -1."""
        positions = np.full(len(self.before), -1)
        positions[self.shared_nodes[0]] = self.shared_nodes[1]
        return positions

    def place(self, parameter: Parameter) -> Span | None:
        """Where the new version writes a number."""
        places = self.new.places
        return (places.parameter(parameter) or places.node(parameter.node)) if places else None


def node_place(program: Program, node: int) -> Span | None:
    return program.places.node(node) if program.places else None


def arc_place(program: Program, parent: int, child: int) -> Span | None:
    places = program.places
    return (places.arc(parent, child) or places.node(child)) if places else None
