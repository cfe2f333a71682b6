"""The real process, among full disks, closed streams, signals and a damaged cache."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from gbndsl.core import kernels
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


def _doubled(value):
    return 2 * value


def _run_afresh(value):
    return kernels.kernel(_doubled).sized(np.inf)(value)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernels.policy, "mode", "compiled")
    assert (_run_afresh(2), _run_afresh(0.25)) == (4, 0.5)
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_made_again(cache, suffix):
    path = min(cache.rglob(f"*.{suffix}"))
    path.write_bytes(path.read_bytes()[:40])
    assert _run_afresh(3) == 6
    assert path.stat().st_size > 40


def test_code_cached_under_the_name_of_other_types_is_not_run(cache):
    whole, real = sorted(cache.rglob("*.nbc"))
    real.write_bytes(whole.read_bytes())
    assert _run_afresh(0.25) == 0.5


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    (index,) = cache.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert _run_afresh(3) == 6
