"""Loading, storing, selecting and reducing vectors.

A vector holds `width` numbers, its lanes. A comparison gives a vector of booleans, which can say
which lanes are `wanted`: that is how a loop handles a last, partly filled vector.
"""

import operator
from collections.abc import Callable

from llvmlite import ir

from fastpg.compiler import machine
from fastpg.compiler.simd.decorators import elementwise, inline
from fastpg.compiler.simd.values import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    ElementType,
    Operand,
    Pointer,
    Value,
    as_address,
    as_float,
    as_int,
    as_value,
    branch,
    call_named,
    coerce,
    constant,
    emit,
    intrinsic,
    shuffle,
    type_suffix,
    unify,
)
from fastpg.records import LANES as LANES

type Lanes = Value


@inline
def lane_numbers(width: int = LANES) -> Lanes:
    return constant(range(width), INT32)


@inline
def first_lanes(count: int, width: int = LANES) -> Lanes:
    """True in the first `count` lanes, or in all if there are fewer."""
    return lane_numbers(width) < minimum(count, operator.index(width))


@inline
def broadcast(number: Operand, like: Pointer, width: int = LANES) -> Lanes:
    """`number` in every lane, in the type that `like` points to."""
    return coerce(number, as_address(like).element, operator.index(width))


@inline
def convert(value: Lanes, like: Pointer | Lanes | ElementType) -> Lanes:
    """`value` in the type of a pointer or value, or in a NumPy scalar type."""
    return value.to(getattr(like, "element", like))


@inline
def load(source: Pointer, wanted: Lanes | None = None, width: int = LANES) -> Lanes:
    """Consecutive elements. Lanes that are not `wanted` touch no memory, and hold 0."""
    address, zeros = as_address(source).ir, broadcast(0, source, getattr(wanted, "width", width))

    def whole() -> tuple[Lanes]:
        return (Value(emit().load(address, align=1, typ=zeros.ir.type)),)

    def part(wanted: Lanes) -> tuple[Lanes]:
        name = f"llvm.masked.load.{type_suffix(zeros.element, zeros.width)}.p0"
        return (Value(call_named(name, zeros.ir.type, address, INT32(1), wanted.ir, zeros.ir)),)

    return _access(wanted, whole, part, is_slow=source.itemsize < 4)[0]


@inline
def store(target: Pointer, value: Operand, wanted: Lanes | None = None) -> None:
    """Write lanes, or one number to every lane, converting to the target's type."""
    width = getattr(value, "width", 0) or getattr(wanted, "width", LANES)
    address, element = as_address(target).ir, as_address(target).element
    lanes = coerce(value, element, width)
    if lanes.is_real and isinstance(lanes.ir, ir.SelectInstr) and not machine.has_avx512():
        lanes = intrinsic("arithmetic.fence", lanes)  # or LLVM may make a masked store of it

    def whole() -> tuple[()]:
        emit().store(lanes.ir, address, align=1)
        return ()

    def part(wanted: Lanes) -> tuple[()]:
        name = f"llvm.masked.store.{type_suffix(element, width)}.p0"
        call_named(name, ir.VoidType(), lanes.ir, address, INT32(1), wanted.ir)
        return ()

    _access(wanted, whole, part, is_slow=True)


def _access[Results: tuple[Lanes, ...]](
    wanted: Lanes | None,
    whole: Callable[[], Results],
    part: Callable[[Lanes], Results],
    *,
    is_slow: bool,
) -> Results:
    """If the masked form `is_slow` without AVX-512, it is kept for when some lane is unwanted."""
    if wanted is None:
        return whole()
    if machine.has_avx512() or not is_slow:
        return part(wanted)
    return branch(as_value(any_lane(~wanted)), lambda: part(wanted), whole)


@inline
def prefetch(source: Pointer, level: int = 1, to_write: bool = False) -> None:
    """Start fetching a line into this level of the cache. The address need not be valid."""
    hints = INT32(int(to_write)), INT32(4 - level), INT32(1)
    call_named("llvm.prefetch.p0", ir.VoidType(), as_address(source).ir, *hints)


