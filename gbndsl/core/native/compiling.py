"""A kernel's Python source to object files that refer only to the C library and Python's C API."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import extending, types

from gbndsl.core.native import loading
from gbndsl.core.native.entry import entry_module
from gbndsl.core.native.signatures import ArrayShape, RecordShape, Shape, shapes_of

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
_registered: set[Callable[..., Any]] = set()


class BorrowedArray(types.Array):  # type: ignore[misc]
    """An argument's array, which the caller owns. Its slices are ordinary arrays with no owner."""

    def __init__(self, dtype: Any, axes: int) -> None:
        super().__init__(dtype, axes, "C", name=f"borrowed({dtype}, {axes}d)")


class _BorrowedModel(extending.models.ArrayModel):  # type: ignore[misc]
    def traverse(self, builder: Any) -> list[Any]:
        """No member's references are counted, which would take a sixth of the search's time."""
        return []


extending.register_model(BorrowedArray)(_BorrowedModel)


def object_files(
    function: Callable[..., Any], helpers: Mapping[Callable[..., Any], bool], sets: Iterable[str]
) -> dict[str, bytes]:
    """One for each of these instruction sets. `helpers` says whether each is inlined."""
    for helper in helpers.keys() - _registered:
        extending.register_jitable(forceinline=helpers[helper], **_OPTIONS)(helper)
        _registered.add(helper)
    arguments = tuple(map(_numba_type, shapes_of(function)))
    dispatcher = numba.njit(arguments, **_OPTIONS)(function)
    module = llvm.parse_assembly(_with_short_labels(dispatcher.inspect_llvm(arguments)))
    entry = entry_module(dispatcher.overloads[arguments])
    entry.triple, entry.data_layout = module.triple, module.data_layout
    module.link_in(llvm.parse_assembly(str(entry)))
    module.verify()
    _keep_only_entry(module)
    lacking = [name for name in _undefined(module) if name.startswith(("numba", "NRT", "_numba"))]
    if lacking:
        raise TypeError(f"the kernel {function.__name__} needs numba's runtime: {lacking}")
    machines = {name: loading.target_machine(loading.INSTRUCTION_SETS[name]) for name in sets}
    return {name: machine.emit_object(module.clone()) for name, machine in machines.items()}


def _numba_type(shape: Shape) -> Any:
    if isinstance(shape, ArrayShape):
        return BorrowedArray(numba.from_dtype(shape.dtype), shape.axes)
    if isinstance(shape, RecordShape):
        record = types.BaseTuple.from_types(list(map(_numba_type, shape.fields)), shape.record)
        return types.Optional(record) if shape.optional else record
    return {int: types.int64, float: types.float64, bool: types.boolean}[shape]


def _with_short_labels(text: str) -> str:
    """Inlining names blocks after their function's types, and LLVM reads only 1,024 characters."""
    numbers: dict[str, int] = {}
    return re.sub(
        r'(?m)(^"?|%"?)(_Z[\w.$]{500,})',
        lambda match: f"{match[1]}inlined.{numbers.setdefault(match[2], len(numbers))}",
        text,
    )


def _keep_only_entry(module: Any) -> None:
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != loading.ENTRY:
            each.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    options = llvm.create_pipeline_tuning_options()
    passes.run(module, llvm.create_pass_builder(loading.target_machine(""), options))


def _undefined(module: Any) -> list[str]:
    return [
        each.name for each in (*module.functions, *module.global_variables) if each.is_declaration
    ]
