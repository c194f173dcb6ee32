"""The two traversals that apply a recurrence.

across   many sequences that lie side by side, a row at a time
along    a few interleaved sequences, as a parallel scan
"""

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.lanes import (
    Lanes,
    any_lane,
    first_lanes,
    lane_numbers,
    load,
    maximum,
    minimum,
    picked,
    store,
    where,
)
from fastpg.compiler.simd.memory import share, stack_array
from fastpg.compiler.simd.values import BYTE, FLOAT64, INT64, Pointer, coerce, pointer_at
from fastpg.kernels.sequences.bodies import Bodies, Stretch
from fastpg.kernels.sequences.forms import USUAL_FORMS, Forms, Known, is_present, using, with_forms
from fastpg.kernels.sequences.walk import Route, lanes
from fastpg.records import (
    ACROSS,
    ANY_STRIDE,
    COUNT_SLOT,
    LAST_VALUE_SLOT,
    NAMED_SLOTS,
    SCAN_WIDTH,
    TOTAL_SLOT,
    WIDEST_CHUNK,
    Extent,
    Series,
    Task,
)
from fastpg.records.estimators import Recurrence


@inline
def _no_faults() -> Lanes:
    return coerce(0, BYTE, SCAN_WIDTH)


@inline
def _combined(faults: Lanes) -> int:
    bits = (where(any_lane((faults & 1 << bit) != 0), 1 << bit, 0) for bit in range(7))
    return functools.reduce(operator.or_, bits)


@inline
def _between(low: int, high: int) -> Lanes:
    return first_lanes(high, SCAN_WIDTH) & ~first_lanes(low, SCAN_WIDTH)


@inline
def _drawn_back(column: int, width: int) -> int:
    """A row's last vector overlaps the one before it, and repeats its work, so as to be full.

    Where that one is another thread's, both write the same bits.
    """
    return minimum(column, width - SCAN_WIDTH)


@inline
def _word(address: int, index: int) -> int:
    words: Pointer[int] = pointer_at(address, INT64)
    return words[index]


