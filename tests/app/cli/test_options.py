import os
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from gbndsl.app.cli.group import COMMANDS, cli

MODEL = """
node A [y, n] { 0.5, 0.5 }
node B [y, n] given A { y: 0.8, 0.2
  n: 0.2, 0.8 }
node C [y, n] given A { y: 0.8, 0.2
  n: 0.2, 0.8 }
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_an_option_given_twice_counts_twice_or_is_an_error(name):
    command = cli.get_command(click.Context(cli), name)
    for option in (each for each in command.params if isinstance(each, click.Option)):
        first, last = option.opts[0], option.opts[-1]
        words = [first, last] if option.is_flag else [first, "1", last, "2"]
        if option.multiple:
            parsed = command.make_context(name, words, resilient_parsing=True)
            assert list(map(str, parsed.params[option.name])) == ["1", "2"]
        else:
            result = CliRunner().invoke(cli, [name, *words])
            assert result.exit_code == 2
            assert f"{last} is given 2 times" in result.stderr


@pytest.mark.parametrize(("name", "out"), [("draw", "m.dot"), ("report", "m.html")])
def test_evidence_given_twice_counts_both(name, out, tmp_path):
    (tmp_path / "m.gbn").write_text(MODEL)
    words = [name, str(tmp_path / "m.gbn"), "-o", str(tmp_path / out)]
    result = CliRunner().invoke(cli, [*words, "--evidence", "B = y", "--evidence", "C = y"])
    assert result.exit_code == 0
    assert "94.1" in (tmp_path / out).read_text("utf-8")  # 0.64 / 0.68


def test_redirected_output_is_utf_8_whatever_the_locale(tmp_path):
    (tmp_path / "m.gbn").write_text('node "Größe→" { mean = 0, sd = 1 }', "utf-8")

    def run(question):
        words = [sys.executable, "-m", "gbndsl", "query", str(tmp_path / "m.gbn"), question]
        environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
        return subprocess.run(words, env=environment, capture_output=True)

    assert "Größe→".encode() in run("posterior()").stdout
    assert "Größe→".encode() in run('mean("Größe")').stderr
