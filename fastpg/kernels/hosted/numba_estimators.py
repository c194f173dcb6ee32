"""The estimators as `@njit` functions, which also run inside `prange`.

`gamma` and `lam` are numbers here. The code is linked into the caller, so `cache=True` is safe.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from fastpg.compiler.simd.decorators import OPTIONS, inline, jit
from fastpg.compiler.simd.lanes import where
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.hosted import conversions
from fastpg.kernels.hosted.checks import argument_checks
from fastpg.kernels.hosted.conversions import Frame, data_of, raise_if
from fastpg.kernels.hosted.estimators import Call, call_record, unchecked
from fastpg.records import Extent
from fastpg.records.estimators import FLAG_ARRAYS, Estimator, Windows
from fastpg.runtime.arrays import Array

# Numba has no **keywords, so a function with the estimator's own parameters must be spelt out.
_ENTRY_POINT = """
def {name}({parameters}):
    frame = frame_of({leader}, axis, {complaint!r})
    held = ({converted},)
    out = run(frame, held, ({values},), {like})
    return {result}
"""


@functools.cache
def for_numba(row: Estimator) -> object:
    """The public function, without the parameters that only Python has, and none keyword-only."""
    converters = _converters(row)
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(row.function).parameters.items()
        if name in converters
    } | {"axis": 0}
    outputs = ", ".join(f"as_given(out[{index}], frame)" for index in range(len(row.outputs)))
    source = _ENTRY_POINT.format(
        name=row.name,
        parameters=", ".join(
            name if default is inspect.Parameter.empty else f"{name}=defaults[{name!r}]"
            for name, default in defaults.items()
        ),
        leader=row.arrays[0],
        complaint=converters[row.arrays[0]][1],
        converted=", ".join(
            f"convert_{name}({name}, frame, {converters[name][1]!r})" for name in row.inputs
        ),
        values=", ".join(f"held[{index}].value" for index in range(len(row.inputs))),
        like=f"result_type(({', '.join(row.arrays)},))" if "rewards" in row.arrays else "double",
        result=f"Record({outputs})" if row.record else outputs,
    )
    namespace: dict[str, Any] = {
        "__name__": __name__,
        "defaults": defaults,
        **{f"convert_{name}": convert for name, (convert, _) in converters.items()},
        "frame_of": conversions.frame_of,
        "result_type": conversions.result_type,
        "as_given": conversions.as_given,
        "double": np.float64,
        "Record": row.record,
        "run": _runner(row),
    }
    exec(source, namespace)
    function = namespace[row.name]
    function.__doc__ = f"`fastpg.{row.name}` for `@njit` code."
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
            convert = conversions.optional_per_sequence
            shape = f"no axes, or {shape} without the time axis"
        converters[name] = convert, f"{name} must hold real numbers and have {shape}"
    return converters | {each.name: (conversions.setting, "") for each in row.settings}


def _runner(row: Estimator) -> Callable[..., Array]:
    estimate, checks = unchecked(row), argument_checks(row)
    complaints = ("", *(check.complaint for check in checks))
    outputs = len(row.outputs)

    @inline
    def result_shape(frame: Frame) -> conversions.Shape:
        return frame.sequence_shape if row.per_sequence else frame.shape

    @inline
    def has_long_windows(values: tuple[Any, ...]) -> bool:
        if not isinstance(row.recurrence, Windows):
            return False
        n: float = values[row.inputs.index("n")]
        return n > row.recurrence.longest_short

    @inline
    def call_of(
        values: tuple[Any, ...], out: Pointer, size: int, counts: Pointer, tails: Pointer
    ) -> Call:
        results = (out + index * size for index in range(outputs))
        return call_record(row)(*values, *results, counts, tails)

    @inline
    def complaint_about(call: Call) -> int:
        """An index into `complaints`, which is 0 if there is none."""
        found = 0
        for index, check in enumerate(checks, 1):
            found = where(check.fails(call), index, found)
        return found

    @jit
    def fill(extent: Extent, call: Call, owners: object) -> None:
        """`owners` keeps alive what `call` points to."""
        index = complaint_about(call)
        if index:
            raise ValueError(complaints[index])
        raise_if(estimate(extent, call))

    @jit
    def run(frame: Frame, held: object, values: tuple[Any, ...], real: type[np.floating]) -> Array:
        extent, out = frame.extent, np.empty((outputs, *result_shape(frame)), real)
        sequences = extent.slabs * extent.inner if has_long_windows(values) else 0
        counts, tails = np.empty(sequences), np.empty(2 * extent.steps * sequences + 1)
        scratch = data_of(counts, np.float64), data_of(tails, np.float64)
        call = call_of(values, data_of(out, real), out.size // outputs, *scratch)
        fill(extent, call, (held, out, counts, tails))
        return out

    return run
