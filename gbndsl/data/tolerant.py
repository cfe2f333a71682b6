"""Rows in which a state that the network lacks costs that cell alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gbndsl.arrays import AnyArray, Bools
from gbndsl.data.reader import Batches
from gbndsl.data.sheet import BadCell, RawColumn, Sheet
from gbndsl.data.states import StateReader
from gbndsl.data.totals import Totals
from gbndsl.diagnostics import Diagnostic
from gbndsl.model import Model
from gbndsl.model.dataset import MISSING_STATE, DataSet
from gbndsl.names import counted


class _TolerantReader(StateReader):
    """`unknown` marks the latest column's cells that are no state, and `bad` has the first few."""

    unknown: Bools
    bad: Sequence[BadCell] = ()

    def read(self, column: RawColumn) -> tuple[AnyArray, list[BadCell]]:
        codes, self.bad = super().read(column)
        if not self.bad:
            return codes, []
        self.unknown = codes < MISSING_STATE
        return np.maximum(codes, MISSING_STATE), []


class TolerantBatches(Batches):
    """A cell that is no state is missing. `unknown` marks the latest batch's rows with one."""

    unknown: Bools

    def __init__(self, sheet: Sheet, model: Model, keep: Sequence[str], decimal: str | None):
        super().__init__(sheet, model, keep, decimal)
        self._tolerant: dict[int, _TolerantReader] = {}
        self._firsts: dict[int, Diagnostic] = {}
        self._counts: dict[int, int] = {}
        for name, position in self._positions.items():
            if states := model.states_of(node := model.index[name]):
                reader = _TolerantReader(name, states, bool(sheet.separator))
                self._readers[node] = self._tolerant[position] = reader

    def __iter__(self) -> Iterator[DataSet]:
        for data in super().__iter__():
            self.unknown = np.zeros(data.row_count, dtype=np.bool_)
            for position, reader in self._tolerant.items():
                if reader.bad:
                    self.unknown |= reader.unknown
                    if position not in self._firsts:
                        first = reader.bad[0].diagnostic(self.sheet, self._block, position)
                        self._firsts[position], self._counts[position] = first, 0
                    self._counts[position] += int(reader.unknown.sum())
            yield data
        first_column = self._tolerant.get(0) if self.sheet.typed_by_hand else None
        if first_column and first_column.bad and first_column.unknown[-1]:  # it may say "Total"
            totals = Totals(self.sheet, is_sample=False, first_is_label=True)
            totals.add(self._block, [data.columns[self._model.index[n]] for n in self._positions])
            totals.require_none()

    @property
    def warnings(self) -> list[Diagnostic]:
        found = super().warnings
        for position, first in sorted(self._firsts.items()):
            others = self._counts[position] - 1
            cells = f"it and {counted(others, 'more such cell')} are" if others else "it is"
            message = f"{first.message}, so {cells} taken as missing"
            found.append(first._replace(message=message, severity="warning"))
        return found
