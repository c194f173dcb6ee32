"""Importance weights, kept as float64 logarithms so that long products neither vanish nor overflow.

Episodes are padded, with time on `axis` and padding marked by `mask`, or they lie end to end in
one flat array, with `lengths`.
"""

from typing import Any

import numpy as np

from fastpg.estimators.layout import FLOAT64, Layout, float_type, layout_of
from fastpg.layouts import Series
from fastpg.runtime.arrays import Array, as_array, like
from fastpg.runtime.cache import kernel
from fastpg.runtime.memory import allocate
from fastpg.runtime.threads import threads_for


def trajectory_log_weights(
    log_ratios: Any, *, lengths: Any = None, mask: Any = None, axis: int = 0
) -> Any:
    """The log of each episode's product of ratios."""
    layout, series, bounds = _episodes(log_ratios, lengths, mask, axis)
    totals = layout.totals("trajectory_log_weights", series, bounds=bounds)
    return like(log_ratios, layout.restored_per_sequence(totals) if bounds is None else totals)


def cumulative_log_weights(
    log_ratios: Any, *, lengths: Any = None, mask: Any = None, axis: int = 0
) -> Any:
    """The log of the product of an episode's ratios through each step; -inf where masked."""
    layout, series, bounds = _episodes(log_ratios, lengths, mask, axis)
    out = allocate(layout.stored_shape, FLOAT64)
    layout.sweep("cumulative_log_weights", series._replace(outputs=(out,)), bounds=bounds)
    return like(log_ratios, layout.restored(out))


def decayed_sums(terms: Array, lengths: Array, decay: float) -> Array:
    """c_t = terms_t + decay c_{t-1}, within episodes that lie end to end."""
    layout, series, bounds = _episodes(terms, lengths, None, 0)
    out = allocate(layout.shape, FLOAT64)
    layout.sweep("decayed_sums", series._replace(gamma=decay, outputs=(out,)), bounds=bounds)
    return out


def mixture_log_weights(target_log_probs: Any, behavior_log_probs: Any, counts: Any) -> Any:
    """Log weights of M samples against the mixture of the K policies that drew `counts` of them.

    The shapes are (M,), (K, M) and (K,). A sample that the target cannot draw has weight 0.
    """
    target = as_array("target_log_probs", target_log_probs)
    behavior = as_array("behavior_log_probs", behavior_log_probs)
    shares = as_array("counts", counts).astype(np.float64)
    if (target.ndim, shares.ndim) != (1, 1) or behavior.shape != shares.shape + target.shape:
        raise ValueError(
            "the shapes must be (M,), (K, M) and (K,), "
            f"not {target.shape}, {behavior.shape} and {shares.shape}"
        )
    if not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise ValueError("counts must be finite, none negative, and not all 0")
    with np.errstate(divide="ignore", invalid="ignore"):
        mixture = log_mixture(behavior, np.log(shares / shares.sum()))
        return like(target_log_probs, np.where(target == -np.inf, -np.inf, target - mixture))


def weight_shares(log_weights: Array) -> Array:
    """Each weight as a fraction of their sum."""
    shares: Array = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    return shares


def log_mixture(log_probs: Array, log_shares: Array) -> Array:
    """log sum_k exp(log_shares[k] + log_probs[k]), for each column."""
    rows = np.ascontiguousarray(log_probs, float_type(log_probs.dtype))
    out, threads = np.empty(rows.shape[1]), threads_for(1e-9 * rows.size)
    tasks = threads + (rows.size >> 25)
    kernel("weights.log_mixture")(tasks, threads, rows, log_shares, *rows.shape, out)
    return out


def effective_sample_size(log_weights: Any) -> float:
    """(sum w)^2 / sum w^2 over all the weights, or 0 if every weight is 0."""
    return weight_summary(log_weights)[0]


def weight_summary(log_weights: Any) -> tuple[float, float]:
    """The effective sample size, and the largest weight's share of the total."""
    logs = np.asarray(as_array("log_weights", log_weights), np.float64)
    largest = logs.max(initial=-np.inf)
    if not largest < np.inf:
        raise ValueError(f"log weights must be finite or -inf, but one is {largest}")
    if largest == -np.inf:
        return 0.0, 0.0
    weights = np.exp(logs - largest)
    total = float(weights.sum())
    return total**2 / float(np.square(weights).sum()), 1 / total


def _episodes(
    log_ratios: Any, lengths: Any, mask: Any, axis: int
) -> tuple[Layout, Series, Array | None]:
    array = as_array("log_ratios", log_ratios)
    layout = layout_of("log_ratios", array, axis)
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
