"""The estimators as `@njit` functions, which also run inside `prange`.

Time is the first axis, `gamma` and `lam` are numbers, and results are float64. The code is linked
into the caller, so `cache=True` is safe.
"""

import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from fastpg.compiler.simd.decorators import OPTIONS, inline, jit
from fastpg.compiler.simd.lanes import where
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.hosted import checks, conversions
from fastpg.kernels.hosted.conversions import data_of, raise_if, sequences_in
from fastpg.kernels.hosted.estimators import unchecked
from fastpg.records import HostSeries
from fastpg.records.estimators import FLAG_ARRAYS, Estimator, Windows
from fastpg.runtime.arrays import Array

# Numba has no **keywords, so a function with the estimator's own parameters must be spelt out.
_ENTRY_POINT = """
def {name}({parameters}):
    shape = shape_of({leader}, {complaint!r})
    held = Arguments({converted})
    out = run(shape, Arguments({values}), held)
    return {result}
"""

_scratch_size = inline(checks.scratch_size)


@functools.cache
def for_numba(row: Estimator) -> object:
    """The public function, without the parameters that only Python has, and none keyword-only."""
    converters = _converters(row)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(row.function).parameters.values()
        if parameter.name in converters
    ]
    outputs = ", ".join(f"out[{index}]" for index in range(len(row.outputs)))
    source = _ENTRY_POINT.format(
        name=row.name,
        parameters=", ".join(
            each.name if each.default is each.empty else f"{each.name}=defaults[{each.name!r}]"
            for each in parameters
        ),
        leader=row.arrays[0],
        complaint=converters[row.arrays[0]][1],
        converted=", ".join(
            f"{name}=convert_{name}({name}, shape, {complaint!r})"
            for name, (_, complaint) in converters.items()
        ),
        values=", ".join(f"{name}=held.{name}.value" for name in converters),
        result=f"Record({outputs})" if row.record else outputs + "[0]" * row.per_sequence,
    )
    namespace: dict[str, Any] = {
        "__name__": __name__,
        "defaults": {each.name: each.default for each in parameters},
        **{f"convert_{name}": convert for name, (convert, _) in converters.items()},
        "shape_of": conversions.shape_of,
        "Arguments": _record(f"{row.name}_arguments", *converters),
        "Record": row.record,
        "run": _runner(row, *converters),
    }
    exec(source, namespace)
    function = namespace[row.name]
    function.__doc__ = f"`fastpg.{row.name}` for `@njit` code: time is the first axis."
    return numba.njit(function, nogil=True, **OPTIONS)


def _converters(row: Estimator) -> dict[str, tuple[conversions.Converter, str]]:
    """For each argument, what converts it and what to say if that cannot be done."""
    leader = row.arrays[0]
    converters = {}
    for name in (*row.arrays, *row.optional_arrays):
        convert, shape = conversions.optional_numbers, f"the shape of {leader}"
        if name in row.arrays:
            convert, shape = conversions.numbers, "a time axis" if name == leader else shape
        elif name in FLAG_ARRAYS:
            convert = conversions.optional_flags
        elif name == "last_value":
            convert, shape = (
                conversions.optional_per_sequence,
                f"no axes, or {shape} without the time axis",
            )
        converters[name] = convert, f"{name} must hold real numbers and have {shape}"
    return converters | {each.name: (conversions.setting, "") for each in row.settings}


def _runner(row: Estimator, *names: str) -> Callable[..., Array]:
    Host: Callable[..., HostSeries] = _record(
        f"{row.name}_host", "steps", "sequences", "scratch", *row.outputs, *names
    )
    estimate, required = unchecked(row), checks.argument_checks(row)
    complaints = ("", *(check.complaint for check in required))
    outputs, per_sequence = len(row.outputs), row.per_sequence
    needs_scratch = isinstance(row.recurrence, Windows)

    @inline
    def host_of(
        steps: int, sequences: int, arguments: NamedTuple, out: Pointer, scratch: Pointer
    ) -> HostSeries:
        results = {name: out + i * steps * sequences for i, name in enumerate(row.outputs)}
        return Host(
            steps=steps, sequences=sequences, scratch=scratch, **results, **arguments._asdict()
        )

    @inline
    def complaint_about(host: HostSeries) -> int:
        """An index into `complaints`, which is 0 if there is none."""
        found = 0
        for index, check in enumerate(required, 1):
            found = where(check.fails(host), index, found)
        return found

    @jit
    def fill(host: HostSeries, owners: object) -> None:
        """`owners` keeps alive what `host` points to."""
        index = complaint_about(host)
        if index:
            raise ValueError(complaints[index])
        raise_if(estimate(host))

    @jit
    def run(shape: conversions.Shape, arguments: NamedTuple, held: object) -> Array:
        steps, sequences, real = shape[0], sequences_in(shape), np.float64
        out = np.empty((outputs, 1 if per_sequence else steps, *shape[1:]))
        scratch = np.empty(_scratch_size(steps, sequences)) if needs_scratch else np.empty(0)
        host = host_of(steps, sequences, arguments, data_of(out, real), data_of(scratch, real))
        fill(host, (held, out, scratch))
        return out

    return run


def _record(name: str, *fields: str) -> Callable[..., Any]:
    """Numba confuses records that share a name, so each estimator's have their own."""
    return collections.namedtuple(name, fields)
