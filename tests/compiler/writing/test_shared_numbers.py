"""`apply` writes a new number in its place, or refuses an edit that would reach other uses."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings

import gbndsl
from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.compiler.loader import load_text, load_valid
from gbndsl.compiler.writing.rewrite import rewrite
from gbndsl.model.difference import Difference
from tests.analysis.shared_numbers import KINDS, draw_values
from tests.oracles.networks import generators

EDITS = {
    "gaussian": [
        "set twice = 0.3",
        "scale sd Y@* by 2",
        "set arc Root -> X@0 = -2",
        "shift mean Held by 1",
        "remove arc Held -> Out refit",
        "add arc Root -> Out = 0.5",
        "add arc Root -> Y@2 = 0.5",
    ],
    "discrete": [
        "set P(Pump@* = failed) = 0.4",
        "set P(Load = mid | Pump@u = failed) = 0.1",
        "set P(Out = yes | Alarm = no, Pump@u = ok) = 0.5",
        "set link P(Alarm = yes | Load = high) = 0.5",
        "remove arc Pump@v -> Alarm refit",
    ],
    "mixed": [
        "shift intercept Swell [Mode = rough] by 2",
        "set arc Base -> Swell [Mode = calm] = 3",
        "scale sd Swell by 2",
        "set variance Gauge [Mode = wild] = 5",
        "add arc Mode -> Out refit",
    ],
}


def applied(text, edits):
    """The new text, which is checked to give the scenario's network."""
    with TemporaryDirectory() as folder:
        source, out = Path(folder, "in.gbn"), Path(folder, "out.gbn")
        source.write_text(f"{text}\nscenario s {{\n{edits}\n}}\n", "utf-8")
        gbndsl.apply(source, "s", out)
        wanted, found = Evaluator(load_valid(source)).scenario("s"), load_valid(out).model
        difference = Difference(found, wanted)
        assert not any(map(len, difference.changed_arcs()))
        assert not list(difference.changed_equations())
        assert not (difference.edited_nodes & wanted.is_discrete).any()
        assert found.definitions.tolist() == wanted.definitions.tolist()
        return out.read_text("utf-8").strip()


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12, deadline=None)
@given(generators)
def test_the_written_file_has_the_network_of_the_scenario(kind, generator):
    edits = [f"set {name} = {value}" for name, value in draw_values(generator).items()]
    edits = [each for each in edits + EDITS[kind] if generator.random() < 0.5]
    generator.shuffle(edits)
    edits.sort(key=lambda edit: "refit" in edit)  # no edit may name what a refit took away
    applied(KINDS[kind][0].format(**draw_values(generator)), "\n".join(edits))


HEAD = "let k = 2  # per metre\nnode A ~ normal(0, sd = 1)\nnode S [y, n] { 0.5, 0.5 }\n"
LOOP = "for t from 1 to 3 { node X@t ~ normal(%s, sd = %s) }"


@pytest.mark.parametrize(
    ("before", "edits", "after"),
    [
        ("let j = 2 * k", "set j = 5", "let j = 5"),
        (
            "node B ~ normal(1 + 2*A, sd = 1/3)",
            "set arc A -> B = -3",
            "node B ~ normal(1 - 3*A, sd = 1/3)",
        ),
        ("node B ~ normal(k * A, sd = k)", "set sd B = 4", "node B ~ normal(k * A, sd = 4)"),
        ("node B = A * k - 2", "shift intercept B by 5", "node B = A * k + 3"),
        ("node B = A + k", "scale arc A -> B by 2", "node B = 2 * A + k"),
        ("node B = k * (A + 1)", "set intercept B = 7", "node B = 7 + 2 * A"),
        ("node B = k + A", "remove arc A -> B", "node B = k"),
        (
            "node B = A\nnode C = 1 + A\narc B -> C = k",
            "remove arc A -> C",
            "node B = A\nnode C = 1\narc B -> C = k",
        ),
        ("node B = k", "add arc A -> B = -1", "node B = k - A"),
        ("node B = k * A", "set variance B = 2", "node B ~ normal(k * A, variance = 2)"),
        ("node B = 15 * (S = y)", "set intercept B [S = y] = 20", "node B = 20 * (S = y)"),
        (
            "node B ~ normal(k * A fixed, sd = 1)",
            "remove arc A -> B",
            "node B ~ normal(0 fixed, sd = 1)",
        ),
        (LOOP % ("0.5 * A", "k"), "set arc A -> X@* = 3", LOOP % ("3 * A", "k")),
        (LOOP % ("0.5 * t", "k"), "scale intercept X@* by 2", LOOP % ("1 * t", "k")),
        (LOOP % ("k + A", "k"), "set sd X@* = 3", LOOP % ("k + A", "3")),
        (LOOP % ("k + A", "k"), "remove arc A -> X@*", LOOP % ("k", "k")),
        ("node C [h, t] { 0.5, 0.5 }", "set P(C = h) = 0.7", "node C [h, t] { 0.7, 0.3 }"),
        ("node C [h, t] when S = y", "remove arc S -> C refit", "node C [h, t] { 0.5, 0.5 }"),
    ],
)
def test_only_what_changes_is_written(before, edits, after):
    assert applied(HEAD + before, edits) == HEAD + after


