"""Normalising advantages."""

# mypy: disable-error-code="no-any-return"
from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastpg.estimators.layout import layout_of, result_type
from fastpg.records import COUNT_SLOT, LAST_VALUE_SLOT, TOTAL_SLOT, Series
from fastpg.records.estimators import recurrence
from fastpg.runtime.arrays import Array, ArrayLike, Kind, Leading, as_array, like
from fastpg.runtime.memory import allocate

if TYPE_CHECKING:
    from fastpg.compiler.simd.lanes import Lanes
    from fastpg.kernels.sequences.step import Step

_TINY = 1e-300


def _deviation(step: Step) -> Lanes:
    """From a centre and times a scale, which ride in the slots of `last_value` and `counts`."""
    return (step.value - step.running_sum(0, LAST_VALUE_SLOT)) * step.running_sum(0, COUNT_SLOT)


@recurrence(slots=0)
def _deviation_sums(step: Step, *, absolute: float, squared: float) -> None:
    term = step.where(step.counted, _deviation(step), 0)
    term = step.only_if(absolute > 0, abs, term)
    step.running_sum(step.only_if(squared > 0, lambda each: each * each, term), TOTAL_SLOT)


@recurrence(slots=0)
def _standardized(step: Step) -> None:
    step.write(_deviation(step))


def normalize_advantages(
    advantages: Leading[Kind], *, mask: ArrayLike | None = None, axis: int | None = None
) -> Kind:
    """Mean 0 and population s.d. 1, along `axis` or over everything.

    Parameters
    ----------
    advantages : array
        Of any shape.
    mask : array of 0 and 1, optional
        Which entries count.
    axis : int, optional
        Normalise each line along this axis by itself.

    Returns
    -------
    array
        Of the shape and kind of `advantages`: 0 where `mask` is, and where all are equal.

    Examples
    --------
    >>> fastpg.normalize_advantages([1, 3, 9], mask=[1, 1, 0])
    array([-1.,  1.,  0.])
    """
    array = as_array("advantages", advantages)
    if not array.ndim:
        raise ValueError("advantages must be an array, not a single number")
    result, is_in_range = _normalized(array, mask, axis)
    if not is_in_range and array.dtype.kind == "f":  # scaling by a power of 2 is exact
        live = array.copy("K")
        if mask is not None:
            live[as_array("mask", mask) == 0] = 0
        largest = np.abs(live).max(None if axis is None else int(axis), keepdims=True, initial=0)
        np.ldexp(live, -np.frexp(largest)[1], out=live)
        result, _ = _normalized(live, mask, axis)
    return like(advantages, result)


def _normalized(array: Array, mask: ArrayLike | None, axis: int | None) -> tuple[Array, bool]:
    """Also says whether the sums surely kept clear of both ends of float64's range."""
    layout = layout_of("advantages", array, 0 if axis is None else axis)
    out = allocate(layout.stored_shape, result_type(array))
    values = layout.numbers("advantages", array)
    series = Series(values=values, mask=layout.flags("mask", mask))
    groups = layout_of("advantages", values.reshape(-1), 0) if axis is None else layout

    counts = np.maximum(groups.live_counts(series.mask), 1)
    centre, scale = np.zeros(groups.slabs * groups.inner), np.ones(groups.slabs * groups.inner)

    def mean(absolute: float = 0.0, squared: float = 0.0) -> Array:
        current = series._replace(last_value=centre, counts=scale, options=(absolute, squared))
        return groups.totals(_deviation_sums, current) / counts

    size = np.ones(())
    with np.errstate(invalid="ignore", over="ignore"):  # NaN in, NaN out
        centre += mean()
        centre += mean()  # removes the first round's rounding, so equal values cancel
        if values.dtype == np.float64:  # whose squares could leave the range
            size = mean(absolute=1.0)
            scale /= np.maximum(size, _TINY)
        spread = np.sqrt(mean(squared=1.0))
        scale /= np.where(spread == 0, 1, spread)
    groups.sweep(_standardized, series._replace(last_value=centre, counts=scale, outputs=(out,)))
    is_in_range = (size < 1 / _TINY) & ((size > _TINY) | (spread == 0))
    return layout.restored(out), bool(is_in_range.all())
