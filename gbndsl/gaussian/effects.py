"""The prior as total effects T, with `x = T (intercepts + noise)`: a matrix, or sweeps."""

from __future__ import annotations

from functools import cached_property
from typing import Protocol

import numpy as np

from gbndsl.arrays import Floats, Ints
from gbndsl.gaussian.equations import parent_terms
from gbndsl.gaussian.forms import Forms
from gbndsl.gaussian.sweeps import propagate, sweep
from gbndsl.kernels import kernel
from gbndsl.model import GaussianModel

SMALL = 200
"""Networks up to this size need neither scipy nor compiled kernels."""


class Effects(Protocol):
    model: GaussianModel
    variances: Floats
    terms: Floats  # the size of what each node's sd is summed from

    def apply(self, pushes: Floats, transposed: bool = False) -> Floats: ...

    def rows(self, nodes: Ints) -> Floats: ...

    def covariances(self, first: Ints, second: Ints) -> Floats: ...


class DenseEffects:
    def __init__(self, model: GaussianModel) -> None:
        self.model = model
        self._matrix = matrix = (_by_rows if len(model) <= SMALL else _by_lapack)(model)
        self.variances: Floats = np.einsum("j,ij,ij->i", model.variances, matrix, matrix)
        self.terms = parent_terms(model).absolute().at(np.sqrt(self.variances))

    def apply(self, pushes: Floats, transposed: bool = False) -> Floats:
        return (self._matrix.T if transposed else self._matrix) @ pushes

    def rows(self, nodes: Ints) -> Floats:
        return self._matrix.take(nodes, axis=0)

    @cached_property
    def _covariance(self) -> Floats:
        return (self._matrix * self.model.variances) @ self._matrix.T

    def covariances(self, first: Ints, second: Ints) -> Floats:
        return self._covariance[first, second]


def _by_rows(model: GaussianModel) -> Floats:
    """Forward substitution, which for a small network is quicker than loading scipy."""
    dag, matrix = model.dag, np.eye(len(model))
    arcs = dag.arcs_into_each(dag.order)
    _add_rows.sized(10 * len(arcs))(
        matrix, dag.children[arcs], dag.parents[arcs], model.coefficients[arcs]
    )
    return matrix


@kernel
def _add_rows(matrix: Floats, children: Ints, parents: Ints, coefficients: Floats) -> None:
    for arc in range(len(children)):
        row = matrix[children[arc]]
        row += matrix[parents[arc]] * coefficients[arc]


def _by_lapack(model: GaussianModel) -> Floats:
    from scipy.linalg.lapack import dtrtri

    dag, count = model.dag, len(model)
    place = np.argsort(dag.order)
    in_order = bool((place == np.arange(count)).all())
    cells = np.repeat(place * count, np.diff(dag.starts))
    cells += dag.parents if in_order else place[dag.parents]
    matrix: Floats = np.zeros((count, count))
    matrix.ravel()[cells] = -model.coefficients
    dtrtri(matrix.T, unitdiag=1, overwrite_c=1)
    np.fill_diagonal(matrix, 1.0)
    return matrix if in_order else matrix.take(place, 0).take(place, 1)


class SweptEffects:
    """For graphs that no order keeps sparse, but whose nodes have few ancestors each."""

    def __init__(self, model: GaussianModel) -> None:
        self.model = model
        self.variances = self._swept(Forms.units(np.arange(len(model))))
        self.terms = parent_terms(model).absolute().at(np.sqrt(self.variances))

    def _swept(self, forms: Forms) -> Floats:
        return sweep(self.model, forms, np.full(forms.size, -1))[1]

    def apply(self, pushes: Floats, transposed: bool = False) -> Floats:
        return propagate(self.model, pushes, transposed)

    def rows(self, nodes: Ints) -> Floats:
        return self.apply(Forms.units(nodes).as_columns(len(self.model)), transposed=True).T

    def covariances(self, first: Ints, second: Ints) -> Floats:
        """Two standardised nodes sum to a variance of 2 plus twice their correlation."""
        count, sds = len(self.model), np.sqrt(self.variances)
        keys = np.minimum(first, second) * count + np.maximum(first, second)
        wanted = (first != second) & (sds[first] > 0) & (sds[second] > 0)
        pairs, pair_of = np.unique(keys[wanted], return_inverse=True)
        nodes = np.stack(np.divmod(pairs, count), axis=1).ravel()
        sums = self._swept(Forms(np.arange(0, len(nodes) + 1, 2), nodes, 1 / sds[nodes]))
        found = sds[first] * sds[second]
        found[wanted] *= sums[pair_of] / 2 - 1
        return found
