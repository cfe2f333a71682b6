import gc
import math

import pytest

from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError, SourceText
from gbndsl.syntax.parser import parse_question
from tests.syntax.programs import KEYWORDS, meaning, parsed


def only(text):
    document = parsed(text)
    assert document.diagnostics == ()
    (statement,) = document.statements
    return statement


def question(text):
    return parse_question(SourceText("<query>", text))


def texts(names):
    return [name.text for name in names]


def test_a_gaussian_node_keeps_values_and_places():
    node = only("# first\nnode Größe { mean = -1.5e2, sd = 1 / 4 fixed }  # last")
    mean, sd = node.attributes
    assert (node.name.text, node.name.span.place) == ("Größe", "model.gbn:2:6")
    assert node.span.text == "node Größe { mean = -1.5e2, sd = 1 / 4 fixed }"
    assert (mean.key.text, mean.value.value, mean.fixed) == ("mean", -150, False)
    assert (sd.value.value, sd.value.text, sd.fixed) == (0.25, "1 / 4", True)


def test_names_are_unquoted_and_normalised():
    arc = only('arc e\u0301 -> "a\\"\\u0065\\u0301 \\ud83d\\ude00" = ?')
    assert (arc.parent.text, arc.child.text) == ("é", 'a"é 😀')
    assert math.isnan(arc.coefficient.value)


def test_rows_have_labels_entries_and_else():
    node = only(
        'node S [007, "else"] given A, B {\n 1, b: 0.1, 0.9 fixed,\n else: 007 = 1, x = 0 }'
    )
    first, rest = node.rows
    assert (texts(node.states), texts(node.given)) == (["007", "else"], ["A", "B"])
    assert (texts(first.labels), first.entries.values, first.fixed) == (
        ["1", "b"],
        (0.1, 0.9),
        True,
    )
    assert (first.span.text, first.entries.span.text) == ("1, b: 0.1, 0.9 fixed,", "0.1, 0.9")
    assert (rest.labels, texts(rest.entries.labels), rest.fixed) == (None, ["007", "x"], False)


def test_a_prior_is_one_row_even_over_several_lines():
    (row,) = only("node S [a, b] {\n  a = 1/4\n  b = 3/4,\n}").rows
    assert (row.labels, row.entries.values) == ((), (0.25, 0.75))


def test_declarations_without_numbers():
    assert only("node X").attributes == ()
    assert only("arc A -> B").coefficient is None
    assert only("node S [a, b] given P").rows is None


def test_noisy_gates():
    node = only("node F [y, n] given leak noisy_or(y) { leak = y: 0.8 fixed, leak: 0.01 }")
    link, leak = node.links
    assert (node.gate, texts(node.levels)) == ("noisy_or", ["y"])
    assert (link.parent.text, link.state.text, link.fixed) == ("leak", "y", True)
    assert (leak.parent, leak.state, leak.entries.values) == (None, None, (0.01,))
    node = only("node F [0, 1, 2] given A noisy_max(0 < 1 < 2) { A = y: 0.1, 0.2, 0.7 }")
    assert (node.gate, texts(node.levels)) == ("noisy_max", ["0", "1", "2"])
    assert node.links[0].entries.values == (0.1, 0.2, 0.7)


def test_gaussian_numbers_by_discrete_parents():
    node = only("node X given S {\n sd = 2\n sd: mean = 1, sd = 3\n else: mean = 0\n}")
    assert [each.value.value for each in node.attributes] == [2]
    assert [row.labels and texts(row.labels) for row in node.rows] == [["sd"], None]
    arc = only("arc A -> X given S {\n m: 0.3\n else: 0\n}")
    assert [row.entries.values for row in arc.rows] == [(0.3,), (0,)]


def test_evidence():
    items = only("evidence e { X = 4 sd 0.5, do Y = a\n S likelihood [0.2, 0.8] }").items
    assert (items[0].value.value, items[0].noise.key.text, items[0].forced) == (4, "sd", False)
    assert (items[1].node.text, items[1].value.text, items[1].forced) == ("Y", "a", True)
    assert items[2].weights.values == (0.2, 0.8)


def test_scenario_edits():
    scenario = only(
        """scenario s extends t {
          shift arc A -> B [S = m] by -1
          set P(S | T = a, U = 1) = [0.9, 0.1]
          vary link P(F = y | A = a) from 0 to 1 steps 5
          add arc A -> C = 0.3, reverse arc A -> refit refit
        }"""
    )
    shift, whole_row, vary, add, reverse = scenario.edits
    assert scenario.extends.text == "t"
    assert (shift.verb, shift.target.parent.text, shift.target.node.text) == ("shift", "A", "B")
    assert [texts(pair) for pair in shift.target.when] == [["S", "m"]]
    assert (whole_row.target.state, whole_row.amount.values) == (None, (0.9, 0.1))
    assert [texts(pair) for pair in whole_row.target.when] == [["T", "a"], ["U", "1"]]
    assert (vary.target.kind, vary.target.state.text, vary.steps.value) == ("link", "y", 5)
    assert (add.verb, add.coefficient.value, add.refit) == ("add", 0.3, False)
    assert (reverse.verb, reverse.child.text, reverse.refit) == ("reverse", "refit", True)


