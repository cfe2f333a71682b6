"""Loops written once as plain Python over arrays, and compiled when that repays loading numba.

Set GBNC_KERNELS to `compiled` or `interpreted` to force one mode.
"""

from __future__ import annotations

import os
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numpy as np

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Function = TypeVar("Function", bound=Callable[..., Any])

# Loading numba takes as long as three million interpreted steps. A program that has asked a few
# questions will probably ask many more, so there it is loaded sooner.
_STEPS_WORTH_COMPILING = 3_000_000
_STEPS_WHEN_ASKED_OFTEN = 100_000
_FEW_QUESTIONS = 3


class _Policy:
    """Counts interpreted steps, so that many small calls end up compiled too."""

    def __init__(self) -> None:
        self.mode = os.environ.get("GBNC_KERNELS", "auto")
        self.steps = 0.0
        self.questions = 0  # counted by the Python API

    def should_compile(self, steps: float) -> bool:
        if self.mode in ("compiled", "interpreted"):
            return self.mode == "compiled"
        self.steps += steps
        often = self.questions > _FEW_QUESTIONS
        return self.steps > (_STEPS_WHEN_ASKED_OFTEN if often else _STEPS_WORTH_COMPILING)


policy = _Policy()
_unregistered_helpers: list[tuple[Callable[..., Any], dict[str, bool]]] = []
_preparing = allocate_lock()


class Kernel(Generic[Arguments, Returned]):
    """Call as `some_kernel.sized(steps)(arguments)`, with the steps that the call will take."""

    def __init__(self, function: Callable[Arguments, Returned]) -> None:
        self._function = function
        self._compiled: Callable[Arguments, Returned] | None = None

    def sized(self, steps: float) -> Callable[Arguments, Returned]:
        if not policy.should_compile(steps):
            return self._interpreted
        if self._compiled is None:
            with _preparing:  # threads must not each compile a copy of their own
                self._compiled = self._compiled or _compile(self._function)
        return self._compiled

    def _interpreted(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with np.errstate(all="ignore"):  # as silent as the compiled code
            return self._function(*args, **kwargs)


def kernel(function: Callable[Arguments, Returned]) -> Kernel[Arguments, Returned]:
    return Kernel(function)


def kernel_helper(function: Function) -> Function:
    """Mark a function that kernels call. It must sit in their file, or their cache goes stale."""
    _unregistered_helpers.append((function, {}))
    return function


def lean_helper(*, inline: bool = False) -> Callable[[Function], Function]:
    """A `kernel_helper` that makes no array, so a call need not count references to its own."""

    def mark(function: Function) -> Function:
        options = {"_nrt": False, "no_cfunc_wrapper": True, "forceinline": inline}
        _unregistered_helpers.append((function, options))
        return function

    return mark


class _ForgivingCache:
    """A cache that is damaged, or has no room, only costs the time to compile again."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, types: tuple[Any, ...], context: Any) -> Any:
        try:
            loaded = self._cache.load_overload(types, context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self._cache.flush()
            return None
        # Two runs at once can give one file name to the code for different types.
        return loaded if loaded and tuple(loaded.signature.args) == tuple(types) else None

    def save_overload(self, types: tuple[Any, ...], compiled: Any) -> None:
        with suppress(Exception):
            self._cache.save_overload(types, compiled)


def _compile(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    import numba.extending

    backend = cast(Any, numba)
    while _unregistered_helpers:
        helper, options = _unregistered_helpers.pop()
        backend.extending.register_jitable(error_model="numpy", **options)(helper)
    try:
        compiled = backend.njit(function, cache=True, nogil=True, error_model="numpy")
        if hasattr(compiled, "_cache"):  # NUMBA_DISABLE_JIT leaves a plain function
            compiled._cache = _ForgivingCache(compiled._cache)
    except RuntimeError:  # neither the install nor the home folder is writable
        compiled = backend.njit(function, nogil=True, error_model="numpy")
    return cast("Callable[Arguments, Returned]", compiled)
