"""Formulas, indexed names and loops."""

import math
import operator
import random

import pytest

from gbndsl.core import limits
from gbndsl.core.names import spell, split_indexed
from gbndsl.syntax import statements as s
from gbndsl.syntax.printing import print_term
from tests.syntax.programs import Programs, meaning, parsed
from tests.syntax.test_parser import only

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
VALUES = {"a": 1.25, "b": 0.75}


def formula(text):
    return only(f"let x = {text}").formula


def value(term):
    match term:
        case s.Number():
            return term.value
        case s.Name():
            return VALUES[term.text]
        case s.Minus():
            return -value(term.operand)
        case s.Power():
            return value(term.base) ** value(term.exponent)
    total = value(term.operands[0])
    for sign, operand in zip(term.operators, term.operands[1:], strict=True):
        total = OPERATORS[sign](total, value(operand))
    return total


def test_precedence_is_that_of_python_and_survives_printing():
    pick = random.Random(0).choice

    def text(depth):
        if not depth:
            return pick(["a", "b", "1.5", "2.0"])
        form = pick(["{}+{}", "{} -{}", "{}-{}", "{}*{}", "{}/{}", "{}^{}", "-{}", "+{}", "({})"])
        return form.format(text(depth - 1), text(pick(range(depth))))

    compared = 0
    for _ in range(1000):
        typed = text(4)
        try:
            expected = eval(typed.replace("^", "**"), dict(VALUES))
        except ArithmeticError:
            continue
        compared += 1
        term = formula(typed)
        assert value(term) == pytest.approx(expected, rel=1e-12), typed
        assert value(formula(print_term(term))) == pytest.approx(expected, rel=1e-12), typed
    assert compared > 900


@pytest.mark.parametrize(
    ("text", "expected", "place"),
    [("-2", -2, "-2"), ("1 / -4", -0.25, "1 / -4"), ("(3)", 3, "3"), ("1/4 * a", 0.25, "1/4")],
)
def test_a_signed_literal_or_a_fraction_is_one_number(text, expected, place):
    term = formula(text)
    number = term.operands[0] if isinstance(term, s.Arithmetic) else term
    assert (number.value, number.text) == (expected, place)


def test_a_long_sum_is_one_flat_record():
    term = formula(" +\n".join(["2 * a"] * 5000))
    assert (len(term.operands), set(term.operators)) == (5000, {"+"})


@pytest.mark.parametrize(
    ("opening", "closing"), [("-", ""), ("a^", ""), ("(1 + ", ")"), ("a@(", ")"), ("-a@(", ")")]
)
@pytest.mark.parametrize("depth", [limits.NESTING_DEPTH + 1, 3000])
def test_a_deep_formula_is_refused(opening, closing, depth):
    (diagnostic,) = parsed(f"let x = {opening * depth}a{closing * depth}").diagnostics
    assert "nested more than" in diagnostic.message


@pytest.mark.parametrize("depth", [limits.NESTING_DEPTH + 1, 3000])
def test_deep_loops_are_refused(depth):
    document = parsed("for t in [a] {" * depth + "}" * depth + "\nnode A")
    (diagnostic,) = document.diagnostics
    assert "nested more than" in diagnostic.message
    assert len(document.statements) == 1


def test_an_indexed_name_has_a_canonical_text_and_its_parts():
    name = only('node Load @t@ "New York"@-1@*@( t+1 )').name
    assert (name.text, name.base.text) == ('Load@t@"New York"@(-1)@*@(t + 1)', "Load")
    assert [each.kind for each in name.indices] == ["word", "literal", "literal", "all", "formula"]
    assert type(only('node "Load@t"').name) is s.Name


@pytest.mark.parametrize("typed", ["X@-1", "X@(-1)", "X@007", 'X@"7"', '"a b"@"c@d"', 'X@"a"@0'])
def test_an_indexed_name_reads_back_from_its_text(typed):
    text = only(f"node {typed}").name.text
    assert split_indexed(text)
    assert only(f"node {spell(text)}").name.text == text


def test_entries_keep_their_formulas():
    (row,) = only("node S [a, b, c] { (seal), 0.5, (1 - seal) / 2 }").rows
    assert [math.isnan(each) for each in row.entries.values] == [True, False, True]
    assert list(map(print_term, row.entries.formulas)) == ["seal", "0.5", "(1 - seal) / 2"]
    assert row.entries.span.text == "(seal), 0.5, (1 - seal) / 2"
    assert only("node S [a, b] { -0, 1/2 }").rows[0].entries.formulas is None


def test_a_distribution_has_named_arguments_lists_and_fixed_numbers():
    node = only("node W [l, m, h] ~ ordered(2 * D + (S = a) fixed, cuts = [0.5, 2], k = 1 fixed)")
    _, cuts, _ = node.distribution.arguments
    assert (len(node.states), node.distribution.fixed) == (3, (0, 2))
    assert (cuts.node.text, [each.value for each in cuts.value.items]) == ("cuts", [0.5, 2])


def test_loops_nest_and_hold_any_declarations():
    outer = only(
        """for t from 1 to T - 1
        {
          for p in [a, 2] { for r in "r.csv" { arc X@(t - 1) -> X@t = r.gain } }
          node S@t [a, b]
            given Pump@*,
              Z
          { p, t: 1, 0 }
          node C [y, n] given Pump@*
          evidence e@t { X@t = t }
        }"""
    )
    middle, table, *others = outer.body
    assert print_term(outer.over.last) == "T - 1"
    assert (len(middle.over.items), middle.body[0].over.text) == (2, "r.csv")
    assert [each.text for each in table.given] == ["Pump@*", "Z"]
    assert [type(each) for each in others] == [s.DiscreteNode, s.EvidenceBlock]


@pytest.mark.parametrize(
    "text",
    [
        "let a = 1 +¶2 *¶3 ^¶4",
        "node S [y, n] when A = a or¶B > 1 and¶(C = fixed) or¶D = fixed or¶E <¶2",
        "node S [y, n] { a -¶1, 2 }",
        "for t in [a] { node X = A@* *¶2 }",
    ],
)
def test_a_line_continues_after_an_operator(text):
    assert meaning(only(text.replace("¶", " # why\n\n"))) == meaning(only(text.replace("¶", " ")))


@pytest.mark.parametrize(
    "line", ["node or", "arc A -> and", "query A = or", "query A < and", "node S [a] given P@*"]
)
def test_a_name_that_looks_like_an_operator_ends_its_line(line):
    assert len(only(f"for t in [a] {{\n{line}\nnode or\nnode B\n}}").body) == 3


@pytest.mark.parametrize(
    ("edit", "kind", "name"),
    [
        ("vary slope from 1 to 2 steps 3", "let", "slope"),
        ("scale sd by 2", "let", "sd"),
        ("scale sd by by 2", "sd", "by"),
        ("shift mean by [S = a] by 2", "mean", "by"),
        ("shift arc by -> B by 2", "arc", "B"),
        ("vary mean from from 1 to 2 steps 3", "mean", "from"),
    ],
)
def test_a_let_may_have_the_name_of_a_target(edit, kind, name):
    target = only(f"scenario s {{ {edit} }}").edits[0].target
    assert (target.kind, target.node.text) == (kind, name)


def test_a_printed_formula_parses_to_itself():
    for seed in range(300):
        programs = Programs(seed)
        term = formula(programs.spell(programs.formula(3)))
        printed = print_term(term)
        assert print_term(formula(f"({printed})")) == printed
        assert not parsed(f"query {printed}").diagnostics
