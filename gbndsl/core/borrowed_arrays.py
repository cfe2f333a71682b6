"""How numba compiles `kernels.borrowed`. Only compiling a kernel imports this."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba.extending

types, extending = cast(Any, numba).types, cast(Any, numba.extending)


class BorrowedArray(types.Array):  # type: ignore[misc, name-defined]
    """An array with no owner. Its slices are ordinary arrays, with no owner either."""

    def __init__(self, array: Any) -> None:
        name, readonly = f"borrowed {array}", not array.mutable
        super().__init__(array.dtype, array.ndim, array.layout, readonly, name, array.aligned)


class _BorrowedModel(extending.models.ArrayModel):  # type: ignore[misc, name-defined]
    def traverse(self, builder: Any) -> list[Any]:
        """No member is counted, which spares each call even the test for an owner."""
        return []


def _borrowed_type(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        record = getattr(kind, "instance_class", None)
        return types.BaseTuple.from_types(list(map(_borrowed_type, kind)), record)
    return BorrowedArray(kind) if isinstance(kind, types.Array) else kind


def _without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        owner = context.data_model_manager[kind].get_field_position("meminfo")
        return builder.insert_value(value, value.type.elements[owner](None), owner)
    if isinstance(kind, types.BaseTuple):
        for at, member in enumerate(kind):
            part = _without_owners(context, builder, member, builder.extract_value(value, at))
            value = builder.insert_value(value, part, at)
    return value


def _typer(context: Any) -> Callable[[Any], Any]:
    return lambda value: _borrowed_type(value)


def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _without_owners(context, builder, signature.args[0], arguments[0])


@cache
def register(borrowed: Callable[[Any], Any]) -> None:
    extending.register_model(BorrowedArray)(_BorrowedModel)
    extending.type_callable(borrowed)(_typer)
    extending.lower_builtin(borrowed, types.Any)(_lower)
