"""What `@inline` functions compute with: values and pointers whose operators emit LLVM IR.

A scalar combined with a vector is broadcast and takes the vector's precision, so Python numbers
never widen float32 arithmetic. Integers wrap, `>>` and `//` are unsigned, and nothing is
reassociated.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core.errors import TypingError

BOOL, BYTE, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()
_BY_RANK = (BOOL, BYTE, ir.IntType(16), INT32, INT64, FLOAT32, FLOAT64)

_builders: list[Any] = []  # Numba compiles under a global lock, so one stack serves all threads


@contextlib.contextmanager
def emitting_into(builder: Any) -> Iterator[None]:
    _builders.append(builder)
    try:
        yield
    finally:
        _builders.pop()


def emit() -> Any:
    return _builders[-1]


def element_type(dtype: Any) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return {4: FLOAT32, 8: FLOAT64}[dtype.itemsize]
    return ir.IntType(8 * dtype.itemsize)


def _operator(integer: str, real: str = "", *, swapped: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        left, right = unify(other, self) if swapped else unify(self, other)
        return Value(getattr(emit(), real if left.is_real else integer)(left.ir, right.ir))

    return apply


def _comparison(symbol: str) -> Callable[..., Any]:
    def apply(self: "Value", other: Any) -> "Value":
        left, right = unify(self, other)
        real = emit().fcmp_unordered if symbol == "!=" else emit().fcmp_ordered
        return Value((real if left.is_real else emit().icmp_signed)(symbol, left.ir, right.ir))

    return apply


class Value:
    """A number, or a vector of `width` numbers, that exists only at run time."""

    def __init__(self, value: Any) -> None:
        self.ir = value
        is_vector = isinstance(value.type, ir.VectorType)
        self.width: int = value.type.count if is_vector else 0
        self.element = value.type.element if is_vector else value.type
        self.is_real: bool = self.element in (FLOAT32, FLOAT64)

    __add__, __radd__ = _operator("add", "fadd"), _operator("add", "fadd", swapped=True)
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __mul__, __rmul__ = _operator("mul", "fmul"), _operator("mul", "fmul", swapped=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swapped=True)
    __floordiv__ = _operator("udiv")
    __and__ = __rand__ = _operator("and_")
    __or__ = __ror__ = _operator("or_")
    __xor__, __lshift__, __rshift__ = _operator("xor"), _operator("shl"), _operator("lshr")
    __lt__, __le__, __gt__, __ge__ = (_comparison(symbol) for symbol in ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __neg__(self) -> "Value":
        return Value(emit().fneg(self.ir)) if self.is_real else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self)

    def __index__(self) -> int:
        # Numba answers a TypingError by trying again with the caller's literals.
        raise TypingError("this value must be known at compile time")

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def to(self, element: Any) -> "Value":
        """The same number in another type. Booleans and bytes are unsigned."""
        if element == self.element:
            return self
        widening = _BY_RANK.index(element) > _BY_RANK.index(self.element)
        unsigned = self.element in (BOOL, BYTE)
        if element in (FLOAT32, FLOAT64):
            from_integer = "uitofp" if unsigned else "sitofp"
            cast = ("fpext" if widening else "fptrunc") if self.is_real else from_integer
        elif self.is_real:
            cast = "fptosi"
        else:
            cast = ("zext" if unsigned else "sext") if widening else "trunc"
        return Value(getattr(emit(), cast)(self.ir, _shaped(element, self.width)))

    def reinterpreted(self, element: Any) -> "Value":
        return Value(emit().bitcast(self.ir, _shaped(element, self.width)))


class Pointer:
    """An address, and the type of what lies there. Adding to it counts in elements."""

    def __init__(self, address: Any, element: Any) -> None:
        self.ir = emit().bitcast(address, element.as_pointer())
        self.element = element
        self.itemsize: int = {FLOAT32: 4, FLOAT64: 8}.get(element) or element.width // 8

    def __add__(self, offset: Any) -> "Pointer":
        return Pointer(emit().gep(self.ir, [coerce(offset, INT64).ir]), self.element)

    def __getitem__(self, offset: Any) -> Any:
        return Value(emit().load((self + offset).ir, align=1))

    def __setitem__(self, offset: Any, value: Any) -> None:
        emit().store(coerce(value, self.element).ir, (self + offset).ir, align=1)

    def as_vector(self, width: int) -> Any:
        return emit().bitcast(self.ir, ir.VectorType(self.element, width).as_pointer())


def _shaped(element: Any, width: int) -> Any:
    return ir.VectorType(element, width) if width else element


def constant(numbers: Sequence[Any], element: Any) -> Value:
    return Value(ir.Constant(ir.VectorType(element, len(numbers)), list(numbers)))


def coerce(operand: Any, element: Any, width: int = 0) -> Value:
    """A Python number or a value, converted to `element` and broadcast to `width` lanes."""
    if not isinstance(operand, Value):
        operand = Value(element(float(operand) if element in (FLOAT32, FLOAT64) else int(operand)))
    value: Value = operand.to(element)
    if value.width or not width:
        return value
    single = emit().insert_element(ir.VectorType(element, 1)(ir.Undefined), value.ir, INT32(0))
    return shuffle(Value(single), Value(single), [0] * width)


def unify(*operands: Any) -> list[Value]:
    """The operands in one type and width."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    width = max((value.width for value in values), default=0)
    deciding = [value.element for value in values if value.width == width]
    element = max(deciding, key=_BY_RANK.index, default=INT64)
    is_real = any(x.is_real if isinstance(x, Value) else isinstance(x, float) for x in operands)
    if is_real and element not in (FLOAT32, FLOAT64):
        element = FLOAT64
    return [coerce(operand, element, width) for operand in operands]


def shuffle(first: Value, second: Value, picks: Sequence[int]) -> Value:
    """Lanes picked from `first` followed by `second`."""
    return Value(emit().shuffle_vector(first.ir, second.ir, constant(picks, INT32).ir))


def pointer_at(address: Value, element: Any) -> Pointer:
    return Pointer(emit().inttoptr(address.ir, element.as_pointer()), element)


def call_named(name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    module = emit().module
    return emit().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def type_suffix(element: Any, width: int) -> str:
    return f"{f'v{width}' if width else ''}{element.intrinsic_name}"


def intrinsic(name: str, *operands: Any) -> Value:
    """An elementwise LLVM intrinsic."""
    values = unify(*operands)
    like = values[0]
    full_name = f"llvm.{name}.{type_suffix(like.element, like.width)}"
    return Value(call_named(full_name, like.ir.type, *(value.ir for value in values)))
