"""The estimators on a `fastpg_series`, whose optional arrays may be null pointers.

One compiled form serves every choice of them, both precisions and both layouts.
"""

import functools
import operator
from collections.abc import Callable

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.lanes import where
from fastpg.compiler.simd.memory import address_of, is_given
from fastpg.kernels.hosted.checks import argument_checks
from fastpg.kernels.hosted.estimators import Call, call_record, unchecked
from fastpg.kernels.sequences.forms import USUAL_FORMS, Forms
from fastpg.records import (
    ABSENT,
    BAD_ARGUMENT,
    BYTES,
    FLOAT32S,
    FLOAT64S,
    WIDEST_CHUNK,
    Extent,
    HostSeries,
    Loose,
)
from fastpg.records.estimators import FLAG_ARRAYS, Estimator, Windows


def estimate(row: Estimator) -> Callable[[HostSeries, int, int], int]:
    run = unchecked(row, _usual_forms(row))

    @inline
    def call_of(host: HostSeries, is_single: int) -> Call:
        def loose(name: str) -> Loose:
            form = BYTES if name in FLAG_ARRAYS else where(is_single != 0, FLOAT32S, FLOAT64S)
            array = getattr(host, name)
            if name in row.optional_arrays:
                form = where(is_given(array), form, ABSENT)
            return Loose(form, address_of(array))

        return call_record(row)(
            **{name: loose(name) for name in (*row.arrays, *row.optional_arrays, *row.outputs)},
            **{name: getattr(host, name) for name in row.settings_by_name},
            counts=host.scratch,
            tails=host.scratch + host.sequences,
        )

    @inline
    def faults_in(host: HostSeries, call: Call, axis: int, is_single: int) -> int:
        is_refused = _has_bad_buffers(row, host, is_single) | (axis < 0) | (axis > 1)
        found = (where(check.fails(call), check.fault, 0) for check in argument_checks(row))
        return functools.reduce(operator.or_, found, where(is_refused, BAD_ARGUMENT, 0))

    def checked(host: HostSeries, axis: int, is_single: int) -> int:
        slabs, inner = (host.sequences, 1) if axis else (1, host.sequences)
        extent = Extent(slabs, host.steps, inner, WIDEST_CHUNK, 0, 0, 0, 0)
        call = call_of(host, is_single)
        return faults_in(host, call, axis, is_single) or run(extent, call)

    return checked


def _usual_forms(row: Estimator) -> list[Forms]:
    """Either precision, with no mask, and with `last_value` or with `next_values`."""
    usual: list[Forms] = []
    for real in (FLOAT32S,), (FLOAT64S,):
        forms = {**USUAL_FORMS, **dict.fromkeys((*row.arrays, "outputs"), real)}
        if "next_values" not in row.inputs:
            usual.append(forms)
            continue
        last_value = real if "values" in row.inputs else (ABSENT, *real)
        usual.append(
            forms | {"last_value": last_value, "next_values": (ABSENT,), "truncated": (ABSENT,)}
        )
        usual.append(forms | {"last_value": (ABSENT,), "next_values": real})
    return usual


def _has_bad_buffers(row: Estimator, host: HostSeries, is_single: int) -> int:
    written = (*row.outputs, "scratch") if isinstance(row.recurrence, Windows) else row.outputs
    names = (*written, *row.arrays, *row.optional_arrays)
    cells, real = host.steps * host.sequences, where(is_single != 0, 4, 8)
    sizes = {name: cells if name in FLAG_ARRAYS else cells * real for name in names}  # in bytes
    sizes["last_value"] = host.sequences * real
    sizes["scratch"] = 8 * (2 * cells + host.sequences + 1)  # FASTPG_SCRATCH
    if row.per_sequence:
        sizes["out"] = host.sequences * real

    def overlap(first: str, second: str) -> int:
        one, other = address_of(getattr(host, first)), address_of(getattr(host, second))
        return (other != 0) & (one < other + sizes[second]) & (other < one + sizes[first])

    failures: list[int] = [host.steps < 0, host.sequences < 0]
    failures += [
        ~is_given(getattr(host, name)) & (sizes[name] > 0) for name in written + row.arrays
    ]
    failures += [
        overlap(name, other) for index, name in enumerate(written) for other in names[index + 1 :]
    ]
    return functools.reduce(operator.or_, failures)
