"""From the arguments of `@njit` code to what kernels take, and from faults to exceptions.

Numba frees an array after its last mention, even if a pointer to it is still in use. So each
converter returns a `Held`, which must be passed on to the call that reads the pointer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from fastpg.compiler import kinds
from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd.decorators import by_types, inline, jit
from fastpg.compiler.simd.lanes import where
from fastpg.compiler.simd.memory import address_of
from fastpg.compiler.simd.values import FLOAT32, FLOAT64, INT64, Address, Pointer, Value, pointer_at
from fastpg.records import (
    ABSENT,
    BYTES,
    FAULTS,
    FLAG_DTYPES,
    FLOAT32S,
    FLOAT64S,
    INT64S,
    NUMBER,
    WIDEST_CHUNK,
    Extent,
    Loose,
)
from fastpg.runtime.arrays import Array

_FAULT_BITS, _FAULT_TEXTS = tuple(FAULTS), tuple(FAULTS.values())

type Shape = tuple[int, ...]


class Held(NamedTuple):
    """What a kernel takes, and the array that must outlive it."""

    value: Any
    owner: object


class Frame(NamedTuple):
    """The leading array's shapes. If it is in Fortran order, all arrays are taken transposed."""

    shape: Shape
    sequence_shape: Shape  # without the time axis
    extent: Extent
    transposed: bool | None  # None if not, so that its type tells


type Converter = Callable[[object, Frame, str], Held]  # the string says what a bad value lacks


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


@by_types
def result_type(values: Kind) -> Callable[..., object]:
    """As from Python: float64 if any is float64 or none is floating, and otherwise float32."""
    widths = {each.itemsize for each in map(kinds.dtype_of, values) if each.kind == "f"}
    real = np.float32 if widths == {4} else np.float64
    return lambda values: real


@by_types
def as_given(array: Kind, frame: Kind) -> Callable[..., object]:
    """From the order of axes that the sweep takes to the caller's, or back."""
    is_transposed = not kinds.is_none(frame[Frame._fields.index("transposed")])
    if is_transposed and kinds.is_array(array):
        return lambda array, frame: array.T
    return lambda array, frame: array


@by_types
def _framed(array: Kind, axis: Kind) -> Callable[..., object]:
    if kinds.is_in_fortran_order(array):
        return lambda array, axis: _frame(array.T.shape, array.ndim - 1 - axis, True)
    return lambda array, axis: _frame(array.shape, axis, None)


@inline
def _frame(shape: Shape, axis: int, transposed: bool | None) -> Frame:
    slabs = steps = inner = 1
    for index, size in enumerate(shape):
        slabs *= where(axis > index, size, 1)
        steps *= where(axis == index, size, 1)
        inner *= where(axis < index, size, 1)
    others = (where(axis > index, *shape[index : index + 2]) for index in range(len(shape) - 1))
    return Frame(shape, tuple(others), Extent(slabs, steps, inner, WIDEST_CHUNK), transposed)


@jit
def frame_of(value: object, axis: int, complaint: str) -> Frame:
    """With at least a time axis, so that a lone number fails to match it."""
    array = np.atleast_1d(real_array(value, complaint))
    if not -array.ndim <= axis < array.ndim or axis != int(axis):
        raise ValueError("axis must be one of the arrays' axes")
    frame: Frame = _framed(array, int(axis) % array.ndim)
    return frame


@jit
def setting(value: object, frame: Frame, complaint: str) -> Held:
    return Held(_as_float(value), None)


def _contiguous(usable: str) -> Callable[[Array, Shape, str], Held]:
    """Keeps the dtypes that `usable` has the codes of, and makes float64 of others."""

    @by_types
    def convert(array: Kind, shape: Kind, complaint: Kind) -> Callable[..., Held]:
        given = kinds.dtype_of(array)
        element = given.type if given.char in usable else np.float64

        def held(array: Array, shape: Shape, complaint: str) -> Held:
            if array.shape != shape:
                raise ValueError(complaint)
            converted = np.ascontiguousarray(np.asarray(array, element))
            return Held(data_of(converted, element), converted)

        return held

    return convert


_reals, _flags = _contiguous("fd"), _contiguous(FLAG_DTYPES)


@jit
def numbers(value: object, frame: Frame, complaint: str) -> Held:
    return _reals(as_given(real_array(value, complaint), frame), frame.shape, complaint)


@jit
def _flag_array(value: object, frame: Frame, complaint: str) -> Held:
    return _flags(as_given(real_array(value, complaint), frame), frame.shape, complaint)


@by_types
def _per_sequence(value: Kind, frame: Kind, complaint: Kind) -> Callable[..., Held] | None:
    if kinds.may_be_none(value):
        return None
    if kinds.is_one_real(value):
        return lambda value, frame, complaint: Held(np.float64(np.asarray(value).item()), None)
    return lambda value, frame, complaint: _reals(
        as_given(real_array(value, complaint), frame), frame.sequence_shape, complaint
    )


@inline
def _loosened(known: Address | Value) -> Loose:
    if isinstance(known, Value):
        return Loose(NUMBER, cast(int, known.reinterpreted(INT64)))
    forms = {FLOAT32: FLOAT32S, FLOAT64: FLOAT64S, INT64: INT64S}
    return Loose(forms.get(known.element, BYTES), address_of(known))


def _optional(convert: Converter) -> Converter:
    def loosely(value: object, frame: Frame, complaint: str) -> Held:
        loose, owner = Loose(ABSENT, 0), None
        if value is not None:
            known, owner = convert(value, frame, complaint)
            loose = _loosened(known)
        return Held(loose, owner)

    @by_types
    def convert_if_given(value: Kind, frame: Kind, complaint: Kind) -> Callable[..., Held]:
        if kinds.is_none(value):
            return lambda value, frame, complaint: Held(None, None)
        if kinds.may_be_none(value):
            return loosely
        return lambda value, frame, complaint: convert(value, frame, complaint)

    return convert_if_given


optional_numbers, optional_flags = _optional(numbers), _optional(_flag_array)
optional_per_sequence = _optional(_per_sequence)


@jit
def raise_if(faults: int) -> None:
    if faults:
        for index in range(len(_FAULT_BITS)):
            if faults & _FAULT_BITS[index]:
                raise ValueError(_FAULT_TEXTS[index])
