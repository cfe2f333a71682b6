"""`when` nodes as users meet them, against the same network with the table written out."""

import pickle

import numpy as np
import pytest
from pytest import approx

import gbndsl
from gbndsl.compiler.loader import load_text
from tests.compiler.writing.test_flat import answers, roughly
from tests.support import gbnc

PARTS = """
node Power [on, off] { 0.9, 0.1 }
node Pump@a [failed, ok] { 0.1, 0.9 }
node Pump@b [failed, ok] given Power { on: 0.2, 0.8
  off: 0.6, 0.4 }
node Pump@c [failed, worn, ok] { 0.3, 0.15, 0.55 }
node Alarm [on, off] given Cooling { failed: 0.95, 0.05
  ok: 0.02, 0.98 }
"""
WHEN = "node Cooling [failed, ok] when at_least(2, Pump@* = failed, Pump@c = worn) or Power != on\n"
TABLE = "node Cooling [failed, ok] given Pump@a, Pump@b, Pump@c, Power {{\n{}}}\n".format(
    "".join(
        f"{a}, {b}, {c}, {power}: "
        + ("1, 0\n" if [a, b, c].count("ok") < 2 or power == "off" else "0, 1\n")
        for a in ("failed", "ok")
        for b in ("failed", "ok")
        for c in ("failed", "worn", "ok")
        for power in ("on", "off")
    )
)
HEAT = "node Heat given Cooling { sd = 15\n failed: mean = 50\n ok: mean = 20 }\n"
QUESTIONS = """
scenario cut { remove arc Pump@a -> Cooling refit }
scenario leaky { set P(Cooling | Pump@a = ok, Pump@b = ok, Pump@c = ok, Power = on) = [0.1, 0.9] }
query posterior(| Alarm = on)
query posterior(| do Cooling = failed, Pump@a = ok)
query mpe(| Alarm = on)
query map(Pump@a, Cooling | Alarm = on)
query P(Cooling = failed and not at_least(2, Pump@* = ok) | Alarm = on)
query P(Alarm = on) under cut
query P(Alarm = on) under leaky
query rank_arcs(Alarm | Pump@a = failed, Pump@b = ok, Pump@c = ok)
query information(Alarm)
"""


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize("more", ["", HEAT + "query P(Pump@a = failed | Heat = 45)\n"])
def test_it_answers_as_its_table_does(tmp_path, more):
    ours, theirs = (
        answers(saved(tmp_path, "m.gbn", PARTS + form + QUESTIONS + more)) for form in (WHEN, TABLE)
    )
    for each in (ours, theirs):  # rounding decides among ties
        each[7]["rows"].sort(key=lambda row: (row["from"], row["to"]))
    assert ours == roughly(theirs)


@pytest.mark.parametrize("more", ["", HEAT])
@pytest.mark.parametrize(
    "question", ["sensitivity(P(Alarm = on))", "tolerance(0.01)", "tune(P(Alarm = on) < 0.2)"]
)
def test_it_has_no_parameters(tmp_path, question, more):
    path = saved(tmp_path, "m.gbn", f"{PARTS}{WHEN}{more}query {question}")
    listed = [row["parameter"] for row in answers(path)[0]["rows"]]
    assert listed
    assert not [each for each in listed if each.startswith("P(Cooling")]


@pytest.mark.parametrize("gaps", [False, True])
def test_fit_leaves_it_alone(tmp_path, gaps):
    path = saved(tmp_path, "m.gbn", PARTS + WHEN)
    data = gbndsl.sample(path, 400, seed=1)
    if gaps:
        data[3, "Cooling"], data[5, "Pump@a"] = None, None
    fitted = gbndsl.fit(path, data)
    assert WHEN in fitted.to_text()
    plain = gbndsl.fit(
        saved(
            tmp_path,
            "t.gbn",
            PARTS + TABLE.replace("\n", " fixed\n").replace("{ fixed", "{").replace("} fixed", "}"),
        ),
        data,
    )
    for name in ("Pump@a", "Alarm"):
        assert fitted.network.table(name) == approx(plain.network.table(name))


def test_fit_says_when_the_data_contradicts_it(tmp_path):
    path = saved(tmp_path, "m.gbn", "node A [y, n]\nnode B [y, n] when A = n\n")
    done = gbnc("fit", path, saved(tmp_path, "d.csv", "A,B\ny,n\nn,y\ny,y\n"), "-o", path)
    assert "The definition of B disagrees with 1 of its cells in the data." in done.stdout


def test_it_survives_a_pickle(tmp_path):
    network = gbndsl.load(saved(tmp_path, "m.gbn", PARTS + WHEN)).network
    copy = pickle.loads(pickle.dumps(network))
    assert copy.to_text() == network.to_text()
    assert " when at_least(2, " in copy.to_text()


@pytest.mark.parametrize("suffix", ["bif", "xmlbif", "net", "xdsl", "uai"])
def test_other_formats_hold_its_table(tmp_path, suffix):
    path, out = saved(tmp_path, "m.gbn", PARTS + WHEN), tmp_path / f"m.{suffix}"
    warnings = gbndsl.convert(path, out)
    assert len(warnings) == (suffix != "xmlbif")
    table = gbndsl.load(out).network.table("5" if suffix == "uai" else "Cooling")
    assert np.array_equal(table, load_text(PARTS + TABLE).model.discrete.table(5))
    assert ("<deterministic" in out.read_text()) == (suffix == "xdsl")


def test_a_wide_one_is_not_exported(tmp_path):
    text = "for i from 1 to 40 { node A@i [y, n] { 0.5, 0.5 } }\n"
    path = saved(tmp_path, "m.gbn", text + "node B [y, n] when at_least(3, A@* = y)\n")
    done = gbnc("convert", path, tmp_path / "m.bif")
    assert done.exit_code == 2
    assert "the table of B would have" in done.stderr
    assert "split its event" in done.stderr


@pytest.mark.parametrize(
    ("declaration", "message", "place"),
    [
        ("[a, b, c] when Power = on", "has 3 states, but a `when` node has two", "a"),
        ("[a, b] when Power = of", "Power has no state of", "of"),
        ("[a, b] when Pump@* = failed", "stands for 3 events", "Pump@* = failed"),
        ("[a, b] when at_least(2, Pump@* = worn)", "Pump@a has no state worn", "worn"),
        ("[a, b] when Power", "an event is needed", "Power"),
        ("[a, b] when Powr = on", "no node Powr", "Powr"),
        ("[a, b] when New = a", "cannot be its own parent", "New"),
        ("[a, b] when at_least(Power = on)", "takes a count", "at_least(Power = on)"),
        ("[a, b] when at_least(1.5, Power = on)", "1.5", "1.5"),
    ],
)
def test_a_mistake_is_reported_once_at_its_place(declaration, message, place):
    (error,) = load_text(f"{PARTS}{WHEN}{HEAT}node New {declaration}\n").errors
    assert message in error.message
    assert error.span.text == place
