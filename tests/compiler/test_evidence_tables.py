"""`evidence NAME from "FILE"`."""

import pickle
from datetime import date

import polars
import pytest

import gbndsl
from gbndsl.core.diagnostics import GbnError

STEP = """
node Flow@t { intercept = 0, sd = 1 }
arc Bias -> Flow@t = 1
node Gate@t [open, shut] { 0.5, 0.5 }
node Load@t@north { mean = 0, sd = 1 }
"""
HEAD = 'node Bias { mean = 0, sd = 1 }\nevidence record from "record.csv"'


@pytest.fixture
def load(tmp_path):
    def loaded(table, more="", indices="1871, 1872, 1873"):
        path = tmp_path / "record.csv"
        if isinstance(table, str):
            path.write_text(table, "utf-8")
        else:
            table.write_parquet(path)
        steps = "".join(STEP.replace("@t", f"@{each}") for each in indices.split(", "))
        (tmp_path / "m.gbn").write_text(HEAD + steps + more, "utf-8")
        return gbndsl.load(tmp_path / "m.gbn")

    return loaded


def lines(spec):
    return list(spec.program.evidence["record"].lines)


def test_each_filled_cell_observes_its_node(load):
    spec = load("year,Flow,Gate,Load@north\n1873,3,,7\n1871,,shut,NA\n1874,,,\n")
    assert lines(spec) == ["Flow@1873 = 3", "Gate@1871 = shut", "Load@1873@north = 7"]
    assert spec.query("mean(Bias | record)").value == pytest.approx(1.5)
    assert spec.query("mean(Bias | record, Flow@1872 = 6, Flow@1873 = 3)").value == pytest.approx(3)
    assert spec.query("P(Gate@1871 = shut | record)").value == 1
    assert not spec.warnings
    assert lines(pickle.loads(pickle.dumps(spec))) == lines(spec)


@pytest.mark.parametrize(
    "table",
    [
        "year,Flow\n1871.0,1.5\n1872.0,2\n",
        "year;flow \n1871,0;1,5\n 01872;2\n",
        "River Nile\n\nyear,Flow\n1871,1.5\n\n1872,2\n",
        "year,Flow,\n1871,1.5,\n1872,2,\n",
        ",Flow\n1871,1.5\n1872,2\n",
        ",year,Flow\n,1871,1.5\n,1872,2\n",
        polars.DataFrame({"year": [1871.0, 1872.0], "Flow": [1.5, 2]}),
    ],
)
def test_tables_as_people_save_them(load, table):
    assert lines(load(table)) == ["Flow@1871 = 1.5", "Flow@1872 = 2"]


@pytest.mark.parametrize(
    "table",
    [
        "day,Flow\n2024-01-31,1\n",
        "day,Flow\n2024-01-31 00:00:00,1\n",
        "day,Flow\n2024/1/31,1\n",
        polars.DataFrame({"day": [date(2024, 1, 31)], "Flow": [1]}),
    ],
)
def test_dates(load, table):
    assert load(table, indices='"2024-01-31"').query("mean(Bias | record)").value == pytest.approx(
        0.5
    )


@pytest.mark.parametrize(
    ("table", "message", "place"),
    [
        ("year,Flow\n1871,1\n1871.0,2\n", "two rows have the index", "record.csv:3:1"),
        ("year,Flow\n1871,1\n1874,2\n", 'no node Flow@* has the index "1874"', "record.csv:3:1"),
        ("year,Flow\n1871,1\nTotal,1\n", 'has the index "Total"', "record.csv:3:1"),
        ("year,Flow\n1871.5,1\n", 'has the index "1871.5"', "record.csv:2:1"),
        ("year,Flow\n01/02/1871,1\n", "either way round", "record.csv:2:1"),
        ("year,Flow\n1871,1\n,2\n", "but no index", "record.csv:3:1"),
        ("year,Flow\n1871,high\n", "high", "record.csv:2:6"),
        ("year,Gate\n1871,ajar\n", "not a state of Gate", "record.csv:2:6"),
        ("year,Flow,Gaet\n1871,1,open\n", "did you mean Gate", "record.csv:1:11"),
        ("year,Flow,Flow\n1871,1,2\n", "are both Flow", "record.csv:1:11"),
        ("year,Flow,Bias\n1871,1,2\n", "Bias is one value", "record.csv:1:11"),
        ("Flow,Gate\n1871,open\n", "must hold the index", "record.csv:1:1"),
        ("year,volume\n1871,1\n", "no column of", "record.csv:1:1"),
    ],
)
def test_nothing_is_dropped_in_silence(load, table, message, place):
    with pytest.raises(GbnError) as raised:
        load(table)
    (found,) = raised.value.diagnostics
    assert message in f"{found.message} {found.hint}"
    assert found.span.place.endswith(place)


def test_an_unrelated_column_gets_a_warning(load):
    spec = load("year,Flow,Notes\n1871,1,dam built\n")
    assert lines(spec) == ["Flow@1871 = 1"]
    assert ["Notes" in each.message for each in spec.warnings] == [True]


@pytest.mark.parametrize(
    "finding", ["Flow@1872 = 5", "do Flow@1872 = 2", "Gate@1872 likelihood [0, 1]"]
)
def test_a_contradiction_points_at_the_cell(load, finding):
    spec = load("year,Flow,Gate\n1871,1,open\n1872,2,open\n")
    with pytest.raises(GbnError, match=r"record.csv:3:\d: error: contradictory"):
        spec.query(f"mean(Bias | record, {finding})")


def test_two_tables_must_agree(load, tmp_path):
    (tmp_path / "more.csv").write_text("year,Flow\n1871,1\n1872,5\n", "utf-8")
    more = 'evidence more from "more.csv"\nquery mean(Bias | record, more)\n'
    assert load("year,Flow\n1871,1\n1873,2\n", more).run()[0].value == pytest.approx(2)
    with pytest.raises(GbnError, match="two different values"):
        load("year,Flow\n1872,2\n", more)
