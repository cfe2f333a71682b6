import numpy as np
import pandas as pd
import pytest

import gbndsl
from gbndsl.core.diagnostics import GbnError
from gbndsl.io.tables.column_types import state_warnings
from gbndsl.io.tables.reader import read_dataset

TEXT = "x,code,pain,sex\n1.5,10,NA,male\nNA,2,mild,Male\n3,2,None,male\n4,10.0,,female\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *types, **options):
        (tmp_path / "data.csv").write_text(text)
        return read_dataset(tmp_path / "data.csv", None, *types, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "A title\nExported,today\n\n" + TEXT,
        "A title;;;\n" + TEXT.replace(",", ";").replace(".", ","),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(TEXT.splitlines())),
        "".join(f'"r{n}",' * (n > 0) + f"{line}\n" for n, line in enumerate(TEXT.splitlines())),
    ],
)
def test_types_are_inferred(read, text):
    data = read(text)
    assert data.names == ("x", "code", "pain", "sex")
    assert data.states == ((), ("2", "10"), ("NA", "None", "mild"), ("female", "male"))
    expected = [[1.5, np.nan, 3, 4], [1, 0, 0, 1], [0, 2, 1, -1], [1, 1, 1, 0]]
    np.testing.assert_array_equal(np.array(data.columns), expected)


def test_types_and_missing_marks_can_be_given(read):
    data = read(TEXT, {"code": "gaussian", "X": "discrete", "sex": "ignore"}, missing=["NA"])
    assert data.states == (("1.5", "3", "4"), (), ("None", "mild"))
    assert state_warnings(data) == []


def test_doubtful_states_are_kept_with_a_warning(read):
    data = read("gene,pain\nAA,NA\naa,mild\n")
    assert data.states == (("AA", "aa"), ("NA", "mild"))
    assert ["different states" in each.message for each in state_warnings(data)] == [True, False]


def test_categories_keep_their_order_and_unused_states():
    column = pd.Categorical([3, 1], categories=[3, 2, 1])
    assert read_dataset(pd.DataFrame({"a": column})).states == (("3", "2", "1"),)


@pytest.mark.parametrize("codes", [("007", "7"), (1541815603606036480, 1541815603606036481)])
def test_distinct_codes_stay_distinct_states(read, codes):
    frame = pd.DataFrame({"code": [*codes] * 30, "y": ["ok", "bad"] * 30})
    for data in read_dataset(frame), read(frame.to_csv(index=False)):
        assert data.states[0] == tuple(map(str, codes))
        assert data.columns[0].tolist() == [0, 1] * 30
    assert gbndsl.learn(frame).network.posterior({"code": codes[0]})["y"]["ok"] > 0.9


def test_a_long_code_is_not_taken_for_its_neighbour():
    model = gbndsl.learn({"code": [2**60, 5] * 9}).network.model
    with pytest.raises(GbnError, match="is not a state"):
        read_dataset({"code": [2**60 + 1]}, model)


def test_a_float32_category_is_named_as_its_cells_print():
    column = pd.Series(np.float32([0.1, 0.2] * 50)).astype("category")
    network = gbndsl.learn(pd.DataFrame({"a": column, "b": ["x", "y"] * 50})).network
    assert network.states("a") == ("0.1", "0.2")
    assert network.posterior({"a": column.iloc[0]})["b"]["x"] > 0.9


def test_numbered_states_in_a_table_of_several_blocks():
    cells = np.random.default_rng(0).integers(1, 4, 300_000)
    data = read_dataset({"a": cells})
    assert data.states == (("1", "2", "3"),)
    assert np.array_equal(data.columns[0], cells - 1)


def test_a_word_among_few_numbers_is_a_state(read):
    assert read("children\n0\n1\n3+\n1\n").states == (("0", "1", "3+"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\n1.5\n2.5\n3.5\n4.o\n", 'row 5, column x: "4.o" is not a number'),
        ("1.5,2\n3,4\n", "has no header"),
        ("a,b,a\n1,2,3\n", "columns 1 and 3"),
        ("a,b\n", "has no rows"),
        ('x\n"1,234"\n"2,345"\n', "could be 1234"),
    ],
)
def test_mistakes(read, text, message):
    with pytest.raises(GbnError, match=message):
        read(text)


CASES = "no,north,1.5\nyes,south,2.5\n" * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CASES, "has no header"),
        ("a,b\nx,y\nz,w\n" * 2, "has it again among the rows"),
        (f"a,b,c\n{CASES}\nSource: us,,\n", "row 11 looks like a note"),
        (f"a,b,c\n{CASES}no,#REF!,1\n", "row 10, column b: .* is a spreadsheet's error"),
    ],
)
def test_what_is_no_case_is_not_learned_from(read, text, message):
    with pytest.raises(GbnError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"a,,c\n{CASES}", ["column 2 of data.csv has no name, so it is left out"]),
        ("77,8\n63,78\n", ["the first row of data.csv is all numbers, but is taken as the header"]),
        ("9,10\n63,78\n", []),
        (f"no,b,c\n{CASES}yes,,\n", []),
        ("a,b,c\naverage,x,1.5\ngood,x,2.5\ngood,y,3.5\n", []),
    ],
)
def test_a_doubtful_header_gets_a_warning(read, tmp_path, text, expected):
    warnings = []
    read(text, warn=warnings.append)
    assert [each.message.replace(str(tmp_path / "d"), "d") for each in warnings] == expected


def test_states_that_differ_by_a_full_stop_get_a_warning(read):
    (warning,) = state_warnings(read("pain,x\nmild,1.5\nmild.,2.5\n"))
    assert warning.message == '"mild" and "mild." are different states of pain'
