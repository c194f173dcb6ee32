"""Stack memory, atomics and calls through function pointers."""

import operator
from typing import cast

from llvmlite import ir

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.lanes import first_lanes, load, store
from fastpg.compiler.simd.values import (
    BOOL,
    BYTE,
    FLOAT64,
    INT64,
    OPAQUE_POINTER,
    Address,
    ElementType,
    Operand,
    Pointer,
    Retyped,
    Value,
    as_address,
    as_int,
    as_value,
    call_named,
    coerce,
    emit,
    pointer_at,
)
from fastpg.records import MOST_WORDS, Task

CACHE_LINE = 64


@inline
def stack_array(size: int, element: ElementType) -> Address:
    """Uninitialised memory that lasts until the calling kernel returns."""
    with emit().goto_block(emit().function.entry_basic_block):
        emit().position_at_start(emit().block)
        memory = emit().alloca(ir.ArrayType(element, max(operator.index(size), 1)))
    memory.align = CACHE_LINE
    return Address(memory, element)


@inline
def address_of(pointer: Pointer) -> int:
    return as_int(Value(emit().ptrtoint(as_address(pointer).ir, INT64)))


@inline
def is_given(pointer: Pointer) -> bool:
    """Whether it is not null, which is how C leaves out an optional array."""
    return address_of(pointer) != 0


@inline
def aligned[Element](pointer: Pointer[Element]) -> Pointer[Element]:
    """The first cache line at or after `pointer`."""
    return viewed_as(viewed_as(pointer, BYTE) + (-address_of(pointer) & CACHE_LINE - 1), pointer)


@inline
def viewed_as(pointer: Pointer, like: Pointer | ElementType) -> Address:
    """The same address, read as what another pointer points to or as a NumPy scalar type."""
    return Address(as_address(pointer).ir, getattr(like, "element", like))


@inline
def copy(target: Pointer, source: Pointer, count: int) -> None:
    size = coerce(count * source.itemsize, INT64)
    addresses, is_volatile = (as_address(target).ir, as_address(source).ir), BOOL(0)
    call_named("llvm.memcpy.p0.p0.i64", ir.VoidType(), *addresses, size.ir, is_volatile)


@jit
def copy_short(target: Pointer, source: Pointer, count: int) -> None:
    """For a few elements, where calling memcpy would cost more than the copy."""
    for start in range(0, count, 4):
        inside = first_lanes(count - start, 4)
        store(target + start, load(source + start, inside), inside)


@inline
def fetch_add(counter: Pointer[int], amount: int) -> int:
    """Add to a counter that other threads share, and return what it held before."""
    address, addend = as_address(counter).ir, coerce(amount, INT64).ir
    return as_int(Value(emit().atomic_rmw("add", address, addend, "acq_rel")))


@inline
def read_shared(counter: Pointer[int]) -> int:
    """What the threads that changed it had written before is visible afterwards."""
    return as_int(Value(emit().load_atomic(as_address(counter).ir, "acquire", 8, typ=INT64)))


@inline
def replace_shared(counter: Pointer[int], expected: int, new: int) -> bool:
    """Change it only if it still holds what is expected, and return whether it did."""
    words = (coerce(each, INT64).ir for each in (expected, new))
    outcome = emit().cmpxchg(as_address(counter).ir, *words, "acq_rel", "acquire")
    return cast(bool, Value(emit().extract_value(outcome, 1)))


@inline
def call_with_struct(function: int, fields: tuple[object, ...]) -> int:
    """Call `int64_t function(struct *)`, where the struct holds `fields` as 64-bit words."""
    return _call(function, address_of(_as_words(_flattened(fields), room=0)))


@inline
def call_bound(bound: int, fields: tuple[object, ...]) -> int:
    """Call what `Kernel.bound` gave, by that array's address, with these first arguments."""
    leaves = _flattened(fields)
    words, given = _as_words(leaves, room=MOST_WORDS), pointer_at(bound, INT64)
    copy(words + len(leaves), given + (2 + len(leaves)), given[1] - len(leaves))
    return _call(given[0], address_of(words))


def _as_words(leaves: list[Address | Operand], room: int) -> Address:
    words = stack_array(max(len(leaves), room), INT64)
    for index, field in enumerate(leaves):
        if isinstance(field, Address):
            field = address_of(field)
        elif isinstance(field, Value) and field.is_real:
            field = field.to(FLOAT64).reinterpreted(INT64)
        words[index] = field
    return words


@inline
def share(task: Task, units: int) -> tuple[int, int]:
    """This task's range of the units of work."""
    return units * task.number // task.total, units * (task.number + 1) // task.total


@inline
def cancelled(task: Task) -> bool:
    """Whether the launch was interrupted, by Ctrl-C for one. Long kernels ask regularly."""
    return _call(task.poll, task.job, task.worker) != 0


def _flattened(field: object) -> list[Address | Operand]:
    if isinstance(field, tuple):
        return [leaf for part in field for leaf in _flattened(part)]
    return [cast("Address | Operand", field)]


def _call(function: int, *arguments: int) -> int:
    callee = Retyped(emit().inttoptr(as_value(function).ir, OPAQUE_POINTER), OPAQUE_POINTER)
    # llvmlite's `call` takes no signature, and would look for one in a typed pointer.
    callee.function_type = ir.FunctionType(INT64, [INT64] * len(arguments))
    return as_int(Value(emit().call(callee, [as_value(argument).ir for argument in arguments])))


def record_of[Record](kind: type[Record], **fields: object) -> Record:
    """A record that an `@inline` function makes, with pointers where Python would put arrays."""
    return kind(**fields)
