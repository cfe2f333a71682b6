import csv
import gzip
import io
from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import gbndsl
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from gbndsl.io.tables.reader import read_batches, read_dataset
from tests.io.tables.support import read_in_blocks
from tests.oracles.tables import columns_model
from tests.support import gbnc

MODEL = columns_model(
    {"Pain": ("None", "NA", "mild"), "Stage": ("1", "2"), "Age": (), "blood pressure": ()}
)
CLEAN = "Pain,Stage,Age,blood pressure\nNone,1,34,120.5\nNA,2,,-3.25\nmild,,47,1234.5\n"
EXPECTED = [[0, 1, 2], [0, 1, -1], [34, np.nan, 47], [120.5, -3.25, 1234.5]]
HEADER, *ROWS = CLEAN.splitlines()


def lines(header=HEADER, row="{}", rows=ROWS):
    return "\n".join([header, *(row.format(each, n) for n, each in enumerate(rows, 1))]) + "\n"


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "semicolons with points": CLEAN.replace(",", ";"),
    "tabs with decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "declared separator": "sep=;\r\n" + EUROPEAN,
    "title": "Survey of 2026, by Age\n\n" + CLEAN,
    "padded title": "Survey;;;\n;;;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\nNA", "\n\n,,,\n  \nNA") + ",,,\n\n",
    "empty row of separators": CLEAN.replace("\nNA", "\n,,,\nNA"),
    "padding": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",1,", ', "1" ,'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under the header": lines(row="{},"),
    "extra column": lines(HEADER + ",note", '{},a 5" nail'),
    "line break in an extra column": lines("note," + HEADER, '"one,\n""two""",{}'),
    "lines with commas in an extra column": lines(HEADER + ",note", '{},"a\nb,c,d,e,f"'),
    "row names of write.csv": lines('"",' + HEADER, '"{1}",{0}'),
    "row names of write.table": lines(row='"{1}",{0}'),
    "reordered": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    "upper case": CLEAN.upper(),
    "names as R makes them": CLEAN.replace("blood pressure", "blood.pressure"),
    "states as floats": CLEAN.replace(",1,", ",1.0,"),
    "marks of missing cells": CLEAN.replace("2,,", "2,NaN,").replace("mild,,", "mild,NA,"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("-", "−"),
    "european thousands": EUROPEAN.replace("1234", "1.234"),
    "spaced thousands": EUROPEAN.replace("1234", "1\u00a0234"),
}


@pytest.fixture
def read(tmp_path):
    def read(content, model=MODEL, name="data[1]*.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(path, model, **options)

    return read


def assert_clean(data):
    assert [column.dtype for column in data.columns] == [np.int32] * 2 + [np.float64] * 2
    np.testing.assert_array_equal(np.array(data.columns), EXPECTED)


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_result(read, text):
    assert_clean(read(text))
    assert_clean(read(gzip.compress(text.encode()), name="data.csv.gz"))


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        (
            CLEAN.replace("47", '"1,234"'),
            "4:7",
            'row 4, column Age: "1,234" could be 1234 or 1.234',
        ),
        (EUROPEAN.replace("47", "1.234"), "4:7", "could be 1234 or 1.234"),
        ("Pain;Stage;Age;blood pressure\nNA;1;1,234;5\n", "2:6", "could be 1234 or 1.234"),
        (CLEAN.replace("mild", "mlid"), "4:1", "did you mean mild?"),
        (CLEAN.replace("34,", "3 4,"), "2:8", "is not a number"),
        (CLEAN.replace("34,", "1e999,"), "2:8", "is not finite"),
        (CLEAN.replace("NA,2,", "NA,"), "3:1", "row 3 has 3 cells, but the header has 4"),
        (CLEAN.replace("-3.25", "-3,25"), "3:10", "row 3 has 5 cells"),
        (CLEAN.replace("NA,2,", "NA,").replace("47", "4,7"), "3:1", "row 3 has 3 cells"),
        (CLEAN.replace(".", ","), "2:15", "row 2 has 5 cells"),
        (lines(HEADER + ",Age", "{},1"), "1:31", "columns 3 and 5"),
        (CLEAN.replace("Age", "Agee"), "1:1", "is Agee meant for Age?"),
        (CLEAN.replace("NA", '"NA'), "3:1", "quote that is not closed"),
        (lines("note," + HEADER, '"open,{}', ROWS[:2]), "2:1", "quote that is not closed"),
        (CLEAN.encode().replace(b"mild", b"m\xefld"), "4:2", "not UTF-8"),
        (CLEAN.encode("utf-16"), "1:1", "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "1:2", "not UTF-8"),
        (lines("id," + HEADER, "{1},{0}") + "Total,,,81,\n", "5:1", "summary of the rows above"),
        (lines(rows=ROWS * 2) + ",,162,2703.5\n", "8:1", "summary of the rows above"),
        (lines(rows=ROWS * 3) + ",,243.001,\n", "11:1", "summary of the rows above"),
        (lines("id," + HEADER, "{1},{0}") + "Sum,,,81,\nSource: us,,,,\n", "5:1", "summary of"),
        (lines(HEADER + ",note", '{},"', ROWS[:2]), "2:1", "closed only in row 3"),
        (f'a,{HEADER}\n"big,{ROWS[0]}\nok,{ROWS[1]}\n6",{ROWS[2]}\n', "2:1", "only in row 4"),
    ],
)
def test_a_doubtful_file_gets_a_message_with_its_place(read, text, place, message):
    with pytest.raises(GbnError) as raised:
        read(text)
    assert f".csv:{place}: error" in str(raised.value)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        pytest.param("," * 10**6, "over 1,000,000 columns", id="wide"),
        ("\n \n", "is empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot decompress"),
        (b"PK\x03\x04 not a workbook", "as an Excel workbook"),
        (b"PAR1 cut short PAR1", "as Parquet"),
        (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
    ],
)
def test_a_file_that_is_no_table_is_refused(read, content, message):
    with pytest.raises(GbnError, match=message):
        read(content)


