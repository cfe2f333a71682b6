import numpy as np
import pytest

from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from tests.io.formats.support import BIF, TABLE, assert_same_numbers, draft, read, refusal

JAVABAYES = """// Produced by JavaBayes
network "demo" { //3 variables {
  property "credal-set; constant-density-bounded 1.1" ;
}
Any text may stand between blocks.
variable  "A" { /* 3 values } */
  type discrete[3] {  "low""mid"  "high" };
  property "position = (218, 195)" ;
}
variable B { property source = http://example.org/b ; type discrete[2] { on off }; }
variable C{type discrete[2]{yes,no};}
probability (  "C"  "A"  "B" ) {
  table 0.1 0.2 0.3 0.4 0.5 0.6 0.9 0.8 0.7 0.6 0.5 0.4 ;
}
probability (A) { property note = (prior) ; table 0.2 0.3 0.5; }
probability(B){default 0.6 0.4;}
"""


def test_table_lists_the_nodes_own_state_slowest():
    assert_same_numbers(read(JAVABAYES, ".bif"), read(BIF, ".bif"))
    assert read(JAVABAYES, ".bif").discrete.states[0] == ("low", "mid", "high")


def test_labels_need_neither_commas_nor_a_fixed_spacing():
    text = BIF.replace("(low, on)", "( low  on )").replace("(mid, on)", '("mid","on")')
    assert_same_numbers(read(text, ".bif"), read(BIF, ".bif"))


def test_default_fills_only_the_rows_left_out():
    text = BIF.replace("(mid, on) .3, .7;", "").replace("(low, on) 0.1, 0.9", "default 0.25, 0.75")
    expected = TABLE.copy()
    expected[:2, 0] = 0.25, 0.75
    np.testing.assert_allclose(read(text, ".bif").discrete.table(2), expected, rtol=1e-15)
    assert refusal(text.replace("0.75", "0.5"), ".bif").span.text == "default 0.25, 0.5"


@pytest.mark.parametrize(
    "spelt",
    [
        *("<5", "Asy/Patch", "a b", "[0_5)", "(-Inf_0.505]", "None", "NA", "TRUE", "да", "12+"),
        *("table", "default", "property", "variable"),
        *('"(-Inf,0.505]"', '"$0-$40,000"', '"high "', '"a;b|{c}"', '"a // b"'),
    ],
)
def test_awkward_states(spelt):
    model = read(BIF.replace("low", spelt), ".bif")
    assert model.discrete.states[0] == (spelt.strip('"'), "mid", "high")
    assert_same_numbers(model, read(BIF, ".bif"))


@pytest.mark.parametrize("spelt", ["No of people", '"No of people"', '"a, b | c"', "Größe (cm)"])
def test_awkward_names(spelt):
    model = read(BIF.replace("A", spelt), ".bif")
    assert model.names[0] == spelt.strip('"')
    assert_same_numbers(model, read(BIF, ".bif"))


def test_names_are_matched_in_one_normal_form():
    text = BIF.replace("{ low", "{ \u00e9").replace("(low", "(e\u0301")
    assert_same_numbers(read(text, ".bif"), read(BIF, ".bif"))


def test_a_nan_row_becomes_uniform():
    text = BIF.replace(".3, .7", "NaN, NaN")
    assert read(text, ".bif").discrete.table(2)[1, 0].tolist() == [0.5, 0.5]
    assert draft(text, ".bif").warnings[0].message == "1 row of NaN became uniform, in C"


@pytest.mark.parametrize(
    ("old", "new", "message", "line"),
    [
        ("  (mid, on) .3, .7;\n", "", "C has no row for (mid, on)", 18),
        ("(mid, on)", "(low, on)", "C has a second row for (low, on)", 23),
        ("(mid, on)", "(mud, on)", "A has no state mud", 23),
        ("(mid, on)", "(mid)", "this row names 1 state, but C has 2 parents", 23),
        ("(mid, on)", "table", "C has both a table and labelled rows", 23),
        ("(mid, on)", "tabel", 'expected a row of C, found "tabel"', 23),
        (".7;\n  (high, on) 0.5,", ".7, 0.5;\n  (high, on)", "this row has 3 numbers", 23),
        (".7;", ".7", "this row names", 23),
        ("[ 3 ]", "[ 4 ]", "A declares 4 states but lists 3", 4),
        ("| A, B", "| A, D", "there is no node D", 18),
        ("( B )", "( A )", "A is given a second distribution", 15),
        ("probability ( B )", "probabilty ( B )", "expected a network, variable or prob", 15),
        ("off };\n}", "off };", "this block is not closed", 6),
        ("discrete [ 2 ] { on, off }", "decision", "B is a decision node", 6),
        ("  type discrete [ 2 ] { on, off };", "", "B has no states", 6),
    ],
)
def test_mistakes(old, new, message, line):
    mistake = refusal(BIF.replace(old, new), ".bif")
    assert (mistake.message[: len(message)], mistake.span.line) == (message, line)


def test_one_run_reports_the_mistakes_of_every_table():
    with pytest.raises(GbnError) as caught:
        read(BIF.replace("(mid, on)", "(mud, on)").replace("table 0.6,", "table"), ".bif")
    assert [each.span.line for each in caught.value.diagnostics] == [15, 23]
    assert caught.value.diagnostics[1].hint == "did you mean mid?"


def test_repeats_and_cycles_reach_the_validator():
    again = refusal(BIF + "variable A { type discrete [ 1 ] { x }; }", ".bif")
    assert again.span.line == 26
    cyclic = BIF.replace("( B ) {\n  table", "( B | C ) {\n  default")
    assert "cycle" in refusal(cyclic, ".bif").message


def test_abbreviated_tables_share_one_limit(monkeypatch):
    text = "".join(
        f"variable X{n} {{ type discrete [2] {{ a, b }}; }} "
        f"probability ( X{n} {' '.join(f'X{p}' for p in range(n))} ) {{ default 0.5, 0.5; }}"
        for n in range(6)
    )
    assert read(text, ".bif").discrete.table(5).size == 64
    monkeypatch.setattr(limits, "TABLE_CELLS", 100)
    assert "with X5, the tables that this file abbreviates" in refusal(text, ".bif").message
