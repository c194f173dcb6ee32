"""Normalising advantages."""

from typing import Any

import numpy as np

from fastpg.estimators.layout import layout_of, result_type
from fastpg.layouts import Series
from fastpg.runtime.arrays import as_array, like
from fastpg.runtime.memory import allocate


def normalize_advantages(advantages: Any, *, mask: Any = None, axis: int | None = None) -> Any:
    """Mean 0 and population s.d. 1, along `axis` or over everything.

    The result is 0 where `mask` is false, and where all the advantages are equal.
    """
    array = as_array("advantages", advantages)
    if not array.ndim:
        raise ValueError("advantages must be an array, not a single number")
    layout = layout_of("advantages", array, 0 if axis is None else axis)
    out = allocate(layout.stored_shape, result_type(array))
    series = Series(values=layout.numbers("advantages", array), mask=layout.flags("mask", mask))
    groups = layout_of("advantages", series.values.reshape(-1), 0) if axis is None else layout

    counts = np.maximum(groups.live_counts(series.mask), 1)
    centre, scale = np.zeros(groups.slabs * groups.inner), np.ones(groups.slabs * groups.inner)

    def mean(kind: str) -> Any:
        current = series._replace(last_value=centre, counts=scale)
        return groups.totals("deviation_sums", current, kind) / counts

    with np.errstate(invalid="ignore"):  # NaN in, NaN out
        centre += mean("signed")
        centre += mean("signed")  # removes the first round's rounding, so equal values cancel
        if series.values.dtype == np.float64:  # whose squares could leave the range
            scale /= np.maximum(mean("absolute"), 1e-300)
        spread = np.sqrt(mean("squared"))
        scale /= np.where(spread == 0, 1, spread)
    groups.sweep("standardized", series._replace(last_value=centre, counts=scale, outputs=(out,)))
    return like(advantages, layout.restored(out))
