"""The two traversals that apply a recurrence.

across   many sequences that lie side by side, a row at a time
along    a few interleaved sequences, as a parallel scan
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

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
from fastpg.compiler.simd.values import (
    BYTE,
    FLOAT64,
    INT64,
    Pointer,
    Value,
    branch,
    coerce,
    loop,
    pointer_at,
)
from fastpg.kernels.sequences.forms import (
    USUAL_FORMS,
    Forms,
    Known,
    has_forms,
    using,
    with_forms,
)
from fastpg.kernels.sequences.step import Step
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
    Loose,
    Series,
    Task,
)
from fastpg.records.estimators import Recurrence


class _Stretch(NamedTuple):
    """Vectors, `jump` apart. In those after the `full` ones, only some lanes hold data."""

    at: int
    jump: int
    vectors: int
    full: int
    inside: Callable[[int], Lanes]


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

    def visit(
        series: Series, extent: Extent, slots: Pointer, stretch: _Stretch, faults: Lanes
    ) -> Lanes:
        """Apply the recurrence to each vector of a stretch."""
        route = Route(stride_in(extent), forward, traversal == ACROSS, slot_size)
        free, options = range(NAMED_SLOTS, slot_count), series.options

        def apply(known: Series, is_full: bool, index: int, faults: Lanes) -> Lanes:
            at, inside = stretch.at + index * stretch.jump, stretch.inside(index)
            own = slots + index * SCAN_WIDTH if traversal == ACROSS else slots
            step = Step(route, free, own, known, extent, at, None if is_full else inside, faults)
            recurrence.visit(step, **dict(zip(recurrence.options, options, strict=True)))
            return step.faults

        # Bodies for different forms use the slots differently, so one must take the whole stretch.
        is_full = not any(isinstance(each, Loose) for each in series)
        quick = coerce(stretch.full if is_full else stretch.vectors, INT64)

        def first_fitting(choices: Sequence[Forms]) -> tuple[Value, Lanes]:
            """How many vectors it took, and the faults."""
            if not choices:
                return coerce(0, INT64), faults
            body = functools.partial(apply, with_forms(series, choices[0]), is_full)
            return branch(
                has_forms(series, choices[0]),
                lambda: (quick, loop(0, quick, body, faults)),
                lambda: first_fitting(choices[1:]),
            )

        done, faults = first_fitting(usual)
        return loop(
            done, stretch.vectors, functools.partial(apply, with_forms(series), False), faults
        )

    @inline
    def visit_row(
        series: Series, extent: Extent, slots: Pointer, at: int, width: int, faults: Lanes
    ) -> Lanes:
        def inside(index: int) -> Lanes:
            return first_lanes(width - index * SCAN_WIDTH, SCAN_WIDTH)

        count, full = (width + SCAN_WIDTH - 1) // SCAN_WIDTH, width // SCAN_WIDTH
        return visit(series, extent, slots, _Stretch(at, SCAN_WIDTH, count, full, inside), faults)

    @inline
    def visit_strip(
        series: Series,
        extent: Extent,
        slots: Pointer,
        at: int,
        size: int,
        width: int,
        faults: Lanes,
    ) -> Lanes:
        """Of the `size` elements from `at`. In rows wider than a vector, only `width` of each."""
        jump = maximum(inner_in(extent), SCAN_WIDTH)

        def inside(index: int) -> Lanes:
            left = size - index * jump
            if forward:
                return first_lanes(minimum(left, width), SCAN_WIDTH)
            return _between(maximum(SCAN_WIDTH - left, 0), width)

        count, full = (size + jump - 1) // jump, where(width == SCAN_WIDTH, size // jump, 0)
        first, move = (at, jump) if forward else (at + size - jump, -jump)
        return visit(series, extent, slots, _Stretch(first, move, count, full, inside), faults)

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
                begin(series, slots + column, sequence + column, 0, width - column)
            for visited in range(extent.steps):
                time = visited if forward else extent.steps - 1 - visited
                row = (slab * extent.steps + time) * extent.inner + first
                faults = visit_row(series, extent, slots, row, width, faults)
            for column in range(0, width, SCAN_WIDTH):
                finish(series, slots + column, sequence + column, width - column, 0)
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
            for first in range(0, inner, SCAN_WIDTH):
                count = minimum(inner - first, SCAN_WIDTH)
                sequence = 0 if extent.states else slab * inner + first
                # A sequence's state lies in the lane that would have been visited last.
                unused = SCAN_WIDTH - stride if forward else 0
                begin(series, slots, sequence - unused, unused, unused + count)
                if extent.resumes:
                    exchange(extent, slots, slab, False)
                size, width = stop - start, count if inner > SCAN_WIDTH else SCAN_WIDTH
                faults = visit_strip(series, extent, slots, start + first, size, width, faults)
                if extent.states:
                    exchange(extent, slots, slab, True)
                finish(
                    series,
                    slots,
                    sequence,
                    count,
                    0 if inner > SCAN_WIDTH else -size & SCAN_WIDTH - 1,
                )
        return _combined(faults)

    return across if traversal == ACROSS else along