def test_a_let_is_written_in_its_place():
    text = HEAD + LOOP % ("k * A", "k")
    assert applied(text, "scale k by 1.5") == text.replace("k = 2", "k = 3")


@pytest.mark.parametrize(
    ("text", "edits"),
    [
        (LOOP % ("0.5 * A", "k"), "set arc A -> X@2 = 3"),
        (LOOP % ("A", "k"), "set sd X@2 = 3"),
        (LOOP % ("A", "1"), "remove arc A -> X@2"),
        ("for t from 1 to 2 { node X@t { mean = 0, sd = 1 } }", "set mean X@2 = 3"),
        (
            "for t from 1 to 2 { node X@t { mean = 0, sd = 1 }\n arc A -> X@t = 1 }",
            "remove arc A -> X@2",
        ),
        ("for i from 1 to 2 { node C@i [h, t] { 0.5, 0.5 } }", "set P(C@1 = h) = 0.7"),
        ("for i from 1 to 2 { node C@i [h, t] when S = y }", "remove arc S -> C@1 refit"),
        ("for t from 1 to 2 { let j@t = t }", "set j@1 = 5"),
    ],
)
def test_an_edit_that_would_reach_other_uses_is_refused(text, edits):
    with pytest.raises(gbndsl.GbnError) as refusal:
        applied(HEAD + text, edits)
    (problem,) = refusal.value.diagnostics
    assert "cannot be written back" in problem.message and "--expand" in problem.hint
    assert problem.span.source.path.endswith("in.gbn")


def test_an_import_is_written_out_only_if_its_own_text_changes(tmp_path):
    (tmp_path / "lets.gbn").write_text("let k = 2\n", "utf-8")
    (tmp_path / "rows.csv").write_text("name,size\na,1\nb,2\n", "utf-8")
    nodes = 'for r in "rows.csv" { node X@r ~ normal(k * r.size, sd = 1) }\n'
    (tmp_path / "nodes.gbn").write_text(nodes, "utf-8")
    main = 'import "lets.gbn"\nimport "nodes.gbn"\n'
    main += "scenario s { set k = 3 }\nscenario t { set sd X@* = 2 }"
    (tmp_path / "main.gbn").write_text(main, "utf-8")
    for scenario, kept, gone in (("s", "nodes", "lets"), ("t", "lets", "nodes")):
        gbndsl.apply(tmp_path / "main.gbn", scenario, tmp_path / "out.gbn")
        text = (tmp_path / "out.gbn").read_text("utf-8")
        assert f'import "{kept}.gbn"' in text and f'import "{gone}.gbn"' not in text
    assert load_valid(tmp_path / "out.gbn").model.gaussian.spreads.tolist() == [2, 2]


def test_unknown_numbers_are_filled_in():
    text = "let k = ?\nnode A ~ normal(?, sd = k)\nnode B ~ normal(? + ? * A, sd = ?)\n"
    filled = "let k = 2\nnode A ~ normal(1, sd = k)\nnode B ~ normal(3 - 4 * A, sd = 5)\n"
    program = load_text(text, allow_unknown=True)
    assert rewrite(program, load_text(filled).model, "out.gbn", numbers={0: 2.0}) == filled


