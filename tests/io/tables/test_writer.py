import csv
import io
import threading

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gbndsl.core.diagnostics import GbnError
from gbndsl.io.tables.reader import read_dataset
from gbndsl.io.tables.sheet import Coded
from gbndsl.io.tables.writer import collect, write_batches
from tests.oracles.tables import columns_model

STATES = ("=1+1", "'=1+1", "-", "+", "@x", " =a", "\tb", "-1", "NA", 'a,"b"', "c ", "d\ne", "'f")
NUMBERS = np.resize([-0.1, 1e-300, 1.234, np.nan], len(STATES))
COLUMNS = {"=name": Coded(STATES, np.arange(len(STATES)), True), "-x": NUMBERS}


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.csv.gz", "a.tsv.gz", "a.parquet"])
def test_every_format_reads_back_unchanged(tmp_path, name):
    write_batches([COLUMNS] * 2, tmp_path / name)
    data = read_dataset(tmp_path / name, columns_model({"=name": STATES, "-x": ()}))
    np.testing.assert_array_equal(data.columns, np.tile([range(len(STATES)), NUMBERS], 2))


@given(st.lists(st.text("'=+-@ \t\r\n\",;aA1", min_size=1, max_size=4), min_size=1, unique=True))
def test_no_text_opens_as_a_formula_and_all_reads_back(tmp_path_factory, states):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    codes = np.arange(len(states))
    write_batches([{"@s": Coded(states, codes), "x": codes + 0.5}], path)
    for text, _ in csv.reader(io.StringIO(path.read_bytes().decode(), newline="")):
        assert not text.lstrip().startswith(tuple("=+-@")) or text[1:].isdigit()
    data = read_dataset(path, columns_model({"@s": tuple(states), "x": ()}))
    assert data.columns[0].tolist() == codes.tolist()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failure_midway_leaves_the_old_file(tmp_path, name):
    def batches():
        yield COLUMNS
        raise GbnError("a bad cell")

    (tmp_path / name).write_text("old")
    with pytest.raises(GbnError, match="a bad cell"):
        write_batches(batches(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_unknown_extension_is_refused(tmp_path):
    with pytest.raises(GbnError, match="end the name with"):
        write_batches([COLUMNS], tmp_path / "a.xlsx")


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_frames_hold_the_text_itself(library):
    assert collect([COLUMNS] * 2, library)["=name"].to_list() == list(STATES) * 2


def test_one_thread_makes_the_later_batches_of_parquet(tmp_path):
    """Each further thread would keep freed memory of its own."""
    threads = set()

    def batches():
        for _ in range(200):
            threads.add(threading.get_native_id())
            yield {"x": np.arange(20_000.0)}

    write_batches(batches(), tmp_path / "rows.parquet")
    assert len(threads - {threading.get_native_id()}) == 1
    assert pl.read_parquet(tmp_path / "rows.parquet").height == 4_000_000
