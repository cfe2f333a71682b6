"""Whatever `learn` takes as a label or a cell names its node or state everywhere else."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import gbndsl
from tests.app.api.column_types import PAIRS, frame_of, learned
from tests.support import SPECS


@pytest.mark.parametrize("kind", PAIRS)
def test_a_cell_is_evidence_and_finds_its_probability(kind):
    pair = PAIRS[kind]
    network = learned(frame_of(pair)).network
    forms = [pair[1], pair.to_list()[1]]
    if kind != "polars zoned":  # numpy has no time zones
        forms.append(pair.to_numpy()[1])
    for value in forms:
        found = network.posterior({"a": value})["b"]
        assert value in found and found[value] == found.get(value) == approx(0.9)
        assert network.posterior(nodes="a", do={"a": value})["a"][value] == 1
        assert network.query("posterior()").nodes["b"][value] == approx(0.55)
    assert network.posterior({"a": pair[0]})["b"][pair[1]] == approx(0.2)


@pytest.mark.parametrize("kind", ["bool", "Int64", "whole floats"])
@pytest.mark.parametrize("one", [True, np.True_, 1, 1.0, np.uint8(1), np.float32(1)])
def test_equal_values_are_one_state(kind, one):
    network = learned(frame_of(PAIRS[kind])).network
    assert network.posterior({"a": one})["b"][one] == approx(0.9)


@pytest.mark.parametrize("nothing", [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, ""])
def test_a_missing_value_is_not_observed(nothing):
    network = learned(frame_of(PAIRS["bool"])).network
    posterior = network.posterior({"a": nothing})
    assert (posterior["a"][True], posterior["b"][True]) == approx((0.5, 0.55))
    assert nothing not in posterior["b"]
    machine = gbndsl.load(SPECS / "machine.gbn").network
    assert dict(machine.posterior({"X1": nothing})) == dict(machine.posterior())
    cells = {"a": ["y", "n"] * 10 + [nothing], "b": ["y", "n"] * 10 + ["y"]}
    assert gbndsl.learn(cells).network.states("a") == ("n", "y")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (0, 1),
        (np.int64(7), np.int64(8)),
        (("x", 1), ("x", np.int64(2))),
        (" padded ", 'with "quotes"'),
        ("`ticks`", "=a, b | c"),
        ("e\u0301", "else"),
        (pd.Timestamp("2020-01-01"), True),
    ],
)
def test_a_columns_label_names_its_node(a, b):
    frame = frame_of(PAIRS["bool"]).set_axis(pd.Index([a, b]), axis=1)
    network = gbndsl.learn(frame, prior=0, require=[tuple(frame.columns)]).network
    for nodes in (b, [b], None):
        posterior = network.posterior({a: True}, nodes)
        assert b in posterior and a not in posterior and posterior[b][True] == approx(0.9)
    assert network.posterior(frame.iloc[0, :1])[b][True] == approx(0.9)
    assert network.parents(b) == [network.names[0]] and network.states(a) == ("FALSE", "TRUE")
    assert network.table(b)[1, 1] == approx(0.9)
    assert network.query("mpe()").assignment[b] == "TRUE"
    assert gbndsl.kl(network, gbndsl.fit(network, frame, prior=9).network).by_node[b] > 0
    as_text = {network.names[0]: "TRUE"}
    for evidence in ({a: True, b: None}, frame.iloc[0, :1]):
        assert gbndsl.sample(network, 50, evidence=evidence).to_series(0).all()
        drawn = gbndsl.draw(network, focus=b, evidence=evidence)
        assert drawn.svg == gbndsl.draw(network, focus=network.names[1], evidence=as_text).svg
        assert gbndsl.write_report(network, evidence=evidence).passed
    assert gbndsl.predict(network, frame, b).scores[b]["accuracy"] == 0.85
    naive = gbndsl.learn(frame, search="naive-bayes", target=b).network
    assert naive.parents(a) == [network.names[1]]


def test_numbers_of_any_type_are_gaussian_evidence():
    machine = gbndsl.load(SPECS / "machine.gbn").network
    right = dict(machine.posterior({"X1": 2.0}))
    for two in (2, np.int8(2), np.float32(2), Decimal(2), "2"):
        assert dict(machine.posterior({"X1": two})) == right
    for wrong in ("two", np.inf, [2], 10**400):
        with pytest.raises(gbndsl.GbnError, match="must be a finite number"):
            machine.posterior({"X1": wrong})


def test_what_names_nothing_is_refused():
    network = learned(frame_of(PAIRS["Int64"]).set_axis([0, 1], axis=1)).network
    with pytest.raises(gbndsl.GbnError, match="has no state 2"):
        network.posterior({0: 2})
    with pytest.raises(gbndsl.GbnError, match="there is no node"):
        network.posterior({5: 1})
    with pytest.raises(gbndsl.GbnError, match="two different values"):
        network.posterior({0: 1, "0": 0})
    with pytest.raises(KeyError):
        network.posterior()[1][2]
    assert network.posterior()[1].get(2) is None and not hasattr(network.posterior()[1], "mean")


def test_arrays_are_matched_by_labels_that_are_not_text():
    build = gbndsl.GaussianNetwork.from_arrays
    variances = pd.Series([4.0, 9.0])
    assert build([1, 0], np.zeros((2, 2)), variances).posterior()[1].variance == 9
    assert build([1, 2], np.zeros((2, 2)), variances).posterior()[1].variance == 4


def test_a_truth_value_is_its_number_among_more_states():
    network = gbndsl.loads("node a [0, 1, 2] { 0.2, 0.3, 0.5 }").network
    assert network.posterior()["a"][True] == approx(0.3)
