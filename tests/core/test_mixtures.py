"""Mixture moments against raw second moments, and where those lose their digits."""

import numpy as np
import pytest

from gbndsl.core.mixtures import log_mean_exp, mixture_moments


def components(count, width=3):
    generator = np.random.default_rng(count)
    roots = generator.normal(size=(count, width, width))
    means = generator.normal(size=(count, width))
    return generator.dirichlet(np.ones(count)), means, roots @ roots.transpose(0, 2, 1)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_the_moments_are_those_of_the_raw_sums(count):
    weights, means, covariances = components(count)
    mean = weights @ means
    raw = sum(w * (s + np.outer(m, m)) for w, m, s in zip(weights, means, covariances, strict=True))
    found = mixture_moments(weights, means, covariances)
    assert found[0] == pytest.approx(mean)
    assert found[1] == pytest.approx(raw - np.outer(mean, mean))
    variances = mixture_moments(weights, means, covariances.diagonal(axis1=1, axis2=2))[1]
    assert variances == pytest.approx(found[1].diagonal())


@pytest.mark.parametrize("diagonal", [False, True])
def test_each_group_is_a_mixture_of_its_own(diagonal):
    parts = [components(3), components(4)]
    if diagonal:
        parts = [(w, m, s.diagonal(axis1=1, axis2=2)) for w, m, s in parts]
    order = [6, 0, 3, 1, 4, 2, 5]
    joined = [np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)]
    means, spreads = mixture_moments(*joined, np.repeat([2, 0], [3, 4])[order], 3)
    for group, part in zip((2, 0), parts, strict=True):
        mean, spread = mixture_moments(*part)
        assert means[group] == pytest.approx(mean) and spreads[group] == pytest.approx(spread)
    assert not means[1].any() and not spreads[1].any()


@pytest.mark.parametrize("groups", [None, np.zeros(3, dtype=np.int64)])
def test_a_shared_mean_stays_exact_and_a_far_one_does_not_overflow(groups):
    means = np.array([[1.7e12 + 0.1, 0], [1.7e12 + 0.1, 0], [1.7e12 + 0.1, 1e200]])
    mean, variances = mixture_moments(np.array([0.3, 0.7, 1e-200]), means, 0 * means, groups)
    assert mean.ravel().tolist() == [1.7e12 + 0.1, pytest.approx(1)]
    assert variances.ravel().tolist() == [0, pytest.approx(1e200)]


def test_the_log_likelihood_of_an_even_mixture():
    assert log_mean_exp(np.array([-1000, -np.inf])) == pytest.approx(-1000 - np.log(2))
