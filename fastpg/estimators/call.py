"""The Python entry point of every estimator: check the arguments, sweep, and hand back results."""

import functools
import math
import sys
from operator import itemgetter
from typing import Any

import numpy as np

from fastpg.estimators.layout import FLOAT32, FLOAT64, Layout, layout_of, result_type
from fastpg.estimators.windows import sweep_windows
from fastpg.records import Series
from fastpg.records.estimators import (
    BOTH_KINDS_OF_VALUE,
    ESTIMATORS,
    FLAG_ARRAYS,
    NUMBER_ARRAYS,
    Estimator,
    Recurrence,
    Setting,
)
from fastpg.runtime._arrays import need_no_conversion
from fastpg.runtime.arrays import Array, as_array, as_writable, like
from fastpg.runtime.memory import allocate

_numbers_in, _flags_in = itemgetter(*NUMBER_ARRAYS), itemgetter(*FLAG_ARRAYS)
_series_fields_in = itemgetter(*Series._fields)
_record = tuple.__new__  # `_make` without its length check, which small calls would notice


@functools.cache
def _blanks(row: Estimator) -> dict[str, Any]:
    """A place for every argument, so that filling them in never has to grow the dict."""
    return Series._field_defaults | dict.fromkeys(row.settings_by_name) | {"axis": 0, "out": None}


def estimate(name: str, arguments: dict[str, Any]) -> Any:
    """Run a row of the table on `arguments`, which are its public function's `locals()`."""
    row = ESTIMATORS[name]
    given = _blanks(row) | arguments
    if given["next_values"] is not None and given["last_value"] is not None:
        raise ValueError(BOTH_KINDS_OF_VALUE)
    leader, arrays = row.arrays[0], []
    is_plain = type(given[leader]) is np.ndarray and need_no_conversion(
        given[leader].shape, _numbers_in(given), _flags_in(given)
    )
    for each in row.arrays:
        if not is_plain or given[each] is None:
            given[each] = as_array(each, given[each])
        arrays.append(given[each])
    layout, dtype = layout_of(leader, arrays[0], given["axis"]), result_type(*arrays)
    targets = None if given["out"] is None else _targets(row, layout, given)

    if not is_plain and not need_no_conversion(layout.shape, _numbers_in(given), _flags_in(given)):
        for each in NUMBER_ARRAYS:
            given[each] = layout.numbers(each, given[each])
        for each in FLAG_ARRAYS:
            given[each] = layout.flags(each, given[each])
    for each, least, most in row.plain_ranges:
        value = given[each]
        if type(value) is not float or not least <= value <= most:
            given[each] = _checked_setting(row.settings_by_name[each], value, layout)
    if type(given["last_value"]) is not float:
        given["last_value"] = layout.per_sequence("last_value", given["last_value"])

    outputs: tuple[Array, ...] = ()
    if targets is None:
        for _ in row.outputs:
            outputs += (allocate(layout.stored_shape, dtype),)
    else:
        for target in targets:
            outputs += (target if target.flags.c_contiguous else allocate(target.shape, dtype),)
    given["outputs"], recurrence = outputs, row.recurrence
    if isinstance(recurrence, Recurrence):
        if recurrence.options:
            given["options"] = tuple(map(given.get, recurrence.options))
        layout.sweep(recurrence, _record(Series, _series_fields_in(given)), *row.constants)
    else:
        series = _record(Series, _series_fields_in(given))
        sweep_windows(recurrence, layout, series, int(given["n"]), *row.constants)

    if targets:
        for target, output in zip(targets, outputs, strict=True):
            if target is not output:
                target[...] = output
        return row.record._make(given["out"]) if row.record else given["out"]
    if layout.order is not None or type(arguments[leader]) is not np.ndarray:
        outputs = tuple([like(arguments[leader], layout.restored(output)) for output in outputs])
    return _record(row.record, outputs) if row.record else outputs[0]


def _checked_setting(setting: Setting, value: object, layout: Layout) -> Array | float | None:
    """`value` as a float, or as an array laid out for the sweep if the setting may be one."""
    if type(value) is int and setting.least <= value <= min(setting.most, sys.maxsize):
        return float(value)
    if type(value) is int:
        number = float(value) if abs(value) <= sys.float_info.max else math.nan
    else:
        array = as_array(setting.name, value)
        if array.ndim and setting.per_step:
            return layout.numbers(setting.name, array)
        if array.ndim or array.dtype == np.bool_:
            raise ValueError(f"{setting.name} must be a number, not {value!r}")
        number = float(array)
    if not setting.allows(number, np.floor):
        raise ValueError(f"{setting.complaint}, not {value}")
    return number


def _targets(row: Estimator, layout: Layout, given: dict[str, Any]) -> list[Array]:
    """Views of `out` with their axes in memory order."""
    outs = given["out"] if row.record else (given["out"],)
    if row.record and (not hasattr(outs, "__len__") or len(outs) != len(row.outputs)):
        raise ValueError(f"out must hold an array for each of {' and '.join(row.record._fields)}")
    names = (*row.arrays, *row.optional_arrays, *(setting.name for setting in row.settings))
    inputs = [
        as_array(name, given[name])
        for name in names
        if not isinstance(given[name], float | int | None)
    ]
    targets: list[Array] = []
    for out in outs:
        target = layout.stored("out", as_writable("out", out))
        if target.dtype not in (FLOAT32, FLOAT64):
            raise ValueError(f"out must be float32 or float64, not {target.dtype}")
        if any(np.shares_memory(target, other) for other in inputs + targets):
            raise ValueError("out overlaps an input or the other output")
        targets.append(target)
    return targets
