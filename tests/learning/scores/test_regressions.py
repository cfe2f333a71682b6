"""Scores of tied, exact and nearly exact Gaussian families, against their formulas."""

import math

import numpy as np
import pytest

from gbndsl.learning.scores.scorer import FamilyScorer
from gbndsl.model.dataset import DataSet
from tests.oracles.structures import bge, regression_bic


def table(*columns):
    states = tuple(
        tuple(map(str, range(each.max() + 1))) if each.dtype.kind == "i" else () for each in columns
    )
    return DataSet(tuple(f"N{node}" for node in range(len(columns))), states, columns)


def last_given_the_rest(data, score="bic"):
    child = len(data.names) - 1
    parents = np.arange(child + 1) < child
    return FamilyScorer(data, score).families(np.array([child]), parents[None])[0]


def test_a_few_tied_rows_score_with_a_share_of_the_pooled_variance():
    side = np.repeat(np.arange(3, dtype=np.int32), [4, 30, 20])
    values = np.random.default_rng(0).normal(size=54) * (1 + 2 * side)
    values[:4] = 0.7
    squares = np.array([values[side == state].var() * (side == state).sum() for state in (1, 2)])
    variances = np.array([squares.sum() / 48 / 4, *(squares / [30, 20])])
    wanted = -np.bincount(side) @ (np.log(2 * np.pi * variances) + 1) / 2 - 3 * math.log(54)
    assert last_given_the_rest(table(side, values)) == pytest.approx(wanted)


def nearly_exact(noise, rows=90):
    """Three parents that lean on each other, and a child that they all but fix."""
    first, second, third, error = np.random.default_rng(1).normal(size=(4, rows))
    parents = first, first + second / 8, 3 * second - first + third / 16
    return *parents, parents[0] - 2 * parents[1] + parents[2] / 2 + noise * error


@pytest.mark.parametrize("switched", [False, True])
@pytest.mark.parametrize("noise", [1e-3, 1e-6, 1e-11])
def test_a_tiny_residual_is_scored_as_it_is(switched, noise):
    data = table(*[np.arange(90, dtype=np.int32) % 3] * switched, *nearly_exact(noise))
    child = len(data.names) - 1
    wanted = regression_bic(data, child, list(range(child)))
    assert last_given_the_rest(data) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("switched", [False, True])
def test_rounding_in_large_parents_is_no_residual(switched):
    """So an exact child scores the same wherever the origins of its parents are."""
    *parents, child = nearly_exact(0)
    side = [np.arange(90, dtype=np.int32) % 2] * switched
    near, far = (table(*side, *(each + origin for each in parents), child) for origin in (0, 1e7))
    assert last_given_the_rest(far) == pytest.approx(last_given_the_rest(near))
    collinear = table(*side, *far.columns[switched:], np.sin(np.arange(90.0)))
    assert last_given_the_rest(collinear) == -math.inf


@pytest.mark.parametrize("unit", [1, 1e6])
@pytest.mark.parametrize("noise", [1, 1e-6])
def test_bge_of_a_nearly_exact_family_matches_its_determinants(unit, noise):
    values = np.vstack([np.sin(np.arange(90)) / 8, unit * np.array(nearly_exact(noise))])
    centred, scales = values - values.mean(axis=1, keepdims=True), []
    for node, column in enumerate(centred):
        others = np.delete(centred / centred.std(axis=1, keepdims=True), node, axis=0)
        (squares,) = np.linalg.lstsq(others.T, column)[1]
        scales.append(min(column.var(), squares) * 90 / 89)
    wanted = bge(values, 4, range(4), scales)
    assert last_given_the_rest(table(*values), "bge") == pytest.approx(wanted, rel=1e-7)


@pytest.mark.parametrize(("switches", "has_score"), [(14, True), (15, False)])
def test_too_many_configurations_have_no_score(switches, has_score):
    side, (parent, child) = np.arange(40, dtype=np.int32) % 2, nearly_exact(1, 40)[2:]
    score = last_given_the_rest(table(*[side] * switches, parent, child))
    assert math.isfinite(score) if has_score else score == -math.inf
