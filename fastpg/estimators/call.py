"""What all estimators do with their arguments: check them, lay them out and hand back results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastpg.estimators.layout import FLOAT32, FLOAT64, layout_of, result_type
from fastpg.layouts import Series
from fastpg.runtime._arrays import need_no_conversion
from fastpg.runtime.arrays import Array, as_array, as_writable, like
from fastpg.runtime.checks import fraction
from fastpg.runtime.memory import allocate

_POSITIONAL = ("rewards", "values", "log_ratios", "q_values")


class Call:
    """`positional` holds the arrays named in _POSITIONAL, as far as the estimator takes them."""

    __slots__ = ("_first", "_outs", "_targets", "layout", "series")

    def __init__(
        self,
        positional: tuple[Any, ...],
        gamma: Any,
        lam: Any,
        terminated: Any,
        truncated: Any,
        next_values: Any,
        last_value: Any,
        mask: Any,
        axis: int,
        outs: tuple[Any, ...],
        options: tuple[float, ...] = (),
    ) -> None:
        if next_values is not None and last_value is not None:
            raise ValueError("give next_values or last_value, not both")
        arrays = tuple(map(as_array, _POSITIONAL, positional))
        self.layout = layout = layout_of("rewards", arrays[0], axis)
        self._first, self._outs, self._targets = positional[0], outs, []
        dtype, outputs = result_type(*arrays), []
        for out in outs:
            if out is not None:
                inputs = (*arrays, gamma, lam, terminated, truncated, next_values, last_value, mask)
                self._targets.append(self._checked_target(out, inputs))
            if out is not None and self._targets[-1].flags.c_contiguous:
                outputs.append(self._targets[-1])
            else:
                outputs.append(allocate(layout.stored_shape, dtype))

        numbers = arrays + (None,) * (4 - len(arrays)) + (next_values,)
        flags: tuple[Any, ...] = (terminated, truncated, mask)
        if not need_no_conversion(layout.shape, numbers, flags):
            numbers = tuple(map(layout.numbers, (*_POSITIONAL, "next_values"), numbers))
            flags = tuple(map(layout.flags, ("terminated", "truncated", "mask"), flags))
        if type(gamma) is not float or not 0 <= gamma <= 1:
            gamma = self._fractions("gamma", gamma)
        if type(lam) is not float or not 0 <= lam <= 1:
            lam = self._fractions("lam", lam)
        last_value = layout.per_sequence("last_value", last_value)
        rest = (gamma, lam, last_value, None, None, None, options, tuple(outputs), None)
        self.series = Series._make(numbers + flags + rest)

    def run(self, recurrence: str, *constants: Any) -> Sequence[Any]:
        self.layout.sweep(recurrence, self.series, *constants)
        outputs = self.series.outputs
        if self._targets:
            for target, output in zip(self._targets, outputs, strict=True):
                if target is not output:
                    target[...] = output
            return self._outs
        if self.layout.order is None and type(self._first) is np.ndarray:
            return outputs
        return [like(self._first, self.layout.restored(output)) for output in outputs]

    def _fractions(self, name: str, value: Any) -> Array | float | None:
        array = as_array(name, value)
        return self.layout.numbers(name, array) if array.ndim else fraction(name, array)

    def _checked_target(self, out: Any, inputs: tuple[Any, ...]) -> Array:
        target = self.layout.stored("out", as_writable("out", out))
        if target.dtype not in (FLOAT32, FLOAT64):
            raise ValueError(f"out must be float32 or float64, not {target.dtype}")
        for other in (*inputs, *self._targets):
            if hasattr(other, "shape") and np.shares_memory(target, as_array("input", other)):
                raise ValueError("out overlaps an input or the other output")
        return target
