"""From the arguments of `@njit` code to what kernels take, and from faults to exceptions.

Numba frees an array after its last mention, even if a pointer to it is still in use. So each
converter returns a `Held`, which must be passed on to the call that reads the pointer.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from fastpg.compiler import kinds
from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd.decorators import by_types, inline, jit
from fastpg.compiler.simd.values import Pointer, pointer_at
from fastpg.records import FAULTS
from fastpg.runtime.arrays import Array

_FAULT_BITS, _FAULT_TEXTS = tuple(FAULTS), tuple(FAULTS.values())
_NOT_A_FLAG = 2  # what the kernels report, if they come to read it


class Held(NamedTuple):
    """What a kernel takes, and the array that must outlive it."""

    value: Pointer | float
    owner: object


Shape = tuple[int, ...]
Converter = Callable[[object, Shape, str], Held]  # of a value, the leading shape and a complaint


@inline
def _pointer(address: int | np.int64, element: type) -> Pointer:
    return pointer_at(cast(int, address), element)


@inline
def null(element: type) -> Pointer:
    return _pointer(0, element)


@jit
def data_of(array: Array, element: type) -> Pointer:
    return _pointer(np.int64(array.ctypes.data), element)


@by_types
def real_array(value: Kind, complaint: Kind) -> Callable[..., object] | None:
    def refuse(value: object, complaint: str) -> Array:
        if complaint:  # always, but Numba needs a result to take the type from
            raise ValueError(complaint)
        return np.empty(0)

    if kinds.may_be_none(value):
        return None  # Numba then tries the type inside
    if not kinds.holds_reals(value):
        return refuse
    if kinds.is_array(value):
        return lambda value, complaint: value
    return lambda value, complaint: np.asarray(value)


@by_types
def _as_float(value: Kind) -> Callable[..., object]:
    """NaN, which no setting allows, for whatever is not one number."""
    if kinds.is_number(value):
        return lambda value: np.float64(value)
    if kinds.is_boxed_number(value):
        return lambda value: np.float64(value.item())
    return lambda value: np.nan


@jit
def setting(value: object, shape: Shape, complaint: str) -> Held:
    return Held(_as_float(value), None)


@jit
def numbers(value: object, shape: Shape, complaint: str) -> Held:
    array = real_array(value, complaint)
    if array.shape != shape:
        raise ValueError(complaint)
    converted = np.ascontiguousarray(np.asarray(array, np.float64))
    return Held(data_of(converted, np.float64), converted)


@jit
def _flags(value: object, shape: Shape, complaint: str) -> Held:
    array = real_array(value, complaint)
    if array.shape != shape:
        raise ValueError(complaint)
    given, converted = array.ravel(), np.empty(array.size, np.uint8)
    for index in range(given.size):
        converted[index] = 0 if given[index] == 0 else 1 if given[index] == 1 else _NOT_A_FLAG
    return Held(data_of(converted, np.uint8), converted)


@jit
def _per_sequence(value: object, shape: Shape, complaint: str) -> Held:
    array = real_array(value, complaint)
    if array.ndim and array.shape != shape[1:]:
        raise ValueError(complaint)
    given, converted = array.ravel(), np.empty(sequences_in(shape))
    for index in range(converted.size):
        converted[index] = given[index if array.ndim else 0]
    return Held(data_of(converted, np.float64), converted)


def _optional(convert: Converter, element: type) -> Converter:
    def convert_if_given(value: object, shape: Shape, complaint: str) -> Held:
        pointer: Pointer | float = null(element)
        owner = None
        if value is not None:
            pointer, owner = convert(value, shape, complaint)
        return Held(pointer, owner)

    convert_if_given.__qualname__ = f"optional_{convert.__name__}"  # Numba's symbols come from it
    return jit(convert_if_given)


optional_numbers, optional_flags = _optional(numbers, np.float64), _optional(_flags, np.uint8)
optional_per_sequence = _optional(_per_sequence, np.float64)


@jit
def shape_of(value: object, complaint: str) -> Shape:
    """With at least a time axis, so that a lone number fails to match it."""
    array: Array = real_array(value, complaint)
    return np.atleast_1d(array).shape


@jit
def sequences_in(shape: Shape) -> int:
    count = 1
    for axis in range(1, len(shape)):
        count *= shape[axis]
    return count


@jit
def raise_if(faults: int) -> None:
    if faults:
        for index in range(len(_FAULT_BITS)):
            if faults & _FAULT_BITS[index]:
                raise ValueError(_FAULT_TEXTS[index])
