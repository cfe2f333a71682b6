"""The parameters that a text marks `fixed`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gbndsl.compiler.lowering.drafting import FIELD_OF, Item
from gbndsl.core.arrays import Ints
from gbndsl.model import Model
from gbndsl.model.entries import Entry, Kind
from gbndsl.model.nodes import Nodes
from gbndsl.syntax.statements import (
    Arc,
    AttributeRow,
    DiscreteNode,
    GaussianNode,
    Name,
    NoisyNode,
    Row,
)


def fixed_parameters(items: Iterable[Item], model: Model) -> Iterator[Entry]:
    """The model must be the one that these declarations, free of mistakes, were lowered to."""
    for item in items:
        if isinstance(item, GaussianNode):
            yield from _of_gaussian(item, model)
        elif isinstance(item, Arc) and (item.fixed or any(row.fixed for row in item.rows)):
            parent, child = model.index[item.parent.text], model.index[item.child.text]
            marks = [row.fixed for row in item.rows] or [True]
            for row in _marked_rows(model, child, item.given, item.rows, marks):
                yield Entry(Kind.ARC, child, parent, row)
        elif isinstance(item, DiscreteNode) and item.rows and any(row.fixed for row in item.rows):
            node, marks = model.index[item.name.text], [row.fixed for row in item.rows]
            for row in _marked_rows(model, node, item.given, item.rows, marks):
                yield Entry(Kind.PROBABILITY, node, row=max(row, 0))
        elif isinstance(item, NoisyNode):
            yield from _of_links(item, model)


def written_rows(
    model: Nodes, parents: list[int], given: Sequence[Name], rows: Sequence[Row | AttributeRow]
) -> Ints:
    """The row of a valid text that holds in each configuration of `parents`."""
    otherwise = next((position for position, row in enumerate(rows) if row.labels is None), 0)
    owners = np.full(model.cardinalities[parents], otherwise, dtype=np.int64)
    axes = [parents.index(model.index[parent.text]) for parent in given]
    indices = [
        {state: at for at, state in enumerate(model.states_of(parents[axis]))} for axis in axes
    ]
    labelled = np.moveaxis(owners, axes, range(len(axes)))
    for position, row in enumerate(rows):
        if row.labels is not None:
            pairs = zip(indices, row.labels, strict=True)
            labelled[tuple(index[label.text] for index, label in pairs)] = position
    return owners


def _marked_rows(
    model: Model,
    node: int,
    given: Sequence[Name],
    rows: Sequence[Row | AttributeRow],
    marks: Sequence[bool],
) -> list[int]:
    """A node with no discrete parent has the one row -1."""
    owners = written_rows(model, model.discrete_parents(node).tolist(), given, rows)
    marked: list[int] = np.flatnonzero(np.array(marks)[owners]).tolist()
    return marked if owners.ndim else [-1] * len(marked)


def _of_gaussian(statement: GaussianNode, model: Model) -> Iterator[Entry]:
    rows = [(*statement.attributes, *row.attributes) for row in statement.rows]
    stated = [
        {FIELD_OF[each.key.text]: each for each in row} for row in rows or [statement.attributes]
    ]
    for field, attribute in stated[0].items():
        marks = [row[field].fixed for row in stated]
        if any(marks):
            node, kind = model.index[statement.name.text], Kind[attribute.key.text.upper()]
            for row in _marked_rows(model, node, statement.given, statement.rows, marks):
                yield Entry(kind, node, row=row)


def _of_links(statement: NoisyNode, model: Model) -> Iterator[Entry]:
    node = model.index[statement.name.text]
    for link in statement.links:
        if link.fixed and link.parent and link.state:
            parent = model.index[link.parent.text]
            yield Entry(Kind.LINK, node, parent, model.state(parent, link.state.text))
        elif link.fixed:
            yield Entry(Kind.LINK, node)
