"""Kernels that call helpers in other files."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Callable

from gbndsl.core.kernels import Arguments, Kernel, Returned, kernel


def kernel_using(
    *helpers: Callable[..., object],
) -> Callable[[Callable[Arguments, Returned]], Kernel[Arguments, Returned]]:
    """Like `kernel`, given one helper from each other file that the kernel reaches.

    numba watches only a kernel's own file, and names its cache after the function. With a
    checksum of the other files in that name, an edit to any of them is compiled afresh.
    """

    def decorate(function: Callable[Arguments, Returned]) -> Kernel[Arguments, Returned]:
        checksum = 0
        for helper in helpers:
            with open(str(sys.modules[helper.__module__].__file__), "rb") as file:
                checksum = zlib.crc32(file.read(), checksum)
        function.__qualname__ += f"_{checksum:08x}"
        return kernel(function)

    return decorate
