"""One order of a table's columns and rows, so that a search cannot depend on the file's."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Bools, Ints
from gbndsl.learning.problem import Constraints
from gbndsl.model.dataset import DataSet


class Arrangement:
    """`data` has the columns by name. The methods put what is found back in the table's order.

    Rows are sorted too if `draws_rows`: scores are sums, so only random draws see their order.
    """

    def __init__(self, table: DataSet, draws_rows: bool) -> None:
        order = np.array(sorted(range(len(table.names)), key=table.names.__getitem__))
        self._places = np.argsort(order)
        self.data = _with_columns(table, order)
        if draws_rows:
            self.data = self.data.take(np.lexsort(self.data.columns[::-1]))

    def restored_data(self, data: DataSet) -> DataSet:
        return _with_columns(data, self._places)

    def restored_arcs(self, arcs: Bools) -> Bools:
        return arcs[np.ix_(self._places, self._places)]

    def restored_constraints(self, constraints: Constraints) -> Constraints:
        required, allowed, most = constraints
        return Constraints(self.restored_arcs(required), self.restored_arcs(allowed), most)


def _with_columns(data: DataSet, nodes: Ints) -> DataSet:
    return DataSet._make(tuple(field[node] for node in nodes.tolist()) for field in data)
