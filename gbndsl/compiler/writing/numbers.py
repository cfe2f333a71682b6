"""Writing an edited network's numbers at the places of the parameters that feed them."""

from __future__ import annotations

import numpy as np

from gbndsl.compiler.writing.splicing import Splice
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import GbnError, Span
from gbndsl.core.names import spell_number
from gbndsl.model import Model
from gbndsl.model.difference import differs
from gbndsl.model.parameters import ParameterTable


class NumberWriter:
    """`before` and `after` have the old and the new value of each entry of the declared network.

    An edit of structure that writes some entries itself, or removes them, must `detach` them.
    Every other entry gets its new value through its parameter, whatever declares that.
    """

    def __init__(self, table: ParameterTable, edited: Model) -> None:
        self._table = table
        self.numbering = table.numbering
        self.before = self.numbering.values(self.numbering.model)
        self.after = self.numbering.values(edited)
        self._attached = np.ones(len(self.before), dtype=np.bool_)

    def detach(self, entries: Ints | slice) -> None:
        self._attached[entries] = False

    def write(self, splice: Splice) -> None:
        """A number that keeps its value keeps its spelling, such as 1/3."""
        table = self._table
        values, changed = self._new_values()
        is_new = differs(table.values, values)
        # A row of probabilities is taken whole: as written, it may miss 1 by rounding.
        for first in np.unique(table.firsts[changed]).tolist():
            sharing: dict[Span, list[int]] = {}  # one `?` may stand for a whole row
            for parameter, span in enumerate(table.locate_numbers(first), first):
                assert span is not None
                sharing.setdefault(span, []).append(parameter)
            for span, parameters in sharing.items():
                if any(is_new[each] for each in parameters):
                    text = ", ".join(spell_number(values[each]) for each in parameters)
                    splice.replace(span.start, span.end, text)

    def _new_values(self) -> tuple[Floats, Ints]:
        """The value that each parameter must take, and the parameters whose entries change."""
        entries, parameters, derivatives = self._table.jacobian
        # These entries equal their parameter. The 1 - p of a noisy-OR follows from its p.
        copies = self._attached[entries] & (derivatives == 1)
        entries, parameters = entries[copies], parameters[copies]
        wanted, values = self.after[entries], self._table.values.copy()
        values[parameters] = wanted
        if (unmet := differs(values[parameters], wanted)).any():
            parameter = int(parameters[unmet][0])
            raise self._refusal(parameter, entries[parameters == parameter])
        return values, parameters[differs(self.before[entries], wanted)]

    def _refusal(self, parameter: int, uses: Ints) -> GbnError:
        other = uses[differs(self.after[uses], self.after[uses[0]])][0]
        pair = np.array([uses[0], other])
        needs = (
            f"{spell_number(value)} for {entry.label(self.numbering.model)}"
            for entry, value in zip(self.numbering.at(pair).each(), self.after[pair], strict=True)
        )
        return GbnError(
            f"the edit cannot be written back, since this number would be {' and '.join(needs)}",
            self._table.locate(parameter),
            "give these uses a number each, or change them alike",
        )
