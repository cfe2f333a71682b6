"""Programs with formulas and loops, against flat text that Python writes for the same network."""

import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gbndsl.compiler.imports import dependencies
from gbndsl.compiler.loader import load, load_text, valid
from gbndsl.compiler.writing.text import write_model
from tests.support import calls_during, gbnc


def model_of(*lines):
    return valid(load_text("\n".join(lines) + "\n")).model


def assert_same(lines, flat):
    ours, theirs = model_of(*lines), model_of(*flat)
    assert ours.names == theirs.names
    assert write_model(ours) == write_model(theirs)


def holds(files, text, others=()):
    files({"m.gbn": text, **dict(others)})
    done = gbnc("run", "m.gbn")
    assert done.exit_code == 0, done.stdout + done.stderr


class Generator:
    """Each kind of statement, as a loop's text and as a function from (t, z) to flat lines.

    All numbers are multiples of a small power of 2, so the order of arithmetic cannot matter.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.k = self.random.choice([0.25, 0.5, 2.0])
        self.first = self.random.randint(0, 2)

    def number(self):
        """A positive one: its text, and its value at t."""
        a, k = self.random.choice([0.5, 1.5, 3]), self.k
        return self.random.choice(
            [
                (f"{a}", lambda t: a),
                ("k", lambda t: k),
                (f"(k * t + {a})", lambda t: k * t + a),
                ("w@t", lambda t: k + 2 * t),
                (f"max({a}, t) / 2 ^ 2", lambda t: max(a, t) / 4),
                (f"if(t > 2, k, {a})", lambda t: k if t > 2 else a),
            ]
        )

    def lagged(self, n):
        (a, f), (b, g), (c, h) = self.number(), self.number(), self.number()
        past = f"if(t = {self.first}, 0, {b} * {n}@(t - 1)@z)"
        return f"node {n}@t@z ~ normal({a} - {past} + Root, sd = {c})", lambda t, z: [
            f"node {n}@{t}@{z} {{ intercept = {f(t)}, sd = {h(t)} }}",
            *([f"arc {n}@{t - 1}@{z} -> {n}@{t}@{z} = {-g(t)}"] if t > self.first else []),
            f"arc Root -> {n}@{t}@{z} = 1",
        ]

    def block(self, n):
        (a, f), (b, g) = self.number(), self.number()
        text = f"arc Root -> {n}@t@z = {b}\nnode {n}@t@z {{ variance = {a}, mean = -{b} }}"
        return text, lambda t, z: [
            f"node {n}@{t}@{z} {{ mean = {-g(t)}, variance = {f(t)} }}",
            f"arc Root -> {n}@{t}@{z} = {g(t)}",
        ]

    def table(self, n):
        a, f = self.number()
        text = f"node {n}@t@z [y, n] given S {{\na: {a} / 64, 1 - {a} / 64\nelse: 0.5, 0.5 }}"
        return text, lambda t, z: [
            f"node {n}@{t}@{z} [y, n] given S {{",
            f"a: {f(t) / 64}, {1 - f(t) / 64}\nb: 0.5, 0.5 }}",
        ]

    def switched(self, n):
        (a, f), (b, g) = self.number(), self.number()
        mean = f"{a} * (S = a) + if(S != a, {b}, 4) * Root"
        return f"node {n}@t@z ~ normal({mean}, variance = 1 + (S = b))", lambda t, z: [
            f"node {n}@{t}@{z} given S {{",
            f"a: intercept = {f(t)}, variance = 1\nb: intercept = 0, variance = 2 }}",
            f"arc Root -> {n}@{t}@{z} given S {{\na: 4\nb: {g(t)} }}",
        ]

    def programs(self):
        kinds = [self.lagged, self.block, self.table, self.switched]
        body = [self.random.choice(kinds)(f"N{at}") for at in range(self.random.randint(1, 4))]
        steps = range(self.first, self.first + self.random.randint(1, 4))
        zones = self.random.sample(["north", "7", '"a b"'], self.random.randint(1, 3))
        roots = ["node Root { mean = 1, sd = 2 }", "node S [a, b] { 0.25, 0.75 }"]
        lines = [
            roots[0],
            f"for t from {self.first} to last {{\nfor z in [{', '.join(zones)}] {{",
            *(text for text, _ in body),
            "}\nlet w@t = k + 2 * t\nnode After@t ~ normal(t, sd = 1)\n}",
            f"{roots[1]}\nlet last = {steps[-1]}\nlet k = {self.k}",
        ]
        flat = roots[:1]
        for t in steps:
            flat += [line for z in zones for _, written in body for line in written(t, z)]
            flat.append(f"node After@{t} {{ intercept = {t}, sd = 1 }}")
        return lines, flat + roots[1:]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_a_program_is_the_network_of_its_flat_text(seed):
    assert_same(*Generator(seed).programs())


def test_a_normal_is_its_block_form():
    assert_same(
        ["node A ~ normal(1.7, sd = 0.1)", "node B ~ normal(-60 + 80 * A - A / 2, variance = 8)"],
        [
            "node A { intercept = 1.7, sd = 0.1 }",
            "node B { intercept = -60, variance = 8 }",
            "arc A -> B = 79.5",
        ],
    )


def test_only_definitions_are_marked():
    model = model_of(
        "node S [a, b] { 0.5, 0.5 }",
        "for t from 1 to 2 {\nnode D@t = t + A\nnode W@t [y, n] when S = a\n}",
        "node A ~ normal(0, variance = 0)",
    )
    assert model.definitions.tolist() == [False, True, True, True, True, False]


def test_a_hidden_markov_model_matches_forward_backward(files):
    seen = np.random.default_rng(0).integers(0, 2, 30)
    moves, emits = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.8, 0.2], [0.25, 0.75]])
    forward, backward = [np.array([0.6, 0.4]) * emits[:, seen[0]]], [np.ones(2)]
    for now, later in zip(seen[1:], seen[:0:-1], strict=True):
        forward.append(forward[-1] @ moves * emits[:, now])
        backward.insert(0, moves @ (emits[:, later] * backward[0]))
    joint = np.array(forward) * backward
    expected = "".join(f"{t},{row[0] / row.sum():.17g}\n" for t, row in enumerate(joint))
    rows = "".join(f"{t},{'uv'[symbol]}\n" for t, symbol in enumerate(seen))
    text = """
        let stay = 0.9
        node H@0 [a, b] { 0.6, 0.4 }
        for t from 1 to 29 {
          node H@t [a, b] given H@(t - 1) {
            a: stay, 1 - stay
            b: 0.3, 0.7
          }
        }
        for t from 0 to 29 {
          node O@t [u, v] given H@t {
            a: 0.8, 0.2
            b: 1/4, 3/4
          }
        }
        evidence seen from "seen.csv"
        for r in "expected.csv" { assert P(H@r = a | seen) == r.p within 1e-12 }
    """
    holds(files, text, {"seen.csv": "t,O\n" + rows, "expected.csv": "t,p\n" + expected})
    assert len(load("m.gbn").questions) == 30


RISKS = """for r in "risks.csv" {
  node Hit@r [yes, no] { r.chance, 1 - r.chance }
  node Cost@r = r.cost * (Hit@r = yes) * if(r.kind = site, 2, 1)
}
node Total = sum(Cost@*)
node Count = sum(Hit@* = yes)
assert mean(Total) == 0.25 * 40 + 0.1 * 100.5 * 2 within 1e-12
assert mean(Count) == 0.35 within 1e-12
"""
TABLE = "risk,chance,cost,kind\nlate start,0.25,40,3\nfire,0.1,100.5,site\n"


@pytest.mark.parametrize(
    "table",
    [TABLE, "\ufeff" + TABLE.replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;;\r\n"],
)
def test_a_loop_reads_a_table(files, table):
    holds(files, RISKS, {"risks.csv": table})
    program = load("m.gbn")
    assert program.model.names[:3] == ('Hit@"late start"', 'Cost@"late start"', "Hit@fire")
    assert list(program.dependencies) == dependencies("m.gbn") == ["m.gbn", "risks.csv"]
    assert [number.label for number in program.numbers if "Hit" in number.label] == []
    files({"risks.csv": ""})
    assert pickle.loads(pickle.dumps(program)).numbers[0].label == program.numbers[0].label


def test_an_edit_to_a_number_from_a_table_is_written_in_the_loop(files):
    loop = 'for r in "t.csv" {\n  node R@r [y, n] { %s }\n  node C@r { mean = %s, sd = 1 }\n}\n'
    edits = "scenario s { set P(R@a = y) = 0.5, set mean C@a = 3 }\n"
    files({"m.gbn": loop % ("r.p, 1 - r.p", "r.m") + edits, "t.csv": "name,p,m\na,0.1,7\n"})
    assert gbnc("apply", "m.gbn", "s", "-o", "out.gbn").exit_code == 0
    assert Path("out.gbn").read_text("utf-8") == loop % ("0.5, 0.5", "3")


def test_a_typed_question_may_have_a_formula_for_an_index(files):
    files({"m.gbn": "let T = 3\nfor t from 1 to T { node X@t ~ normal(t, sd = 1) }\n"})
    assert gbnc("query", "m.gbn", "mean(X@(T - 1)) == 2 within 0").exit_code == 0
    drawn = gbnc("sample", "m.gbn", "-n", "1", "--seed", "1", "--evidence", "X@(T) = 7")
    assert float(drawn.stdout.split(",")[-1]) == 7


def test_lets_are_seen_in_any_order_and_across_imports(files):
    text = 'node A ~ normal(b, sd = c)\nimport "k.gbn"\nlet a = 3\nassert mean(A) == 2 * a within 0'
    holds(files, text, {"k.gbn": "let c = b / 2\nlet b = 2 * a\n"})


def test_a_long_chain_of_lets_needs_no_recursion(files):
    chain = "for t from 1 to 2000 { let w@t = w@(t + 1) + 1 }\nlet w@2001 = 0\n"
    holds(files, chain + "node A = w@1\nassert mean(A) == 2000 within 0\n")


def test_a_wildcard_lists_parents_in_the_order_of_their_indices():
    parents = [f"node P@{at} [f, o] {{ 0.5, 0.5 }}" for at in (10, 2)]
    rows = "{\nf, o: 0.1, 0.9\nelse: 0.5, 0.5 }"
    assert_same(
        [*parents, f"node Q [a, b] given P@* {rows}"],
        [*parents, f"node Q [a, b] given P@2, P@10 {rows}"],
    )


def test_a_repeated_table_follows_the_order_of_each_parents_states():
    parents = [f"node P@{at} [{x}] {{ 0.5, 0.5 }}" for at, x in enumerate(["a, b", "b, a"] * 2)]
    rows = "{\na: 0.25, 1 - 0.25\nb: 0.5, 0.5 }"
    assert_same(
        [*parents, f"for t from 0 to 3 {{ node Q@t [y, n] given P@t {rows} }}"],
        [*parents, *(f"node Q@{t} [y, n] given P@{t} {rows}" for t in range(4))],
    )


def test_a_number_in_a_repeated_table_feeds_every_run(files):
    text = """
        let p = 0.1
        for t from 1 to 3 { node X@t [y, n] { p, 1 - p } }
        scenario more { set p = 0.3 }
        for t from 1 to 3 { assert P(X@t = y) == 0.3 within 1e-12 under more }
    """
    holds(files, text)


def test_a_number_left_to_fit_is_one_number():
    text = "let k = ?\nlet j = 1 fixed\nfor t from 1 to 3 { node X@t ~ normal(k + ?, sd = j) }\n"
    numbers = valid(load_text(text, allow_unknown=True)).numbers
    assert [(each.label, np.isnan(each.value), each.fitting.name) for each in numbers] == [
        ("k", True, "ONCE"),
        ("j", False, "FIXED"),
        ("number in intercept X@t", True, "ONCE"),
    ]


def test_a_gaussian_loop_makes_no_call_for_each_step():
    def calls(steps):
        loop = f"for t from 1 to {steps} {{ node X@t ~ normal(X@(t - 1), sd = 1) }}"
        return calls_during(lambda: model_of("node X@0 ~ normal(0, sd = 1)", loop)).total()

    calls(10)
    assert calls(5000) < calls(1000) + 100


def test_a_counter_does_not_take_the_place_of_a_declared_state():
    text = "for n from 1 to 2 { node S@n [y, n] { 0.1, 0.9 } }\nnode T [y, n] when S@1 = n"
    (mistake,) = load_text(text).errors
    assert "n is a loop's variable" in mistake.message
    assert model_of(text.replace("[y, n] {", '[y, "n"] {')).states_of(0) == ("y", "n")
