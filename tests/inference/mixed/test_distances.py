import math

import numpy as np
import pytest
from scipy.stats import chi, multivariate_normal, norm

from gbndsl.inference.mixed.distances import WeightedNormals, between_rows

WEIGHTS, MEANS, SDS = np.array([[0.3, 0.7], [0.6, 0.4]]), np.array([-1.0, 2]), np.array([1, 1.5])


@np.errstate(all="ignore")
def between(measure, first, second, exact=None):
    """Each mixture is given as its weights, means and covariances."""
    sides = [
        (np.zeros(len(weights), np.int64), WeightedNormals(np.log([weights]), means, covariances))
        for weights, means, covariances in (first, second)
    ]
    return between_rows(measure, *sides, exact, "these")


def integral(measure, p, q, cell):
    return cell * np.sum(p * np.log(p / q)) if measure == "kl" else 1 - cell * np.sqrt(p * q).sum()


@pytest.mark.parametrize("measure", ["kl", "hellinger"])
@pytest.mark.parametrize("direction", [(1, 3), (1, -3), (-1e-3, 7e4), (2, -1, 0.3)])
def test_mixtures_on_one_line_compare_as_they_do_along_it(measure, direction):
    direction = np.array(direction, dtype=float)
    origin = -1e3 * np.abs(direction) / 7
    means = origin + np.outer(MEANS, direction)
    covariances = SDS[:, None, None] ** 2 * np.outer(direction, direction)
    first, second = ((weights, means, covariances) for weights in WEIGHTS)
    points, step = np.linspace(-15, 20, 701, retstep=True)
    p, q = WEIGHTS @ norm.pdf(points, MEANS[:, None], SDS[:, None])
    exact = np.zeros(len(direction))
    found = between(measure, first, second, exact).value
    assert found == pytest.approx(integral(measure, p, q, step), rel=1e-7)
    beside = WEIGHTS[1], means + 1e-4 * direction * (np.arange(len(direction)) == 1), covariances
    expected = math.inf if measure == "kl" else pytest.approx(1)
    assert between(measure, first, beside, exact).value == expected


@pytest.mark.parametrize("measure", ["kl", "hellinger"])
def test_correlated_mixtures_on_a_plane_agree_with_a_grid(measure):
    covariances = np.array([[[1.5, 0.9], [0.9, 2]], [[3, -1.2], [-1.2, 1]]])
    first = WEIGHTS[0], np.array([[0.0, 1], [2, -1]]), covariances
    second = WEIGHTS[1], np.array([[1.0, 0], [2, 1]]), 1.3 * covariances[::-1]
    axis, step = np.linspace(-16, 18, 171, retstep=True)
    points = np.stack(np.meshgrid(axis, axis), axis=-1)
    p, q = (
        sum(w * multivariate_normal(m, c).pdf(points) for w, m, c in zip(*each, strict=True))
        for each in (first, second)
    )
    found = between(measure, first, second)
    assert found.value == pytest.approx(integral(measure, p, q, step**2), rel=1e-9)
    assert 0 < found.error < 1e-9


def test_gaussians_on_lines_that_cross_share_no_mass():
    first, second = (
        (np.ones(1), np.zeros((1, 2)), 1e-8 * np.outer(each, each)[None])
        for each in ([1.0, 2], [1.0, 2.001])
    )
    assert between("kl", first, second, np.zeros(2))[::3] == (math.inf, 0)


def test_two_weighted_normals_have_the_hellinger_distance_of_their_integral():
    first, second = (
        (WEIGHTS[at, :1], MEANS[[at], None], SDS[[at], None, None] ** 2) for at in (0, 1)
    )
    points, step = np.linspace(-15, 20, 701, retstep=True)
    p, q = WEIGHTS[:, :1] * norm.pdf(points, MEANS[:, None], SDS[:, None])
    expected = step * ((np.sqrt(p) - np.sqrt(q)) ** 2).sum() / 2
    assert between("hellinger", first, second).value == pytest.approx(expected)


def test_sampling_in_three_dimensions_is_within_its_error():
    """The components differ only in their radius, so the integral is over that."""
    covariances = SDS[:, None, None] ** 2 * np.eye(3)
    first, second = ((weights, np.zeros((2, 3)), covariances) for weights in WEIGHTS)
    radii, step = np.linspace(0.01, 15, 1500, retstep=True)
    p, q = WEIGHTS @ chi.pdf(radii, 3, scale=SDS[:, None])
    found = between("kl", first, second)
    assert abs(found.value - integral("kl", p, q, step)) <= found.error < 1e-3
