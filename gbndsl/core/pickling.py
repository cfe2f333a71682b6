"""What lets objects be pickled and copied. Nothing here, or elsewhere, reads a pickle."""

from __future__ import annotations

import copyreg
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any


class Uncached:
    """Pickles and copies without the values of its cached properties."""

    def __getstate__(self) -> dict[str, Any]:
        kind = type(self)
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(kind, name, None), cached_property)
        }


class ReadOnly(Uncached):
    """Its arrays stay read-only in a copy, where numpy would make them writable."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for value in state.values():
            for part in value if isinstance(value, tuple) else (value,):
                if hasattr(part, "setflags"):
                    part.setflags(write=False)


def _read_only(items: Mapping[Any, Any]) -> MappingProxyType[Any, Any]:
    return MappingProxyType(items)


# Records have read-only mappings as defaults, and Python has no way of its own to pickle one.
copyreg.pickle(MappingProxyType, lambda proxy: (_read_only, (dict(proxy),)))
