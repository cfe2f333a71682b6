import pytest

from tests.support import SPECS, gbnc

MACHINE = SPECS / "machine.gbn"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("suffix", "form", "start"),
    [("svg", "svg", "<svg"), ("DOT", "dot", "digraph"), ("mmd", "mermaid", "flowchart")],
)
def test_a_drawing_is_written_or_printed(tmp_path, suffix, form, start):
    options = SPECS / "scenario.gbn", "--scenario", "weaker", "--focus", "X2"
    assert gbnc("draw", *options, "-o", f"out.{suffix}").exit_code == 0
    text = (tmp_path / f"out.{suffix}").read_text("utf-8")
    assert text == gbnc("draw", *options, "--format", form).stdout
    assert text.startswith(start)
    assert "2 → 1" in text
    assert "X7" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["draw"], "give either -o"),
        (["draw", "-o", "out.png"], "end its name in .svg"),
        (["draw", "-o", "out.svg", "--focus", "X9"], "there is no node X9"),
        (["draw", "-o", "out.svg", "--scenario", "none"], "there is no scenario none"),
        (["draw", "-o", "out.svg", "--evidence", "warn"], "worn"),
        (["draw", "-o", "out.svg", "--evidence", "worn) under f(x"], "error"),
        (["draw", "-o", "out.svg", "--depth", "-1"], "0 or more"),
        (["draw", "-o", "out.svg", "--max-nodes", "0"], "give 1 to"),
        (["draw", "-o", "missing/out.svg"], "cannot write"),
        (["report", "-o", "out.gbn"], "end its name in .html"),
        (["report", "-o", "out.html", "--query", "mean("], "<query>"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(tmp_path, arguments, message):
    result = gbnc(*arguments, MACHINE)
    assert result.exit_code == 2
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_impossible_evidence_is_an_error(tmp_path):
    options = SPECS / "chest_clinic.gbn", "--evidence", "Either = no, Cancer = yes"
    for result in (gbnc("draw", *options, "-o", "a.svg"), gbnc("report", *options, "-o", "a.html")):
        assert result.exit_code == 2
        assert "error: The posterior given Either = no, Cancer = yes" in result.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["a.html"]


def test_a_report_does_not_replace_its_own_model(tmp_path):
    (tmp_path / "top.gbn").write_text("node A { mean = 0, sd = 1 }")
    (tmp_path / "link.html").symlink_to("top.gbn")
    assert gbnc("report", "top.gbn", "-o", "link.html").exit_code == 2
    assert (tmp_path / "top.gbn").read_text().startswith("node A")


@pytest.mark.parametrize(
    ("query", "status"), [("mean(X7) > 1", 0), ("mean(X7) < 1", 1), ("f()", 2)]
)
def test_the_page_is_written_whatever_the_status(tmp_path, query, status):
    result = gbnc("report", MACHINE, "-o", "out.html", "--query", query, "--evidence", "X7 = 3")
    assert result.exit_code == status
    assert result.stdout.startswith("Wrote out.html.")
    assert "sensitivity(X6 | X7 = 3)" in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.parametrize(("number", "status"), [("1.01", 0), ("3", 1), ("oops", 2)])
def test_a_diff_prints_a_page_and_keeps_the_status_of_the_gate(tmp_path, number, status):
    text = MACHINE.read_text("utf-8").replace("X7 = 1", f"X7 = {number}")
    (tmp_path / "new.gbn").write_text(text, "utf-8")
    result = gbnc("diff", MACHINE, "new.gbn", "--max-kl", "0.5", "--format", "html")
    assert result.exit_code == status
    assert result.stdout.startswith("<!doctype html>")
    assert f">{('PASS', 'FAIL', 'ERROR')[status]}</span>" in result.stdout
