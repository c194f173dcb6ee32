"""The traversals that apply a recurrence.

across       many sequences that lie side by side
transposed   many sequences that lie one after another, a square at a time
along        a few interleaved sequences, as a parallel scan
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.lanes import (
    LANES,
    Lanes,
    first_lanes,
    lane,
    lane_numbers,
    load,
    minimum,
    store,
    where,
)
from fastpg.compiler.simd.memory import is_given, share, stack_array
from fastpg.compiler.simd.values import INT64, Address, Pointer, as_int, as_value, coerce
from fastpg.kernels.sequences import staging
from fastpg.kernels.sequences.step import Step
from fastpg.kernels.sequences.walk import Route, lanes
from fastpg.records import (
    ACROSS,
    COUNT_SLOT,
    LAST_VALUE_SLOT,
    NAMED_SLOTS,
    SCAN_WIDTH,
    TOTAL_SLOT,
    TRANSPOSED,
    WIDEST_CHUNK,
    Extent,
    Series,
    Task,
)
from fastpg.records.estimators import Recurrence


@inline
def _no_faults() -> Lanes:
    return coerce(0, INT64, SCAN_WIDTH)


@inline
def _combined(faults: Lanes) -> int:
    each = (as_value(lane(faults, index)) for index in range(SCAN_WIDTH))
    return as_int(functools.reduce(operator.or_, each))


@inline
def _slab(extent: Extent, slab: int) -> tuple[int, int]:
    if extent.bounds is not None:
        return extent.bounds[slab], extent.bounds[slab + 1]
    size = extent.steps * extent.inner
    return slab * size, (slab + 1) * size


def sweep(
    recurrence: Recurrence, traversal: int, *constants: object, nullable: bool = False
) -> Callable[[Task, Series, Extent], int]:
    """The kernel for a recurrence and ACROSS, TRANSPOSED or the number of interleaved sequences."""
    forward, slot_count = recurrence.forward, NAMED_SLOTS + recurrence.slots
    inner = max(traversal, 0)
    slot_size = SCAN_WIDTH + {ACROSS: WIDEST_CHUNK, TRANSPOSED: SCAN_WIDTH}.get(traversal, 0)
    route = Route(inner or SCAN_WIDTH, forward, traversal == ACROSS, slot_size, nullable)
    memory = slot_count * slot_size

    def initial(series: Series) -> list[Any]:
        named = {LAST_VALUE_SLOT: series.last_value, COUNT_SLOT: series.counts}
        return [0 if named.get(slot) is None else named[slot] for slot in range(slot_count)]

    step_at = functools.partial(Step, route, range(NAMED_SLOTS, slot_count))

    def apply(step: Step) -> Lanes:
        options = dict(zip(recurrence.options, step.series.options, strict=True))
        recurrence.visit(step, *constants, **options)
        return step.faults

    @inline
    def begin(series: Series, slots: Pointer, sequence: int, inside: Lanes) -> None:
        for slot, start in enumerate(initial(series)):
            if isinstance(start, Address):
                start = load(start + sequence, inside & is_given(start) if nullable else inside)
            store(slots + slot * slot_size, lanes(start))

    @inline
    def begin_square(series: Series, slots: Pointer, sequence: int, rows: int) -> None:
        for slot, start in enumerate(initial(series)):
            if isinstance(start, Address):
                inside = first_lanes(rows)
                start = where(inside, load(start + sequence, inside), start[sequence + rows - 1])
            store(slots + slot * slot_size, start)

    @inline
    def visit(
        series: Series, extent: Extent, slots: Pointer, at: int, inside: Lanes | None, faults: Lanes
    ) -> Lanes:
        positions = lane_numbers(SCAN_WIDTH).to(INT64) + at
        return apply(step_at(slots, series, extent, at, positions, inside, faults))

    @inline
    def visit_square(
        squares: Series,
        extent: Extent,
        slots: Pointer,
        time: int,
        origin: int,
        rows: int,
        faults: Lanes,
    ) -> Lanes:
        for row in range(0, LANES, SCAN_WIDTH):
            # Lanes beyond the last sequence repeat it, so they need no mask.
            positions = minimum(lane_numbers(SCAN_WIDTH).to(INT64) + row, rows - 1) * extent.steps
            at = time * LANES + row
            step = step_at(slots + row, squares, extent, at, origin + positions, None, faults)
            faults = apply(step)
        return faults

    @inline
    def finish(series: Series, slots: Pointer, sequence: int, position: int) -> None:
        if series.totals is not None:
            series.totals[sequence] = slots[TOTAL_SLOT * slot_size + position]

    @inline
    def finish_square(series: Series, slots: Pointer, sequence: int, rows: int) -> None:
        if series.totals is not None:
            store(series.totals + sequence, load(slots + TOTAL_SLOT * slot_size), first_lanes(rows))

    def across(task: Task, series: Series, extent: Extent) -> int:
        slots, faults = stack_array(memory, np.float64), _no_faults()
        chunks = (extent.inner + extent.chunk - 1) // extent.chunk
        first_unit, stop_unit = share(task, extent.slabs * chunks)
        for unit in range(first_unit, stop_unit):
            slab, first = unit // chunks, unit % chunks * extent.chunk
            width = minimum(extent.inner - first, extent.chunk)
            sequence = slab * extent.inner + first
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

    def along(task: Task, series: Series, extent: Extent) -> int:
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

    def transposed(task: Task, series: Series, extent: Extent) -> int:
        slots, faults = stack_array(memory, np.float64), _no_faults()
        squares, steps = staging.squares_for(series), extent.steps
        first_group, stop_group = share(task, (extent.slabs + LANES - 1) // LANES)
        for first in range(first_group * LANES, stop_group * LANES, LANES):
            rows = minimum(extent.slabs - first, LANES)
            begin_square(series, slots, first, rows)
            for done in range(0, steps, LANES):
                count = minimum(steps - done, LANES)
                corner = first * steps + (done if forward else steps - done - count)
                staging.fetch(
                    squares, series, corner, steps, rows, count, LANES if forward else -LANES
                )
                for visited in range(count):
                    time = visited if forward else count - 1 - visited
                    faults = visit_square(squares, extent, slots, time, corner + time, rows, faults)
                staging.put_back(squares, series, corner, steps, rows, count)
            finish_square(series, slots, first, rows)
        return _combined(faults)

    return {ACROSS: across, TRANSPOSED: transposed}.get(traversal, along)
