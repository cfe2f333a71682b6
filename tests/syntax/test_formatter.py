import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gbndsl.core.diagnostics import GbnError, SourceText
from gbndsl.syntax.formatter import format_text
from tests.syntax.programs import Programs, meaning, parsed

TIDY = """\
# A heading
network machine  # optional

node X1 { mean = 1, variance = 1.50 fixed }
node Season [wet, dry, mild] { dry = 1/3, wet = 1/2, mild = 1/6 }
node Either [yes, no] given Tuberculosis, Cancer {
  no, no: 0, 1  # neither

  # all the rest
  else: 1, 0
}
node Fever [yes, no] given Flu noisy_or(yes) {
  Flu = yes: 0.8
  leak: 0.01
}
node Pressure given Sex {
  sd = 12
  male: intercept = 130, sd = ?
}
arc X1 -> X4 = -1e-3
let seal = 1/3 * -(a - 2)^-2 / b fixed
node Total = Piling +  # the largest
    Rate * Days + 1500 * (Late = yes)
for t from -1 to (T - 1) { node Level@t ~ normal(Level@(t - 1), sd = 2) }
for r in "risks.csv" {
  # each pump
  for p in [a, b] { node Pump@r@p [failed, ok] { seal, 1 - seal } }

  node Flow@r given Pump@r@a {
    failed: mean = r.least -
        1
  }
}
node Cooling [failed, ok] when at_least(2, Pump@*@* = failed) or
    Power = off

evidence tests { Scan = negative, Blood likelihood [0.2, 0.8], do X = 4 }
scenario simpler extends softer { remove arc X2 -> X4 refit }
scenario disputed {
  vary intercept X [Sex = male] from 1 to 2 steps 5
  set P(Scan | Pregnant = yes) = [0.9, 0.1]
}
query mpe(| tests)
query posterior(
  A,  # first
  B | tests
)
assert not independent(A, [B, C] | D) under simpler
assert P(not (A = a or B != b) and (C > 1)) == 0.5 within 0.1
"""


def formatted(text):
    return format_text(SourceText("model.gbn", text))


def test_canonical_text_is_unchanged():
    assert formatted(TIDY) == TIDY


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("\n\n  \n", ""),
        ("\n\n#a  \n\n\n\n  node   A\t#b", "#a\n\nnode A  #b\n"),
        ("node A{mean=+1.0,sd=1 / 3,}", "node A { mean = +1.0, sd = 1/3 }\n"),
        ("node A\n{\n mean = 1\n\n sd = 2,\n}", "node A { mean = 1, sd = 2 }\n"),
        ("node A { mean = 1, # m\nsd = 2 }", "node A {\n  mean = 1  # m\n  sd = 2\n}\n"),
        ("node A # why\n{ mean = 1 }", "node A {  # why\n  mean = 1\n}\n"),
        ("node S[a,b,]{\n.5\n.5\n}", "node S [a, b] { .5, .5 }\n"),
        ("node S [a] given P{else :1,}", "node S [a] given P {\n  else: 1\n}\n"),
        ("node S [a] given P,\nQ", "node S [a] given P,\n    Q\n"),
        ("evidence e {\n\n}", "evidence e {}\n"),
        ("evidence e {A=1,B=2,\nC=3}", "evidence e {\n  A = 1\n  B = 2\n  C = 3\n}\n"),
        ("evidence e { # a\n\n\nA=1\n\n}", "evidence e {  # a\n  A = 1\n}\n"),
        ("assert kl ( s|e )<-1", "assert kl(s | e) < -1\n"),
        ("arc A -> B = a-1", "arc A -> B = a - 1\n"),
        ("let a=- 2*x @ 1/2", "let a = -2 * x@1 / 2\n"),
        ("for t in[a]{\n\n}", "for t in [a] {}\n"),
        ("for t in[a]\n{node A\nnode B}", "for t in [a] {\n  node A\n  node B\n}\n"),
        ("arc A->B=1\r\narc B->C", "arc A -> B = 1\r\narc B -> C\r\n"),
        ("arc A->B=1\rarc B->C", "arc A -> B = 1\rarc B -> C\r"),
        ("\ufeffnode  A", "\ufeffnode A\n"),
    ],
)
def test_layout(text, expected):
    assert formatted(text) == expected


def test_a_longer_line_moves_no_neighbour():
    edited = TIDY.replace("no, no: 0, 1", "no, absent: 0.000001, 0.999999")
    assert formatted(edited) == edited


def test_syntax_mistakes_are_refused_at_their_place_in_the_original():
    with pytest.raises(GbnError) as caught:
        formatted("node A\r\n\r\narc A <- B\r\nnod B")
    assert [each.span.place for each in caught.value.diagnostics] == [
        "model.gbn:3:7",
        "model.gbn:4:1",
    ]


@given(st.integers(0, 10**6), st.booleans())
def test_formatting_is_idempotent_and_keeps_meaning_digits_and_comments(seed, plain):
    programs = Programs(seed, plain)
    text = programs.text(20)
    tidy = formatted(text)
    assert formatted(tidy) == tidy
    assert meaning(parsed(tidy).statements) == meaning(parsed(text).statements)
    assert re.findall(r"# note[^\r\n]*", tidy) == programs.comments


def test_statements_passed_over_as_tidy_are_what_the_full_layout_gives():
    texts = [Programs(seed, plain=True).text(30) for seed in range(10)]
    texts += map(formatted, list(texts))
    untidy = [re.sub(r"(?m)^(node|arc) ", r"\1  ", text) for text in texts]
    assert list(map(formatted, texts)) == list(map(formatted, untidy))


def test_the_commas_of_a_correlation_do_not_end_an_edit():
    text = "correlate  [A,B]=0.4\nscenario s { set correlation A ,B=0.2, scale p95 X by 2\n}\n"
    assert format_text(SourceText("", text)) == (
        "correlate [A, B] = 0.4\n"
        "scenario s {\n  set correlation A, B = 0.2\n  scale p95 X by 2\n}\n"
    )
