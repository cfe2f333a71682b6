"""Loops written once as plain Python over arrays, and compiled when that repays loading numba.

Set GBNC_KERNELS to `compiled` or `interpreted` to force one mode.
"""

from __future__ import annotations

import os
import re
import sys
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numpy as np

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

# Loading numba takes as long as three million interpreted steps. A program that has asked a few
# questions will probably ask many more, so there it is loaded sooner.
_STEPS_WORTH_COMPILING = 3_000_000
_STEPS_WHEN_ASKED_OFTEN = 100_000
_FEW_QUESTIONS = 3
_COMPILER_FILES = ("kernels.py", "borrowed_arrays.py")  # an edit to one changes every kernel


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
_helpers: dict[Callable[..., Any], bool] = {}  # whether each is inlined
_registered: set[Callable[..., Any]] = set()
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
    """Mark a function that kernels call."""
    _helpers[function] = False
    return function


def inline_helper(function: Function) -> Function:
    """A `kernel_helper` that is compiled into each of its callers."""
    _helpers[function] = True
    return function


def borrowed(value: Value) -> Value:
    """A kernel's argument, or a tuple of them, with each array as a view that owns no memory.

    Each call of a helper counts references to the arrays that it is given, which can take a third
    of a kernel's time. These views have no count, and last only as long as the caller's arrays. So
    borrow nothing that the kernel made, and return nothing borrowed.
    """
    return value


def _compile(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """numba's own dispatcher picks the code for a call's types, and asks `Cached` for new ones."""
    import numba.core.compiler
    import numba.extending

    from gbndsl.core import borrowed_arrays

    borrowed_arrays.register(borrowed)
    backend = cast(Any, numba)
    for helper in _helpers.keys() - _registered:
        options = {"forceinline": _helpers[helper], "no_cfunc_wrapper": True}
        backend.extending.register_jitable(error_model="numpy", **options)(helper)
        _registered.add(helper)

    class Cached(backend.core.compiler.CompilerBase):  # type: ignore[misc, name-defined]
        def compile_extra(self, _: object) -> Any:
            types = tuple(self.state.args)
            result = _load_or_compile(backend, function, types).overloads[types]
            return result._replace(metadata=None)  # as from a cache: numba times it only once

    return cast("Callable[Arguments, Returned]", backend.njit(function, pipeline_class=Cached))


def _load_or_compile(numba: Any, function: Callable[..., Any], types: tuple[Any, ...]) -> Any:
    """A cache that is damaged, or cannot be written, costs only the time to compile again.

    Each version of a kernel's sources has a folder of its own, since numba notices an edit only
    in the kernel's own file. So has each signature, since numba numbers the files of a folder,
    and two runs at once could give one number to the code for different types.
    """
    import shutil
    from pathlib import Path

    options = {"nogil": True, "error_model": "numpy"}
    with suppress(RuntimeError):  # neither the install nor the home folder is writable
        usual = Path(numba.njit(function, cache=True).stats.cache_path)
        versions = usual / f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        own = [Path(__file__).with_name(name).read_bytes() for name in _COMPILER_FILES]
        version = versions / _checksum([*own, *sorted(_sources(function, set()))])
        folder = version / _checksum([repr(types).encode()])
        with suppress(OSError):
            for other in set(versions.iterdir()) - {version}:
                shutil.rmtree(other)
        for _ in range(2):
            users_choice, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
            try:
                compiled = numba.njit(function, cache=True, **options)
            finally:
                numba.config.CACHE_DIR = users_choice
            if not Path(compiled.stats.cache_path).is_relative_to(folder):
                break  # numba cannot write there, and has fallen back on a folder with no version
            with suppress(Exception):  # reading a damaged file can raise anything
                compiled.compile(types)
            if types in compiled.overloads:  # even if it could not be saved
                return compiled
            shutil.rmtree(folder, ignore_errors=True)
    return numba.njit(types, **options)(function)


def _sources(definition: Any, seen: set[Any]) -> set[bytes]:
    """The files of a kernel and of the helpers and records that it reaches, and their constants."""
    seen.add(definition)
    module = sys.modules[definition.__module__]
    with open(str(module.__file__), "rb") as file:
        found = {file.read()}
    names = re.findall(r"\w+", repr(definition.__annotations__))
    for name in [*names, *(() if isinstance(definition, type) else definition.__code__.co_names)]:
        value = vars(module).get(name)
        if isinstance(value, int | float | tuple | np.generic):
            found.add(f"{module.__name__}.{name} = {value!r}".encode())
        elif isinstance(value, FunctionType | type) and value not in seen:  # noqa: SIM102
            if value in _helpers or hasattr(value, "_fields"):
                found |= _sources(value, seen)
    return found


def _checksum(parts: list[bytes]) -> str:
    import hashlib

    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
