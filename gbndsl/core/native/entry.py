"""The LLVM code around a compiled kernel that makes it a function of Python's stable C API.

    PyObject *entry(PyObject *numpy_empty, PyObject *arguments)

It returns the kernel's result or, for a failure, bytes: none if an argument is not of the declared
type, and otherwise numba's description of the exception.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gbndsl.core.native.loading import ENTRY

_BYTE, _INT, _WORD, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_POINTER, _VOID = _BYTE.as_pointer(), ir.VoidType()
# Py_buffer: buf, obj, len, itemsize, readonly, ndim, format, shape, strides, suboffsets, internal
_BUFFER = ir.LiteralStructType(
    [_POINTER, _POINTER, _WORD, _WORD, _INT, _INT, _POINTER, _WORD.as_pointer(), *[_POINTER] * 3]
)
_DATA, _AXES, _FORMAT, _SHAPE = 0, 5, 6, 7
_C_CONTIGUOUS, _WITH_FORMAT = 0x38, 0x4
# numba's MemInfo: references, destructor, its argument, data, size
_OWNER = ir.LiteralStructType([_WORD, _POINTER, _POINTER, _POINTER, _WORD])
_OWNER_BYTES, _ALIGNMENT = 40, 64


def entry_module(compiled: Any) -> Any:
    """`compiled` is numba's result for the kernel's one signature."""
    module = ir.Module()
    _define_allocator(module)
    _define_counting(module)
    _Entry(module, compiled.target_context).define(compiled)
    return module


def _function(module: Any, name: str, result: Any, *arguments: Any) -> Any:
    function = ir.Function(module, ir.FunctionType(result, arguments), name)
    return ir.IRBuilder(function.append_basic_block())


def _call(builder: Any, name: str, result: Any, *arguments: Any, fixed: int | None = None) -> Any:
    """A function of C or Python; a variadic one has `fixed` arguments before the rest."""
    kinds = [each.type for each in arguments[:fixed]]
    kind = ir.FunctionType(result, kinds, var_arg=fixed is not None)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _define_allocator(module: Any) -> None:
    """What numba's runtime does for `np.empty`: one block holds the count and the data."""
    for name, alignment in ("NRT_MemInfo_alloc", []), ("NRT_MemInfo_alloc_aligned", [_INT]):
        builder = _function(module, name, _POINTER, _WORD, *alignment)
        size, null = builder.function.args[0], _POINTER(None)
        room = builder.add(size, _WORD(_OWNER_BYTES + _ALIGNMENT))
        block = _call(builder, "malloc", _POINTER, room)
        with builder.if_then(cgutils.is_not_null(builder, block)):
            short = builder.sub(_WORD(-_OWNER_BYTES), builder.ptrtoint(block, _WORD))
            padding = builder.and_(short, _WORD(_ALIGNMENT - 1))
            data = builder.gep(block, [builder.add(padding, _WORD(_OWNER_BYTES))])
            owner = cgutils.pack_struct(builder, [_WORD(1), null, null, data, size])
            builder.store(owner, builder.bitcast(block, _OWNER.as_pointer()))
        builder.ret(block)

    builder = _function(module, "NRT_Allocate", _POINTER, _WORD)
    builder.ret(_call(builder, "malloc", _POINTER, *builder.function.args))
    for name in "NRT_Free", "NRT_MemInfo_call_dtor":
        builder = _function(module, name, _VOID, _POINTER)
        _call(builder, "free", _VOID, *builder.function.args)
        builder.ret_void()


def _define_counting(module: Any) -> None:
    """A kernel's own arrays never leave its thread, so their counts need not be atomic."""
    for name, step in ("NRT_incref", 1), ("NRT_decref", -1):
        builder = _function(module, name, _VOID, _POINTER)
        (block,) = builder.function.args
        with builder.if_then(cgutils.is_not_null(builder, block)):
            place = builder.bitcast(block, _WORD.as_pointer())
            count = builder.add(builder.load(place), _WORD(step))
            builder.store(count, place)
            with builder.if_then(cgutils.is_null(builder, count)):
                _call(builder, "free", _VOID, block)
        builder.ret_void()


