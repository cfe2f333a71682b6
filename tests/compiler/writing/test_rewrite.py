import numpy as np
import pytest

from gbndsl.compiler.loader import load, load_text
from gbndsl.compiler.writing.numbers import NumberWriter
from gbndsl.compiler.writing.rewrite import rewrite, rewrite_file
from gbndsl.compiler.writing.splicing import Splice
from gbndsl.compiler.writing.text import write_model
from gbndsl.core.diagnostics import GbnError
from gbndsl.model import Model

NODES = """\
node A { mean = 1.0, sd = 1 }   # first
node B {variance=2.50 fixed, intercept=0}
node C { mean = 0, sd = 1 }
"""
ARCS = "\narc A -> B = 1.0 fixed  # friction\narc B -> C = 2.0\n\nassert mean(A) < 2\n"
COINS = "node S [y, n] { 1/2, 1/2 }\nnode R [1, 2, 3] { 1, 0, 0 }\n"


def become(text, target, **options):
    """`text`, rewritten to declare the network that `target` does."""
    program, goal = load_text(text, allow_unknown=True), load_text(target)
    assert not program.errors and not goal.errors
    return rewrite(program, goal.model, "out.gbn", **options)


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (NODES + ARCS, "2.50", "3"),
        (NODES + ARCS, "1.0 fixed", "-0.5 fixed"),
        (NODES + ARCS, "{ mean = 0,", "{ intercept = 4,"),
        (NODES + ARCS, "arc B -> C = 2.0\n", ""),
        (NODES + ARCS, "= 2.0\n", "= 2.0\narc A -> C = 3\n"),
        (NODES + ARCS, "A -> B", "B -> A"),
        (
            "\ufeff" + (NODES + ARCS).replace("\n", "\r\n"),
            "= 2.0\r\n",
            "= 2.0\r\narc A -> C = 3\r\n",
        ),
        (NODES, "0, sd = 1 }\n", "0, sd = 1 }\n\narc A -> C = 3\n"),
        ("node S [a, b, c] { c = 1/4, # x\n a = 1/4, b = 1/2 }", "1/4, b = 1/2", "0.75, b = 0"),
        (
            COINS + "node T [a, b] given R {\n  1: 1, 0\n  else: 0, 1\n}",
            "else: 0, 1",
            "else: 0.5, 0.5",
        ),
        (
            COINS + "node T [a, b] given R {\n\telse: 0, 1 fixed\n}",
            "\telse",
            "\t2: 1, 0 fixed\n\telse",
        ),
        (
            COINS + "node T [a, b] given R {\n  1: 1, 0\n  else: ?\n}",
            "else: ?",
            "2: 0, 1\n  3: 0.5, 0.5",
        ),
        (COINS + "node T [a, b] given S  # later", "S  #", "S {\n  y: 1, 0\n  n: 0, 1\n}  #"),
        (
            COINS + "node F [y, n] given S noisy_or(y) {\n  leak: 0.10\n}",
            "  leak",
            "  S = y: 0.5\n  leak",
        ),
        (COINS + "node G given S {\n  sd = ?\n  y: mean = 1\n  n: mean = 2\n}", "?", "3"),
        (
            COINS + "node G given S {\n  sd = 1\n  y: mean = 1\n  n: mean = 2\n}",
            "n: ",
            "n: sd = 4, ",
        ),
        ("node S [a, b, c] { 0.333, 0.333, 0.333 }", "0.333, 0.333, 0.333", f"{1 / 3}, {2 / 3}, 0"),
        ("node S [a, b] { ? }", "?", "0.25, 0.75"),
        (
            COINS + "node F [n, y] given S noisy_or(y) { S = y: 1/2, leak: 1/8 }",
            "1/2, leak",
            "0.25, leak",
        ),
        (
            COINS + "node G given S {\n  else: mean = 0, sd = 1\n}",
            "else: mean = 0, sd = 1",
            "y: mean = 1, variance = 2\n  n: mean = 3, variance = 4",
        ),
        ("node X\n", "X", "X { intercept = 1, variance = 2 }"),
    ],
)
def test_the_text_changes_as_a_person_would_change_it(text, old, new):
    assert text.count(old) == 1
    assert become(text, text.replace(old, new)) == text.replace(old, new)


def test_comments_outlive_their_declarations():
    result = become(NODES + ARCS, NODES + "arc B -> C = 2")
    assert "\n# friction (on the former arc from A to B)\narc B -> C = 2.0\n" in result
    text = COINS + "node T [a, b] given S {\n  y: 1, 0  # seen\n  n: 0, 1\n}\n"
    rows = COINS + NODES + "arc A -> C given S {\n  y: 1  # one\n  n: 2\n}  # two\n"
    remark = "(on the former arc from A to C)"
    plain = NODES.replace("C { mean", "C { intercept")
    assert become(rows.replace(NODES, plain), COINS + plain).endswith(
        f"\n# one {remark}\n# two {remark}\n"
    )
    root = "node T [a, b] { 0.5, 0.5 }\n"
    assert become(text, COINS + root) == COINS + "# seen\n" + root


