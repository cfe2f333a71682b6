"""The shipped action and hooks, run as their hosts would run them."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support import ROOT, gbnc

MODEL = "node A { mean = 0, sd = 1 }\n"


def test_the_action_gates_and_writes_a_summary(repo, tmp_path):
    repo.commit({"my models/a.gbn": MODEL})
    repo.edit("my models/a.gbn", "mean = 0", "mean = 2")
    (tmp_path / "gbnc").mkdir()
    (tmp_path / "gbnc/bin").symlink_to(Path(sys.executable).parent)
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    inputs = {"AGAINST": "main", "MAX_KL": "1", "PATHS": "my models\n", "STRICT": "false"}
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    assert inputs.keys() == step["env"].keys()
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", step["run"]],
        env=os.environ | inputs | runner,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "::error file=my models/a.gbn,line=1," in done.stdout
    assert "2 nats" in (tmp_path / "summary").read_text("utf-8")


def test_the_hooks_pass_a_clean_tree_and_stop_a_large_edit(repo):
    repo.commit({"a.gbn": MODEL + "assert drift() < 1\n"})

    def statuses():
        for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text()):
            files = ["a.gbn"] * hook.get("pass_filenames", True)
            yield gbnc(*shlex.split(hook["entry"])[1:], *hook.get("args", []), *files).exit_code

    assert list(statuses()) == [0, 0, 0]
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    assert list(statuses()) == [0, 0, 1]
