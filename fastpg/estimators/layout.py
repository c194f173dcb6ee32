"""Arrays of any shape and memory order, as the [slabs, steps, inner] that sweeps work on.

`steps` is the time axis. The axes before it in memory are merged into `slabs`, and those after it
into `inner`, so each slab holds `inner` interleaved sequences.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from fastpg import records
from fastpg.compiler.cache import kernel
from fastpg.estimators.pieces import sweep_in_pieces
from fastpg.records import SCAN_WIDTH, TOTAL_SLOT, WIDEST_CHUNK, Extent, Series
from fastpg.records.estimators import Recurrence, recurrence
from fastpg.runtime._arrays import address_of
from fastpg.runtime._launch import Kernel
from fastpg.runtime._series import loosened
from fastpg.runtime.arrays import Array, as_array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.threads import is_worth_sharing, threads_for

if TYPE_CHECKING:
    from fastpg.kernels.sequences.step import Step

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FLAG_TYPES = frozenset(map(np.dtype, records.FLAG_DTYPES))
_SECONDS_PER_ELEMENT = 2e-10
# Smaller inputs share one kernel for each recurrence. A kernel of their own would save them a few
# microseconds a call, and take a third of a second to compile.
SPECIALISED_FROM = 2**13
_SWEEP = "sequences.sweeps.sweep"
_CHUNK_STEP = 32  # or threads would share cache lines
_NARROWEST_CHUNK = 96  # or much of what a core prefetches would be another core's


@recurrence(slots=0)
def count_live_steps(step: Step) -> None:
    step.running_sum(step.counted, TOTAL_SLOT)


def layout_of(name: str, leader: Array, axis: int) -> Layout:
    strides = None if leader.flags.c_contiguous else leader.strides
    axis = axis if type(axis) is int else whole_number("axis", axis, least=-64)
    return _cached_layout(name, leader.shape, strides, axis)


class Layout:
    """Follows the memory order of the leading array, so arrays laid out alike are not copied."""

    def __init__(
        self, name: str, shape: tuple[int, ...], strides: tuple[int, ...] | None, axis: int
    ) -> None:
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"{name} has shape {shape}, so it has no time axis {axis}")
        self.name, self.shape = name, shape
        self.axis = position = axis % len(shape)
        self.sequence_shape = shape[: self.axis] + shape[self.axis + 1 :]
        self.order = None
        if strides is not None:
            self.order = sorted(range(len(shape)), key=lambda index: -abs(strides[index]))
            shape, position = tuple(shape[i] for i in self.order), self.order.index(self.axis)
        self.stored_shape, self.steps, self.size = shape, shape[position], math.prod(shape)
        self.slabs, self.inner = math.prod(shape[:position]), math.prod(shape[position + 1 :])
        self.is_small = self.size < SPECIALISED_FROM
        self.may_use_threads = is_worth_sharing(self.size * _SECONDS_PER_ELEMENT)
        self._traversal = self.inner if self.inner <= SCAN_WIDTH else records.ACROSS
        self._alone = self._divide(1)

    def stored(self, name: str, array: Array) -> Array:
        """A view of `array` with its axes in memory order."""
        if array.shape != self.shape:
            raise ValueError(f"{name} has shape {array.shape}, but {self.name} has {self.shape}")
        return array if self.order is None else array.transpose(self.order)

    def restored(self, stored: Array) -> Array:
        return stored if self.order is None else stored.transpose(np.argsort(self.order))

    @overload
    def numbers(self, name: str, value: Array) -> Array: ...
    @overload
    def numbers(self, name: str, value: object) -> Array | None: ...
    def numbers(self, name: str, value: object) -> Array | None:
        if value is None:
            return None
        array = self.stored(name, as_array(name, value))
        return np.ascontiguousarray(array, float_type(array.dtype))

    def flags(self, name: str, value: object) -> Array | None:
        if value is None:
            return None
        array = self.stored(name, as_array(name, value))
        return np.ascontiguousarray(array, None if array.dtype in _FLAG_TYPES else FLOAT64)

    def per_sequence(self, name: str, value: object) -> Array | float | None:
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
        return np.ascontiguousarray(array, float_type(array.dtype))

    def restored_per_sequence(self, totals: Array) -> Array:
        shape = [1 if axis == self.axis else size for axis, size in enumerate(self.shape)]
        stored = totals.reshape([shape[axis] for axis in self.order or range(len(shape))])
        return self.restored(stored).reshape(self.sequence_shape)

    def totals(
        self,
        recurrence: Recurrence,
        series: Series,
        bounds: Array | None = None,
    ) -> Array:
        """One number per sequence, in memory order."""
        totals = np.zeros(self.slabs * self.inner if bounds is None else len(bounds) - 1)
        self.sweep(recurrence, series._replace(totals=totals), bounds=bounds)
        return totals

    def live_counts(self, mask: Array | None) -> Array | float:
        if mask is None:
            return float(self.steps)
        return self.totals(count_live_steps, Series(mask=mask))

    def sweep(
        self,
        recurrence: Recurrence,
        series: Series,
        bounds: Array | None = None,
    ) -> None:
        """Apply a recurrence, to slabs cut at `bounds` if given."""
        if not self.size:
            return
        threads = threads_for(self.size * _SECONDS_PER_ELEMENT)
        tasks, extent = self._alone if threads == 1 else self._divide(threads)
        run, arguments = self.kernel_for(recurrence, series)
        if bounds is not None:
            cuts = {"starts": address_of(bounds), "stops": address_of(bounds[1:])}
            tasks, extent = 8 * threads - 7, extent._replace(slabs=len(bounds) - 1, **cuts)
        is_one_scan = self.slabs == 1 and self.inner <= SCAN_WIDTH
        if threads > 1 and is_one_scan and recurrence.forgets:
            faults = sweep_in_pieces(run, threads, recurrence, extent, arguments)
        else:
            faults = run(tasks, threads, extent, arguments)
        if faults:
            raise ValueError(next(text for fault, text in records.FAULTS.items() if faults & fault))

    def kernel_for(self, recurrence: Recurrence, series: Series) -> tuple[Kernel, Series]:
        """The kernel, and the series as it takes them."""
        if self.is_small:
            return kernel(_SWEEP, recurrence, records.ANY_STRIDE), loosened(series)
        return kernel(_SWEEP, recurrence, self._traversal), series

    @property
    def extent(self) -> Extent:
        """For one task."""
        return self._alone[1]

    def _divide(self, threads: int) -> tuple[int, Extent]:
        chunk = inner = max(self.inner, 1)
        too_few_slabs = threads > 1 and self.slabs < 2 * threads
        if inner > WIDEST_CHUNK or too_few_slabs:
            chunks = threads * math.ceil(inner / WIDEST_CHUNK / threads)
            if (chunks := min(chunks, inner // _NARROWEST_CHUNK)) > 1:
                chunk = _CHUNK_STEP * math.ceil(inner / chunks / _CHUNK_STEP)
        tasks = min(self.slabs * math.ceil(inner / chunk), 8 * threads - 7 + (self.size >> 26))
        return tasks, Extent(self.slabs, self.steps, inner, chunk)


_cached_layout = functools.lru_cache(maxsize=256)(Layout)


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The kernels' type that holds every value of `dtype`."""
    return FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else FLOAT64


def result_type(*arrays: Array) -> np.dtype[Any]:
    """float64 if any array is float64 or none is floating, and otherwise float32."""
    widest = 0
    for array in arrays:
        if array.itemsize > widest and array.dtype.kind == "f":
            widest = array.itemsize
    return FLOAT32 if 0 < widest <= 4 else FLOAT64
