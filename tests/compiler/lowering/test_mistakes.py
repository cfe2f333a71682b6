"""Each text marks, with », the place of every mistake that it should give, and no others."""

import numpy as np
import pytest
from hypothesis import given

from gbndsl.compiler.loader import load_text
from gbndsl.core import limits
from tests.oracles.declarations import KINDS, random_model, untidy_statements
from tests.oracles.networks import generators

ABC = "".join(f"node {name} {{ mean = 0, sd = 1 }}\n" for name in "ABCD")
COIN = "node S [y, n] { 0.5, 0.5 }\n"

CASES = [
    ("node A { mean = 1, variance = »-1 }", "variance of A is negative"),
    ("node A { mean = 1, sd = »1e200 }", "square overflows"),
    ("node A { mean = 1, sd = »1e-200 }", "square is lost"),
    ("node »A { mean = 1 }", "neither `variance` nor `sd`"),
    ("node A { mean = 1, sd = 1, »variance = 1 }", "`sd` and `variance` are both given"),
    ("node A { mean = 1, »mean = 1, sd = 1 }", "`mean` is given twice"),
    ("node A { mean = 1, »varience = 1 }", "did you mean variance?"),
    ("node A { »mu = 1, »sigma = 1 }", "did you mean mean?", "did you mean sd?"),
    ("node A { mean = »? fixed, sd = 1 }", "cannot be `fixed`"),
    ("node A { mean = »?, sd = 1 }", "gbnc fit"),
    ("node »A\nnode B\nnode C\narc A -> B", "6 more numbers are missing"),
    ('node »"" { mean = 1, sd = 1 }', "empty name"),
    (ABC + "node »A { mean = 0, sd = 1 }", "declared twice"),
    ('node "é" { mean = 0, sd = 1 }\nnode »"e\\u0301" { mean = 0, sd = 1 }', "declared twice"),
    (ABC + "arc A -> B = 1\n»arc A -> B = 2", "A -> B is declared twice"),
    (ABC + "»arc A -> A = 1", "its own parent"),
    (ABC + "arc »a -> »Bb = 1", "did you mean A?", "did you mean B?"),
    (
        ABC + "arc A -> B = 1\n»arc B -> A = 1\narc C -> D = 1\n»arc D -> C = 1",
        "A -> B -> A",
        "C -> D -> C",
    ),
    (
        ABC + "arc A -> B = 1\narc A -> C = 1\narc B -> D = 1\narc C -> D = 1\n»arc D -> A = 1",
        "cycle",
    ),
    (
        "node A { mean = 1e200, sd = 1 }\n»node B { intercept = 0, sd = 1 }\n"
        "node C { intercept = 0, sd = 1 }\narc A -> B = 1e200\narc B -> C = 1",
        "mean of B overflows",
    ),
    (
        "node A { mean = 1e200, sd = 1 }\n»node B { mean = 0, sd = 1 }\narc A -> B = 1e200",
        "intercept of B overflows",
    ),
    (ABC + "node E { mean = 0 »sd 1 }\narc E -> A = 1", "cannot stand here"),
    (ABC + "evidence e { A = 1 }\nevidence »e { A = 2 }", "evidence e is declared twice"),
    (ABC + "scenario s {}\nscenario »s {}", "scenario s is declared twice"),
    (ABC + "network a\n»network b", "named twice"),
    ("» \n", "this file is empty"),
    ("»arc A -> B = 1\nquery mean(A)", "has no nodes"),
    ("node S [y, »y] { 0.5, 0.5 }\nnode T [a] given S { y: 1 }", "state y twice"),
    ("node S [y, n] { »0.5, 0.503 }", "sums to 1.003"),
    ("node S [y, n] { »60, 40 }", "not percentages"),
    ("node S [y, n] { »1.5, -0.5 }", "negative entry"),
    ("node S [y, n] { »5, 1 - 5 }", "write 5% as 0.05"),
    ("node S [y, n] { »0.5, 0.25, 0.25 }", "3 numbers here, but S has 2 states"),
    ("node S [y, n] { »y = 1 }", "no entry for n"),
    ("node S [y, n] { y = 1, »y = 0 }", "given twice"),
    ("node S [yes, no] { yes = 1, »noo = 0 }", "did you mean no?"),
    ("»node S [y, n]", "gbnc fit"),
    (COIN + "node »T [a] given S { y: 1 }", "no row for `n`"),
    (COIN + "node T [a] given S { y: 1\n»y: 1 }", "`y` is given twice"),
    (COIN + "node T [a] given S { y: 1\n»N: 1 }", "did you mean n?"),
    (COIN + "node T [a] given S { y: 1\n»n, n: 1 }", "2 states, for 1 parent"),
    (COIN + "node T [a] given S { else: 1\n»else: 1 }", "two `else` rows"),
    (COIN + "node T [a] given S { »else: 0.5 }", "sums to 0.5"),
    (COIN + "node T [a] given S { y: 1\nn: 1\n»else: 1 }", "covers no row"),
    (COIN + "node T [a] given S, »S { else: 1 }", "listed twice"),
    (COIN + "node T [a] given »T { a: 1 }", "its own parent"),
    (COIN + "node T [a] given »Ss { y: 1\n»n: 2 }", "did you mean S?", "sums to 2"),
    ("node S [a] given T { a: 1 }\nnode T [a] given »S { »a: 2 }", "T -> S -> T", "sums to 2"),
    (ABC + "node T [a] given »A { else: 1 }", "cannot be a parent of the discrete node T"),
    (ABC + COIN + "»arc A -> S = 1", "node A given S"),
    (ABC + COIN + "»arc S -> A", "node A given S"),
    (COIN + "node T [a] { 1 }\n»arc S -> T", "node T [...] given S"),
    (COIN + "node F [y, n] given S noisy_or(»on) { S = y: 0.5 }", "no state on"),
    (COIN + "node F [a, b, c] given S noisy_or(»a) { S = y: 0.5 }", "needs two states"),
    (COIN + "node F [a, b, c] given S noisy_max(»a < b) { S = y: 1, 0, 0 }", "exactly once"),
    (
        COIN + "node F [y, n] given S noisy_or(y) { S = y: »1.5, »F = y: 1 }",
        "from 0 to 1",
        "not a parent",
    ),
    (COIN + "node F [y, n] given S noisy_or(y) { leak: 0.1, »leak: 0.1 }", "leak is given twice"),
    (COIN + "node F [a, b] given S noisy_max(a < b) { »S = n: 0.5, 0.1 }", "sums to 0.6"),
    (COIN + "node F [y, n] given »Z noisy_or(y) { S = y: 0.5 }", "no node Z"),
    (ABC + "node G given »A { mean = 1, sd = 1 }", "write `arc A -> G = ...`"),
    (COIN + "node G given S { y: mean = 1, sd = 1\n»n: mean = 1 }", "this row of G has neither"),
    (
        COIN + "node G given S { mean = 1\ny: sd = 1\nn: »variance = 1 }",
        "the same one in every row",
    ),
    (COIN + "node G given S { mean = 1\ny: sd = 1\nn: sd = »-1 }", "sd of G is negative"),
    (ABC + COIN + "node G given S { mean = »1, sd = 1 }\narc A -> G = 1", "use `intercept`"),
    (
        COIN + "node G given S { mean = 1, sd = 1 }\nnode H { mean = »0, sd = 1 }\narc G -> H = 1",
        "use `intercept`",
    ),
    (ABC + COIN + "arc A -> »B given S { y: 1 }", "B has no row for `n`"),
    (
        ABC + COIN + "node G { intercept = 0, sd = 1 }\narc A -> G given S { else: »1, 2 }",
        "holds one number",
    ),
]


