"""Loops written once as plain Python over arrays, and run as machine code.

A kernel is compiled for the types in its annotations when the package is built, or on its first
call if its source has changed since. `GBNC_KERNELS=interpreted` runs the Python itself.
"""

from __future__ import annotations

import os
import warnings
from _thread import allocate_lock
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from gbndsl.core.native import loading, store

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Function = TypeVar("Function", bound=Callable[..., Any])

interpreted = os.environ.get("GBNC_KERNELS") == "interpreted"
_helpers: dict[Callable[..., Any], bool] = {}  # whether each is inlined
_checksums: dict[Callable[..., Any], bytes] = {}
_preparing = allocate_lock()
if hasattr(os, "register_at_fork"):  # a child has no thread that would finish, and release it
    os.register_at_fork(
        before=_preparing.acquire,
        after_in_parent=_preparing.release,
        after_in_child=_preparing.release,
    )


class Kernel(Generic[Arguments, Returned]):
    """Takes positional arguments, and runs without the GIL."""

    def __init__(self, function: Callable[Arguments, Returned]) -> None:
        self.function = function
        self._code: Callable[..., Any] | None = None

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        code = self._interpret if interpreted else self._code or self._load()
        result: Returned = code(*args, **kwargs)
        return self._recover(code, args, result) if isinstance(result, bytes) else result

    @property
    def stem(self) -> str:
        """How the names of its object files begin."""
        return store.stem_of(self.function, _checksums)

    def compile(self, sets: Iterable[str] = loading.INSTRUCTION_SETS) -> dict[str, bytes]:
        from gbndsl.core.native.compiling import object_files

        return object_files(self.function, _helpers, sets)

    def _interpret(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with np.errstate(all="ignore"):  # as silent as the compiled code
            return self.function(*args, **kwargs)

    def _load(self) -> Callable[..., Any]:
        with _preparing:  # threads must not each compile a copy of their own
            if self._code is None:
                try:
                    self._code = loading.load(self.function.__name__, self._object_file())
                except (ImportError, PermissionError) as error:
                    problem = f"gbndsl's kernels are interpreted, which is far slower: {error}"
                    warnings.warn(problem, RuntimeWarning, stacklevel=1)
                    self._code = self._interpret
            return self._code

    def _object_file(self) -> bytes:
        stem, instructions = self.stem, loading.instruction_set()
        name = f"{stem}.{instructions}"
        if code := store.read(store.BUILT, name) or store.read(store.cache_folder(), name):
            return code
        codes = self.compile([instructions])
        store.remember(stem, codes)
        return codes[instructions]

    def _recover(self, code: Callable[..., Any], args: tuple[Any, ...], failure: bytes) -> Returned:
        """Arrays that are strided, or of a narrower type, are passed again as copies."""
        from gbndsl.core.native.signatures import conformed, shapes_of

        if not failure:
            copies: list[tuple[Any, Any]] = []
            pairs = zip(args, shapes_of(self.function), strict=True)
            result: Returned = code(*[conformed(value, shape, copies) for value, shape in pairs])
            for original, copy in copies:
                if not np.array_equal(original, copy, equal_nan=True):
                    original[...] = copy
            if not isinstance(result, bytes):
                return result
            failure = result
        if b"MemoryError" in failure:
            raise MemoryError
        raise ValueError(f"the kernel {self.function.__name__} failed: {failure!r}")


def kernel(function: Callable[Arguments, Returned]) -> Kernel[Arguments, Returned]:
    return Kernel(_noted(function))


def kernel_helper(function: Function) -> Function:
    """Mark a function that kernels call."""
    _helpers[function] = False
    return _noted(function)


def inline_helper(function: Function) -> Function:
    """A `kernel_helper` that is compiled into each of its callers."""
    _helpers[function] = True
    return _noted(function)


def _noted(function: Function) -> Function:
    """The file is read now, since by the first call it may no longer hold this function."""
    _checksums[function] = store.file_checksum(function.__globals__["__file__"])
    return function
