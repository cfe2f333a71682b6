"""A Gaussian network from the arrays of the theory, and as them."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gbndsl.compiler.lowering.lower import valid_model
from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.core.sources import FilePath
from gbndsl.core.writing import replacing
from gbndsl.inference import inference_for
from gbndsl.io.tables.frames import header_text
from gbndsl.model import NO_EVIDENCE, Model, Result, Table
from gbndsl.model.draft import Arcs, Draft, GaussianNodes, nowhere
from gbndsl.model.kinds import kind_in_words

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import csc_array

DENSE_B_NODES = 1000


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


class MatrixForm(NamedTuple):
    """Everything follows `order`, in which parents come first. `D` is the diagonal alone.

    Sigma = (I - B)^-T D (I - B)^-1, where B[B_parent[k], B_child[k]] = B_value[k].
    """

    order: tuple[str, ...]
    mu: Floats
    intercepts: Floats
    D: Floats
    B_parent: Ints
    B_child: Ints
    B_value: Floats
    Sigma: Floats | None

    @property
    def B(self) -> csc_array:
        from scipy.sparse import csc_array

        size = len(self.order)
        return csc_array((self.B_value, (self.B_parent, self.B_child)), shape=(size, size))

    def save(self, path: FilePath) -> None:
        """Write a .npz file that numpy loads without pickles."""
        if not os.fspath(path).lower().endswith(".npz"):
            raise GbnError(f"cannot save arrays as {path}", hint="end the file's name in .npz")
        longest = max(map(len, self.order))
        limits.require_memory(4 * longest * len(self.order), "the array of names")
        with replacing(path) as file:
            np.savez(file, **self._arrays())

    def as_result(self) -> Result:
        names = np.array(self.order, dtype=object)
        nodes = {"node": names, "mu": self.mu, "intercept": self.intercepts, "D": self.D}
        arcs = {"from": names[self.B_parent], "to": names[self.B_child], "B": self.B_value}
        tables = {"arcs": Table(arcs)}
        if self.Sigma is not None:
            columns = dict(zip(self.order, self.Sigma.T, strict=True))
            tables["covariance"] = Table({"": names, **columns}, "Sigma")
        return Result(
            "matrix form", "compile", rows=Table(nodes), tables=tables, facts=self._arrays()
        )

    def _arrays(self) -> dict[str, Any]:
        arrays = {key: value for key, value in self._asdict().items() if value is not None}
        if len(self.order) <= DENSE_B_NODES:
            arrays["B"] = np.zeros((len(self.order), len(self.order)))
            arrays["B"][self.B_parent, self.B_child] = self.B_value
        return arrays


def matrix_form(model: Model, sigma: bool = False) -> MatrixForm:
    model.require_plain(
        "the matrix form", "ask for `covariance(...)`, or draw rows with gbnc sample"
    )
    if model.discrete:
        raise GbnError(
            f"only a Gaussian network has a matrix form, and this one is {kind_in_words(model)}",
            hint="gbnc convert writes its tables in other formats",
        )
    order = model.dag.order
    ordered = model.gaussian.renumbered(order)
    return MatrixForm(
        ordered.names,
        model.gaussian.means[order],
        model.gaussian.intercepts[order],
        ordered.variances,
        ordered.dag.parents,
        ordered.dag.children,
        ordered.coefficients,
        inference_for(model).joint(order, NO_EVIDENCE).covariance if sigma else None,
    )
