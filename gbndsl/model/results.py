"""The records that every query yields and every output format renders."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gbndsl.core.arrays import AnyArray, Floats, Ints
from gbndsl.core.diagnostics import Diagnostic, Span, errors_among
from gbndsl.core.names import normalise
from gbndsl.core.pickling import Uncached
from gbndsl.model.nodes import Nodes

_NOTHING: Floats = np.empty(0)
Column: TypeAlias = Sequence[Any] | AnyArray


class Distribution(dict[Any, float]):
    """The probability of each of a node's states, unless it is a Gaussian node's `Moments`."""

    @property
    def mean(self) -> float:
        return self._moment("mean")

    @property
    def variance(self) -> float:
        return self._moment("variance")

    @property
    def sd(self) -> float:
        return math.sqrt(self._moment("variance"))

    def _moment(self, key: str) -> float:
        raise AttributeError(f"a discrete node has no {key}; look up one of its states")


class Moments(Distribution):
    """A Gaussian node's `mean` and `variance`, by key or by attribute."""

    def _moment(self, key: str) -> float:
        return self[key]


class Marginals(Uncached, Mapping[str, Distribution]):
    """Maps a node's name to its `Moments`, or to the probability of each of its states.

    `means` and `variances` follow the Gaussian ones among `nodes`; `probabilities` holds the
    discrete ones' distributions end to end.
    """

    def __init__(
        self,
        model: Nodes,
        nodes: Ints,
        means: Floats = _NOTHING,
        variances: Floats = _NOTHING,
        probabilities: Floats = _NOTHING,
    ) -> None:
        self.model = model
        self.nodes = nodes
        self.means = means
        self.variances = variances
        self.probabilities = probabilities

    @cached_property
    def _starts(self) -> dict[str, tuple[int, int]]:
        """Each node's index, and where its numbers are in `means` or in `probabilities`."""
        places, names, moments, entries = {}, self.model.names, 0, 0
        sizes = self.model.cardinalities[self.nodes].tolist()
        for node, size in zip(self.nodes.tolist(), sizes, strict=True):
            places[names[node]] = node, entries if size else moments
            moments, entries = moments + (not size), entries + size
        return places

    @cached_property
    def _listed(self) -> list[float]:
        return list(self.probabilities.tolist())

    def __getitem__(self, name: str) -> Distribution:
        node, start = self._starts.get(name) or self._starts[normalise(name)]
        states = self.model.states_of(node)
        if not states:
            return Moments(mean=float(self.means[start]), variance=float(self.variances[start]))
        return Distribution(zip(states, self._listed[start : start + len(states)], strict=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self.nodes)


class LazyColumn(Sequence[Any]):
    """Cells made on demand, so that a million rows are not a million strings."""

    def __init__(self, length: int, cell: Callable[[int], Any]) -> None:
        self._rows = range(length)
        self._cell = cell

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int | slice) -> Any:
        if isinstance(row, slice):
            return [self._cell(each) for each in self._rows[row]]
        return self._cell(self._rows[row])

    def __iter__(self) -> Iterator[Any]:
        return map(self._cell, self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a list, since the function may hold anything."""
        return list, (list(self),)


class Table(Sequence[dict[str, Any]]):
    """Named columns of one length, read as a sequence of rows.

    Cells are raw names, numbers, truth values or None. Column keys are the JSON keys.
    """

    def __init__(self, columns: Mapping[str, Column], title: str = "") -> None:
        self.columns = dict(columns)
        self.title = title

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, row: int | slice) -> Any:
        if isinstance(row, slice):
            return Table({key: column[row] for key, column in self.columns.items()}, self.title)
        at = range(len(self))[row]
        return next(iter(self[at : at + 1]))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        lists = self.as_lists()
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))

    def as_lists(self) -> dict[str, list[Any]]:
        """The columns, holding plain Python values."""
        return {
            key: column.tolist() if isinstance(column, np.ndarray) else list(column)
            for key, column in self.columns.items()
        }


class Result(NamedTuple):
    """The answer to one query or assertion. A function fills the fields that it needs."""

    expression: str = ""
    function: str = ""
    value: float | bool | None = None
    unit: str = ""
    nodes: Marginals | None = None
    by_node: Mapping[str, float] | None = None  # the shares that are not 0, largest first
    assignment: Mapping[str, str] | None = None
    rows: Table | None = None
    axes: tuple[str, ...] = ()  # over a grid, the columns of `rows` that span it; then "value"
    tables: Mapping[str, Table] = MappingProxyType({})  # further tables, by JSON key
    facts: Mapping[str, Any] = MappingProxyType({})  # further JSON keys; text does not show them
    notes: tuple[str, ...] = ()  # sentences shown under the answer
    passed: bool | None = None  # None unless it is an evaluated assertion
    skipped: bool = False  # an assertion that compares versions, outside `diff`
    limit: float | None = None  # the number that an assertion compares with
    span: Span | None = None
    within: float | None = None  # the gap that == allows, where it rests on other answers
    shows_limit: bool = False  # the limit is no plain number in the text


def marginals_table(marginals: Marginals, most: int | None = None) -> Table:
    """A row for each Gaussian node and for each state; only the columns that some row needs."""
    rows: list[dict[str, Any]] = []
    for name, distribution in islice(marginals.items(), most):
        if isinstance(distribution, Moments):
            rows.append({"node": name, **distribution, "sd": distribution.sd})
        else:
            rows += [{"node": name, "state": s, "probability": p} for s, p in distribution.items()]
    used = {"node"}.union(*rows)
    keys = [
        key for key in ("node", "state", "probability", "mean", "sd", "variance") if key in used
    ]
    return Table({key: [row.get(key) for row in rows] for key in keys})


def unused_key(key: str, taken: Container[str]) -> str:
    """A column for a name that may be the same as another column's, as a node called `mean` is."""
    while key in taken:
        key += "'"
    return key


class FileResults(NamedTuple):
    path: str
    results: tuple[Result, ...] = ()


class Outcome(NamedTuple):
    """`files` are those that compiled. An error in `diagnostics` means something did not run."""

    files: tuple[FileResults, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def results(self) -> list[Result]:
        return [result for file in self.files for result in file.results]

    @property
    def passed(self) -> bool:
        return self.exit_status == 0

    @property
    def exit_status(self) -> int:
        """0: all held; 1: an assertion failed; 2: something could not be evaluated."""
        if errors_among(self.diagnostics):
            return 2
        return int(any(result.passed is False for result in self.results))
