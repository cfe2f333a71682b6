"""A Gaussian network as the arrays of the theory."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gbndsl import limits
from gbndsl.arrays import Floats, Ints
from gbndsl.diagnostics import GbnError
from gbndsl.engines import inference_for
from gbndsl.model import NO_EVIDENCE, GaussianModel, Model, Result, Table
from gbndsl.sources import replacing

if TYPE_CHECKING:
    from scipy.sparse import csc_array

DENSE_B_NODES = 1000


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

    def save(self, path: str | os.PathLike[str]) -> None:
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
    if not isinstance(model, GaussianModel):
        raise GbnError(
            f"only a Gaussian network has a matrix form, and this one is {model.kind}",
            hint="gbnc convert writes its tables in other formats",
        )
    order = model.dag.order
    ordered = model.renumbered(order)
    return MatrixForm(
        ordered.names,
        model.means[order],
        model.intercepts[order],
        ordered.variances,
        ordered.dag.parents,
        ordered.dag.children,
        ordered.coefficients,
        inference_for(model).joint(order, NO_EVIDENCE).covariance if sigma else None,
    )
