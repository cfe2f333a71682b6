import pytest

from tests.io.formats.support import UAI, assert_same_numbers, draft, read, refusal


def test_nodes_and_states_are_named_by_index():
    model = read(UAI, ".uai")
    assert (model.names, model.discrete.states[0]) == (("0", "1", "2"), ("0", "1", "2"))


def test_any_spacing_and_any_number_of_digits():
    text = UAI.replace(" 0.3 ", " " * 500 + "0.3" + "0" * 500 + "\t").rstrip()
    assert_same_numbers(read(text, ".uai"), read(UAI, ".uai"))


def test_pyagrums_own_row_order_is_recognised():
    text = (
        "BAYES\n3\n3 2 2 \n3\n1 0   # A\n1 1   # B\n3 0 1 2   # C\n\n\n3\n0.2 0.3 0.5\n2\n0.6 0.4\n"
        "12\n0.1 0.9 0.3 0.7 0.5 0.5 0.2 0.8 0.4 0.6 0.6 0.4\n"
    )
    assert_same_numbers(read(text, ".uai"), read(UAI, ".uai"))
    assert "pyAgrum wrote this file" in draft(text, ".uai").warnings[0].message
    assert not draft(UAI, ".uai").warnings


@pytest.mark.parametrize(
    ("old", "new", "message", "line"),
    [
        ("BAYES", "MARKOV", "this is a Markov network", 1),
        ("3 2 2", "3 0 2", 'expected a number of states, found "0"', 3),
        ("2\n3\n3 0", "2\n2\n3 0", "there are 3 variables but 2 functions", 4),
        ("3 0 1 2", "3 0 3 2", 'expected a variable below 3, found "3"', 5),
        ("\n12\n", "\n10\n", 'the table of "2" declares 10 numbers, but needs 12', 9),
        ("2 0.6 0.4", "2 0.6", 'the file ends inside the table of "1"', 13),
        ("2 0.6 0.4", "2 0.6 0.4 1", "expected the end of the file", 13),
        ("1 1 #", "1 2 #", '"1" has no distribution', 5),
    ],
)
def test_mistakes(old, new, message, line):
    mistake = refusal(UAI.replace(old, new), ".uai")
    assert (mistake.message[: len(message)], mistake.span.line) == (message, line)


def test_a_long_table_of_repeated_numbers():
    rows = "0.25 0.75\n" * 199
    text = f"BAYES 2 200 2 2 1 0 2 0 1 200 {'0.005 ' * 200} 400\n{rows}"
    assert read(text + "1 0", ".uai").discrete.table(1)[-2:].tolist() == [[0.25, 0.75], [1, 0]]
    assert refusal(text + "0_1 0", ".uai").span.text == "0_1"