def test_versions_and_imports():
    units = only("renamed A -> B offset 5 scale 1000")
    assert (units.scale.value, units.offset.value, units.node) == (1000, 5, None)
    state = only("renamed S = a -> 1")
    assert texts([state.node, state.old, state.new]) == ["S", "a", "1"]
    assert only('accept "3f9c" because "refitted"').reason.text == "refitted"
    lines = ('import "a"', 'nodes from "a"', 'arcs from "a"')
    assert [only(line).kind for line in lines] == ["import", "nodes", "arcs"]


@pytest.mark.parametrize("word", KEYWORDS)
def test_no_word_is_reserved(word):
    template = """network W
        node W { mean = 1, sd = 1 }
        node W [W, x] given W, W {\n W, W: W = 1, x = 0 fixed\n}
        arc W -> W
        evidence W { W = W, do W = W, W likelihood [W = 1] }
        scenario W extends W { set P(W = W | W = W) = 1, scale sd W by 2, remove arc W -> W }
        assert P(W = W and not W != W or W > 1 | W, W likelihood [1]) < 1 under W
        let W = 2 * W - W fixed
        for W from W to W { for W in [W] { node W@1@(1 + W) = -W^W } }
        node W ~ normal(1 + W, sd = W)
        node W [W, x] when W = W or
          W@* > W
        evidence W from "a.csv"
        scenario s { set W = W, scale W by 2, vary W from 1 to W steps W
          vary sd W from 1 to 2 steps 2 }
        renamed W -> W scale 2"""
    bare, quoted = (parsed(template.replace("W", name)) for name in (word, f'"{word}"'))
    assert bare.diagnostics == ()
    assert meaning(bare.statements) == meaning(quoted.statements)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffnode S [a, b] given P, Q { a, a: 1, 0 }",
        "node S [\n a, # first\n b,\n]\n  given P,\n  Q\n\n# below\n{\n\n a, a: 1, 0,\n\n}\n\n",
        "node S[a,b]given P,Q{a,a:1,0}\r\n",
        "\tnode\u00a0S [a, b] given P, Q {\r a, a: 1, 0\r}\r",
    ],
)
def test_layout_does_not_change_meaning(text):
    assert meaning(only(text)) == meaning(only("node S [a, b] given P, Q { a, a: 1, 0 }"))


def test_not_binds_before_and_and_and_before_or():
    event = question("A = a or not B = b and C = c or (D = d or E = e)").term
    assert [getattr(each, "connective", "") for each in event.operands] == ["", "and", "or"]
    assert event.operands[1].operands[0].connective == "not"


def test_under_may_stand_on_either_side_of_the_limit():
    before, after = question("kl(a) under b == 1 within 2"), question("kl(a) == 1 within 2 under b")
    assert meaning(before) == meaning(after)
    assert after.term.left.under.text == "b"


@pytest.mark.parametrize(
    ("text", "keyword"),
    [
        ("mean(X)", "query"),
        (" query mean(X)\n", "query"),
        ("independent(A, B)", "query"),
        ("assert independent(A, B)", "assert"),
        ("not independent(A, B)", "assert"),
        ("tune(P(A = a) < 1)", "query"),
        ("kl(s) < 1", "assert"),
    ],
)
def test_a_claim_on_the_command_line_is_an_assertion(text, keyword):
    assert question(text).keyword == keyword
    assert question(text).span.text == text.strip()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is missing"),
        ("mean(X", "never closed"),
        ("mean(X))", "closes nothing"),
        ("mean(X | Y = 1/0)", "divides by zero"),
        ('mean("\udcff")', "half of a character"),
    ],
)
def test_a_bad_expression_raises(text, words):
    with pytest.raises(GbnError, match=words):
        question(text)


@pytest.mark.parametrize("opening", ["(", "not ", "f(", "(A = a or "])
@pytest.mark.parametrize("depth", [limits.NESTING_DEPTH + 1, 5000])
def test_deep_nesting_is_refused(opening, depth):
    text = f"P({opening * depth}A = a{')' * depth * ('(' in opening)})"
    (diagnostic,) = parsed(f"query {text}").diagnostics
    assert "nested more than" in diagnostic.message
    with pytest.raises(GbnError, match="nested more than"):
        question(text)


def test_a_long_run_of_or_is_not_nesting():
    assert len(question(" or ".join(["A = a"] * 1000)).term.operands) == 1000


def test_the_collector_is_left_as_it_was():
    parsed("node A")
    assert gc.isenabled()
