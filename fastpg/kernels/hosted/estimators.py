"""The estimators on a record like `fastpg_series`, whose optional arrays may be null pointers.

One compiled form therefore serves every choice of them.
"""

import functools
import operator
from collections.abc import Callable

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.lanes import minimum, where
from fastpg.compiler.simd.values import INT64, as_int, as_value
from fastpg.kernels.hosted.checks import argument_checks, memory_check
from fastpg.kernels.sequences.sweeps import sweep
from fastpg.records import ACROSS, WIDEST_CHUNK, Extent, HostSeries, Series, Task
from fastpg.records.estimators import Estimator, Recurrence, Windows

Run = Callable[[HostSeries], int]  # from the record to the faults that were found


def for_c(row: Estimator) -> Run:
    checks, run = [*argument_checks(row), memory_check(row)], unchecked(row)

    @inline
    def faults(host: HostSeries) -> int:
        found = (where(check.fails(host), check.fault, 0) for check in checks)
        return functools.reduce(operator.or_, found)

    def estimate(host: HostSeries) -> int:
        return faults(host) or run(host)

    return estimate


def unchecked(row: Estimator) -> Run:
    if isinstance(row.recurrence, Windows):
        return _windows(row, row.recurrence)
    return _single_pass(row, row.recurrence)


def _single_pass(row: Estimator, recurrence: Recurrence) -> Run:
    def series(host: HostSeries) -> Series:
        options = tuple(getattr(host, name) for name in recurrence.options)
        inputs = _inputs(row, host)._replace(options=options)
        if row.per_sequence:
            return inputs._replace(totals=host.out)
        return inputs._replace(outputs=tuple(getattr(host, name) for name in row.outputs))

    return _pass(series, recurrence, *row.constants)


def _windows(row: Estimator, windows: Windows) -> Run:
    """The scratch memory holds each sequence's count of live steps, and then the tails."""

    def window(host: HostSeries) -> float:
        return minimum(1.0 * host.n, 1.0 * host.steps)

    def counting(host: HostSeries) -> Series:
        return Series(mask=host.mask, totals=host.scratch)

    def shared(host: HostSeries) -> Series:
        return _inputs(row, host)._replace(counts=host.scratch, options=(window(host),))

    def writing(host: HostSeries) -> Series:
        return shared(host)._replace(closed_up=host.scratch + host.sequences, last_value=None)

    def reading(host: HostSeries) -> Series:
        ahead = (
            host.scratch
            + host.sequences
            + as_int(as_value(window(host)).to(INT64)) * host.sequences
        )
        return shared(host)._replace(closed_up=ahead, outputs=(host.out,))

    count, tails = _pass(counting, windows.counts), _pass(writing, windows.tails)
    heads = _pass(reading, windows.heads, *row.constants)
    return jit(lambda host: count(host) or tails(host) or heads(host))


def _inputs(row: Estimator, host: HostSeries) -> Series:
    names = (*row.arrays, *row.optional_arrays, *(setting.name for setting in row.settings))
    return Series(**{name: getattr(host, name) for name in names if name in Series._fields})


def _pass(
    describe: Callable[[HostSeries], Series], recurrence: Recurrence, *constants: object
) -> Run:
    along, across = (jit(sweep(recurrence, way, *constants, nullable=True)) for way in (1, ACROSS))
    series_of = inline(describe)

    @jit
    def run(host: HostSeries) -> int:
        alone = Task(number=0, total=1, worker=0, poll=0, job=0)
        extent = Extent(
            slabs=1, steps=host.steps, inner=host.sequences, chunk=WIDEST_CHUNK, bounds=None
        )
        if host.sequences == 1:
            return along(alone, series_of(host), extent)
        return across(alone, series_of(host), extent)

    return run