@pytest.mark.parametrize("case", CASES, ids=[case[1] for case in CASES])
def test_each_mistake_is_reported_once_at_its_place(case):
    marked, *phrases = case
    marks = [at for at, char in enumerate(marked) if char == "»"]
    found = load_text(marked.replace("»", "")).diagnostics
    assert [each.span.start for each in found] == [at - seen for seen, at in enumerate(marks)]
    for diagnostic, phrase in zip(found, phrases, strict=True):
        assert diagnostic.hint
        assert phrase in f"{diagnostic.message} {diagnostic.hint}"


def test_a_repeat_shows_both_places():
    (found,) = load_text(ABC + "node B { mean = 0, sd = 1 }").diagnostics
    assert (found.span.line, found.related[0].span.line) == (5, 2)


def test_a_cycle_shows_the_line_of_each_arc():
    (found,) = load_text(ABC + "arc B -> C = 1\narc A -> B = 1\narc C -> A = 1").diagnostics
    assert found.message == "the network has a cycle: A -> B -> C -> A"
    assert found.span.line == 7
    assert [(each.message, each.span.line) for each in found.related] == [
        ("A -> B is here", 6),
        ("B -> C is here", 5),
    ]


def test_a_long_cycle_is_cut():
    nodes = [f"node N{at} {{ mean = 0, sd = 1 }}" for at in range(3000)]
    arcs = [f"arc N{at} -> N{(at + 1) % 3000} = 1" for at in range(3000)]
    (found,) = load_text("\n".join(nodes + arcs)).diagnostics
    assert "3,000 arcs: N0 -> N1 -> N2 -> N3 -> N4 -> ... -> N2995" in found.message
    assert len(found.related) == 9