@elementwise
def where(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    options = unify(chosen, otherwise)
    first, second = (coerce(x, x.element, condition.width).ir for x in options)
    return Value(emit().select(condition.ir, first, second))


@elementwise
def minimum(value: Lanes, bound: Lanes) -> Lanes:
    """The smaller of the two. A NaN in `value` is kept."""
    value, bound = unify(value, bound)
    return where(value > bound, bound, value)


@elementwise
def maximum(value: Lanes, bound: Lanes) -> Lanes:
    """The larger of the two. A NaN in `value` is kept."""
    value, bound = unify(value, bound)
    return where(value < bound, bound, value)


@elementwise
def clip(value: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return minimum(maximum(value, low), high)


@inline
def is_finite(value: Lanes) -> Lanes:
    return abs(value) < float("inf")


@elementwise
def multiply_add(left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
    return intrinsic("fmuladd", left, right, addend)


@inline
def lane_bits(condition: Lanes) -> int:
    """An integer whose bit i is lane i."""
    packed = emit().bitcast(condition.to(BOOL).ir, ir.IntType(condition.width))
    return as_int(Value(emit().zext(packed, INT64)))


@inline
def lanes_of(bits: int, width: int = LANES) -> Lanes:
    """The inverse of `lane_bits`."""
    packed = emit().trunc(coerce(bits, INT64).ir, ir.IntType(width))
    return Value(emit().bitcast(packed, ir.VectorType(BOOL, width)))


@inline
def picked(source: Pointer, picks: Lanes) -> Lanes:
    """Lane i is `source[picks[i]]`. For LANES float64 numbers, and picks below LANES."""
    return _permuted(load(source), picks) if machine.has_avx512() else gather(source, picks)


def _permuted(value: Lanes, picks: Lanes) -> Lanes:
    halves, name = (
        (range(LANES // 2), range(LANES // 2, LANES)),
        "llvm.x86.avx512.vpermi2var.pd.512",
    )
    low, high = (shuffle(value, value, half).ir for half in halves)
    first, second = (
        Value(call_named(name, low.type, low, shuffle(picks, picks, half).to(INT64).ir, high))
        for half in halves
    )
    return shuffle(first, second, range(LANES))


@inline
def rotated(value: Lanes, count: int) -> Lanes:
    """Lane i is `value`'s lane i + count, counting round and round."""
    if machine.has_avx512():
        return _permuted(value, (lane_numbers() + count) & LANES - 1)
    for step in (1, 2, 4, 8):
        moved = shuffle(value, value, [(index + step) % LANES for index in range(LANES)])
        value = where(coerce(count & step, INT64) != 0, moved, value)
    return value


@inline
def any_lane(condition: Lanes) -> bool:
    return lane_bits(condition) != 0


@inline
def lowest_bit(bits: int) -> int:
    return as_int(Value(emit().cttz(as_value(bits).ir, BOOL(1))))


@inline
def lane(value: Lanes, index: int) -> float:
    return as_float(Value(emit().extract_element(value.ir, coerce(index, INT64).ir)))


@inline
def lane_sum(value: Lanes) -> float:
    """The float64 sum of the lanes, in a fixed order."""
    return lane_total(value.to(FLOAT64))


@inline
def lane_total(value: Lanes) -> float:
    """The same, in the lanes' own precision."""
    while value.width > 1:
        half = value.width // 2
        value = shuffle(value, value, range(half)) + shuffle(value, value, range(half, 2 * half))
    return lane(value, 0)


# Lane by lane, since the CPUs' own gathers and scatters are no faster.


def _offset(offsets: Lanes, index: int) -> int:
    return as_int(as_value(lane(offsets, index)))


@inline
def gather(source: Pointer, offsets: Lanes) -> Lanes:
    lanes = broadcast(0, source, offsets.width).ir
    for index in range(offsets.width):
        number = as_value(source[_offset(offsets, index)])
        lanes = emit().insert_element(lanes, number.ir, INT32(index))
    return Value(lanes)


@inline
def scatter(target: Pointer, offsets: Lanes, value: Lanes) -> None:
    for index in range(offsets.width):
        target[_offset(offsets, index)] = lane(convert(value, target), index)
