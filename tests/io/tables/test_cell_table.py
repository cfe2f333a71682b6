import gzip

import numpy as np

from gbndsl.io.tables.reader import read_cells

TEXT = '\ufeffNodes;;\r\n\r\nName; MEAN;sd\r\n e\u0301 ;1,5; x\r\n;;\r\n"a;b";;2\r\n'
WANTED = ["name", "mean", "intercept", "sd"]


def test_cells_keep_their_places_in_the_whole_file():
    cells = read_cells(TEXT.encode(), "nodes.csv", WANTED)
    assert (cells.columns, cells.row_count) == (("name", "mean", "sd"), 2)
    assert cells.texts("name") == ["é", "a;b"]
    means, mistakes = cells.numbers("mean")
    np.testing.assert_array_equal(means, [1.5, np.nan])
    assert mistakes == []
    span = cells.span(1, "sd")
    assert (span.text, span.place, span.source.text) == ("2", "nodes.csv:6:8", TEXT[1:])
    assert cells.span(1).text == '"a;b"'


def test_an_unreadable_number_is_a_diagnostic():
    cells = read_cells(gzip.compress(TEXT.encode()), "nodes.csv.gz", WANTED)
    values, (mistake,) = cells.numbers("sd")
    assert (values.tolist(), mistake.span.text) == ([1, 2], "x")


def test_no_hint_says_to_leave_a_model_s_number_out():
    _, mistakes = read_cells(b"name,sd\na,wide\nb,inf\n", "n.csv", ["name", "sd"]).numbers("sd")
    assert ["empty" in each.hint for each in mistakes] == [False, False]