CHAIN = HEAD + LOOP % ("k * A", "1") + "\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "for t in [1, 2] { assert sd(X@t) under s < 9 }",
            "for t in [1, 2] { assert sd(X@t) < 9 }",
        ),
        ("for t in [1, 2] { query kl(s, X@t) }", "for t in [1, 2] { # query kl(s, X@t)\n }"),
        (
            "for t in [1, 2] { scenario u@t extends s { set k = t } }",
            "for t in [1, 2] { scenario u@t { set k = t } }",
        ),
        ("for t from 1 to 0 { query sd(X@t) }", "for t from 1 to 0 { query sd(X@t) }"),
        ("assert sd(X@1) under s / sd(X@1) > 1.1", "# assert sd(X@1) under s / sd(X@1) > 1.1"),
        ("assert sd(X@1) / sd(A) > 1.1 under s", "assert sd(X@1) / sd(A) > 1.1"),
    ],
)
def test_what_names_the_applied_scenario_follows_it(before, after):
    assert applied(CHAIN + before, "set k = 3") == CHAIN.replace("k = 2", "k = 3") + after


def test_a_scenario_that_a_loop_names_stays(tmp_path):
    rest = "scenario s@1 { set k = 1 }\nscenario s@2 { set k = 5 }\n"
    rest += "for t in [1, 2] { query kl(s@t) }\n"
    (tmp_path / "in.gbn").write_text(CHAIN + rest, "utf-8")
    gbndsl.apply(tmp_path / "in.gbn", "s@2", tmp_path / "out.gbn")
    assert (tmp_path / "out.gbn").read_text("utf-8") == CHAIN.replace("k = 2", "k = 5") + rest


def test_a_loop_that_is_stale_in_some_runs_is_refused():
    text = "node B ~ normal(A, sd = 1)\nnode C ~ normal(A, sd = 1)\n"
    text = text.replace("B", "X@1").replace("C", "X@2")
    text += "for t in [1, 2] { scenario u@t { scale arc A -> X@t by 2 } }"
    with pytest.raises(gbndsl.GbnError, match="in some runs of its loop"):
        applied(HEAD + text, "remove arc A -> X@1")


def test_the_looped_assertions_of_an_import_do_not_come_along(tmp_path):
    (tmp_path / "lib.gbn").write_text(CHAIN + "for t in [1, 2] { assert sd(X@t) < 0 }", "utf-8")
    (tmp_path / "in.gbn").write_text('import "lib.gbn"\nscenario s { set k = 3 }', "utf-8")
    gbndsl.apply(tmp_path / "in.gbn", "s", tmp_path / "out.gbn")
    assert load_valid(tmp_path / "out.gbn").questions == ()


def test_an_arc_line_goes_with_the_arcs_of_all_its_runs():
    loop = "for t from 1 to 2 {\n  node X@t { mean = 0, sd = 1 }\n%s}"
    assert applied(HEAD + loop % "  arc A -> X@t = k\n", "remove arc A -> X@*") == HEAD + loop % ""


@pytest.mark.parametrize(
    ("node", "edit"),
    [
        ("[y, n] given C@* { else: 0.5, 0.5 }", "set P(B = y | C@1 = h, C@2 = t) = 0.1"),
        ("[y, n] given C@* noisy_or(y) { C@* = h: 0.5 }", "remove arc C@1 -> B refit"),
        ("given C@* { else: intercept = 0, sd = 1 }", "set intercept B [C@1 = h, C@2 = t] = 3"),
    ],
)
def test_a_node_whose_parents_are_a_pattern_is_edited(node, edit):
    coins = "for i in [2, 1] { node C@i [h, t] { 0.5, 0.5 } }\n"
    assert "node B" in applied(f"{coins}node B {node}", edit)


@pytest.mark.parametrize("line", ["node X@t", "node X@t [h, u] given S", "arc A -> X@t\n node X@t"])
def test_a_loop_with_no_numbers_is_fitted_once_it_is_written_out(tmp_path, line):
    source, flat, data = (tmp_path / name for name in ("in.gbn", "flat.gbn", "rows.csv"))
    source.write_text(f"node A\nnode S [y, n]\nfor t from 1 to 2 {{ {line} }}", "utf-8")
    cells = "hu" if "[" in line else "14"
    rows = (f"{i},{'yn'[i % 2]},{cells[i % 3 > 0]},{cells[i % 5 > 0]}\n" for i in range(30))
    data.write_text("A,S,X@1,X@2\n" + "".join(rows), "utf-8")
    fitted = gbndsl.fit(source, data)
    with pytest.raises(gbndsl.GbnError, match="each run of this loop has its own"):
        fitted.save(tmp_path / "out.gbn")
    gbndsl.convert(source, flat, expand=True)
    gbndsl.fit(flat, data).save(tmp_path / "out.gbn")
    written = gbndsl.load(tmp_path / "out.gbn").network
    assert written.to_text() == fitted.network.to_text()
