"""Runs every example in the manual, each page in its own scratch folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gbndsl
from gbndsl.core.diagnostics import SourceText
from gbndsl.syntax.parser import parse
from tests.support import ROOT, SPECS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w+) ?([^\n]*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
GIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


def run_console(block):
    environment = {
        **os.environ,
        **GIT_IDENTITY,
        "GIT_CONFIG_GLOBAL": os.devnull,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, expected = re.split(r"(?<!\\)\n", step, maxsplit=1)
        done = subprocess.run(
            ["bash", "-c", command],
            env=environment,
            encoding="utf-8",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        status = re.search(r"# exits (\d+)$", command)
        assert done.returncode == (int(status[1]) if status else 0), f"{command}\n{done.stdout}"
        pattern = "".join(
            r"(?:.*\n)*?" if line.strip() == "..." else re.escape(line.rstrip()) + "\n"
            for line in expected.rstrip().splitlines()
        )
        printed = "".join(line.rstrip() + "\n" for line in done.stdout.rstrip().splitlines())
        assert re.fullmatch(pattern, printed), f"{command} printed:\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_do_what_the_page_says(page, tmp_path, monkeypatch):
    shutil.copytree(SPECS, tmp_path / "specs")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, option, block in FENCE.findall(page.read_text("utf-8")):
        if option.startswith("file="):
            path = Path(option.removeprefix("file="))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block, "utf-8")
        elif language == "gbn" and option == "fragment":
            assert not parse(SourceText(page.name, block)).diagnostics
        elif language == "gbn":
            assert len(gbndsl.loads(block).network) > 0
        elif language == "console":
            run_console(block)
        elif language == "python":
            exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []
