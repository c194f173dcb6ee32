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
from fastpg.compiler.simd.values import FLOAT64, Value, emit

_WHOLE = (types.Integer, types.Boolean)


class Operation:
    """One use of an operator or a built-in function, on LLVM values of these Numba types."""

    def __init__(
        self,
        context: BaseContext,
        signature: Signature,
        values: Sequence[ir.Value],
        plain: Callable[..., ir.Value],
        *,
        may_wrap: bool,
    ):
        self.context, self.kinds, self.result = context, signature.args, signature.return_type
        self.values, self._plain = list(values), plain
        self._may_wrap = may_wrap

    def perform(self) -> ir.Value:
        return self._plain(self.values)

    def takes(self, *classes: type | tuple[type, ...]) -> bool:
        """Whether the first operands are of these classes of type."""
        return len(self.kinds) >= len(classes) and all(
            map(isinstance, self.kinds, classes, strict=False)
        )

    def operand(self, index: int, kind: Kind) -> Value:
        value = self.values[index]
        if isinstance(value, int):  # as a constant exponent is
            return Value(self.context.get_constant(kind, value))
        return Value(self.context.cast(emit(), value, self.kinds[index], kind))

    @property
    def must_be_exact(self) -> bool:
        """Whether this is arithmetic on Python's integers, which have no limit."""
        is_whole = all(isinstance(kind, _WHOLE) for kind in self.kinds)
        return is_whole and self.result == types.int64 and not self._may_wrap

    def refuse(self, condition: Value, error: type[Exception], message: str) -> None:
        with cgutils.if_unlikely(emit(), condition.ir):
            self.context.call_conv.return_user_exc(emit(), error, (message,))


Guard = Callable[[Operation], ir.Value]  # emits the checks and the operation, and gives its result
_SMALLEST = -(2**63)
_TOO_LARGE = "the integer is too large for 64 bits; to wrap around, use np.uint64"


def _exact(calculate: Callable[..., tuple[Value, Value]]) -> Guard:
    """A guard, from a function that gives the wrapped result and whether it overflowed.

    LLVM's own overflow intrinsics would keep a loop from being vectorised. Numba's result is no
    help either, since it tells LLVM that signed integers never overflow.
    """

    def guard(operation: Operation) -> ir.Value:
        if not operation.must_be_exact:
            return operation.perform()
        operands = [operation.operand(index, types.int64) for index in range(len(operation.kinds))]
        result, overflows = calculate(*operands)
        for operand, kind in zip(operands, operation.kinds, strict=True):
            if types.unliteral(kind) == types.uint64:  # Numba's type for an int from 2**63 up
                overflows |= operand < 0
        operation.refuse(overflows, OverflowError, _TOO_LARGE)
        return result.ir

    return guard


@_exact
def _sum(left: Value, right: Value) -> tuple[Value, Value]:
    result = left + right
    return result, (result < left) ^ (right < 0)


@_exact
def _difference(left: Value, right: Value) -> tuple[Value, Value]:
    result = left - right
    return result, (result > left) ^ (right < 0)


@_exact
def _negation(number: Value) -> tuple[Value, Value]:
    return -number, number == _SMALLEST


@_exact
def _magnitude(number: Value) -> tuple[Value, Value]:
    return where(number < 0, -number, number), number == _SMALLEST


@_exact
def _product(left: Value, right: Value) -> tuple[Value, Value]:
    result = left * right
    for factor, other in ((left, right), (right, left)):
        # A range is cheaper to test than an estimate, and LLVM can often prove it.
        if isinstance(factor.ir, ir.Constant) and (size := int(factor.ir.constant or 0)) > 0:
            return result, (other < -(2**63 // size)) | (other > (2**63 - 1) // size)
    return result, _has_wrapped(result, left.to(FLOAT64) * right.to(FLOAT64))


@_exact
def _natural_power(base: Value, exponent: Value) -> tuple[Value, Value]:
    # From 64 up only -1, 0 and 1 have powers that fit, and those depend on the parity alone.
    exponent = where(exponent > 64, (exponent & 1) + 64, exponent)

    def raised(square: Value) -> Value:
        result = where((exponent & 1) != 0, square, 1)
        for bit in (2, 4, 8, 16, 32, 64):
            square *= square
            result = where((exponent & bit) != 0, result * square, result)
        return result

    result = raised(base)
    return result, _has_wrapped(result, raised(base.to(FLOAT64)))


@_exact
def _shifted_left(number: Value, count: Value) -> tuple[Value, Value]:
    result = number << count
    return result, Value(emit().ashr(result.ir, count.ir)) != number


def _has_wrapped(result: Value, estimate: Value) -> Value:
    """Wrapping moves a result by at least 2**64, and rounding moves its estimate by far less."""
    return abs(estimate - result.to(FLOAT64)) > 2.0**63


def _division(operation: Operation) -> ir.Value:
    if operation.takes(_WHOLE, _WHOLE):
        by_zero = operation.operand(1, types.int64) == 0
        operation.refuse(by_zero, ZeroDivisionError, "integer division or modulo by zero")
    return operation.perform()


def _floor_division(operation: Operation) -> ir.Value:
    if operation.must_be_exact:
        dividend, divisor = (operation.operand(index, types.int64) for index in (0, 1))
        operation.refuse((dividend == _SMALLEST) & (divisor == -1), OverflowError, _TOO_LARGE)
    return _division(operation)


def _power(operation: Operation) -> ir.Value:
    if operation.takes(_WHOLE, types.Integer) and isinstance(operation.result, types.Integer):
        negative = operation.operand(1, types.int64) < 0
        operation.refuse(negative, ValueError, "an integer to a negative power; make it a float")
    return _natural_power(operation)


def _left_shift(operation: Operation) -> ir.Value:
    if operation.must_be_exact:  # too large a count is an overflow like any other
        number, count = (operation.operand(index, types.int64) for index in (0, 1))
        operation.refuse((count > 63) & (number != 0), OverflowError, _TOO_LARGE)
    _check_shift_count(operation)
    return _shifted_left(operation)


def _right_shift(operation: Operation) -> ir.Value:
    _check_shift_count(operation)
    return operation.perform()


def _check_shift_count(operation: Operation) -> None:
    if operation.takes(_WHOLE, _WHOLE):
        count, width = operation.operand(1, types.int64), operation.result.bitwidth
        message = f"a shift count must be from 0 to {width - 1}"
        operation.refuse((count < 0) | (count >= width), ValueError, message)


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
    (_sum, [operator.add, operator.iadd]),
    (_difference, [operator.sub, operator.isub]),
    (_negation, [operator.neg]),
    (_magnitude, [abs]),
    (_product, [operator.mul, operator.imul]),
    (_division, [divmod, *_named(operator, "mod imod truediv itruediv")]),
    (_floor_division, [operator.floordiv, operator.ifloordiv]),
    (_power, [pow, operator.pow, operator.ipow]),
    (_left_shift, [operator.lshift, operator.ilshift]),
    (_right_shift, [operator.rshift, operator.irshift]),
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
