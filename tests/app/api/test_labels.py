"""Whatever `learn` takes as a label or a cell names its node or state everywhere else."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import gbndsl
from tests.support import SPECS

CAUSE = np.array([1] * 50 + [0] * 50)
EFFECT = np.array([1] * 45 + [0] * 45 + [1] * 10)  # P(1 | 1) = 0.9, P(1 | 0) = 0.2, P(1) = 0.55
DAYS = [dt.datetime(2020, 1, 31), dt.datetime(2020, 7, 1, 12)]
PAIRS = {
    "bool": pd.Series([False, True]),
    "boolean": pd.Series([False, True], dtype="boolean"),
    "int8": pd.Series([-1, 7], dtype="int8"),
    "uint64": pd.Series([1, 2], dtype="uint64"),
    "Int64": pd.Series([0, 1], dtype="Int64"),
    "whole floats": pd.Series([0.0, 1.0]),
    "floats": pd.Series([0.1, 2.5]),
    "float32": pd.Series([0.1, 0.7], dtype="float32"),
    "Float32": pd.Series([0.1, 0.7], dtype="Float32"),
    "text": pd.Series(['say "no"', " it's `so` "]),
    "digits": pd.Series(["01", "02"]),
    "objects": pd.Series([Decimal("1.50"), (1, 2)]),
    "category": pd.Series(pd.Categorical([3, 1], categories=[3, 1], ordered=True)),
    "intervals": pd.Series(pd.cut([1, 9], 2)),
    "times": pd.Series(DAYS).astype("datetime64[ns]"),
    "zoned": pd.Series(DAYS).dt.tz_localize("Europe/Paris"),
    "dates": pd.Series([day.date() for day in DAYS]),
    "durations": pd.Series(pd.to_timedelta([1, 2], unit="D")),
    "periods": pd.Series(pd.period_range("2020-01", periods=2, freq="M")),
    "polars bool": pl.Series([False, True]),
    "polars uint": pl.Series([3, 200], dtype=pl.UInt8),
    "polars huge": pl.Series([2**60, 2**60 + 1], dtype=pl.UInt64),
    "polars float32": pl.Series([0.1, 0.7], dtype=pl.Float32),
    "polars text": pl.Series(["1", "2"]),
    "polars enum": pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])),
    "polars category": pl.Series(["low", "high"], dtype=pl.Categorical),
    "polars dates": pl.Series(DAYS).dt.date(),
    "polars times": pl.Series(DAYS),
    "polars zoned": pl.Series(DAYS).dt.replace_time_zone("Europe/Paris"),
}


def frame_of(pair):
    if isinstance(pair, pl.Series):
        return pl.DataFrame({"a": pair.gather(CAUSE), "b": pair.gather(EFFECT)})
    return pd.DataFrame({"a": pair.array.take(CAUSE), "b": pair.array.take(EFFECT)})


def learned(frame, **options):
    types = dict.fromkeys(frame.columns, "discrete")
    return gbndsl.learn(frame, prior=0, types=types, **options)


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
