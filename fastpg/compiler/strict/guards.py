"""The checks that Python makes and Numba leaves out, added to operations as they are compiled."""

import math
import operator
import sys
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd.lanes import where
from fastpg.compiler.simd.values import FLOAT64, INT64, Value, emit


class Operation:
    """One use of an operator or a built-in function, on LLVM values of these Numba types."""

    def __init__(
        self,
        context: BaseContext,
        signature: Signature,
        values: Sequence[ir.Value],
        plain: Callable[..., ir.Value],
    ):
        self.context, self.kinds, self.result = context, signature.args, signature.return_type
        self.values, self._plain = list(values), plain

    def perform(self) -> ir.Value:
        return self._plain(self.values)

    def takes(self, *classes: type | tuple[type, ...]) -> bool:
        """Whether the first operands are of these classes of type."""
        return len(self.kinds) >= len(classes) and all(map(isinstance, self.kinds, classes))

    def operand(self, index: int, kind: Kind) -> Value:
        return Value(self.context.cast(emit(), self.values[index], self.kinds[index], kind))

    def refuse(self, condition: Value, error: type[Exception], message: str) -> None:
        with cgutils.if_unlikely(emit(), condition.ir):
            self.context.call_conv.return_user_exc(emit(), error, (message,))


Guard = Callable[[Operation], ir.Value]  # emits the checks and the operation, and gives its result
_WHOLE = (types.Integer, types.Boolean)


def _division(operation: Operation) -> ir.Value:
    if operation.takes(_WHOLE, _WHOLE):
        by_zero = operation.operand(1, types.int64) == 0
        operation.refuse(by_zero, ZeroDivisionError, "integer division or modulo by zero")
    return operation.perform()


def _power(operation: Operation) -> ir.Value:
    if operation.takes(_WHOLE, types.Integer) and isinstance(operation.result, types.Integer):
        exponent = operation.values[1]  # a constant one arrives as a Python int
        exponent = Value(INT64(exponent)) if isinstance(exponent, int) else None
        negative = (operation.operand(1, types.int64) if exponent is None else exponent) < 0
        operation.refuse(negative, ValueError, "an integer to a negative power; make it a float")
    return operation.perform()


def _shift(operation: Operation) -> ir.Value:
    if operation.takes(_WHOLE, _WHOLE):
        count, width = operation.operand(1, types.int64), operation.result.bitwidth
        message = f"a shift count must be from 0 to {width - 1}"
        operation.refuse((count < 0) | (count >= width), ValueError, message)
    return operation.perform()


def _to_integer(operation: Operation) -> ir.Value:
    if operation.takes(types.Float) and isinstance(operation.result, types.Integer):
        number = operation.operand(0, types.float64)
        limit = 2.0**63 if operation.result.signed else 2.0**64
        operation.refuse(number != number, ValueError, "cannot convert float NaN to integer")
        too_large = (number < -(2.0**63)) | (number >= limit)
        operation.refuse(too_large, OverflowError, "the float is too large for a 64-bit integer")
    return operation.perform()


def _periodic(operation: Operation) -> ir.Value:
    """Judged by the argument, so that the check need not wait for the result."""
    if operation.takes(types.Float):
        infinite = abs(operation.operand(0, types.float64)) == math.inf
        operation.refuse(infinite, ValueError, "math domain error")
    return operation.perform()


def _exponential(operation: Operation) -> ir.Value:
    """Like `_periodic`."""
    power = operation.operand(0, types.float64)
    overflows = (power > math.log(sys.float_info.max)) & (power != math.inf)
    operation.refuse(overflows, OverflowError, "math range error")
    return operation.perform()


def _partial_function(can_overflow: bool) -> Guard:
    """CPython's rule: numbers must not give NaN, nor finite numbers an infinity."""

    def guard(operation: Operation) -> ir.Value:
        result = operation.perform()
        size = abs(Value(result).to(FLOAT64))
        undefined, infinite = size != size, size == math.inf
        for index in range(len(operation.kinds)):
            number = operation.operand(index, types.float64)
            undefined, infinite = (
                undefined & (number == number),
                infinite & (abs(number) < math.inf),
            )
        if can_overflow:
            at_a_pole = operation.operand(0, types.float64) == 0
            operation.refuse(infinite & ~at_a_pole, OverflowError, "math range error")
        operation.refuse(undefined | infinite, ValueError, "math domain error")
        return result

    return guard


def _indexing(operation: Operation) -> ir.Value:
    if operation.takes(types.NumpyFlatType, types.Integer):
        _check_flat_index(operation)
    elif operation.takes(types.Array) and operation.context.enable_boundscheck:
        _check_masks(operation)
    return operation.perform()


def _check_flat_index(operation: Operation) -> None:
    context, (flat, index_kind, *stored) = operation.context, operation.kinds
    if stored and not flat.array_type.mutable:
        operation.refuse(Value(cgutils.true_bit), ValueError, "assignment destination is read-only")
    size = Value(context.get_function(len, types.intp(flat))(emit(), operation.values[:1]))
    index = operation.operand(1, types.intp)
    if index_kind.signed:
        index = where(index < 0, index + size, index)
    if context.enable_boundscheck:
        operation.refuse((index < 0) | (index >= size), IndexError, "index is out of bounds")
    operation.values[1] = context.cast(emit(), index.ir, types.intp, index_kind)


def _check_masks(operation: Operation) -> None:
    """Numba takes a boolean index that is shorter than its axis."""

    def shape(kind: Kind, array: ir.Value) -> list[Value]:
        fields = operation.context.make_array(kind)(operation.context, emit(), array)
        return list(map(Value, cgutils.unpack_tuple(emit(), fields.shape)))

    kinds, indices = [operation.kinds[1]], [operation.values[1]]
    if isinstance(kinds[0], types.BaseTuple) and not isinstance(indices[0], tuple):
        kinds, indices = list(kinds[0]), cgutils.unpack_tuple(emit(), indices[0])
    axis = 0
    for position, kind in enumerate(kinds):
        if kind == types.ellipsis:
            axis = -sum(later != types.none for later in kinds[position + 1 :])
            continue
        if isinstance(kind, types.Array) and kind.dtype == types.boolean and kind.ndim == 1:
            length = shape(operation.kinds[0], operation.values[0])[axis]
            (given,) = shape(kind, indices[position])
            differs = (given != length) & (given != 0)  # NumPy takes an empty one
            operation.refuse(differs, IndexError, "a boolean index does not match its axis")
        axis += kind != types.none


def _named(module: object, names: str) -> list[Callable[..., object]]:
    return [getattr(module, name) for name in names.split()]


_INTEGER_TYPES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_GUARDED: list[tuple[Guard, Sequence[object]]] = [
    (_division, [divmod, *_named(operator, "floordiv ifloordiv mod imod truediv itruediv")]),
    (_power, [pow, operator.pow, operator.ipow]),
    (_shift, _named(operator, "lshift ilshift rshift irshift")),
    (_to_integer, [int, round, math.floor, math.ceil, math.trunc]),
    (_to_integer, _named(np, _INTEGER_TYPES) + _named(types, _INTEGER_TYPES)),
    (_periodic, [math.sin, math.cos, math.tan]),
    (_exponential, [math.exp]),
    (
        _partial_function(False),
        _named(math, "sqrt log log2 log10 log1p asin acos acosh atanh fmod"),
    ),
    (_partial_function(True), _named(math, "exp2 expm1 pow sinh cosh gamma lgamma ldexp")),
    (_indexing, [operator.getitem, operator.setitem]),
]
GUARDS = {function: guard for guard, functions in _GUARDED for function in functions}
