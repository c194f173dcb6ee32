"""Arrays of any shape and memory order, as the [slabs, steps, inner] that sweeps work on."""

import math
from typing import Any

import numpy as np

from fastpg import layouts
from fastpg.layouts import SCAN_WIDTH, WIDEST_CHUNK, Extent, Series
from fastpg.runtime.arrays import Array, as_array
from fastpg.runtime.cache import kernel
from fastpg.runtime.checks import whole_number
from fastpg.runtime.threads import threads_for

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FLAG_TYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfd"))
_SECONDS_PER_ELEMENT = 4e-10
_NARROWEST_CHUNK = 32  # narrower ones would have threads share cache lines

_FAULTS = {
    layouts.BAD_MASK: "mask must hold only 0 and 1",
    layouts.BAD_TERMINATED: "terminated must hold only 0 and 1",
    layouts.BAD_TRUNCATED: "truncated must hold only 0 and 1",
    layouts.BAD_GAMMA: "every gamma must be in [0, 1]",
    layouts.BAD_LAM: "every lam must be in [0, 1]",
    layouts.NO_NEXT_VALUE: (
        "a step is truncated but not terminated, so it needs the value of the state that it "
        "reached: pass next_values"
    ),
    layouts.NO_LAST_VALUE: (
        "a sequence's last step is not terminated, so it needs the value of the state that it "
        "reached: pass last_value or next_values"
    ),
}


class Layout:
    """Follows the memory order of the leading array, so arrays laid out alike are not copied."""

    __slots__ = ("axis", "inner", "name", "order", "shape", "slabs", "steps", "stored_shape")

    def __init__(self, name: str, leader: Array, axis: int) -> None:
        self.name, self.shape = name, leader.shape
        shape, ndim = leader.shape, leader.ndim
        if type(axis) is not int or not -ndim <= axis < ndim:
            axis = whole_number("axis", axis, least=-64)
            if not -ndim <= axis < ndim:
                raise ValueError(f"{name} has shape {shape}, so it has no time axis {axis}")
        self.axis = position = axis % ndim
        self.order: list[int] | None = None
        if not leader.flags.c_contiguous:
            self.order = sorted(range(ndim), key=lambda index: -abs(leader.strides[index]))
            shape = tuple(shape[index] for index in self.order)
            position = self.order.index(self.axis)
        self.stored_shape, self.steps = shape, shape[position]
        self.slabs, self.inner = math.prod(shape[:position]), math.prod(shape[position + 1 :])

    def stored(self, name: str, array: Array) -> Array:
        """A view of `array` with its axes in memory order."""
        if array.shape != self.shape:
            raise ValueError(f"{name} has shape {array.shape}, but {self.name} has {self.shape}")
        return array if self.order is None else array.transpose(self.order)

    def restored(self, stored: Array) -> Array:
        return stored if self.order is None else stored.transpose(np.argsort(self.order))

    def numbers(self, name: str, value: Any) -> Array | None:
        if value is None:
            return None
        array = self.stored(name, as_array(name, value))
        return np.ascontiguousarray(array, _float_type(array.dtype))

    def flags(self, name: str, value: Any) -> Array | None:
        if value is None:
            return None
        array = self.stored(name, as_array(name, value))
        return np.ascontiguousarray(array, None if array.dtype in _FLAG_TYPES else FLOAT64)

    @property
    def sequence_shape(self) -> tuple[int, ...]:
        return self.shape[: self.axis] + self.shape[self.axis + 1 :]

    def per_sequence(self, name: str, value: Any) -> Array | float | None:
        """A number, or an array with one entry per sequence, in memory order."""
        if value is None or type(value) is float:
            return value
        array = as_array(name, value)
        if not array.ndim:
            return float(array)
        if array.shape != self.sequence_shape:
            raise ValueError(
                f"{name} has shape {array.shape}, but must be a number or have shape "
                f"{self.sequence_shape}: that of {self.name}, {self.shape}, without the time axis"
            )
        if self.order is not None:
            array = np.expand_dims(array, self.axis).transpose(self.order)
        return np.ascontiguousarray(array, _float_type(array.dtype))

    def restored_per_sequence(self, totals: Array) -> Array:
        shape = [1 if axis == self.axis else size for axis, size in enumerate(self.shape)]
        stored = totals.reshape([shape[axis] for axis in self.order or range(len(shape))])
        return self.restored(stored).reshape(self.sequence_shape)

    def sweep(
        self, name: str, series: Series, *constants: Any, bounds: Array | None = None
    ) -> None:
        """Apply a recurrence of `kernels.sequences`, to slabs cut at `bounds` if given."""
        inner, size = self.inner, self.slabs * self.steps * self.inner
        if not size:
            return
        slabs = self.slabs if bounds is None else len(bounds) - 1
        threads = threads_for(size * _SECONDS_PER_ELEMENT)
        chunk, units = inner, slabs
        if inner > WIDEST_CHUNK or (slabs < 2 * threads > 2 and inner >= 2 * _NARROWEST_CHUNK):
            chunks = threads * math.ceil(inner / WIDEST_CHUNK / threads)
            chunk = _NARROWEST_CHUNK * math.ceil(inner / chunks / _NARROWEST_CHUNK)
            units = slabs * math.ceil(inner / chunk)
        tasks = min(units, 8 * threads - 7 + (size >> 26))
        run = kernel(
            "sequences.sweeps.sweep", name, inner if inner <= SCAN_WIDTH else 0, *constants
        )
        if faults := run(tasks, threads, series, Extent(slabs, self.steps, inner, chunk, bounds)):
            raise ValueError(next(text for fault, text in _FAULTS.items() if faults & fault))


def _float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The kernels' type that holds every value of `dtype`."""
    return FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else FLOAT64


def result_type(*arrays: Array | None) -> np.dtype[Any]:
    """float64 if any array is float64 or none is floating, and otherwise float32."""
    widest = 0
    for array in arrays:
        if array is not None and array.dtype.kind == "f" and array.itemsize > widest:
            widest = array.itemsize
    return FLOAT32 if 0 < widest <= 4 else FLOAT64
