"""The real process, among full disks, closed streams, signals and a damaged cache."""

import signal
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--help >/dev/full", 2, "hint: check that the place it goes to is writable"),
        ("fmt --check specs/cow.gbn >/dev/full", 2, "No space left on device"),
        ("check missing.gbn 2>/dev/full", 2, ""),
        ("fmt - <&- >&- 2>&-", 0, ""),
    ],
)
def test_a_broken_stream_is_never_taken_for_a_failed_limit(arguments, status, message):
    line = f'"$0" -m gbndsl {arguments}'
    done = subprocess.run(
        ["sh", "-c", line, sys.executable], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def test_a_killed_writer_leaves_the_old_file_whole(tmp_path):
    script = (
        "import os, signal, sys; from gbndsl.core.writing import replacing\n"
        "with replacing(sys.argv[1]) as file:\n"
        "    file.write(bytes(10**5)); os.kill(os.getpid(), signal.SIGTERM)"
    )
    (tmp_path / "old").write_text("whole")
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "old"], cwd=ROOT)
    assert done.returncode == -signal.SIGTERM
    assert (tmp_path / "old").read_text() == "whole"
