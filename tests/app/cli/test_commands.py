"""The command as a shell sees it."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

from gbndsl.app.cli.group import COMMANDS
from tests.support import CORPUS, SPECS, expected_values, gbnc, needs_corpus

PROCESS = [sys.executable, "-m", "gbndsl"]
SCENARIO = str(SPECS / "scenario.gbn")


def results_of(*arguments):
    done = gbnc(*arguments, "--format", "json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)["results"]


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.gbn")), ids=lambda path: path.name)
def test_each_example_holds_and_is_laid_out_canonically(path):
    assert results_of("run", path)
    assert gbnc("fmt", "--check", path).exit_code == 0


def test_the_published_discrete_values_come_out():
    mpe, best, *_ = results_of("run", SPECS / "chest_clinic.gbn")
    assert (mpe["value"], set(mpe["assignment"].values())) == (approx(0.385720194), {"no"})
    assert (best["value"], best["assignment"]["Smoker"]) == (approx(0.507389568), "yes")
    rows = results_of("run", SPECS / "cow.gbn")[1]["rows"]
    assert sorted(row["suggested"] for row in rows) == approx(
        [0.046282517, 0.755940912, 0.99669147]
    )


def test_a_file_with_no_query_gets_an_overview():
    expressions = [each["expression"] for each in results_of("run", SPECS / "machine.gbn")]
    assert expressions == ["posterior()", "posterior(| worn)"]


def test_one_question_that_cannot_be_answered_does_not_hide_the_others():
    impossible = "P(Asia = yes | Either = no, Cancer = yes)"
    done = gbnc("query", SPECS / "chest_clinic.gbn", impossible, "P(Asai = yes)", "P(Asia = yes)")
    assert (done.exit_code, done.stdout) == (2, "P(Asia = yes) = 0.01\n")
    assert "impossible" in done.stderr and "did you mean Asia?" in done.stderr


def test_compile_saves_arrays_that_give_sigma(tmp_path):
    assert gbnc("compile", SCENARIO, "--sigma", "-o", tmp_path / "m.npz").exit_code == 0
    arrays = np.load(tmp_path / "m.npz")
    paths = np.linalg.inv(np.eye(7) - arrays["B"])
    assert arrays["order"].tolist() == [f"X{number}" for number in range(1, 8)]
    assert arrays["mu"].tolist() == [1, 3, 2, 1, 4, 5, 8]
    assert arrays["Sigma"] == approx(paths.T @ np.diag(arrays["D"]) @ paths)
    assert np.diag(arrays["Sigma"]) == approx([1, 1, 2, 6, 10, 97, 99])
    assert results_of("compile", SCENARIO)[0]["B"] == arrays["B"].tolist()


def test_convert_does_not_overwrite_its_own_input(tmp_path):
    path = tmp_path / "model.gbn"
    path.write_text("node A { mean = 0, sd = 1 } # kept")
    assert gbnc("convert", path, path).exit_code == 2
    assert path.read_text().endswith("# kept")


@needs_corpus
@pytest.mark.parametrize("expected", expected_values("gaussian"))
def test_published_networks_convert_and_give_their_reference_values(expected, tmp_path):
    assert gbnc("convert", CORPUS / expected["files"][1], tmp_path / "model.gbn").exit_code == 0
    observed = ", ".join(f'"{name}" = {value!r}' for name, value in expected["evidence"].items())
    lines = ['import "model.gbn"', f"evidence e {{ {observed} }}"]
    lines += ["query posterior()", "query posterior(| e)", "query log_evidence(e)"]
    spellings = {
        "remove_arc": 'remove arc "{parent}" -> "{child}"',
        "set_coefficient": 'set arc "{parent}" -> "{child}" = {coefficient!r}',
        "add_arc": 'add arc "{parent}" -> "{child}" = {coefficient!r}',
        "reverse_arc": 'reverse arc "{parent}" -> "{child}"',
        "set_variance": 'set variance "{node}" = {variance!r}',
    }
    for edit in (each["edit"] for each in expected["edits"]):
        lines += [f"scenario {edit['op']} {{ {spellings[edit['op']].format(**edit)} }}"]
        lines += [f"query kl({edit['op']})"]
    (tmp_path / "s.gbn").write_text("\n".join(lines), "utf-8")
    prior, posterior, *numbers = results_of("run", tmp_path / "s.gbn")
    tolerance = {"rel": expected["tolerance"]["relative"], "abs": expected["tolerance"]["absolute"]}
    for result, key in ((prior, "marginals"), (posterior, "posterior")):
        assert result["nodes"] == {
            n: approx(each, **tolerance) for n, each in expected[key].items()
        }
    wanted = [expected["log_density_evidence"], *(each["kl"] for each in expected["edits"])]
    assert [each["value"] for each in numbers] == approx(wanted, **tolerance)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example(name):
    assert f"  gbnc {name}" in gbnc(name, "--help").stdout.partition("Example")[2]


def test_a_misspelt_command_or_file_gets_a_suggestion():
    assert "did you mean check?" in gbnc("chekc").stderr
    assert "did you mean scenario.gbn?" in gbnc("run", SPECS / "scenaro.gbn").stderr


def test_the_shell_completes_commands():
    words = {"_GBNC_COMPLETE": "bash_complete", "COMP_WORDS": "gbnc co", "COMP_CWORD": "1"}
    done = subprocess.run(PROCESS, env=os.environ | words, capture_output=True, text=True)
    assert done.stdout.split() == ["plain,compile", "plain,convert"]


def test_a_small_run_loads_nothing_heavy_and_has_no_colour_in_a_pipe():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROCESS[1:], "run", SCENARIO],
        capture_output=True,
        text=True,
    )
    loaded = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded and not loaded & {"scipy", "numba", "polars", "rich", "lark"}
    assert "PASS" in done.stdout and "\x1b" not in done.stdout


def test_a_terminal_gets_colour(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    screen, terminal = pty.openpty()
    subprocess.run([*PROCESS, "query", SCENARIO, "mean(X1) > 0"], stdout=terminal, check=True)
    assert b"\x1b[32m" in os.read(screen, 1000)


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROCESS, "run", SCENARIO], stdout=writer, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_an_error_and_not_a_verdict():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PROCESS, "run", SCENARIO], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr.startswith(b"error: cannot use the output: No space left on device\n")
