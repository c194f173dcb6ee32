"""From the arguments of `@njit` code to what kernels take, and from faults to exceptions.

Numba frees an array after its last mention, even if a pointer to it is still in use. So each
converter returns a `Held`, which must be passed on to the call that reads the pointer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastpg.compiler.simd.decorators import by_types, inline, jit
from fastpg.compiler.simd.values import INT64, coerce, pointer_at
from fastpg.records import FAULTS

_FAULT_BITS, _FAULT_TEXTS = tuple(FAULTS), tuple(FAULTS.values())
_NOT_A_FLAG = 2  # what the kernels report, if they come to read it


class Held(NamedTuple):
    value: Any
    owner: Any


Converter = Callable[[Any, Any, str], Held]  # of a value, the leading shape and a complaint


@inline
def _pointer(address: Any, element: Any) -> Any:
    return pointer_at(coerce(address, INT64), element)


@inline
def null(element: Any) -> Any:
    return _pointer(0, element)


@jit
def data_of(array: Any, element: Any) -> Any:
    return _pointer(np.int64(array.ctypes.data), element)


def _holds(kind: Any, *elements: Any) -> bool:
    """Whether a Numba type is one of `elements`, or an array or a sequence of them."""
    while isinstance(kind, types.Array | types.List | types.UniTuple):
        kind = kind.dtype
    return isinstance(kind, elements)


@by_types
def real_array(value: Any, complaint: Any) -> Any:
    def refuse(value: Any, complaint: str) -> Any:
        if complaint:  # always, but Numba needs a result to take the type from
            raise ValueError(complaint)
        return np.empty(0)

    if isinstance(value, types.Optional):
        return None  # Numba then tries the type inside
    if not _holds(value, types.Boolean, types.Integer, types.Float):
        return refuse
    if isinstance(value, types.Array):
        return lambda value, complaint: value
    return lambda value, complaint: np.asarray(value)


@by_types
def _as_float(value: Any) -> Any:
    """NaN, which no setting allows, for whatever is not one number."""
    if isinstance(value, types.Integer | types.Float):
        return lambda value: np.float64(value)
    if getattr(value, "ndim", None) == 0 and _holds(value, types.Integer, types.Float):
        return lambda value: np.float64(value.item())
    return lambda value: np.nan


@jit
def setting(value: Any, shape: Any, complaint: str) -> Held:
    return Held(_as_float(value), None)


@jit
def numbers(value: Any, shape: Any, complaint: str) -> Held:
    array = real_array(value, complaint)
    if array.shape != shape:
        raise ValueError(complaint)
    converted = np.ascontiguousarray(np.asarray(array, np.float64))
    return Held(data_of(converted, np.float64), converted)


@jit
def _flags(value: Any, shape: Any, complaint: str) -> Held:
    array = real_array(value, complaint)
    if array.shape != shape:
        raise ValueError(complaint)
    given, converted = array.ravel(), np.empty(array.size, np.uint8)
    for index in range(given.size):
        converted[index] = 0 if given[index] == 0 else 1 if given[index] == 1 else _NOT_A_FLAG
    return Held(data_of(converted, np.uint8), converted)


@jit
def _per_sequence(value: Any, shape: Any, complaint: str) -> Held:
    array = real_array(value, complaint)
    if array.ndim and array.shape != shape[1:]:
        raise ValueError(complaint)
    given, converted = array.ravel(), np.empty(sequences_in(shape))
    for index in range(converted.size):
        converted[index] = given[index if array.ndim else 0]
    return Held(data_of(converted, np.float64), converted)


def _optional(convert: Converter, element: type) -> Converter:
    def convert_if_given(value: Any, shape: Any, complaint: str) -> Held:
        pointer, owner = null(element), None
        if value is not None:
            pointer, owner = convert(value, shape, complaint)
        return Held(pointer, owner)

    convert_if_given.__qualname__ = f"optional_{convert.__name__}"  # Numba's symbols come from it
    return jit(convert_if_given)


optional_numbers, optional_flags = _optional(numbers, np.float64), _optional(_flags, np.uint8)
optional_per_sequence = _optional(_per_sequence, np.float64)


@jit
def shape_of(value: Any, complaint: str) -> Any:
    """With at least a time axis, so that a lone number fails to match it."""
    return np.atleast_1d(real_array(value, complaint)).shape


@jit
def sequences_in(shape: Any) -> int:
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
