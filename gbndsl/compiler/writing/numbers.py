"""Writing an edited network's numbers at the places of the parameters that feed them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gbndsl.compiler.writing.splicing import Splice
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import GbnError, Span
from gbndsl.core.names import spell_number
from gbndsl.model import Model
from gbndsl.model.difference import differs
from gbndsl.model.entries import Entry
from gbndsl.model.parameters import ParameterTable


class NumberWriter:
    """`before` and `after` have the old and the new value of each entry of the declared network.

    An edit of structure that writes some entries itself, or removes them, must `detach` them.
    Every other entry gets its new value through its parameter, whatever declares that.
    """

    def __init__(
        self,
        table: ParameterTable,
        edited: Model,
        formulas: Sequence[Span] = (),
        blame: Callable[[Entry], Span | None] | None = None,
    ) -> None:
        """`formulas` has the place of each of `Draft.computed`. `blame` places a refusal."""
        self._blame = blame or table.place
        self._table, self._formulas = table, formulas
        self.numbering = table.numbering
        self.before = self.numbering.values(self.numbering.model)
        self.after = self.numbering.values(edited)
        self._attached = np.ones(len(self.before), dtype=np.bool_)

    def detach(self, entries: Ints | slice) -> None:
        self._attached[entries] = False

    def write(self, splice: Splice) -> None:
        """A number that keeps its value keeps its spelling, such as 1/3. Any other is a literal."""
        table = self._table
        values, changed = self._new_values()
        is_new, written = differs(table.values, values), set()
        # A row of probabilities is taken whole: as written, it may miss 1 by rounding.
        for first in np.unique(table.firsts[changed]).tolist():
            sharing: dict[Span, list[int]] = {}  # one `?` may stand for a whole row
            for parameter, span in enumerate(table.locate_numbers(first), first):
                assert span is not None
                if (formula := table.formulas[parameter]) >= 0 and self._formulas:
                    text_span = self._formulas[formula]  # that of a table's cell is in this file
                    span = span if span.source is text_span.source else text_span
                sharing.setdefault(span, []).append(parameter)
            for span, parameters in sharing.items():
                if span.start not in written and any(is_new[each] for each in parameters):
                    text = ", ".join(spell_number(values[each]) for each in parameters)
                    splice.replace(span.start, span.end, text)
                    written.add(span.start)

    def _new_values(self) -> tuple[Floats, Ints]:
        """The value that each parameter must take, and the parameters whose entries change."""
        table = self._table
        entries, parameters, derivatives = table.jacobian
        # These entries equal their parameter. The 1 - p of a noisy-OR follows from its p.
        copies = self._attached[entries] & (derivatives == 1)
        entries, parameters = entries[copies], parameters[copies]
        wanted, values = self.after[entries], table.values.copy()
        values[parameters] = wanted
        is_changed = differs(self.before[entries], wanted)
        # One text serves every run of a loop.
        starts = np.array([-1 - span.start for span in self._formulas] + [0])
        formulas = table.formulas[parameters]
        texts = np.where(formulas < 0, parameters, starts[formulas])
        edited = np.flatnonzero(np.isin(texts, texts[is_changed]))
        _, firsts, groups = np.unique(texts[edited], return_index=True, return_inverse=True)
        leaders = edited[firsts[groups]]
        if (unmet := np.flatnonzero(differs(wanted[leaders], wanted[edited]))).size:
            pair = np.array([leaders[unmet[0]], edited[unmet[0]]])
            raise self._refusal(entries[pair])
        return values, parameters[is_changed]

    def _refusal(self, pair: Ints) -> GbnError:
        needs = (
            f"{'gone' if math.isnan(value) else spell_number(value)} for "
            + entry.label(self.numbering.model)
            for entry, value in zip(self.numbering.at(pair).each(), self.after[pair], strict=True)
        )
        return refusal(
            f"this number would be {' and '.join(needs)}",
            self._blame(self.numbering.at(pair).at(0)),
        )


def refusal(reason: str, span: Span | None) -> GbnError:
    return GbnError(
        f"the edit cannot be written back, since {reason}",
        span,
        "change all its uses alike, or give each its own text with "
        "`gbnc convert IN.gbn OUT.gbn --expand`",
    )
