import json

import pytest
from hypothesis import given, settings
from pytest import approx

import gbndsl
from tests.analysis.queries.support import MACHINE, PATIENTS, WEATHER
from tests.oracles.edits import Text
from tests.oracles.networks import generators, random_gaussian
from tests.support import gbnc


@pytest.fixture
def files(tmp_path):
    def write(text):
        (tmp_path / "in.gbn").write_text(text, "utf-8")
        return tmp_path / "in.gbn", tmp_path / "out.gbn"

    return write


def statements(path):
    return [line for line in path.read_text("utf-8").splitlines() if line and line[0] != "#"]


@settings(max_examples=25)
@given(generator=generators)
def test_the_written_network_is_as_far_as_the_scenario(files, generator):
    text = Text(random_gaussian(generator))
    declared = str(text)
    edits = ", ".join(text.edit_at_random(generator) for _ in range(4))
    source, out = files(f"{declared}scenario s {{ {edits} }}\nquery kl(s)\n")
    spec = gbndsl.load(source)
    assert gbndsl.apply(source, "s", out).value == spec.query("kl(s)").value
    assert gbndsl.kl(spec, gbndsl.load(out)).value == approx(spec.query("kl(s)").value, abs=1e-20)


@pytest.mark.parametrize(
    ("text", "edits"),
    [
        (WEATHER, "set P(Sky = grey | Season = wet) = 0.1, set link P(Damp = yes) = 0.2"),
        (WEATHER, "reverse arc Season -> Sky refit, remove arc Leak -> Damp refit"),
        (PATIENTS, "shift intercept Pressure [Sex = male] by 3, remove arc Sex -> Height refit"),
    ],
    ids=["rows", "arcs", "mixed"],
)
def test_other_kinds_of_network_are_written_too(files, text, edits):
    source, out = files(f"{text}scenario s {{ {edits} }}\n")
    edit = gbndsl.apply(source, "s", out)
    assert gbndsl.kl(edit.network, gbndsl.load(out)).value == approx(0, abs=1e-20)
    assert gbndsl.kl(gbndsl.load(source), gbndsl.load(out)).value == approx(edit.value)


def test_what_no_longer_makes_sense_is_commented_out_and_reported(files):
    kept = ["scenario other { shift mean X1 by 1 }", "query kl(other)", "assert drift() < 9"]
    gone = [
        "scenario clash { scale arc X2 -> X4 by 2 }",
        "scenario heir_of_clash extends clash {}",
        "query kl(s)",
        "query kl(other) under s",
        "assert mean(X7) under heir_of_clash < 100",
    ]
    adapted = [
        "scenario heir extends s { set sd X1 = 2 }",
        "query sd(X4) under s",
        "query kl(heir) under s",
    ]
    lines = ["scenario s { remove arc X2 -> X4 }", *kept, *gone, *adapted, ""]
    source, out = files(MACHINE + "\n".join(lines))
    result = gbnc("apply", source, "s", "-o", out)
    assert result.exit_code == 0 and "kl(s) = 2 nats" in result.stdout
    network = [line for line in MACHINE.splitlines() if "X2 -> X4" not in line]
    plain = [line.replace(" extends s", "").replace(" under s", "") for line in adapted]
    assert statements(out) == [*network, *kept, *plain]
    assert all(f"# {line}" in out.read_text("utf-8") for line in gone)
    assert result.stderr.count("is commented out") == len(gone)
    assert "start from the edited network: other" in result.stderr
    old, new = gbndsl.load(source), gbndsl.load(out)
    assert new.query("kl(heir)").value == old.query("kl(heir) under s").value


def test_comments_in_the_applied_scenario_survive_and_line_endings_too(files):
    source, _ = files("")
    text = "\ufeffquery sd(X1) under s\n" + MACHINE + "scenario s {\n  set sd X1 = 2 # why\n}\n"
    source.write_bytes(text.replace("\n", "\r\n").encode())
    gbndsl.apply(source, "s", source)
    written = source.read_bytes().decode()
    assert written.startswith("\ufeffquery sd(X1)\r\n") and "# why" in written
    assert written.count("\n") == written.count("\r\n")
    assert gbndsl.load(source).run()[0].value == 2


def test_a_scenario_that_relied_on_an_entry_staying_set_is_not_changed_silently(files):
    scenarios = "scenario s { set P(Season = wet) = 0.1 }\n"
    source, out = files(WEATHER + scenarios + "scenario t extends s { set P(Season = dry) = 0.1 }")
    (warning,) = gbndsl.apply(source, "s", out).warnings
    assert "scenario t is commented out" in warning.message


def test_an_imported_network_is_left_alone(files, tmp_path):
    (tmp_path / "machine.gbn").write_text(MACHINE + "scenario t { scale arc X2 -> X4 by 2 }\n")
    before = (tmp_path / "machine.gbn").read_text()
    source, out = files('import "machine.gbn"\nscenario s { remove arc X2 -> X4 }\nquery kl(t)\n')
    assert gbnc("apply", source, "s", "-o", out).exit_code == 0
    assert gbndsl.kl(gbndsl.load(source), gbndsl.load(out)).value == approx(2)
    refused = gbnc("apply", source, "s", "-o", tmp_path / "machine.gbn")
    assert refused.exit_code == 2 and "which is an input" in refused.stderr
    assert (tmp_path / "machine.gbn").read_text() == before


@pytest.mark.parametrize(("name", "words"), [("grid", "is a grid"), ("gird", "did you mean grid?")])
def test_a_grid_or_an_unknown_scenario_is_refused(files, name, words):
    source, out = files(MACHINE + "scenario grid { vary sd X1 from 1 to 2 steps 2 }")
    result = gbnc("apply", source, name, "-o", out)
    assert result.exit_code == 2 and words in result.stderr
    assert not out.exists()


def test_prune_writes_a_file_that_compiles_and_reports_its_true_cost(files):
    source, out = files(MACHINE + "scenario s { scale arc X2 -> X5 by 2 }\nquery kl(s)\n")
    result = gbnc("prune", source, "--max-kl", 1, "--keep-connected", "-o", out, "--format", "json")
    (record,) = json.loads(result.stdout)["results"]
    assert record["rows"] == [{"from": "X2", "to": "X5", "kl_alone": approx(0.5)}]
    assert record["value"] == approx(gbndsl.kl(gbndsl.load(source), gbndsl.load(out)).value)
    assert statements(out) == [line for line in MACHINE.splitlines() if "X2 -> X5" not in line]
    assert "there is no arc X2 -> X5" in result.stderr


def test_another_format_can_be_written_and_read(files, tmp_path):
    source, out = files(WEATHER)
    first = gbndsl.prune(source, 0, tmp_path / "out.bif")
    assert "network alone" in first.warnings[-1].message
    second = gbndsl.prune(tmp_path / "out.bif", 100, out)
    assert gbndsl.load(out).network.arcs == second.network.arcs == []
