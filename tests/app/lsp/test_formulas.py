"""Named numbers, loops and indexed names."""

import pytest

from gbndsl.app.lsp import navigation
from gbndsl.app.lsp.completion import complete
from gbndsl.app.lsp.hover import hover
from gbndsl.compiler.loader import load_text
from gbndsl.core.diagnostics import GbnError, SourceText
from tests.app.lsp.test_navigation import project_of, renamed

MODEL = """\
let §k = 2
let more = §k + 1
node §n@0 ~ normal(§k, sd = 1)
node Mode [k, other] { 1 / §k, 1 - 1 / §k }
for §t from 1 to §k * 5 {
  node §n@§t ~ normal(§n@(§t - 1) + §k * §t, sd = §k)
}
node Total = sum(§n@*)
evidence e { §n@3 = §k, Mode = k }
scenario s { set more = §k * 3 }
"""
QUESTIONS = 'import "m.gbn"\nquery mean(§n@(§k) | e) / §k\n'


def filled(text, **names):
    for key, name in {"k": "k", "n": "Level", "t": "t", **names}.items():
        text = text.replace(f"§{key}", name)
    return text


@pytest.mark.parametrize("role", "knt")
def test_rename_reaches_every_use(tmp_path, role):
    templates = {"m.gbn": MODEL, "q.gbn": QUESTIONS}
    project = project_of(tmp_path, {name: filled(text) for name, text in templates.items()})
    offset = len(filled(MODEL[: MODEL.rindex(f"§{role}")]))
    assert renamed(project, tmp_path / "m.gbn", offset, "New") == {
        str(tmp_path / name): filled(text, **{role: "New"})
        for name, text in templates.items()
        if f"§{role}" in text
    }


@pytest.mark.parametrize(
    ("word", "name", "words"), [("Level", "Height", "would break t.csv"), ("Total", "k", "`let`")]
)
def test_a_rename_that_would_break_the_project_is_refused(tmp_path, word, name, words):
    text = filled(MODEL) + 'evidence record from "t.csv"\n'
    project = project_of(tmp_path, {"m.gbn": text, "t.csv": "step,Level\n1,3\n"})
    with pytest.raises(GbnError, match=words):
        renamed(project, tmp_path / "m.gbn", text.index(word), name)


def test_a_loop_variable_may_not_capture_a_node(tmp_path):
    text = "node A ~ normal(0, sd = 1)\nfor t from 1 to 2 { node B@t ~ normal(A, sd = 1) }\n"
    with pytest.raises(GbnError, match="both the variable"):
        renamed(project_of(tmp_path, {"m.gbn": text}), tmp_path / "m.gbn", text.index("A"), "t")


@pytest.mark.parametrize(
    ("place", "shown"),
    [
        ("k * 3", "let k = 2"),
        ("* 5", "k * 5 = 10"),
        ("* t", "k * t\nt = 1: 2\nt = 2: 4\n...\nt = 10: 20"),
        ("for", "t = 1, 2, ..., 10\n10 runs, making 10 nodes\nLevel@1 to Level@10"),
    ],
)
def test_hover(place, shown):
    program = load_text(text := filled(MODEL))
    assert hover(program.documents[0], text.index(place), program).text() == shown


def test_every_place_is_served(tmp_path):
    project = project_of(tmp_path, {"m.gbn": (text := filled(MODEL))})
    program = project.program(path := str(tmp_path / "m.gbn"))
    document = program.documents[0]
    for offset in range(len(text)):
        shown = hover(document, offset, program)
        assert shown is None or "Not computed" not in shown.text()
        assert complete(document.source, offset, [program]).start <= offset
    assert navigation.definition(project, path, text.index("Level@3")).line == 6
    assert list(navigation.folds(document.statements)) == [(5, 6)]
    assert [each.text for each in navigation.outline(document.statements)[4].children] == [
        "Level@t"
    ]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("node X ~ ", {"normal", "pert"}),
        ("let a = ", {"k", "sqrt"}),
        ("for i from 1 to 2 { node X@i = ", {"i", "k", "Level@", "Total"}),
        ("for i from 1 to 2 {\n  node X@i = Level@", {"i", "*", "10"}),
    ],
)
def test_completion(typed, offered):
    source = SourceText("", filled(MODEL) + typed)
    found = complete(source, len(source.text), [load_text(filled(MODEL))])
    assert offered <= {each.text for each in found.offers}