def test_the_decimal_mark_can_be_declared(read):
    model = columns_model({"x": (), "y": ()})
    for decimal, expected in ("point", [[1234], [1.5]]), ("comma", [[1.234], [1500]]):
        assert (
            np.array(read("x;y\n1,234;1.500\n", model, decimal=decimal).columns).tolist()
            == expected
        )


def test_an_exact_match_wins_and_a_loose_one_must_be_unique(read):
    model = columns_model({"g": ("Aa", "AA", "x ", "x"), "G": ("yes", "no")})
    data = read("G,g\nTRUE,AA\nfalse,x \nYes,x\n", model)
    assert np.array(data.columns).tolist() == [[1, 2, 3], [0, 1, 0]]
    with pytest.raises(GbnError, match="could be any of Aa, AA"):
        read("G,g\nno,aa\n", model)
    with pytest.raises(GbnError, match='"1" is not a state'):
        read("G,g\n1,x\n", model)


def test_a_declared_decimal_comma_holds_under_any_separator(read):
    model = columns_model({"x": (), "y": ()})
    for separator in ",\t":
        data = read(f"x{separator}y\n2{separator}1.500\n", model, decimal="comma")
        assert np.array(data.columns).tolist() == [[2], [1500]]


def test_one_and_zero_stand_for_true_and_false(read):
    model = columns_model({"b": ("TRUE", "FALSE")})
    for data in read("b\n0\n1\n1.0\n", model), read_dataset({"b": np.array([0, 1, 1])}, model):
        assert data.columns[0].tolist() == [1, 0, 0]


def test_times_keep_their_fractions_of_a_second():
    times = [time(9, 30), time(9, 30, 0, 250_000)]
    frame = pl.DataFrame({"at": times * 20, "late": ["no", "yes"] * 20})
    assert read_dataset(frame).states[0] == ("09:30:00", "09:30:00.250000")
    network = gbndsl.learn(frame).network
    assert network.posterior({"at": times[1]})["late"]["yes"] > 0.9


def test_text_that_starts_like_compressed_data_is_text(read):
    assert read("a\nx^2\nb\n", columns_model({"a": ("b", "x^2")})).columns[0].tolist() == [1, 0]


