"""A `when` event stays exact logic where its loop decides the comparisons in it."""

import json

import pytest
from pytest import approx

from tests.support import gbnc


def chances(tmp_path, text):
    """Of each W@t, which must be exact, and the same in the flat text."""
    source, flat = tmp_path / "in.gbn", tmp_path / "flat.gbn"
    source.write_text(text, "utf-8")
    assert gbnc("convert", source, flat, "--expand").exit_code == 0
    found = []
    for path in (source, flat):
        done = gbnc("query", path, *(f"P(W@{t} = y)" for t in (1, 2, 3)), "--format", "json")
        results = json.loads(done.stdout)["results"]
        assert not any("draws" in each for each in results)
        found.append([each["value"] for each in results])
    assert found[0] == approx(found[1])
    return found[0]


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("S@t = a and t > 1", [0, 0.2, 0.2]),
        ("S@t = a or not (t != 2)", [0.2, 1, 0.2]),
        ("S@t = a or t > 1 and W@(t - 1) = y", [0.2, 0.36, 0.488]),
        ("at_least(2, S@* = a, t > 2)", [0.104, 0.104, 0.488]),
        ("(t < 2 or 2 * t > 5) and S@t != a", [0.8, 0, 0.8]),
    ],
)
def test_a_loop_variable_decides(tmp_path, event, expected):
    text = "for t from 1 to 3 {\nnode S@t [a, b] { 0.2, 0.8 }\nnode W@t [y, n] when %s\n}"
    assert chances(tmp_path, text % event) == approx(expected)


def test_a_cell_decides(tmp_path):
    (tmp_path / "parts.csv").write_text("part,kind,age\n1,spare,1\n2,main,1\n3,main,9\n", "utf-8")
    text = 'for r in "parts.csv" {\nnode S@r [a, b] { 0.2, 0.8 }\n'
    text += "node W@r [y, n] when S@r = a and r.kind = main or r.age > 5\n}"
    assert chances(tmp_path, text) == approx([0, 0.2, 1])


@pytest.mark.parametrize(
    ("event", "on", "off"),
    [
        ("S@1 = a and k > 1", 0.2, 0),
        ("k > 1", 1, 0),
        ("not k = 2 or at_least(2, S@* = a, k > 1)", 0.488, 1),
        ("S@1 != a and 2 > 1", 0.8, 0.8),
    ],
)
def test_a_let_decides_and_a_scenario_can_set_it(tmp_path, event, on, off):
    text = "let k = 2\nfor t from 1 to 3 { node S@t [a, b] { 0.2, 0.8 } }\n"
    text += f"node W [y, n] when {event}\nscenario off {{ set k = 0 }}\n"
    (path := tmp_path / "in.gbn").write_text(text, "utf-8")
    done = gbnc("query", path, "P(W = y)", "P(W = y) under off", "--format", "json")
    results = json.loads(done.stdout)["results"]
    assert [each["value"] for each in results] == approx([on, off])
    assert not any("draws" in each for each in results)
