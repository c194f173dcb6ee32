"""Importance weights, kept as float64 logarithms so that long products neither vanish nor overflow.

Episodes are padded, with time on `axis` and padding marked by `mask`, or they lie end to end in
one flat array, with `lengths`.
"""

from typing import Any

import numpy as np

from fastpg.estimators.layout import Layout
from fastpg.layouts import Series
from fastpg.runtime.arrays import Array, as_array, like


def trajectory_log_weights(
    log_ratios: Any, *, lengths: Any = None, mask: Any = None, axis: int = 0
) -> Any:
    """The log of each episode's product of ratios."""
    layout, series, bounds = _episodes(log_ratios, lengths, mask, axis)
    totals = np.zeros(layout.slabs * layout.inner if bounds is None else len(bounds) - 1)
    layout.sweep("trajectory_log_weights", series._replace(totals=totals), bounds=bounds)
    return like(log_ratios, layout.restored_per_sequence(totals) if bounds is None else totals)


def cumulative_log_weights(
    log_ratios: Any, *, lengths: Any = None, mask: Any = None, axis: int = 0
) -> Any:
    """The log of the product of an episode's ratios through each step; -inf where masked."""
    layout, series, bounds = _episodes(log_ratios, lengths, mask, axis)
    out = np.empty(layout.stored_shape)
    layout.sweep("cumulative_log_weights", series._replace(outputs=(out,)), bounds=bounds)
    return like(log_ratios, layout.restored(out))


def _episodes(
    log_ratios: Any, lengths: Any, mask: Any, axis: int
) -> tuple[Layout, Series, Array | None]:
    array = as_array("log_ratios", log_ratios)
    layout = Layout("log_ratios", array, axis)
    series = Series(log_ratios=layout.numbers("log_ratios", array), mask=layout.flags("mask", mask))
    return layout, series, None if lengths is None else episode_bounds(lengths, array.shape)


def episode_bounds(lengths: Any, shape: tuple[int, ...]) -> Array:
    """Where each episode starts in a flat array of this shape, and where the last one ends."""
    array = as_array("lengths", lengths)
    if array.ndim != 1 or len(shape) != 1:
        raise ValueError(f"lengths needs flat arrays, but the shapes are {array.shape} and {shape}")
    if not ((array >= 0) & (array <= shape[0]) & (array == np.floor(array))).all():
        raise ValueError(f"lengths must be whole numbers from 0 to the {shape[0]} steps given")
    bounds = np.append(0, np.cumsum(array, dtype=np.int64))
    if bounds[-1] != shape[0]:
        raise ValueError(f"lengths add up to {bounds[-1]}, but there are {shape[0]} steps")
    return bounds
