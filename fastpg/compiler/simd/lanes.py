"""Loading, storing, selecting and reducing vectors of lanes."""

import operator
from typing import Any, TypeAlias

from llvmlite import ir

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.values import (
    BOOL,
    BYTE,
    FLOAT64,
    INT32,
    INT64,
    Pointer,
    Value,
    call_named,
    coerce,
    constant,
    emit,
    intrinsic,
    shuffle,
    type_suffix,
    unify,
)

Lanes: TypeAlias = Any  # a vector, or wherever that makes sense, a single number

LANES = 16


@inline
def lane_numbers(width: int = LANES) -> Lanes:
    return constant(range(width), INT32)


@inline
def first_lanes(count: Any, width: int = LANES) -> Lanes:
    """True in the first `count` lanes, or in all if there are fewer."""
    return lane_numbers(width) < minimum(count, operator.index(width))


@inline
def broadcast(number: Any, like: Pointer, width: int = LANES) -> Lanes:
    """`number` in every lane, in the type that `like` points to."""
    return coerce(number, like.element, operator.index(width))


@inline
def convert(value: Lanes, like: Any) -> Lanes:
    """`value` in the type of a pointer or value, or in a NumPy scalar type."""
    return value.to(getattr(like, "element", like))


@inline
def load(source: Pointer, wanted: Lanes = None, width: int = LANES) -> Lanes:
    """Consecutive elements. Lanes that are not `wanted` touch no memory, and hold 0."""
    if wanted is None:
        return Value(emit().load(source.as_vector(operator.index(width)), align=1))
    zeros = broadcast(0, source, wanted.width).ir
    name = f"llvm.masked.load.{type_suffix(source.element, wanted.width)}.p0"
    address = source.as_vector(wanted.width)
    return Value(call_named(name, zeros.type, address, INT32(1), wanted.ir, zeros))


@inline
def store(target: Pointer, value: Lanes, wanted: Lanes = None) -> None:
    """Write lanes, or one number to every lane, converting to the target's type."""
    width = getattr(value, "width", 0) or getattr(wanted, "width", LANES)
    lanes, address = coerce(value, target.element, width).ir, target.as_vector(width)
    if wanted is None:
        emit().store(lanes, address, align=1)
    else:
        name = f"llvm.masked.store.{type_suffix(target.element, width)}.p0"
        call_named(name, ir.VoidType(), lanes, address, INT32(1), wanted.ir)


@inline
def prefetch(source: Pointer, level: int = 1) -> None:
    """Start fetching a line into this level of the cache. The address need not be valid."""
    address = Pointer(source.ir, BYTE).ir
    call_named("llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(4 - level), INT32(1))


@inline
def where(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    options = unify(chosen, otherwise)
    first, second = (coerce(x, x.element, condition.width).ir for x in options)
    return Value(emit().select(condition.ir, first, second))


@inline
def minimum(value: Lanes, bound: Lanes) -> Lanes:
    """The smaller of the two. A NaN in `value` is kept."""
    value, bound = unify(value, bound)
    return where(value > bound, bound, value)


@inline
def maximum(value: Lanes, bound: Lanes) -> Lanes:
    """The larger of the two. A NaN in `value` is kept."""
    value, bound = unify(value, bound)
    return where(value < bound, bound, value)


@inline
def clip(value: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(value, low), high)


@inline
def is_finite(value: Lanes) -> Lanes:
    return abs(value) < float("inf")


@inline
def multiply_add(left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
    return intrinsic("fmuladd", left, right, addend)


@inline
def lane_bits(condition: Lanes) -> Any:
    """An integer whose bit i is lane i."""
    packed = emit().bitcast(condition.to(BOOL).ir, ir.IntType(condition.width))
    return Value(emit().zext(packed, INT64))


@inline
def any_lane(condition: Lanes) -> Any:
    return lane_bits(condition) != 0


@inline
def lowest_bit(bits: Any) -> Any:
    return Value(emit().cttz(bits.ir, BOOL(1)))


@inline
def lane(value: Lanes, index: Any) -> Any:
    return Value(emit().extract_element(value.ir, coerce(index, INT64).ir))


@inline
def lane_sum(value: Lanes) -> Any:
    """The float64 sum of the lanes, in a fixed order."""
    return lane_total(value.to(FLOAT64))


@inline
def lane_total(value: Lanes) -> Any:
    """The same, in the lanes' own precision."""
    while value.width > 1:
        half = value.width // 2
        value = shuffle(value, value, range(half)) + shuffle(value, value, range(half, 2 * half))
    return lane(value, 0)


# Lane by lane, since the CPUs' own gathers and scatters are no faster.


@inline
def gather(source: Pointer, offsets: Lanes) -> Lanes:
    lanes = broadcast(0, source, offsets.width).ir
    for index in range(offsets.width):
        lanes = emit().insert_element(lanes, source[lane(offsets, index)].ir, INT32(index))
    return Value(lanes)


@inline
def scatter(target: Pointer, offsets: Lanes, value: Lanes) -> None:
    for index in range(offsets.width):
        target[lane(offsets, index)] = lane(value.to(target.element), index)
