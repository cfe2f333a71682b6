"""Standard errors and the KL of sampling noise, against closed forms and direct simulation."""

import numpy as np
import pytest
from scipy import special, stats

import gbndsl
from gbndsl.learning.fit.estimates import KlMoments, regression_noise, table_noise, table_step
from gbndsl.learning.fit.fitting import fit
from tests.learning.fit.support import structure
from tests.oracles.tables import dataset


@pytest.mark.parametrize("shape", [1, 3, 40])
def test_the_bound_is_the_95_percent_point_of_a_gamma_law(shape):
    law = stats.gamma(shape, scale=0.01)
    assert KlMoments(*law.stats()).bound == pytest.approx(law.ppf(0.95), rel=0.01)


@pytest.mark.parametrize(("rows", "free"), [(12, 1), (15, 4), (200, 3)])
def test_the_noise_of_a_regression_is_the_expected_kl(rows, free):
    """An estimated variance is v chi-square(f) / f, whose log has the mean psi(f/2) - ln(f/2)."""
    freedom, excess = rows - free, free / (rows - free - 1)
    inverse = stats.invgamma(freedom / 2, scale=freedom / 2).mean()
    log = special.digamma(freedom / 2) - np.log(freedom / 2)
    noise = regression_noise(*np.array([[0.5], [rows], [free], [freedom]]))
    assert noise.from_truth.mean == pytest.approx((inverse * (1 + excess) - 1 + log) / 4, rel=2e-4)
    assert noise.between_fits.mean == pytest.approx((inverse * (1 + 2 * excess) - 1) / 4)
    for moments in noise:  # as for a chi-square with one degree for each number
        assert moments.variance == pytest.approx(2 * moments.mean**2 / (free + 1))


def test_the_noise_of_a_filled_table_is_chi_square():
    noise = table_noise(np.array([[300.0, 200, 0], [100, 150, 250], [0, 0, 0]]), 0.0, 1000, 9)
    assert noise.from_truth == pytest.approx(stats.chi2(3, scale=1 / 2000).stats())
    assert noise.between_fits == pytest.approx(stats.chi2(3, scale=1 / 1000).stats())


def test_the_noise_of_a_thin_table_is_what_resampling_gives():
    first, second = np.random.default_rng(0).poisson([1, 99], (2, 40_000, 2)) + 0.01
    noise = table_noise(np.array([[1.0, 99]]), 0.01, 100, 2)
    wanted = [stats.entropy(source, second, axis=1).mean() for source in ([[1, 99]], first)]
    assert [moments.mean for moments in noise] == pytest.approx(wanted, rel=0.2)


def test_a_step_of_one_standard_error():
    moved = 0.01 + (0.01 / 1e8) ** 0.5
    step = table_step(np.array([0.01, 0.99]), np.array([moved, 1 - moved]), np.array([1e8]))
    assert step == pytest.approx(1, rel=1e-3)


def test_errors_and_noise_count_only_the_rows_with_a_whole_family():
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    model = structure([[], []])
    whole = fit(model, dataset(model, [a[:100], b[:100]]))
    gappy = fit(model, dataset(model, [np.where(np.arange(400) < 100, x, np.nan) for x in (a, b)]))
    errors = ([row["standard_error"] for row in each.estimates] for each in (whole, gappy))
    assert next(errors) == pytest.approx(next(errors), rel=0.02)
    assert np.array(gappy.noise) == pytest.approx(np.array(whole.noise), rel=0.05)


def test_the_error_of_a_probability_counts_the_imagined_rows():
    model = gbndsl.loads("node A [x, y] { 0.5, 0.5 }").program.model
    row, _ = fit(model, dataset(model, [[0] * 7 + [1]]), prior=2).estimates
    assert (row["estimate"], row["standard_error"]) == pytest.approx((0.8, (0.16 / 10) ** 0.5))


def test_an_exact_node_adds_no_noise():
    a, model, alone = (
        np.random.default_rng(0).normal(size=50),
        structure([[], [0]]),
        structure([[]]),
    )
    noise = fit(model, dataset(model, [a, 2 * a])).noise
    assert np.array(noise) == pytest.approx(np.array(fit(alone, dataset(alone, [a])).noise))
