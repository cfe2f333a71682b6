"""Predictions and samples have the index and the types of the frames that they come from."""

import csv
import io
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import gbndsl
from tests.app.api.column_types import PAIRS, frame_of, learned
from tests.support import SPECS, gbnc

CLINIC = SPECS / "chest_clinic.gbn"
ORDER = np.random.default_rng(0).permutation(100)
INDEXES = {
    "shuffled": pd.Index(ORDER),
    "duplicated": pd.Index(ORDER % 7),
    "levels": pd.MultiIndex.from_arrays([ORDER % 3, ORDER], names=["site", 0]),
    "times": pd.date_range("2020-01-01", periods=100, name="day")[ORDER],
}
CERTAIN = """
node a [0, 1, 2] {{ 0.5, 0.5, 0 }}
node b [{}, {}] given a {{
  0: 1, 0
  else: 0, 1
}}
"""


def library_of(frame):
    return "polars" if isinstance(frame, pl.DataFrame) else "pandas"


def guesses(source, data, library):
    return gbndsl.predict(source, data, "b").to_frame(library)["map(b)"]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("ensemble", [False, True])
def test_a_prediction_is_assigned_to_its_own_rows(index, ensemble):
    frame = frame_of(PAIRS["bool"]).iloc[ORDER].set_axis(INDEXES[index])
    model = (
        gbndsl.learn(frame, ensemble="bootstrap").ensemble if ensemble else learned(frame).network
    )
    for data in (frame, frame[["a"]], {"a": frame["a"]}):
        guess = guesses(model, data, "pandas")
        pd.testing.assert_index_equal(guess.index, frame.index)
        assert (frame.assign(guess=guess)["guess"] == frame["b"]).mean() == 0.85


@pytest.mark.parametrize("kind", PAIRS)
def test_a_prediction_has_the_type_of_its_column(kind):
    frame = frame_of(PAIRS[kind])
    network = learned(frame).network
    # b is 0 in rows 45 to 54, though half of them are predicted to be 1.
    for part in (frame, frame[45:55]):
        if kind in ("objects", "text") and part is not frame:
            continue  # a state does not tell of a tuple, or of padding
        guess = guesses(network, part, library_of(frame))
        assert guess.dtype == part["b"].dtype and guess.to_list() == part["a"].to_list()


@pytest.mark.parametrize("kind", PAIRS)
def test_values_carry_over_to_the_other_library(kind):
    frame = frame_of(PAIRS[kind])
    other = "pandas" if library_of(frame) == "polars" else "polars"
    found = gbndsl.predict(learned(frame).network, frame, "b", keep="a").to_frame(other)
    right = frame["a"].to_list()
    if kind in ("objects", "intervals", "periods"):  # polars has no such types
        right = list(map(str, right))
    assert found["a"].to_list() == found["map(b)"].to_list() == right


@pytest.mark.parametrize(
    "kind",
    ["bool", "int8", "Int64", "whole floats", "floats", "digits", "category", "times", "zoned"]
    + [f"polars {kind}" for kind in ("bool", "uint", "enum", "dates", "times")],
)
def test_without_the_column_states_are_typed_as_a_reader_would(kind):
    frame = frame_of(PAIRS[kind])
    network, library = learned(frame).network, library_of(frame)
    right = frame["a"].to_list()
    assert guesses(network, frame[["a"]], library).to_list() == right
    assert guesses(network, {"a": frame["a"], "b": [None] * 100}, library).to_list() == right
    assert set(gbndsl.sample(network, 60, seed=1, library=library)["b"].to_list()) == set(right)


@pytest.mark.parametrize(
    ("states", "dtype", "values"),
    [
        (("false", "True"), "boolean", [False, True]),
        (("3", '"-1"'), "Int64", [3, -1]),
        (("3", '"0.5"'), "float64", [3, 0.5]),
        (("1", '"1.0"'), "category", ["1", "1.0"]),
        (("007", "8"), "category", ["007", "8"]),
        (("inf", "1"), "category", ["inf", "1"]),
        (("no", "yes"), "category", ["no", "yes"]),
    ],
)
def test_an_impossible_row_leaves_a_gap_in_the_type(states, dtype, values):
    spec = gbndsl.loads(CERTAIN.format(*states))
    guess = guesses(spec, {"a": [0, 1, 2]}, "pandas")
    assert guess.dtype == dtype and guess.to_list()[:2] == values and pd.isna(guess[2])
    assert guesses(spec, {"a": [0, 1, 2]}, "polars").to_list() == [*values, None]


