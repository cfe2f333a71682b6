"""Tables that hold statistics or uncalculated formulas are refused, and real cases are not."""

import re
import weakref
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import gbndsl
from gbndsl.core.diagnostics import GbnError
from gbndsl.io.tables.reader import open_table, read_batches, read_dataset
from gbndsl.io.tables.summaries import Totals
from tests.io.tables.support import read_in_blocks
from tests.oracles.tables import columns_model

NAMES = list("ABCD")
MODEL = columns_model(dict.fromkeys(NAMES, ()))
CASES = pd.DataFrame(np.random.default_rng(0).normal(50, 10, (40, 4)).round(2), columns=NAMES)
GROUPS = CASES.groupby(np.arange(40) % 4)
LOWER = np.tri(4, dtype=bool)


def with_rows(**rows):
    return pd.concat([CASES, pd.DataFrame(rows).T])


STATISTICS = {
    "covariance": CASES.cov(),
    "correlation": CASES.corr().round(2),
    "lower triangle": CASES.corr().where(LOWER),
    "upper triangle": CASES.cov().where(LOWER.T),
    "triangle among zeros": CASES.cov().where(LOWER, 0),
    "describe": CASES.describe(),
    "means": with_rows(x=CASES.mean()),
    "rounded means": with_rows(x=CASES.mean().round(1)),
    "means and sds": with_rows(x=CASES.mean(), y=CASES.std()),
    "totals and counts": with_rows(x=CASES.sum(), y=CASES.count()),
    "totals on top": with_rows(x=CASES.sum())[::-1],
    "counts": with_rows(x=CASES.count()),
    "sds": with_rows(x=CASES.std().round(3)),
    "covariances of groups": GROUPS.cov(),
    "correlations of groups": GROUPS.corr().round(2),
    "descriptions of groups": GROUPS.describe().stack(future_stack=True),
}
LABELLED = {
    "sds alone": with_rows(SD=CASES.std(ddof=0).round()),
    "variances alone": with_rows(Var=CASES.var().round(1)),
    "medians alone": with_rows(Median=CASES.median()),
    "maxima alone": with_rows(Max=CASES.max()),
    "means and sds of groups": GROUPS.agg(["mean", "std"]).stack(future_stack=True),
    "triangle without its diagonal": CASES.corr().where(~LOWER.T),
    "matrix under means": pd.concat([CASES.agg(["mean", "std"]), CASES.corr()]),
    "reordered matrix": CASES.cov()[::-1],
    "extremes": with_rows(Min=CASES.min(), Max=CASES.max()),
    "chosen statistics": CASES.agg(["median", "std", "skew"]),
    "subtotal": pd.concat([CASES[:9], CASES[:9].sum().to_frame("North total").T, CASES[9:]]),
}
either_reader = pytest.mark.parametrize("model", [MODEL, None], ids=["fit", "learn"])


@either_reader
@pytest.mark.parametrize("form", ["frame", "labelled", "bare"])
@pytest.mark.parametrize("name", STATISTICS)
def test_statistics_are_not_cases(name, form, model, tmp_path):
    table = STATISTICS[name]
    table.to_csv(tmp_path / "d.csv", index=form == "labelled")
    with pytest.raises(GbnError, match=r"matrix|summary|has no header"):
        read_dataset(table if form == "frame" else tmp_path / "d.csv", model)


@either_reader
@pytest.mark.parametrize("name", LABELLED)
def test_statistics_are_known_by_their_labels(name, model, tmp_path):
    LABELLED[name].to_csv(tmp_path / "d.csv")
    with pytest.raises(GbnError, match=r"matrix|summary"):
        read_dataset(tmp_path / "d.csv", model)


def test_a_matrix_is_refused_where_the_model_has_only_some_of_its_columns():
    with pytest.raises(GbnError, match="covariance"):
        read_dataset(CASES.cov(), columns_model({"D": (), "B": ()}))


