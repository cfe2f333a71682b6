import mpmath
import numpy as np
import pytest

from gbndsl.inference import distances

CHANGES = [
    sign * size for size in (2.0**-40, 1e-4, 0.09, 0.11, 0.45, 0.55, 0.99) for sign in (1, -1)
]


def close(expected):
    return pytest.approx(float(expected), rel=1e-12, abs=0)


@pytest.mark.parametrize("change", [*CHANGES, 40.0])
@mpmath.workdps(60)
def test_the_terms_of_two_probabilities_keep_their_digits(change):
    def exact(p, q):
        return p * mpmath.log(p / q) - p + q, (mpmath.sqrt(p) - mpmath.sqrt(q)) ** 2 / 2

    pair = np.array([[0.02], [0.02 * (1 + change)]])
    kl, hellinger = exact(*map(mpmath.mpf, pair.ravel()))
    assert distances.kl_terms(*pair).item() == close(kl)
    assert distances.hellinger_terms(*pair).item() == close(hellinger)
    kl, hellinger = exact(*map(mpmath.exp, np.log(pair).ravel()))
    assert distances.kl_terms_from_logs(*np.log(pair)).item() == close(kl)
    assert distances.hellinger_terms_from_logs(*np.log(pair)).item() == close(hellinger)


@np.errstate(all="ignore")
def test_the_terms_of_impossible_states():
    pair = np.array([[0, 0, 0.3], [0, 0.3, 0]])
    for kl in (distances.kl_terms(*pair), distances.kl_terms_from_logs(*np.log(pair))):
        assert kl == pytest.approx([0, 0.3, np.inf])
    assert distances.hellinger_terms(*pair) == pytest.approx([0, 0.15, 0.15])
    assert distances.hellinger_terms_from_logs(*np.log(pair)) == pytest.approx([0, 0.15, 0.15])


@pytest.mark.parametrize("growth", [*CHANGES, 40.0])
@mpmath.workdps(60)
def test_the_terms_of_two_normals_keep_their_digits(growth):
    mean, variance = mpmath.mpf(growth / 4), 1 + mpmath.mpf(growth)
    kl = (mpmath.log(variance) + (1 + mean**2) / variance - 1) / 2
    overlap = mpmath.sqrt(2 * mpmath.sqrt(variance) / (1 + variance))
    overlap *= mpmath.exp(-(mean**2) / (4 + 4 * variance))
    given = np.array([[growth], [1 + growth], [growth / 4]])
    assert distances.normal_kl_terms(*given).item() == close(kl)
    assert distances.normal_bhattacharyya_terms(*given).item() == close(-mpmath.log(overlap))