@given(st.data())
def test_blocks_of_any_size_give_the_same_rows_and_places(tmp_path_factory, data):
    notes = st.text('a,"\n\r é', max_size=5)
    drawn = data.draw(st.lists(st.tuples(notes, st.floats(1, 1.2)), min_size=1, max_size=30))
    # Growing so fast, no row can be the sum or mean of those above it, which would be refused.
    rows = [(note, x * 3.0 ** (at - 10)) for at, (note, x) in enumerate(drawn)]
    buffer = io.StringIO()
    ending = data.draw(st.sampled_from(["\n", "\r\n", "\r"]))
    quoting = csv.QUOTE_MINIMAL if ending == "\r\n" else csv.QUOTE_NONNUMERIC
    csv.writer(buffer, lineterminator=ending, quoting=quoting).writerows([("note", "x"), *rows])
    path, model = tmp_path_factory.getbasetemp() / "blocks.csv", columns_model({"x": ()})
    size = data.draw(st.integers(16, 200))
    path.write_bytes(buffer.getvalue().encode())
    assert read_in_blocks(path, model, size).columns[0].tolist() == [x for _, x in rows]
    path.write_bytes(f"{buffer.getvalue()}a,bad{ending}".encode())
    with pytest.raises(GbnError) as raised:
        read_in_blocks(path, model, size)
    span = raised.value.diagnostics[0].span
    assert (span.text, span.line) == ("bad", len(buffer.getvalue().encode().splitlines()) + 1)


def test_a_row_past_the_limit_is_refused(read):
    with pytest.raises(GbnError, match=r"row 5 of .* is over the limit"):
        read(CLEAN + "x" * (limits.DATA_ROW_BYTES * 9 // 8))


def test_parquet_of_several_scans_gives_each_row_once_and_its_place(tmp_path):
    count, path, model = 2_200_000, tmp_path / "long.parquet", columns_model({"x": ()})
    values = np.random.default_rng(0).integers(100, size=count).astype(float)
    pl.DataFrame({"x": values}).write_parquet(path, row_group_size=300_000)
    assert np.array_equal(read_dataset(path, model).columns[0], values)
    values[-3] = np.inf
    pl.DataFrame({"x": values}).write_parquet(path, row_group_size=300_000)
    with pytest.raises(GbnError, match=f"row {count - 2}"):
        read_dataset(path, model)


def test_damaged_files_give_rows_or_a_message(read):
    generator = np.random.default_rng(0)
    originals = [*(text.encode() for text in VARIANTS.values()), *[workbook(COLUMNS)] * 5]
    outcomes = set()
    for original in originals * 3:
        at, insert = generator.integers(len(original)), generator.choice(list(b'",;\n\r \xff1'))
        for model in MODEL, None:
            try:
                read(original[:at] + bytes([insert]) + original[at + 2 :], model)
                outcomes.add("rows")
            except GbnError as error:
                outcomes.add("hint: " in str(error))
    assert outcomes == {"rows", True}


COLUMNS = {
    "Pain": ["None", "NA", "mild"],
    "Stage": [1, 2, None],
    "Age": [34, None, 47],
    "blood pressure": [120.5, -3.25, 1234.5],
}


@pytest.mark.parametrize(
    "make",
    [
        dict,
        lambda columns: {name: np.array(cells) for name, cells in columns.items()},
        pl.DataFrame,
        pl.LazyFrame,
        lambda columns: pl.DataFrame(columns).cast({"Pain": pl.Enum(["mild", "x", "NA", "None"])}),
        lambda columns: pl.DataFrame(columns).cast(
            {"Pain": pl.Categorical, "Age": pl.Decimal(5, 1)}
        ),
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, dtype=object),
        lambda columns: pd.DataFrame(columns).astype("category"),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
    ],
)
def test_frames_and_mappings(make):
    assert_clean(read_dataset(make(COLUMNS), MODEL))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (COLUMNS | {"Stage": [1, 2, 3]}, 'row 3, column Stage: "3" is not a state'),
        (COLUMNS | {"Age": np.array([1, np.inf, 2])}, "row 2, column Age"),
        (COLUMNS | {"Age": [1]}, "has 1 cells"),
        (COLUMNS | {"Age": 3}, "not a sequence"),
        ([1, 2], "cannot read a list"),
    ],
)
def test_mistakes_in_frames(table, message):
    with pytest.raises(GbnError, match=message):
        read_dataset(table, MODEL)


def test_parquet_under_a_name_like_a_glob(read):
    buffer = io.BytesIO()
    pl.DataFrame(COLUMNS).write_parquet(buffer)
    assert_clean(read(buffer.getvalue(), name="[a]*.parquet"))


def test_a_damaged_parquet_file_ends_with_our_message(tmp_path):
    buffer, path = io.BytesIO(), tmp_path / "d.parquet"
    pl.DataFrame({"x": np.arange(500.0)}).write_parquet(buffer, compression="uncompressed")
    whole = buffer.getvalue()
    for damaged in whole[:-20], whole[:100] + whole[2000:], whole[:4] + bytes(50) + whole[54:]:
        path.write_bytes(damaged)
        done = gbnc("learn", path, "-o", tmp_path / "m.gbn")
        assert done.exit_code == 2
        assert "as Parquet" in done.stderr


