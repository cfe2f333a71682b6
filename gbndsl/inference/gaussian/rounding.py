"""The limits of doubles: overflow, how much rounding a number holds, and sums that add none."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar

import numpy as np

from gbndsl.core.arrays import ROUNDING, Floats, Floats2D, Ints, unless_cancelled
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.kernels import inline_helper, kernel
from gbndsl.core.limits import overflow
from gbndsl.core.names import spell
from gbndsl.inference.gaussian.equations import Forms, Solution, Solver, equations, inherited_sizes
from gbndsl.inference.gaussian.total_effects import propagate
from gbndsl.model import GaussianBlock

UNIT = 2.0**-53
"""One operation, or the reading of a decimal, is wrong by at most this much of its result."""

LAST_BITS = 4 * UNIT
"""What a few operations on the same terms can leave."""

UNRESOLVED_SDS, TAIL_SDS = 0.25, 8
"""A value is unresolved if rounding can move it by the first, within the second of its mean."""

_FREQUENCIES = np.sqrt([0.0, 2.0, 3.0, 5.0, 7.0, 11.0])
_ERRORS_IN_AN_EFFECT = 4
_PRIOR_REACH = 1e6
_UNSEEN_REACH = 1e3
_HIGH_BITS = np.int64(-(2**27))
_Numbers = TypeVar("_Numbers", float, Floats)


def require_finite(model: GaussianBlock, values: Floats, what: str) -> Floats:
    """The values, one for each node, unless one has overflowed."""
    if np.count_nonzero(np.isfinite(values)) == len(values):
        return values
    order = model.dag.order
    name = spell(model.names[order[np.argmin(np.isfinite(values)[order])]])
    raise overflow(f"the {what} of {name}")


def unresolved(subject: str, name: str) -> GbnError:
    return GbnError(
        f"double precision cannot give {subject}: the noise at {spell(name)} is lost in the "
        "rounding of much larger terms",
        hint="write sd = 0 for an exact node, measure large values from a nearer origin, "
        "or narrow the widest sds",
    )


def sign_patterns(count: int) -> Floats:
    """A few fixed columns of 1 and -1, so that errors which cancel in one add up in another."""
    return np.copysign(1.0, np.cos(np.outer(np.arange(count), _FREQUENCIES)))


def mean_terms(model: GaussianBlock) -> Floats:
    """For each prior mean: `|c| + sum |b mean(parent)|`, or what it inherits if that is more.

    Ancestors' terms are passed down with signs. Passing down absolute values would grow without
    bound along a stable series such as `x = 1.5 x' - 0.7 x''`.
    """

    def build() -> Floats:
        part = _summed_part(model)
        own = np.abs(model.locations) + inherited_sizes(part, np.abs(model.means))
        inherited = propagate(part, own[:, None] * sign_patterns(len(model)), transposed=False)
        terms: Floats = np.maximum(own, np.abs(inherited).max(axis=1))
        return terms

    return model.derived(mean_terms, build)


def intercept_terms(model: GaussianBlock) -> Floats:
    """For each intercept that was, or may have been, found as `mean - sum b mean(parent)`."""
    terms = equations(model).absolute().at(np.abs(model.means))
    if model.by_mean.any():
        inherited = equations(model).absolute().at(mean_terms(model)) * model.by_mean
        terms = np.maximum(terms, inherited * (2 * LAST_BITS / ROUNDING))  # arithmetic alone
    return terms


def _hidden_terms(model: GaussianBlock) -> Floats:
    """A declared intercept may have come from the means too, but only so far as it is like them."""
    terms = intercept_terms(model)
    likely = np.minimum(terms, _PRIOR_REACH * np.abs(model.locations))
    return np.where(model.by_mean, terms, likely)


def terms_before_do(model: GaussianBlock, forced: Collection[int]) -> Floats:
    """The terms of each intercept that the network no longer shows once these nodes are forced."""
    if not forced:
        return np.zeros(len(model))
    terms = _hidden_terms(model)
    terms[list(forced)] = 0.0
    return terms


def equation_terms(model: GaussianBlock, points: Floats, variances: Floats) -> Floats:
    """For each equation, at each column of node values: `|x| + sum |b x(parent)|`.

    A value may have been drawn as a step from its prior mean, and an unseen one may really have
    been as large as its sd. Both count, up to a limit, since a vague prior says nothing of that.
    """
    sizes = np.abs(points)
    drawn = np.minimum(np.abs(model.means)[:, None], _PRIOR_REACH * sizes)
    unseen = np.minimum(np.sqrt(variances)[:, None], _UNSEEN_REACH * sizes)
    sizes = np.maximum(sizes, np.maximum(drawn, unseen))
    return np.maximum(equations(model).absolute().at(sizes), _hidden_terms(model)[:, None])


@inline_helper
def two_sum(first: _Numbers, second: _Numbers) -> tuple[_Numbers, _Numbers]:
    """The rounded sum, and exactly what the rounding left out (Knuth)."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


