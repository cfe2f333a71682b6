import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from gbndsl.io.tables.tokenizer import Records


def stripped(cells):
    """The csv module also drops the spaces before a cell that has no quotes."""
    return [(cell or "").lstrip(" ") for cell in cells]


@settings(max_examples=500)
@given(st.text('aé ,,;"""\n\r', min_size=1, max_size=90), st.sampled_from(",; "))
def test_any_text_is_split_as_the_csv_module_splits_it(text, separator):
    text += "" if text.endswith(("\n", "\r")) else "\n"
    lines = [*io.StringIO(text, newline=""), "END"]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    *rows, (last, _) = [(row or [""], reader.line_num) for row in reader]

    records = Records(text.encode(), separator)
    assert records.is_open == (last != ["END"])
    assert len(records) == len(rows) + records.is_open
    columns = records.columns(3, ()).rows()
    assert len(columns) == len(records)
    for index, (cells, end) in enumerate(rows):
        assert stripped(records.cells(index)) == stripped(cells)
        assert stripped(columns[index]) == stripped([*cells, "", ""][:3])
        assert (records.widths[index], records.lines[index + 1]) == (len(cells), end)
        assert records.filled_widths(2)[index] == len(cells) or not any(cells[2:])