def test_a_number_that_its_uses_would_need_two_values_of_is_refused():
    """With no edit of structure, nothing takes the row out of the `else`."""
    text = COINS + "node G given S {\n  else: mean = 7, sd = 1\n}"
    program = load_text(text)
    edited = load_text(text.replace("else", "y: mean = 2, sd = 1\n  else")).model
    with pytest.raises(GbnError) as raised:
        NumberWriter(program.places.parameters, edited).write(Splice(program.documents[0].source))
    (refusal,) = raised.value.diagnostics
    assert refusal.span.text == "7"
    assert refusal.message.endswith("2 for mean G [S = y] and 7 for mean G [S = n]")


def test_fixed_marks_outlive_a_change_of_form():
    text = COINS + "node F [y, n] given S noisy_or(y) { S = y: 0.5 fixed, leak: 0.1 }"
    target = (
        "node F [y, n] given S noisy_max(n < y) {\n  S = y: 0.5, 0.5 fixed\n  leak: 0.7, 0.3\n}"
    )
    assert become(text, COINS + target) == COINS + target


def test_dropping_scenarios():
    blocks = "\nscenario s {\n  set sd A = 2\n}\n\nscenario t extends s {}\n"
    blocks += "scenario u {\n  set sd A = 3\n}\n"
    program = load_text(NODES + blocks)
    result = rewrite(
        program, program.model, "out.gbn", without_scenario="s", without=[program.scenarios["u"]]
    )
    assert result == NODES + "\nscenario t {}\n# scenario u {\n#   set sd A = 3\n# }\n"


def test_numbers_are_found_below_a_scenario_that_is_dropped():
    target = (NODES + ARCS).replace("2.50", "3").replace("= 2.0", "= 4")
    text = (NODES + ARCS).replace("node B", "scenario s {}\nnode B")
    assert become(text, target, without_scenario="s") == target


@pytest.fixture
def split(files):
    entry = 'import "nodes.gbn"  # shared\narcs from "arcs.csv"\n'
    files(
        {
            "m.gbn": entry,
            "nodes.gbn": NODES + "query mean(A)\n",
            "arcs.csv": "from,to,coefficient\nA,B,2\n",
        }
    )
    return load("m.gbn")


def test_only_what_changes_is_written_out(split):
    edited = Model.of(split.model.gaussian.replace(coefficients=np.array([3.0])))
    expected = 'import "../nodes.gbn"  # shared\n# From arcs.csv:\narc A -> B = 3\n'
    assert rewrite(split, edited, "new/out.gbn") == expected
    edited = Model.of(split.model.gaussian.replace(locations=np.array([7.0, 0, 0])))
    expected = f'# From nodes.gbn:  # shared\n{NODES.replace("1.0", "7")}arcs from "arcs.csv"\n'
    assert rewrite(split, edited, "out.gbn") == expected
    edited = Model.of(split.model.gaussian.with_arcs({1: {0: 2.0, 2: 1.0}}))
    assert (
        rewrite(split, edited, "out.gbn") == split.documents[0].source.text + "\narc C -> B = 1\n"
    )


def test_files_out_of_reach_are_written_out(split, files):
    files({"other/.git/HEAD": ""})
    files({"other/out.gbn": rewrite(split, split.model, "other/out.gbn")})
    result = load("other/out.gbn")
    assert (result.dependencies, result.model.gaussian.means.tolist()) == (
        ("other/out.gbn",),
        [1, 2, 0],
    )


def test_another_tools_file(files):
    bif = "network x {}\nvariable S { type discrete [2] { y, n }; }\n"
    bif += "probability (S) { table 0.5, 0.5; }"
    files({"x.bif": bif, "m.gbn": 'import "x.bif"\nquery posterior()\n'})
    edited = Model.of(load("x.bif").model.discrete.with_families({0: ((), np.array([0.25, 0.75]))}))
    assert rewrite(load("x.bif"), edited, "out.gbn") == write_model(edited, "x")
    assert (
        rewrite(load("m.gbn"), edited, "out.gbn")
        == f"# From x.bif:\n{write_model(edited, 'x')}query posterior()\n"
    )


def test_an_imported_question_loses_under_once_its_scenario_is_applied(tmp_path):
    """The file of questions is written out, since it would name a scenario that is gone."""
    (tmp_path / "asks.gbn").write_text("query mean(A) under s  # why\nquery sd(A) under t\n")
    scenarios = "scenario s { set mean A = 2 }\nscenario t extends s { set sd A = 3 }\n"
    (tmp_path / "m.gbn").write_text(
        f'node A {{ mean = 0, sd = 1 }}\n{scenarios}import "asks.gbn"\n'
    )
    edited = load_text("node A { mean = 2, sd = 1 }").model
    text, warnings = rewrite_file(
        load(str(tmp_path / "m.gbn")), edited, str(tmp_path / "o.gbn"), "s"
    )
    assert not warnings
    assert text == (
        "node A { mean = 2, sd = 1 }\nscenario t { set sd A = 3 }\n"
        "# From asks.gbn:\nquery mean(A)  # why\nquery sd(A) under t\n"
    )
