"""Paths and helpers that tests of several layers share."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

ROOT = Path(__file__).parent.parent
SPECS = ROOT / "specs"
CORPUS = ROOT.parent / "shared" / "corpus"

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is not beside the clone")


def expected_values(kind):
    """One pytest parameter for each reference file of this kind; none without the corpus."""
    paths = sorted((CORPUS / "expected" / kind).glob("*.json"))
    return [pytest.param(json.loads(path.read_text("utf-8")), id=path.stem) for path in paths]


def gbnc(*arguments):
    """Run the command in this process. The result has exit_code, stdout and stderr."""
    from gbndsl.app.cli.group import cli

    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def calls_during(work):
    """How often each Python function ran, by its code: a measure of work that needs no clock."""
    counts, earlier = Counter(), sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and counts.update([frame.f_code]))
    try:
        work()
    finally:
        sys.setprofile(earlier)
    return counts
