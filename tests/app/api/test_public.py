import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from pytest import approx

import gbndsl
from tests.support import SPECS


@pytest.fixture
def spec():
    return gbndsl.load(SPECS / "scenario.gbn")


def test_every_exported_name_exists():
    assert all(callable(getattr(gbndsl, name)) for name in gbndsl.__all__)


def test_queries_networks_and_kl_agree(spec):
    net = spec.network
    assert isinstance(net, gbndsl.GaussianNetwork)
    assert gbndsl.kl(net, spec.scenario("weaker")).by_node == approx({"X4": 0.5, "X5": 0.125})
    posterior = net.posterior({"X1": 2.0, "X2": 2, "X3": 1})
    assert isinstance(net, gbndsl.Network) and isinstance(posterior["X7"], gbndsl.Distribution)
    assert list(posterior) == ["X4", "X5", "X6", "X7"]
    assert (posterior["X7"].variance, posterior["X6"]["mean"]) == approx((23, -3))
    assert net.posterior(nodes="X6", do={"X4": 3})["X6"].mean == approx(9)
    assert spec.run().passed and gbndsl.run(SPECS / "paper.gbn").passed


def test_an_answer_is_true_only_if_it_holds(spec):
    assert spec.query("kl(weaker) < 1") and not spec.query("kl(weaker) < 0.5")
    assert not spec.query("independent(X1, X7)")
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(spec.query("kl(weaker)"))


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_results_convert_to_frames(spec, library):
    assert list(spec.query("posterior()").to_frame(library)["variance"])[-1] == approx(99)
    assert max(spec.query("rank_arcs()").to_frame(library)["kl"]) == approx(24.25)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, scipy.sparse.coo_matrix])
def test_from_arrays_takes_parents_by_row_and_copies(form):
    variances = np.array([4.0, 9.0])
    net = gbndsl.GaussianNetwork.from_arrays(
        ["child", "parent"], form([[0, 0], [2.0, 0]]), variances, intercepts=[1, 5]
    )
    variances[:] = 0
    assert net.posterior()["child"] == approx({"mean": 11, "variance": 40})
    assert net.matrix_form().B.toarray().tolist() == [[0, 2], [0, 0]]
    with pytest.raises(ValueError, match="read-only"):
        net.variances[0] = 1


@pytest.mark.parametrize(
    ("names", "matrix", "variances", "message"),
    [
        ("ab", [[0, 1], [1, 0]], [1, 1], "cycle"),
        ("ab", [[0, 1], [0, 0]], [1, -1], "negative"),
        ("ab", [[0, np.inf], [0, 0]], [1, 1], "finite"),
        ("aa", [[0, 1], [0, 0]], [1, 1], "twice"),
        ("abc", [[0, 1], [0, 0]], [1, 1, 1], "shape"),
    ],
)
def test_from_arrays_is_checked_like_a_file(names, matrix, variances, message):
    with pytest.raises(gbndsl.GbnError, match=message):
        gbndsl.GaussianNetwork.from_arrays(list(names), matrix, variances)


def test_from_arrays_matches_pandas_labels_to_the_names():
    matrix = pd.DataFrame([[0, 0], [2.0, 0]], index=["b", "a"], columns=["b", "a"])
    means = pd.Series([1, 5], index=[1, 0])  # row numbers, as left by sorting a frame
    build = gbndsl.GaussianNetwork.from_arrays
    net = build(["a", "b"], matrix, pd.Series({"b": 4, "a": 1}), means=means)
    assert net.arcs == [("a", "b")]
    assert net.posterior()["b"] == approx({"mean": 5, "variance": 8})
    with pytest.raises(gbndsl.GbnError, match="some of the names, but not b"):
        build(["a", "b"], matrix, pd.Series({"c": 4, "a": 1}))


def test_evidence_may_be_a_row_of_a_frame_but_not_text(spec):
    posterior = spec.network.posterior(pd.Series({"X1": 2}), do=pd.Series({"X2": 2, "X3": 1}))
    assert posterior["X7"] == approx({"mean": 0, "variance": 23})
    with pytest.raises(gbndsl.GbnError, match="for named evidence"):
        spec.network.posterior("worn")


def test_one_error_carries_the_mistakes_of_the_network_and_of_its_questions():
    with pytest.raises(gbndsl.GbnError) as caught:
        gbndsl.loads("query mean(Hieght)\nnode Height { mean = 1, sd = -1 }")
    assert [each.span.line for each in caught.value.diagnostics] == [1, 2]
    assert "did you mean Height?" in str(caught.value)
