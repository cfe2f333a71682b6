"""The types that a kernel is compiled for, which its annotations give."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import NoneType
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_origin, get_type_hints

import numpy as np


class ArrayShape(NamedTuple):
    dtype: np.dtype[Any]
    axes: int


class RecordShape(NamedTuple):
    record: Any  # a NamedTuple class
    fields: tuple[Shape, ...]
    optional: bool


Shape: TypeAlias = ArrayShape | RecordShape | type[int] | type[float] | type[bool]


def shapes_of(definition: Callable[..., Any]) -> tuple[Shape, ...]:
    """Of a function's arguments, or a record's fields."""
    hints = get_type_hints(definition, include_extras=True)
    return tuple(
        _shape(hint, f"{name} of {definition.__name__}")
        for name, hint in hints.items()
        if name != "return"
    )


def _shape(hint: Any, place: str) -> Shape:
    array, axes = get_args(hint) if get_origin(hint) is Annotated else (hint, 1)
    if get_origin(array) is np.ndarray:
        (item,) = get_args(get_args(array)[1])
        if item is not Any:
            return ArrayShape(np.dtype(item), axes)
    if hint in (int, float, bool):
        return hint  # type: ignore[no-any-return]
    optional = get_args(hint)[1:] == (NoneType,)
    record = get_args(hint)[0] if optional else hint
    if hasattr(record, "_fields"):
        return RecordShape(record, shapes_of(record), optional)
    raise TypeError(f"{place} must be a number, an array of one type, or a NamedTuple of those")


def conformed(value: Any, shape: Shape, copies: list[tuple[Any, Any]]) -> Any:
    """`value` with its arrays contiguous and of the declared types.

    `copies` gains each array that had to be copied, with its copy.
    """
    if isinstance(shape, RecordShape):
        if value is None and shape.optional:
            return None
        pairs = zip(value, shape.fields, strict=True)
        return tuple(conformed(field, its_shape, copies) for field, its_shape in pairs)
    if not isinstance(shape, ArrayShape):
        return operator.index(value) if shape is int else shape(value)
    if value.ndim != shape.axes:
        raise TypeError(f"an array has {value.ndim} axes, and its annotation says {shape.axes}")
    if value.dtype == shape.dtype and value.flags.c_contiguous and value.flags.aligned:
        return value.view(shape.dtype)
    copies.append((value, value.astype(shape.dtype, order="C", casting="safe")))
    return copies[-1][1]