@either_reader
def test_the_summary_of_a_polars_frame_is_refused(model):
    with pytest.raises(GbnError, match="summary"):
        read_dataset(pl.DataFrame(CASES.to_dict("list")).describe(), model)


@either_reader
@pytest.mark.parametrize("name", ["means", "totals and counts"])
def test_a_summary_is_found_under_a_table_of_many_blocks(name, model, tmp_path):
    STATISTICS[name].to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(GbnError, match="row 42 looks like a summary"):
        read_in_blocks(tmp_path / "d.csv", model, 200)


def test_real_cases_pass_however_small_coarse_or_dependent():
    generator = np.random.default_rng(1)
    for _ in range(1500):
        rows = generator.normal(size=(generator.choice([4, 5, 8, 9, 30]), 4))
        rows[:, 1:] = rows[:, :1] + rows[:, 1:] * generator.choice([0, 0.01, 1])
        rows = (rows * generator.choice([3, 100]) + generator.choice([0, 50, 1.7e12])).round(
            generator.choice([0, 2])
        )
        data = read_dataset(dict(zip(NAMES, rows.T, strict=True)), MODEL)
        assert np.array_equal(np.array(data.columns).T, rows)


@either_reader
def test_cases_that_only_resemble_statistics_pass(model, tmp_path):
    CASES.rename({39: "Max"}).to_csv(tmp_path / "d.csv")
    numbered = CASES.assign(A=np.arange(40.0), B=np.arange(40.0))
    balanced = pd.DataFrame(np.tile(np.eye(4) * 1.5, (10, 1)), columns=NAMES)
    for table in tmp_path / "d.csv", numbered, balanced:
        assert read_dataset(table, model).row_count == 40


@pytest.mark.parametrize("model", [columns_model({"A": (), "B": ()}), None])
@pytest.mark.parametrize("form", ["pandas", "polars", "csv"])
def test_long_integers_are_refused_where_their_last_digits_matter(model, form, tmp_path):
    generator = np.random.default_rng(0)
    start = 17 * 10**17 + generator.integers(0, 10**12, 300)

    def read(longest_delay):
        frame = pd.DataFrame({"A": start, "B": start + generator.integers(0, longest_delay, 300)})
        frame.to_csv(tmp_path / "d.csv", index=False)
        tables = {"pandas": frame, "polars": pl.DataFrame(frame.to_dict("list"))}
        return read_dataset(tables.get(form, tmp_path / "d.csv"), model)

    with pytest.raises(GbnError, match=r"column A: .* more digits than a double holds"):
        read(1000)
    assert np.array_equal(read(10**9).columns[0], start.astype(float))


def test_a_mean_may_be_filled_in_or_be_predicted_from():
    filled = CASES.copy()
    filled.iloc[[3, -1]] = CASES.drop([3, 39]).mean().to_numpy()
    assert len(read_dataset(filled, MODEL).columns[0]) == 40
    with read_batches(STATISTICS["means"], MODEL) as batches:
        assert len(batches.whole().columns[0]) == 41


