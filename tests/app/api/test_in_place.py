"""Writing over a model never loses what its author wrote."""

import os

import pytest

import gbndsl
from gbndsl.app.api import files as fmt
from gbndsl.core.diagnostics import GbnError

BODY = "node A { mean = 0, sd = 1 }\nnode B { intercept = 0, sd = 1 }\narc A -> B = 0.1\n"
SCENARIO = "scenario s { set arc A -> B = 2 }\n"
DATA = {"A": [1.0, 2.5, 3.0, 4.0, 7.0], "B": [2.0, 4.0, 7.0, 8.5, 13.0]}
JOBS = {
    "fit": lambda source, out: gbndsl.fit(source, DATA, out=out),
    "fit, then save": lambda source, out: gbndsl.fit(source, DATA).save(out),
    "prune": lambda source, out: gbndsl.prune(source, 1, out),
    "apply": lambda source, out: gbndsl.apply(source, "s", out),
}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "body.gbn").write_text(BODY)
    (tmp_path / "arcs.csv").write_text("from,to,coefficient\nA,B,0.1\n")
    return tmp_path / "m.gbn"


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    "text", ['import "body.gbn"\n', BODY.replace("arc A -> B = 0.1", 'arcs from "arcs.csv"')]
)
def test_an_import_is_not_replaced_by_a_copy(text, job, model):
    model.write_text(text + SCENARIO)
    with pytest.raises(GbnError, match="edited copy of"):
        JOBS[job](model, model)
    assert model.read_text() == text + SCENARIO
    JOBS[job](model, model.with_name("other.gbn"))
    assert gbndsl.kl(gbndsl.load(model), gbndsl.load(model.with_name("other.gbn"))).value > 0


def test_an_untouched_import_stays_as_written_even_through_a_link(model):
    text = 'import "body.gbn"\nnode C { intercept = 0, sd = 1 }\narc B -> C = 1\n'
    model.write_text(text + "scenario s { set arc B -> C = 2 }\n")
    link = model.parent / "elsewhere" / "link.gbn"
    link.parent.mkdir()
    link.symlink_to(model)
    gbndsl.apply(model, "s", link)
    assert model.read_text() == text.replace("C = 1", "C = 2")


@pytest.mark.parametrize("job", JOBS)
def test_an_edit_saved_since_the_reading_stays(job, model):
    model.write_text(BODY + SCENARIO)
    spec = gbndsl.load(model)
    model.write_text(BODY + SCENARIO + "# kept\n")
    with pytest.raises(GbnError, match="has changed since it was read"):
        JOBS[job](spec, model)
    assert model.read_text().endswith("# kept\n")
    assert sorted(os.listdir(model.parent)) == ["arcs.csv", "body.gbn", "m.gbn"]
    JOBS[job](model, model)
    assert "# kept" in model.read_text() and "B = 0.1\n" not in model.read_text()


def test_an_edit_saved_while_fmt_runs_stays(model, monkeypatch):
    def format_as_an_editor_saves(data, path):
        model.write_text("# kept\n")
        return b"node A\n"

    model.write_text("node   A")
    monkeypatch.setattr(fmt, "format_bytes", format_as_an_editor_saves)
    with pytest.raises(GbnError, match="has changed since it was read"):
        gbndsl.fmt(model)
    assert model.read_text() == "# kept\n"


def test_a_fit_can_be_saved_in_place_twice(model):
    model.write_text(BODY)
    fitted = gbndsl.fit(model, DATA, out=model)
    fitted.save(model)
    assert model.read_text() == fitted.to_text()


@pytest.mark.parametrize("job", ["fit", "fit, then save", "prune"])
def test_another_tools_file_is_replaced_only_if_it_holds_nothing_else(job, model):
    path = model.with_name("m.net")
    gbndsl.convert(model.with_name("body.gbn"), path)
    ours = path.read_bytes()
    path.write_bytes(b"% a note\n" + ours)
    with pytest.raises(GbnError, match="lose any notes"):
        JOBS[job](path, path)
    assert path.read_bytes() == b"% a note\n" + ours
    path.write_bytes(ours)
    JOBS[job](path, path)
    assert path.read_bytes() != ours


def test_a_fit_is_not_saved_over_an_import(model):
    model.write_text('import "body.gbn"\n')
    with pytest.raises(GbnError, match="which is an input"):
        gbndsl.fit(model, DATA).save(model.with_name("body.gbn"))


def test_fixed_marks_reach_a_file_that_is_written_anew(model):
    model.write_text(BODY.replace("sd = 1 }", "sd = 1 fixed }").replace("0.1", "0.1 fixed"))
    out, network = model.with_name("out.gbn"), gbndsl.load(model).network
    gbndsl.convert(model, out)
    assert out.read_text().count("fixed") == 3
    gbndsl.fit(network, DATA, out=out)
    assert out.read_text().count("fixed") == 3
    gbndsl.prune(network, 1, out)
    assert out.read_text().count("sd = 1 fixed") == 2


def test_imported_limits_come_along_where_their_file_is_out_of_reach(model, tmp_path):
    (tmp_path / "limits.gbn").write_text("assert sd(A) < 100\n")
    (tmp_path / "elsewhere" / ".git").mkdir(parents=True)
    model.write_text(BODY + 'import "limits.gbn"\n')
    gbndsl.fit(model, DATA, out=tmp_path / "elsewhere" / "m.gbn")
    assert "assert sd(A) < 100" in (tmp_path / "elsewhere" / "m.gbn").read_text()
