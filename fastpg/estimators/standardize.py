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
    mean = np.zeros(groups.slabs * groups.inner)
    with np.errstate(invalid="ignore"):  # NaN in, NaN out
        for _ in range(2):  # the second round removes the first's rounding, so equal values cancel
            mean = (
                mean
                + groups.totals("deviation_sums", series._replace(last_value=mean), False) / counts
            )
        series = series._replace(last_value=mean)
        spread = np.sqrt(groups.totals("deviation_sums", series, True) / counts)
    scale = 1 / np.where(spread == 0, 1, spread)
    groups.sweep("standardized", series._replace(counts=scale, outputs=(out,)))
    return like(advantages, layout.restored(out))
