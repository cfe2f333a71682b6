"""`python -m gbndsl.core.build` compiles every kernel of the package, into the package."""

from __future__ import annotations

import os
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from gbndsl.core.kernels import Kernel
from gbndsl.core.native import loading, store

_PACKAGE = Path(__file__).parents[1]
_MOST_WORKERS = 8  # each takes some 400 MB


def all_kernels() -> list[Kernel[..., Any]]:
    found = []
    for path in sorted(_PACKAGE.rglob("*.py")):
        if "\n@kernel\n" in path.read_text("utf-8"):
            name = ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
            found += [
                each
                for each in vars(import_module(name)).values()
                if isinstance(each, Kernel) and each.function.__module__ == name
            ]
    return found


def build() -> None:
    """Files that are up to date stay, and all others go."""
    kernels = all_kernels()
    wanted = {f"{k.stem}.{name}": k for k in kernels for name in loading.INSTRUCTION_SETS}
    for path in Path(store.BUILT).glob("*"):
        if path.name not in wanted:
            path.unlink()
    lacking = {each for name, each in wanted.items() if not store.read(store.BUILT, name)}
    # Neither the builder's settings nor its processor may shape the code.
    for name in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[name]
    processor = "x86-64-v3" if "avx2" in loading.INSTRUCTION_SETS else "generic"
    os.environ.update(NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="", NUMBA_DISABLE_INTEL_SVML="1")
    # The search's kernels come last by name, and take longest.
    functions = [each.function for each in reversed(kernels) if each in lacking]
    workers = min(os.cpu_count() or 1, _MOST_WORKERS)
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        for job in [pool.submit(_build_one, f.__module__, f.__name__) for f in functions]:
            job.result()


def _build_one(module: str, name: str) -> None:
    kernel = getattr(import_module(module), name)
    codes = kernel.compile()
    for code in codes.values():
        loading.load(name, code)  # what cannot be linked fails the build, not a user's run
    store.write(store.BUILT, kernel.stem, codes)


if __name__ == "__main__":
    build()