def test_a_url_is_only_a_file_name():
    with pytest.raises(GbnError, match="there is no file"):
        read_dataset("s3://bucket/data.parquet", MODEL)


def workbook(columns, far_cell=None):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 1, "A title")
        for position, (name, cells) in enumerate(columns.items()):
            sheet.write_column(2, position + 1, [name, cells[0], None, *cells[1:]])
        if far_cell:
            sheet.write(far_cell, 1)
    return buffer.getvalue()


def test_workbooks(read):
    assert_clean(read(workbook(COLUMNS), name="a.xlsx"))
    model = columns_model({"x": (), "b": ("true", "false")})
    data = read(workbook({"x": [1.23456789012345e-12, "2"], "b": [False, True]}), model)
    assert np.array(data.columns).tolist() == [[1.23456789012345e-12, 2], [1, 0]]
    with pytest.raises(GbnError, match=r"a\.xlsx:6:4: error: row 6, column Age"):
        read(workbook(COLUMNS | {"Age": [1, "old", 2]}), name="a.xlsx")
    with pytest.raises(GbnError, match="over the limits for a workbook"):
        read(workbook(COLUMNS, "XFD1048576"))


def sheets(*fillers):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        for fill in fillers:
            sheet = book.add_worksheet()
            sheet.write_row("B2", ["group", "x"])
            sheet.write_column("B3", ["a", "b", "b", "a"])
            sheet.write_column("C3", [1.5, 2.5, 3.5, 4.5])
            fill(sheet)
    return buffer.getvalue()


GROUPS = columns_model({"group": ("a", "b"), "x": ()})


@pytest.mark.parametrize("model", [GROUPS, None])
@pytest.mark.parametrize(("cell", "place"), [("C4", "4:3"), ("B6", "6:2")])
def test_a_workbook_s_errors_are_not_missing_cells(read, model, cell, place):
    with pytest.raises(GbnError, match=f'{place}: error: .*"#DIV/0!"'):
        read(sheets(lambda sheet: sheet.write_formula(cell, "=1/0", None, "#DIV/0!")), model)
    data = read(sheets(lambda sheet: sheet.write_formula("C4", "=NA()", None, "#N/A")), model)
    np.testing.assert_array_equal(data.columns[1], [1.5, np.nan, 3.5, 4.5])


def test_a_merged_cell_holds_for_each_of_its_rows(read):
    data = read(sheets(lambda sheet: sheet.merge_range("B4:B6", "b")), GROUPS)
    assert data.columns[0].tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(("model", "rows", "name"), [(GROUPS, 4, "Sheet1"), (None, 5, "Sheet2")])
def test_sheets_that_are_not_read_are_named(read, model, rows, name):
    book = sheets(lambda _: None, lambda s: s.write_row("B7", ["a", 9]), lambda s: s.hide())
    warnings = []
    assert read(book, model, warn=warnings.append).row_count == rows
    (warning,) = warnings
    assert f"only the sheet {name} " in warning.message
    assert "Sheet3" not in warning.message


def test_pandas_labels_are_respected():
    frame = pd.DataFrame(COLUMNS)
    assert_clean(read_dataset(frame.set_index(["Pain", "Age"]), MODEL))
    assert_clean(read_dataset(dict(frame.items()) | {"Age": frame["Age"][::-1]}, MODEL))


def test_a_state_that_pandas_made_missing_gets_a_warning():
    warnings = []
    read_dataset(
        pd.read_csv(io.StringIO(CLEAN), keep_default_na=False), MODEL, warn=warnings.append
    )
    assert not warnings
    read_dataset(pd.read_csv(io.StringIO(CLEAN)), MODEL, warn=warnings.append)
    assert [each.message for each in warnings] == [
        'Pain has missing cells, and none with its state "None"'
    ]


def test_batches_allow_absent_columns():
    with read_batches({"AGE": [1.0], "id": ["a"]}, MODEL) as batches:
        (batch,) = batches
    assert (batches.absent, batches.unused) == (["Pain", "Stage", "blood pressure"], ["id"])
    np.testing.assert_array_equal(np.array(batch.columns)[:, 0], [-1, -1, 1, np.nan])
