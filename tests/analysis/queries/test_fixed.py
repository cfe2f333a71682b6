import subprocess
import sys

import pytest

import gbndsl
from tests.analysis.queries.support import ask

GAUSSIAN = """
node A { mean = 1 fixed, sd = 1 }
node B { intercept = 2, sd = 1 fixed }
node C { intercept = 0 fixed, variance = 2 fixed }
arc A -> B = 0.5 fixed
arc B -> C = 2
"""
DISCRETE = """
node S [a, b, c] { 0.5, 0.3, 0.2 fixed }
node T [yes, no] given S {
  a: 0.9, 0.1
  else: 0.4, 0.6 fixed
}
node N [yes, no] given S, T noisy_or(yes) {
  S = a: 0.5
  T = yes: 0.7 fixed
  leak: 0.1 fixed
}
"""
MIXED = """
node S [a, b] { 0.4, 0.6 fixed }
node A { mean = 1, sd = 1 }
node M given S {
  a: mean = 1 fixed, sd = 1
  b: mean = 2, sd = 2 fixed
}
node B given S {
  sd = 1 fixed
  a: intercept = 0
  b: intercept = 3 fixed
}
arc M -> B = 1 fixed
arc A -> B given S {
  a: 1 fixed
  b: 2
}
"""
CASES = {
    "gaussian": (
        GAUSSIAN,
        "P(C > 6)",
        {"mean A", "variance B", "intercept C", "variance C", "arc A -> B"},
    ),
    "discrete": (
        DISCRETE,
        "P(N = yes)",
        {f"P(S = {state})" for state in "abc"}
        | {f"P(T = yes | S = {state})" for state in "bc"}
        | {"link P(N = yes | T = yes)", "link P(N = yes)"},
    ),
    "mixed": (
        MIXED,
        "P(B > 5)",
        {"P(S = a)", "mean M [S = a]", "variance M [S = b]", "intercept B [S = b]"}
        | {f"{number} [S = {state}]" for number in ("variance B", "arc M -> B") for state in "ab"}
        | {"arc A -> B [S = a]"},
    ),
}


POOL = "remove arc A -> N refit"


def by_parameter(answer):
    return {row["parameter"]: row for row in answer.rows}


@pytest.mark.parametrize("function", ["sensitivity", "tolerance", "tune"])
@pytest.mark.parametrize("kind", CASES)
def test_exactly_the_marked_numbers_are_left_out(kind, function):
    text, quantity, marked = CASES[kind]
    question = {
        "sensitivity": f"sensitivity({quantity})",
        "tolerance": "tolerance(0.1)",
        "tune": f"tune({quantity} <= {ask(text, quantity).value - 0.005})",
    }[function]
    everything, answer = (
        by_parameter(ask(text.replace(" fixed", ""), question)),
        ask(text, question),
    )
    assert marked <= set(everything)
    assert by_parameter(answer) == {name: everything[name] for name in everything.keys() - marked}
    assert "Numbers marked fixed are left out." in answer.notes


def test_a_mark_lasts_under_a_scenario_until_its_row_is_gone():
    text = DISCRETE + "scenario same { set P(S = a) = 0.6 }\n"
    assert "P(S = a)" not in by_parameter(ask(text, "tolerance(0.1) under same"))
    text = DISCRETE + "scenario pooled { remove arc S -> T refit }"
    assert "P(T = yes)" in by_parameter(ask(text, "tolerance(0.1) under pooled"))


@pytest.mark.parametrize(
    ("old", "new", "edit", "fixed_rows", "is_warned"),
    [
        ("0.5 fixed", "0.5 fixed", "set P(N = y | A = y) = 0.6", [0, 1], False),
        ("0.5 fixed", "0.5", "set P(N = y | A = y) = 0.6", [1], True),
        ("0.1 fixed", "0.1", "set P(N = y | A = y) = 0.6", [], True),
        ("0.5 fixed", "0.5", "set link P(N = y) = 0.2", [-1], False),
        ("noisy_or(y) {\n A = y: 0.5 fixed\n leak: 0.1", "{ else: 0.5, 0.5", POOL, [0], False),
        ("noisy_or(y) {\n A = y: 0.5 fixed\n leak: 0.1", "{ y: 1, 0\n n: 0, 1", POOL, [], True),
    ],
)
def test_a_scenario_has_the_same_marks_once_applied(
    old, new, edit, fixed_rows, is_warned, tmp_path
):
    text = "node A [y, n] { 0.5, 0.5 }\nnode N [y, n] given A noisy_or(y) {\n A = y: 0.5 fixed\n"
    text = f"{text} leak: 0.1 fixed\n}}\nscenario s {{ {edit} }}\n".replace(old, new)
    path = tmp_path / "m.gbn"
    path.write_text(text)
    applied = gbndsl.apply(path, "s", path)
    assert sorted(each.row for each in gbndsl.load(path).program.fixed) == fixed_rows
    assert ["loses some `fixed`" in each.message for each in applied.warnings] == [True] * is_warned
    listed = by_parameter(ask(path.read_text(), "tolerance(0.1)"))
    assert by_parameter(ask(text, "tolerance(0.1) under s")).keys() == listed.keys()


def test_the_command_leaves_them_out_and_the_gate_still_sees_them(tmp_path):
    def gbnc(*arguments):
        command = [sys.executable, "-m", "gbndsl", *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)

    old, new = tmp_path / "old.gbn", tmp_path / "new.gbn"
    old.write_text(GAUSSIAN)
    new.write_text(GAUSSIAN.replace("0.5 fixed", "5 fixed"))
    listed = gbnc("query", old, "sensitivity(C)").stdout
    assert "arc B -> C" in listed
    assert "arc A -> B" not in listed
    verdict = gbnc("diff", old, new, "--max-kl", "0.1")
    assert verdict.returncode == 1
    assert "A -> B" in verdict.stdout
    assert gbndsl.kl(gbndsl.load(old), gbndsl.load(new)).value == pytest.approx(4.5**2)
