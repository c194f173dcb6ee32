"""What `@inline` functions compute with: values and pointers whose operators emit LLVM IR.

While a kernel is compiled, a `Value` stands in for each number or vector, and an `Address` for each
`Pointer`. Their `element` is the LLVM type of one number, and `ir` is the LLVM value behind them.

A scalar combined with a vector is broadcast and takes the vector's precision, so Python numbers
never widen float32 arithmetic. Integers wrap, `>>` and `//` are unsigned, and nothing is
reassociated.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import (
    Any,
    Protocol,
    SupportsIndex,
    cast,
    runtime_checkable,
)

import numpy as np
from llvmlite import ir
from numba.core.errors import TypingError
from numpy.typing import DTypeLike

BOOL, BYTE, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()
OPAQUE_POINTER = ir.PointerType()  # opaque: each load and store says what type lies there
_BY_RANK = (BOOL, BYTE, ir.IntType(16), INT32, INT64, FLOAT32, FLOAT64)

type ElementType = ir.Type

# Numba compiles under a global lock, so one stack serves all threads.
_builders: list[ir.IRBuilder] = []


@contextlib.contextmanager
def emitting_into(builder: ir.IRBuilder) -> Iterator[None]:
    _builders.append(builder)
    try:
        yield
    finally:
        _builders.pop()


def emit() -> ir.IRBuilder:
    """The builder of the function that is being compiled."""
    return _builders[-1]


def element_type(dtype: DTypeLike) -> ElementType:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return {4: FLOAT32, 8: FLOAT64}[dtype.itemsize]
    return ir.IntType(8 * dtype.itemsize)


type _Binary = Callable[[Value, Operand], Value]


def _operator(integer: str, real: str = "", *, swapped: bool = False) -> _Binary:
    """An operator, from the names of LLVM's instructions for integers and for floats."""

    def apply(self: Value, other: Operand) -> Value:
        left, right = unify(other, self) if swapped else unify(self, other)
        return Value(getattr(emit(), real if left.is_real else integer)(left.ir, right.ir))

    return apply


def _comparison(symbol: str) -> _Binary:
    def apply(self: Value, other: Operand) -> Value:
        left, right = unify(self, other)
        real = emit().fcmp_unordered if symbol == "!=" else emit().fcmp_ordered
        return Value((real if left.is_real else emit().icmp_signed)(symbol, left.ir, right.ir))

    return apply


class Value:
    """A number, or a vector of `width` numbers, that exists only at run time."""

    def __init__(self, value: ir.Value) -> None:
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
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return Value(emit().fneg(self.ir)) if self.is_real else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return intrinsic("fabs", self)

    def __index__(self) -> int:
        # Numba answers a TypingError by trying again with the caller's literals.
        raise TypingError("this value must be known at compile time")

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def to(self, element: ElementType) -> Value:
        """The same number in another type. Booleans and bytes are unsigned."""
        if element == self.element:
            return self
        widening = _BY_RANK.index(element) > _BY_RANK.index(self.element)
        unsigned = self.element in (BOOL, BYTE)
        if element in (FLOAT32, FLOAT64):
            from_integer = "uitofp" if unsigned else "sitofp"
            conversion = ("fpext" if widening else "fptrunc") if self.is_real else from_integer
        elif self.is_real:
            conversion = "fptosi"
        else:
            conversion = ("zext" if unsigned else "sext") if widening else "trunc"
        return Value(getattr(emit(), conversion)(self.ir, _shaped(element, self.width)))

    def reinterpreted(self, element: ElementType) -> Value:
        """The same bits, read as another type."""
        return Value(emit().bitcast(self.ir, _shaped(element, self.width)))


type Operand = Value | float


@runtime_checkable
class Pointer[Element = Any](Protocol):
    """Numbers that lie side by side: a `Pointer[float]`, a `Pointer[int]`, or bare for either.

    An array that is passed to a kernel arrives as one. `pointer + n` starts n elements later.
    """

    @property
    def itemsize(self) -> int: ...

    def __add__(self, offset: int, /) -> Pointer[Element]: ...

    def __getitem__(self, index: SupportsIndex, /) -> Element: ...

    def __setitem__(self, index: SupportsIndex, value: float, /) -> None: ...


class Retyped(ir.Value):  # type: ignore[misc]
    """An LLVM pointer under another pointer type, which takes no instruction.

    Numba's pointers are still typed and ours are opaque. llvmlite counts the two as equal, so its
    `bitcast` would hand back the pointer unchanged.
    """

    def __init__(self, pointer: ir.Value, new_type: ir.Type) -> None:
        self.type, self.get_reference = new_type, pointer.get_reference