def coins(count):
    return "".join(f"node P{at} [y, n] {{ 0.5, 0.5 }}\n" for at in range(count))


def parents(count):
    return ", ".join(f"P{at}" for at in range(count))


@pytest.mark.parametrize(
    "body",
    ["[y, n] given {} {{ else: 1, 0 }}", "given {} {{ mean = 0, sd = 1 }}", "[y, n] given {}"],
)
def test_a_huge_table_is_refused_before_it_is_allocated(body):
    text = coins(40) + "node T " + body.format(parents(40))
    (found,) = load_text(text, allow_unknown=True).diagnostics
    assert "2,199,023,255,552 entries over 40 parents" in found.message


def test_many_large_tables_are_refused_together():
    tables = [f"node T{at} [y, n] given {parents(24)} {{ else: 1, 0 }}" for at in range(500)]
    (found,) = load_text(coins(24) + "\n".join(tables)).diagnostics
    assert "over the memory budget" in found.message


def test_plain_arcs_into_a_switched_node_count_against_the_budget():
    lines = [f"node G given {parents(14)} {{ intercept = 0, sd = 1 }}"]
    lines += [f"node X{at} {{ mean = 0, sd = 1 }}\narc X{at} -> G = 1" for at in range(20)]
    with limits.memory_limit(2**20):
        (found,) = load_text(coins(14) + "\n".join(lines)).diagnostics
    assert "over the memory budget" in found.message


def test_a_noisy_or_of_fifty_parents_is_not_expanded():
    links = ", ".join(f"P{at} = y: 0.25" for at in range(50))
    program = load_text(coins(50) + f"node T [y, n] given {parents(50)} noisy_or(y) {{ {links} }}")
    assert not program.diagnostics
    assert program.model.discrete.conditionals[50].links[49].tolist() == [[0.25, 0.75], [0, 1]]


@pytest.mark.parametrize("kind", KINDS)
@given(generator=generators)
def test_any_damage_leaves_a_valid_stand_in(kind, generator):
    nodes, arcs = untidy_statements(generator, random_model(generator, kind))
    words = "\n".join(nodes + arcs).replace("->", " -> ").replace(",", " ,").split(" ")
    spare = [*words, "?", "-1", "1e308", "G0", "G1", "D0", "D1"]
    for at in generator.integers(len(words), size=generator.integers(1, 8)):
        alike = [each for each in spare if each[:1].isalpha() == words[at][:1].isalpha()]
        words[at] = alike[generator.integers(len(alike))]
    program = load_text(" ".join(words))
    assert program.model.dag.find_cycle() is None
    assert len(set(program.model.names)) == len(program.model)
    assert all(each.span and each.hint for each in program.diagnostics)
    tables = getattr(getattr(program.model, "discrete", program.model), "conditionals", ())
    for table in tables:
        assert np.allclose(np.sum(getattr(table, "leak", table), axis=-1), 1)