class _Entry:
    def __init__(self, module: Any, context: Any) -> None:
        self._context = context
        self._builder = _function(module, ENTRY, _POINTER, _POINTER, _POINTER)
        self._view = self._builder.alloca(_BUFFER)
        self._mismatch = self._builder.append_basic_block()
        with self._builder.goto_block(self._mismatch):
            self._call("PyErr_Clear", _VOID)
            self._fail(_POINTER(None), _WORD(0))

    def define(self, compiled: Any) -> None:
        builder, signature = self._builder, compiled.signature
        arguments = self._read_fields(builder.function.args[1], signature.args)
        kernel = self._context.declare_function(builder.module, compiled.fndesc)
        thread = self._call("PyEval_SaveThread", _POINTER)
        status, result = self._context.call_conv.call_function(
            builder, kernel, signature.return_type, signature.args, arguments, attrs=("noinline",)
        )
        self._call("PyEval_RestoreThread", _VOID, thread)
        with builder.if_then(status.is_error):
            exception = builder.load(status.excinfoptr)
            size = builder.zext(builder.extract_value(exception, 1), _WORD)
            self._fail(builder.extract_value(exception, 0), size)
        builder.ret(self._object(result, signature.return_type))

    def _call(self, name: str, result: Any, *arguments: Any, fixed: int | None = None) -> Any:
        return _call(self._builder, name, result, *arguments, fixed=fixed)

    def _fail(self, data: Any, size: Any) -> None:
        self._builder.ret(self._call("PyBytes_FromStringAndSize", _POINTER, data, size))

    def _require(self, condition: Any) -> None:
        passed = self._builder.append_basic_block()
        self._builder.cbranch(condition, passed, self._mismatch)
        self._builder.position_at_end(passed)

    def _equal(self, value: Any, number: int) -> Any:
        return self._builder.icmp_signed("==", value, value.type(number))

    def _text(self, text: str) -> Any:
        return self._context.insert_const_string(self._builder.module, text)

    def _viewed(self, field: int) -> Any:
        return self._builder.load(cgutils.gep_inbounds(self._builder, self._view, 0, field))

    def _read_fields(self, source: Any, kinds: Any) -> list[Any]:
        self._require(self._equal(self._call("PyTuple_Size", _WORD, source), len(kinds)))
        return [
            self._read(self._call("PyTuple_GetItem", _POINTER, source, _WORD(at)), kind)
            for at, kind in enumerate(kinds)
        ]

    def _read(self, source: Any, kind: Any) -> Any:
        builder, context = self._builder, self._context
        if isinstance(kind, types.Array):
            return self._read_array(source, kind)
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, self._read_fields(source, kind.types))
        if isinstance(kind, types.Optional):
            slot = cgutils.alloca_once_value(
                builder, context.make_optional_none(builder, kind.type)
            )
            none = self._built("")
            self._call("Py_DecRef", _VOID, none)
            with builder.if_then(builder.icmp_unsigned("!=", source, none)):
                value = self._read(source, kind.type)
                builder.store(context.make_optional_value(builder, kind.type, value), slot)
            return builder.load(slot)
        if kind == types.boolean:
            value = builder.not_(self._equal(self._call("PyObject_IsTrue", _INT, source), 0))
        elif kind == types.int64:
            value = self._call("PyLong_AsLongLong", _WORD, source)
        else:
            value = self._call("PyFloat_AsDouble", _DOUBLE, source)
        self._require(cgutils.is_null(builder, self._call("PyErr_Occurred", _POINTER)))
        return value

    def _read_array(self, source: Any, kind: Any) -> Any:
        """The view is released at once: the caller's tuple keeps the array, and so its data."""
        builder, dtype = self._builder, np.dtype(str(kind.dtype))
        flags = _INT(_C_CONTIGUOUS | _WITH_FORMAT)
        self._require(
            self._equal(self._call("PyObject_GetBuffer", _INT, source, self._view, flags), 0)
        )
        # The format of swapped or unaligned items starts with a sign instead of their letter.
        letter, fits = builder.load(self._viewed(_FORMAT)), cgutils.false_bit
        for each in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]:
            if np.dtype(each) == dtype:
                fits = builder.or_(fits, self._equal(letter, ord(each)))
        fits = builder.and_(fits, self._equal(self._viewed(_AXES), kind.ndim))
        with builder.if_then(builder.not_(fits)):
            self._call("PyBuffer_Release", _VOID, self._view)
            builder.branch(self._mismatch)
        lengths, data = self._viewed(_SHAPE), self._viewed(_DATA)
        shape = [builder.load(builder.gep(lengths, [_WORD(axis)])) for axis in range(kind.ndim)]
        self._call("PyBuffer_Release", _VOID, self._view)
        strides = [_WORD(dtype.itemsize)]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        slot = cgutils.alloca_once(builder, self._context.get_value_type(kind))
        array = self._context.make_array(kind)(self._context, builder, ref=slot)
        data = builder.bitcast(data, array.data.type)
        self._context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return builder.load(slot)

    def _built(self, layout: str, *values: Any) -> Any:
        return self._call("Py_BuildValue", _POINTER, self._text(layout), *values, fixed=1)

    def _object(self, value: Any, kind: Any) -> Any:
        """A new Python object, or null with an exception set."""
        builder, context = self._builder, self._context
        if kind == types.none:
            return self._built("")
        if isinstance(kind, types.Boolean):
            return self._call("PyBool_FromLong", _POINTER, builder.zext(value, _WORD))
        if isinstance(kind, types.Integer):
            return self._built("L", context.cast(builder, value, kind, types.int64))
        if kind == types.float64:
            return self._built("d", value)
        if isinstance(kind, types.Tuple | types.UniTuple):
            parts = map(self._object, cgutils.unpack_tuple(builder, value), kind.types)
            return self._built(f"({'N' * len(kind)})", *parts)
        if isinstance(kind, types.Array) and kind.layout == "C":
            return self._copied(value, kind)
        raise TypeError(f"a kernel returns numbers, contiguous arrays and tuples, not {kind}")

    def _copied(self, value: Any, kind: Any) -> Any:
        builder, context = self._builder, self._context
        array = context.make_array(kind)(context, builder, value)
        made = cgutils.alloca_once_value(builder, _POINTER(None))
        with builder.if_then(cgutils.is_null(builder, self._call("PyErr_Occurred", _POINTER))):
            empty, layout = builder.function.args[0], self._text(f"({'L' * kind.ndim})s")
            given = *cgutils.unpack_tuple(builder, array.shape), self._text(str(kind.dtype))
            copy = self._call("PyObject_CallFunction", _POINTER, empty, layout, *given, fixed=2)
            builder.store(copy, made)
        copy = builder.load(made)
        with builder.if_then(cgutils.is_not_null(builder, copy)):
            self._call("PyObject_GetBuffer", _INT, copy, self._view, _INT(_C_CONTIGUOUS))
            cgutils.raw_memcpy(
                builder, self._viewed(_DATA), array.data, array.nitems, array.itemsize
            )
            self._call("PyBuffer_Release", _VOID, self._view)
        context.nrt.decref(builder, kind, value)
        return copy