class Address[Element = Any]:
    """The stand-in for a `Pointer`: where it points, and the type of what lies there."""

    def __init__(self, address: ir.Value, element: ElementType) -> None:
        self.ir = Retyped(address, OPAQUE_POINTER)
        self.element = element
        self.itemsize: int = {FLOAT32: 4, FLOAT64: 8}.get(element) or element.width // 8

    def __add__(self, offset: SupportsIndex) -> Address[Element]:
        moved = emit().gep(
            self.ir, [coerce(cast(Operand, offset), INT64).ir], source_etype=self.element
        )
        return Address(moved, self.element)

    def __getitem__(self, offset: SupportsIndex) -> Element:
        return cast(Element, Value(emit().load((self + offset).ir, align=1, typ=self.element)))

    def __setitem__(self, offset: SupportsIndex, value: Operand) -> None:
        emit().store(coerce(value, self.element).ir, (self + offset).ir, align=1)


def _shaped(element: ElementType, width: int) -> ir.Type:
    return ir.VectorType(element, width) if width else element


def constant(numbers: Sequence[float], element: ElementType) -> Value:
    return Value(ir.Constant(ir.VectorType(element, len(numbers)), list(numbers)))


def coerce(operand: Operand, element: ElementType, width: int = 0) -> Value:
    """A Python number or a value, converted to `element` and broadcast to `width` lanes."""
    if not isinstance(operand, Value):
        operand = Value(element(float(operand) if element in (FLOAT32, FLOAT64) else int(operand)))
    value = operand.to(element)
    if value.width or not width:
        return value
    single = emit().insert_element(ir.VectorType(element, 1)(ir.Undefined), value.ir, INT32(0))
    return shuffle(Value(single), Value(single), [0] * width)


def unify(*operands: Operand) -> list[Value]:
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


def branch[Results: tuple[Value, ...]](
    condition: Value, chosen: Callable[[], Results], otherwise: Callable[[], Results]
) -> Results:
    """Run one function's code, as a scalar decides. Only what they return may be used later."""
    arms = []
    with emit().if_else(condition.ir) as blocks:
        for block, function in zip(blocks, (chosen, otherwise), strict=True):
            with block:
                arms.append((function(), emit().block))
    merged = [emit().phi(result.ir.type) for result in arms[0][0]]
    for results, end in arms:
        for node, result in zip(merged, results, strict=True):
            node.add_incoming(result.ir, end)
    return cast(Results, tuple(map(Value, merged)))


def loop(start: Operand, stop: Operand, body: Callable[[Any, Value], Value], state: Value) -> Value:
    """`state = body(index, state)` for each index in a run-time range."""
    first, end = coerce(start, INT64), coerce(stop, INT64)

    def repeat() -> tuple[Value]:
        before, inside, after = emit().block, *(emit().append_basic_block() for _ in range(2))
        emit().branch(inside)
        emit().position_at_end(inside)
        index, carried = emit().phi(INT64), emit().phi(state.ir.type)
        following, result = Value(index) + 1, body(Value(index), Value(carried))
        for node, initial, later in ((index, first, following), (carried, state, result)):
            node.add_incoming(initial.ir, before)
            node.add_incoming(later.ir, emit().block)
        emit().cbranch((following < end).ir, inside, after)
        emit().position_at_end(after)
        return (result,)

    return branch(first < end, repeat, lambda: (state,))[0]


def pointer_at(address: Operand, element: ElementType) -> Address:
    return Address(emit().inttoptr(coerce(address, INT64).ir, OPAQUE_POINTER), element)


# Annotations describe values as they are at run time. These four cross over to the stand-ins that
# an `@inline` body really holds, and back. They emit nothing.


def as_address[Element](pointer: Pointer[Element]) -> Address[Element]:
    return cast("Address[Element]", pointer)


def as_value(number: Operand) -> Value:
    return cast(Value, number)


def as_int(scalar: Value) -> int:
    return cast(int, scalar)


def as_float(scalar: Value) -> float:
    return cast(float, scalar)


def call_named(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call an LLVM function, declaring it first if need be."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    module = emit().module
    return emit().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def type_suffix(element: ElementType, width: int) -> str:
    return f"{f'v{width}' if width else ''}{element.intrinsic_name}"


def intrinsic(name: str, *operands: Operand) -> Value:
    """An elementwise LLVM intrinsic."""
    values = unify(*operands)
    like = values[0]
    full_name = f"llvm.{name}.{type_suffix(like.element, like.width)}"
    return Value(call_named(full_name, like.ir.type, *(value.ir for value in values)))
