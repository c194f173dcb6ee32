"""The Python entry point of every estimator: check the arguments, sweep, and hand back results."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from fastpg.estimators.layout import FLOAT32, FLOAT64, Layout, layout_of, result_type
from fastpg.estimators.windows import sweep_windows
from fastpg.records import Extent, Series, Task
from fastpg.records.estimators import (
    BOTH_KINDS_OF_VALUE,
    ESTIMATORS,
    FLAG_ARRAYS,
    NUMBER_ARRAYS,
    WINDOW,
    Estimator,
    Recurrence,
    Setting,
)
from fastpg.runtime._series import Shortcut
from fastpg.runtime.arrays import Array, as_any_array, as_array, as_writable, is_instance, like
from fastpg.runtime.memory import allocate


class _Call(NamedTuple):
    """Checked and converted arguments. `targets` are the views of `out`, if it was given."""

    layout: Layout
    series: Series
    targets: list[Array]


def estimate(name: str, arguments: dict[str, Any]) -> Any:
    """Run a row of the table on `arguments`, which are its public function's `locals()`."""
    row = ESTIMATORS[name]
    layout, series, targets = _prepared(row, arguments)
    if isinstance(row.recurrence, Recurrence):
        layout.sweep(row.recurrence, series)
    else:
        sweep_windows(row.recurrence, layout, series)

    if targets:
        for target, output in zip(targets, series.outputs, strict=True):
            if target is not output:
                target[...] = output
        return row.record._make(arguments["out"]) if row.record else arguments["out"]
    outputs = [like(arguments[row.arrays[0]], layout.restored(each)) for each in series.outputs]
    return row.record._make(outputs) if row.record else outputs[0]


def quick[Function: Callable[..., object]](function: Function) -> Function:
    """Skips an estimator's Python where the call is one sweep on one thread, with no conversion."""
    row = ESTIMATORS[function.__name__]
    run = _shortcut(row).run

    @functools.wraps(function)
    def call(*arrays: Any, **keywords: Any) -> Any:
        if (result := run(arrays, keywords)) is not None:
            return result
        if not arrays or "out" in keywords or not is_instance(arrays[0], "torch", "Tensor"):
            return function(*arrays, **keywords)
        tensor = type(arrays[0])
        result = call(
            *[as_any_array("", each) if isinstance(each, tensor) else each for each in arrays],
            **{k: as_any_array(k, v) if isinstance(v, tensor) else v for k, v in keywords.items()},
        )
        if row.record:
            return row.record._make([like(arrays[0], each) for each in result])
        return like(arrays[0], result)

    return cast(Function, call)


def _shortcut(row: Estimator) -> Shortcut:
    settings = row.settings_by_name.copy()
    if not isinstance(row.recurrence, Recurrence):
        settings["n"] = WINDOW._replace(most=row.recurrence.longest_short)

    def plan(arguments: dict[str, Any]) -> tuple[int, Extent, bool] | None:
        layout, series, _ = _prepared(row, arguments)
        if layout.may_use_threads or not layout.size:
            return None
        run, taken = layout.kernel_for(row.single_pass, series)
        return (
            run.address(Task(0, 0, 0, 0, 0), layout.extent, taken),
            layout.extent,
            layout.is_small,
        )

    return Shortcut(row, row.single_pass, settings, plan)


def _prepared(row: Estimator, arguments: dict[str, Any]) -> _Call:
    given: dict[str, Any] = arguments | row.fixed
    if given.get("next_values") is not None and given.get("last_value") is not None:
        raise ValueError(BOTH_KINDS_OF_VALUE)
    arrays = [as_array(name, given[name]) for name in row.arrays]
    given.update(zip(row.arrays, arrays, strict=True))
    layout, dtype = layout_of(row.arrays[0], arrays[0], given.get("axis", 0)), result_type(*arrays)
    targets = [] if given.get("out") is None else _targets(row, layout, given)
    for names, convert in ((NUMBER_ARRAYS, layout.numbers), (FLAG_ARRAYS, layout.flags)):
        for name in names:
            if given.get(name) is not None:
                given[name] = convert(name, given[name])
    for setting in row.settings:
        given[setting.name] = _checked_setting(setting, given[setting.name], layout)
    given["last_value"] = layout.per_sequence("last_value", given.get("last_value"))
    fields = {name: given[name] for name in row.inputs if name in Series._fields}
    options = tuple([given[name] for name in row.single_pass.options])
    outputs = tuple(
        [each if each.flags.c_contiguous else allocate(each.shape, each.dtype) for each in targets]
        or [allocate(layout.stored_shape, dtype) for _ in row.outputs]
    )
    return _Call(layout, Series(**fields, options=options, outputs=outputs), targets)


def _checked_setting(setting: Setting, value: object, layout: Layout) -> Array | float | None:
    """`value` as a float, or as an array laid out for the sweep if the setting may be one."""
    if type(value) is float:
        number = value
    elif type(value) is int:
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
    inputs = [
        as_array(name, given[name])
        for name in row.inputs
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
