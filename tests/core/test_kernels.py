"""When kernels are compiled, and that their cache never gives a wrong answer or an error."""

import gc
import importlib
import shutil
import sys
from typing import NamedTuple

import numpy as np
import pytest

import gbndsl
from gbndsl.core import kernels
from tests.support import SPECS


def test_a_program_that_keeps_asking_compiles_sooner(monkeypatch):
    monkeypatch.setattr(kernels.policy, "mode", "auto")
    network = gbndsl.load(SPECS / "machine.gbn").network
    for value in range(4):
        network.posterior({"X1": value})
        assert kernels.policy.should_compile(200_000) == (value == 3)
        kernels.policy.steps = 0


def _doubled(value):
    return 2 * value


def _run_afresh(value):
    return kernels.kernel(_doubled).sized(np.inf)(value)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernels.policy, "mode", "compiled")
    assert _run_afresh(2) == 4
    return tmp_path / "cache"


def test_a_second_run_loads_the_code_and_writes_nothing(cache):
    before = {path: path.stat().st_ino for path in cache.rglob("*.nb?")}
    assert _run_afresh(3) == 6
    assert (
        len(before) == 2 and {path: path.stat().st_ino for path in cache.rglob("*.nb?")} == before
    )


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_made_again(cache, suffix):
    (path,) = cache.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    assert _run_afresh(3) == 6
    assert path.stat().st_size > 40


def test_the_code_for_other_types_has_another_folder(cache):
    doubled = kernels.kernel(_doubled).sized(np.inf)
    assert (doubled(3), doubled(0.25), doubled(4)) == (6, 0.5, 8)
    assert len({path.parent for path in cache.rglob("*.nbc")}) == 2


def test_code_cached_under_the_name_of_other_types_is_not_run(cache):
    (whole,) = cache.rglob("*.nbc")
    _run_afresh(0.25)
    (real,) = set(cache.rglob("*.nbc")) - {whole}
    real.write_bytes(whole.read_bytes())
    assert _run_afresh(0.25) == 0.5


def test_an_index_that_cannot_be_written_is_done_without(cache):
    (index,) = cache.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert _run_afresh(3) == 6


def test_a_folder_that_cannot_be_made_is_done_without(cache):
    (versions,) = cache.glob("*/*")
    shutil.rmtree(versions)
    versions.touch()
    assert _run_afresh(3) == 6
    assert not list(cache.rglob("*.nb?"))


SOURCES = {
    "cached_constant": "STEP = 1",
    "cached_record": "from typing import NamedTuple\nclass Pair(NamedTuple): a: int; b: int",
    "cached_helper": """
from gbndsl.core.kernels import kernel_helper
from cached_constant import STEP
@kernel_helper
def moved(value): return value + STEP""",
    "cached_kernel": """
from gbndsl.core.kernels import kernel
from cached_helper import moved
from cached_record import Pair
@kernel
def run(pair: Pair): return moved(pair.a)""",
}


@pytest.mark.parametrize(
    ("old", "new", "answer"),
    [("+ STEP", "- STEP", 9), ("STEP = 1", "STEP = 5", 15), ("a: int; b", "b: int; a", 21)],
)
def test_an_edit_in_another_file_is_compiled_afresh(cache, monkeypatch, old, new, answer):
    monkeypatch.syspath_prepend(cache.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(new):
        for name, text in SOURCES.items():
            (cache.parent / f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        module = importlib.import_module("cached_kernel")
        try:
            return module.run.sized(np.inf)(module.Pair(10, 20))
        finally:
            for name in SOURCES:
                del sys.modules[name]

    assert (run(old), run(new)) == (11, answer)
    assert len(list(cache.rglob("cached_kernel*.nbc"))) == 1


class Record(NamedTuple):
    values: np.ndarray
    pair: tuple[np.ndarray, np.ndarray]
    absent: None
    scale: float


@kernels.kernel_helper
def _add_scaled(record, row):
    for at in range(len(row)):
        row[at] += record.scale * record.values[at] + record.pair[1][at]


@kernels.kernel
def _add_to_rows(record, rows):
    record, rows = kernels.borrowed((record, rows))
    for row in range(len(rows)):
        _add_scaled(record, rows[row])
    return rows[0].copy()


def test_borrowed_arrays_are_the_callers_own_and_are_not_kept(kernel_mode):
    values, whole = np.arange(3.0), np.zeros((2, 6))
    values.flags.writeable = False
    record = Record(values, (np.zeros(3), np.ones(3)), None, 2.0)
    first = _add_to_rows.sized(1)(record, whole[:, ::2])
    assert whole.tolist() == [[1, 0, 3, 0, 5, 0]] * 2
    gc.collect()  # the compiler's frames
    counts = sys.getrefcount(values), sys.getrefcount(whole)
    _add_to_rows.sized(1)(record, whole[:, ::2])
    assert (sys.getrefcount(values), sys.getrefcount(whole)) == counts
    assert first.tolist() == [1, 3, 5]