def workbook(path, values, stored=None):
    """Column B holds formulas. `stored` replaces the markup of their values."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["A", "B"])
        for row, value in enumerate(values, 1):
            sheet.write_number(row, 0, row * 1.5)
            sheet.write_formula(row, 1, f"=A{row + 1}-1.5", None, value)
    if stored is not None:
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, part in parts.items():
                archive.writestr(name, re.sub(rb"(?<=</f>)<v>3</v>", stored, part))
    return path


TWO = columns_model({"A": (), "B": ()})


@pytest.mark.parametrize("model", [TWO, None])
@pytest.mark.parametrize("stored", [b"", b"<v/>", b"<v />", b"<v></v>"])
def test_a_formula_without_a_value_is_not_a_missing_cell(stored, model, tmp_path):
    with pytest.raises(GbnError, match="row 4 has a formula whose value is not stored"):
        read_dataset(workbook(tmp_path / "d.xlsx", [0, 1.5, 3], stored), model)


def test_the_zero_that_stands_in_for_a_value_is_not_a_number(tmp_path):
    path = workbook(tmp_path / "d.xlsx", [0, 0, 0])
    with pytest.raises(GbnError, match="row 2 has a formula"):
        read_dataset(path, TWO)
    assert read_dataset(path, columns_model({"A": ()})).columns[0].tolist() == [1.5, 3, 4.5]


def test_formulas_with_values_are_read(tmp_path):
    data = read_dataset(workbook(tmp_path / "d.xlsx", [0, 1.5, 3]), TWO)
    assert data.columns[1].tolist() == [0, 1.5, 3]


@pytest.mark.parametrize("error", ["#REF!", "#WERT!", "#¡VALOR!", "#FIELD!", "Err:502", "#####"])
def test_a_spreadsheets_error_is_neither_a_state_nor_a_node(error, tmp_path):
    (tmp_path / "d.csv").write_text(f"name,mean,sd\nx,0,1\n{error},0,1\n", "utf-8")
    (tmp_path / "m.gbn").write_text('nodes from "d.csv"')
    for read, name in (read_dataset, "d.csv"), (gbndsl.load, "m.gbn"):
        with pytest.raises(GbnError, match="a spreadsheet's error"):
            read(tmp_path / name)


def test_a_table_of_nodes_may_end_in_a_total_only_if_that_is_a_node(tmp_path):
    def load(last):
        (tmp_path / "d.csv").write_text(f"name,mean,sd\nA,1,0.5\nB,2,1.5\n{last}\n")
        return gbndsl.load(tmp_path / "m.gbn")

    (tmp_path / "m.gbn").write_text('nodes from "d.csv"')
    with pytest.raises(GbnError, match="looks like a summary"):
        load("Total,3,2")
    assert load("Total,3,0").query("mean(Total)").value == 3


@pytest.mark.parametrize("form", ["{:.1f}%", "${:.2f}", "{:.0f} €", "{:.1f} kg"])
def test_amounts_with_a_unit_do_not_become_states_unasked(form):
    table = {"A": [form.format(value) for value in CASES.A]}
    with pytest.raises(GbnError, match="is not a number"):
        read_dataset(table)
    assert set(read_dataset(table, types={"A": "discrete"}).states[0]) == set(table["A"])


@pytest.mark.parametrize("summary", [np.sum, np.mean])
@pytest.mark.parametrize("row_count", [2**18 - 3, 2**18, 3 * 2**17 + 2])
def test_a_summary_is_found_under_a_large_frame(summary, row_count):
    cases = np.random.default_rng(0).normal(50, 10, (4, row_count))
    assert read_dataset(dict(zip(NAMES, cases, strict=True)), MODEL).row_count == row_count
    cells = np.column_stack([cases, summary(cases, axis=1), cases[:, :4]])
    with pytest.raises(GbnError, match=f"row {row_count + 1} looks like a summary"):
        read_dataset(dict(zip(NAMES, cells, strict=True)), MODEL)


@pytest.mark.parametrize("is_sample", [True, False])
def test_the_search_for_totals_does_not_hold_whole_blocks(is_sample, tmp_path):
    CASES.to_csv(tmp_path / "d.csv", index=False)
    with open_table(tmp_path / "d.csv", NAMES) as sheet:
        totals = Totals(sheet, is_sample=is_sample, first_is_label=False)
        (block,) = sheet.blocks(range(4), ())
    totals.add(block, list(CASES.to_numpy().T))
    cells = weakref.ref(block.column)
    del block
    assert cells() is None


def test_the_centre_point_of_a_symmetric_design_is_a_case(tmp_path):
    levels = [-20000, 20000, -10000, 10000, 0]
    (tmp_path / "design.csv").write_text("\n".join(["x", *map(str, levels), ""]))
    found = read_dataset(tmp_path / "design.csv", columns_model({"x": ()}))
    assert found.columns[0].tolist() == levels
