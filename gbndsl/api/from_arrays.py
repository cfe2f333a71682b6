"""A Gaussian network from arrays, through the same validator as a file."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.data.values import header_text
from gbndsl.diagnostics import GbnError
from gbndsl.ir.draft import Arcs, Draft, GaussianNodes, nowhere
from gbndsl.ir.lower import valid_model
from gbndsl.model import Model
from gbndsl.names import spell_list

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def gaussian_from_arrays(
    names: Iterable[Hashable],
    matrix: Any,
    variances: ArrayLike,
    intercepts: ArrayLike | None,
    means: ArrayLike | None,
) -> Model:
    if intercepts is not None and means is not None:
        raise GbnError("both intercepts and means are given", hint="each determines the other")
    names = list(names)
    labels = list(map(header_text, names))
    count = len(labels)
    matrix, variances = _by_label("B", matrix, names), _by_label("variances", variances, names)
    intercepts = _by_label("intercepts", intercepts, names)
    means = _by_label("means", means, names)
    if means is None:
        locations = _vector("intercepts", 0.0 if intercepts is None else intercepts, count)
    else:
        locations = _vector("means", means, count)
    spreads = _vector("variances", variances, count)
    by_mean, by_sd = np.full(count, means is not None), np.full(count, False)
    parents, children, coefficients = _entries(matrix, count)
    nodes = GaussianNodes(labels, locations, spreads, by_mean, by_sd, nowhere)
    arcs = Arcs(parents, children, coefficients, nowhere)
    return valid_model(Draft([nodes, arcs]))


def _by_label(argument: str, values: Any, given: list[Hashable]) -> Any:
    """Each axis of a pandas object that is labelled with the names, put in their order."""
    for axis, labels in enumerate(getattr(values, "axes", ())):
        names = list(map(header_text, given))
        are_names = set(labels) == set(given)  # else labels that are not text may be row numbers
        place = {
            header_text(label): at
            for at, label in enumerate(labels)
            if are_names or isinstance(label, str)
        }
        missing = [name for name in names if name not in place]
        if len(missing) == len(names) or len(labels) != len(names):
            continue
        if missing:
            raise GbnError(
                f"{argument} is labelled with some of the names, but not {spell_list(missing)}",
                hint="correct its labels, or pass `.to_numpy()` to match by position",
            )
        values = values.take([place[name] for name in names], axis=axis)
    return values


def _numbers(argument: str, values: ArrayLike) -> Floats:
    """A copy, so that changing the caller's array leaves the network as it is."""
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise GbnError(f"{argument} must hold numbers", hint=str(error)) from None


def _vector(argument: str, values: ArrayLike, count: int) -> Floats:
    vector = _numbers(argument, values)
    if vector.ndim == 0:
        return np.full(count, vector)
    _require_shape(argument, vector.shape, (count,))
    return vector


def _entries(matrix: Any, count: int) -> tuple[Ints, Ints, Floats]:
    if not hasattr(matrix, "tocsc"):
        dense = _numbers("B", matrix)
        _require_shape("B", dense.shape, (count, count))
        children, parents = np.nonzero(dense.T)
        return parents, children, dense[parents, children]
    _require_shape("B", matrix.shape, (count, count))
    columns = matrix.tocsc(copy=True)
    columns.sum_duplicates()
    columns.eliminate_zeros()
    children = np.repeat(np.arange(count), np.diff(columns.indptr))
    return columns.indices.astype(np.int64), children, _numbers("B", columns.data)


def _require_shape(argument: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise GbnError(
            f"{argument} has the shape {shape}", hint=f"{expected[0]:,} names call for {expected}"
        )
