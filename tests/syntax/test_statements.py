import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gbndsl.core.diagnostics import SourceText
from gbndsl.core.names import spell_number
from gbndsl.syntax.parser import parse_question
from gbndsl.syntax.printing import print_term
from tests.syntax.programs import Programs, meaning, parsed


def term(text):
    return parse_question(SourceText("<query>", text)).term


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("posterior( X7|worn )", "posterior(X7 | worn)"),
        ("mpe(|tests,)", "mpe(| tests)"),
        ('mean("X"|"a b"=1 / 3 sd 0.50)', 'mean(X | "a b" = 1/3 sd 0.50)'),
        ("P(((A=a) or (B=b)) and not(C=c))", "P((A = a or B = b) and not C = c)"),
        ('P(S="else"|T likelihood[a=.5,2=1])', 'P(S = "else" | T likelihood [a = 0.5, 2 = 1])'),
        (
            "mean(X)/mean(Y)<sd(X)+1 under b",
            "mean(X) under b / mean(Y) under b < sd(X) under b + 1",
        ),
        ("(a-(b-c))*((-2)^(x))/(1/3)", "(a - (b - c)) * (-2)^x / (1/3)"),
        ('f(X @(t-1)@"a b"@*,cuts=[1,2]fixed)', 'f(X@(t - 1)@"a b"@*, cuts = [1, 2] fixed)'),
        ("kl(a)<1 under b", "kl(a) under b < 1"),
    ],
)
def test_terms_are_printed_canonically(text, expected):
    assert print_term(term(text)) == expected


@given(st.integers(0, 10**6))
def test_a_printed_term_parses_to_itself(seed):
    programs = Programs(seed)
    for _ in range(5):
        original = term(programs.spell(["query", *programs.call(3)]))
        assert meaning(term(print_term(original))) == meaning(original)


@pytest.mark.parametrize(
    ("value", "text"),
    [(1.0, "1"), (0.1, "0.1"), (1e-7, "1e-7"), (-2.5e22, "-2.5e22"), (math.nan, "?")],
)
def test_numbers_are_short(value, text):
    assert spell_number(np.float64(value)) == text


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_spelt_number_reads_back_exactly(value):
    (arc,) = parsed(f"arc A -> B = {spell_number(value)}").statements
    assert arc.coefficient.value.hex() == value.hex()