def sweep(
    recurrence: Recurrence, traversal: int, usual: Sequence[Forms] = (USUAL_FORMS,)
) -> Callable[[Task, Extent, Series], int]:
    """The kernel for ACROSS, or for going along a number of interleaved sequences or ANY_STRIDE.

    It has a faster body for each of the `usual` forms, and takes that much longer to compile.
    """
    forward, slot_count = recurrence.forward, NAMED_SLOTS + recurrence.slots
    slot_size = WIDEST_CHUNK if traversal == ACROSS else SCAN_WIDTH
    memory = slot_count * slot_size

    @inline
    def inner_in(extent: Extent) -> int:
        return extent.inner if traversal == ANY_STRIDE else traversal

    def stride_in(extent: Extent) -> int:
        if traversal == ANY_STRIDE:
            return minimum(extent.inner, SCAN_WIDTH)
        return traversal or SCAN_WIDTH

    @inline
    def begin(series: Series, slots: Pointer, sequence: int, low: int, high: int) -> None:
        """Start the sequences in these lanes. The first lane would hold `sequence`."""

        def initial(known: Known) -> tuple[Lanes]:
            if isinstance(known, Pointer):
                return (lanes(load(known + sequence, _between(low, high))),)
            return (lanes(0 if known is None else known),)

        series = with_forms(series)
        named = {LAST_VALUE_SLOT: series.last_value, COUNT_SLOT: series.counts}
        for slot in range(slot_count):
            store(slots + slot * slot_size, *using(named.get(slot), initial))

    def visit(series: Series, extent: Extent, stretch: Stretch, faults: Lanes) -> Lanes:
        route = Route(stride_in(extent), forward, traversal == ACROSS, slot_size)
        return Bodies(recurrence, route, extent, stretch).visit(series, usual, faults)

    @inline
    def visit_row(
        series: Series, extent: Extent, slots: Pointer, at: int, width: int, faults: Lanes
    ) -> Lanes:
        """In the rows' own direction, so that whole rows are one stream to the hardware."""
        count = (width + SCAN_WIDTH - 1) // SCAN_WIDTH

        def column(index: int) -> int:
            return (index if forward else count - 1 - index) * SCAN_WIDTH

        def place(index: int) -> int:
            return at + _drawn_back(column(index), width)

        row = Stretch(count, count, place, lambda index: slots + column(index))
        return visit(series, extent, row, faults)

    @inline
    def visit_strip(
        series: Series,
        extent: Extent,
        slots: Pointer,
        at: int,
        size: int,
        ahead: int,
        faults: Lanes,
    ) -> Lanes:
        """Of the `size` elements from `at`. In rows wider than a vector, only a vector of each.

        The last vector may run on into those `ahead`, which this task is yet to write. It may not
        with totals, which its spare lanes would join, or with a mask, whose windows scatter.
        """
        jump = maximum(inner_in(extent), SCAN_WIDTH)

        def place(index: int) -> int:
            return at + (index * jump if forward else size - (index + 1) * jump)

        def inside(index: int) -> Lanes:
            left = size - index * jump
            if forward:
                return first_lanes(left, SCAN_WIDTH)
            return ~first_lanes(maximum(SCAN_WIDTH - left, 0), SCAN_WIDTH)

        runs_on = (ahead >= SCAN_WIDTH) & ~(is_present(series.totals) | is_present(series.mask))
        count = (size + jump - 1) // jump
        full = where(runs_on, count, size // jump)
        return visit(series, extent, Stretch(count, full, place, lambda _: slots, inside), faults)

    @inline
    def finish(series: Series, slots: Pointer, sequence: int, count: int, lag: int) -> None:
        """Write out the totals of a backward walk, whose last vector began `lag` lanes early."""

        def put(known: Pointer) -> tuple[()]:
            # A sequence whose first step missed that vector has its total a row earlier in it.
            firsts = lane_numbers(SCAN_WIDTH) + lag
            picks = where(firsts < SCAN_WIDTH, firsts, firsts - count) & SCAN_WIDTH - 1
            totals = picked(slots + TOTAL_SLOT * slot_size, picks)
            store(known + sequence, totals, first_lanes(count, SCAN_WIDTH))
            return ()

        if series.totals is not None:
            using(with_forms(series).totals, put)

    @inline
    def exchange(extent: Extent, slots: Pointer, piece: int, saving: bool) -> None:
        state: Pointer = pointer_at(extent.states, FLOAT64) + piece * memory
        source, target = (slots, state) if saving else (state, slots)
        for at in range(0, memory, SCAN_WIDTH):
            store(target + at, load(source + at, None, SCAN_WIDTH))

    def across(task: Task, extent: Extent, series: Series) -> int:
        slots, faults = stack_array(memory, np.float64), _no_faults()
        chunks = (extent.inner + extent.chunk - 1) // extent.chunk
        first_unit, stop_unit = share(task, extent.slabs * chunks)
        for unit in range(first_unit, stop_unit):
            slab, first = unit // chunks, unit % chunks * extent.chunk
            width, sequence = (
                minimum(extent.inner - first, extent.chunk),
                slab * extent.inner + first,
            )
            for column in range(0, width, SCAN_WIDTH):
                begin(series, slots + column, sequence + _drawn_back(column, width), 0, SCAN_WIDTH)
            for visited in range(extent.steps):
                time = visited if forward else extent.steps - 1 - visited
                row = (slab * extent.steps + time) * extent.inner + first
                faults = visit_row(series, extent, slots, row, width, faults)
            for column in range(0, width, SCAN_WIDTH):
                finish(series, slots + column, sequence + _drawn_back(column, width), SCAN_WIDTH, 0)
        return _combined(faults)

    def along(task: Task, extent: Extent, series: Series) -> int:
        """More sequences than lanes are taken in strips, which is quick only within the cache."""
        slots, faults, inner = stack_array(memory, np.float64), _no_faults(), inner_in(extent)
        stride = minimum(inner, SCAN_WIDTH)
        first_slab, stop_slab = share(task, extent.slabs)
        for index in range(first_slab, stop_slab):
            slab = index if forward else first_slab + stop_slab - 1 - index
            start, stop = slab * extent.steps * inner, (slab + 1) * extent.steps * inner
            if extent.starts:
                start, stop = _word(extent.starts, slab), _word(extent.stops, slab)
            size = stop - start
            ahead = 0 if extent.starts else (stop_slab - 1 - index) * size
            for column in range(0, inner, SCAN_WIDTH):
                first = maximum(_drawn_back(column, inner), 0)
                sequence = 0 if extent.states else slab * inner + first
                # A sequence's state lies in the lane that would have been visited last.
                unused = SCAN_WIDTH - stride if forward else 0
                begin(series, slots, sequence - unused, unused, unused + stride)
                if extent.resumes:
                    exchange(extent, slots, slab, False)
                faults = visit_strip(series, extent, slots, start + first, size, ahead, faults)
                if extent.states:
                    exchange(extent, slots, slab, True)
                lag = 0 if inner > SCAN_WIDTH else -size & SCAN_WIDTH - 1
                finish(series, slots, sequence, stride, lag)
        return _combined(faults)

    return across if traversal == ACROSS else along
