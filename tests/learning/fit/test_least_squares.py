"""Triangular factors and the regressions on them, against plain least squares."""

import numpy as np
import pytest

from gbndsl.learning.fit import least_squares
from gbndsl.learning.fit.least_squares import no_constraints, regress, triangular


def columns(rows=60, parents=3):
    found = np.random.default_rng(0).normal(size=(parents + 2, rows))
    found[0] = 1
    return found


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("gap", [1, 1e-5, 1e-7])
def test_a_factor_keeps_a_small_pivot_whatever_the_units(scale, gap):
    block = columns(600, 1)
    block[2] = block[1] + gap * block[2]
    block *= scale
    found = least_squares.factor_columns(block[None])[0]
    assert np.abs(found.diagonal()) == pytest.approx(
        np.abs(np.linalg.qr(block.T, mode="r").diagonal()), rel=1e-7, abs=0
    )


def test_covariance_rows_have_those_products_and_no_mean():
    root = np.random.default_rng(0).normal(size=(4, 3)) * [[1e-9], [1], [0], [1e9]]
    (rows,) = least_squares.covariance_rows((root @ root.T)[None])
    assert not rows[:, 0].any()
    np.testing.assert_allclose(rows[:, 1:].T @ rows[:, 1:], root @ root.T, rtol=1e-12)


def test_only_the_collinear_parent_is_dropped():
    block = columns()
    block[2] = 2 - 3 * block[1]
    factors, counts = triangular(block.T[None]), np.array([60.0])
    solved, _ = least_squares.without_collinear(factors, counts, no_constraints(1, 5))
    wanted = np.insert(np.linalg.lstsq(block[[0, 1, 3]].T, block[4])[0], 2, 0)
    assert solved.numbers[0, :-1] == pytest.approx(wanted)


@pytest.mark.parametrize("sd_is_fixed", [False, True])
def test_each_free_number_needs_a_row(sd_is_fixed):
    held = no_constraints(4, 4)
    held.fixed[:, -1] = sd_is_fixed
    lacking = least_squares.too_few(np.array([2, 3, 3.5, 4]), held)
    assert lacking.tolist() == [True, not sd_is_fixed, not sd_is_fixed, False]


@pytest.mark.parametrize(("column", "errors"), [(0, 2), (-1, 0.5), (-1, -0.5)])
def test_a_step_is_measured_in_standard_errors(column, errors):
    factors, counts = triangular((columns(400, 0) * [[1], [50]]).T[None]), np.array([400.0])
    solved = regress(factors, counts, no_constraints(1, 2))
    before = solved.numbers.copy()
    before[0, column] += errors * solved.errors[0, column]
    step = least_squares.regression_step(factors, counts, before, solved)
    assert step == pytest.approx(abs(errors), rel=0.03)


def test_a_difference_of_large_parents_is_exact_with_a_shared_slope_too():
    block = columns(40, 2)
    block[1:3] += 1e6
    block[3] = 0.3 * block[1] - 0.3 * block[2]
    factors = triangular(block.T.reshape(2, 20, 4))
    for shared in (False, True):
        held = no_constraints(2, 4)
        held.shared[1] = shared
        assert not regress(factors, np.full(2, 20.0), held).numbers[:, -1].any()
