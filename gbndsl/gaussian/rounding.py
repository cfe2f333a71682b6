"""The size of the terms behind a number, which says how much rounding it can hold."""

from __future__ import annotations

import numpy as np

from gbndsl.arrays import Floats
from gbndsl.gaussian.equations import equations, parent_terms
from gbndsl.gaussian.sweeps import propagate
from gbndsl.model import GaussianModel

_FREQUENCIES = np.sqrt([0.0, 2.0, 3.0, 5.0, 7.0, 11.0])
_UNSEEN_REACH = 1e3


def mean_terms(model: GaussianModel) -> Floats:
    """For each prior mean: `|c| + sum |b mean(parent)|`, or what it inherits if that is more.

    Ancestors' terms are passed down under a few patterns of signs. Passing down absolute values
    would grow without bound along a stable series such as `x = 1.5 x' - 0.7 x''`.
    """

    def build() -> Floats:
        summed = np.where(model.by_mean[model.dag.children], 0.0, model.coefficients)
        part = model.replace(coefficients=summed)
        own = np.abs(model.locations) + parent_terms(part).absolute().at(np.abs(model.means))
        signs = np.copysign(1.0, np.cos(np.outer(np.arange(len(model)), _FREQUENCIES)))
        inherited = np.abs(propagate(part, own[:, None] * signs, transposed=False)).max(axis=1)
        return np.maximum(own, inherited)

    return model.derived(mean_terms, build)


def equation_terms(model: GaussianModel, points: Floats, variances: Floats) -> Floats:
    """For each equation, at each column of node values: `|c| + |x| + sum |b x(parent)|`.

    A value counts as at least its prior mean, from which draws and solutions are measured. An
    unseen node may really have been as large as its sd, though a vague prior says nothing of that.
    """
    sizes = np.maximum(np.abs(points), np.abs(model.means)[:, None])
    sizes = np.maximum(sizes, np.minimum(np.sqrt(variances)[:, None], _UNSEEN_REACH * sizes))
    terms = equations(model).absolute().at(sizes) + np.abs(model.locations)[:, None]
    if model.by_mean.any() and not model.by_mean.all():
        in_intercepts = parent_terms(model).absolute().at(mean_terms(model)) * model.by_mean
        terms = np.maximum(terms, in_intercepts[:, None])
    return terms


def residuals(model: GaussianModel, points: Floats) -> Floats:
    """`c - A x` at each column of node values, each in the form that its node is declared in."""
    rows = equations(model)
    found = model.locations[:, None] - rows.at(points)
    if model.by_mean.any():
        found = np.where(model.by_mean[:, None], rows.at(model.means[:, None] - points), found)
    return found