@pytest.mark.parametrize(
    ("states", "column", "right"),
    [
        (("no", "yes"), pd.Series([False, False]), [False, True]),
        (("no", "yes"), pd.Series(["NO", "NO"]), ["NO", "yes"]),
        (("no", "yes"), pd.Series(["no", "no"], dtype="category"), ["no", "yes"]),
        (("no", "yes"), pl.Series(["no", "no"], dtype=pl.Enum(["no"])), ["no", "yes"]),
        (("1", "300"), pd.Series([1, 1], dtype="int8"), [1, 300]),
        (("1", "300"), pl.Series([1, 1], dtype=pl.Int8), [1, 300]),
        (("1", '"1.5"'), pd.Series([1, 1]), [1, 1.5]),
        (("1", '"1.5"'), pl.Series([1, 1]), [1, 1.5]),
        (("1", "many"), pd.Series([1, 1]), [1, "many"]),
        (("1", "many"), pl.Series([1, 1]), ["1", "many"]),
        (("1", "2"), np.array(["1", "1"]), ["1", "2"]),
        (("1", "2"), [1.0, None], [1, 2]),
    ],
)
def test_a_state_that_the_column_lacks_is_never_forced_into_its_type(states, column, right):
    library = "polars" if isinstance(column, pl.Series) else "pandas"
    spec = gbndsl.loads(CERTAIN.format(*states))
    assert guesses(spec, {"a": [0, 1], "b": column}, library).to_list() == right


def test_kept_columns_are_copies_with_their_labels_and_types():
    frame = frame_of(PAIRS["bool"]).set_axis(
        pd.MultiIndex.from_tuples([("x", 1), ("x", 2)]), axis=1
    )
    network = gbndsl.learn(frame).network
    frame["id", 0] = pd.array([2**60 + 1, None] * 50, dtype="Int64")
    frame.index = INDEXES["levels"]
    right = frame["id", 0].copy()
    prediction = gbndsl.predict(network, frame, ("x", 2), keep=[("id", 0), 0])
    frame.iloc[0, 2] = 5
    found = prediction.to_frame("pandas")
    pd.testing.assert_series_equal(found["id", 0], right)
    assert found[0].to_list() == ORDER.tolist() and prediction.scores["x", 2]["accuracy"] == 0.85
    assert gbndsl.predict(network, frame, keep=("id", 0)).to_frame()[2, 0] == 2**60 + 1


@pytest.mark.parametrize("states", [("FALSE", "TRUE"), ("False", "True"), ("0", "1")])
def test_a_sample_teaches_the_same_states_again(states):
    spec = gbndsl.loads(CERTAIN.format(*states))
    for library in ("polars", "pandas"):
        rows = gbndsl.sample(spec, 40, seed=0, library=library)
        assert gbndsl.learn(rows).network.states("b") == states
        assert gbndsl.sample(spec, 0, library=library)["b"].dtype == rows["b"].dtype


def test_an_unknown_state_costs_its_cell_alone():
    data = {
        "Smoker": ["yes", "often", "yes", "rarely", "yes"],
        "Xray": ["yes", "yes", "yes", None, "unread"],
        "Cancer": ["yes", "no", "unsure", "no", "no"],
    }
    blanked = {
        name: [c if c in ("yes", "no") else None for c in each] for name, each in data.items()
    }
    found, right = (gbndsl.predict(CLINIC, each, "Cancer") for each in (data, blanked))
    assert found.to_frame()["status"].to_list() == ["ok", *["unknown state"] * 4]
    assert found.to_frame().drop("status").equals(right.to_frame().drop("status"))
    assert found.scores == right.scores and found.unknown_state_rows == 4
    for key in ("log_likelihood", "rows_predicted", "impossible_rows", "unknown_state_rows"):
        assert getattr(found, key) == found.to_dict()[key]
    assert [each.message for each in found.warnings] == [
        'row 2, column Smoker: "often" is not a state of Smoker, so it and 1 more such cell are '
        "taken as missing",
        'row 5, column Xray: "unread" is not a state of Xray, so it is taken as missing',
        'row 3, column Cancer: "unsure" is not a state of Cancer, so it is taken as missing',
    ]
    with pytest.raises(gbndsl.GbnError, match="is not a state"):
        gbndsl.fit(gbndsl.loads("node Smoker [yes, no] { 0.5, 0.5 }"), data)


def test_unknown_states_are_followed_through_the_batches():
    cells = np.zeros(2**17 + 2, dtype=np.int64)
    cells[[3, -1]] = 9
    found = gbndsl.predict(gbndsl.loads(CERTAIN.format(0, 1)), {"a": cells}, "b")
    assert (found.to_frame()["status"] != "ok").arg_true().to_list() == [3, len(cells) - 1]
    assert "row 4," in found.warnings[0].message and "1 more such" in found.warnings[0].message


def test_the_command_goes_on_past_an_unknown_state(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("Smoker,Either,Tuberculosis\nyes,,\nyse,,\nyse,no,yes\n")
    result = gbnc("predict", CLINIC, path, "--target", "Cancer")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert result.exit_code == 0
    assert [row["status"] for row in rows] == ["ok", "unknown state", "impossible"]
    assert [float(row["P(Cancer = yes)"]) for row in rows[:2]] == approx([0.1, 0.055])
    assert float(rows[0]["log_likelihood"]) == approx(math.log(0.5))
    assert "rows.csv:3:1: warning" in result.stderr and "did you mean yes?" in result.stderr


def test_a_row_of_totals_is_no_unknown_state(tmp_path):
    spec = gbndsl.loads("node S [a, b] { 0.5, 0.5 }\nnode X { mean = 0, sd = 1 }")
    (tmp_path / "rows.csv").write_text("S,X\na,1\nb,2\nTotal,3\n")
    with pytest.raises(gbndsl.GbnError, match="row 4 looks like a summary"):
        gbndsl.predict(spec, tmp_path / "rows.csv", "X")
