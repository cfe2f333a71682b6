"""Giving written rows new numbers, whether they hold probabilities or a Gaussian's parameters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np

from gbndsl.arrays import Bools, Floats
from gbndsl.frontend.changes import Changes
from gbndsl.frontend.fixed import written_rows
from gbndsl.frontend.spelling import differs
from gbndsl.frontend.splicing import Splice
from gbndsl.model.parameters import Kind, Parameter
from gbndsl.syntax.printer import spell_number
from gbndsl.syntax.statements import AttributeRow, Name, Number, Row

Written = TypeVar("Written", Row, AttributeRow)


class Editor:
    """What the edits of every kind of declaration share."""

    def __init__(self, splice: Splice, changes: Changes, fixed: Collection[Parameter]) -> None:
        self.splice = splice
        self.old, self.new = changes.old, changes.new
        self.model = changes.model
        self._fixed: dict[tuple[Kind, int, int], list[int]] = {}
        for kind, node, parent, row, _ in fixed:
            self._fixed.setdefault((kind, node, parent), []).append(row)

    def marks(self, kind: Kind, node: str, parent: str | None, shape: Sequence[int]) -> Bools:
        """Which rows of a parameter were `fixed`."""
        index = self.model.index
        key = kind, index[node], -1 if parent is None else index[parent]
        marks = np.zeros(shape, dtype=np.bool_)
        marks.flat[self._fixed.get(key, [])] = True
        return marks

    def set_number(self, number: Number, value: float) -> None:
        if number.value.hex() != float(value).hex():
            self.splice.replace(number.start, number.end, spell_number(value))

    def set_rows(
        self,
        given: Sequence[Name],
        rows: Sequence[Written],
        numbers: tuple[Floats, Floats],
        edit: Callable[[Written, Floats], None],
        spell: Callable[[Written, Floats], str],
    ) -> None:
        """`numbers` are the old and the new ones, a line for each configuration of `given`.

        `edit` changes a row in place; `spell` gives the body of a new row that is like it.
        """
        old, new = numbers
        parents = [self.old.discrete.index[parent.text] for parent in given]
        owners = written_rows(self.old.discrete, parents, given, rows).ravel()
        otherwise = next((at for at, row in enumerate(rows) if row.labels is None), -1)
        changed = np.count_nonzero(differs(old, new), axis=1) > 0
        for line in np.flatnonzero(changed & (owners != otherwise)).tolist():
            edit(rows[owners[line]], new[line])
        covered = np.flatnonzero(owners == otherwise)
        if otherwise >= 0 and not len(covered) and "?" in rows[otherwise].span.text:
            self.splice.remove(rows[otherwise].span)
        if not changed[covered].any():
            return
        row, stays = rows[otherwise], ~changed[covered]
        if not stays.any():
            keys = [line.tobytes() for line in new[covered]]
            common, count = Counter(keys).most_common(1)[0]
            stays = np.array([key == common for key in keys]) & (count > 1 or len(keys) == 1)
            if stays.any():
                edit(row, new[covered[stays][0]])
        leaving = covered[~stays].tolist()
        if leaving:
            labelled = zip(self.new.labels(parents, leaving), leaving, strict=True)
            lines = [f"{label}: {spell(row, new[line])}" for label, line in labelled]
            if not stays.any():
                self.splice.replace(row.span.start, row.span.end, lines.pop())
            if lines:
                self.splice.insert_before(row.span, "\n".join(lines))
