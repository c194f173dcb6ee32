"""The estimators on the caller's thread alone, for `@njit` code and for C.

A call is a record with a field for each argument of the estimator, for each of its outputs, and for
the `counts` and `tails` that long windows need.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.lanes import minimum, where
from fastpg.compiler.simd.memory import address_of
from fastpg.compiler.simd.values import INT64, as_float, as_int, as_value
from fastpg.kernels.sequences.forms import USUAL_FORMS, Forms, is_present
from fastpg.kernels.sequences.sweeps import sweep
from fastpg.records import (
    ACROSS,
    ANY_STRIDE,
    FLOAT64S,
    NUMBER,
    SCAN_WIDTH,
    Extent,
    Loose,
    Series,
    Task,
)
from fastpg.records.estimators import Estimator, Recurrence, Windows

type Call = Any
type Run = Callable[[Extent, Call], int]  # returns the faults that it found


@functools.cache
def call_record(row: Estimator) -> Callable[..., Call]:
    """Numba confuses records that share a name, so each estimator's has its own."""
    return collections.namedtuple(
        f"{row.name}_call", (*row.inputs, *row.outputs, "counts", "tails")
    )


def unchecked(row: Estimator, usual: Sequence[Forms] = (USUAL_FORMS,)) -> Run:
    single = _pass(row.single_pass, functools.partial(_series, row), usual, lone=1)
    if not isinstance(row.recurrence, Windows):
        return single
    long, longest_short = _long_windows(row, row.recurrence), row.recurrence.longest_short
    return jit(
        lambda extent, call: single(extent, call) if call.n <= longest_short else long(extent, call)
    )


def _series(row: Estimator, extent: Extent, call: Call) -> Series:
    given = call._asdict() | row.fixed
    series = Series(
        **{name: given[name] for name in row.inputs if name in Series._fields},
        options=tuple(1.0 * given[name] for name in row.single_pass.options),
    )
    if row.per_sequence:
        return series._replace(totals=call.out)
    return series._replace(outputs=tuple(given[name] for name in row.outputs))


def _long_windows(row: Estimator, windows: Windows) -> Run:
    def counting(extent: Extent, call: Call) -> Series:
        return Series(mask=call.mask, totals=call.counts)

    def reading(extent: Extent, call: Call) -> Series:
        series, steps = _series(row, extent, call), as_value(1.0 * extent.steps)
        n, has_mask = minimum(series.options[0], as_float(steps)), is_present(call.mask)
        counts: Any = Loose(
            where(has_mask, FLOAT64S, NUMBER),
            where(has_mask, address_of(call.counts), as_int(steps.reinterpreted(INT64))),
        )
        ahead = call.tails + as_int(as_value(n).to(INT64)) * extent.inner
        return series._replace(counts=counts, tails=ahead, options=(n, *series.options[1:]))

    def writing(extent: Extent, call: Call) -> Series:
        series = reading(extent, call)
        return series._replace(tails=call.tails, options=series.options[:1], outputs=())

    @inline
    def has_mask(call: Call) -> bool:
        return is_present(call.mask)

    count = _pass(windows.counts, counting)
    tails, heads = _pass(windows.tails, writing), _pass(windows.heads, reading)

    @jit
    def run(extent: Extent, call: Call) -> int:
        faults = count(extent, call) if has_mask(call) else 0
        return faults or tails(extent, call) or heads(extent, call)

    return run


def _pass(
    recurrence: Recurrence,
    describe: Callable[[Extent, Call], Series],
    usual: Sequence[Forms] = (USUAL_FORMS,),
    lone: int = ANY_STRIDE,
) -> Run:
    """`lone` traverses one sequence, or time last. 1 is faster there, and slower to compile."""
    kernels = {way: jit(sweep(recurrence, way, usual)) for way in {lone, ANY_STRIDE, ACROSS}}
    along_one, along, across = kernels[lone], kernels[ANY_STRIDE], kernels[ACROSS]

    @inline
    def series_of(extent: Extent, call: Call) -> Series:
        return describe(extent, call)

    @jit
    def run(extent: Extent, call: Call) -> int:
        task, series = Task(number=0, total=1, worker=0, poll=0, job=0), series_of(extent, call)
        if extent.inner == 1:
            return along_one(task, extent, series)
        if extent.inner < SCAN_WIDTH:
            return along(task, extent, series)
        return across(task, extent, series)

    return run