def _high_half(values: Floats) -> Floats:
    """This and the rest are short enough that their products are exact, or all but."""
    return (values.view(np.int64) & _HIGH_BITS).view(np.float64)


def accurate_sums(forms: Forms, constants: Floats, points: Floats, remainders: Floats) -> Floats:
    """`constants + forms . (points + remainders)` by column, as if in twice the precision.

    Each product is split from its rounding error (Dekker), and so is each addition. The errors
    are summed apart (Ogita, Rump and Oishi).
    """
    points, remainders = np.ascontiguousarray(points), np.ascontiguousarray(remainders)
    sums = np.full((len(forms), points.shape[1]), constants, dtype=np.float64)
    weights = forms.values, _high_half(forms.values)
    _add_terms(forms.starts, forms.columns, *weights, points, _high_half(points), remainders, sums)
    return sums


@kernel
def _add_terms(
    starts: Ints,
    columns: Ints,
    weights: Floats,
    high_weights: Floats,
    points: Floats2D,
    high_points: Floats2D,
    remainders: Floats2D,
    sums: Floats2D,
) -> None:
    for form in range(len(sums)):
        for at in range(sums.shape[1]):
            total, errors = sums[form, at], 0.0
            for entry in range(starts[form], starts[form + 1]):
                node, weight, a = columns[entry], weights[entry], high_weights[entry]
                value, c = points[node, at], high_points[node, at]
                b, d, product = weight - a, value - c, weight * value
                total, lost = two_sum(total, product)
                error = ((a * c - product) + a * d + b * c) + b * d
                errors += (error + lost) + weight * remainders[node, at]
            sums[form, at] = total + errors


def mean_remainders(model: GaussianBlock) -> Floats:
    """What rounding left out of each prior mean."""

    def build() -> Floats:
        means = model.means[:, None]
        gaps = accurate_sums(equations(model), -model.locations[:, None], means, 0.0 * means)
        gaps[model.by_mean] = 0.0
        return propagate(_summed_part(model), -gaps, transposed=False)[:, 0]

    return model.derived(mean_remainders, build)


def residuals(model: GaussianBlock, points: Floats, remainders: Floats) -> Floats:
    """`c - A x` at each column x of `points + remainders`, from the numbers as declared."""
    by_mean, rows = model.by_mean[:, None], equations(model)
    found = np.zeros_like(points)
    if not by_mean.all():
        found = accurate_sums(rows, model.locations[:, None], -points, -remainders)
    if by_mean.any():
        gaps, rest = two_sum(model.means[:, None], -points)
        rest += mean_remainders(model)[:, None] - remainders
        found = np.where(by_mean, accurate_sums(rows, np.zeros(1), gaps, rest), found)
    return found


def without_false_effects(solver: Solver, forms: Floats, solution: Solution) -> Solution:
    """The same, with 0 for the effects l and covariances x that are only rounding.

    An edit can bring exact evidence as near to impossible as it likes, and that magnifies any
    effect without limit. The solution has `A x = V l` and `A' l + gains = forms`. Its error is
    the response to what these miss by, and to the last bits of their terms.
    """
    model, (nodes, noise) = solver.model, solver.measured
    rows, count, (x, _, effects, gains) = equations(model), len(model), solution
    noises = model.variances[:, None] * effects
    missed = forms - rows.combined(effects, count)
    np.subtract.at(missed, nodes, gains)
    offsets = noise[:, None] * gains - x[nodes]
    response = solver.solve(offsets, noises - rows.at(x), missed, adjoint=True)
    x_errors, effect_errors = np.abs(response.values), np.abs(response.multipliers)
    shifts = LAST_BITS * rows.absolute().at(np.abs(x))
    sides = LAST_BITS * rows.absolute().combined(np.abs(effects), count)
    for signs in sign_patterns(count).T[:, :, None]:
        response = solver.solve(shifts=signs * shifts, forms=signs * sides, adjoint=True)
        x_errors = np.maximum(x_errors, np.abs(response.values))
        effect_errors = np.maximum(effect_errors, np.abs(response.multipliers))
    return solution._replace(
        values=unless_cancelled(x, x_errors, _ERRORS_IN_AN_EFFECT),
        multipliers=unless_cancelled(effects, effect_errors, _ERRORS_IN_AN_EFFECT),
    )


def _summed_part(model: GaussianBlock) -> GaussianBlock:
    """With only the arcs that a prior mean is summed along."""
    summed = np.where(model.by_mean[model.dag.children], 0.0, model.coefficients)
    return model.replace(coefficients=summed)
