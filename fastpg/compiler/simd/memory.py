"""Stack memory, atomics and calls through function pointers."""

import operator
from typing import Any

from llvmlite import ir

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.lanes import first_lanes, load, store
from fastpg.compiler.simd.values import BYTE, FLOAT64, INT64, Pointer, Value, coerce, emit
from fastpg.records import Task

CACHE_LINE = 64


@inline
def stack_array(size: int, element: Any) -> Pointer:
    """Uninitialised memory that lasts until the calling kernel returns."""
    with emit().goto_block(emit().function.entry_basic_block):
        emit().position_at_start(emit().block)
        memory = emit().alloca(ir.ArrayType(element, max(operator.index(size), 1)))
    memory.align = CACHE_LINE
    return Pointer(memory, element)


@inline
def address_of(pointer: Pointer) -> Any:
    return Value(emit().ptrtoint(pointer.ir, INT64))


@inline
def is_given(pointer: Pointer) -> Any:
    return address_of(pointer) != 0


@inline
def aligned(pointer: Pointer) -> Pointer:
    """The first cache line at or after `pointer`."""
    return viewed_as(viewed_as(pointer, BYTE) + (-address_of(pointer) & CACHE_LINE - 1), pointer)


@inline
def viewed_as(pointer: Pointer, like: Any) -> Pointer:
    """The same address, read as what another pointer points to or as a NumPy scalar type."""
    return Pointer(pointer.ir, getattr(like, "element", like))


@inline
def copy(target: Pointer, source: Pointer, count: Any) -> None:
    size = coerce(count * source.itemsize, INT64)
    addresses = [viewed_as(pointer, BYTE).ir for pointer in (target, source)]
    memcpy = emit().module.declare_intrinsic("llvm.memcpy", [*(a.type for a in addresses), INT64])
    emit().call(memcpy, [*addresses, size.ir, ir.IntType(1)(0)])


@jit
def copy_short(target: Pointer, source: Pointer, count: int) -> None:
    """For a few elements, where calling memcpy would cost more than the copy."""
    for start in range(0, count, 4):
        inside = first_lanes(count - start, 4)
        store(target + start, load(source + start, inside), inside)


@inline
def fetch_add(counter: Pointer, amount: Any) -> Any:
    """Add to a counter that other threads share, and return what it held before."""
    return Value(emit().atomic_rmw("add", counter.ir, coerce(amount, INT64).ir, "monotonic"))


@inline
def call_with_struct(function: Any, fields: tuple[Any, ...]) -> Any:
    """Call `int64_t function(struct *)`, where the struct holds `fields` as 64-bit words."""
    leaves = _flattened(fields)
    words = stack_array(len(leaves), INT64)
    for index, field in enumerate(leaves):
        if isinstance(field, Pointer):
            field = address_of(field)
        elif isinstance(field, Value) and field.is_real:
            field = field.to(FLOAT64).reinterpreted(INT64)
        words[index] = field
    return _call(function, address_of(words))


@inline
def share(task: Task, units: Any) -> tuple[Any, Any]:
    """This task's range of the units of work."""
    return units * task.number // task.total, units * (task.number + 1) // task.total


@inline
def cancelled(task: Task) -> Any:
    """Whether the launch was interrupted, by Ctrl-C for one. Long kernels ask regularly."""
    return _call(task.poll, task.job, task.worker) != 0


def _flattened(field: Any) -> list[Any]:
    if isinstance(field, tuple):
        return [leaf for part in field for leaf in _flattened(part)]
    return [field]


def _call(function: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(INT64, [INT64] * len(arguments))
    callee = emit().inttoptr(function.ir, signature.as_pointer())
    return Value(emit().call(callee, [argument.ir for argument in arguments]))
