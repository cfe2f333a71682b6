"""Shared numbers in the middle of a scenario: their values, and the entries that still follow."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from gbndsl.compiler.program import Program
from gbndsl.core.arrays import Bools, Ints
from gbndsl.core.diagnostics import Diagnostic, GbnError, Span
from gbndsl.model import Model
from gbndsl.model.entries import Kind
from gbndsl.model.network import general_fault

if TYPE_CHECKING:
    from gbndsl.model.shared import SharedNumbers

OTHER_VALUE = "choose another value"
_KINDS = {
    "mean": (Kind.MEAN, Kind.INTERCEPT),
    "intercept": (Kind.MEAN, Kind.INTERCEPT),
    "variance": (Kind.VARIANCE, Kind.SD),
    "sd": (Kind.VARIANCE, Kind.SD),
    "arc": (Kind.ARC, Kind.ARC),
    "P": (Kind.PROBABILITY, Kind.PROBABILITY),
    "link": (Kind.LINK, Kind.LINK),
}


class EditedNumbers:
    """`changes` has the value that each edited number was last given."""

    def __init__(self, program: Program, is_dry_run: bool) -> None:
        self._program, self._is_dry_run = program, is_dry_run
        self.changes: dict[int, float] = {}
        self._current: SharedNumbers | None = None
        self._following: Bools | None = None
        self._last: Span | None = None

    def fork(self) -> EditedNumbers:
        twin = copy(self)
        twin.changes = dict(self.changes)
        twin._following = None if self._following is None else self._following.copy()
        return twin

    @property
    def current(self) -> SharedNumbers:
        """On the network that has these changes and no other edit."""
        if self._current is None:
            self._current = self._program.shared
        return self._current

    def detach(self, node: int, kind: str, parent: int, rows: Ints | None) -> None:
        """With no `kind`, all of the node's numbers; with no `rows`, those of every row."""
        columns = self.current.columns
        own = slice(*columns.nodes.searchsorted([node, node + 1]))
        chosen = np.ones(own.stop - own.start, dtype=np.bool_)
        if not len(chosen):
            return
        if kind:
            kinds, (one, other) = columns.kinds[own], _KINDS[kind]
            chosen &= ((kinds == one) | (kinds == other)) & (columns.parents[own] == parent)
        if rows is not None:
            chosen &= np.isin(columns.rows[own], rows)
        if self._following is None:
            self._following = np.ones(len(columns.nodes), dtype=np.bool_)
        self._following[own] &= ~chosen

    def follows(self, node: int) -> bool:
        """Whether no edit has detached a number of this node."""
        own = self.current.columns.nodes == node
        return self._following is None or bool(self._following[own].all())

    def within(self, edited: Model) -> SharedNumbers:
        """On the network as it is edited."""
        current, following = self.current, self._following
        if edited is current.model and following is None:
            return current
        if following is None:
            following = np.ones(len(current.entries), dtype=np.bool_)
        return current.carried_to(edited, following)

    def set(self, number: int, value: float, span: Span, edited: Model) -> Model:
        """The edited network, with this number changed too."""
        before = self.within(edited)
        if self._program.places is None and not (self._program.lent or self._is_dry_run):
            raise GbnError(
                f"{before.label(number)} cannot be changed here: this network is not the one that "
                "the file declares, and does not know which of its numbers that feeds",
                span,
                "edit the numbers themselves, such as `arc A -> B`",
            )
        values = before.values_with({number: value})
        if problem := before.undefined(values):
            raise GbnError(f"after this edit, {problem}", span, OTHER_VALUE)
        is_same = before is self.current
        self._current, self._last = self.current.with_numbers({number: value}), span
        self.changes[number] = value
        return self._current.model if is_same else before.model_at(values)

    def mistakes(self, edited: Model) -> list[Diagnostic]:
        """What still follows must be valid. The last edit of a shared number is blamed."""
        if np.isnan(self.current.values).any():  # left for `fit`
            return []
        shared = self.within(edited)
        if not (fault := shared.fault(shared.values)):
            return []
        hint = "spreads and probabilities cannot be negative, and each row sums to 1"
        hint = OTHER_VALUE if general_fault(edited) else hint
        return [Diagnostic(f"after this edit, {fault}", self._last, hint)]
