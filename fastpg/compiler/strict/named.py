"""Reading plain words of memory as a simulator's named state and named parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.extending import intrinsic

from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd.values import BYTE, INT64, OPAQUE_POINTER

_Build = Callable[[BaseContext, ir.IRBuilder, Sequence[ir.Value]], ir.Value]


def _of_one_pointer(result: Kind, build: _Build) -> Callable[..., Any]:
    def typed(typing_context: object, words: Kind) -> object:
        return result(words), lambda context, builder, _, values: build(context, builder, values)

    return intrinsic(typed)  # type: ignore[no-any-return]


def record_reader(dtype: np.dtype[Any]) -> Callable[..., Any]:
    """A function from a pointer to the record of this dtype that lies there."""
    record = numba.from_dtype(dtype)
    return _of_one_pointer(
        record,
        lambda context, builder, values: builder.bitcast(values[0], context.get_value_type(record)),
    )


def leading_numbers(dtype: np.dtype[Any], count: int) -> Callable[..., Any]:
    """A function `(out, words)` that writes a record's first `count` numbers as float64."""

    def build(context: BaseContext, builder: ir.IRBuilder, _: object, values: Any) -> ir.Value:
        out, memory, written = values[0], builder.bitcast(values[1], OPAQUE_POINTER), 0
        for field, offset, *_ in (dtype.fields or {}).values():
            kind, size = numba.from_dtype(field.base), field.itemsize // field.base.itemsize
            size = min(size, count - written)
            model, step = context.data_model_manager[kind], INT64(field.base.itemsize)
            with cgutils.for_range(builder, INT64(size)) as loop:
                at = builder.add(builder.mul(loop.index, step), INT64(offset))
                source = builder.gep(memory, [at], source_etype=BYTE)
                number = model.from_data(builder, builder.load(source, typ=model.get_data_type()))
                place = builder.gep(out, [builder.add(loop.index, INT64(written))])
                builder.store(context.cast(builder, number, kind, types.float64), place)
            written += size
        return context.get_dummy_value()

    def typed(typing_context: object, out: Kind, words: Kind) -> object:
        return types.none(out, words), build

    return intrinsic(typed)  # type: ignore[no-any-return]


def tuple_reader(example: tuple[object, ...]) -> Callable[..., Any]:
    """A function from a pointer to a named tuple like `example`, laid out as `NamedParams` does."""
    named = numba.typeof(example)

    def build(context: BaseContext, builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
        places = iter(range(2**62))

        def next_word() -> ir.Value:
            return builder.bitcast(
                builder.load(cgutils.gep(builder, values[0], next(places))), INT64
            )

        fields = [_read(context, builder, kind, next_word) for kind in named]
        return context.make_tuple(builder, named, fields)

    return _of_one_pointer(named, build)


def _read(
    context: BaseContext, builder: ir.IRBuilder, kind: Kind, next_word: Callable[[], ir.Value]
) -> ir.Value:
    if kind == types.float64:
        return builder.bitcast(next_word(), ir.DoubleType())
    if not isinstance(kind, types.Array):
        return context.cast(builder, next_word(), types.int64, kind)
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(next_word(), array.data.type)
    shape = [next_word() for _ in range(kind.ndim)]
    strides = [INT64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(length, strides[0]))
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()
