"""The two traversals that apply a recurrence: across many sequences, and along a few."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpg.kernels.sequences import recurrences
from fastpg.kernels.sequences.step import (
    COUNT_SLOT,
    LAST_VALUE_SLOT,
    NAMED_SLOTS,
    TOTAL_SLOT,
    Step,
)
from fastpg.kernels.sequences.walk import Route, lanes
from fastpg.layouts import SCAN_WIDTH, WIDEST_CHUNK, Extent, Series, Task
from fastpg.simd.inlining import inline
from fastpg.simd.lanes import Lanes, first_lanes, lane, load, minimum, store
from fastpg.simd.native import share, stack_array
from fastpg.simd.values import INT64, Pointer, coerce


@inline
def _no_faults() -> Lanes:
    return coerce(0, INT64, SCAN_WIDTH)


@inline
def _combined(faults: Lanes) -> Any:
    return functools.reduce(operator.or_, (lane(faults, index) for index in range(SCAN_WIDTH)))


@inline
def _slab(extent: Extent, slab: Any) -> tuple[Any, Any]:
    if extent.bounds is not None:
        return extent.bounds[slab], extent.bounds[slab + 1]
    size = extent.steps * extent.inner
    return slab * size, (slab + 1) * size


def sweep(name: str, inner: int, *constants: Any) -> Callable[[Task, Series, Extent], int]:
    """The kernel for a recurrence on `inner` interleaved sequences, or on many if that is 0."""
    recurrence = getattr(recurrences, name)
    forward, slot_count = recurrence.forward, NAMED_SLOTS + recurrence.slots
    slot_size = SCAN_WIDTH + (0 if inner else WIDEST_CHUNK)
    route, memory = (
        Route(inner or SCAN_WIDTH, forward, not inner, slot_size),
        slot_count * slot_size,
    )

    @inline
    def begin(series: Series, slots: Pointer, sequence: Any, inside: Lanes) -> None:
        initial = {LAST_VALUE_SLOT: series.last_value, COUNT_SLOT: series.counts}
        for slot in range(slot_count):
            start = initial.get(slot)
            if isinstance(start, Pointer):
                start = load(start + sequence, inside)
            store(slots + slot * slot_size, lanes(0 if start is None else start))

    @inline
    def visit(
        series: Any, extent: Any, slots: Pointer, at: Any, inside: Lanes, faults: Lanes
    ) -> Any:
        free = range(NAMED_SLOTS, slot_count)
        step = Step(route, slots, free, series, extent, at, inside, faults)
        recurrence.visit(step, *constants)
        return step.faults

    @inline
    def finish(series: Series, slots: Pointer, sequence: Any, position: Any) -> None:
        if series.totals is not None:
            series.totals[sequence] = slots[TOTAL_SLOT * slot_size + position]

    def across(task: Task, series: Series, extent: Extent) -> Any:
        slots, faults = stack_array(memory, np.float64), _no_faults()
        chunks = (extent.inner + extent.chunk - 1) // extent.chunk
        first_unit, stop_unit = share(task, extent.slabs * chunks)
        for unit in range(first_unit, stop_unit):
            slab, first = unit // chunks, unit % chunks * extent.chunk
            width, sequence = (
                minimum(extent.inner - first, extent.chunk),
                slab * extent.inner + first,
            )
            whole = width - width % SCAN_WIDTH
            for column in range(0, width, SCAN_WIDTH):
                inside = first_lanes(width - column, SCAN_WIDTH)
                begin(series, slots + column, sequence + column, inside)
            inside = first_lanes(width - whole, SCAN_WIDTH)
            for visited in range(extent.steps):
                time = visited if forward else extent.steps - 1 - visited
                row = (slab * extent.steps + time) * extent.inner + first
                for column in range(0, whole, SCAN_WIDTH):
                    faults = visit(series, extent, slots + column, row + column, None, faults)
                if whole < width:
                    faults = visit(series, extent, slots + whole, row + whole, inside, faults)
            for column in range(width):
                finish(series, slots, sequence + column, column)
        return _combined(faults)

    def along(task: Task, series: Series, extent: Extent) -> Any:
        slots, faults = stack_array(memory, np.float64), _no_faults()
        first_slab, stop_slab = share(task, extent.slabs)
        for slab in range(first_slab, stop_slab):
            start, stop = _slab(extent, slab)
            rest = (stop - start) % SCAN_WIDTH
            if forward:
                unused = SCAN_WIDTH - inner
                begin(series, slots, slab * inner - unused, ~first_lanes(unused, SCAN_WIDTH))
                at, direction = start, SCAN_WIDTH
                inside = first_lanes(rest, SCAN_WIDTH)
            else:
                begin(series, slots, slab * inner, first_lanes(inner, SCAN_WIDTH))
                at, direction = stop - SCAN_WIDTH, -SCAN_WIDTH
                inside = ~first_lanes(SCAN_WIDTH - rest, SCAN_WIDTH)
            for _ in range((stop - start) // SCAN_WIDTH):
                faults = visit(series, extent, slots, at, None, faults)
                at += direction
            if rest:
                faults = visit(series, extent, slots, at, inside, faults)
                at += direction
            for position in range(inner):
                finish(series, slots, slab * inner + (at - direction + position) % inner, position)
        return _combined(faults)

    return along if inner else across
