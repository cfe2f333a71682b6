import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import gbnc


class Repo:
    """A real repository whose work tree is the current folder."""

    def __init__(self, top):
        self.top = top
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", "-C", self.top, *identity, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def write(self, files):
        for name, text in files.items():
            path = self.top / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")

    def edit(self, name, old, new):
        text = (self.top / name).read_text("utf-8")
        assert old in text
        self.write({name: text.replace(old, new)})

    def append(self, name, line):
        self.write({name: (self.top / name).read_text("utf-8") + line + "\n"})

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")

    def gate(self, *options, status, against="main"):
        """The JSON of each gated file, by path."""
        done = gbnc("diff", "--against", against, "--format", "json", *options)
        assert done.exit_code == status, done.output
        report = json.loads(done.stdout)
        assert report["passed"] is (status == 0)
        return {Path(file["path"]).as_posix(): file for file in report["files"]}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    top = tmp_path / "work tree"
    top.mkdir()
    monkeypatch.chdir(top)
    return Repo(top)


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """The JSON of `gbnc diff` on two texts."""
    monkeypatch.chdir(tmp_path)

    def run(old, new, *options, status=0):
        Path("old.gbn").write_text(old, "utf-8")
        Path("new.gbn").write_text(new, "utf-8")
        done = gbnc("diff", "old.gbn", "new.gbn", "--format", "json", *options)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout)["files"][0]

    return run


@pytest.fixture
def start(repo):
    """Commits these files to main, and begins the branch `work`."""

    def run(files):
        repo.commit(files)
        repo.git("switch", "-q", "-c", "work")

    return run
