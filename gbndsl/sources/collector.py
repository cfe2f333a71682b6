"""Keeping Python's cycle collector out of the way while a large file is read."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 10_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """What a reader builds is not garbage, yet the collector would walk it again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()  # there and back files them as old, without a walk
                gc.unfreeze()
            gc.enable()
